"""Intent: the demo's text classifier, against the same model written by hand in JAX.

Embedding 64, mean and max pooling, one linear layer, Adam, shuffled batches of 64, 5 epochs. Both
start from the same weights and see the same batches, and making the batches is timed too. The
data is Banking77. Without it the demo's docstrings stand in, and accuracy has no target.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import tracer
from benchmarks.harness import Row, measure, report, rows_against
from tracer.demo import classifier
from tracer.demo.compiles import CompileCounter
from tracer.demo.corpus import encode, hold_out, stdlib_docstrings

BANKING77 = Path(__file__).resolve().parents[2] / "shared" / "data" / "banking77"
EPOCHS = 5
FRESH_RUNS = 3
SPEED_TARGET = 1.2
ACCURACY_TARGET = 89.5  # 90% to the nearest point: the seed alone moves it by tenths
OURS, BASELINE = "tracer", "hand-written JAX"


def load(folder):
    if folder is None:
        return encode(*hold_out(stdlib_docstrings(), seed=0))
    # Not at the top: `benchmarks.device` uses this module where chardet may be missing.
    from tracer.demo.table import Layout, read_examples

    return encode(*[read_examples(folder / name, Layout()) for name in ("train.csv", "test.csv")])


def initial_weights(corpus):
    generator, classes = np.random.default_rng(0), len(corpus.classes)
    return {
        "embed.weight": generator.normal(0, 0.1, (corpus.words, 64)).astype(np.float32),
        "out.weight": generator.normal(0, 0.1, (128, classes)).astype(np.float32),
        "out.bias": np.zeros(classes, np.float32),
    }


class WithTracer:
    def __init__(self, corpus):
        self.corpus = corpus
        self.model = classifier.Intent(corpus.words, len(corpus.classes))
        self.model.set_state_dict(initial_weights(corpus))
        self.compiled = tracer.to_static(classifier.make_step(self.model))

    def step(self, chosen):
        return self.compiled(*classifier.batch_of(self.corpus.train, chosen))

    def accuracy(self):
        return classifier.accuracy(self.model, self.corpus.test)


class ByHand:
    """`jax.ops.segment_*`, optax, donated state, and token counts padded to a multiple of 256."""

    def __init__(self, corpus):
        self.corpus = corpus
        self.texts = [np.array(text, np.int32) for text in corpus.train.tokens]
        self.lengths = np.array([len(text) for text in self.texts], np.int32)
        adam = optax.adam(classifier.LEARNING_RATE)
        self.weights = jax.device_put(initial_weights(corpus))
        shapes = jax.eval_shape(adam.init, self.weights)  # running it would cost compiles
        self.state = jax.device_put(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))

        def loss_of(weights, ids, segments, lengths, labels):
            logits = self.logits(weights, ids, segments, lengths)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        def step(weights, state, *batch):
            loss, gradients = jax.value_and_grad(loss_of)(weights, *batch)
            updates, state = adam.update(gradients, state)
            return optax.apply_updates(weights, updates), state, loss

        self.compiled = jax.jit(step, donate_argnums=(0, 1))

    @staticmethod
    def logits(weights, ids, segments, lengths):
        rows, count = weights["embed.weight"][ids], lengths[:, None]
        total = jax.ops.segment_sum(rows, segments, len(lengths), indices_are_sorted=True)
        top = jax.ops.segment_max(rows, segments, len(lengths), indices_are_sorted=True)
        pooled = jnp.concatenate([total / jnp.maximum(count, 1), jnp.where(count > 0, top, 0)], 1)
        return pooled @ weights["out.weight"] + weights["out.bias"]

    @staticmethod
    def padded(texts, lengths):
        """Padding is in a segment past the last, which `jax.ops` drops."""
        flat = np.concatenate(texts)
        ids = np.zeros(-(-max(len(flat), 1) // 256) * 256, np.int32)
        segments = np.full(len(ids), len(lengths), np.int32)
        ids[: len(flat)] = flat
        segments[: len(flat)] = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
        return ids, segments, lengths

    def step(self, chosen):
        batch = self.padded([self.texts[i] for i in chosen.tolist()], self.lengths[chosen])
        labels = self.corpus.train.labels[chosen]
        self.weights, self.state, loss = self.compiled(self.weights, self.state, *batch, labels)
        return loss

    def accuracy(self):
        texts = [np.array(text, np.int32) for text in self.corpus.test.tokens]
        batch = self.padded(texts, np.array([len(text) for text in texts], np.int32))
        found = jax.jit(lambda *args: self.logits(*args).argmax(axis=1))(self.weights, *batch)
        return float(np.mean(np.asarray(found) == self.corpus.test.labels))


CONTENDERS = {BASELINE: ByHand, OURS: WithTracer}


def whole_run(name, corpus):
    """Build, train and test, in a process that has compiled nothing."""
    jax.devices()
    with CompileCounter() as compiles:
        start = time.perf_counter()
        contender = CONTENDERS[name](corpus)
        batches = classifier.shuffled_batches(len(corpus.train.tokens), EPOCHS, seed=0)
        losses = [contender.step(chosen) for chosen in batches]
        accuracy = contender.accuracy()
        seconds = time.perf_counter() - start
    losses = np.array([float(loss) for loss in losses])
    return {"seconds": seconds, "losses": losses, "accuracy": accuracy, "compiles": compiles.count}


def in_fresh_process(name, corpus):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(whole_run, name, corpus).result()


def warm_step_seconds(corpus):
    epoch = list(classifier.shuffled_batches(len(corpus.train.tokens), 1, seed=0))

    def one_epoch(contender):
        return lambda: float([contender.step(chosen) for chosen in epoch][-1])

    seconds = measure({name: one_epoch(make(corpus)) for name, make in CONTENDERS.items()})
    return {name: taken / len(epoch) for name, taken in seconds.items()}


def run(folder: Path | None = BANKING77) -> list[Row]:
    if folder is not None and not folder.is_dir():
        print(f"There is no {folder}, so Intent runs on the demo's docstrings.", file=sys.stderr)
        folder = None
    corpus = load(folder)
    title = f"Intent ({'docstrings' if folder is None else folder.name})"
    runs = [
        {name: in_fresh_process(name, corpus) for name in CONTENDERS} for _ in range(FRESH_RUNS)
    ]
    whole = {name: statistics.median(each[name]["seconds"] for each in runs) for name in CONTENDERS}
    ours, theirs = runs[0][OURS], runs[0][BASELINE]
    # Rounding grows with the steps, since it can change which row wins a maximum.
    gaps = 1e3 * np.abs(ours["losses"] - theirs["losses"])
    early, late = float(gaps[:100].max()), float(gaps.max())
    least = ACCURACY_TARGET if folder is not None and folder.name == BANKING77.name else None
    targets = {OURS: SPEED_TARGET}
    return [
        *rows_against(f"{title}, a step", warm_step_seconds(corpus), BASELINE, targets),
        *rows_against(f"{title}, with compilation", whole, BASELINE, targets),
        Row(f"{title}, compiles", BASELINE, ratio=theirs["compiles"]),
        Row(f"{title}, compiles", OURS, ratio=ours["compiles"], target=4, at_most=True),
        Row(f"{title}, accuracy in %", BASELINE, ratio=100 * theirs["accuracy"]),
        Row(f"{title}, accuracy in %", OURS, ratio=100 * ours["accuracy"], target=least),
        Row(f"{title}, loss gap x 1000, first 100 steps", OURS, None, early, 1, BASELINE, True),
        Row(f"{title}, loss gap x 1000, all steps", OURS, ratio=late, baseline=BASELINE),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.intent", description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with train.csv and test.csv")
    chosen = parser.parse_args().data
    if chosen is not None and not chosen.is_dir():
        parser.error(f"there is no folder {chosen}")
    report(run(chosen or BANKING77))
