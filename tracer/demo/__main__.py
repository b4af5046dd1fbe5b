"""Train a text classifier on ragged batches, and show what to_static does for it."""

from __future__ import annotations

import argparse
import io
import math
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

import tracer
from tracer.demo.classifier import (
    BATCH_SIZE,
    MODELS,
    Step,
    accuracy,
    batch_of,
    make_step,
    shuffled_batches,
)
from tracer.demo.compiles import CompileCounter
from tracer.demo.corpus import UNSEEN, Corpus, DataError, Split, encode, hold_out, stdlib_docstrings
from tracer.demo.table import LABEL_NAMES, TEXT_NAMES, Columns, read_examples

_TIMED_BATCHES = 50


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tracer.demo", description=__doc__)
    add = parser.add_argument
    add(
        "train",
        nargs="?",
        type=Path,
        metavar="TRAIN.csv",
        help="texts and labels (default: the standard library's docstrings, labelled by package)",
    )
    add("--test", type=Path, metavar="TEST.csv", help="held-out data (default: a fifth of TRAIN)")
    for role, names in (("text", TEXT_NAMES), ("label", LABEL_NAMES)):
        usual = ", ".join(names)
        add(f"--{role}-column", metavar="NAME", help=f"a name or a number (default: {usual})")
    add("--no-header", action="store_true", help="the first line is data: the text, then the label")
    add("--encoding", help="of the files (default: UTF-8 or UTF-16, else Windows-1252)")
    add(
        "--model", choices=list(MODELS), default="pooling", help="the classifier (default: pooling)"
    )
    add("--epochs", type=int, default=5, help="passes over the data (default: 5)")
    add("--seed", type=int, default=0, help="for the weights and the shuffling (default: 0)")
    options = parser.parse_args(argv)
    if options.epochs < 1 or options.seed < 0:
        parser.error("--epochs must be at least 1, and --seed at least 0")
    for name in ("test", "text_column", "label_column", "no_header", "encoding"):
        if options.train is None and getattr(options, name):
            parser.error(f"--{name.replace('_', '-')} needs a TRAIN.csv")
    return options


def load(options: argparse.Namespace) -> Corpus:
    if options.train is None:
        return encode(*hold_out(stdlib_docstrings(), options.seed))
    layout = Columns(
        options.text_column, options.label_column, options.encoding, not options.no_header
    )
    train = read_examples(options.train, layout)
    if options.test is None:
        return encode(*hold_out(train, options.seed))
    test = read_examples(options.test, layout)
    corpus = encode(train, test)
    if (corpus.test.labels == UNSEEN).all():
        raise DataError(
            f"{options.test} has none of the labels of {options.train}: it has such as "
            f"{test[0][1]!r}, against {train[0][1]!r}."
        )
    return corpus


def train(step: Step, split: Split, epochs: int, seed: int) -> float:
    """Run every step under a progress bar, and return the last epoch's mean loss."""
    per_epoch = math.ceil(len(split.tokens) / BATCH_SIZE)
    batches = shuffled_batches(len(split.tokens), epochs, seed)
    losses, mean = [], math.nan
    with tqdm(batches, "Training", epochs * per_epoch, unit=" steps") as progress:
        for chosen in progress:
            losses.append(step(*batch_of(split, chosen)))
            if len(losses) == per_epoch:
                losses, mean = [], sum(map(float, losses)) / per_epoch
                progress.set_postfix(loss=f"{mean:.3f}")
    return mean


def steps_per_second(step: Step, split: Split, seed: int) -> float:
    """The speed once nothing is left to compile, making the batches included."""
    full = min(BATCH_SIZE, len(split.tokens))
    batches = [x for x in shuffled_batches(len(split.tokens), 2, seed) if len(x) == full]
    batches = batches[:_TIMED_BATCHES]
    times = []
    for _ in range(4):  # the first pass compiles
        start = time.perf_counter()
        losses = [step(*batch_of(split, chosen)) for chosen in batches]
        losses[-1].item()
        times.append(time.perf_counter() - start)
    return len(batches) / min(times[1:])


def run(options: argparse.Namespace) -> None:
    corpus = load(options)
    source = options.train or f"standard library docstrings ({', '.join(corpus.classes)})"
    print(f"Data: {source}")
    print(
        f"{len(corpus.train.tokens):,} texts to train on, {len(corpus.test.tokens):,} held out, "
        f"{corpus.words - 1:,} words, {len(corpus.classes):,} labels"
    )
    if unseen := int((corpus.test.labels == UNSEEN).sum()):
        print(f"{unseen:,} held-out texts have a label that training lacks; they count as wrong.")

    tracer.seed(options.seed)
    make_model = MODELS[options.model]
    model = make_model(corpus.words, len(corpus.classes))
    step = tracer.to_static(make_step(model, model.learning_rate))
    with CompileCounter() as compiles:
        first = next(shuffled_batches(len(corpus.train.tokens), 1, options.seed))
        print("\nThe Program of one train step:")
        print(step.program(*batch_of(corpus.train, first)), end="\n\n", flush=True)
        loss = train(step, corpus.train, options.epochs, options.seed)
        score = accuracy(model, corpus.test)
    print(f"Training loss: {loss:.4f}")
    print(f"Held-out accuracy: {score:.1%}")
    print(f"Compiles: {compiles.count}, for training and evaluation together", flush=True)

    fast = steps_per_second(step, corpus.train, options.seed)
    eager_step = make_step(make_model(corpus.words, len(corpus.classes)), model.learning_rate)
    slow = steps_per_second(eager_step, corpus.train, options.seed)
    print(f"Steps a second: {fast:,.0f} with to_static, {slow:,.0f} without ({fast / slow:.1f}x)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the demo with these command-line arguments, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may not suit the console
    try:
        run(parse_arguments(argv))
    except DataError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
