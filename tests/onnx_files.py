"""Exports a model, and runs the file in ONNX Runtime as a user with no tracer would."""

import numpy as np
import onnx
import onnxruntime

import tracer
from tracer import Ragged


class Failed(Exception):
    """ONNX Runtime stopped."""


def flat(item):
    """The arrays that stand for an argument or a result."""
    if isinstance(item, dict):
        item = list(item.values())
    if isinstance(item, list | tuple):
        return [array for part in item for array in flat(part)]
    if isinstance(item, Ragged):
        return [*flat(item.values), *[np.array(level, "int32") for level in item.lod]]
    if item is None or isinstance(item, str):
        return []
    array = item.numpy() if isinstance(item, tracer.Tensor) else np.asarray(item)
    return [np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array]


class File:
    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        self.path, self.session = path, onnxruntime.InferenceSession(path, options)
        self.inputs = [x.name for x in self.session.get_inputs()]

    def __call__(self, *arguments):
        try:
            return self.session.run(None, dict(zip(self.inputs, flat(arguments), strict=True)))
        except Exception as error:
            raise Failed(str(error)) from None

    def ops(self, graph=None):
        """The type of each node, those of nested graphs included."""
        graph = graph or onnx.load(self.path).graph
        inner = [x.g for node in graph.node for x in node.attribute if x.HasField("g")]
        return [node.op_type for node in graph.node] + [x for g in inner for x in self.ops(g)]


def exported(model, folder, spec, **options):
    """The export's own comparison is off, so that the test's is the only one."""
    tracer.onnx.export(model, folder / "model", spec, **{"verify": False} | options)
    return File(folder / "model.onnx")


def assert_same(found, expected, tolerance=2e-5):
    """`tolerance` is for float32, relative to a result's largest entry."""
    for ours, theirs in zip(found, flat(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs)
            continue
        relative = {2: 1e-2, 4: tolerance, 8: tolerance**2}[ours.itemsize]
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, 0, relative * scale)


def check(model, file, *arguments, tolerance=2e-5):
    """The file gives what the model gives, for these arrays and Raggeds."""
    given = [tracer.to_tensor(x) if isinstance(x, np.ndarray) else x for x in arguments]
    with tracer.no_grad():
        assert_same(file(*arguments), model(*given), tolerance)
