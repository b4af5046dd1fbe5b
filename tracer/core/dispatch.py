"""The one path that every op takes: run it or record it, and put it on the tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.autograd.node import Cotangent, Node, Parent
from tracer.core.autograd.reach import reach_from
from tracer.core.autograd.watching import Origin, note, open_logs
from tracer.core.dtypes import (
    as_dtype,
    bfloat16,
    complex64,
    complex128,
    converted,
    float32,
    is_double,
)
from tracer.core.eager.free_sizes import kernel_for
from tracer.core.eager.on_numpy.engine import engine
from tracer.core.eager.padded import Padded, exact
from tracer.core.errors import located, user_source
from tracer.core.modes import Amp, modes, settings
from tracer.core.numerics import check_results
from tracer.core.ranges import rules as range_rules
from tracer.core.registry import Kernel, OpDef, register
from tracer.core.storage import INDIRECT, Host, Symbolic, as_dims, pinned
from tracer.core.tensor import Tensor, from_host, read_all, wrap
from tracer.ir.types import TensorType

_new = object.__new__


class Composite:
    """An operand made of tensors, such as a Ragged, that decides how an op applies to it."""

    __slots__ = ()

    def _apply(self, op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _parts(self) -> tuple[Tensor, ...]:
        """The tensors that it is made of. Nothing ever writes to them."""
        raise NotImplementedError

    @classmethod
    def _from_parts(cls, parts: Sequence[Tensor]) -> Composite:
        raise NotImplementedError


def op(name: str, **traits: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a pure JAX function as an op; see OpDef for the traits.

    The result takes the same arguments with Tensors in place of arrays. Positional ones are
    operands: a Tensor, a Python number (traced, so a new value compiles nothing) or None. Keyword
    ones are static attributes: None, numbers, strings or tuples of them.
    """

    def define(function: Callable[..., Any]) -> Callable[..., Any]:
        return dispatcher(register(OpDef(name, function, **traits)))

    return define


def dispatcher(definition: OpDef) -> Callable[..., Any]:
    """The function that applies an op to tensors."""
    kernels = definition.kernels

    def dispatch(*operands: Any, **attrs: Any) -> Any:
        mode = modes.__dict__
        recorder = mode["recorder"]
        signature: list[Any] = []
        data: list[Any] = []
        tracked = unfetched = False
        for x in operands:
            if isinstance(x, Tensor):
                if x._view is not None:
                    x._view.refresh(x)
                signature.append(x._type)
                item = x._data
                if recorder is not None:
                    item = recorder.snapshot(x)
                elif type(item) in INDIRECT:
                    if type(item) is Host or type(item) is Padded:
                        unfetched = True
                    else:
                        item = x._fetch()
                data.append(item)
                if not x._stop:
                    tracked = True
            elif x is None:
                signature.append(None)
                data.append(None)
            elif (kind := type(x)) is float or kind is bool or (kind is int and abs(x) < 2**31):
                signature.append(kind)
                data.append(x)
            elif isinstance(x, Composite):
                return x._apply(definition, operands, attrs)
            else:
                return dispatch(*[_operand(definition, x, operands) for x in operands], **attrs)
        if mode["amp"] is not None and (cast := _autocast(definition, operands, mode["amp"])):
            return dispatch(*cast, **attrs)
        if recorder is not None and recorder.whole:
            sizes = definition.sizes
            attrs = {k: as_dims(x) if k in sizes else pinned(x) for k, x in attrs.items()}
            if fit := recorder.fit(definition, signature, attrs):
                return dispatch(*map(fit.operand, operands), **fit.attrs)
        kernel = kernels.get((*signature, *attrs.items()))
        if kernel is None:
            kernel = kernel_for(definition, signature, attrs, operands)
        if unfetched and not (engine.uses_numpy and kernel.on_numpy):
            data = _for_xla(kernel, operands, data)
        parents = None
        if tracked and mode["grad"] and kernel.differentiable:
            parents = [parent_of(x) for x in operands]
        results = execute(kernel, data, parents, recorder)
        if kernel.bounds is not None:
            results[0]._bounds = kernel.bounds(operands)
        elif definition.keeps_bounds:
            for result in results:
                result._bounds = getattr(operands[0], "_bounds", None)
        return results[0] if kernel.single else tuple(results)

    dispatch.__name__ = definition.name
    return dispatch


