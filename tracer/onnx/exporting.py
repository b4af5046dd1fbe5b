"""`onnx.export`."""

from __future__ import annotations

import contextlib
import glob
import importlib
import importlib.util
import linecache
import os
from pathlib import Path
from typing import Any

from tracer.core.modes import require_python
from tracer.ir.block import Source
from tracer.jit.errors import CaptureError
from tracer.jit.saving.loading import file_name
from tracer.onnx.source import SavedModel
from tracer.storage.atomic import replacing
from tracer.storage.tensor_file import FilePath

OLDEST_OPSET = 18  # the first with bitwise ops, and with scatters that take a maximum


def export(
    layer: Any,
    path: FilePath,
    input_spec: Any = None,
    opset_version: int = 20,
    *,
    verify: bool = True,
) -> None:
    """Write a layer in eval mode, or a function, with its weights, to `path + ".onnx"`.

    It takes what `jit.save` takes. Sizes that are None stay free, and branches and loops stay what
    they are. With `verify`, if ONNX Runtime is installed, the file and the model run on two made-up
    inputs, and a difference raises RuntimeError. What ONNX cannot express raises CaptureError.
    After any error, nothing has been written.
    """
    require_python("a file is saved")
    name = file_name(path, ".onnx")
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("onnx.export needs the onnx package: pip install 'jax-tracer[onnx]'")
    # Only here, since the packages are optional, and the rules would slow down `import tracer`.
    from tracer.onnx import interface, nodes, writing

    if type(opset_version) is not int or not OLDEST_OPSET <= opset_version <= writing.NEWEST_OPSET:
        raise ValueError(
            f"opset_version must be from {OLDEST_OPSET} to {writing.NEWEST_OPSET}, not "
            f"{opset_version!r}. Leave it out, unless your runtime needs a certain one."
        )
    saved = SavedModel(layer, input_spec)
    try:
        graph = interface.build(saved, opset_version)
    except nodes.Refused as error:
        source = error.op.source if error.op else None
        raise _refusal(saved, error.reason, source, error.remedy) from None
    target = Path(os.path.realpath(name))
    with replacing(name) as scratch:
        weights = writing.write(graph, saved.name, scratch, target.name)
        if verify and importlib.util.find_spec("onnxruntime") is not None:
            from tracer.onnx import comparison

            comparison.compare(saved, graph, scratch)
        if weights is not None:
            with replacing(target.with_name(weights.name)) as place:
                weights.replace(place)
    for old in target.parent.glob(f"{glob.escape(target.name)}.{'[0-9a-f]' * 16}.data"):
        if weights is None or old.name != weights.name:
            with contextlib.suppress(OSError):
                old.unlink()


def _refusal(saved: SavedModel, reason: str, source: Source | None, remedy: str) -> CaptureError:
    lines = [f"{saved.name} cannot be exported to ONNX: {reason}."]
    if source is not None:
        lines += [f"  at {source}", f"    {linecache.getline(*source).strip()}".rstrip()]
    return CaptureError("\n".join([*filter(None, lines), remedy]))
