"""Checks on what callers pass, and the static description of a pooling that comes out of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from tracer_ops.indices import as_int32

POOL_MODES = ("sum", "average", "sqrt", "max", "min", "first", "last")

Array: TypeAlias = jax.Array | NDArray[Any]
Indices: TypeAlias = Array | Sequence[int]

_MOST_ROWS = 2**31 - 1


class Pooling(NamedTuple):
    """One way to pool. Hashable, so that it can be a static argument."""

    mode: str
    pad_text: str  # as numbers, 0.0 and -0.0 would share a cache entry and NaN would never hit one

    @property
    def pad(self) -> float:
        """What an empty sequence gives."""
        return int(self.pad_text) if self.pad_text.lstrip("-").isdigit() else float(self.pad_text)

    @property
    def has_winners(self) -> bool:
        """Whether the gradient needs to know which row gave each result."""
        return self.mode in ("max", "min")

    @property
    def adds(self) -> bool:
        """Whether the result is a sum, scaled or not."""
        return self.mode in ("sum", "average", "sqrt")

    def result_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Means of integers are floats, and sums of narrow integers have 32 bits."""
        if not self.adds or dtype.kind not in "iu":
            return dtype
        if self.mode == "sum":
            return np.dtype(f"{dtype.kind}{max(dtype.itemsize, 4)}")
        return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)


def check_pooling(caller: str, mode: object, pad_value: float, dtype: np.dtype[Any]) -> Pooling:
    """Check a mode, and that the result's dtype can hold `pad_value`."""
    if not isinstance(mode, str) or mode.lower() not in POOL_MODES:
        raise ValueError(f"{caller}: unknown mode {mode!r}. Use one of {', '.join(POOL_MODES)}.")
    if not isinstance(pad_value, int | float | np.integer | np.floating):
        raise TypeError(
            f"{caller}: pad_value must be a Python number, but is a {type(pad_value).__name__}. "
            "For a computed pad, apply jnp.where to the result."
        )
    pooling = Pooling(mode.lower(), repr(float(pad_value)))
    result = pooling.result_dtype(jax.dtypes.canonicalize_dtype(dtype))
    if result.kind not in "iu":
        return pooling
    limits = np.iinfo(result)
    if not limits.min <= pad_value <= limits.max or pad_value != int(pad_value):
        raise ValueError(
            f"{caller}: the result is {result}, which cannot hold pad_value={pad_value}. "
            "Choose a whole number in range, or cast the values to a float type."
        )
    return pooling._replace(pad_text=str(int(pad_value)))


def check_rows(caller: str, name: str, rows: Array) -> Array:
    """Return `rows` as an array of real numbers with at least one axis."""
    if not isinstance(rows, jax.Array):
        rows = np.asarray(rows)
        _check_integers_fit(caller, name, rows)
    if rows.dtype.kind not in "fiu" and not jnp.issubdtype(rows.dtype, jnp.floating):
        raise TypeError(
            f"{caller}: {name} must hold integers or floats, but has dtype {rows.dtype}. "
            "Cast it with astype."
        )
    if rows.ndim == 0:
        raise ValueError(f"{caller}: {name} is a scalar, but needs a first axis of rows.")
    if isinstance(rows.shape[0], int) and rows.shape[0] > _MOST_ROWS:
        raise ValueError(f"{caller}: {name} has {rows.shape[0]} rows; the most is {_MOST_ROWS}.")
    return rows


def check_offsets(caller: str, offsets: Indices, rows: int) -> Array:
    """Return `offsets` as a vector of integers. Their values are checked unless they are traced."""
    offsets = _integer_vector(caller, "offsets", offsets)
    if offsets.shape[0] == 0:
        raise ValueError(f"{caller}: offsets is empty. A batch of no sequences has offsets [0].")
    if isinstance(offsets, jax.core.Tracer):
        return offsets
    known = np.asarray(offsets)
    if known[0] != 0:
        raise ValueError(
            f"{caller}: offsets must start at 0, but start at {known[0]}. "
            "If these are lengths, pass [0, *np.cumsum(lengths)]."
        )
    falls = known[1:] < known[:-1]
    if falls.any():
        at = int(falls.argmax())
        raise ValueError(
            f"{caller}: offsets must never fall, but offsets[{at}] is {known[at]} and "
            f"offsets[{at + 1}] is {known[at + 1]}. "
            "If these are lengths, pass [0, *np.cumsum(lengths)]."
        )
    if isinstance(rows, int) and known[-1] > rows:
        raise ValueError(f"{caller}: offsets end at {known[-1]}, but there are only {rows} rows.")
    return offsets


def check_lookup(caller: str, ids: Indices, offsets: Indices, words: int) -> tuple[Array, Array]:
    """Return `ids` and `offsets` as vectors. Ids in use must be in the table, unless traced."""
    ids = _integer_vector(caller, "ids", ids)
    offsets = check_offsets(caller, offsets, ids.shape[0])
    traced = isinstance(ids, jax.core.Tracer) or isinstance(offsets, jax.core.Tracer)
    if not traced and isinstance(words, int):
        live = np.asarray(ids)[: np.asarray(offsets)[-1]]
        outside = (live < 0) | (live >= words)
        if outside.any():
            at = int(outside.argmax())
            raise IndexError(f"{caller}: ids[{at}] is {live[at]}, but the table has {words} rows.")
    # With its x64 switch off, JAX would wrap NumPy's ids to 32 bits.
    return as_int32(ids) if isinstance(ids, np.ndarray) else ids, offsets


def _integer_vector(caller: str, name: str, indices: Indices) -> Array:
    if not isinstance(indices, jax.Array | np.ndarray):
        indices = np.asarray(indices, None if np.size(indices) else np.int32)
    if indices.dtype.kind not in "iu":
        raise TypeError(f"{caller}: {name} must be integers, but has dtype {indices.dtype}.")
    if indices.ndim != 1:
        raise ValueError(f"{caller}: {name} must have one axis, but has shape {indices.shape}.")
    return indices


def _check_integers_fit(caller: str, name: str, array: NDArray[Any]) -> None:
    if array.dtype.kind not in "iu" or array.size == 0:
        return
    limits = np.iinfo(jax.dtypes.canonicalize_dtype(array.dtype))
    if array.min() < limits.min or array.max() > limits.max:
        raise OverflowError(
            f"{caller}: {name} spans {array.min()} to {array.max()}, which JAX would wrap to "
            f"{limits.dtype}. Turn on jax_enable_x64 to keep 64 bits."
        )
