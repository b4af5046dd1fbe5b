"""Functions on tensors, by topic. Importing this package installs Tensor's methods."""

from tracer.tensor import methods as methods
from tracer.tensor import ragged_methods as ragged_methods
