"""The ops that hold Blocks: `cond`, `while`, `scan` and `custom_gradient`.

    cond(test, *xs)     then(*xs) if test else otherwise(*xs)
    while(*xs)          while xs[0]: xs[:carried] = body(*xs)
    scan(*xs)           body(*carried, *a row of each scanned operand, *the rest), `length` times;
                        its outputs after the carried ones are stacked

Their backward passes recompute the forward one, so nothing is kept for a branch that did not run.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from tracer.core.dispatch import op
from tracer.core.registry import strong
from tracer.ir.block import Block, Value
from tracer.ir.types import TensorType, number_type, tensor_type
from tracer.runtime.lowering import evaluate
from tracer.runtime.reverse import Flow, Reach, dense, dependence, pull_block, through

# A `while` is reversed from at most this many copies of its state: in O(n) steps if they are
# enough for every iteration, and by bisection in O(n log n) for any count below 2**31.
CHECKPOINTS = 32
_BOOL = number_type(bool)
Attrs = Mapping[str, Any]


def _run(block: Block, inputs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(evaluate(block, inputs, guarded=any(op.diff for op in block.ops)))


def _positions(mask: Sequence[bool]) -> list[int]:
    return [i for i, on in enumerate(mask) if on]


class Rule:
    """The gradient of a control-flow op, along with whether each part of it exists."""

    def dependence(self, attrs: Attrs, count: int) -> list[Reach]:
        """Which of the `count` operands each output reaches."""
        raise NotImplementedError

    def pull(
        self, xs: Sequence[Any], seeds: Sequence[Flow | None], wanted: list[int], attrs: Attrs
    ) -> Sequence[Flow]:
        raise NotImplementedError

    def flows(
        self, xs: Sequence[Any], seeds: Sequence[Flow | None], wrt: Sequence[bool], attrs: Attrs
    ) -> list[Flow | None]:
        """For `reverse.sweep`: flags that are known in advance are not traced."""
        may = must = 0
        for seed, reach in zip(seeds, self.dependence(attrs, len(xs))):
            if seed is not None:
                may |= reach.may
                must |= reach.must if seed[1] is True else 0
        wanted = _positions(wrt)
        return [
            (gradient, True if must >> i & 1 else exists) if may >> i & 1 else None
            for i, (gradient, exists) in zip(wanted, self.pull(xs, seeds, wanted, attrs))
        ]

    def gradient(
        self, xs: Sequence[Any], rest: Sequence[Any], wrt: Any, given: Any, attrs: Attrs
    ) -> list[Any]:
        """The `_grad` op: from cotangents and then their flags, gradients and then theirs."""
        pairs = zip(rest, rest[len(rest) // 2 :])
        seeds = [next(pairs) if has else None for has in given]
        flows = self.pull(xs, seeds, _positions(wrt), attrs)
        return [gradient for gradient, _ in flows] + [exists for _, exists in flows]


class _CondRule(Rule):
    def dependence(self, attrs: Attrs, count: int) -> list[Reach]:
        pairs = zip(dependence(attrs["then"]), dependence(attrs["otherwise"]))
        return [Reach((a.may | b.may) << 1, (a.must & b.must) << 1) for a, b in pairs]

    def pull(
        self, xs: Sequence[Any], seeds: Sequence[Flow | None], wanted: list[int], attrs: Attrs
    ) -> Sequence[Flow]:
        def side(name: str) -> Any:
            return lambda: pull_block(attrs[name], xs[1:], seeds, [i - 1 for i in wanted])

        flows: Sequence[Flow] = lax.cond(xs[0], side("then"), side("otherwise"))
        return flows


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [value.type for value in values]


def _infer_cond(signature: Sequence[Any], attrs: Attrs) -> list[TensorType]:
    outputs = _types(attrs["then"].outputs)
    for block in (attrs["then"], attrs["otherwise"]):
        if [_BOOL, *_types(block.inputs)] != list(signature) or _types(block.outputs) != outputs:
            raise ValueError("its branches do not fit these operands, or each other")
    return outputs


def _infer_loop(signature: Sequence[Any], attrs: Attrs) -> list[TensorType]:
    inputs, outputs = _types(attrs["body"].inputs), _types(attrs["body"].outputs)
    carried, scanned = attrs["carried"], attrs.get("scanned", 0)

    def stacked(types: list[TensorType]) -> list[TensorType]:
        return [tensor_type((attrs["length"], *t.shape), t.dtype) for t in types]

    inputs[carried : carried + scanned] = stacked(inputs[carried : carried + scanned])
    fits = "length" in attrs or (len(outputs) == carried and outputs[:1] == [_BOOL])
    if not fits or inputs != list(signature) or inputs[:carried] != outputs[:carried]:
        raise ValueError("its body does not fit these operands")
    return outputs[:carried] + stacked(outputs[carried:])


@op("cond", reverse=_CondRule(), infer=_infer_cond)
def cond(test: jax.Array, *xs: jax.Array, then: Block, otherwise: Block) -> Any:
    return lax.cond(test, lambda: _run(then, xs), lambda: _run(otherwise, xs))


class _LoopRule(Rule):
    def dependence(self, attrs: Attrs, count: int) -> list[Reach]:
        step, carried = dependence(attrs["body"]), attrs["carried"]
        start = [Reach(1 << i, 1 << i) for i in range(count)]
        # `state` holds for any number of iterations, zero included.
        state = start
        while True:
            after = [through(reach, state) for reach in step]
            merged = [Reach(a.may | b.may, a.must & b.must) for a, b in zip(start, after[:carried])]
            if merged == state[:carried]:
                return after if attrs.get("length") else merged
            state = merged + start[carried:]


class _Reversal:
    """The cotangents of a loop's state and of what it captured, taken back one step at a time."""

    def __init__(self, attrs: Attrs, wanted: list[int]) -> None:
        self.body: Block = attrs["body"]
        self.carried: int = attrs["carried"]
        rows = self.carried + attrs.get("scanned", 0)
        self.wanted = wanted
        self.state = [i for i in range(self.carried) if self.body.inputs[i].type.inexact]
        self.rows = [i for i in wanted if self.carried <= i < rows]
        self.captured = [i for i in wanted if i >= rows]

    def start(self, seeds: Sequence[Flow | None]) -> dict[int, Flow]:
        inputs = self.body.inputs
        flows = {i: dense(seeds[i], inputs[i]) for i in self.state}
        return flows | {i: dense(None, inputs[i]) for i in self.captured}

    def step(
        self, flows: dict[int, Flow], inputs: Sequence[Any], stacked: Sequence[Flow | None] = ()
    ) -> tuple[dict[int, Flow], dict[int, Flow]]:
        seeds = [*[flows.get(i) for i in range(self.carried)], *stacked]
        asked = self.state + self.rows + self.captured
        found = dict(zip(asked, pull_block(self.body, inputs, seeds, asked)))
        earlier = {i: found[i] for i in self.state}
        for i in self.captured:
            earlier[i] = flows[i][0] + found[i][0], flows[i][1] | found[i][1]
        return earlier, {i: found[i] for i in self.rows}


