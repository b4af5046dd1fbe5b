"""Runs a new file in ONNX Runtime, on inputs that are made up, and compares it with the model."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import re
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import helper

from tracer.core.random import get_rng_state, set_rng_state
from tracer.core.tensor import Tensor, from_host
from tracer.ir.sizes import evaluate_size, names_in
from tracer.ir.types import TensorType
from tracer.onnx.graph import Graph, stored_array, stored_type
from tracer.onnx.interface import leaves
from tracer.onnx.source import Input, SavedModel
from tracer.ragged import Ragged
from tracer.storage.tensor_file import host_array

Array = NDArray[Any]

MOST_SECONDS = 30.0  # for a run with a `while`, which may never end on values that are made up
_COMPARISONS = 2
_SIZES = (3, 8, 32, 64, 256, 1)  # of an axis that is not the first, tried in turn
# Few integers are valid as ids, lengths and masks alike. A loop is likelier to end if none is 0.
_INTEGERS = ((1, 2), (1, 1), (0, 0))
_SEED = 5
_TOLERANCES = {16: 5e-2, 32: 2e-3, 64: 1e-8}  # of a result's largest entry, by the bits of a float
_DIFFERS = "The ONNX file does not compute what {} does, so it was not written. "


def compare(saved: SavedModel, graph: Graph, path: Path) -> None:
    """Raise RuntimeError if the two differ. Warn if the model takes none of the inputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # a failed check is not news here
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors have no base of their own
        raise RuntimeError(
            f"ONNX Runtime cannot load the export of {saved.name}, so it was not written: {error}\n"
            "Try another opset_version. If it is for another runtime, pass verify=False."
        ) from None
    compared, refused = 0, []
    may_not_end = any(op.type == "while" for op in saved.program.walk())
    for sizes in _sizes(saved):
        for integers in _INTEGERS:
            arrays = [_made_up(item, sizes, integers) for item in saved.inputs]
            try:
                with _limited(MOST_SECONDS if may_not_end else None) as limit:
                    found = _run_file(session, graph, list(itertools.chain(*arrays)), limit)
            except TimeoutError:
                return _warn(f"A loop in {saved.name} did not end on values that were made up")
            except Exception as error:
                refused.append((arrays, error))
                continue
            if fault := _difference(saved, graph, arrays, found):
                raise RuntimeError(
                    f"{_DIFFERS.format(saved.name)}On {_shown(saved, arrays)}, {fault}. If "
                    "rounding decides that, as in a tie for an argmax, pass verify=False."
                )
            compared += 1
            break
        if compared == _COMPARISONS:
            return
    if not compared:
        _require_errors(saved, refused)
        _warn(f"{saved.name} refuses all the inputs that were made up for it")


def _warn(cause: str) -> None:
    message = f"{cause}, so the ONNX file was not compared with it. Try the file on real data."
    warnings.warn(message, stacklevel=4)


@contextlib.contextmanager
def _limited(seconds: float | None) -> Iterator[Any]:
    """Options for a run, which becomes a TimeoutError if it takes longer."""
    options = onnxruntime.RunOptions()
    timer = threading.Timer(seconds or 0, setattr, (options, "terminate", seconds is not None))
    timer.start()
    try:
        yield options
    except Exception:
        if options.terminate:
            raise TimeoutError from None
        raise
    finally:
        timer.cancel()


def _require_errors(saved: SavedModel, refused: list[tuple[list[list[Array]], Exception]]) -> None:
    """The file failed on every input. That is right only if the model does too."""
    for arrays, error in refused:
        try:
            _run_model(saved, arrays)
        except Exception:
            continue
        cause = f"On {_shown(saved, arrays)}, ONNX Runtime fails: {error}"
        raise RuntimeError(_DIFFERS.format(saved.name) + cause)


def _sizes(saved: SavedModel) -> Iterator[dict[str, int]]:
    """Values for the free sizes, small ones first. With none, the values alone differ."""
    names = names_in(str([kind.shape for item in saved.inputs for kind in item.types]))
    batches = set(names_in(str([item.types[-1].shape[:1] for item in saved.inputs])))
    limits = [int(n) for fact in saved.facts for n in re.findall(r"\b\d+", str(fact.size))]

    def holds(sizes: Mapping[str, int]) -> bool:
        return all(x.holds(sizes) for x in saved.facts if set(names_in(x.size)) <= sizes.keys())

    for turn, size in enumerate(_SIZES):
        sizes: dict[str, int] = {}
        for i, name in enumerate(names):
            wanted = size + i if size < 8 else size
            if name in batches and (turn < 2 or len(batches) < len(names)):
                wanted = 2 + turn % 2
            tries = [
                *range(wanted, wanted + 64),
                *[n + step for n in limits for step in (-turn, turn)],
                *_SIZES,
            ]
            sizes[name] = next((n for n in tries if n > 0 and holds(sizes | {name: n})), wanted)
        yield sizes | {"": turn}


