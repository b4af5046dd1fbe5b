"""The rules for ops that ONNX has, so that a runtime finds its own kernels for them.

A rule has the signature of the op's kernel, and the kernel has already accepted its operands. It
returns None for a case that ONNX's op does not cover, which then goes by the kernel's primitives.
"""

from tracer.onnx.ops import attention, control, images, layers, recurrent  # noqa: F401
