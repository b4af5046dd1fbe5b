"""What rules are written with. A rule is a JAX function, in which `node` stands for an ONNX node.

Whatever else it computes goes through the rules of those primitives in turn. So JAX works out the
types, and a rule reads like the kernel that it replaces.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.typing import ArrayLike, DTypeLike

from tracer.ir.block import Block, Op
from tracer.sizes.extents import Dim, Shape, is_free

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)

# By name. Each takes the operands, then the parameters or attributes as keywords.
PRIMITIVES: dict[str, Rule] = {}
COMPLEX: dict[str, Rule] = {}  # for a primitive that takes or gives complex numbers
OPS: dict[str, Rule] = {}  # one that returns None leaves the op to its own kernel

OPSET: contextvars.ContextVar[int] = contextvars.ContextVar("opset")


class Refused(Exception):
    """Why there can be no file, and the way out. `op` is the one to blame, if any is."""

    def __init__(
        self, reason: str, remedy: str = "Do that step outside the model.", op: Op | None = None
    ) -> None:
        super().__init__(reason)
        self.reason, self.remedy, self.op = reason, remedy, op


class Lacking(Refused):
    """Raised by a rule, whose `reason` is only what ONNX lacks: "the JAX primitive svd"."""


def rule(table: dict[str, Rule], *names: str) -> Callable[[R], R]:
    def register(function: R) -> R:
        table.update(dict.fromkeys(names, function))
        return function

    return register


def _primitive(name: str) -> Callable[..., list[Array]]:
    """One that only `translation` can run. It is told the shapes and dtypes of its results."""
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *_, types, **__: [jax.core.ShapedArray(*x) for x in types])

    def bind(types: Sequence[tuple[Shape, Any]], *operands: ArrayLike, **params: Any) -> Any:
        frozen = tuple((tuple(shape), dtype) for shape, dtype in types)
        return primitive.bind(*operands, types=frozen, **params)

    return bind


_node, _view, _sizes = map(_primitive, ("onnx_node", "onnx_view", "onnx_sizes"))
_merge, _require, _block = map(_primitive, ("onnx_merge", "onnx_require", "onnx_block"))


def nodes(
    op: str, types: Sequence[tuple[Shape, DTypeLike]], *operands: ArrayLike | None, **attrs: Any
) -> list[Array]:
    """The outputs of the ONNX op `op`, which have these shapes and dtypes."""
    while operands and operands[-1] is None:
        operands = operands[:-1]
    given = tuple(x is not None for x in operands)
    frozen = tuple((key, tuple(x) if type(x) is list else x) for key, x in attrs.items())
    types = [(shape, np.dtype(dtype)) for shape, dtype in types]
    return _node(types, *[x for x in operands if x is not None], op=op, given=given, attrs=frozen)


def node(op: str, shape: Shape, x: Array, *others: ArrayLike | None, **attrs: Any) -> Array:
    """The one output of `op`, which has the dtype of its first operand."""
    return nodes(op, [(shape, x.dtype)], x, *others, **attrs)[0]


def mapped(op: str, *operands: Array, dtype: DTypeLike | None = None, **attrs: Any) -> Array:
    """An op that broadcasts its operands. By default it has the dtype of the last."""
    shape = lax.broadcast_shapes(*[x.shape for x in operands])
    return nodes(op, [(shape, operands[-1].dtype if dtype is None else dtype)], *operands, **attrs)[
        0
    ]


def view(x: Array, shape: Shape, dtype: Any) -> Array:
    """The same value in the graph, as another type that is stored alike; see `stored_type`."""
    return _view([(shape, dtype)], x)[0]


def merged(x: Array, *shape: Dim) -> Array:
    """`x.reshape(shape)`. JAX refuses a product of free sizes that it cannot prove positive."""
    return x if x.shape == shape else _merge([(shape, x.dtype)], x)[0]


def sizes(dims: Sequence[Dim]) -> Array:
    """A vector of int64."""
    return _sizes([((len(dims),), np.dtype(np.int64))], dims=tuple(dims))[0]


def require(ok: ArrayLike, message: str) -> None:
    """Make the run fail with `message` unless the boolean scalar `ok` is true."""
    _require([], ok, message=message)


def run_block(block: Block, *operands: Array) -> list[Array]:
    # Behind a function, a Block is not taken for an equal one with other source lines.
    types = [(value.shape, value.dtype) for value in block.outputs]
    return _block(types, *operands, block=lambda: block)


def is_float(x: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


def is_fixed(*dims: Dim) -> bool:
    return not any(map(is_free, jax.tree.leaves(dims)))


def common(x: Array) -> Array:
    """`x` in a dtype that runtimes have most kernels for, and that holds all its values."""
    if x.dtype == jnp.bfloat16:
        return x.astype(np.float32)
    if is_float(x) or x.dtype in (np.int32, np.int64, np.uint64):
        return x
    return x.astype(np.int64 if x.dtype == np.uint32 else np.int32)