def _for_xla(kernel: Kernel, operands: Sequence[Any], data: list[Any]) -> list[Any]:
    """`data`, with host data fetched, which moves it to the device if XLA has used it before."""
    if kernel.at_capacity is not None:
        kernel.keep_on_host(operands)
    if settings.check_numerics:  # it knows an intended infinity by its array
        return [item.array if type(item) is Host else item for item in data]
    fetched = (Host,) if kernel.at_capacity is not None else (Host, Padded)
    return [x._fetch() if type(item) in fetched else item for x, item in zip(operands, data)]


def parent_of(x: object) -> Parent:
    """Where a gradient for operand `x` goes."""
    if not isinstance(x, Tensor):
        return None
    if x._view is not None:
        x._view.refresh(x)
    return None if x._stop or not x._type.inexact else x._edge or x


def execute(
    kernel: Kernel,
    data: list[Any],
    parents: list[Parent] | None,
    recorder: Any,
    origin: Origin | None = None,
) -> list[Tensor]:
    """Run or record `kernel`. With `parents`, its float outputs join the tape.

    For a gradient op, `origin` is where its forward op ran. Errors and pictures name that place.
    """
    node = None
    if parents is not None:
        node = _new(OpNode)
        node.kernel, node.data, node.parents = kernel, data, parents
        node.hooks = node.residuals = node.segment = None
        node.origin = origin
        node.spent = False
    if recorder is None:
        run = engine.uses_numpy and kernel.on_numpy
        if settings.check_numerics:
            arrays = (run and run(data)) or kernel.call(*exact(data))
            check_results(kernel, _peeked(data), _peeked(arrays), origin and origin[0])
            if node is not None and origin is None:
                node.origin = user_source(), ()
        elif run:
            arrays = run(data) or kernel.run(*exact(data))
        elif kernel.at_capacity is not None:
            arrays = kernel.at_capacity(data)
        elif node is not None and kernel.op.saves:
            arrays = node.run_and_save()
        else:
            arrays = kernel.run(*data)
    elif recorder.whole:
        here = recorder.source, recorder.scope
        recorder.source, recorder.scope = origin or here
        arrays = recorder.record(kernel, data, parents)
        recorder.source, recorder.scope = here
        if node is not None:
            node.origin = origin or here
    else:
        arrays = recorder.record(kernel, data, parents)
    if open_logs:
        note(kernel, data, arrays[: len(kernel.outputs)], node)
    results: list[Tensor] = []
    for type in kernel.outputs:
        index = len(results)
        tensor = _new(Tensor)
        tensor._data = arrays[index]
        tensor._type = type
        tensor._grad = tensor._bounds = tensor._view = None
        if node is not None and type.inexact:
            tensor._edge, tensor._stop = (node, index), False
        else:
            tensor._edge, tensor._stop = None, True
        results.append(tensor)
    return results


def _peeked(data: Sequence[Any]) -> list[Any]:
    return [x.peek() if type(x) in INDIRECT else x for x in data]


