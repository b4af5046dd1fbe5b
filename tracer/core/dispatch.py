"""The one path that every op takes: run it or record it, and put it on the tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import range_rules, wide
from tracer.core.dtypes import as_dtype, float32
from tracer.core.errors import located, user_source
from tracer.core.free_sizes import kernel_for
from tracer.core.measures import lies_within
from tracer.core.modes import Amp, modes, settings
from tracer.core.node import Cotangent, Node, Parent
from tracer.core.numerics import check_results
from tracer.core.padded import Padded, exact
from tracer.core.ranges import INT32
from tracer.core.reach import reach_from
from tracer.core.registry import Kernel, OpDef, is_wide, register, x64
from tracer.core.storage import INDIRECT, Symbolic, pinned
from tracer.core.tensor import Tensor, from_host, wrap
from tracer.core.watching import Origin, note, open_logs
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
        tracked = padded = False
        for x in operands:
            if isinstance(x, Tensor):
                signature.append(x._type)
                item = x._data
                if recorder is not None:
                    item = recorder.snapshot(x)
                elif type(item) in INDIRECT:
                    if type(item) is Padded:
                        padded = True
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
        if attrs and recorder is not None and recorder.whole:
            attrs = {name: pinned(item) for name, item in attrs.items()}
        kernel = kernels.get((*signature, x64.value, *attrs.items()))
        if kernel is None:
            kernel = kernel_for(definition, signature, attrs, operands)
        if kernel.at_capacity is not None:
            kernel.keep_on_host(operands)
        elif padded:
            data = exact(data)
        parents = None
        if tracked and mode["grad"] and kernel.differentiable:
            parents = [parent_of(x) for x in operands]
        if kernel.has_ranges:
            return _with_ranges(kernel, operands, data, parents, recorder)
        results = execute(kernel, data, parents, recorder)
        if definition.keeps_bounds:
            for result in results:
                result._bounds = getattr(operands[0], "_bounds", None)
        return results[0] if kernel.single else tuple(results)

    dispatch.__name__ = definition.name
    return dispatch


def _with_ranges(
    kernel: Kernel,
    operands: Sequence[Any],
    data: list[Any],
    parents: list[Parent] | None,
    recorder: Any,
) -> Any:
    """The rest of dispatch, for an op that has a range rule or operands of 64 bits."""
    bounds = None if kernel.bounds is None else kernel.bounds(operands)
    if kernel.widened >= 0 and type(bounds) is not tuple:
        if (whole := wide.unless_it_fits(dispatcher, kernel, operands, bounds)) is not None:
            return whole
        assert kernel.bounds is not None
        bounds = bounds or kernel.bounds(operands)  # now that they are measured
    definition = kernel.op
    if kernel.wide and not _takes_wide(kernel):
        narrow = [wide.checked_narrow(dispatcher, x, definition.name) for x in operands]
        return dispatcher(definition)(*narrow, **kernel.attrs)
    results = execute(kernel, data, parents, recorder)
    results[0]._bounds = bounds
    for i, result in enumerate(results if kernel.wide and not definition.wide else ()):
        if definition.keeps_bounds:
            result._bounds = getattr(operands[0], "_bounds", None)
        if is_wide(result._type) and lies_within(result._bounds, *INT32):
            results[i] = wide.narrowed(dispatcher, result)
    return results[0] if kernel.single else tuple(results)


def _takes_wide(kernel: Kernel) -> bool:
    """Arithmetic, comparisons and ops that move elements do. Others may reach 32-bit kernels."""
    op = kernel.op
    is_plain = op.wide or op.keeps_bounds or op.bounds is not None or op.ragged == "rowwise"
    return is_plain or all(type.dtype.kind == "b" for type in kernel.outputs)


def parent_of(x: object) -> Parent:
    """Where a gradient for operand `x` goes."""
    if not isinstance(x, Tensor) or x._stop or not x._type.inexact:
        return None
    return x._edge or x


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
        if settings.check_numerics:
            arrays = kernel.call(*exact(data))
            check_results(kernel, exact(data), arrays, origin and origin[0])
            if node is not None and origin is None:
                node.origin = user_source(), ()
        elif kernel.at_capacity is not None:
            arrays = kernel.at_capacity(data)
        elif node is not None and kernel.op.saves:
            arrays = node.run_and_save()
        else:
            arrays = kernel.call(*data)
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
        tensor._grad = tensor._bounds = None
        if node is not None and type.inexact:
            tensor._edge, tensor._stop = (node, index), False
        else:
            tensor._edge, tensor._stop = None, True
        results.append(tensor)
    return results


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
        elif reverse.at_capacity is not None:
            data = self.data + [seed._snapshot() for seed in seeds]
        else:
            data = [x.fetch() if type(x) in INDIRECT else x for x in self.data]
            data += [seed._fetch() for seed in seeds]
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
    if isinstance(x, Symbolic):
        return x.operand()
    if isinstance(x, np.generic):
        x = x.item()
    if isinstance(x, bool | float):
        return x if isinstance(x, bool) else float(x)
    if isinstance(x, int):
        if abs(x) < 2**31:
            return int(x)
        if any(isinstance(y, Tensor) and y._type.inexact for y in operands):
            return float(x)
        return from_host(x)
    if jax.export.is_symbolic_dim(x):
        size = _dimension(size=x)
        size._bounds = modes.recorder and modes.recorder.range_of_size(x)
        return size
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
    if level is None or name == "cast":
        return None
    old, new = (float32, amp.dtype) if level == "low" else (amp.dtype, float32)
    wrong = [isinstance(x, Tensor) and x._type.dtype == old and not x._type.weak for x in operands]
    if not any(wrong):
        return None
    return [cast(x, dtype=new.name) if off else x for x, off in zip(operands, wrong, strict=True)]


def copy_of(x: Tensor, keep_gradient: bool = False) -> Tensor:
    """A tensor with the same numbers that can change on its own. No memory is copied."""
    if keep_gradient and modes.grad and not x._stop:
        result: Tensor = assign(x)
    elif modes.recorder is not None and modes.recorder.whole:
        result = detach(x)
    else:
        result = wrap(x._snapshot(), x._type)
        result._bounds = x._bounds
    return result


def value_for(target: Tensor, value: object) -> Tensor:
    """A copy of a tensor or an array in the dtype of `target`, for `assign_all`."""
    dtype, name = target._type.dtype, target._type.dtype_name
    may_be_wide = name in ("int32", "int64") and not x64.value
    if not isinstance(value, Tensor):
        new = from_host(value, "int64" if may_be_wide else target.dtype)
    elif value._type.dtype_name == name or (may_be_wide and is_wide(value._type)):
        new = copy_of(value)
    else:
        new = cast(copy_of(value), dtype="int32" if may_be_wide else name)
    return new if new._type.dtype == dtype else wide.stored_like(dispatcher, new, target)


def filled(type: TensorType, value: float) -> Tensor:
    """A tensor of this type with `value` everywhere."""
    result: Tensor = full(value, shape=type.shape, dtype=type.dtype_name)
    return result


@op("assign", ragged="linear", keeps_bounds=True)
def assign(x: jax.Array) -> jax.Array:
    return x


@op("detach", ragged="linear", keeps_bounds=True, differentiable=False)
def detach(x: jax.Array) -> jax.Array:
    return jax.lax.stop_gradient(x)


@op("cast", ragged="linear", bounds=range_rules.among())
def cast(x: jax.Array, *, dtype: str) -> jax.Array:
    return jnp.asarray(x).astype(as_dtype(dtype))


@op("full", bounds=range_rules.among())
def full(value: jax.Array, *, shape: tuple[int, ...], dtype: str) -> jax.Array:
    return jnp.full(shape, value, as_dtype(dtype))


@op("dimension", weak=True)
def _dimension(*, size: int) -> jax.Array:
    """A size that is only known when a saved Program is called, as a number."""
    return jax.lax.full_like(0, jnp.asarray(size))


@op("either")
def either(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.logical_or(a, b)


@op("gate")
def _gate(gradient: jax.Array, exists: jax.Array) -> jax.Array:
    """Zero for a gradient that does not exist: 0 * inf upstream would have made it NaN."""
    return jnp.where(exists, gradient, 0)
