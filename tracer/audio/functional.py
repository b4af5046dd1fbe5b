"""Windows, mel filters and decibels. The tables are computed on the host, in float64."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
import scipy  # which loads `signal` only when it is used

from tracer.core.checks import check
from tracer.core.dtypes import DTypeLike
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.tensor.arithmetic import maximum
from tracer.tensor.creation import to_tensor

__traceable__ = True

__all__ = ["compute_fbank_matrix", "create_dct", "get_window", "power_to_db"]

# Slaney's mel scale is linear up to a knee, and logarithmic above it.
_KNEE_HZ, _KNEE_MEL = 1000.0, 15.0
_MELS_PER_LOG = 27 / math.log(6.4)


def get_window(
    window: str | tuple[Any, ...],
    win_length: int,
    fftbins: bool = True,
    dtype: DTypeLike = "float64",
) -> Tensor:
    """One of SciPy's windows, such as `"hann"` or `("gaussian", 7)`.

    With `fftbins` it is periodic, for spectra. Without, it is symmetric, for filters.
    """
    if not isinstance(window, str | tuple):
        raise TypeError(located(f"get_window takes a name or a tuple, not {window!r}."))
    length = operator.index(win_length)
    try:
        values = scipy.signal.get_window(window, length, bool(fftbins)) if length else []
    except (TypeError, ValueError) as error:
        raise ValueError(located(f"get_window({window!r}, {length}): {error}")) from None
    return to_tensor(values, dtype)


def _to_mel(hz: float, htk: bool) -> float:
    if htk:
        return 2595 * math.log10(1 + hz / 700)
    if hz < _KNEE_HZ:
        return hz / _KNEE_HZ * _KNEE_MEL
    return _KNEE_MEL + math.log(hz / _KNEE_HZ) * _MELS_PER_LOG


def _to_hz(mels: np.ndarray, htk: bool) -> np.ndarray:
    if htk:
        return np.asarray(700 * (10 ** (mels / 2595) - 1))
    above = np.exp((mels - _KNEE_MEL) / _MELS_PER_LOG)
    return np.asarray(_KNEE_HZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, above))


def compute_fbank_matrix(
    sr: int,
    n_fft: int,
    n_mels: int = 64,
    f_min: float = 0.0,
    f_max: float | None = None,
    htk: bool = False,
    norm: str | float | None = "slaney",
    dtype: DTypeLike = "float32",
) -> Tensor:
    """Triangular filters, `[n_mels, n_fft // 2 + 1]`, evenly spaced on Slaney's mel scale or HTK's.

    `norm="slaney"` gives each the same area, a number `p` a `p`-norm of 1, and None a peak of 1.
    """
    low, high = float(f_min), float(sr / 2 if f_max is None else f_max)
    if not 0 <= low < high or n_fft < 1 or n_mels < 1:
        found = f"{low}, {high}, {n_fft} and {n_mels}"
        wanted = "0 <= f_min < f_max, n_fft >= 1 and n_mels >= 1"
        raise ValueError(located(f"compute_fbank_matrix needs {wanted}, not {found}."))
    if isinstance(norm, str) and norm != "slaney":
        raise ValueError(located(f"A filter's norm is 'slaney', a number or None, not {norm!r}."))
    mels = np.linspace(_to_mel(low, htk), _to_mel(high, htk), operator.index(n_mels) + 2)
    corners = _to_hz(mels, htk)
    # As in Paddle, the last frequency is `sr / 2` even if `n_fft` is odd.
    hz = np.linspace(0, float(sr / 2), operator.index(n_fft) // 2 + 1)
    filters = np.stack([np.interp(hz, corners[i : i + 3], [0, 1, 0]) for i in range(n_mels)])
    if isinstance(norm, str):
        filters *= 2 / (corners[2:] - corners[:-2])[:, None]
    elif norm is not None:
        filters /= np.maximum(np.linalg.norm(filters, float(norm), -1, keepdims=True), 1e-12)
    return to_tensor(filters, dtype)


def create_dct(
    n_mfcc: int, n_mels: int, norm: str | None = "ortho", dtype: DTypeLike = "float32"
) -> Tensor:
    """The first columns of the cosine transform of type II: `[n_mels, n_mfcc]`."""
    if norm not in ("ortho", None) or not 0 < n_mfcc <= n_mels:
        found = f"{n_mfcc}, {n_mels} and {norm!r}"
        wanted = "0 < n_mfcc <= n_mels, and a norm of 'ortho' or None"
        raise ValueError(located(f"A cosine transform needs {wanted}, not {found}."))
    matrix = scipy.fft.dct(np.eye(operator.index(n_mels)), norm=norm)
    return to_tensor(matrix[:, : operator.index(n_mfcc)], dtype)


def power_to_db(
    spect: Tensor, ref_value: float = 1.0, amin: float = 1e-10, top_db: float | None = 80.0
) -> Tensor:
    """`10 * log10(spect / ref_value)`, where a power below `amin` counts as `amin`.

    No result is more than `top_db` below the largest one, which is that of the whole batch.
    """
    error = ValueError(located("power_to_db needs ref_value > 0, amin > 0 and top_db >= 0."))
    check((ref_value > 0) & (amin > 0) & (top_db is None or top_db >= 0), error)
    reference = 10 * math.log10(max(float(ref_value), float(amin)))
    decibels: Tensor = 10 * maximum(spect, amin).log10() - reference
    return decibels if top_db is None else maximum(decibels, decibels.max() - top_db)
