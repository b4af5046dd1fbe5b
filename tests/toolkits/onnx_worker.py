"""Exports models in a process of its own, in which `paddle` is tracer.

    python onnx_worker.py FOLDER NAME ...

For each it leaves the outputs of the file and of the model, or why there are none.
"""

import pickle
import sys
import tempfile
import traceback
from pathlib import Path

import jax
import numpy as np
import wheels

sys.path.append(str(Path(__file__).parents[1]))

import onnx_files

import tracer
from tracer.static import InputSpec


def each_tensor(function, item):
    if isinstance(item, dict):
        return {key: each_tensor(function, x) for key, x in item.items()}
    if isinstance(item, list | tuple):
        return type(item)(each_tensor(function, x) for x in item)
    return function(item) if isinstance(item, tracer.Tensor) else item


def both_outputs(model, inputs, folder):
    """With a free batch if `jit.save` takes one, and then on a batch that is twice as large."""
    import measure

    measure.set_weights(model, measure.describe_weights(model))
    model.eval()(*inputs)  # some fill a cache
    batch = measure.tensors_in(inputs)[0].shape[:1]

    def free(x):
        return InputSpec([None, *x.shape[1:]], x.dtype) if x.shape[:1] == batch else x

    def doubled(x):
        return tracer.concat([x, x]) if x.shape[:1] == batch else x

    for spec, given in [
        (each_tensor(free, inputs), each_tensor(doubled, inputs)),
        (inputs, inputs),
    ]:
        try:
            file = onnx_files.exported(model, folder, spec)
        except tracer.jit.CaptureError as error:
            if "cannot be captured" not in str(error):
                raise
            reason = str(error)
            continue
        seed = [np.array(7)] * ("seed" in file.inputs)
        found = file(*measure.tensors_in(given), *seed)
        tracer.set_rng_state(tracer.get_rng_state() | {"device": [7, 0, 0]})
        with tracer.no_grad():
            return {
                "found": found,
                "expected": onnx_files.flat(model(*given)),
                "free": spec is not inputs,
            }
    return {"not saved": reason}


def main(folder, *names):
    wheels.install()
    jax.config.update("jax_disable_most_optimizations", True)  # each program runs once
    tracer.alias_paddle()
    import models

    for name in names:
        np.random.seed(0)
        tracer.seed(0)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                found = both_outputs(*models.MODELS[name](), Path(scratch))
        except Exception:
            found = {"error": traceback.format_exc()}
        Path(folder, name).write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
