"""Matrix products, and their precision."""

from tracer_ops.matrix.layer_norm import live_layer_norm
from tracer_ops.matrix.live import live_linear
from tracer_ops.matrix.precision import Precision, default_precision
from tracer_ops.matrix.product import multiply

__all__ = ["Precision", "default_precision", "live_layer_norm", "live_linear", "multiply"]
