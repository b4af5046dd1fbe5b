"""The ops that hold Blocks: `cond`, `while`, `scan`, `recompute` and `custom_gradient`.

    cond(test, *xs)     then(*xs) if test else otherwise(*xs)
    while(*xs)          while xs[0]: xs[:carried] = body(*xs)
    scan(*xs)           body(*carried, *a row of each scanned operand, *the rest), `length` times;
                        its outputs after the carried ones are stacked
    recompute(*xs)      body(*xs); see `ir.passes.outline_segments`

Their backward passes recompute the forward one, so nothing is kept for a branch that did not run.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from tracer.core.autograd.reach import Reach, reach_from
from tracer.core.autograd.recomputation import fence, is_fenced
from tracer.core.dispatch import op
from tracer.core.registry import Signature, conjugates, strong
from tracer.ir.block import Block, Value
from tracer.ir.passes import outline_segments
from tracer.ir.types import TensorType, number_type
from tracer.runtime import lookups
from tracer.runtime.lowering import evaluate, scan_for
from tracer.runtime.reverse import Flow, dense, dependence, pull_block

CHECKPOINTS = 32  # copies of its state that a `while` is reversed from; see _WhileRule
_BOOL = number_type(bool)
Attrs = Mapping[str, Any]
Arrays = tuple[jax.Array, ...]


def _run(block: Block, inputs: Sequence[jax.Array]) -> Arrays:
    return tuple(evaluate(block, inputs, guarded=any(op.diff for op in block.ops)))


def _positions(mask: Sequence[bool]) -> list[int]:
    return [i for i, on in enumerate(mask) if on]


class Rule:
    """The gradient of a control-flow op, along with whether each part of it exists."""

    ids_kernel = staticmethod(lookups.ids_kernel)

    def dependence(self, attrs: Attrs, count: int) -> list[Reach]:
        """Which of the `count` operands each output reaches."""
        raise NotImplementedError

    def pull(
        self, xs: Sequence[jax.Array], seeds: Sequence[Flow | None], wanted: list[int], attrs: Attrs
    ) -> Sequence[Flow]:
        raise NotImplementedError

    def flows(
        self,
        xs: Sequence[jax.Array],
        seeds: Sequence[Flow | None],
        wrt: Sequence[bool],
        attrs: Attrs,
    ) -> list[Flow | None]:
        """For `reverse.sweep`: flags that are known in advance are not traced."""
        is_sure = {i: seed[1] is True for i, seed in enumerate(seeds) if seed is not None}
        reach, wanted = reach_from(self.dependence(attrs, len(xs)), is_sure), _positions(wrt)
        return reach.flagged(wanted, self.pull(xs, seeds, wanted, attrs), True)

    def gradient(
        self,
        xs: Sequence[jax.Array],
        rest: Sequence[jax.Array],
        wrt: Sequence[bool],
        given: Sequence[bool],
        attrs: Attrs,
    ) -> list[jax.Array | bool]:
        """The `_grad` op: gradients, then their flags. `rest` is cotangents, then their flags."""
        pairs = zip(rest, rest[len(rest) // 2 :])
        seeds = [next(pairs) if has else None for has in given]
        flows = self.pull(xs, seeds, _positions(wrt), attrs)
        return [gradient for gradient, _ in flows] + [exists for _, exists in flows]


class _CondRule(Rule):
    def dependence(self, attrs: Attrs, count: int) -> list[Reach]:
        reaches = map(Reach.either, dependence(attrs["then"]), dependence(attrs["otherwise"]))
        return [Reach(may << 1, must << 1) for may, must in reaches]  # operand 0 is the test

    def pull(
        self, xs: Sequence[jax.Array], seeds: Sequence[Flow | None], wanted: list[int], attrs: Attrs
    ) -> Sequence[Flow]:
        def side(name: str) -> Any:
            return lambda: pull_block(attrs[name], xs[1:], seeds, [i - 1 for i in wanted])

        flows: Sequence[Flow] = lax.cond(xs[0], side("then"), side("otherwise"))
        return flows


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [value.type for value in values]


def _infer_cond(signature: Signature, attrs: Attrs) -> list[TensorType]:
    outputs = _types(attrs["then"].outputs)
    for block in (attrs["then"], attrs["otherwise"]):
        if [_BOOL, *_types(block.inputs)] != list(signature) or _types(block.outputs) != outputs:
            raise ValueError("its branches do not fit these operands, or each other")
    return outputs


def _infer_loop(signature: Signature, attrs: Attrs) -> list[TensorType]:
    inputs, outputs = _types(attrs["body"].inputs), _types(attrs["body"].outputs)
    carried, scanned = attrs["carried"], attrs.get("scanned", 0)

    def stacked(types: list[TensorType]) -> list[TensorType]:
        return [t.with_shape((attrs["length"], *t.shape)) for t in types]

    inputs[carried : carried + scanned] = stacked(inputs[carried : carried + scanned])
    fits = "length" in attrs or (len(outputs) == carried and outputs[:1] == [_BOOL])
    if not fits or inputs != list(signature) or inputs[:carried] != outputs[:carried]:
        raise ValueError("its body does not fit these operands")
    return outputs[:carried] + stacked(outputs[carried:])


@op("cond", reverse=_CondRule(), infer=_infer_cond)
def cond(test: jax.Array, *xs: jax.Array, then: Block, otherwise: Block) -> Arrays:
    return tuple(lax.cond(test, lambda: _run(then, xs), lambda: _run(otherwise, xs)))


class _LoopRule(Rule):
    def dependence(self, attrs: Attrs, count: int) -> list[Reach]:
        step, carried = dependence(attrs["body"]), attrs["carried"]
        start = [Reach(1 << i, 1 << i) for i in range(count)]
        # `state` holds for any number of iterations, zero included.
        state = start
        while True:
            after = [reach.through(state) for reach in step]
            merged = list(map(Reach.either, start, after[:carried]))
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
        self,
        flows: dict[int, Flow],
        inputs: Sequence[jax.Array],
        stacked: Sequence[Flow | None] = (),
    ) -> tuple[dict[int, Flow], dict[int, Flow]]:
        seeds = [*[flows.get(i) for i in range(self.carried)], *stacked]
        asked = self.state + self.rows + self.captured
        found = dict(zip(asked, pull_block(self.body, inputs, seeds, asked)))
        earlier = {i: found[i] for i in self.state}
        for i in self.captured:
            earlier[i] = flows[i][0] + found[i][0], flows[i][1] | found[i][1]
        return earlier, {i: found[i] for i in self.rows}


class _WhileRule(_LoopRule):
    """Reverses a loop whose number of iterations is not known when it is compiled.

    Undoing an iteration needs the state from before it, and XLA cannot grow a list of states. So
    the loop runs once to count its steps, which are then undone from the last to the first with a
    stack of CHECKPOINTS states. To get to a step's state, the loop is run on from the top of the
    stack. It pushes every state if the stack has room for all that remain, and otherwise the one
    half way there. This is recursive checkpointing by bisection.

    Memory is CHECKPOINTS states. The body runs O(n) times while n is below CHECKPOINTS, and
    O(n log n) times for any n below 2**31. The result cannot be differentiated again.
    """

    def pull(
        self, xs: Sequence[jax.Array], seeds: Sequence[Flow | None], wanted: list[int], attrs: Attrs
    ) -> Sequence[Flow]:
        reversal = _Reversal(attrs, wanted)
        first, captured = tuple(xs[: reversal.carried]), xs[reversal.carried :]
        advance = jax.jit(lambda state: tuple(evaluate(reversal.body, [*state, *captured])))
        zero = jnp.zeros((), jnp.int32)
        steps = lax.while_loop(
            lambda loop: loop[1][0], lambda loop: (loop[0] + 1, advance(loop[1])), (zero, first)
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
        start = (steps - 1, zero, jnp.full(CHECKPOINTS, zero), stack, reversal.start(seeds))
        flows = lax.while_loop(lambda loop: loop[0] >= 0, undo_step, start)[-1]
        return [flows[i] for i in wanted]


_WHILE = _WhileRule()


@op("while", reverse=_WHILE, infer=_infer_loop)
def while_loop(*xs: jax.Array, body: Block, carried: int) -> Arrays:
    def forward(*xs: jax.Array) -> Arrays:
        return lax.while_loop(
            lambda state: state[0],
            lambda state: tuple(evaluate(body, [*state, *xs[carried:]])),
            tuple(xs[:carried]),
        )

    def backward(xs: Arrays, cotangents: Arrays) -> tuple[jax.Array | None, ...]:
        wanted = [i for i, value in enumerate(body.inputs) if value.type.inexact]
        given = zip(conjugates(cotangents), body.outputs)
        seeds = [(c, True) if v.type.inexact else None for c, v in given]
        flows = dict(
            zip(wanted, _WHILE.pull(xs, seeds, wanted, {"body": body, "carried": carried}))
        )
        return tuple(conjugates([flows[i][0] if i in flows else None for i in range(len(xs))]))

    # For `jax.grad` from outside: `lax.while_loop` has no reverse mode of its own.
    loop = jax.custom_vjp(forward)
    loop.defvjp(lambda *xs: (forward(*xs), xs), backward)
    return tuple(loop(*xs))


class _ScanRule(_LoopRule):
    """Runs the loop again to stack the state before each step, then undoes them in reverse."""

    def pull(
        self, xs: Sequence[jax.Array], seeds: Sequence[Flow | None], wanted: list[int], attrs: Attrs
    ) -> Sequence[Flow]:
        reversal = _Reversal(attrs, wanted)
        carried, end, length = (
            reversal.carried,
            reversal.carried + attrs["scanned"],
            attrs["length"],
        )
        rows, captured, stacked = tuple(xs[carried:end]), xs[end:], seeds[carried:]

        def advance(state: Arrays, row: Arrays) -> tuple[Arrays, Arrays]:
            return _run(reversal.body, [*state, *row, *captured])[:carried], state

        def undo_step(flows: dict[int, Flow], step: Any) -> Any:
            state, row, cotangents = step
            seeds = [seed and (c, seed[1]) for seed, c in zip(stacked, cotangents)]
            return reversal.step(flows, [*state, *row, *captured], seeds)

        states = scan_for(length, advance, tuple(xs[:carried]), rows)[1]
        steps = (states, rows, [seed and seed[0] for seed in stacked])
        flows, by_row = scan_for(length, undo_step, reversal.start(seeds), steps, reverse=True)
        flows |= {i: (gradient, exists.any()) for i, (gradient, exists) in by_row.items()}
        return [flows[i] for i in wanted]


@op("scan", sizes=("length",), reverse=_ScanRule(), infer=_infer_loop)
def scan(*xs: jax.Array, body: Block, carried: int, scanned: int, length: int) -> Arrays:
    def step(state: Arrays, row: Arrays) -> tuple[Arrays, Arrays]:
        outputs = _run(body, [*state, *row, *xs[carried + scanned :]])
        return outputs[:carried], outputs[carried:]

    state, stacked = scan_for(length, step, tuple(xs[:carried]), xs[carried : carried + scanned])
    return (*state, *stacked)


class _RecomputeRule(Rule):
    def dependence(self, attrs: Attrs, count: int) -> list[Reach]:
        return dependence(attrs["body"])

    def pull(
        self, xs: Sequence[jax.Array], seeds: Sequence[Flow | None], wanted: list[int], attrs: Attrs
    ) -> Sequence[Flow]:
        body, inputs = attrs["body"], dict(enumerate(xs))
        if hidden := [i for i, value in enumerate(body.inputs) if is_fenced(value.type)]:
            arrays = [*[xs[i] for i in hidden], *[seed[0] for seed in seeds if seed is not None]]
            inputs.update(zip(hidden, fence(*arrays, count=len(hidden))))
        return pull_block(body, list(inputs.values()), seeds, wanted)


def _infer_recompute(signature: Signature, attrs: Attrs) -> list[TensorType]:
    return _types(attrs["body"].outputs)


@op("recompute", reverse=_RecomputeRule(), infer=_infer_recompute, weak=True)
def recompute(*xs: jax.Array, body: Block) -> Arrays:
    # `jax.checkpoint` is for `jax.grad` from outside.
    return tuple(jax.checkpoint(lambda *xs: _run(outline_segments(body), xs))(*xs))


@op("custom_gradient", complex=True)
def custom_gradient(*xs: jax.Array, backward: Block, outputs: int, inputs: int) -> Arrays:
    """The first `outputs` operands. `backward(*cotangents, *the operands after the inputs)` gives
    the gradients of the next `inputs` operands."""

    def pull(kept: Arrays, cotangents: Arrays) -> tuple[jax.Array | None, ...]:
        gradients = conjugates(evaluate(backward, [*conjugates(cotangents), *kept]))
        return (*[None] * outputs, *gradients, *[None] * len(kept))

    identity = jax.custom_vjp(lambda *xs: xs[:outputs])
    identity.defvjp(lambda *xs: (xs[:outputs], xs[outputs + inputs :]), pull)
    return tuple(identity(*map(strong, xs)))
