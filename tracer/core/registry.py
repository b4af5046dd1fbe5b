"""The op registry. Execution, shape inference, gradients and lowering derive from one entry."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.causes import Rejection, caused_by
from tracer.core.errors import located
from tracer.core.kernel_cache import KERNELS
from tracer.core.ranges import Propagator, RangeRule
from tracer.core.residuals import Residuals
from tracer.ir.types import WRAPPING_INT32, TensorType, number_type, tensor_type
from tracer_ops import portable
from tracer_ops.matrix import Precision, default_precision

OPS: dict[str, OpDef] = {}
x64: Any = jax.enable_x64

# An operand's part of a kernel's key: a tensor's type, a number's class, or None.
Signature = tuple[TensorType | type | None, ...]

# Row i of the result depends only on row i of each Ragged operand. The last two kinds promise more,
# which saves work on the spare rows when gradients are on:
#   "bilinear"  a product: with finite rows, a zero gradient gives every weight a zero gradient
#   "linear"    a zero gradient gives zeros whatever the rows hold, as in a sum, a reshape or relu
Rowwise = Literal["rowwise", "bilinear", "linear"]
# Takes the op, its operands and its attributes when an operand is a Ragged, and gives the result.
RaggedRule = Callable[["OpDef", Sequence[Any], dict[str, Any]], Any]


@dataclass(eq=False)
class OpDef:
    """A pure JAX function of positional operands and static keyword attributes, with its traits.

    ragged: how it takes a Ragged: a Rowwise or a RaggedRule. With None it refuses one.
    amp: under `auto_cast`, float operands are cast down ("low") or up to float32 ("full").
    precision: of its float32 products on an accelerator. Only convolutions settle for "high".
    differentiable: False if no gradient flows through, whatever the dtypes.
    saves: the forward pass is dear and the gradient needs it, so eager mode keeps residuals.
    keeps_bounds: every element of the result is an element of the first operand.
    bounds: otherwise, how the range of the result follows from the operands'; see `range_rules`.
    wide: it computes in 64 bits whatever its operands are; see `core.wide`.
    native: a compiled Program gives it `native=True`; see `runtime.passes.native`.
    weak: the result is a Python number's stand-in and keeps its weak type.
    infer: gives the output types from (signature, attrs), for an op that is dear to trace.
    reverse: for control flow, whose gradients may or may not exist; see `runtime.control`.
    """

    name: str
    function: Callable[..., Any]
    ragged: Rowwise | RaggedRule | None = None
    amp: Literal["low", "full"] | None = None
    precision: Precision = "highest"
    differentiable: bool = True
    saves: bool = False
    keeps_bounds: bool = False
    bounds: RangeRule | None = None
    wide: bool = False
    native: bool = False
    weak: bool = False
    infer: Callable[[Any, Mapping[str, Any]], Sequence[TensorType]] | None = None
    reverse: Any = None
    # Those that were used lately; see `kernel_cache`.
    kernels: dict[Hashable, Kernel] = field(default_factory=dict, repr=False)

    def kernel(self, signature: Sequence[Any], attrs: Mapping[str, Any]) -> Kernel:
        key = (*signature, x64.value, *attrs.items())
        return self.kernels.get(key) or KERNELS.get(
            self, key, lambda: Kernel(self, tuple(signature), dict(attrs))
        )

    @cached_property
    def gradient(self) -> OpDef:
        """`<name>_grad(*operands, *cotangents)`: the gradients of the operands marked in `wrt`.

        `given` marks the outputs that have a cotangent; `forward` holds this op's attributes.
        """

        def function(
            *args: Any,
            forward: Sequence[tuple[str, Any]],
            wrt: Sequence[bool],
            given: Sequence[bool],
        ) -> tuple[Any, ...]:
            operands, cotangents = args[: len(wrt)], args[len(wrt) :]
            if self.reverse is not None:
                return tuple(self.reverse.gradient(operands, cotangents, wrt, given, dict(forward)))
            run = _normalised(self, dict(forward))
            outputs, pullback = vjp(run, operands, wrt)
            return pull(pullback, outputs, cotangents, given)

        def infer(signature: Any, attrs: Mapping[str, Any]) -> list[TensorType]:
            wanted = list(itertools.compress(signature, attrs["wrt"]))
            return wanted + [number_type(bool)] * len(wanted)

        return OpDef(f"{self.name}_grad", function, infer=self.reverse and infer)


def register(definition: OpDef) -> OpDef:
    known = OPS.get(definition.name)
    if known is not None and known.function.__module__ != definition.function.__module__:
        raise ValueError(f"Op {definition.name!r} is already in {known.function.__module__}.")
    OPS[definition.name] = definition
    return definition


def lookup(name: str) -> OpDef:
    """The op called `name`; KeyError if there is none."""
    if name not in OPS and name.endswith("_grad"):
        return lookup(name.removesuffix("_grad")).gradient
    return OPS[name]


def forward_name(name: str) -> str:
    """`matmul` for `matmul`, `matmul_grad` and `matmul_grad_grad`."""
    is_gradient = name not in OPS and name.endswith("_grad")
    return forward_name(name.removesuffix("_grad")) if is_gradient else name


class Kernel:
    """An op with its attributes and operand types fixed. `call` returns a tuple of arrays."""

    # Methods of a Kernel of free sizes, which eager mode calls instead; see `free_kernels`.
    at_capacity: Any = None
    keep_on_host: Any = None

    def __init__(self, op: OpDef, signature: Signature, attrs: dict[str, Any]) -> None:
        self.op = op
        self.attrs = attrs
        self.signature = signature
        self.single = True
        self.wide = not x64.value and op.infer is None and (op.wide or any(map(is_wide, signature)))
        self.call = jax.jit(_normalised(op, attrs, self))
        try:
            self.outputs = self._infer()
        except (TypeError, ValueError, IndexError) as error:
            kind = IndexError if isinstance(error, IndexError) else ValueError
            cause = Rejection.of(op.name, signature)
            raise caused_by(kind(located(self._rejection(error))), cause) from None
        self.differentiable = op.differentiable and any(t.inexact for t in self.outputs)
        self.bounds = Propagator.of(self)
        self.has_ranges = self.wide or self.bounds is not None
        self.widened = self._operand_to_widen()
        self._residuals: dict[tuple[bool, ...], Residuals] = {}

    def release(self) -> None:
        """Free the executables now. A tape that still holds this Kernel can go on using it."""
        self.call = jax.jit(_normalised(self.op, self.attrs, self))
        self._residuals = {}

    def _infer(self) -> tuple[TensorType, ...]:
        if self.op.infer is not None:
            self.single = False
            return tuple(self.op.infer(self.signature, self.attrs))
        types = [number_type(t) if isinstance(t, type) else t for t in self.signature]
        with x64(x64.value or self.wide):
            found = self.call.eval_shape(*[t and t.abstract() for t in types])
        outputs = [tensor_type(x.shape, x.dtype, self.op.weak and x.weak_type) for x in found]
        return tuple(
            tensor_type(t.shape, t.dtype, wraps=True) if wraps else t
            for t, wraps in zip(outputs, self._true_int32(types, outputs))
        )

    def _true_int32(self, types: list[TensorType | None], outputs: list[TensorType]) -> list[bool]:
        """Which outputs are a true int32: those that would be one if int64 had all its bits."""
        found = [t.dtype == np.int32 and not t.weak for t in outputs]
        if named := self.attrs.get("dtype", self.attrs.get("index_dtype")):
            return [can and named == WRAPPING_INT32 for can in found]
        if not any(found) or not any(t and t.wraps for t in types):
            return [False] * len(found)
        if self.op.keeps_bounds:
            return [can and bool(types[0] and types[0].wraps) for can in found]

        def results(kept: list[bool]) -> Any:
            run = jax.eval_shape(
                lambda *xs: _in_64_bits(self.op, xs, self.attrs, kept),
                *[t and t.abstract() for t in types],
            )
            return jax.tree.leaves(run)

        # Positions and offsets may be int32 whatever the operands are, so compare two runs.
        with x64(True), portable():
            true, widened = results(_wrapping(types)), results([False] * len(types))
        return [a.dtype == np.int32 != b.dtype for a, b in zip(true, widened)]

    def _operand_to_widen(self) -> int:
        """Its position, if the result is an int64 that may not fit in 32 bits. Otherwise -1."""
        rule, result = self.op.bounds, self.outputs[0] if self.bounds else None
        if rule is None or result is None or result.dtype != np.int32 or result.wraps or x64.value:
            return -1
        if rule.copies is not None or len(self.signature) == 1:
            for i in rule.copies or range(len(self.signature)):
                if getattr(self.signature[i], "inexact", False):
                    return i
        kinds = [np.dtype(getattr(t, "dtype", t)).kind for t in self.signature if rule.grows]
        return next((i for i, kind in enumerate(kinds) if kind in "biu"), -1)

    def _rejection(self, error: Exception) -> str:
        operands = [t.__name__ if isinstance(t, type) else str(t) for t in self.signature if t]
        shown = ", ".join(operands[:6]) + (", ..." if len(operands) > 6 else "")
        return f"{self.op.name} cannot take ({shown}): {str(error).strip()}"

    def gradient(self, wrt: tuple[bool, ...], given: tuple[bool, ...]) -> Kernel:
        op = self.op.gradient
        found = op.kernels.get((self, wrt, given))
        if found is None:
            extra: list[Any] = [t for t, has in zip(self.outputs, given, strict=True) if has]
            if self.op.reverse is not None:
                extra += [number_type(bool)] * len(extra)
            attrs = {"forward": tuple(self.attrs.items()), "wrt": wrt, "given": given}
            found = op.kernels[self, wrt, given] = self._new_gradient(
                (*self.signature, *extra), attrs
            )
        return found

    def _new_gradient(self, signature: Sequence[Any], attrs: dict[str, Any]) -> Kernel:
        return self.op.gradient.kernel(signature, attrs)

    def residuals(self, wrt: tuple[bool, ...]) -> Residuals:
        """Executables for a forward pass that keeps what its backward pass needs."""
        found = self._residuals.get(wrt)
        if found is None:

            def backward(pullback: Any, cotangents: Any, given: tuple[bool, ...]) -> Any:
                return pull(pullback, self.outputs, cotangents, given)

            found = self._residuals[wrt] = Residuals(lambda *xs: vjp(self.call, xs, wrt), backward)
        return found


def _normalised(
    op: OpDef, attrs: Mapping[str, Any], kernel: Kernel | None = None
) -> Callable[..., tuple[Any, ...]]:
    def run(*operands: Any) -> tuple[Any, ...]:
        # Under `jax.disable_jit()` nothing else would make arrays of numbers and host data.
        operands = tuple(
            jnp.asarray(x) if isinstance(x, int | float | np.ndarray) else x for x in operands
        )
        # XLA cannot partition a native kernel: it would gather the operands on every device.
        with portable() if jax.device_count() > 1 else nullcontext():
            with default_precision(op.precision):
                if kernel is not None and kernel.wide:
                    result = _in_64_bits(op, operands, attrs, _wrapping(kernel.signature))
                else:
                    result = op.function(*operands, **attrs)
        several = isinstance(result, tuple | list)
        if kernel is not None:
            kernel.single = not several
        outputs = tuple(result) if several else (result,)
        return outputs if op.weak else tuple(map(strong, outputs))

    run.__name__ = op.name
    return run


def is_wide(kind: object) -> bool:
    """Whether this is the type of integers that are stored in 64 bits, though x64 is off."""
    return type(kind) is TensorType and kind.dtype == np.int64 and not x64.value


def _wrapping(signature: Sequence[object]) -> list[bool]:
    return [type(kind) is TensorType and kind.wraps for kind in signature]


def _in_64_bits(
    op: OpDef, operands: Sequence[Any], attrs: Mapping[str, Any], kept: Sequence[bool]
) -> Any:
    """The op with int64 for int32, but for the operands that are `kept`. Floats keep 32 bits."""

    def changed(old: type, new: type) -> Callable[[Any], Any]:
        return lambda x: jnp.asarray(x).astype(new) if jnp.result_type(x) == old else x

    with x64(True):
        if op.wide:
            operands = [jnp.asarray(x).astype(np.int64) for x in operands]
        if attrs.get("dtype") == "int32":
            attrs = {**attrs, "dtype": "int64"}
        widen = changed(np.int32, np.int64)
        operands = [x if keep or x is None else widen(x) for x, keep in zip(operands, kept)]
        result = op.function(*operands, **attrs)
        return jax.tree.map(changed(np.float64, np.float32), result)


def strong(array: jax.typing.ArrayLike) -> jax.Array:
    """`array` without JAX's weak type, which would let its dtype give way in later ops."""
    array = jnp.asarray(array)
    weak = jax.typeof(array).weak_type
    return jax.lax.convert_element_type(array, array.dtype) if weak else array


