"""Text Transformer: train steps on Banking77 with no padding, against eager torch.

Word and position embeddings of 128, two encoder layers, mean pooling, Adam, shuffled batches of 64.
All start from the same weights and take turns on the same batches. Making a batch is timed too.
"""

import copy
import functools
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch

import tracer
import tracer.nn.functional as F
from benchmarks.device.steps import LONGEST, WORDS, TextTransformer, TorchTextTransformer
from benchmarks.harness import Row, measure, report, rows_against
from benchmarks.intent import BANKING77, load
from tracer.demo import classifier
from tracer.demo.compiles import CompileCounter
from tracer.demo.corpus import Split

EPOCHS, TIMED_BATCHES = 3, 12
OURS, PADDED, JAGGED = "tracer, Ragged", "torch, padded", "torch, jagged"


def renumbered(split: Split) -> Split:
    """Id 0 is left for torch's padding. Banking77 fits the models' tables as it is."""
    tokens = [[1 + word % (WORDS - 1) for word in text[:LONGEST]] for text in split.tokens]
    return Split(tokens, split.labels)


def weights_of(theirs):
    state = {}
    for name, weight in theirs.state_dict().items():
        weight = weight.numpy() if name.startswith(("words", "places")) else weight.numpy().T
        if "in_proj_" not in name:
            state[name] = weight
        for letter, part in zip("qkv", np.split(weight, 3, -1) if "in_proj_" in name else []):
            state[name.replace("in_proj_", f"{letter}_proj.")] = part
    return state


class WithTracer:
    def __init__(self, start):
        self.model = TextTransformer(2)
        self.model.set_state_dict(weights_of(start))
        adam = tracer.optimizer.Adam(parameters=self.model.parameters())

        @tracer.to_static(full_graph=True)
        def step(tokens, labels):
            loss = F.cross_entropy(self.model(tokens), labels)
            loss.backward()
            adam.step()
            adam.clear_grad()
            return loss

        self.compiled = step

    def step(self, split, chosen):
        return self.compiled(*classifier.batch_of(split, chosen)).item()

    def accuracy(self, split):
        return classifier.accuracy(self.model, split)


class Padded:
    def __init__(self, start):
        self.model = copy.deepcopy(start)
        self.adam = torch.optim.Adam(self.model.parameters(), fused=True)

    def logits(self, texts):
        return self.model(torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, texts)), True))

    def step(self, split, chosen):
        logits = self.logits([split.tokens[i] for i in chosen])
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(split.labels[chosen]).long())
        loss.backward()
        self.adam.step()
        self.adam.zero_grad()
        return loss.item()

    @torch.no_grad()
    def accuracy(self, split):
        starts = range(0, len(split.tokens), 256)
        found = torch.cat([self.logits(split.tokens[i : i + 256]).argmax(1) for i in starts])
        return float(np.mean(found.numpy() == split.labels))


class Jagged(Padded):
    """The same layers, written out, since torch's own do not train on nested tensors."""

    def logits(self, texts):
        model, lengths = self.model, torch.tensor(list(map(len, texts)))
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        places = torch.arange(offsets[-1]) - offsets[:-1].repeat_interleave(lengths)
        x = model.words(torch.tensor(sum(texts, []))) + model.places(places)
        nest = functools.partial(torch.nested.nested_tensor_from_jagged, offsets=offsets)
        for layer in model.encoder.layers:
            own = layer.self_attn
            qkv = torch.nn.functional.linear(x, own.in_proj_weight, own.in_proj_bias).chunk(3, 1)
            heads = [nest(each.reshape(-1, 4, 32).contiguous()).transpose(1, 2) for each in qkv]
            y = torch.nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2)
            x = layer.norm1(x + own.out_proj(y.values().flatten(1)))
            x = layer.norm2(x + layer.linear2(layer.linear1(x).relu()))
        return model.out(torch.segment_reduce(x, "mean", offsets=offsets))


def warm_step_seconds(contenders, split):
    batches = list(classifier.shuffled_batches(len(split.tokens), 1, seed=1))[:TIMED_BATCHES]

    def some_steps(contender):
        return lambda: [contender.step(split, chosen) for chosen in batches]

    calls = {name: some_steps(contender) for name, contender in contenders.items()}
    seconds = measure(calls, rounds=5, pause_seconds=0.05)
    return {name: taken / len(batches) for name, taken in seconds.items()}


def run(folder: Path = BANKING77) -> list[Row]:
    if not folder.is_dir():
        print(f"There is no {folder}, so the demo's docstrings stand in.", file=sys.stderr)
    corpus = load(folder if folder.is_dir() else None)
    train, test = renumbered(corpus.train), renumbered(corpus.test)
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", module="torch")
    start = TorchTextTransformer(2)
    contenders = {PADDED: Padded(start), OURS: WithTracer(start)}
    whole = dict.fromkeys(contenders, 0.0)
    batches = list(classifier.shuffled_batches(len(train.tokens), EPOCHS, seed=0))
    with CompileCounter() as compiles:
        for first in range(0, len(batches), 40):
            for name, contender in contenders.items():
                begun = time.perf_counter()
                for chosen in batches[first : first + 40]:
                    contender.step(train, chosen)
                whole[name] += time.perf_counter() - begun
        accuracy = {name: 100 * contender.accuracy(test) for name, contender in contenders.items()}
    try:
        jagged = Jagged(start)
        jagged.step(train, batches[0])
        contenders[JAGGED] = jagged
    except (RuntimeError, NotImplementedError, ValueError) as error:
        print(f"torch's jagged tensors do not run here: {error}", file=sys.stderr)
    title = "Text Transformer"
    return [
        *rows_against(
            f"{title}, a step", warm_step_seconds(contenders, train), PADDED, {OURS: 2.5}
        ),
        *rows_against(f"{title}, {EPOCHS} epochs with compiling", whole, PADDED),
        Row(f"{title}, compiles", OURS, ratio=compiles.count, target=3, at_most=True),
        Row(f"{title}, accuracy in %", PADDED, ratio=accuracy[PADDED]),
        # Rounding grows with the steps, and moves either one's accuracy by tenths.
        Row(
            f"{title}, accuracy in %",
            OURS,
            ratio=accuracy[OURS],
            target=round(accuracy[PADDED] - 1, 1),
        ),
    ]


if __name__ == "__main__":
    report(run())
