"""A saved Program at work: read for the sizes of a call, checked, and dispatched op by op."""

from __future__ import annotations

import builtins
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jax.errors import InconclusiveDimensionOperation

from tracer.core.checks import check
from tracer.core.dispatch import copy_of
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.random import state_tensor
from tracer.core.registry import lookup
from tracer.core.storage import as_dims
from tracer.core.tensor import Tensor, assign_all, wrap
from tracer.ir.block import Block, Op, Value
from tracer.ir.cache import BoundedCache
from tracer.ir.document import Reader, at, expect
from tracer.ir.sizes import SCOPE, evaluate_size, names_in, variable
from tracer.ir.substitution import Substitution
from tracer.ir.types import TensorType
from tracer.ir.verify import WrongOutputs, verify
from tracer.jit.frontend.state import Args, Kwargs
from tracer.jit.saving.results import Assembler, Result
from tracer.jit.saving.signature import Signature, in_dtype
from tracer.jit.symbolic.numbers import DeviceNumber
from tracer.jit.symbolic.templates import Choice
from tracer.ragged import Ragged
from tracer.ragged.layout import is_whole_trace
from tracer.runtime.lowering import declarations, kernel_of
from tracer.runtime.replay import replay
from tracer.storage.tensor_file import Array

_ON_SIZES = {"max": max, "min": min}
MAX_RESAMPLED = 2**14  # an axis that resizing or adaptive pooling builds a table for
ERRORS: dict[str, type[Exception]] = {
    name: kind
    for name, kind in vars(builtins).items()
    if isinstance(kind, type)
    and issubclass(kind, Exception)
    and not issubclass(kind, UnicodeError | ExceptionGroup | StopIteration)
}


@dataclass
class Instance:
    """A Program for certain sizes. A place is a position in (*inputs, *state, the random state)."""

    block: Block
    places: list[int]
    writes: list[tuple[int, int]]
    result: Result
    failure: int | None
    errors: list[tuple[type[Exception], str]]
    sizes: dict[str, int] | None  # if `block` has variables for them too, and Python is to run it


