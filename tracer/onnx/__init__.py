"""Writes a model as an ONNX file, for runtimes that have no Python."""

from tracer.onnx.exporting import export

__all__ = ["export"]
