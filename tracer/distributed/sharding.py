"""Many devices, on JAX's sharding: say where tensors lie, and the step stays as it is."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from tracer.core import job
from tracer.core.dispatch import op
from tracer.core.dtypes import DTypeLike, as_dtype
from tracer.core.errors import located
from tracer.core.modes import modes, require_python, traceable
from tracer.core.storage import Host, placed
from tracer.core.tensor import Tensor, wrap
from tracer.ragged import Ragged
from tracer.ragged.layout import is_whole_trace
from tracer.tensor.creation import to_tensor

# A mesh as an op's attribute: its device positions, its shape and its axis names.
_Grid = tuple[tuple[int, ...], tuple[int, ...], tuple[str, ...]]


class ProcessMesh:
    """Devices in a grid with named axes. `mesh` nests positions in `jax.devices()`.

    As in Paddle they are called process ids; with one device for each process, they are the ranks.
    """

    def __init__(self, mesh: Any, dim_names: Sequence[str] | None = None) -> None:
        require_python("a ProcessMesh is made")
        ids = np.array(mesh)
        if ids.dtype.kind not in "iu" or not ids.ndim or not ids.size:
            raise ValueError(f"ProcessMesh takes nested lists of integers, not {mesh!r}.")
        count, job.has_mesh = jax.device_count(), True
        if ids.min() < 0 or ids.max() >= count or len(np.unique(ids)) != ids.size:
            raise ValueError(
                f"ProcessMesh: {ids.tolist()} must name devices from 0 to {count - 1}, each once. "
                "For several CPU devices, start Python with "
                "XLA_FLAGS=--xla_force_host_platform_device_count=4."
            )
        names = tuple(f"d{i}" for i in range(ids.ndim)) if dim_names is None else tuple(dim_names)
        if not len(names) == len(set(names)) == ids.ndim:
            raise ValueError(f"ProcessMesh: {ids.ndim} axes need as many names, not {dim_names}.")
        self._grid: _Grid = (tuple(ids.ravel().tolist()), ids.shape, names)

    @property
    def process_ids(self) -> list[int]:
        return list(self._grid[0])

    @property
    def shape(self) -> list[int]:
        return list(self._grid[1])

    @property
    def dim_names(self) -> list[str]:
        return list(self._grid[2])

    @property
    def ndim(self) -> int:
        return len(self._grid[1])

    @property
    def mesh(self) -> np.ndarray:
        return np.reshape(self._grid[0], self._grid[1])

    def get_dim_size(self, dim: str | int) -> int:
        """The number of devices along an axis, given by name or position."""
        return self._grid[1][self._grid[2].index(dim) if isinstance(dim, str) else dim]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProcessMesh) and self._grid == other._grid

    def __hash__(self) -> int:
        return hash(self._grid)

    def __repr__(self) -> str:
        return f"ProcessMesh({self.mesh.tolist()}, dim_names={self.dim_names})"


class _Placement:
    _dim: int | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Placement) and self._dim == other._dim

    def __hash__(self) -> int:
        return hash(self._dim)


class Shard(_Placement):
    """Along one axis of the mesh, each device has an equal part of the tensor's axis `dim`."""

    def __init__(self, dim: int) -> None:
        if not isinstance(dim, int):
            raise TypeError(f"Shard takes the position of an axis, not {dim!r}.")
        self._dim = dim

    def get_dim(self) -> int | None:
        return self._dim

    def __repr__(self) -> str:
        return f"Shard(dim={self._dim})"


class Replicate(_Placement):
    """Along one axis of the mesh, every device has the same numbers."""

    def __repr__(self) -> str:
        return "Replicate()"