class Variant:
    """The Program of one mode, for any sizes. `node` is its part of the file."""

    def __init__(
        self, node: Any, arrays: Mapping[str, Array], signature: Signature, state: list[TensorType]
    ) -> None:
        self.node, self.arrays, self.signature, self.state = node, arrays, signature, state
        self.instances: BoundedCache[Hashable, Instance] = BoundedCache(64)

    def __reduce__(self) -> tuple[Any, ...]:
        return Variant, (self.node, self.arrays, self.signature, self.state)

    def verify(self) -> None:
        """Check it for the sizes that it names as an example."""
        example = {name: expect(n, int) for name, n in self.node["example"].items()}
        reader = Reader(self.arrays, example)
        inputs = [[wrap(None, reader.type(x)) for x in parts] for parts in self.node["inputs"]]
        values = [Ragged._from_parts(x) if len(x) > 1 else x[0] for x in inputs]
        self.instance(self.sizes(self.signature.bind(values, {})))

    def sizes(self, values: Sequence[Tensor | Ragged]) -> dict[str, Any]:
        """The value of each free size, or an error that names the input that does not fit."""
        sizes: dict[str, Any] = {}
        origins: dict[str, str] = {}
        for spec, value, types in zip(
            self.signature.specs, values, self.node["inputs"], strict=True
        ):
            for part, (tensor, type) in enumerate(zip(_parts(value), types, strict=True)):
                for axis, (size, text) in enumerate(zip(tensor.shape, type[1], strict=True)):
                    what = f"{size - 1} sequences" if part else f"size {size} on axis {axis}"
                    what = f"{spec.name!r} has {what}"
                    if not isinstance(text, str):
                        if size != text:
                            raise ValueError(located(f"Input {what}, but the model needs {text}."))
                        continue
                    (name,) = names_in(text)
                    start, stop = (evaluate_size(text, {name: n}) for n in (0, 1))
                    count, rest = (size - start) // (stop - start), (size - start) % (stop - start)
                    if rest:
                        rule = f"the model needs a multiple of {stop - start}"
                        raise ValueError(located(f"Input {what}, but {rule}."))
                    if sizes.setdefault(name, count) != count:
                        rule = f"{origins[name]}, and the model needs them to agree"
                        raise ValueError(located(f"Input {what}, but {rule}."))
                    origins.setdefault(name, what)
        for high, low in self.node["bounds"]:
            if not evaluate_size(high, sizes, _ON_SIZES) >= evaluate_size(low, sizes, _ON_SIZES):
                found = " and ".join(origins[name] for name in names_in(f"{high} {low}"))
                raise ValueError(located(f"Input {found}, but the model needs {low} <= {high}."))
        return {name: as_dims(size) for name, size in sizes.items()}

    def instance(self, sizes: dict[str, object]) -> Instance:
        return self.instances.get(tuple(sizes.items()), lambda: self._read(sizes))

    def _read(self, sizes: dict[str, Any]) -> Instance:
        node, reader = self.node, Reader(self.arrays, sizes)
        block = reader.block(node["block"])
        # JAX gathers no free number of entries from an empty array, and that number is 0 anyway.
        while empty := [op for op in declarations(block) if op.attrs["capacity"] == 0]:
            block = Substitution({str(op.attrs["dim"]): 0 for op in empty}).block(block)
        inputs = [reader.type(type) for parts in node["inputs"] for type in parts]
        types = [*inputs, *self.state, state_tensor()._type]
        if [at(types, place) for place in node["places"]] != [x.type for x in block.inputs]:
            raise ValueError("the Program does not fit its inputs and weights")
        verify(block, inferred)
        for place, output in node["writes"]:
            old, new = at(types, place), at(block.outputs, output).type
            if old is not new and place >= len(inputs):
                raise ValueError(f"it overwrites a {old} with a {new}")
        result = reader.attribute(node["result"])
        checker = _Checker(block)
        checker.build(result)
        if node["failure"] is not None:
            checker.number(node["failure"])
        errors = [(ERRORS[kind], expect(message, str)) for kind, message in node["errors"]]
        writes = [(place, output) for place, output in node["writes"]]
        if reader.loses_zero:
            block = Reader(self.arrays, {x: variable(x, SCOPE) for x in sizes}).block(node["block"])
        places, exact = list(node["places"]), sizes if reader.loses_zero else None
        return Instance(block, places, writes, result, node["failure"], errors, exact)

    def __call__(self, state: list[Tensor], args: Args, kwargs: Kwargs) -> Any:
        values = self.signature.bind(args, kwargs)
        sizes = self.sizes(values)
        try:
            instance = self.instance(sizes)
        except (ValueError, IndexError) as error:
            shapes = [f"{spec.name!r} {x.shape}" for spec, x in zip(self.signature.specs, values)]
            cause = f"The saved Program cannot take {', '.join(shapes)}: {error}"
            if isinstance(error, WrongOutputs):
                cause += (
                    " That op treats this size in a way of its own, as squeeze() does a 1. Name "
                    "its axis, or save with this size in the InputSpec."
                )
            raise ValueError(located(cause)) from None
        inputs = [tensor for value in values for tensor in _parts(value)]
        tensors = []
        for spec, value in zip(self.signature.specs, values):
            rows, *levels = _parts(value)
            tensors += [in_dtype(rows, spec.dtype, spec.name), *levels]
        tensors += [*state, state_tensor()]
        if modes.recorder is not None and len(tensors) - 1 in instance.places:
            tensors[-1] = modes.recorder.outside(state_tensor, "random_state")
        given = [tensors[place] for place in instance.places]
        outputs = replay(instance.block, given, instance.sizes is not None, instance.sizes)
        if instance.failure is not None:
            _raise_failure(outputs[instance.failure], instance.errors)
        result = _Tensors(outputs).build(instance.result)
        new = {place: copy_of(outputs[i], place < len(inputs)) for place, i in instance.writes}
        for place in [place for place in new if place < len(inputs)]:
            written = new.pop(place)
            if tensors[place] is not inputs[place]:
                written = in_dtype(written, inputs[place].dtype, None)
            inputs[place]._become(written)
        assign_all([tensors[place] for place in new], list(new.values()))
        return result


