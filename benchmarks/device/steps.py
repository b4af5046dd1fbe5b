"""Warm train steps beside eager torch. Each step takes its batch from the host.

The data is random, with the sizes of the real workloads, so that no file is needed.
"""

import itertools
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch

import tracer
import tracer.nn.functional as F
from benchmarks.device.timing import TORCH_DEVICE, time_calls, to_numpy
from benchmarks.harness import Row, rows_against
from benchmarks.intent import ByHand
from benchmarks.resnet import DEPTHS, MOMENTUM, RATE, torch_resnet
from tracer import Ragged, nn
from tracer.demo.classifier import BATCH_SIZE, LEARNING_RATE, WIDTH, Intent
from tracer.demo.corpus import Corpus, Split
from tracer.vision.models.resnet import BottleneckBlock, ResNet

WORDS, CLASSES, LONGEST = 2_400, 77, 84  # those of Banking77, whose texts average 12 words
TORCH = "torch eager"
RNG = np.random.default_rng(0)

Step = Callable[[], object]


def tracer_step(model, optimizer, batches, amp: bool = False) -> Step:
    """Each batch is an array and labels, or the rows and lengths of a Ragged and labels."""

    @tracer.to_static(full_graph=True)
    def step(inputs, labels):
        with tracer.amp.auto_cast(amp, dtype="bfloat16"):
            loss = F.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    def run():
        *arrays, labels = next(endless)
        inputs = Ragged.from_lengths(*arrays) if len(arrays) > 1 else tracer.to_tensor(*arrays)
        return step(inputs, tracer.to_tensor(labels)).__jax_array__()

    endless = itertools.cycle(batches)
    return run


def torch_step(model, optimizers, batches, amp: bool = False) -> Step:
    def run():
        *inputs, labels = (torch.from_numpy(x).to(TORCH_DEVICE) for x in next(endless))
        with torch.autocast(TORCH_DEVICE, torch.bfloat16, amp):
            loss = torch.nn.functional.cross_entropy(model(*inputs), labels)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss

    endless = itertools.cycle(batches)
    return run


def race(title: str, steps: dict[str, Step], batches: int, small: bool) -> Iterator[Row]:
    for name, step in steps.items():
        start = time.perf_counter()
        if not np.isfinite([to_numpy(step()) for _ in range(batches)]).all():
            raise AssertionError(f"{title}, {name}: the loss is not finite.")
        yield Row(f"{title}, first pass with compiling", name, time.perf_counter() - start)
    yield from rows_against(f"{title}, a step", time_calls(steps, small, max(batches, 4)), TORCH)


def texts(batches: int):
    """Tokens, lengths and labels."""
    for _ in range(batches):
        lengths = np.clip(RNG.lognormal(2.35, 0.52, BATCH_SIZE).round(), 2, LONGEST).astype(int)
        yield RNG.integers(1, WORDS, lengths.sum()), lengths, RNG.integers(0, CLASSES, BATCH_SIZE)


def with_starts(batches):
    return [(ids, lengths.cumsum() - lengths, labels) for ids, lengths, labels in batches]


class TorchBags(torch.nn.Module):
    def __init__(self, words: int, modes: tuple[str, ...], sparse: bool = False):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(words, WIDTH, device=TORCH_DEVICE) * 0.1)
        self.out = torch.nn.Linear(len(modes) * WIDTH, CLASSES, device=TORCH_DEVICE)
        self.modes, self.sparse = modes, sparse

    def forward(self, ids, starts):
        bag = torch.nn.functional.embedding_bag
        pooled = [bag(ids, self.table, starts, mode=m, sparse=self.sparse) for m in self.modes]
        return self.out(torch.cat(pooled, 1))


def by_hand_step(batches) -> Step:
    nothing = Split([], np.zeros(0, "int32"))
    model = ByHand(Corpus(nothing, nothing, WORDS, [""] * CLASSES))

    def run():
        ids, lengths, labels = next(endless)
        batch = *model.padded([ids], lengths), labels
        model.weights, model.state, loss = model.compiled(model.weights, model.state, *batch)
        return loss

    endless = itertools.cycle(batches)
    return run


def intent(small: bool) -> Iterator[Row]:
    batches = list(texts(1 if small else 16))
    ours, theirs = Intent(WORDS, CLASSES), TorchBags(WORDS, ("mean", "max"))
    adam = tracer.optimizer.Adam(LEARNING_RATE, parameters=ours.parameters())
    torch_adam = torch.optim.Adam(theirs.parameters(), LEARNING_RATE, fused=True)
    steps = {
        "tracer": tracer_step(ours, adam, batches),
        "hand-written JAX": by_hand_step(batches),
        TORCH: torch_step(theirs, [torch_adam], with_starts(batches)),
    }
    yield from race("Intent", steps, len(batches), small)


