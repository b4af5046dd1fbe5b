"""The parts of a tensor, and of the tape, that a tensor branch can write."""

from __future__ import annotations

from typing import Any

from tracer.core.autograd import sparse
from tracer.core.autograd.gradients import CLEARED, Gradient
from tracer.core.autograd.node import Node
from tracer.core.dispatch import either
from tracer.core.recorder import Recorder
from tracer.core.tensor import Tensor, wrap
from tracer.ir.types import TensorType
from tracer.jit.errors import Unsupported
from tracer.jit.kinds import TraceOnly
from tracer.jit.symbolic.numbers import DeviceNumber, Truth
from tracer.jit.symbolic.speculation import Location


class Contained(TraceOnly):
    """A tensor's numbers and place on the tape, without its identity."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


class TensorData(Location):
    """The numbers of a tensor that is changed in place."""

    def __init__(self, tensor: Tensor) -> None:
        self.key = (id(tensor), "data")
        self.tensor = self.holder = tensor

    def raw(self) -> Any:
        tensor = self.tensor
        return tensor._data, tensor._type, tensor._edge, tensor._stop, tensor._bounds

    def restore(self, raw: Any) -> None:
        tensor = self.tensor
        tensor._data, tensor._type, tensor._edge, tensor._stop, tensor._bounds = raw

    def get(self) -> Any:
        copy = wrap(None, self.tensor._type)
        TensorData(copy).restore(self.raw())
        copy._stop = copy._stop or copy._edge is None  # a leaf stays the leaf that it is
        return Contained(copy)

    def set(self, value: Any) -> None:
        if type(value) is not Contained:
            raise Unsupported("a tensor changes shape in place under a tensor condition")
        tensor, new = self.tensor, value.tensor
        tensor._data, tensor._type, tensor._bounds = new._data, new._type, new._bounds
        if not new._stop:
            tensor._edge, tensor._stop = new._edge, False


class ViewData(Location):
    """What a view last derived from its base. There is nothing to merge: the base is merged."""

    def __init__(self, view: Tensor) -> None:
        self.key = (id(view), "view")
        self.holder = view
        self._data, self._view = TensorData(view), view._view

    def raw(self) -> Any:
        return self._data.raw(), self._view and self._view.seen

    def restore(self, raw: Any) -> None:
        assert self._view is not None
        self._data.restore(raw[0])
        self._view.seen = raw[1]

    def get(self) -> Any:
        return None

    def set(self, value: Any) -> None:
        pass


class Zeros(TraceOnly):
    """A gradient that is not stored. It becomes a tensor only if it has to merge with one."""

    def __init__(self, type: TensorType) -> None:
        self.type = type


class StoredGradient(Location):
    """A leaf's `.grad`, which merges as a value and whether it is there."""

    def __init__(self, recorder: Recorder, tensor: Tensor) -> None:
        self.key = (id(tensor), "grad")
        self.recorder = recorder
        self.tensor = self.holder = tensor

    def raw(self) -> Gradient | None:
        return self.tensor._grad

    def restore(self, raw: Gradient | None) -> None:
        self.tensor._grad = raw

    def get(self) -> tuple[Tensor | Zeros, Truth, Tensor | Zeros, Truth]:
        """The dense value, whether it is there, the rows seen if it is sparse, and if it is not."""
        state, type = self.recorder.gradient(self.tensor, exact=False), self.tensor._type
        zeros, none_seen = Zeros(type), Zeros(sparse.mask_type(type))
        if state is None or state.no_rows:
            return zeros, False, none_seen, False
        present = True if state.present is None else DeviceNumber(state.present)
        if state.value is None or isinstance(state.value, Tensor):
            is_dense = state.value is not None
            return zeros if state.value is None else state.value, present, none_seen, is_dense
        seen, values = sparse.masked(state.value)
        return values, present, seen, False

    def set(self, value: tuple[object, Truth, object, Truth]) -> None:
        values, present, seen, is_dense = value
        gradient: Tensor | sparse.Sparse | None = values if isinstance(values, Tensor) else None
        if isinstance(values, Tensor) and isinstance(seen, Tensor):
            gradient = sparse.MaskedRows(either(seen, is_dense), values)
        if type(present) is DeviceNumber:
            self.tensor._grad = Gradient(gradient, present.tensor)
        elif present:
            self.tensor._grad = CLEARED if gradient is None else Gradient(gradient)
        else:
            self.tensor._grad = None


class Spent(Location):
    """Whether a backward pass has freed a node. If a branch may have, it counts as freed."""

    def __init__(self, node: Node) -> None:
        self.key = id(node)
        self.node, self.holder = node, node.parents

    def raw(self) -> Any:
        return self.node.spent

    def restore(self, raw: Any) -> None:
        self.node.spent = raw

    def get(self) -> Any:
        return None

    def set(self, value: Any) -> None:
        self.node.spent = True
