"""Training on batches whose sizes change: compiles, the first epoch, and a warm step.

The contenders start from the same weights and take turns on the same batches. None has a cache on
disk. Copying a batch in and reading its loss are timed too.
"""

import os
import sys
import tempfile
import time
import warnings

import numpy as np
import torch

import tracer
from benchmarks import sized_models as models
from benchmarks.harness import Row, measure, report, rows_against
from benchmarks.text_transformer import weights_of
from tracer import nn
from tracer.demo.compiles import CompileCounter

OURS, EAGER, COMPILED = "tracer", "torch eager", "torch.compile"
# The torch model, the most compiles, the epochs to count them over, and the least speed-up.
WORKLOADS = {
    "Text": (models.TorchText, 6, 3, 1.4),
    "Graphs": (models.TorchGraphs, 5, 7, 1.5),
    "Clicks": (models.TorchClicks, 6, 7, None),
    "MaskedTokens": (models.TorchMaskedTokens, 3, 1, 1.5),
}
TURN, TIMED_BATCHES = 20, 16


def tracer_step(model):
    adam = tracer.optimizer.Adam(parameters=model.parameters())

    @tracer.to_static(full_graph=True)
    def step(*batch):
        loss = model(*batch)
        loss.backward()
        adam.step()
        adam.clear_grad()
        return loss

    return lambda batch: step(*models.for_tracer(batch)).item()


def torch_step(make, compiled):
    torch.manual_seed(0)
    model = make()
    adam = torch.optim.Adam(model.parameters(), fused=True)
    forward = torch.compile(model) if compiled else model

    def step(batch):
        loss = forward(*models.for_torch(batch))
        loss.backward()
        adam.step()
        adam.zero_grad()
        return loss.item()

    return step


def train(name, with_compile):
    theirs, most, epochs, target = WORKLOADS[name]
    ours = getattr(models, name)()
    torch.manual_seed(0)
    ours.set_state_dict(weights_of(theirs()))
    steps = {EAGER: torch_step(theirs, False), OURS: tracer_step(ours)}
    if with_compile:
        steps[COMPILED] = torch_step(theirs, True)
    rng, graphs = np.random.default_rng(0), torch._dynamo.utils.counters["stats"]
    graphs.clear()
    batches, first = list(ours.batches(rng)), dict.fromkeys(steps, 0.0)
    losses = {contender: [] for contender in steps}
    with CompileCounter() as compiles:
        for start in range(0, len(batches), TURN):
            for contender, step in steps.items():
                begun = time.perf_counter()
                losses[contender] += map(step, batches[start : start + TURN])
                first[contender] += time.perf_counter() - begun
        for _ in range(epochs - 1):
            for batch in ours.batches(rng):
                steps[OURS](batch)
    np.testing.assert_allclose(losses[OURS][:5], losses[EAGER][:5], rtol=1e-3)
    timed = batches[:TIMED_BATCHES]
    calls = {key: lambda step=step: [*map(step, timed)] for key, step in steps.items()}
    warm = {key: taken / len(timed) for key, taken in measure(calls, pause_seconds=0.05).items()}
    title = f"{name}, compiles in {epochs * len(batches)} steps"
    yield Row(title, OURS, ratio=compiles.count, target=most, at_most=True)
    if with_compile:
        yield Row(f"{name}, graphs in the first epoch", COMPILED, ratio=graphs["unique_graphs"])
    yield from rows_against(f"{name}, the first epoch", first, EAGER)
    yield from rows_against(f"{name}, a warm step", warm, EAGER, {OURS: target})


def decoding():
    attention, x = nn.MultiHeadAttention(128, 4), tracer.randn([4, 1, 128])
    step = tracer.to_static(lambda x, cache: attention(x, x, x, cache=cache), full_graph=True)
    cache, begun = attention.gen_cache(x), time.perf_counter()
    with tracer.no_grad(), CompileCounter() as compiles:
        for _ in range(100):
            x, cache = step(x, cache)
        x.numpy()
    seconds = time.perf_counter() - begun
    return Row("Decoding 100 tokens, compiles", OURS, seconds, compiles.count, 7, at_most=True)


def eager_lengths():
    model, rng, counts = models.Text(), np.random.default_rng(0), []
    begun = time.perf_counter()
    with CompileCounter() as compiles:
        for length in rng.permutation(np.arange(8, 48)):
            batch = rng.integers(1, 77, (16, length)), rng.integers(0, 77, 16)
            model(*models.for_tracer(batch)).backward()
            model.clear_gradients()
            counts.append(compiles.count)
    seconds, ratio = time.perf_counter() - begun, counts[-1] / counts[0]
    against = f"the first length's {counts[0]}"
    return Row("Eager Text at 40 lengths, compiles", OURS, seconds, ratio, 6, against, True)


def run(names=tuple(WORKLOADS), with_compile=True) -> list[Row]:
    warnings.filterwarnings("ignore", module="torch")
    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        rows = [eager_lengths(), decoding()]
        return rows + [row for name in names for row in train(name, with_compile)]


if __name__ == "__main__":
    report(run(sys.argv[1:] or tuple(WORKLOADS)))