class OpNode(Node):
    """One op on the tape. Its backward step dispatches `<op>_grad`."""

    __slots__ = ("__weakref__", "data", "kernel", "origin", "residuals", "segment")

    kernel: Kernel
    data: list[Any]
    origin: Origin | None
    residuals: Any
    segment: Any  # the `recomputation.Segment` that has taken `data` away, or None

    def run_and_save(self) -> Any:
        wrt = tuple([parent is not None for parent in self.parents])
        passes = self.kernel.residuals(wrt)
        arrays = passes.forward(*self.data)
        self.residuals = (wrt, passes, arrays)
        return arrays

    def backward(
        self, cotangents: dict[int, Cotangent], wrt: tuple[bool, ...], create_graph: bool
    ) -> Sequence[Any]:
        kernel, recorder = self.kernel, modes.recorder
        seeds: list[Tensor]
        if kernel.single:
            given: tuple[bool, ...] = (True,)
            seed, exists = cotangents[0]
            seeds = [seed]
        else:
            given = tuple([i in cotangents for i in range(len(kernel.outputs))])
            seeds = [cotangents[i][0] for i in sorted(cotangents)]
            exists = any_exists([flag for _, flag in cotangents.values()])
        if self.segment is not None:
            self.segment.restore(seeds)
        if kernel.op.reverse is not None:
            seeds += [_true_if_none(cotangents[i][1]) for i in sorted(cotangents)]
        saved = recorder is None and self.residuals and self.residuals[0] == wrt
        if saved and not create_graph and not settings.check_numerics:
            _, passes, arrays = self.residuals
            data = [x.fetch() if type(x) in INDIRECT else x for x in self.data]
            found = passes.backward([*data, *arrays], [seed._fetch() for seed in seeds], given)
            types = [t for t, on in zip(kernel.signature, wrt, strict=True) if on]
            return [(wrap(x, t), None) for x, t in zip(found, types, strict=True)]  # type: ignore[arg-type]
        reverse = kernel.gradient(wrt, given)
        if recorder is not None:
            data = self.data + [recorder.snapshot(seed) for seed in seeds]
        elif reverse.at_capacity is not None or (engine.uses_numpy and reverse.on_numpy):
            data = self.data + [seed._snapshot() for seed in seeds]
        else:
            data = exact(self.data) + [seed._fetch() for seed in seeds]
        parents = [*self.parents, *map(parent_of, seeds)] if create_graph else None
        gradients = execute(reverse, data, parents, recorder, self.origin)
        if kernel.op.reverse is not None:
            return self._sort_out(gradients, cotangents, wrt)
        if exists is None:
            return [(gradient, None) for gradient in gradients]
        return [(_gate(gradient, exists), exists) for gradient in gradients]

    def _sort_out(
        self, outputs: list[Tensor], cotangents: dict[int, Cotangent], wrt: tuple[bool, ...]
    ) -> list[Any]:
        """Pair a control-flow op's gradients with their flags, dropping those known in advance."""
        reaches = self.kernel.op.reverse.dependence(self.kernel.attrs, len(wrt))
        reach = reach_from(reaches, {i: exists is None for i, (_, exists) in cotangents.items()})
        positions = [i for i, wanted in enumerate(wrt) if wanted]
        return reach.flagged(positions, zip(outputs, outputs[len(positions) :]), None)

    def release(self, outputs: Sequence[int]) -> None:
        self.spent = True
        self.parents = ()
        self.data, self.residuals, self.segment = [], None, None


def _true_if_none(flag: Tensor | None) -> Tensor:
    return from_host(True) if flag is None else flag


def any_exists(flags: Sequence[Tensor | None]) -> Tensor | None:
    """Whether at least one of several cotangents exists."""
    if any(flag is None for flag in flags):
        return None
    result = flags[0]
    for flag in flags[1:]:
        result = result if flag is result else either(result, flag)
    return result


