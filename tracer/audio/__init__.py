"""Features of sound, as layers and as functions."""

from tracer.audio import features, functional

__all__ = ["features", "functional"]
