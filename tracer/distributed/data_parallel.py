"""DataParallel: each process has the whole model and its own batch, and gradients are averaged."""

from __future__ import annotations

import contextlib
import itertools
import math
import weakref
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import gradients, job, sparse
from tracer.core.dispatch import filled, op
from tracer.core.errors import located
from tracer.core.modes import is_grad_enabled, require_python
from tracer.core.tape import FinalHook, HookHandle
from tracer.core.tensor import Tensor, assign_all, from_host
from tracer.distributed.collectives import broadcast, combined, gathered_integers, has_peers
from tracer.distributed.processes import separate_random_stream
from tracer.nn.layer import Layer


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
            self._reducer.is_due = self.grad_need_sync
        return self._layers(*inputs, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients of forward passes in this block add up locally, until one outside it."""
        outer, self.grad_need_sync = self.grad_need_sync, False
        try:
            yield
        finally:
            self.grad_need_sync = outer

    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
    ) -> dict[str, Tensor]:
        """That of `layers`, so that a checkpoint loads with or without the wrapper."""
        return self._layers.state_dict(destination, include_sublayers, structured_name_prefix)


class _Reducer:
    """Averages the gradients of `layers` after each backward pass that gets to one of them."""

    def __init__(self, layers: Layer, limits: tuple[float, float]) -> None:
        self.layers = layers
        self.limits = limits  # in bytes: of the first buffer, and of the others
        self.is_due = False
        if job.size() > 1:
            hook = FinalHook(self.average)
            for parameter in _shared(layers.parameters()):
                parameter._hooks = parameter._hooks or {}
                weakref.finalize(self, HookHandle(parameter._hooks, hook).remove)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reducer, (self.layers, self.limits)  # copied parameters come without hooks

    def copy_from_first_process(self) -> None:
        registered = [tensor for tensor in self.layers.buffers() if tensor.persistable]
        state = _shared([*self.layers.parameters(), *registered])
        layout = zlib.crc32(repr([str(tensor._type) for tensor in state]).encode())
        if (gathered_integers(np.array([layout])) != layout).any():
            raise ValueError(
                located("DataParallel: the processes' layers differ in their shapes or dtypes.")
            )
        floats = [tensor for tensor in state if tensor._type.inexact]
        assign_all(floats, self._exchanged(floats, 0))
        for tensor in state:
            if not tensor._type.inexact:
                broadcast(tensor, 0)

    def average(self) -> None:
        """The gradient is dense if any process's is, else sparse if any is, and else missing."""
        if not self.is_due:
            return
        parameters = [p for p in _shared(self.layers.parameters()) if not p.stop_gradient]
        found = [gradients.gradient_for_update(p)[0] for p in parameters]
        found = [sparse.masked(x) if isinstance(x, sparse.IndexedRows) else x for x in found]
        kinds = np.array([[isinstance(x, Tensor), x is not None] for x in found], np.float32)
        own = [
            filled(p._type, 0) if x is None else sparse.densified(x)
            for p, x in zip(parameters, found)
        ]
        *means, shares = self._exchanged([*own, from_host(kinds)], "mean")
        if not kinds.all():  # otherwise the answer is known, and nothing has to wait for it
            kinds = shares.numpy()
        for parameter, local, mean, (is_dense, exists) in zip(parameters, found, means, kinds):
            if exists:
                gradient = mean if is_dense else sparse.MaskedRows(_seen(local, mean), mean)
                gradients.set_gradient(parameter, None)
                gradients.accumulate(parameter, gradient, None)

    def _exchanged(self, tensors: Sequence[Tensor], how: str | int) -> list[Tensor]:
        """`combined` for each of `tensors`, in a few flat buffers."""
        buffers: list[list[Tensor]] = []
        room = 0.0
        for tensor in tensors:
            if room <= 0:
                room = self.limits[1] if buffers else self.limits[0]
                buffers.append([])
            buffers[-1].append(tensor)
            room -= tensor.size * max(tensor.dtype.itemsize, 4)
        # All are packed first, so that a deferred function has to stop only once.
        results = [combined(flat, how) for flat in [_pack(*members) for members in buffers]]
        return [
            part
            for flat, members in zip(results, buffers)
            for part in _unpack(flat, types=tuple((x._type.shape, x.dtype.name) for x in members))
        ]


def _shared(tensors: Sequence[Tensor]) -> list[Tensor]:
    """As in Paddle, a tensor with the attribute `no_sync` stays each process's own."""
    return [tensor for tensor in tensors if not getattr(tensor, "no_sync", False)]


def _seen(local: object, table: Tensor) -> Tensor:
    """The rows of a sparse gradient that any process looked up."""
    seen = local.seen if isinstance(local, sparse.MaskedRows) else sparse.no_rows(table._type).seen
    anywhere: Tensor = combined(seen.astype("float32"), "max") > 0
    return anywhere


@op("pack", differentiable=False)
def _pack(*arrays: jax.Array) -> jax.Array:
    """Half precision travels, and so adds up, in float32."""
    return jnp.concatenate(
        [x.ravel().astype(jnp.promote_types(x.dtype, "float32")) for x in arrays]
    )


@op("unpack", differentiable=False)
def _unpack(flat: jax.Array, *, types: tuple[tuple[tuple[int, ...], str], ...]) -> list[jax.Array]:
    ends = itertools.accumulate(math.prod(shape) for shape, _ in types)
    parts = jnp.split(flat, list(ends)[:-1])
    return [part.reshape(shape).astype(dtype) for part, (shape, dtype) in zip(parts, types)]
