"""Datasets, and the loader that turns them into batches."""

from tracer.io.datasets import Dataset, IterableDataset, Subset, TensorDataset, random_split
from tracer.io.loader import DataLoader
from tracer.io.samplers import (
    BatchSampler,
    DistributedBatchSampler,
    LengthBatchSampler,
    RandomSampler,
    Sampler,
    SequenceSampler,
)
from tracer.io.workers import get_worker_info

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "DistributedBatchSampler",
    "IterableDataset",
    "LengthBatchSampler",
    "RandomSampler",
    "Sampler",
    "SequenceSampler",
    "Subset",
    "TensorDataset",
    "get_worker_info",
    "random_split",
]
