"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from tracer import fft
from tracer.core.checks import check
from tracer.core.dtypes import DTypeLike
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.tensor.arguments import integer, keywords, op
from tracer.tensor.creation import ones
from tracer.tensor.declarations import method
from tracer.tensor.frames import overlap_add, unfold

__traceable__ = True

__all__ = ["istft", "stft"]

_LEAST_COVER = 1e-11  # of a sample by the squared windows, if it is to be recovered


@op("pad_signal", sizes=("widths",), complex=True)
def _pad(x: jax.Array, fill: jax.Array | None, *, widths: tuple[int, int]) -> jax.Array:
    """The last axis, extended with `fill` or else by reflection. A negative width cuts it."""
    if fill is not None:
        return jax.lax.pad(x, fill.astype(x.dtype), [(0, 0, 0)] * (x.ndim - 1) + [(*widths, 0)])
    (before, after), size = widths, x.shape[-1]
    if size <= before or size <= after:
        raise ValueError(f"{size} samples are too few to reflect {before}. Use 'constant' padding.")
    start = jax.lax.slice_in_dim(x, 1, before + 1, axis=-1)
    end = jax.lax.slice_in_dim(x, size - after - 1, size - 1, axis=-1)
    return jnp.concatenate([jnp.flip(start, -1), x, jnp.flip(end, -1)], -1)


def _framing(
    title: str,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
    dtype: DTypeLike,
) -> tuple[int, Tensor]:
    """The hop, and the window in the middle of `n_fft` points."""
    hop = n_fft // 4 if hop_length is None else integer(hop_length)
    width = n_fft if win_length is None else integer(win_length)
    if hop < 1 or not 0 < width <= n_fft:
        found = f"hop_length is {hop}, win_length {width} and n_fft {n_fft}"
        wanted = "hop_length >= 1 and 0 < win_length <= n_fft"
        raise ValueError(located(f"{title} needs {wanted}, but {found}."))
    if window is None:
        window = ones([width], dtype)
    elif window.shape != [width]:
        raise ValueError(located(f"{title}: win_length is {width}, but window is {window.shape}."))
    spare = n_fft - width
    return hop, _pad(window, 0, widths=(spare // 2, spare - spare // 2)) if spare else window


@method(Tensor)
@keywords
def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """The spectra of windowed frames: `[..., samples]` gives `[..., frequencies, frames]`.

    `hop_length` defaults to `n_fft // 4`. With `center`, frame `t` is centred on sample
    `t * hop_length`, and both ends are padded: by "reflect", or with "constant" by zeros.
    `onesided`, the default for real signals, keeps `n_fft // 2 + 1` frequencies.
    """
    if not isinstance(x, Tensor):
        way_out = "For a Ragged, pass its to_padded()."
        raise TypeError(located(f"stft takes a Tensor, not a {type(x).__name__}. {way_out}"))
    if not x.ndim or pad_mode not in ("reflect", "constant"):
        found = f"{x.shape} and {pad_mode!r}"
        raise ValueError(located(f"stft needs samples, and 'reflect' or 'constant', not {found}."))
    n_fft = integer(n_fft)
    hop, window = _framing("stft", n_fft, hop_length, win_length, window, x.dtype)
    is_real = "c" not in (x.dtype.kind, window.dtype.kind)
    if onesided and not is_real:
        raise ValueError(located("stft: a complex signal or window needs onesided=False."))
    if center:
        x = _pad(x, None if pad_mode == "reflect" else 0, widths=(n_fft // 2, n_fft // 2))
    transform = fft.rfft if is_real and (onesided is None or onesided) else fft.fft
    spectra = transform(unfold(x, -1, n_fft, hop) * window, norm=_norm(normalized))
    return spectra.transpose(-2, -1)


def _norm(normalized: bool) -> str:
    return "ortho" if normalized else "backward"


@method(Tensor)
@keywords
def istft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
    name: str | None = None,
) -> Tensor:
    """The signal whose `stft`, with the same arguments, is nearest to `x`.

    `length` cuts it, or extends it with zeros. The windows must cover every sample.
    """
    n_fft = integer(n_fft)
    bins = n_fft // 2 + 1 if onesided else n_fft
    if x.dtype.kind != "c" or x.ndim < 2 or x.shape[-2] != bins:
        found = f"{x.dtype} {x.shape}"
        raise ValueError(located(f"istft needs complex [..., {bins}, frames], not {found}."))
    real = "float64" if x.dtype == "complex128" else "float32"
    hop, window = _framing("istft", n_fft, hop_length, win_length, window, real)
    if onesided if return_complex else window.dtype.kind == "c":
        wanted = "onesided=False" if return_complex else "a real window"
        raise ValueError(located(f"istft: return_complex={return_complex} needs {wanted}."))
    transform = fft.ifft if return_complex else fft.irfft
    frames = transform(x.transpose(-2, -1), n_fft, norm=_norm(normalized))
    total = overlap_add(frames * window.conj(), step=hop)
    cover = overlap_add(window.abs().square().expand(frames.shape[-2:]), step=hop)
    margin = n_fft // 2 if center else 0
    widths = -margin, -margin if length is None else integer(length) + margin - total.shape[-1]
    total, cover = _pad(total, 0, widths=widths), _pad(cover, 1, widths=widths)
    message = "istft: the windows leave a sample uncovered. Use a shorter hop_length, or center."
    check((cover > _LEAST_COVER).all(), ValueError(located(message)))
    result: Tensor = total / cover
    return result
