"""The four batches of sequences that pooling is timed on."""

from dataclasses import dataclass

import numpy as np

WORKLOADS = ("text", "recsys", "long", "skewed")
VOCABULARY = 30_000


@dataclass
class Batch:
    values: np.ndarray  # the rows, or the table if there are ids
    ids: np.ndarray | None
    offsets: np.ndarray
    cotangent: np.ndarray

    @property
    def sequences(self) -> int:
        return len(self.offsets) - 1

    @property
    def segment_ids(self) -> np.ndarray:
        return np.repeat(np.arange(self.sequences, dtype="int32"), np.diff(self.offsets))


def draw_lengths(workload: str, scale: int = 1) -> tuple[np.ndarray, int]:
    """The lengths and the width of a workload with `scale` times its sequences."""
    rng = np.random.default_rng(0)
    if workload == "text":
        return rng.integers(1, 129, 256 * scale), 128
    if workload == "recsys":
        return rng.poisson(5, 16_384 * scale), 16
    if workload == "long":
        return rng.integers(1_000, 8_001, 32 * scale), 256
    lengths = np.minimum(rng.zipf(1.7, 200_000 * scale), 20_000)
    return lengths[: np.searchsorted(np.cumsum(lengths), 200_000 * scale) + 1], 64


def make_batch(lengths: np.ndarray, width: int, lookup: bool = False) -> Batch:
    rng = np.random.default_rng(1)
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype("int32")
    ids = rng.integers(0, VOCABULARY, offsets[-1], dtype="int32") if lookup else None
    values = rng.standard_normal((VOCABULARY if lookup else offsets[-1], width), dtype="float32")
    return Batch(values, ids, offsets, rng.standard_normal((len(lengths), width), dtype="float32"))
