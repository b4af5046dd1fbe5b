"""The recorder that both tiers of `to_static` share: ops are appended, not run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.core.storage import Host, Indirect
from tracer.ir.block import Source

if TYPE_CHECKING:
    from tracer.core.autograd.gradients import Gradient
    from tracer.core.autograd.node import Node, Parent
    from tracer.core.ranges.intervals import Range, Varying
    from tracer.core.registry import Kernel, OpDef
    from tracer.core.tensor import Tensor


class Lazy(Indirect):
    """A tensor's data while its op is recorded. `array` is None until the op has run.

    `owner` is the graph that holds the op, and `value` identifies this result in that graph.
    """

    __slots__ = ("__weakref__", "array", "owner", "value")

    def __init__(self, value: Any, owner: Any) -> None:
        self.value = value
        self.owner = owner
        self.array: Any = None

    def fetch(self) -> Any:
        if self.array is None:
            return self.owner.compute(self)
        return self.array

    def device_array(self) -> Any:
        return self.array


class Recorder:
    """What dispatch tells an active recorder.

    The defaults suit the deferred tier, where the user's Python really runs. A whole trace
    overrides them, since it has to account for every read and write.
    """

    source: Source | None = None
    scope: tuple[str, ...] = ()  # the layers that are running
    whole = False
    has_guards = False

    def record(
        self, kernel: Kernel, operands: list[Any], parents: list[Parent] | None
    ) -> list[Any]:
        """Append one op and return the data of its outputs."""
        raise NotImplementedError

    def snapshot(self, tensor: Tensor) -> Any:
        """The tensor's data as an operand."""
        data = tensor._refresh()._data
        waiting = type(data) is Host or (type(data) is Lazy and data.array is None)
        return data if waiting else tensor._fetch()

    def can_use(self, data: Lazy) -> bool:
        """Whether a result that was recorded earlier can still be an operand."""
        return True

    def constant(self, array: np.ndarray[Any, Any]) -> Any:
        """The data of a new tensor made from host numbers."""
        return Host(array)

    def sizes_in(self, tensor: Tensor) -> Any:
        """The tensor's numbers as an array, which may hold free sizes."""
        return tensor.numpy()

    def distance(self, start: object, stop: object) -> int | None:
        """`stop - start` for two tensors or number stand-ins, if it is known without them."""
        return None

    def outside(self, find: Callable[[], Tensor], name: str) -> Tensor:
        """The tensor to use for the library global that `find` gives, such as the random state."""
        return find()

    def require_python(self, reason: str) -> None:
        """An effect that only running the Python can have is about to happen."""

    def exchange(self, row: Tensor, how: str | int | None) -> Tensor:
        """In a whole trace: record `runtime.exchanges.combined`."""
        raise NotImplementedError

    def shaped_like(self, tensor: Tensor, result: Tensor) -> Tensor:
        """`result` under the free sizes of `tensor`, which `fit` may have written another way."""
        return result

    def will_assign(self, tensor: Tensor, result: Tensor) -> None:
        """`tensor` is about to take over the numbers of `result`."""

    def will_change(self, tensor: Tensor, field: str) -> None:
        """`_stop`, `_edge` or `_grad` of `tensor` is about to be set."""

    def will_refresh(self, view: Tensor, value: Tensor) -> None:
        """`view` is about to take over `value`, which it has derived from its base again."""

    def will_move_out(self, tensor: Tensor) -> None:
        """`tensor` is about to stop sharing its memory, if it does."""

    def takes_as_contiguous(self, root: Tensor) -> None:
        """Whether a reshape is a view has been decided as if `root` were contiguous."""

    def is_contiguous(self, root: Tensor) -> bool:
        """False if `root` stands in for a view that is not."""
        return True

    def will_walk(
        self, nodes: Sequence[Node], ends: Sequence[Parent], targets: Sequence[Parent] | None
    ) -> None:
        """A backward pass is about to go through `nodes` to `ends`, for `targets` or all leaves."""

    def release(self, node: Node, outputs: Sequence[int]) -> None:
        node.release(outputs)

    def stop_gradient(self, tensor: Tensor) -> bool:
        return tensor._stop

    def tracked(self, tensor: Tensor) -> Tensor | None:
        """A boolean scalar, if a branch decides whether `tensor` needs a gradient."""
        return None

    def gradient(self, tensor: Tensor, exact: bool) -> Gradient | None:
        """`tensor._grad`. With `exact`, the caller has to know now whether it exists."""
        return tensor._grad

    def cleared_unread(self, tensor: Tensor) -> Gradient | None:
        """The cleared state of a gradient from before the call, if that needs no look at it."""
        return None

    def check(self, ok: Tensor, error: Exception) -> None:
        if not ok:
            raise error

    def proves(self, bounds: Varying, low: float, high: float) -> bool:
        """Whether a range that differs from call to call can be relied on to be in [low, high]."""
        return False

    def current_range(self, bounds: Range | Varying | None) -> Range | None:
        """What a range is on the call that is being traced."""
        return bounds if isinstance(bounds, tuple) else None

    def measured(self, tensor: Tensor, measure: Callable[[Tensor], Range | None]) -> Varying | None:
        """In a whole trace: what `measure(tensor)` gives on each call, if `tensor` is an input."""
        return None

    def size(self, dim: Any) -> Any:
        """What Python holds for a free size."""
        return dim

    def fit(self, op: OpDef, signature: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        """If `op` does not take every value of these free sizes, a Fit to those that it does."""
        return None

    def range_of_size(self, size: Any) -> Varying | None:
        """What a free size is on each call, if the host knows it."""
        return None

    def measured_size(self, tensor: Tensor, measure: Callable[[Tensor], int], name: str) -> Any:
        """In a whole trace: `measure(tensor)` as a size, or None unless `tensor` is an input."""
        return None

    def can_count(self, tensor: Tensor) -> bool:
        """Whether a size that the values of `tensor` decide is to be `counted`, and not read."""
        return False

    def counted(self, count: Tensor, most: Any) -> Any:
        """A stand-in for a size that values decide, which is at most `most`."""
        raise NotImplementedError

    def check_index(self, index: Tensor, limits: tuple[int, int, int | None], what: str) -> bool:
        """Whether the recorder has seen to this range check."""
        return False