class TextTransformer(nn.Layer):
    def __init__(self, layers: int):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, 128), nn.Embedding(LONGEST, 128)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, 0.0), layers)
        self.out = nn.Linear(128, CLASSES)

    def forward(self, tokens):
        if isinstance(tokens, Ragged):
            x = self.encoder(self.words(tokens) + self.places(tokens.positions))
            return self.out(F.sequence_pool(x, "average"))
        real = tokens != 0
        x = self.words(tokens) + self.places(tracer.arange(tokens.shape[1]))
        x, weights = self.encoder(x, real[:, None, None]), real.astype("float32")[..., None]
        return self.out((x * weights).sum(1) / weights.sum(1))


class TorchTextTransformer(torch.nn.Module):
    def __init__(self, layers: int):
        super().__init__()
        self.words, self.places = torch.nn.Embedding(WORDS, 128), torch.nn.Embedding(LONGEST, 128)
        layer = torch.nn.TransformerEncoderLayer(128, 4, 512, 0.0, batch_first=True)
        self.encoder = torch.nn.TransformerEncoder(layer, layers)
        self.out = torch.nn.Linear(128, CLASSES)

    def forward(self, tokens):
        x = self.words(tokens) + self.places.weight[: tokens.shape[1]]
        x, weights = self.encoder(x, src_key_padding_mask=tokens == 0), (tokens != 0)[..., None]
        return self.out((x * weights).sum(1) / weights.sum(1))


def text_transformer(small: bool) -> Iterator[Row]:
    batches, padded, layers = list(texts(1 if small else 8)), [], 1 if small else 2
    for ids, lengths, labels in batches:
        tokens = np.zeros((BATCH_SIZE, lengths.max()), int)
        tokens[np.arange(lengths.max()) < lengths[:, None]] = ids
        padded.append((tokens, labels))
    ours, theirs = TextTransformer(layers), TorchTextTransformer(layers).to(TORCH_DEVICE)
    adam = tracer.optimizer.Adam(parameters=ours.parameters())
    steps = {
        "tracer, Ragged": tracer_step(ours, adam, batches),
        TORCH: torch_step(theirs, [torch.optim.Adam(theirs.parameters(), fused=True)], padded),
    }
    yield from race("Text Transformer", steps, len(batches), small)


class Bags(nn.Layer):
    def __init__(self, words: int):
        super().__init__()
        self.table, self.out = nn.Embedding(words, WIDTH, sparse=True), nn.Linear(WIDTH, CLASSES)

    def forward(self, ids):
        return self.out(F.sequence_pool(self.table(ids), "sum"))


def large_table(small: bool) -> Iterator[Row]:
    words = 1_000 if small else 1_000_000
    batches = [
        (RNG.integers(0, words, 256 * 20), np.full(256, 20), RNG.integers(0, CLASSES, 256))
        for _ in range(1 if small else 16)
    ]
    ours, theirs = Bags(words), TorchBags(words, ("sum",), sparse=True)
    adam = tracer.optimizer.Adam(parameters=ours.parameters(), lazy_mode=True)
    torch_adams = [
        torch.optim.SparseAdam([theirs.table]),
        torch.optim.Adam(theirs.out.parameters(), fused=True),
    ]
    steps = {
        "tracer": tracer_step(ours, adam, batches),
        TORCH: torch_step(theirs, torch_adams, with_starts(batches)),
    }
    yield from race("Large table", steps, len(batches), small)


def resnet(small: bool) -> Iterator[Row]:
    depths, size = ((1, 1, 1, 1), 32) if small else (DEPTHS[50], 224)
    torch.backends.cudnn.benchmark = True
    for count, amp in [(8, False), (64, True)][: 1 if small else 2]:
        batches = [(RNG.standard_normal((count, 3, size, size), "float32"), np.arange(count))]
        ours = ResNet(BottleneckBlock, depths)
        theirs = torch_resnet(depths).to(TORCH_DEVICE, memory_format=torch.channels_last)
        momentum = tracer.optimizer.Momentum(RATE, MOMENTUM, parameters=ours.parameters())
        sgd = torch.optim.SGD(theirs.parameters(), RATE, MOMENTUM, fused=True)
        steps = {
            "tracer": tracer_step(ours, momentum, batches, amp),
            TORCH: torch_step(theirs, [sgd], batches, amp),
        }
        yield from race(f"ResNet-50, batch {count}{', bfloat16' * amp}", steps, 1, small)


def run(small: bool) -> Iterator[Row]:
    for workload in (intent, text_transformer, large_table, resnet):
        yield from workload(small)
