"""What earlier traces of a function have seen, which steers the next one."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from tracer.jit.symbolic.size_profile import SizeProfile


@dataclass
class Profile:
    """Numbers and arrays go by their path, such as `self.rate`."""

    seen: dict[str, str] = field(default_factory=dict)  # the first value of each
    changing: set[str] = field(default_factory=set)
    pins: dict[str, set[str]] = field(default_factory=dict)  # the values that Python needed
    sizes: SizeProfile = field(default_factory=SizeProfile)
    growing: set[Hashable] = field(default_factory=set)  # loops in which a tensor changes shape
    # These last for the attempts to capture one call.
    unrolled: set[Hashable] = field(default_factory=set)  # loops that could not become one op
    indexes_rows: bool = False  # whether a loop over a tensor needs its rows to be real views
    merges_shapes: bool = False  # whether every branch merges tensors of two shapes into one
    pins_text: bool = False  # whether text made of changing numbers is needed at once
    exact_gradients: bool = False  # whether to guard on a `.grad` being None rather than cleared

    def has_changed(self, path: str, text: str) -> bool:
        if self.seen.setdefault(path, text) != text:
            self.changing.add(path)
        return path in self.changing