def _operand(definition: OpDef, x: Any, operands: Sequence[Any]) -> Any:
    if x is None or isinstance(x, Tensor | Composite) or type(x) in (bool, float):
        return x
    dtypes = [y._type.dtype for y in operands if isinstance(y, Tensor) and not y._type.weak]
    if isinstance(x, Symbolic):
        return x.operand_beside(dtypes)
    if isinstance(x, np.generic):
        x = x.item()
    if isinstance(x, bool | float):
        return x if isinstance(x, bool) else float(x)
    if isinstance(x, complex):
        return from_host(x, complex128 if any(map(is_double, dtypes)) else complex64)
    if isinstance(x, int):
        if abs(x) < 2**31:
            return int(x)
        if any(isinstance(y, Tensor) and y._type.inexact for y in operands):
            return float(x)
        return from_host(x)  # an int64, where a weak type would wrap beside a narrower tensor
    if isinstance(x, np.ndarray | jax.Array | list | tuple):
        return from_host(x)
    if hasattr(x, "__index__"):
        return _operand(definition, x.__index__(), operands)
    raise TypeError(
        located(f"{definition.name} takes tensors and numbers, not {type(x).__name__}.")
    )


def _autocast(definition: OpDef, operands: Sequence[Any], amp: Amp) -> list[Any] | None:
    """The operands at the precision that `amp` wants for this op, if they are not there yet."""
    name = definition.name
    level = "full" if name in amp.full else "low" if name in amp.low else definition.amp
    if level is None or name == "cast" or name in amp.uncast:
        return None
    old, new = (float32, amp.dtype) if level == "low" else (amp.dtype, float32)
    wrong = [isinstance(x, Tensor) and x._type.dtype == old and not x._type.weak for x in operands]
    if not any(wrong):
        return None
    return [cast(x, dtype=new.name) if off else x for x, off in zip(operands, wrong, strict=True)]


def copy_of(x: Tensor, keep_gradient: bool = False) -> Tensor:
    """A tensor with the same numbers that can change on its own. No memory is copied."""
    if keep_gradient and modes.grad and not x._refresh()._stop:
        result: Tensor = assign(x)
    elif modes.recorder is not None and modes.recorder.whole:
        result = detach(x)
    else:
        result = wrap(x._snapshot(), x._type)
        result._bounds = x._bounds
    return result


def copies_of(tensors: list[Tensor]) -> list[Tensor]:
    """`copy_of` each tensor, all from one step of a thread that is training them."""
    return read_all(tensors, copy_of) if modes.recorder is None else list(map(copy_of, tensors))


def value_for(target: Tensor, value: object) -> Tensor:
    """A copy of a tensor or an array in the dtype of `target`, for `assign_all`."""
    dtype = target._type.dtype
    if not isinstance(value, Tensor):
        if dtype == bfloat16 and isinstance(value, np.ndarray) and value.dtype == np.uint16:
            value = value.view(bfloat16)  # Paddle's `numpy()` gives the bits
        return from_host(value, dtype)
    new = copy_of(value)
    return new if new._type.dtype == dtype else cast(new, dtype=dtype.name)


def filled(type: TensorType, value: float) -> Tensor:
    """A tensor of this type with `value` everywhere."""
    result: Tensor = full(value, shape=type.shape, dtype=type.dtype.name)
    return result


@op("assign", ragged="linear", keeps_bounds=True)
def assign(x: jax.Array) -> jax.Array:
    return x


@op("detach", ragged="linear", keeps_bounds=True, differentiable=False)
def detach(x: jax.Array) -> jax.Array:
    return jax.lax.stop_gradient(x)


@op("cast", ragged="linear", bounds=range_rules.among())
def cast(x: jax.Array, *, dtype: str) -> jax.Array:
    return converted(x, as_dtype(dtype))


@op("full", sizes=("shape",), bounds=range_rules.among())
def full(value: jax.Array, *, shape: tuple[int, ...], dtype: str) -> jax.Array:
    return jnp.full(shape, converted(value, as_dtype(dtype)))


@op("either")
def either(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.logical_or(a, b)


@op("gate", complex=True)
def _gate(gradient: jax.Array, exists: jax.Array) -> jax.Array:
    """Zero for a gradient that does not exist: 0 * inf upstream would have made it NaN."""
    return jnp.where(exists, gradient, 0)
