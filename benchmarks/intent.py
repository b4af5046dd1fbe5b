"""Intent: the demo's text classifier, against the same model by hand in JAX and in torch.

Embedding 64, mean and max pooling, one linear layer, Adam, shuffled batches of 64, 5 epochs. All
start from the same weights and see the same batches, and making the batches is timed too. The
data is Banking77 and CLINC150. Without them the demo's docstrings stand in, with no targets.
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
import torch

import tracer
from benchmarks.harness import Row, measure, report, rows_against
from tracer.demo import classifier
from tracer.demo.compiles import CompileCounter
from tracer.demo.corpus import encode, hold_out, stdlib_docstrings

BANKING77 = Path(__file__).resolve().parents[2] / "shared" / "data" / "banking77"
EPOCHS = 5
FRESH_RUNS = 3
SPEED_TARGETS, ACCURACY_TARGETS = {"banking77": 2.0, "clinc150": 2.0}, {"banking77": 90}
OURS, BASELINE, TORCH = "tracer", "hand-written JAX", "torch eager"


def load(folder):
    if folder is None:
        return encode(*hold_out(stdlib_docstrings(), seed=0))
    # Not at the top: `benchmarks.device` uses this module where chardet may be missing.
    from tracer.demo.table import Columns, read_examples

    return encode(*[read_examples(folder / name, Columns()) for name in ("train.csv", "test.csv")])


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


class WithTorch:
    """`embedding_bag` and the fused Adam."""

    def __init__(self, corpus):
        self.corpus = corpus
        self.texts = [np.array(text, np.int64) for text in corpus.train.tokens]
        self.labels = torch.tensor(corpus.train.labels).long()
        self.weights = [
            torch.tensor(x, requires_grad=True) for x in initial_weights(corpus).values()
        ]
        self.adam = torch.optim.Adam(self.weights, classifier.LEARNING_RATE, fused=True)

    def logits(self, texts):
        table, weight, bias = self.weights
        ids = torch.from_numpy(np.concatenate(texts))
        starts = torch.from_numpy(np.cumsum([0, *map(len, texts[:-1])]))
        bag = torch.nn.functional.embedding_bag
        pooled = [bag(ids, table, starts, mode=mode) for mode in ("mean", "max")]
        return torch.addmm(bias, torch.cat(pooled, 1), weight)

    def step(self, chosen):
        logits = self.logits([self.texts[i] for i in chosen.tolist()])
        loss = torch.nn.functional.cross_entropy(logits, self.labels[chosen])
        loss.backward()
        self.adam.step()
        self.adam.zero_grad()
        return loss.detach()

    @torch.no_grad()
    def accuracy(self):
        logits = self.logits([np.array(text, np.int64) for text in self.corpus.test.tokens])
        return float(np.mean(logits.argmax(1).numpy() == self.corpus.test.labels))


CONTENDERS = {BASELINE: ByHand, OURS: WithTracer, TORCH: WithTorch}


def whole_run(name, corpus):
    """Build, train and test, in a process that has compiled nothing."""
    jax.devices()
    torch.optim.Adam(
        [torch.zeros(1)]
    )  # the first one imports much of torch, and no import is timed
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

    epochs = {name: one_epoch(make(corpus)) for name, make in CONTENDERS.items()}
    seconds = measure(epochs, rounds=15, pause_seconds=0.05)
    return {name: taken / len(epoch) for name, taken in seconds.items()}


def run() -> list[Row]:
    folders = [folder for name in SPEED_TARGETS if (folder := BANKING77.with_name(name)).is_dir()]
    if not folders:
        print(f"There is no {BANKING77}, so Intent runs on the demo's docstrings.", file=sys.stderr)
    return [row for folder in folders or [None] for row in run_on(folder)]


def run_on(folder: Path | None) -> list[Row]:
    corpus, data = load(folder), "docstrings" if folder is None else folder.name
    title = f"Intent ({data})"
    runs = [
        {name: in_fresh_process(name, corpus) for name in CONTENDERS} for _ in range(FRESH_RUNS)
    ]
    whole = {name: statistics.median(each[name]["seconds"] for each in runs) for name in CONTENDERS}
    ours, theirs = runs[0][OURS], runs[0][BASELINE]
    # Rounding grows with the steps, since it can change which row wins a maximum.
    gaps = 1e3 * np.abs(ours["losses"] - theirs["losses"])
    early, late = float(gaps[:100].max()), float(gaps.max())
    least, targets = ACCURACY_TARGETS.get(data), {OURS: SPEED_TARGETS.get(data)}
    cost = whole[OURS] / whole[TORCH]
    return [
        *rows_against(f"{title}, a step", warm_step_seconds(corpus), BASELINE, targets),
        *rows_against(f"{title}, with compilation", whole, BASELINE, {OURS: 1.2}),
        Row(f"{title}, with compilation", OURS, None, cost, 0.9, f"time of {TORCH}", True),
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
    report(run_on(chosen) if chosen else run())
