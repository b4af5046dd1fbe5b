"""PartialProgram: a Block called with gradients on, as one node of the tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.core.autograd.gradients import Gradient
from tracer.core.autograd.node import Cotangent, Node, Parent, second_backward
from tracer.core.autograd.sparse import IndexedRows
from tracer.core.autograd.watching import note, open_logs
from tracer.core.modes import modes
from tracer.core.tensor import Tensor, from_jax_array, wrap
from tracer.ir.block import Block, Operand
from tracer.ir.types import TensorType
from tracer.runtime.executable import executables_for
from tracer.runtime.lookups import Rows
from tracer.runtime.replay import replay


class PartialProgram:
    """The forward and backward executables of `block`, for the inputs at the positions `wrt`."""

    def __init__(self, block: Block, wrt: Sequence[int]) -> None:
        self.block = block
        self.wrt = tuple(wrt)
        self.executables = executables_for(block)  # held, so that equal Programs share them
        self.residuals = self.executables.differentiable
        self.forward = self.residuals.forward
        self.types = [block.inputs[i].type for i in wrt]
        self.behind = _ops_behind(block)
        self.live = {i for i, ops in enumerate(self.behind) if ops}


def _ops_behind(block: Block) -> list[int]:
    """For each output, the bit set of the ops that its gradient passes through."""
    behind: dict[Operand, int] = {}
    for position, op in enumerate(block.ops):
        if op.diff:
            ops = 1 << position
            for operand, on in zip(op.inputs, op.diff):
                ops |= behind.get(operand, 0) if on else 0
            behind.update({value: ops for value in op.outputs if value.type.inexact})
    return [behind.get(value, 0) for value in block.outputs]


class ProgramNode(Node):
    """One call of a PartialProgram. `data` is its inputs and all that `forward` returned."""

    __slots__ = ("__weakref__", "data", "freed", "program", "replaced", "segment")

    def __init__(
        self, program: PartialProgram, arrays: Sequence[Any], parents: Sequence[Parent]
    ) -> None:
        self.program = program
        self.data = arrays
        self.parents = parents
        self.freed = 0  # the ops that eager mode would have freed by now
        self.hooks = self.replaced = None
        self.spent = False
        self.segment: Any = None  # the `recomputation.Segment` that has taken `data` away
        if open_logs:
            count = len(program.block.inputs)
            note(program.forward, arrays[:count], arrays[count:], self)

    def _arrays(self) -> Sequence[Any]:
        if self.segment is not None:
            self.segment.restore(())
        return self.data

    def backward(
        self, cotangents: dict[int, Cotangent], wrt: tuple[bool, ...], create_graph: bool
    ) -> Sequence[Any]:
        wanted, types = self.program.wrt, self.program.types
        if False in wrt:
            wanted = tuple([i for i, on in zip(wanted, wrt) if on])
            types = [type for type, on in zip(types, wrt) if on]
        gradients, flags = self._run_backward(cotangents, wanted, [])
        for position, exists in flags.items():
            if not exists:
                gradients[position] = None
        found = zip(gradients, types)
        return [None if x is None else (self._wrapped(x, kind), None) for x, kind in found]

    def _wrapped(self, gradient: Any, kind: TensorType) -> Tensor | IndexedRows:
        if not isinstance(gradient, Rows):
            dense: Tensor = wrap(gradient, kind)
            return dense
        ids, values = map(from_jax_array, gradient)
        return IndexedRows(ids, values, ids.size, kind.shape[0])

    def _seeds(self, cotangents: dict[int, Cotangent]) -> list[Any]:
        return [seed._fetch() for seed, _ in cotangents.values()]

    def _exact(self) -> tuple[Block, Sequence[Any]]:
        """The Block with no free size, and the data of its inputs."""
        return self.program.block, self._arrays()

    def add_to_leaves(self, cotangents: dict[int, Cotangent]) -> bool:
        leaves: Sequence[Any] = self.parents
        if len(set(leaves)) < len(leaves):  # each total would replace the other
            return False
        stored = []
        for leaf in leaves:
            state = None if type(leaf) is tuple or leaf._hooks else leaf._grad
            old = None if state is None else state.value
            if type(old) is not Tensor or not old._stop:
                return False
            stored.append(old._fetch())
        totals, _ = self._run_backward(cotangents, self.program.wrt, stored)
        for leaf, total, kind in zip(leaves, totals, self.program.types):
            if total is not None:
                leaf._grad = Gradient(wrap(total, kind))
        return True

    def _run_backward(
        self, cotangents: dict[int, Cotangent], wanted: tuple[int, ...], onto: list[Any]
    ) -> Any:
        given = tuple(cotangents)
        if self.freed and any(self.program.behind[i] & self.freed for i in given):
            raise second_backward()
        seeds = self._seeds(cotangents) + onto
        return self.program.residuals.backward(self._arrays(), seeds, (given, wanted))

    def release(self, outputs: Sequence[int]) -> None:
        behind = self.program.behind
        for index in outputs:
            self.freed |= behind[index]
        if len(behind) == 1 or all(behind[i] & self.freed for i in self.program.live):
            self.spent = True
            self.data = self.parents = ()
            self.segment = None

    def expand(self) -> None:
        """One backward executable cannot be differentiated again, nor show a gradient that flows
        from one output through another. So for those the ops are run again, one at a time."""
        if self.replaced is not None or self.spent:
            return
        block, arrays = self._exact()
        inputs = [wrap(array, value.type) for array, value in zip(arrays, block.inputs)]
        for position, parent in zip(self.program.wrt, self.parents):
            inputs[position]._edge, inputs[position]._stop = (_Link((parent,)), 0), False
        outer = modes.grad, modes.recorder
        modes.grad, modes.recorder = True, None
        try:
            outputs = replay(block, inputs, unroll=True)
        finally:
            modes.grad, modes.recorder = outer
        self.replaced = [output._edge or (_Link(()), 0) for output in outputs]
        self.data = self.parents = ()


class _Link(Node):
    """Passes a gradient on as it is."""

    passes_sparse = True

    def backward(
        self, cotangents: dict[int, Cotangent], wrt: tuple[bool, ...], create_graph: bool
    ) -> Sequence[Any]:
        return [cotangents[0]]

    def release(self, outputs: Sequence[int]) -> None:
        pass
