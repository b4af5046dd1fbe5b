"""DataParallel: each process has the whole model and its own batch, and gradients are averaged."""

from __future__ import annotations

import contextlib
import functools
import itertools
import weakref
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from tracer.core import job
from tracer.core.autograd.tape import FinalHook, HookHandle
from tracer.core.errors import located
from tracer.core.modes import is_grad_enabled, require_python, traceable
from tracer.core.tensor import Tensor, assign_all
from tracer.distributed.averaging import Limits, average_gradients, exchanged, is_traced_whole
from tracer.distributed.collectives import broadcast, gathered_integers, has_peers
from tracer.distributed.processes import separate_random_stream
from tracer.nn.common import Embedding
from tracer.nn.layer import Layer

_serials = itertools.count()


class DataParallel(Layer):
    """`layers`, whose gradients each backward pass averages over the processes of the job.

    Every process starts from the first one's parameters and buffers. Everything else stays its own:
    the batch, the loss and batch norm's statistics. A parameter that a process did not use counts
    as zeros there, whatever `find_unused_parameters` says. Gradients travel in buffers of
    `comm_buffer_size` megabytes, and those of the first layers in one of `last_comm_buffer_size`.
    """

    def __init__(
        self,
        layers: Layer,
        strategy: None = None,
        comm_buffer_size: float = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: None = None,
    ) -> None:
        require_python("a DataParallel is made")
        if not isinstance(layers, Layer):
            raise TypeError(located(f"DataParallel takes a Layer, not {type(layers).__name__}."))
        if strategy is not None:
            raise NotImplementedError(located("DataParallel: strategy is not supported."))
        super().__init__(f"{layers.full_name()}_data_parallel")
        self._layers = layers
        self._reducer = _Reducer(layers, (last_comm_buffer_size * 2**20, comm_buffer_size * 2**20))
        self.grad_need_sync = True
        if has_peers("DataParallel", group):
            self._reducer.copy_from_first_process()
            separate_random_stream()

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if is_grad_enabled():
            self._reducer.expect_backward(self.grad_need_sync)
        return self._layers(*inputs, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients of forward passes in this block add up locally, until one outside it."""
        outer, self.grad_need_sync = self.grad_need_sync, False
        try:
            yield
        finally:
            self.grad_need_sync = outer

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """That of `layers`, so that a checkpoint loads with or without the wrapper."""
        return self._layers.state_dict(*args, **kwargs)


class _Reducer:
    """Averages the gradients of `layers` after each backward pass that gets to one of them."""

    def __init__(self, layers: Layer, limits: Limits) -> None:
        self.layers = layers
        self.limits = limits
        self.is_due = False
        self.serial = next(_serials)
        if job.size() > 1:
            average = weakref.WeakMethod(self.average)  # the parameters must not keep it alive
            hook = FinalHook(lambda: (average() or _nothing)(), self.serial)
            for parameter in _shared(layers.parameters()):
                parameter._hooks = parameter._hooks or {}
                weakref.finalize(self, HookHandle(parameter._hooks, hook).remove)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reducer, (self.layers, self.limits)  # copied parameters come without hooks

    def copy_from_first_process(self) -> None:
        registered = [tensor for tensor in self.layers.buffers() if tensor.persistable]
        state = _shared([*self.layers.parameters(), *registered])
        layout = zlib.crc32(repr([str(tensor._type) for tensor in state]).encode())
        if len(set(gathered_integers(layout))) > 1:
            raise ValueError(
                located("DataParallel: the processes' layers differ in their shapes or dtypes.")
            )
        floats = [tensor for tensor in state if tensor._type.inexact]
        assign_all(floats, exchanged(floats, 0, self.limits))
        for tensor in state:
            if not tensor._type.inexact:
                broadcast(tensor, 0)

    def expect_backward(self, is_due: bool) -> None:
        self.is_due = is_due
        if job.size() > 1 and is_traced_whole():
            _hook_stand_ins(*self._members(), self.limits, is_due, self.serial)

    def average(self) -> None:
        if self.is_due:
            average_gradients(*self._members(), self.limits)

    def _members(self) -> tuple[list[Tensor], list[Tensor]]:
        """The parameters to average, and the sparse tables among them."""
        layers = self.layers.sublayers(include_self=True)
        tables = [x.weight for x in layers if isinstance(x, Embedding) and x._sparse]
        return _shared(self.layers.parameters()), tables


@traceable
def _hook_stand_ins(
    parameters: list[Tensor], tables: list[Tensor], limits: Limits, is_due: bool, serial: int
) -> None:
    """A trace holds stand-ins for the parameters, and they come without hooks."""
    average = functools.partial(average_gradients, parameters, tables, limits)
    hook = FinalHook(average if is_due else _nothing, serial)
    for parameter in parameters:
        parameter._hooks = {**(parameter._hooks or {}), serial: hook}


def _nothing() -> None:
    pass


def _shared(tensors: Sequence[Tensor]) -> list[Tensor]:
    """As in Paddle, a tensor with the attribute `no_sync` stays each process's own."""
    return [tensor for tensor in tensors if not getattr(tensor, "no_sync", False)]
