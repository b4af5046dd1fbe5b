"""Where a tensor's numbers are when they are not simply a JAX array."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import numpy as np

from tracer.core import x64
from tracer.core.gathering import gathered

# `type(data) in INDIRECT` is the test on the call path: it is quicker than a failing isinstance.
INDIRECT: set[type] = set()
HOST_PLATFORMS = {"cpu"}  # whose arrays NumPy reads with no transfer

_debug_nans: Any = jax.debug_nans
_debug_infs: Any = jax.debug_infs

R = TypeVar("R")


class Indirect:
    """Data that has to be fetched before an executable can take it."""

    __slots__ = ()
    is_shared = False  # whether another tensor may hold it as it is, since it never changes
    version = 0  # changes whenever the numbers do

    def __init_subclass__(cls) -> None:
        INDIRECT.add(cls)

    @property
    def lock(self) -> Any:
        """If the numbers can change, the lock that keeps them as they are."""
        return None

    def fetch(self) -> Any:
        """A JAX or NumPy array that keeps its value for good. It must not be written to."""
        raise NotImplementedError

    def peek(self) -> Any:
        """The same numbers, for a caller that copies them at once."""
        return self.fetch()

    def device_array(self) -> jax.Array | None:
        """The JAX array that can replace this object in a tensor, if there is one."""
        return None


class Host(Indirect):
    """Data in a NumPy array, in C order, that nothing writes to and no user holds.

    Passing it to a jitted call is cheaper than `device_put`, so a batch that XLA uses once stays
    here. On its second use it moves to the device for good. Data that is `mirrored` is what Python
    keeps reading, such as offsets: an accelerator gets only a copy of it.
    """

    is_shared = True
    used = mirrored = False
    device: jax.Array | None = None

    def __init__(self, array: np.ndarray, used: bool = False) -> None:
        self.array = array
        self.used = used

    def fetch(self) -> Any:
        if not self.used:
            self.used = True
            return self.array
        if self.device is None:
            self.device = x64.device_put(self.array)
            self.mirrored = self.mirrored and is_on_accelerator(self.device)
        return self.device

    def peek(self) -> Any:
        return self.array

    def device_array(self) -> jax.Array | None:
        return None if self.mirrored else self.device


def jax_checks_results() -> bool:
    """Whether the user has asked JAX to raise for a NaN or an infinity."""
    return bool(_debug_nans.value or _debug_infs.value)


def is_on_accelerator(data: object) -> bool:
    """Whether NumPy would have to wait for `data` and copy it. Otherwise NumPy saves a compile."""
    if not isinstance(data, jax.Array) or isinstance(data, jax.core.Tracer):
        return False
    return next(iter(data.devices())).platform not in HOST_PLATFORMS


def is_on_first_device(data: object) -> bool:
    """False for an array that was sharded, or placed on another device."""
    if not isinstance(data, jax.Array) or isinstance(data, jax.core.Tracer):
        return True
    return data.sharding.device_set == {jax.local_devices()[0]}


def while_unchanging(data: Sequence[object], action: Callable[[], R]) -> R:
    """`action()`, with no step of another thread changing any of `data` meanwhile."""

    def holding(locks: list[Any]) -> R:
        if not locks:
            return action()
        with locks[0]:  # unlike an ExitStack, Ctrl-C cannot leave this one held
            return holding(locks[1:])

    return holding(sorted({x.lock for x in data if isinstance(x, Indirect)} - {None}, key=id))


def to_host(data: Any) -> np.ndarray:
    """The numbers of an array, read-only. If processes hold parts of it, all must call this."""
    try:
        return np.asarray(data)
    except RuntimeError:
        if data.is_fully_addressable:
            raise
    return gathered(data)


@x64.scoped
def placed(data: Any, sharding: jax.sharding.Sharding) -> jax.Array:
    """`data` with this sharding. With several processes, each copies only the parts it holds."""
    if sharding.is_fully_addressable or not getattr(data, "is_fully_addressable", True):
        moved: jax.Array = jax.device_put(data, sharding)
        return moved
    return jax.make_array_from_callback(data.shape, sharding, np.asarray(data).__getitem__)


class Symbolic:
    """Stands for a Python number whose value `to_static` does not bake into the Program.

    It passes `isinstance` tests for its kind and does arithmetic. Hand it to an op as an operand
    and it stays variable; `int()`, `float()` or use as an attribute pins it to today's value.
    """

    __slots__ = ()
    on_device = False  # whether the Program computes it, and not the guards
    size: Any = None  # the symbolic dimension that it equals, if it is a free size

    def operand(self) -> Any:
        """The number as a weakly typed scalar Tensor."""
        raise NotImplementedError

    def operand_beside(self, dtypes: Sequence[np.dtype[Any]]) -> Any:
        """The same, for an op whose tensors have these dtypes."""
        return self.operand()

    def pin(self) -> Any:
        """The plain number."""
        raise NotImplementedError

    def as_size(self) -> Any:
        """The integer as the size of an axis: a stand-in that has a `size`, or the plain number."""
        return self.pin()

    def extreme(self, function: Callable[..., Any], other: Any) -> Any:
        """`max` or `min` of this and `other`, with no branch on which it is."""
        return function(self, other)

    def require(self, error: Exception) -> None:
        """Have the call raise `error` whenever this boolean is false."""
        raise NotImplementedError


def as_size(item: Any) -> int:
    """An integer, or its stand-in, as the size of an axis."""
    return cast(int, item.as_size()) if isinstance(item, Symbolic) else operator.index(item)


def at_least(size: int, least: int) -> int:
    """`max`, which leaves a free size free on both sides of `least`."""
    return cast(int, size.extreme(max, least)) if isinstance(size, Symbolic) else max(size, least)


def as_dims(item: Any) -> Any:
    """`item` with each Symbolic in it, or in its tuples, as a size for a type or an attribute."""
    if type(item) is tuple:
        return tuple([as_dims(part) for part in item])
    found = item.as_size() if isinstance(item, Symbolic) else item
    return found.size if isinstance(found, Symbolic) else found


class Opaque:
    """A pure function as an op's attribute. It is compared by identity and cannot be saved."""

    __slots__ = ("function",)

    def __init__(self, function: Any) -> None:
        self.function = function

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", "<function>")


def pinned(item: Any) -> Any:
    """`item` with every Symbolic in it, or in its tuples, replaced by the plain number."""
    if type(item) is tuple:
        return tuple([pinned(part) for part in item])
    return item.pin() if isinstance(item, Symbolic) else item