def _made_up(item: Input, sizes: Mapping[str, int], integers: tuple[int, int]) -> list[Array]:
    rng = np.random.default_rng([*sizes.values(), *item.name.encode()])

    def shape_of(kind: TensorType) -> list[int]:
        return [evaluate_size(str(dim), sizes) for dim in kind.shape]

    kind, *levels = item.types
    values: Array
    if kind.inexact:
        values = rng.uniform(0.1, 0.9, shape_of(kind))
    else:
        low, high = (0, 1) if kind.dtype == bool else integers
        values = rng.integers(low, high + 1, shape_of(kind))
    arrays: list[Array] = []
    count = len(values) if levels else 0
    for (length,) in map(shape_of, reversed(levels)):
        arrays.insert(0, (np.arange(length) * count // (length - 1)).astype(np.int32))
        count = length - 1
    return [np.asarray(values).astype(kind.dtype), *arrays]


def _run_file(session: Any, graph: Graph, arrays: Sequence[Array], options: Any) -> list[Array]:
    """By way of bytes, since ONNX Runtime takes and gives no NumPy array of bfloat16."""
    stored = [np.array(stored_array(x), order="C") for x in (*arrays, np.array(_SEED, np.int64))]
    feeds = {
        wire.name: onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
            x, helper.np_dtype_to_tensor_dtype(x.dtype)
        )
        for wire, x in zip(graph.inputs, stored)
    }
    found = []
    for wire, value in zip(graph.outputs, session.run_with_ort_values(None, feeds, options)):
        array = np.empty(value.shape(), stored_type(wire.dtype, ())[0])
        if array.size:
            ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
        found.append(array)
    return found


@contextlib.contextmanager
def _seeded() -> Iterator[None]:
    """The random state that the file makes of `_SEED`, for a while."""
    before = get_rng_state()
    set_rng_state(before | {"device": [_SEED, 0, 0]})
    try:
        yield
    finally:
        set_rng_state(before)


def _run_model(saved: SavedModel, arrays: Sequence[Sequence[Array]]) -> list[Array]:
    def argument(rows: Array, *levels: Array) -> Any:
        value: Any = from_host(rows.copy())
        for offsets in reversed(levels):
            value = Ragged.from_offsets(value, offsets)
        return value

    def parts(leaf: Any) -> list[Array]:
        if isinstance(leaf, Ragged):
            return [*parts(leaf.values), *map(np.array, leaf.lod)]
        return [stored_array(np.asarray(host_array(leaf) if isinstance(leaf, Tensor) else leaf))]

    with _seeded():
        result = saved([argument(*each) for each in arrays])
    return [array for _, leaf in leaves(result) for array in parts(leaf)]


def _difference(
    saved: SavedModel, graph: Graph, arrays: Sequence[Sequence[Array]], found: list[Array]
) -> str | None:
    try:
        expected = _run_model(saved, arrays)
    except Exception as error:
        return f"the file gives an answer, and the model raises {error!r}"
    if len(found) != len(expected):
        return f"the file has {len(found)} outputs, and the model {len(expected)}"
    floats = [x.dtype for op in saved.program.walk() for x in op.outputs if x.type.inexact]
    tolerance = _TOLERANCES[
        max(16, min([64, *[8 * stored_type(x, ())[0].itemsize for x in floats]]))
    ]
    for wire, ours, theirs in zip(graph.outputs, found, expected):
        if ours.shape != theirs.shape:
            return f"{wire.name} has the shape {list(ours.shape)}, not {list(theirs.shape)}"
        same = ours == theirs
        if jnp.issubdtype(ours.dtype, jnp.floating):
            ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0.01)
            same = np.isclose(ours, theirs, 0, tolerance * scale, equal_nan=True)
        if not same.all():
            return f"{wire.name} has {ours[~same][0]} where the model has {theirs[~same][0]}"
    return None


def _shown(saved: SavedModel, arrays: Sequence[Sequence[Array]]) -> str:
    shapes = [f"{item.name} {list(x[0].shape)}" for item, x in zip(saved.inputs, arrays)]
    return ", ".join(shapes) or "no input"
