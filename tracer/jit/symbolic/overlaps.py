"""Views that a tensor branch or loop has merged, which have lost the steps from their base.

After `y = x[0] if test else x[1] * 2`, `y` is on some calls a view of `x`. Reading it needs nothing
more. A write to either, or handing both to the caller, does: so the Program checks that `y` is no
view on this call, and the Python runs if it is. The tag of a view is odd; see `aliases`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tracer.core.tensor import Tensor
from tracer.core.views import root_of
from tracer.jit.errors import Retry, Unsupported
from tracer.jit.symbolic.aliases import READ_ONLY, Aliases
from tracer.jit.symbolic.numbers import DeviceNumber, Truth
from tracer.jit.symbolic.profile import Profile

_IS_VIEW = RuntimeError("A branch chose a view, which this Program does not allow for.")


class Overlaps:
    def __init__(self, aliases: Aliases, profile: Profile) -> None:
        self._aliases, self._profile = aliases, profile

    def is_within(self, tensor: Tensor, other: Tensor) -> bool:
        """Whether `tensor` may be a view of the memory that `other` is in."""
        own, its = self._aliases.find(tensor), self._aliases.find(other)
        if own is None or its is None or tensor is other:
            return False
        return not (own.bases - {READ_ONLY}).isdisjoint(its.candidates | its.bases)

    def will_write(self, tensor: Tensor) -> None:
        own = self._aliases.find(tensor)
        others = self._aliases.roots() if own is not None else []
        if own is not None and (
            READ_ONLY in own.bases or any(self.is_within(tensor, x) for x in others)
        ):
            self.require_no_view(tensor)
        for other in others:
            if self.is_within(other, tensor):  # most are never read again, and need no check
                self._aliases.outdate(other)

    def will_read(self, tensor: Tensor) -> None:
        if self._aliases.is_outdated(root := root_of(tensor)):
            self.require_no_view(root)

    def shared(self, roots: Sequence[Tensor]) -> Iterator[Tensor]:
        """Those of `roots`, which all outlive the call, that may be views of another."""
        for tensor in roots:
            own = self._aliases.find(tensor)
            if own is not None and own.bases and any(self.is_within(tensor, x) for x in roots):
                yield tensor

    def require_no_view(self, tensor: Tensor, unless: Truth = False) -> None:
        tag = self._aliases.identity(tensor).tag
        if isinstance(tag, Tensor):
            ((DeviceNumber(tag) % 2 == 0) | unless).require(_IS_VIEW)
        elif tag is not None and not self._profile.indexes_rows:
            self._profile.indexes_rows = True
            raise Retry
        else:
            raise Unsupported("a view that a long loop made shares memory with another tensor")
