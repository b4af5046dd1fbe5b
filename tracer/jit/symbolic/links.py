"""Keeps the tape and the ops of a trace in agreement about where gradients go.

The tape follows tensors; a Block is differentiated along its values. A nested Block, and the
Program itself, join the tape as one node, so each value must stand for one place on the tape.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracer.core.autograd.node import Node, Parent
from tracer.core.recorder import Lazy
from tracer.core.tensor import Tensor
from tracer.ir.block import Value
from tracer.jit.errors import Unsupported
from tracer.jit.guards.outputs import GraphState


class Boundary(Node):
    """Stands for a graph that the trace cannot see: the caller's, or an earlier iteration's."""


class Links:
    """Pairs each place on the tape with its "home": the one value that stands for it.

    A tensor that is overwritten unseen by the tape keeps its place but gets a new value. Its
    gradient must still go to the home, which `GraphBuilder.linked` sees to with a `tie` op.
    """

    def __init__(self) -> None:
        self.homes: dict[Parent, Lazy] = {}
        self.parents: dict[Value, Parent] = {}
        # For a value that needs a gradient on only some paths, a scalar that says if it does.
        self.flags: dict[Value, Tensor] = {}

    def bind(self, tensor: Tensor) -> None:
        """Make the tensor's present value its home, unless it has one."""
        if tensor._type.inexact:
            self.homes.setdefault(tensor._edge or tensor, tensor._data)

    def home(self, parent: Parent, lazy: Lazy) -> Lazy:
        """The home of `parent`, which is `lazy` if it had none."""
        home = self.homes.setdefault(parent, lazy)
        other = self.parents.setdefault(home.value, parent)
        if other is not parent and not (type(other) is type(parent) is tuple and other == parent):
            raise Unsupported("two tensors with their own gradients share their numbers")
        return home


def ancestors(parents: Sequence[Parent]) -> tuple[set[Node], set[Tensor]]:
    """The nodes and the leaves behind `parents`."""
    nodes: set[Node] = set()
    leaves: set[Tensor] = set()
    stack = list(parents)
    while stack:
        parent = stack.pop()
        if isinstance(parent, Tensor):
            leaves.add(parent)
        elif parent is not None and parent[0] not in nodes:
            nodes.add(parent[0])
            stack += parent[0].parents
    return nodes, leaves


class Liveness:
    """Finds the GraphState of tensors, walking each part of the tape once."""

    def __init__(self) -> None:
        self._clean: set[Node] = set()

    def of(self, tensor: Tensor) -> GraphState:
        if tensor._stop or not tensor._type.inexact:
            return "none"
        seen: set[Node] = set()
        stack: list[Parent] = [tensor._edge]
        while stack:
            parent = stack.pop()
            if type(parent) is tuple and parent[0] not in seen and parent[0] not in self._clean:
                if parent[0].spent:
                    return "spent"
                seen.add(parent[0])
                stack += parent[0].parents
        self._clean |= seen
        return "live"
