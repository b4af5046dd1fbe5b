"""Measures models in a process of its own, since `paddle` is one framework or the other in it.

    python worker.py paddle|tracer FOLDER NAME ...

Paddle goes first, and leaves its weights and results in the folder. So does tracer, or its error.
"""

import pickle
import sys
import traceback
from pathlib import Path

import numpy as np
import wheels


def main(framework, folder, *names):
    wheels.install()
    if framework == "tracer":
        import jax

        import tracer

        jax.config.update("jax_disable_most_optimizations", True)  # each program runs once
        tracer.alias_paddle()
    import measure
    import models
    import paddle

    def in_paddle(name, model, inputs):
        weights = measure.describe_weights(model)
        return {"weights": weights, "eager": measure.measure(model, inputs, weights)}

    def in_tracer(name, model, inputs):
        weights = pickle.loads(Path(folder, f"{name}.paddle").read_bytes())["weights"]
        return {
            "eager": measure.measure(model, inputs, weights),
            "static": measure.measure(model, inputs, weights, paddle.jit.to_static),
        }

    for name in names:
        np.random.seed(0)
        paddle.seed(0)
        try:
            with paddle.utils.unique_name.guard():
                built = models.MODELS[name]()
            found = (in_paddle if framework == "paddle" else in_tracer)(name, *built)
        except Exception:
            found = {"error": traceback.format_exc()}
        Path(folder, f"{name}.{framework}").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
