"""Runs a Block on JAX values, which under `jax.jit` is lowering it.

XLA regroups constants: `(1 - p) + 1e-8` becomes `1 - p`, and in float16 `x * 300 * 300` becomes
`x * inf`. So a Block's numbers reach it through a barrier, and act as they do in eager mode, where
they are operands. The barrier is gone by the time the code runs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
from jax.typing import ArrayLike

from tracer.core import x64
from tracer.core.autograd.sparse import LOOKUP
from tracer.core.registry import Kernel, forward_name, lookup, pull, vjp
from tracer.ir.block import Block, Op, Operand, Value
from tracer.runtime.chains import Chains, apart, cut, pieces_of
from tracer.sizes import is_free, run_at_capacity

_CREATORS = ("full", "full_like", "arange", "linspace")  # ops that make a tensor of their numbers


def kernel_of(op: Op) -> Kernel:
    signature = [x.type if type(x) is Value else None if x is None else type(x) for x in op.inputs]
    return lookup(op.type).kernel(signature, op.attrs)


def declarations(block: Block, inner: bool = True) -> list[Op]:
    """The ops that declare free sizes. If there are any, the Block runs at a capacity."""
    ops = block.walk() if inner else block.ops
    return [op for op in ops if op.type == "free_size" and is_free(op.attrs["dim"])]


@x64.scoped
def run(block: Block, inputs: Sequence[ArrayLike], guarded: bool = False) -> list[jax.Array]:
    """`evaluate` for a whole Program, whose arrays may be at a capacity."""
    if not declarations(block):
        return evaluate(block, inputs, guarded)
    shapes = [value.shape for value in block.inputs]
    outputs: list[jax.Array] = run_at_capacity(
        lambda *arrays: evaluate(block, arrays, guarded), inputs, shapes
    )[0]
    return outputs


@x64.scoped
def evaluate(
    block: Block, inputs: Sequence[ArrayLike], guarded: bool = False, saved: list[Any] | None = None
) -> list[jax.Array]:
    """The outputs of `block`.

    With `guarded`, JAX's own differentiation stops wherever the tape did. With `saved`, each op
    that has a gradient adds to it what `reverse.sweep` needs.
    """
    known: dict[Operand, Any] = dict(zip(block.inputs, inputs, strict=True))
    if saved is None and (pieces := pieces_of(block)):
        for piece in pieces:
            run = functools.partial(evaluate, piece, [known[x] for x in piece.inputs], guarded)
            known.update(zip(piece.outputs, apart(run, piece.outputs)))
        return [known[value] for value in block.outputs]
    # XLA does not merge a recomputed forward pass inside loops, so gradients share the first one.
    wanted = {key: op.attrs["wrt"] for op in block.ops if (key := _forward_key(op)) is not None}
    pullbacks: dict[Hashable, Any] = {}
    pullback: Any
    hidden = functools.lru_cache(maxsize=None, typed=True)(jax.lax.optimization_barrier)
    chains = Chains()
    for op in block.ops:
        kernel = kernel_of(op)
        args = [known[x] if type(x) is Value else x for x in op.inputs]
        if kernel.differentiable or (op.type in _CREATORS and op.outputs[0].type.inexact):
            args = [hidden(x) if _may_regroup(op, x) else arg for x, arg in zip(op.inputs, args)]
        if guarded and kernel.differentiable:
            args = _stopped(op, args)
        with jax.named_scope("/".join(op.scope) or op.type):
            if saved is not None and op.diff:
                if op.type == LOOKUP:
                    results, pullback = kernel.call(*args), (args[0], args[2])
                elif kernel.op.reverse is None:
                    results, pullback = vjp(kernel.call, args, op.diff)
                else:
                    results, pullback = kernel.call(*args), args
                saved.append(pullback)
            elif (shared := pullbacks.get((_forward_key(op), op.attrs.get("wrt")))) is not None:
                cotangents = args[len(op.attrs["wrt"]) :]
                results = pull(shared[1], shared[0].outputs, cotangents, op.attrs["given"])
            elif wanted and (key := _key(op.type, tuple(op.attrs.items()), op.inputs)) in wanted:
                results, pullback = vjp(kernel.call, args, wanted[key])
                pullbacks[key, wanted[key]] = op, pullback
            else:
                results = kernel.call(*args)
            if op.type == "constant" and op.outputs[0].type.inexact:
                results = jax.lax.optimization_barrier(results)
            if chains.extend(op.type, op.inputs, op.outputs):
                results = list(map(cut, results))
        known.update(zip(op.outputs, results))
    return [known[value] for value in block.outputs]


def _may_regroup(op: Op, operand: Operand) -> bool:
    """Whether this is a number that XLA must not see, or it could combine it with another.

    An exponent stays visible, since a known power is far quicker, and so does an int that may be
    an index. Zero changes nothing wherever it goes.
    """
    if type(operand) not in (int, float) or operand == 0:
        return False
    name = forward_name(op.type)
    if name == "pow":
        return False
    return type(operand) is float or name in _CREATORS or isinstance(lookup(name).ragged, str)


def scan_for(
    length: int, step: Callable[[Any, Any], Any], start: Any, rows: Any, reverse: bool = False
) -> Any:
    """`lax.scan`, which takes a free length only from an array."""
    counted = rows, jax.numpy.zeros((length, 0))
    return jax.lax.scan(lambda state, row: step(state, row[0]), start, counted, reverse=reverse)


def _stopped(op: Op, args: list[Any]) -> list[Any]:
    flows = op.diff or (False,) * len(args)
    return [
        jax.lax.stop_gradient(arg) if type(x) is Value and x.type.inexact and not on else arg
        for x, arg, on in zip(op.inputs, args, flows)
    ]


def _key(type: str, attrs: Hashable, operands: Sequence[Operand]) -> Hashable:
    return type, attrs, *[x if isinstance(x, Value) else repr(x) for x in operands]


def _forward_key(op: Op) -> Hashable | None:
    """For a gradient op that can use its forward op's pullback, the key of that forward op."""
    if not op.type.endswith("_grad") or "forward" not in op.attrs:
        return None
    name = op.type.removesuffix("_grad")
    if lookup(name).reverse is not None:
        return None
    return _key(name, op.attrs["forward"], op.inputs[: len(op.attrs["wrt"])])
