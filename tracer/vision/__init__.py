"""Pictures: data sets, transforms, classifiers, and the ops of detectors."""

from tracer.vision import datasets, models, ops, transforms

__all__ = ["datasets", "models", "ops", "transforms"]
