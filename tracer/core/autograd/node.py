"""What the gradient tape is made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tracer.core.errors import located

if TYPE_CHECKING:
    from tracer.core.tensor import Tensor

Edge: TypeAlias = "tuple[Node, int]"  # one output of a node
Parent: TypeAlias = "Edge | Tensor | None"  # where a gradient goes: on, into a leaf, or nowhere

# A gradient, and whether it exists: None if it surely does, else a boolean scalar. Inside a
# Program a branch that did not run gives zeros where eager mode gives no gradient at all.
Cotangent: TypeAlias = "tuple[Tensor, Tensor | None]"


class Node:
    """One step of a computation, able to turn its outputs' gradients into its inputs'."""

    __slots__ = ("hooks", "parents", "spent")

    parents: Sequence[Parent]
    hooks: dict[int, dict[int, Callable[[Tensor], Tensor | None]]] | None
    spent: bool
    # Once a node that stood for several ops has been replaced by them: each output's edge.
    replaced: Sequence[Parent] | None = None
    passes_sparse = False  # whether it takes a sparse cotangent as it is

    def __init__(self, parents: Sequence[Parent]) -> None:
        self.parents = parents
        self.hooks = None
        self.spent = False

    def backward(
        self, cotangents: dict[int, Cotangent], wrt: tuple[bool, ...], create_graph: bool
    ) -> Sequence[Any]:
        """A Cotangent or None for each parent marked in `wrt`, in order."""
        raise NotImplementedError

    def add_to_leaves(self, cotangents: dict[int, Cotangent]) -> bool:
        """If it saves XLA calls, run backward and add to each parent's `.grad` at once."""
        return False

    def release(self, outputs: Sequence[int]) -> None:
        """Let go of what was saved, after a backward pass from `outputs`."""
        self.spent = True
        self.parents = ()

    def expand(self) -> None:
        """If this node stands for several ops, put them on the tape in its place."""


def second_backward() -> RuntimeError:
    return RuntimeError(
        located(
            "This graph was freed by an earlier backward pass. To go through it again, pass "
            "retain_graph=True to the first one."
        )
    )


SPENT = Node(())  # the parent of a result whose graph was used up inside a compiled call
SPENT.spent = True
