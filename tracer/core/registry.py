"""The op registry. Execution, shape inference, gradients and lowering derive from one entry."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import job, x64
from tracer.core.autograd.residuals import Residuals
from tracer.core.dtypes import (
    as_dtype,
    complex64,
    complex128,
    float32,
    float64,
    is_double,
    is_floating,
    is_inexact,
)
from tracer.core.eager.kernel_cache import KERNELS
from tracer.core.eager.on_numpy.engine import Runner, runner
from tracer.core.eager.on_numpy.translation import SizeOf
from tracer.core.errors import located
from tracer.core.ranges.intervals import Propagator, RangeRule
from tracer.ir.types import TensorType, number_type, tensor_type
from tracer_ops import portable
from tracer_ops.matrix import Precision, default_precision

OPS: dict[str, OpDef] = {}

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
    bounds: otherwise, how the range of the result follows from the operands'; see `ranges.rules`.
    sizes: the attributes whose integers are sizes, and may be free. Any other is fixed.
    weights: positions of operands. The first that is given decides the precision, so NumPy's
        float64 does not turn a float32 model into a float64 one.
    floats: how many of its first operands become float32 if they hold integers or booleans.
    complex: whether it takes complex numbers. By default only an op that copies elements does.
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
    sizes: tuple[str, ...] = ()
    weights: tuple[int, ...] = ()
    floats: int = 0
    complex: bool | None = None
    native: bool = False
    weak: bool = False
    infer: Callable[[Any, Mapping[str, Any]], Sequence[TensorType]] | None = None
    reverse: Any = None
    # Those that were used lately; see `kernel_cache`.
    kernels: dict[Hashable, Kernel] = field(default_factory=dict, repr=False)

    def kernel(self, signature: Sequence[Any], attrs: Mapping[str, Any]) -> Kernel:
        key = (*signature, *attrs.items())
        return self.kernels.get(key) or KERNELS.get(
            self, key, lambda: Kernel(self, tuple(signature), dict(attrs))
        )

    def with_attrs(self, attrs: Mapping[str, Any]) -> Callable[..., tuple[Any, ...]]:
        """The function of the operands that a Kernel traces."""
        return _normalised(self, attrs)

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

        traits: dict[str, Any] = {"precision": self.precision, "infer": self.reverse and infer}
        return OpDef(f"{self.name}_grad", function, complex=True, **traits)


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
        self.call = x64.jit(_normalised(op, attrs, self))
        try:
            self.outputs = self._infer()
        except (TypeError, ValueError, IndexError) as error:
            kind = IndexError if isinstance(error, IndexError) else ValueError
            raise kind(located(self._rejection(error))) from None
        self.differentiable = op.differentiable and any(t.inexact for t in self.outputs)
        self.bounds = Propagator.of(self)
        self._residuals: dict[tuple[bool, ...], Residuals] = {}

    def release(self) -> None:
        """Free the executables now. A tape that still holds this Kernel can go on using it."""
        self.call = x64.jit(_normalised(self.op, self.attrs, self))
        self._residuals = {}
        for name in ("run", "on_numpy", "jaxpr"):  # JAX keeps an executable as long as its jaxpr
            vars(self).pop(name, None)

    @cached_property
    def jaxpr(self) -> Any:
        """None for an op that finds its outputs without tracing."""
        if self.op.infer is not None:
            return None
        types = [number_type(t) if isinstance(t, type) else t for t in self.signature]
        with x64.enabled():
            return self.call.jitted.trace(*[t and t.abstract() for t in types]).jaxpr

    @cached_property
    def run(self) -> Callable[..., Any]:
        """`call` for eager mode, where every microsecond counts."""
        return x64.jit_narrow(self.call.jitted) if self.is_narrow else self.call

    @cached_property
    def is_narrow(self) -> bool:
        """Whether it uses no 64-bit value, not even a Python number."""
        return self.jaxpr is not None and x64.is_narrow(self.jaxpr)

    @cached_property
    def on_numpy(self) -> Runner | None:
        """What eager mode runs in place of `run`, if the op is small."""
        return self.translated(any_size=False)

    def translated(self, any_size: bool) -> Runner | None:
        """The op on NumPy, unless only XLA can run it."""
        jaxpr, size_of = self._traced()
        return jaxpr and runner(jaxpr, size_of, self.signature, self.outputs, any_size)

    def _traced(self) -> tuple[Any, SizeOf]:
        return self.jaxpr, None

    def _infer(self) -> tuple[TensorType, ...]:
        if self.op.infer is not None:
            self.single = False
            return tuple(self.op.infer(self.signature, self.attrs))
        found = self.jaxpr.out_avals
        return tuple(tensor_type(x.shape, x.dtype, self.op.weak and x.weak_type) for x in found)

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
        _refuse_complex(op, operands)
        # XLA cannot partition a native kernel: it would gather the operands on every device.
        with portable() if job.may_shard() else nullcontext():
            with default_precision(op.precision):
                result = op.function(*_like_weight(op, _with_floats(op, operands)), **attrs)
        several = isinstance(result, tuple | list)
        if kernel is not None:
            kernel.single = not several
        outputs = tuple(result) if several else (result,)
        if op.weak:
            return outputs
        outputs = tuple(map(strong, outputs))
        return outputs if _asks_for_double(op, operands, attrs) else tuple(map(_single, outputs))

    run.__name__ = op.name
    return run


def _refuse_complex(op: OpDef, operands: Sequence[Any]) -> None:
    found = [x is not None and x.dtype.kind == "c" for x in operands]
    if not any(found) or op.complex or op.infer is not None:
        return
    copies = (0,) if op.keeps_bounds else op.bounds and op.bounds.copies
    # A copy into a first operand that is real would drop the imaginary part.
    if op.complex is False or copies is None or (copies and not found[0]):
        raise TypeError("it takes no complex numbers here. Use real(), imag() or abs().")


def _with_floats(op: OpDef, operands: Sequence[Any]) -> Sequence[Any]:
    first, rest = operands[: op.floats], operands[op.floats :]
    return [x if x is None or is_inexact(x.dtype) else x.astype(float32) for x in first] + [*rest]


def _like_weight(op: OpDef, operands: Sequence[Any]) -> Sequence[Any]:
    """The operands, with none in float64 unless the op's weight is, and then all floats."""
    weight = next((x for i in op.weights for x in operands[i : i + 1] if x is not None), None)
    if weight is None or not is_floating(weight.dtype):
        return operands

    def differs(x: Any) -> bool:
        is_float = x is not None and is_floating(x.dtype) and not jax.typeof(x).weak_type
        return is_float and float64 in (x.dtype, weight.dtype)

    return [x.astype(weight.dtype) if differs(x) else x for x in operands]