def vjp(run: Callable[..., Any], operands: Sequence[Any], wrt: Sequence[bool]) -> tuple[Any, Any]:
    """`jax.vjp` of `run`, for the operands marked in `wrt` only."""

    def partial(*chosen: Any) -> Any:
        rest = iter(chosen)
        return run(*[next(rest) if wanted else x for x, wanted in zip(operands, wrt, strict=True)])

    outputs, pullback = jax.vjp(partial, *[x for x, on in zip(operands, wrt, strict=True) if on])
    return outputs, pullback


def pull(
    pullback: Any, outputs: Sequence[Any], cotangents: Sequence[Any], given: Sequence[bool]
) -> tuple[Any, ...]:
    """Apply `pullback`, with zeros for the outputs that were given no cotangent."""
    rest = iter(cotangents)
    filled = [next(rest) if has else _zero(x) for x, has in zip(outputs, given, strict=True)]
    return tuple(pullback(tuple(filled)))


def _zero(like: Any) -> Any:
    if jnp.issubdtype(like.dtype, jnp.inexact):
        return jnp.zeros(like.shape, like.dtype)
    nothing = np.zeros((), jax.dtypes.float0)
    if any(map(jax.export.is_symbolic_dim, like.shape)):
        return jax.lax.broadcast(nothing, like.shape)
    return np.broadcast_to(nothing, like.shape)
