"""Keeps the capacities of a call's Raggeds from multiplying its compiles.

One Ragged alone has few capacities, and a trace for each. With several, or with a changing number
of sequences, a trace takes the rows at one roomy capacity, to which each call copies them. Unlike a
free size, that keeps the native kernels and needs no mask: spare rows are never seen anyway.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from tracer.core.eager.padded import at_capacity
from tracer.core.tensor import Tensor, wrap
from tracer.jit.symbolic.size_profile import Place, SizeProfile
from tracer.ragged.base import RaggedBase
from tracer.ragged.layout import host_values, lies_on_accelerator, with_zero
from tracer.sizes.capacities import rounded_up

HEADROOM = 1.35
MOST_WASTED, SMALL = 4, 2048  # a trace serves rows of a quarter of its capacity, or any if small


class DoesNotFit(Exception):
    """A Ragged is too large for a trace, or too small to be worth running in it."""


def _rows_in(batch: RaggedBase) -> int:
    """The live rows, or the stored ones if finding out would wait for a device."""
    offsets = batch._levels[-1]
    host = None if lies_on_accelerator(offsets) else host_values(offsets)
    return batch._rows._type.shape[0] if host is None else int(host[-1])


def shared_capacity(profile: SizeProfile, path: str, batch: RaggedBase) -> int | None:
    """The capacity at which a trace takes these rows, or None for the one that they have."""
    rows, place = batch._rows, Place(f"{path}[rows]", 0)
    if not profile.may_be_free(place) or not rows._stop or rows._data is None:
        return None
    sequences = Place(f"{path}[offsets]", 0)
    profile.observe(place, rows._type.shape[0])
    profile.observe(sequences, batch._levels[0]._type.shape[0] - 1)
    with_others = profile.call > 1 and bool(profile.ragged_rows.keys() - {path})
    live = _rows_in(batch)
    most = profile.ragged_rows[path] = max(live, profile.ragged_rows.get(path, 0))
    places = [Place(f"{each}[rows]", 0) for each in profile.ragged_rows]
    if not profile.has_changed(sequences) and not profile.is_asked_free(sequences):
        if not with_others or not any(map(profile.has_changed, places)):
            return None
    for wanted in (most, live):
        capacity = rounded_up(max(int(wanted * HEADROOM), 256))
        if _is_worth(rows._type.shape[0], capacity):
            return capacity
    return None


def _is_worth(stored: int, capacity: int) -> bool:
    return capacity <= max(SMALL, MOST_WASTED * stored)


def parts_at(batch: RaggedBase, capacity: int) -> tuple[Tensor, ...]:
    """`batch._parts()`, with the rows at this capacity."""
    rows = batch._rows
    stored, *features = rows._type.shape
    if stored == capacity:
        return batch._parts()
    fits = stored < capacity or _rows_in(batch) <= capacity
    if not fits or not _is_worth(stored, capacity) or not rows._stop:
        raise DoesNotFit
    shape = (capacity, *features)
    copy: Tensor = wrap(at_capacity(rows, shape), rows._type.with_shape(shape))
    copy._bounds = with_zero(rows._bounds)
    return copy, *batch._levels


def shared_batch(arguments: Iterable[object]) -> int | None:
    """The number of sequences, if several Raggeds have it with lengths of their own.

    Their capacities will not repeat, so an exact Program would be dropped at once.
    """
    batches = list(_raggeds_in(list(arguments), depth=3))
    counts = {len(x._levels[0]) - 1 for x in batches}
    are_several = len({id(x._levels[0]) for x in batches}) > 2
    return counts.pop() if are_several and len(counts) == 1 else None


def _raggeds_in(item: object, depth: int) -> Iterator[RaggedBase]:
    if isinstance(item, RaggedBase):
        yield item
    elif depth and (type(item) is dict or type(item) is list or type(item) is tuple):
        for part in itertools.islice(item.values() if type(item) is dict else item, 256):
            yield from _raggeds_in(part, depth - 1)