def shard_tensor(
    data: Any,
    mesh: ProcessMesh,
    placements: Sequence[Shard | Replicate],
    dtype: DTypeLike = None,
    place: None = None,
    stop_gradient: bool | None = None,
) -> Any:
    """Lay a tensor out over `mesh`, with one placement for each of the mesh's axes.

    `data` is the whole tensor, and the same in every process. A parameter or buffer is moved in
    place and returned, so that layers and optimizers keep hold of it. An axis that the devices do
    not divide is replicated instead, with a warning. A Ragged takes `Shard(0)`: each device gets an
    equal share of its rows, whatever the lengths.
    """
    if place is not None:
        raise NotImplementedError("shard_tensor: the mesh decides the devices, so place is None.")
    if not isinstance(mesh, ProcessMesh) or not isinstance(placements, (list, tuple)):
        raise TypeError("shard_tensor takes the data, a ProcessMesh and a list of placements.")
    if not all(isinstance(x, _Placement) for x in placements):
        raise TypeError("shard_tensor: each placement must be Shard(dim) or Replicate().")
    if not isinstance(data, (Tensor, Ragged)):
        data = to_tensor(data, dtype)
    return _laid_out(data, mesh._grid, [x._dim for x in placements], dtype, stop_gradient)


@traceable
def _laid_out(data: Any, grid: _Grid, dims: list[Any], dtype: Any, stop: bool | None) -> Any:
    if len(dims) > len(grid[1]):
        raise ValueError(located(f"shard_tensor: {len(dims)} placements for {len(grid[1])} axes."))
    if any(dim is not None and not -data.ndim <= dim < data.ndim for dim in dims):
        raise ValueError(located(f"shard_tensor: the shape {data.shape} has no axes {dims}."))
    dims = [None if dim is None else dim % data.ndim for dim in dims]
    if dtype is not None and as_dtype(dtype) != data.dtype:
        if getattr(data, "persistable", False):
            raise ValueError(located("shard_tensor does not change the dtype of a parameter."))
        data = data.astype(dtype)
    if isinstance(data, Ragged):
        rows, *levels = data._parts()
        parts = [_moved(rows, grid, dims), *[_moved(level, grid, []) for level in levels]]
        result: Any = Ragged._from_parts(parts)
    elif data.persistable:
        require_python("a parameter is sharded")
        data._data = placed(data._fetch(), _sharding(grid, _spec(data, grid, dims)))
        result = data
    else:
        result = _moved(data, grid, dims)
    if stop is not None:
        result.stop_gradient = stop
    return result


def _moved(tensor: Tensor, grid: _Grid, dims: list[Any]) -> Tensor:
    spec = _spec(tensor, grid, dims)
    if is_whole_trace() or (modes.grad and not tensor._stop):
        result: Tensor = _shard(tensor, grid=grid, spec=spec)
    else:
        # A batch that was sent to one device ahead of time is still quicker to take from the host.
        data = tensor._peek() if type(tensor._data) is Host else tensor._fetch()
        result = wrap(placed(data, _sharding(grid, spec)), tensor._type)
        result._bounds = tensor._bounds
    return result


def _spec(tensor: Tensor, grid: _Grid, dims: list[Any]) -> tuple[tuple[str, ...], ...]:
    """For each axis of the tensor, the axes of the mesh that divide it."""
    _, counts, names = grid
    spec = []
    for axis, size in enumerate(tensor.shape):
        along = [i for i, dim in enumerate(dims) if dim == axis]
        count = math.prod(counts[i] for i in along)
        if type(size) is int and size % count:
            message = (
                f"{count} devices cannot share {size} equally, so each gets all of axis {axis}."
            )
            warnings.warn(f"shard_tensor: {message}", stacklevel=5)
            along = []
        spec.append(tuple(names[i] for i in along))
    return tuple(spec)


def _sharding(grid: _Grid, spec: Sequence[tuple[str, ...]]) -> NamedSharding:
    ids, shape, names = grid
    devices = np.array(jax.devices())[list(ids)].reshape(shape)
    mesh = Mesh(devices, names, axis_types=(AxisType.Auto,) * len(names))
    return NamedSharding(mesh, PartitionSpec(*[axes or None for axes in spec]))


@op("shard", keeps_bounds=True)
def _shard(x: jax.Array, *, grid: _Grid, spec: tuple[tuple[str, ...], ...]) -> jax.Array:
    result: jax.Array = jax.lax.with_sharding_constraint(x, _sharding(grid, spec))
    return result
