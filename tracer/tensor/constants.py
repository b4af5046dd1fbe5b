"""Constants, and the limits of dtypes."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from tracer.core.dtypes import DTypeLike, as_dtype
from tracer.tensor.declarations import public
from tracer.tensor.device import Place, check_place

inf = math.inf
nan = math.nan
pi = math.pi
e = math.e
newaxis = None
dtype = np.dtype


class FloatLimits(NamedTuple):
    min: float
    max: float
    eps: float
    resolution: float
    smallest_normal: float
    tiny: float
    bits: int
    dtype: str


class IntegerLimits(NamedTuple):
    min: int
    max: int
    bits: int
    dtype: str


@public()
def finfo(dtype: DTypeLike) -> FloatLimits:
    """The limits of a float dtype, or of a complex one's parts, as Python numbers."""
    stored = as_dtype(dtype)
    known = jnp.finfo(stored)  # type: ignore[no-untyped-call]
    low, high, eps, tiny = map(float, (known.min, known.max, known.eps, known.tiny))
    return FloatLimits(low, high, eps, 10.0**-known.precision, tiny, tiny, known.bits, stored.name)


@public()
def iinfo(dtype: DTypeLike) -> IntegerLimits:
    """The limits of an integer dtype."""
    known = np.iinfo(as_dtype(dtype))
    return IntegerLimits(known.min, known.max, known.bits, known.dtype.name)


@public()
def in_dynamic_mode() -> bool:
    """True, under `to_static` too: a function behaves the same with and without it."""
    return True


@public()
def disable_static(place: Place | str | None = None) -> None:
    """Nothing to switch off: there is no global static mode. `place` must be the device in use."""
    check_place(place)
