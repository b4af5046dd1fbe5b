"""Models whose batches change size, each written the natural way in tracer and in torch.

A model's `forward` gives its loss. `batches` gives one epoch as NumPy arrays.
"""

import numpy as np
import torch

import tracer
import tracer.nn.functional as F
from benchmarks.device.steps import CLASSES, WORDS, TextTransformer, TorchTextTransformer
from benchmarks.intent import BANKING77, load
from benchmarks.text_transformer import renumbered
from tracer import Ragged, geometric, nn
from tracer.demo.classifier import shuffled_batches

TF = torch.nn.functional
STEPS = 157  # as many as an epoch of Banking77 has
MEANS, ITEMS = (30, 8, 4, 15, 2, 60), 2_000


class Text(TextTransformer):
    def __init__(self):
        super().__init__(2)

    def forward(self, tokens, labels):
        return F.cross_entropy(super().forward(tokens), labels)

    @staticmethod
    def batches(rng):
        split = renumbered(load(BANKING77 if BANKING77.is_dir() else None).train)
        for chosen in list(shuffled_batches(len(split.tokens), 1, seed=0))[-STEPS:]:
            texts = [split.tokens[i] or [1] for i in chosen]
            longest = max(map(len, texts))
            padded = np.array([text + [0] * (longest - len(text)) for text in texts])
            yield padded, split.labels[chosen].astype(int) % CLASSES


class TorchText(TorchTextTransformer):
    def __init__(self):
        super().__init__(2)

    def forward(self, tokens, labels):
        return TF.cross_entropy(super().forward(tokens), labels)


class MaskedTokens(TextTransformer):
    """Fixed batches, of which a changing number of tokens has a loss."""

    def __init__(self):
        super().__init__(2)
        self.out = nn.Linear(128, WORDS)

    def forward(self, tokens, mask):
        x = self.words(tokens * ~mask) + self.places(tracer.arange(tokens.shape[1]))
        return F.cross_entropy(self.out(self.encoder(x))[mask], tokens[mask])

    @staticmethod
    def batches(rng):
        for _ in range(STEPS):
            yield rng.integers(1, WORDS, (16, 32)), rng.random((16, 32)) < 0.15


class TorchMaskedTokens(TorchTextTransformer):
    def __init__(self):
        super().__init__(2)
        self.out = torch.nn.Linear(128, WORDS)

    def forward(self, tokens, mask):
        x = self.words(tokens * ~mask) + self.places.weight[: tokens.shape[1]]
        return TF.cross_entropy(self.out(self.encoder(x))[mask], tokens[mask])


def _mlp(library, inputs, width, outputs):
    linear = library.Linear
    return library.Sequential(linear(inputs, width), library.ReLU(), linear(width, outputs))


class Graphs(nn.Layer):
    def __init__(self):
        super().__init__()
        self.rounds = nn.LayerList([_mlp(nn, 32, 32, 32) for _ in range(3)])
        self.out = nn.Linear(32, 2)

    def forward(self, x, source, target, graph, labels):
        for mlp in self.rounds:
            x = mlp(x + geometric.send_u_recv(x, source, target))
        return F.cross_entropy(self.out(geometric.segment_sum(x, graph)), labels)

    @staticmethod
    def batches(rng):
        for _ in range(STEPS):
            nodes = rng.integers(10, 41, 32)
            graph = np.arange(32).repeat(nodes)
            owner = graph.repeat(2)
            ends = (nodes.cumsum() - nodes)[owner] + rng.integers(0, nodes[owner], (2, len(owner)))
            yield rng.standard_normal((len(graph), 32), "f"), *ends, graph, rng.integers(0, 2, 32)


class TorchGraphs(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rounds = torch.nn.ModuleList([_mlp(torch.nn, 32, 32, 32) for _ in range(3)])
        self.out = torch.nn.Linear(32, 2)

    def forward(self, x, source, target, graph, labels):
        for mlp in self.rounds:
            x = mlp(x.index_add(0, target, x.index_select(0, source)))
        return TF.cross_entropy(self.out(x.new_zeros(32, 32).index_add(0, graph, x)), labels)


class Clicks(nn.Layer):
    """Each feature is a pair of ids and lengths."""

    def __init__(self):
        super().__init__()
        self.words, self.mlp = nn.Embedding(ITEMS, 16), _mlp(nn, 7 * 16, 64, 1)

    def forward(self, item, clicked, history, *others):
        item, history = self.words(item), self.words(history)
        scores = (history * F.sequence_expand(item, history)).sum(1, keepdim=True)
        pooled = [F.sequence_pool(history * F.sequence_softmax(scores), "sum")]
        pooled += [F.sequence_pool(self.words(each), "average") for each in others]
        logits = self.mlp(tracer.concat([item, *pooled], 1))[:, 0]
        return F.binary_cross_entropy_with_logits(logits, clicked)

    @staticmethod
    def batches(rng):
        for _ in range(STEPS):
            count = rng.integers(200, 257)
            lengths = [rng.lognormal(np.log(mean) - 0.5, 1, count).clip(0, 500) for mean in MEANS]
            lengths = [each.astype(int) for each in lengths]
            features = [(rng.integers(0, ITEMS, each.sum()), each) for each in lengths]
            yield rng.integers(0, ITEMS, count), rng.integers(0, 2, count).astype("f"), *features


class TorchClicks(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.mlp = torch.nn.Embedding(ITEMS, 16), _mlp(torch.nn, 7 * 16, 64, 1)

    def forward(self, item, clicked, history, *others):
        item, (ids, lengths) = self.words(item), history
        rows, owner = self.words(ids), torch.repeat_interleave(lengths, output_size=len(ids))
        scores = (rows * item.index_select(0, owner)).sum(1)
        top = scores.new_full(lengths.shape, -torch.inf)
        weights = (scores - top.scatter_reduce(0, owner, scores.detach(), "amax")[owner]).exp()
        weights = weights / torch.zeros_like(top).index_add(0, owner, weights)[owner]
        pooled = [torch.zeros_like(item).index_add(0, owner, rows * weights[:, None])]
        pooled += [TF.embedding_bag(ids, self.words.weight, n.cumsum(0) - n) for ids, n in others]
        logits = self.mlp(torch.cat([item, *pooled], 1))[:, 0]
        return TF.binary_cross_entropy_with_logits(logits, clicked)


def for_tracer(batch):
    return [Ragged.from_lengths(*x) if type(x) is tuple else tracer.to_tensor(x) for x in batch]


def for_torch(batch):
    return [for_torch(x) if type(x) is tuple else torch.from_numpy(x) for x in batch]