def _parts(value: Tensor | Ragged) -> Sequence[Tensor]:
    return value._parts() if isinstance(value, Ragged) else (value,)


def _raise_failure(failure: Tensor, errors: list[tuple[type[Exception], str]]) -> None:
    if is_whole_trace():
        for code, (kind, message) in enumerate(errors, 1):
            check(failure != code, kind(message))
    elif code := failure.item():
        kind, message = at(errors, code - 1)
        raise kind(message)


def inferred(op: Op) -> Sequence[TensorType]:
    """The types that an op gives. Its kernel is ours, but its attributes may be anything."""
    try:
        lookup(op.type)
    except KeyError:
        raise ValueError(f"this release has no op {op.type!r}. Upgrade jax-tracer") from None
    try:
        _require_cheap(op.type, op.attrs, [x.shape for x in op.inputs if type(x) is Value], op)
        return kernel_of(op).outputs
    except (ValueError, InconclusiveDimensionOperation):
        raise
    except Exception as error:
        raise ValueError(f"{op.type} cannot take its attributes ({error!r:.200})") from None


def _require_cheap(name: str, attrs: Mapping[str, Any], shapes: list[Any], op: Op) -> None:
    """These few kernels do work in Python that grows with a size, even to find their types."""
    if name.endswith("_grad"):
        _require_cheap(name.removesuffix("_grad"), dict(attrs["forward"]), shapes, op)
    elif name in ("split", "unbind"):
        count = shapes[0][attrs["axis"]] if name == "unbind" else attrs["sections"]
        if type(count) is int and count > max(len(op.outputs), len(op.attrs.get("given", ()))):
            raise ValueError(f"{name} would give {count} tensors")
    elif "sizes" in attrs:
        sizes = [n for n in (*attrs["sizes"], *shapes[0][2:]) if type(n) is int]
        if max(sizes, default=0) > MAX_RESAMPLED:
            raise ValueError(f"{name} has an axis of more than {MAX_RESAMPLED}")


class _Checker(Assembler):
    def __init__(self, block: Block) -> None:
        self.outputs = block.outputs

    def tensor(self, output: int, live: bool) -> Any:
        return at(self.outputs, output)

    def number(self, output: int) -> Any:
        if at(self.outputs, output).shape:
            raise ValueError("it takes a tensor with axes for a number")

    def choice(self, output: int, options: list[object]) -> Any:
        self.number(output)

    def ragged(self, parts: list[Any]) -> Any:
        rows, *levels = parts
        offsets = all(len(x.shape) == 1 and x.shape != (0,) and x.dtype == "int32" for x in levels)
        if not rows.shape or len(levels) not in (1, 2) or not offsets:
            raise ValueError("it returns a Ragged without rows and offsets")


class _Tensors(Assembler):
    def __init__(self, outputs: list[Tensor]) -> None:
        self.outputs = outputs
        self.made: dict[tuple[int, bool], Tensor] = {}

    def tensor(self, output: int, live: bool) -> Any:
        if (output, live) not in self.made:
            self.made[output, live] = copy_of(self.outputs[output], live)
        return self.made[output, live]

    def number(self, output: int) -> Any:
        tensor = self.outputs[output]
        return DeviceNumber(tensor) if is_whole_trace() else tensor.item()

    def choice(self, output: int, options: list[object]) -> Any:
        index = self.number(output)
        return Choice(index, options) if is_whole_trace() else options[index]