def _asks_for_double(op: OpDef, operands: Sequence[Any], attrs: Mapping[str, Any]) -> bool:
    if not operands or op.infer is not None:
        return True
    given = [x.dtype for x in operands if x is not None and not jax.typeof(x).weak_type]
    return any(map(is_double, given + [as_dtype(attrs.get("dtype") or float32)]))


def _single(x: jax.Array) -> jax.Array:
    """JAX makes float64 of integers and Python floats, where Paddle makes float32."""
    return x.astype({float64: float32, complex128: complex64}.get(x.dtype, x.dtype))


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
    """Apply `pullback`, with zeros for the outputs that were given no cotangent.

    A complex gradient is the conjugate of JAX's, as in Paddle, so that a step against it descends.
    """
    rest = iter(conjugates(cotangents))
    filled = [next(rest) if has else _zero(x) for x, has in zip(outputs, given, strict=True)]
    return tuple(conjugates(pullback(tuple(filled))))


def conjugates(gradients: Iterable[Any]) -> list[Any]:
    """JAX's gradients as the tape's, or back. They differ if complex; see `pull`."""
    return [jnp.conj(x) if x is not None and x.dtype.kind == "c" else x for x in gradients]


def _zero(like: Any) -> Any:
    if jnp.issubdtype(like.dtype, jnp.inexact):
        return jnp.zeros(like.shape, like.dtype)
    nothing = np.zeros((), jax.dtypes.float0)
    if any(map(jax.export.is_symbolic_dim, like.shape)):
        return jax.lax.broadcast(nothing, like.shape)
    return np.broadcast_to(nothing, like.shape)
