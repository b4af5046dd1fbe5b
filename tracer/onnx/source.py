"""All that the export takes from `jit.save`: one Program for eval mode, and how it is called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tracer.core.modes import no_grad, set_grad_enabled
from tracer.core.random import state_tensor
from tracer.core.registry import forward_name
from tracer.core.tensor import Tensor, assign_all
from tracer.ir.block import Block, Value
from tracer.ir.types import TensorType
from tracer.jit.function import to_static
from tracer.jit.saving.results import Assembler
from tracer.jit.saving.target import Target
from tracer.nn.layer import live_state
from tracer.ragged import Ragged


class Input(NamedTuple):
    """An argument: a tensor, or a Ragged's rows and each level's offsets."""

    name: str
    types: list[TensorType]


class Weight(NamedTuple):
    name: str
    tensor: Tensor


class RaggedResult(NamedTuple):
    parts: list[Value]


class Choice(NamedTuple):
    """A result that is `options[position]`."""

    position: Value
    options: list[Any]


class SavedModel:
    """`origins` says what each input of `program` is: a position among the tensors of `inputs`, a
    Weight, or None for the random state. `result` is what the model returns, with Values in it.

    `failure`, if any, is 1 + the position in `errors` of the first check that failed, or 0. The
    `facts` about sizes hold on every call that passes its checks.
    """

    def __init__(self, function: object, input_spec: object) -> None:
        self._target = target = Target(function, input_spec)
        traced = target.trace(training=False)
        closed = traced.closed
        self.name: str = target.name
        self.program: Block = closed.program
        self.facts = traced.facts
        self.errors: list[BaseException] = list(closed.errors)
        self.failure = None if closed.failure is None else self.program.outputs[closed.failure]
        self.result = _Values(self.program.outputs).build(closed.result)
        self.inputs = [
            Input(str(spec.name), [x._type for x in parts])
            for spec, parts in zip(target.signature.specs, traced.inputs, strict=True)
        ]
        given = {x: i for i, x in enumerate(x for parts in traced.inputs for x in parts)}
        state = {} if target.layer is None else live_state(target.layer)
        names = {tensor: name for name, tensor in reversed(state.items())}
        self.origins: list[int | Weight | None] = [
            None
            if (x := tracked.original) is state_tensor()
            else given.get(x, Weight(names.get(x, tracked.path), x))
            for tracked in closed.tensors
        ]
        written = [tracked.original for tracked, _ in closed.writes]
        self.overwritten = {x for x in written if x not in given and x is not state_tensor()}

    def __call__(self, arguments: Sequence[Tensor | Ragged]) -> Any:
        """Run the model itself in eval mode, on a value for each of `inputs`. No tensor changes."""
        target = self._target
        with no_grad():
            before = {x: x.clone() for x in self.overwritten}
        differentiates = any(forward_name(op.type) != op.type for op in self.program.walk())
        for x, spec in zip(arguments, target.signature.specs):
            if differentiates and isinstance(x, Tensor) and x._type.inexact:
                x.stop_gradient = spec.stop_gradient
        # One compile is far quicker than one for each op. A new one has these very sizes.
        run = to_static(lambda *values: target.function(*values))
        try:
            with target.in_mode(False), set_grad_enabled(differentiates):
                return run(*target.signature.filled(arguments))
        finally:
            assign_all(list(before), list(before.values()))


class _Values(Assembler):
    def __init__(self, outputs: Sequence[Value]) -> None:
        self.outputs = outputs

    def tensor(self, output: int, live: bool) -> Any:
        return self.outputs[output]

    def number(self, output: int) -> Any:
        return self.outputs[output]

    def choice(self, output: int, options: list[object]) -> Any:
        return Choice(self.outputs[output], options)

    def ragged(self, parts: list[Any]) -> Any:
        return RaggedResult(parts)
