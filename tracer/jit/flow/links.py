"""Keeps the tape and the ops of a trace in agreement about where gradients go.

The tape follows tensors; a Block is differentiated along its values. A nested Block, and the
Program itself, join the tape as one node, so each value must stand for one place on the tape.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tracer.core.dispatch import parent_of
from tracer.core.node import Node, Parent
from tracer.core.recorder import Lazy
from tracer.core.registry import lookup
from tracer.core.tensor import Tensor
from tracer.ir.block import Value
from tracer.jit.errors import Unsupported

if TYPE_CHECKING:
    from tracer.jit.trace import Trace


class Boundary(Node):
    """Stands for a graph that the trace cannot see: the caller's, or an earlier iteration's."""


class Links:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.homes: dict[Any, Lazy] = {}  # the value that stands for each place on the tape
        self.parents: dict[Value, Parent] = {}
        # For a value that needs a gradient on only some paths, a scalar that says if it does.
        self.flags: dict[Value, Tensor] = {}

    def settle(self, tensor: Tensor) -> None:
        """Make the tensor's present value its home, unless it has one."""
        if tensor._type.inexact:
            self.homes.setdefault(tensor._edge or tensor, tensor._data)

    def link(self, lazy: Lazy, parent: Parent) -> Lazy:
        """The value to use for an operand whose gradient goes to `parent`."""
        home = self.homes.setdefault(parent, lazy)
        other = self.parents.setdefault(home.value, parent)
        if other is not parent and not (type(other) is type(parent) is tuple and other == parent):
            raise Unsupported("two tensors with their own gradients share their numbers")
        if home.value is lazy.value:
            return lazy
        kernel = lookup("tie").kernel([lazy.value.type, home.value.type], {})
        tied = self.trace.append(kernel, [lazy, home], (False, True))[0]
        return tied

    def exported(self, tensor: Tensor, live: bool) -> Lazy:
        """The tensor as an output of a Block, through which a gradient flows only if `live`."""
        lazy = self.trace.snapshot(tensor)
        if live and not tensor._stop:
            return self.link(lazy, parent_of(tensor))
        if tensor._type.inexact and self.trace.speculating:
            return self.trace.append(lookup("detach").kernel([tensor._type], {}), [lazy], ())[0]
        found: Lazy = lazy
        return found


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
    """Sorts tensors into "none" (no gradient), "spent" (its graph has been used up) and "live"."""

    def __init__(self) -> None:
        self._clean: set[Node] = set()

    def of(self, tensor: Tensor) -> str:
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
