"""Layers from waveforms, `[..., samples]`, to features, `[..., features, frames]`."""

from __future__ import annotations

from typing import Any, TypeAlias

from tracer.audio.functional import compute_fbank_matrix, create_dct, get_window, power_to_db
from tracer.core.dtypes import DTypeLike
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.nn.layer import Layer
from tracer.signal import stft
from tracer.tensor.products import matmul

__all__ = ["MFCC", "LogMelSpectrogram", "MelSpectrogram", "Spectrogram"]

Window: TypeAlias = str | tuple[Any, ...]


class Spectrogram(Layer):
    """`abs(stft(x)) ** power`, with a window from `get_window`."""

    fft_window: Tensor

    def __init__(
        self,
        n_fft: int = 512,
        hop_length: int | None = 512,
        win_length: int | None = None,
        window: Window = "hann",
        power: float = 1.0,
        center: bool = True,
        pad_mode: str = "reflect",
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        if not power > 0:
            raise ValueError(located(f"A spectrogram's power must be above 0, not {power}."))
        self.power = power
        width = n_fft if win_length is None else win_length
        self._framing, self._padding = (n_fft, hop_length, width), (center, pad_mode)
        self.register_buffer("fft_window", get_window(window, width, True, dtype))

    def forward(self, x: Tensor) -> Tensor:
        return stft(x, *self._framing, self.fft_window, *self._padding).abs().pow(self.power)


class MelSpectrogram(Layer):
    """A `Spectrogram` through the filters of `compute_fbank_matrix`. It computes in `dtype`."""

    fbank_matrix: Tensor

    def __init__(
        self,
        sr: int = 22050,
        n_fft: int = 2048,
        hop_length: int | None = 512,
        win_length: int | None = None,
        window: Window = "hann",
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
        n_mels: int = 64,
        f_min: float = 50.0,
        f_max: float | None = None,
        htk: bool = False,
        norm: str | float | None = "slaney",
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        framing = n_fft, hop_length, win_length, window
        self._spectrogram = Spectrogram(*framing, power, center, pad_mode, dtype)
        self.n_mels, self.f_min, self.f_max, self.htk, self.norm = n_mels, f_min, f_max, htk, norm
        filters = compute_fbank_matrix(sr, n_fft, n_mels, f_min, f_max, htk, norm, dtype)
        self.register_buffer("fbank_matrix", filters)

    def forward(self, x: Tensor) -> Tensor:
        return matmul(self.fbank_matrix, self._spectrogram(x.astype(self.fbank_matrix.dtype)))


class LogMelSpectrogram(Layer):
    """A `MelSpectrogram` in decibels; see `power_to_db`."""

    def __init__(
        self,
        sr: int = 22050,
        n_fft: int = 512,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Window = "hann",
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
        n_mels: int = 64,
        f_min: float = 50.0,
        f_max: float | None = None,
        htk: bool = False,
        norm: str | float | None = "slaney",
        ref_value: float = 1.0,
        amin: float = 1e-10,
        top_db: float | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        spectrum = n_fft, hop_length, win_length, window, power, center, pad_mode
        self._melspectrogram = MelSpectrogram(sr, *spectrum, n_mels, f_min, f_max, htk, norm, dtype)
        self.ref_value, self.amin, self.top_db = ref_value, amin, top_db

    def forward(self, x: Tensor) -> Tensor:
        return power_to_db(self._melspectrogram(x), self.ref_value, self.amin, self.top_db)


class MFCC(Layer):
    """Mel-frequency cepstral coefficients: the cosine transform of a `LogMelSpectrogram`."""

    dct_matrix: Tensor

    def __init__(
        self,
        sr: int = 22050,
        n_mfcc: int = 40,
        n_fft: int = 512,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Window = "hann",
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
        n_mels: int = 64,
        f_min: float = 50.0,
        f_max: float | None = None,
        htk: bool = False,
        norm: str | float | None = "slaney",
        ref_value: float = 1.0,
        amin: float = 1e-10,
        top_db: float | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        spectrum = n_fft, hop_length, win_length, window, power, center, pad_mode
        filters, decibels = (n_mels, f_min, f_max, htk, norm), (ref_value, amin, top_db)
        self._log_melspectrogram = LogMelSpectrogram(sr, *spectrum, *filters, *decibels, dtype)
        self.register_buffer("dct_matrix", create_dct(n_mfcc, n_mels, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        return matmul(self.dct_matrix, self._log_melspectrogram(x), transpose_x=True)
