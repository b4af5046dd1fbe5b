"""Model in a job. test_data_parallel.py runs it twice at once, and compares with one process."""

import contextlib
import sys

import numpy as np

import tracer
from tracer import nn

X = np.random.default_rng(0).normal(size=(16, 4)).astype("float32")
Y = X[:, :2].argmax(1)


class Kill(tracer.callbacks.Callback):
    def on_train_batch_end(self, step, logs):
        if step == 2:
            raise KeyboardInterrupt


def fitted(batch_size, **options):
    tracer.seed(0)
    model = tracer.Model(nn.Linear(4, 2))
    optimizer = tracer.optimizer.Momentum(0.1, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), tracer.metric.Accuracy())
    data = tracer.io.TensorDataset([X, Y])
    with contextlib.suppress(KeyboardInterrupt):
        model.fit(data, None, batch_size, 2, verbose=0, accumulate_grad_batches=2, **options)
    return model


def results(model):
    """Of two processes, the second has half a last batch of 7 samples, and none of 5."""
    found = []
    for count in (7, 5):
        data = tracer.io.TensorDataset([X[:count], Y[:count]])
        logs = model.evaluate(data, 2, verbose=0)
        found += [*logs["loss"], logs["acc"], *model.predict(data, 2, 0, True, 0)[0].ravel()]
    return found


if __name__ == "__main__":
    folder = sys.argv[1]
    fitted(2, save_dir=folder, save_steps=1, callbacks=Kill())
    model = fitted(2, save_dir=folder, resume=True)
    assert "defer" not in [event.kind for event in model.explain().events], model.explain()
    found = results(model)
    tracer.save(np.array(found), f"{folder}/rank{tracer.distributed.get_rank()}")
