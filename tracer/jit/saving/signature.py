"""The arguments of a saved Program: from InputSpecs to example inputs, and from a call back."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.core.checks import check, is_within
from tracer.core.dispatch import cast
from tracer.core.dtypes import DType, as_dtype, int32, int64, is_floating
from tracer.core.errors import located
from tracer.core.ranges import intervals
from tracer.core.tensor import Tensor
from tracer.ir.types import TensorType, tensor_type
from tracer.jit.frontend.state import Args, Kwargs
from tracer.jit.kinds import signature_of
from tracer.ragged import Ragged
from tracer.static.input_spec import InputSpec

_CONSTANTS = (type(None), bool, int, float, str)


def _where(parent: str, key: object) -> str:
    return f"{parent}[{key!r}]"


class Signature:
    """Named arguments, each an InputSpec, a constant, or lists, tuples and dicts of those.

    `specs` lists the InputSpecs in order, each with a name.
    """

    def __init__(self, names: Sequence[str], arguments: Sequence[object]) -> None:
        self.names = list(names)
        self.specs: list[InputSpec] = []
        self.arguments = [self._read(x, name) for name, x in zip(names, arguments, strict=True)]

    @classmethod
    def of(cls, function: Any, input_spec: object) -> Signature:
        if not isinstance(input_spec, list | tuple):
            raise TypeError(
                f"input_spec must be a list with an item for each argument, not {input_spec!r}."
            )
        takes = signature_of(function)
        try:
            takes.bind(*input_spec)
        except TypeError as error:
            raise TypeError(
                f"input_spec has {len(input_spec)} items, for a function that takes "
                f"({', '.join(takes.parameters)}): {error}."
            ) from None
        names = [p.name for p in takes.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        names += [f"input{i}" for i in range(len(names), len(input_spec))]
        signature = cls(names[: len(input_spec)], input_spec)
        if not signature.specs and any(type(x) in (list, tuple) for x in input_spec):
            raise TypeError(
                f"input_spec {input_spec!r:.80} has no tensor. Put each shape in an InputSpec."
            )
        return signature

    def _read(self, item: Any, name: str) -> object:
        if isinstance(item, Tensor | Ragged):
            item = InputSpec.from_tensor(item)
        elif isinstance(item, np.ndarray):
            item = InputSpec.from_numpy(item)
        if isinstance(item, InputSpec):
            settings = (item.shape, item.dtype, item.name or name, item.stop_gradient)
            self.specs.append(InputSpec(*settings, lod_level=item.lod_level))
            return self.specs[-1]
        if type(item) in (list, tuple):
            return type(item)(self._read(x, _where(name, i)) for i, x in enumerate(item))
        if type(item) is dict and all(type(key) in _CONSTANTS for key in item):
            return {key: self._read(x, _where(name, key)) for key, x in item.items()}
        if type(item) not in _CONSTANTS:
            raise TypeError(
                f"input_spec: {name} is a {type(item).__name__}. Give an InputSpec, an example "
                "tensor, a constant, or lists, tuples and dicts of those."
            )
        return item

    def encoded(self) -> tuple[object, ...]:
        """As nested tuples of constants."""
        return tuple(zip(self.names, map(_encoded, self.arguments)))

    @classmethod
    def decoded(cls, pairs: Any) -> Signature:
        return cls([str(name) for name, _ in pairs], [_decoded(item) for _, item in pairs])

    def filled(self, values: Sequence[object]) -> list[Any]:
        """The arguments, with one of `values` in place of each InputSpec."""
        rest = iter(values)

        def fill(item: Any) -> object:
            if type(item) in (list, tuple):
                return type(item)(map(fill, item))
            if type(item) is dict:
                return {key: fill(x) for key, x in item.items()}
            return next(rest) if isinstance(item, InputSpec) else item

        return list(map(fill, self.arguments))

    def free_sizes(self) -> list[list[str]]:
        """For each spec, a name for each size that may vary: Nones, then counts of sequences."""
        found: list[list[str]] = []
        taken: set[str] = set()
        for spec in self.specs:
            stem = "_".join(re.findall(r"[A-Za-z][A-Za-z0-9]*|[0-9]+", str(spec.name)))
            while not stem[:1].isalpha() or stem in taken:
                stem = f"x{stem}"
            axes = [f"axis{axis}" for axis, n in enumerate(spec.shape) if n < 0]
            if spec.lod_level:
                axes = ["capacity", *axes[1:], *["sequences", "innercapacity"][: spec.lod_level]]
            taken.add(stem)
            found.append([f"{stem}_{axis}" for axis in axes])
        return found

    def capacities(self) -> frozenset[str]:
        """Those of `free_sizes` that say only how much room a Ragged has."""
        ragged = [names for spec, names in zip(self.specs, self.free_sizes()) if spec.lod_level]
        inner = [x[-1] for spec, x in zip(self.specs, self.free_sizes()) if spec.lod_level == 2]
        return frozenset([names[0] for names in ragged] + inner)

    def types(self, size: Callable[[str], Any]) -> list[list[TensorType]]:
        """For each spec, the types of its tensors, given the value of each free size."""
        found = []
        for spec, names in zip(self.specs, self.free_sizes()):
            sizes = map(size, names)
            shape = [next(sizes) if n < 0 else n for n in spec.shape]
            rows = tensor_type(shape, as_dtype(spec.dtype))
            found.append([rows, *[tensor_type([count + 1], np.int32) for count in sizes]])
        return found

    def bind(self, args: Args, kwargs: Kwargs) -> list[Any]:
        """The Tensor or Ragged for each spec, or an error that names the input at fault.

        As in Paddle, the tensors may also come one after another, with no nesting or constants.
        """
        tensors = all(isinstance(x, Tensor | Ragged) for x in args)
        if tensors and not kwargs and len(args) == len(self.specs):
            values = list(args)
        else:
            values = list(self._matched(args, kwargs))
        for spec, value in zip(self.specs, values):
            _check(spec, value)
        return values

    def _matched(self, args: Args, kwargs: Kwargs) -> Iterator[object]:
        takes = f"The saved Program takes ({', '.join(self.names)})"
        if len(args) > len(self.names):
            raise TypeError(located(f"{takes}, not {len(args)} arguments."))
        given = dict(zip(self.names, args))
        aliases = {
            x.name: n for n, x in zip(self.names, self.arguments) if isinstance(x, InputSpec)
        }
        for key, value in kwargs.items():
            name = key if key in self.names else aliases.get(key)
            if name is None or name in given:
                raise TypeError(located(f"{takes}: {key!r} is unknown or given twice."))
            given[name] = value
        for name, item in zip(self.names, self.arguments):
            if name in given:
                yield from _leaves(item, given[name], name)
            elif type(item) not in _CONSTANTS:
                raise TypeError(located(f"{takes}: {name!r} is missing."))


def _leaves(item: Any, value: Any, name: str) -> Iterator[object]:
    if isinstance(item, InputSpec):
        yield value
    elif type(item) in (list, tuple):
        if not isinstance(value, list | tuple) or len(value) != len(item):
            raise TypeError(located(f"Input {name!r} must be a list of {len(item)} items."))
        for i, pair in enumerate(zip(item, value)):
            yield from _leaves(*pair, _where(name, i))
    elif type(item) is dict:
        if not isinstance(value, dict) or value.keys() != item.keys():
            raise TypeError(located(f"Input {name!r} must be a dict with the keys {list(item)}."))
        for key in item:
            yield from _leaves(item[key], value[key], _where(name, key))
    elif isinstance(value, Tensor | Ragged) or value != item:
        raise ValueError(located(f"Input {name!r} was fixed at {item!r} when it was saved."))


def _described(shape: Sequence[int], dtype: object, levels: int) -> str:
    kind = f"a Ragged with lod_level {levels} of " if levels else "a Tensor of "
    return f"{kind}{dtype}{[None if n == -1 else n for n in shape]}"


def _check(spec: InputSpec, value: object) -> None:
    wanted = f"Input {spec.name!r} must be {_described(spec.shape, spec.dtype, spec.lod_level)}"
    if not isinstance(value, Tensor | Ragged):
        raise TypeError(located(f"{wanted}, not a {type(value).__name__}."))
    levels = value.lod_level if isinstance(value, Ragged) else 0
    fits = value.ndim == len(spec.shape) and all(
        n in (-1, m) for n, m in zip(spec.shape, value.shape)
    )
    if not fits or levels != spec.lod_level or not _converts(value.dtype, spec.dtype):
        raise ValueError(located(f"{wanted}, not {_described(value.shape, value.dtype, levels)}."))


def _converts(given: DType, wanted: DType) -> bool:
    if is_floating(wanted) or wanted.kind == "c":
        return is_floating(given) if is_floating(wanted) else given.kind == "c"
    return given == wanted or {given, wanted} == {int32, int64}


def in_dtype(x: Tensor, dtype: DType, name: str | None) -> Tensor:
    """`x` cast to `dtype`, or an OverflowError for the input `name` if an integer would change."""
    if x.dtype == dtype:
        return x
    result: Tensor = cast(x, dtype=dtype.name)
    if dtype == int32 and not is_within(x, *intervals.of_dtype(int32)):
        what = "What the model writes to an input" if name is None else f"Input {name!r}"
        message = f"{what} has a number that does not fit in int32. Use int64 for both the spec"
        check((result == x).all(), OverflowError(located(f"{message} and the input.")))
    return result


def _encoded(item: Any) -> tuple[object, ...]:
    if isinstance(item, InputSpec):
        return "spec", item.shape, item.dtype.name, item.name, item.stop_gradient, item.lod_level
    if type(item) in (list, tuple):
        return type(item).__name__, *map(_encoded, item)
    if type(item) is dict:
        return "dict", *[(key, _encoded(x)) for key, x in item.items()]
    return "value", item


def _decoded(item: Any) -> object:
    match item:
        case ("spec", shape, str(dtype), name, bool(stop_gradient), int(levels)) if dtype.isalnum():
            return InputSpec(shape, dtype, name, stop_gradient, lod_level=levels)
        case ("list", *parts):
            return list(map(_decoded, parts))
        case ("tuple", *parts):
            return tuple(map(_decoded, parts))
        case ("dict", *pairs):
            return {key: _decoded(x) for key, x in pairs}
        case ("value", constant):
            return constant
    raise ValueError(f"its argument {item!r:.60} has no meaning")
