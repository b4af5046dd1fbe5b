"""Datasets, and the loader that turns them into batches."""

from tracer.io._datasets import Dataset, IterableDataset, Subset, TensorDataset, random_split
from tracer.io._loader import BatchSampler, DataLoader

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]
