"""Datasets, and the loader that turns them into batches."""

from tracer.io.datasets import Dataset, IterableDataset, Subset, TensorDataset, random_split
from tracer.io.loader import DataLoader, get_worker_info
from tracer.io.samplers import BatchSampler, RandomSampler, Sampler, SequenceSampler

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequenceSampler",
    "Subset",
    "TensorDataset",
    "get_worker_info",
    "random_split",
]
