"""Displays for notebooks. Importing this package gives them to the classes below it."""

from tracer.core.tensor import Tensor
from tracer.jit.history import Explanation
from tracer.nn.layer import Layer
from tracer.ragged import Ragged
from tracer.runtime.program import Program
from tracer.viz.arrays import ragged_html, tensor_html
from tracer.viz.explanation import explanation_html
from tracer.viz.layers import layer_html, summary
from tracer.viz.program import ProgramMethods

__all__ = ["summary"]

for _owner, _display in (
    (Tensor, tensor_html),
    (Ragged, ragged_html),
    (Layer, layer_html),
    (Explanation, explanation_html),
):
    _owner._repr_html_ = _display  # type: ignore[union-attr]

for _name, _method in vars(ProgramMethods).items():
    if not _name.startswith("__"):
        setattr(Program, _name, _method)
