"""A Graph as a file, through the `onnx` package."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from tracer.onnx.graph import Graph, Node, Wire, stored_type
from tracer.sizes.extents import Dim

MOST_INSIDE = 2**31 - 2**26  # bytes of weights. Protobuf stops at 2 GB, and nodes need room too
_LEAST_OUTSIDE = 1024  # bytes. Shape inference reads small constants, and only from inside
_ALIGNMENT = 1 << 16  # at which every system can map a file

NEWEST_OPSET = onnx.defs.onnx_opset_version()


def write(graph: Graph, title: str, path: Path, name: str) -> Path | None:
    """Write and check a file that will be called `name`. The result is its weights' file, if any.

    That has a digest in its name, so that no reader can pair it with another export's graph.
    """
    arrays = graph.model.arrays
    opsets = [helper.make_opsetid("", graph.model.opset)]
    model = helper.make_model(
        _graph(graph, title, is_outermost=True),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="tracer",
    )
    outside = {}
    if sum(x.nbytes for x in arrays.values()) > MOST_INSIDE:
        outside = {key: x for key, x in arrays.items() if x.nbytes >= _LEAST_OUTSIDE}
    for key in arrays:
        if key not in outside:
            model.graph.initializer.append(numpy_helper.from_array(arrays[key], key))
    data = _write_outside(model, outside, path.with_name(name)) if outside else None
    path.write_bytes(model.SerializeToString())
    onnx.checker.check_model(path, full_check=True)
    return data


def _write_outside(model: onnx.ModelProto, arrays: dict[str, NDArray[Any]], path: Path) -> Path:
    digest, offsets, scratch = hashlib.sha256(), [], path.with_name("weights")
    with scratch.open("wb") as file:
        for array in arrays.values():
            offsets.append(file.seek(-file.tell() % _ALIGNMENT, 1))
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            digest.update(f"{offsets[-1]}:".encode())
            digest.update(data)
            file.write(data)
    named = scratch.rename(f"{path}.{digest.hexdigest()[:16]}.data")
    for (key, array), offset in zip(arrays.items(), offsets):
        tensor = model.graph.initializer.add(name=key, dims=array.shape)
        tensor.data_type, tensor.data_location = _code(array.dtype), onnx.TensorProto.EXTERNAL
        for field, value in (
            ("location", named.name),
            ("offset", offset),
            ("length", array.nbytes),
        ):
            tensor.external_data.add(key=field, value=str(value))
    return named


def _code(dtype: np.dtype[Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def _graph(graph: Graph, title: str, is_outermost: bool = False) -> onnx.GraphProto:
    inputs, outputs = (
        [_described(x, is_outermost) for x in wires] for wires in (graph.inputs, graph.outputs)
    )
    return helper.make_graph(list(map(_node, graph.nodes)), title, inputs, outputs)


def _node(node: Node) -> onnx.NodeProto:
    def attribute(key: str, item: Any) -> Any:
        if isinstance(item, Graph):
            return _graph(item, f"{node.name}/{key}")
        return _code(item) if isinstance(item, np.dtype) else item

    attrs = {key: attribute(key, item) for key, item in node.attrs.items()}
    return helper.make_node(node.op, node.inputs, node.outputs, node.name, **attrs)


def _described(wire: Wire, named: bool) -> onnx.ValueInfoProto:
    """Runtimes share memory between sizes of one name, and in a loop a size may change."""

    def size(dim: Dim) -> int | str | None:
        return int(dim) if isinstance(dim, int | np.integer) else str(dim) if named else None

    dtype, shape = stored_type(wire.dtype, wire.shape)
    if wire.is_sequence:
        return helper.make_tensor_sequence_value_info(wire.name, _code(dtype), None)
    return helper.make_tensor_value_info(wire.name, _code(dtype), list(map(size, shape)))
