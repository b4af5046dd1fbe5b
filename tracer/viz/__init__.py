"""Displays for notebooks. Importing this package gives them to the classes below it."""

from tracer.core.tensor import Tensor
from tracer.jit.history import Explanation
from tracer.nn.layer import Layer
from tracer.ragged import Ragged
from tracer.runtime.program import Program
from tracer.viz.arrays import ragged_html, tensor_html
from tracer.viz.explanation import explanation_html
from tracer.viz.flops import flops
from tracer.viz.layers import layer_html, summary
from tracer.viz.picture import picture_of
from tracer.viz.program import program_html

__all__ = ["flops", "summary"]

for _owner, _display in (
    (Tensor, tensor_html),
    (Ragged, ragged_html),
    (Layer, layer_html),
    (Program, program_html),
    (Explanation, explanation_html),
):
    _owner._repr_html_ = _display  # type: ignore[union-attr]

Program._draw = picture_of
