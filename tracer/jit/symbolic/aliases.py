"""Which tensor a merged tensor is.

After `y = x if test else x * 2`, `y` may be `x` itself: a write to one must reach the other, and
returning `y` must return `x`. So a merged tensor carries a tag, computed by the Program, that is
equal for two tensors exactly when they are one object. Unused tags are removed as dead code.
The tag of a view, or of a tensor that cannot be written to, is odd; see `overlaps`.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from tracer.core.autograd.node import Node, Parent
from tracer.core.dispatch import parent_of
from tracer.core.tensor import Tensor
from tracer.core.views import root_of
from tracer.jit.errors import Unsupported
from tracer.jit.symbolic.numbers import DeviceNumber, scalar
from tracer.jit.symbolic.speculation import Speculation
from tracer.runtime.ops import SERIAL_BITS, same_tag

_ALIASED = RuntimeError("A branch made two tensors one, which this Program does not allow for.")
READ_ONLY = 0  # among `bases`: a serial number that no tensor has


@dataclass
class Identity:
    """The tensors that `tensor` may be. `tag` says which on each call, or is None if unknown.

    `bases` are those that it may be a view of. It is `outdated` once one of them is written to.
    """

    tensor: weakref.ref[Tensor]
    tag: int | Tensor | None
    candidates: frozenset[Hashable]
    bases: frozenset[Hashable] = frozenset()
    outdated: bool = False


class Aliases:
    def __init__(self, speculation: Speculation) -> None:
        self._speculation = speculation
        self.created = [0]  # by serial number: when the region that made the tensor began
        self.views: dict[Hashable, Tensor] = {}  # by serial number
        self._identities: dict[int, Identity] = {}

    def find(self, tensor: Tensor) -> Identity | None:
        found = self._identities.get(id(tensor))
        return found if found is not None and found.tensor() is tensor else None

    def identity(self, tensor: Tensor) -> Identity:
        found = self.find(tensor)
        if found is None:
            found = self._number(tensor, tensor._view is not None or bool(tensor._read_only))
            if tensor._view is not None:
                self.views[found.tag] = tensor
        return found

    def _number(self, tensor: Tensor, is_odd: bool) -> Identity:
        self.created += [0] * (len(self.created) % 2 != is_odd) + [tensor._data.owner.started]
        serial = len(self.created) - 1
        if serial >> SERIAL_BITS:
            raise Unsupported("too many tensors pass through tensor branches")
        return self.mark(tensor, serial, frozenset([serial]))

    def mark(
        self, tensor: Tensor, tag: int | Tensor | None, candidates: frozenset[Hashable]
    ) -> Identity:
        found = self.find(tensor) or Identity(weakref.ref(tensor), tag, candidates)
        found.tag, found.candidates = tag, candidates
        self._identities[id(tensor)] = found
        return found

    def bases_of(self, tensor: Tensor) -> frozenset[Hashable]:
        """The tensors that `tensor` may be a view of."""
        root = root_of(tensor)
        found = self.identity(root)
        bases = found.bases | ({READ_ONLY} if root._read_only else frozenset())
        return bases if root is tensor else bases | found.candidates

    def stands_for_view(self, tensor: Tensor, base: Tensor) -> None:
        """Note that `tensor`, an input of a loop's body, is eagerly a view of `base`."""
        bases = self.bases_of(base) | self.identity(root_of(base)).candidates
        self._number(tensor, True).bases = bases

    def outdate(self, tensor: Tensor) -> None:
        self.identity(tensor).outdated = True

    def is_outdated(self, tensor: Tensor) -> bool:
        return (found := self.find(tensor)) is not None and found.outdated

    def roots(self) -> list[Tensor]:
        """The tensors with an identity that are still in use, and are no views."""
        tensors = [identity.tensor() for identity in self._identities.values()]
        regions = self._speculation.regions
        return [
            x for x in tensors if x is not None and x._view is None and x._data.owner in regions
        ]

    def is_merged(self, tensor: Tensor) -> bool:
        found = self.find(tensor)
        return found is not None and type(found.tag) is not int

    def may_be_same(self, a: Tensor, b: Tensor) -> bool:
        x, y = self.find(a), self.find(b)
        return bool(x and y and a._type is b._type and not x.candidates.isdisjoint(y.candidates))

    def partners(self, tensor: Tensor) -> list[Tensor]:
        """The other tensors still in use that may be this one."""
        if self.find(tensor) is None:
            return []
        others = [identity.tensor() for identity in self._identities.values()]
        return [
            other
            for other in others
            if other is not None and other is not tensor and self.may_be_same(tensor, other)
            if other._data.owner in self._speculation.regions
        ]

    def can_tell(self, a: Tensor, b: Tensor) -> bool:
        return all(self.identity(tensor).tag is not None for tensor in (a, b))

    def same(self, a: Tensor, b: Tensor) -> Any:
        """`a is b`, as a bool or a DeviceNumber."""
        if a is b or not self.may_be_same(a, b):
            return a is b
        if not self.can_tell(a, b):
            raise Unsupported("a tensor that a long loop put in a list is changed in place")
        return DeviceNumber(same_tag(self.identity(a).tag, self.identity(b).tag))

    def require_different(self, a: Tensor, b: Tensor) -> None:
        """Fall back to Python on the calls where two tensors that may be one are."""
        (self.same(a, b) ^ True).require(_ALIASED)

    def require_separate(self, tensor: Tensor) -> None:
        """Check that a merged tensor is no other tensor, before using state such as its `.grad`."""
        if self.is_merged(tensor):
            for other in self.partners(tensor):
                self.require_different(tensor, other)

    def check_targets(self, nodes: Sequence[Node], targets: Sequence[Parent]) -> None:
        """Check that no merged target of `grad` is another tensor that a gradient flows to."""
        merged = [identity.tensor() for identity in self._identities.values()]
        for tensor in merged if targets else ():
            if tensor is None or not self.is_merged(tensor) or tensor._edge not in set(targets):
                continue
            own = tensor._edge and tensor._edge[0]
            behind = {parent for node in nodes if node is not own for parent in node.parents}
            for other in self.partners(tensor):
                if not other._stop and parent_of(other) in behind:
                    self.require_different(tensor, other)

    def tag_of(self, tensor: Tensor) -> Tensor:
        tag = self.identity(tensor).tag
        if tag is None:  # from here on it counts as a tensor of its own
            return scalar(0, int)
        return tag if isinstance(tag, Tensor) else scalar(tag, int)
