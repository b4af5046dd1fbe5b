"""Sorts what a traced function gives into the Program's outputs and the Python around them."""

from __future__ import annotations

import abc
import collections
from typing import Generic, TypeVar

from tracer.core.dispatch import Composite
from tracer.core.tensor import Tensor
from tracer.ir.block import Value
from tracer.ir.sizes import is_free
from tracer.jit.frontend.state import Trace
from tracer.jit.kinds import is_atom
from tracer.jit.symbolic.links import Liveness
from tracer.jit.symbolic.numbers import DeviceNumber, HostNumber
from tracer.jit.symbolic.templates import Choice

T = TypeVar("T")


class ResultBuilder(abc.ABC, Generic[T]):
    """Walks a traced value and numbers the Program's outputs. A subclass describes each kind.

    `to_static` builds Outputs, which may refer to the user's objects, and `jit.save` builds
    Results, which stand alone.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.liveness = Liveness()
        self.outputs: dict[tuple[Value, bool], int] = {}  # by value, and whether a gradient flows
        self.uses: collections.Counter[int] = collections.Counter()
        self.live: list[Tensor] = []

    def output(self, tensor: Tensor, live: bool = False) -> int:
        """The position of `tensor` among the Program's outputs. A gradient flows only if `live`."""
        key = self.trace.graph.exported(tensor, live), live
        self.live += [tensor] if live else []
        position = self.outputs.setdefault(key, len(self.outputs))
        self.uses[position] += 1
        return position

    def failure(self) -> int | None:
        """The position of the output that tells which check failed, if the Program has checks."""
        code = self.trace.graph.failure.value
        return self.output(code.tensor) if type(code) is DeviceNumber else None

    def build(self, item: object) -> T:
        if is_free(item):  # in the steps of a view
            return self.build(self.trace.graph.sizes.number(item))
        if is_atom(item):
            return self.atom(item)
        if type(item) is HostNumber:
            return self.host_number(item)
        if type(item) is DeviceNumber:
            return self.device_number(self.output(item.tensor))
        if type(item) is Choice:
            return self.choice(item)
        if isinstance(item, Tensor):
            return self.tensor(item._refresh())
        if isinstance(item, Composite):
            return self.composite(item, [self.build(part) for part in item._parts()])
        return self.container(item)

    @abc.abstractmethod
    def atom(self, item: object) -> T: ...

    @abc.abstractmethod
    def host_number(self, number: HostNumber) -> T: ...

    @abc.abstractmethod
    def device_number(self, position: int) -> T: ...

    @abc.abstractmethod
    def choice(self, choice: Choice) -> T: ...

    @abc.abstractmethod
    def tensor(self, tensor: Tensor) -> T: ...

    @abc.abstractmethod
    def composite(self, item: Composite, parts: list[T]) -> T: ...

    @abc.abstractmethod
    def container(self, item: object) -> T:
        """Any other object. Raises Unsupported if it cannot be rebuilt."""
