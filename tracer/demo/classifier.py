"""The models and their training. Nothing here pads or masks."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

import tracer
import tracer.nn.functional as F
from tracer import Ragged, Tensor, nn
from tracer.demo.corpus import Split

Step = Callable[[Ragged, Tensor], Tensor]

WIDTH = 64
BATCH_SIZE = 64
LEARNING_RATE = 3e-3
_TEXTS_PER_PREDICTION = 4096
_LONGEST = 256  # words of a text that the Transformer reads


class Intent(nn.Layer):
    """The mean and the maximum of a text's word vectors, then one linear layer."""

    learning_rate = LEARNING_RATE

    def __init__(self, words: int, classes: int) -> None:
        super().__init__()
        start = nn.initializer.Normal(0.0, 0.1)
        self.embed = nn.Embedding(words, WIDTH, weight_attr=start)
        self.out = nn.Linear(2 * WIDTH, classes, weight_attr=start)

    def forward(self, tokens: Ragged) -> Tensor:
        x = self.embed(tokens)
        pooled = [F.sequence_pool(x, "average"), F.sequence_pool(x, "max")]
        logits: Tensor = self.out(tracer.concat(pooled, axis=1))
        return logits


class Transformer(nn.Layer):
    """Word and position vectors, two encoder layers, their mean, then one linear layer."""

    learning_rate = 1e-3

    def __init__(self, words: int, classes: int) -> None:
        super().__init__()
        start = nn.initializer.Normal(0.0, 0.1)
        self.words = nn.Embedding(words, 128, weight_attr=start)
        self.places = nn.Embedding(_LONGEST, 128, weight_attr=start)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, 0.0), 2)
        self.out = nn.Linear(128, classes)

    def forward(self, tokens: Ragged) -> Tensor:
        tokens = F.sequence_slice(tokens, 0, _LONGEST)
        x = self.encoder(self.words(tokens) + self.places(tokens.positions))
        logits: Tensor = self.out(F.sequence_pool(x, "average"))
        return logits


MODELS: dict[str, type[Intent | Transformer]] = {"pooling": Intent, "transformer": Transformer}


def make_step(model: nn.Layer, learning_rate: float = LEARNING_RATE) -> Step:
    """One step of Adam on `model`. It works the same with and without `to_static`."""
    opt = tracer.optimizer.Adam(learning_rate, parameters=model.parameters())

    def step(tokens: Ragged, labels: Tensor) -> Tensor:
        loss = F.cross_entropy(model(tokens), labels)
        loss.backward()
        opt.step()
        opt.clear_grad()
        return loss

    return step


def shuffled_batches(count: int, epochs: int, seed: int) -> Iterator[np.typing.NDArray[np.int64]]:
    """The positions of the examples in each batch."""
    generator = np.random.default_rng(seed)
    for _ in range(epochs):
        order = generator.permutation(count)
        for start in range(0, count, BATCH_SIZE):
            yield order[start : start + BATCH_SIZE]


def batch_of(split: Split, chosen: np.typing.NDArray[np.int64]) -> tuple[Ragged, Tensor]:
    tokens = Ragged.from_list([split.tokens[i] for i in chosen.tolist()])
    return tokens, tracer.to_tensor(split.labels[chosen])


def accuracy(model: nn.Layer, split: Split) -> float:
    """The share of `split` that `model` labels correctly."""

    @tracer.to_static
    def predict(tokens: Ragged) -> Tensor:
        return model(tokens).argmax(axis=1)  # type: ignore[no-any-return]

    starts = range(0, len(split.tokens), _TEXTS_PER_PREDICTION)
    with tracer.no_grad():
        found = [
            predict(Ragged.from_list(split.tokens[i : i + _TEXTS_PER_PREDICTION])).numpy()
            for i in starts
        ]
    return float(np.mean(np.concatenate(found) == split.labels))
