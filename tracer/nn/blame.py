"""Says which sublayer an error came from, as the error passes each layer on its way out."""

from __future__ import annotations

from typing import Any, NamedTuple

from tracer.core.errors import hide_library_frames, is_raised_by_library


class _Origin(NamedTuple):
    """Plain data, since an error may be pickled."""

    message: str  # as it was raised
    culprit: str  # the innermost layer
    path: str  # to it, from the layer whose id is `outermost`
    outermost: int


def blame(layer: Any, error: Exception) -> None:
    """Put the sublayer's path in the message of an error of tracer's, and tidy any traceback."""
    origin: _Origin | None = vars(error).get("_layer_origin")
    if origin is not None:
        below = (name for name, child in layer.named_sublayers() if id(child) == origin.outermost)
        if (name := next(below, None)) is not None:
            path = f"{name}.{origin.path}" if origin.path else name
            vars(error)["_layer_origin"] = origin._replace(path=path, outermost=id(layer))
            place = f"{type(layer).__name__}.{path}"
            error.args = (f"{origin.message}\nThe sublayer is {place}: {origin.culprit}",)
    elif is_raised_by_library(error) and error.args == (str(error),):
        vars(error)["_layer_origin"] = _Origin(str(error), _described(layer), "", id(layer))
    hide_library_frames(error)


def _described(layer: Any) -> str:
    try:
        return f"{type(layer).__name__}({layer.extra_repr()})"
    except Exception:  # the first error is the one to show
        return type(layer).__name__