class _WhileRule(_LoopRule):
    def pull(
        self, xs: Sequence[Any], seeds: Sequence[Flow | None], wanted: list[int], attrs: Attrs
    ) -> Sequence[Flow]:
        reversal = _Reversal(attrs, wanted)
        first, captured = tuple(xs[: reversal.carried]), xs[reversal.carried :]
        advance = jax.jit(lambda state: tuple(evaluate(reversal.body, [*state, *captured])))
        steps = lax.while_loop(
            lambda loop: loop[1][0], lambda loop: (loop[0] + 1, advance(loop[1])), (0, first)
        )[0]

        def undo_step(loop: Any) -> Any:
            step, top, times, stack, flows = loop

            def push(inner: Any) -> Any:
                top, times, stack = inner
                gap = step - times[top]
                stride = jnp.where(gap < CHECKPOINTS - top, 1, (gap + 1) // 2)
                state = tuple(copies[top] for copies in stack)
                state = lax.fori_loop(0, stride, lambda _, state: advance(state), state)
                stack = tuple(copies.at[top + 1].set(x) for copies, x in zip(stack, state))
                return top + 1, times.at[top + 1].set(times[top] + stride), stack

            top, times, stack = lax.while_loop(
                lambda inner: inner[1][inner[0]] < step, push, (top, times, stack)
            )
            flows, _ = reversal.step(flows, [*[copies[top] for copies in stack], *captured])
            return step - 1, top - 1, times, stack, flows

        stack = tuple(jnp.broadcast_to(x, (CHECKPOINTS, *jnp.shape(x))) for x in first)
        start = (steps - 1, 0, jnp.zeros(CHECKPOINTS, int), stack, reversal.start(seeds))
        flows = lax.while_loop(lambda loop: loop[0] >= 0, undo_step, start)[-1]
        return [flows[i] for i in wanted]


_WHILE = _WhileRule()


@op("while", reverse=_WHILE, infer=_infer_loop)
def while_loop(*xs: jax.Array, body: Block, carried: int) -> Any:
    def forward(*xs: Any) -> Any:
        return lax.while_loop(
            lambda state: state[0],
            lambda state: tuple(evaluate(body, [*state, *xs[carried:]])),
            tuple(xs[:carried]),
        )

    def backward(xs: Any, cotangents: Any) -> Any:
        wanted = [i for i, value in enumerate(body.inputs) if value.type.inexact]
        seeds = [(c, True) if v.type.inexact else None for c, v in zip(cotangents, body.outputs)]
        flows = dict(
            zip(wanted, _WHILE.pull(xs, seeds, wanted, {"body": body, "carried": carried}))
        )
        return tuple(flows[i][0] if i in flows else None for i in range(len(xs)))

    # For `jax.grad` from outside: `lax.while_loop` has no reverse mode of its own.
    loop = jax.custom_vjp(forward)
    loop.defvjp(lambda *xs: (forward(*xs), xs), backward)
    return loop(*xs)


class _ScanRule(_LoopRule):
    def pull(
        self, xs: Sequence[Any], seeds: Sequence[Flow | None], wanted: list[int], attrs: Attrs
    ) -> Sequence[Flow]:
        reversal = _Reversal(attrs, wanted)
        carried, end, length = (
            reversal.carried,
            reversal.carried + attrs["scanned"],
            attrs["length"],
        )
        rows, captured, stacked = tuple(xs[carried:end]), xs[end:], seeds[carried:]

        def advance(state: Any, row: Any) -> Any:
            return _run(reversal.body, [*state, *row, *captured])[:carried], state

        def undo_step(flows: dict[int, Flow], step: Any) -> Any:
            state, row, cotangents = step
            seeds = [seed and (c, seed[1]) for seed, c in zip(stacked, cotangents)]
            return reversal.step(flows, [*state, *row, *captured], seeds)

        states = lax.scan(advance, tuple(xs[:carried]), rows, length)[1]
        steps = (states, rows, [seed and seed[0] for seed in stacked])
        flows, by_row = lax.scan(undo_step, reversal.start(seeds), steps, length, reverse=True)
        flows |= {i: (gradient, exists.any()) for i, (gradient, exists) in by_row.items()}
        return [flows[i] for i in wanted]


@op("scan", reverse=_ScanRule(), infer=_infer_loop)
def scan(*xs: jax.Array, body: Block, carried: int, scanned: int, length: int) -> Any:
    def step(state: Any, row: Any) -> Any:
        outputs = _run(body, [*state, *row, *xs[carried + scanned :]])
        return outputs[:carried], outputs[carried:]

    state, stacked = lax.scan(step, tuple(xs[:carried]), xs[carried : carried + scanned], length)
    return (*state, *stacked)


@op("custom_gradient")
def custom_gradient(*xs: jax.Array, backward: Block, outputs: int, inputs: int) -> Any:
    """The first `outputs` operands. `backward(*cotangents, *the operands after the inputs)` gives
    the gradients of the next `inputs` operands."""

    def pull(kept: Any, cotangents: Any) -> Any:
        gradients = evaluate(backward, [*cotangents, *kept])
        return (*[None] * outputs, *gradients, *[None] * len(kept))

    identity = jax.custom_vjp(lambda *xs: xs[:outputs])
    identity.defvjp(lambda *xs: (xs[:outputs], xs[outputs + inputs :]), pull)
    return identity(*map(strong, xs))
