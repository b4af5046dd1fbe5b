"""`Model.fit`: an epoch of Intent against a `to_static` loop, and one of LeNet against Paddle's.

Both loops over Intent read the same DataLoader. `fit` has its default logging, into a file.
"""

import argparse
import contextlib
import io
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

import numpy as np

import tracer
from benchmarks import intent
from benchmarks.harness import Row, measure, report, rows_against
from tracer.demo import classifier

LOOP, FIT, WITH_METRIC = "to_static loop", "fit", "fit with Accuracy"


def intent_rows(samples: int | None, rounds: int) -> list[Row]:
    corpus = intent.load(intent.BANKING77 if intent.BANKING77.is_dir() else None)
    texts = [np.array(text) for text in corpus.train.tokens[:samples]]
    data = list(zip(texts, corpus.train.labels))
    loader = tracer.io.DataLoader(data, batch_size=classifier.BATCH_SIZE, shuffle=True, ragged=[0])

    def network():
        return classifier.Intent(corpus.words, len(corpus.classes))

    def fitting(metrics):
        model = tracer.Model(network())
        adam = tracer.optimizer.Adam(classifier.LEARNING_RATE, parameters=model.parameters())
        model.prepare(adam, tracer.nn.CrossEntropyLoss(), metrics)
        return lambda: model.fit(loader)

    step = tracer.to_static(classifier.make_step(network()))
    epochs = {
        LOOP: lambda: [step(*batch) for batch in loader][-1].item(),
        FIT: fitting(None),
        WITH_METRIC: fitting(tracer.metric.Accuracy()),
    }
    with contextlib.redirect_stdout(io.StringIO()):
        seconds = measure(epochs, rounds=rounds, pause_seconds=0.05)
    return rows_against("Intent, an epoch", seconds, LOOP, {FIT: 0.9, WITH_METRIC: 0.9})


def lenet_epochs(framework: str, samples: int, epochs: int) -> list[float]:
    """The seconds of each epoch, on noise of MNIST's shape. The first has the compiling."""
    paddle = import_module(framework)
    generator = np.random.default_rng(0)
    pictures = generator.normal(size=(samples, 1, 28, 28)).astype("float32")
    labels = generator.integers(10, size=(samples, 1))

    class Digits(paddle.io.Dataset):
        def __len__(self):
            return samples

        def __getitem__(self, i):
            return pictures[i], labels[i]

    model = paddle.Model(paddle.vision.models.LeNet())
    adam = paddle.optimizer.Adam(parameters=model.parameters())
    model.prepare(adam, paddle.nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    marks = [time.perf_counter()]
    for _ in range(epochs):
        model.fit(Digits(), batch_size=64, verbose=0)
        marks.append(time.perf_counter())
    return np.diff(marks).tolist()


def lenet_rows(samples: int, epochs: int) -> list[Row]:
    found = {}
    for name in ("paddle", "tracer"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found[name] = process.submit(lenet_epochs, name, samples, epochs).result()
    warm = {name: statistics.median(seconds[1:]) for name, seconds in found.items()}
    whole = {name: sum(seconds) for name, seconds in found.items()}
    return [
        *rows_against("LeNet's fit, an epoch", warm, "paddle", {"tracer": 2}),
        *rows_against(f"LeNet's fit, {epochs} epochs with compilation", whole, "paddle"),
    ]


def run(is_tiny: bool = False) -> list[Row]:
    if is_tiny:
        return intent_rows(128, 1) + lenet_rows(128, 2)
    return intent_rows(None, 15) + lenet_rows(60_000, 4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fit", description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only see that it runs")
    report(run(parser.parse_args().tiny))
