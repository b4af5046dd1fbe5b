"""A ResNet train step with Momentum, on 8 images of 224 x 224 in NCHW, against torch and Paddle.

Each contender has a process of its own, so that its peak memory is its own. They take turns.
`python -m benchmarks.resnet 50` runs one depth.
"""

import multiprocessing
import os
import resource
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np

from benchmarks.harness import Row, measure, report

DEPTHS = {50: (3, 4, 6, 3), 152: (3, 8, 36, 3)}
RATE, MOMENTUM = 1e-3, 0.9
IMAGES = np.random.default_rng(0).standard_normal((8, 3, 224, 224), np.float32)
LABELS = np.arange(8) * 100

Step = Callable[[], float]


def paddle_style_step(framework, model, compile_step) -> Step:
    optimizer = framework.optimizer.Momentum(RATE, MOMENTUM, parameters=model.parameters())

    @compile_step
    def step(images, labels):
        loss = framework.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    last = model.parameters()[0]  # the last to get its gradient

    def run_and_wait() -> float:
        loss = step(framework.to_tensor(IMAGES), framework.to_tensor(LABELS))
        last.numpy()
        return float(loss)

    return run_and_wait


def tracer_step(depth: int, static: bool) -> tuple[Step, float]:
    import tracer

    start = time.perf_counter()
    model = getattr(tracer.vision.models, f"resnet{depth}")()
    built = time.perf_counter() - start
    compile_step = partial(tracer.to_static, full_graph=True) if static else lambda step: step
    return paddle_style_step(tracer, model, compile_step), built


def paddle_step(depth: int, static: bool) -> tuple[Step, None]:
    os.environ["OMP_NUM_THREADS"] = str(os.cpu_count())  # Paddle uses one thread unless told
    warnings.simplefilter("ignore")
    import paddle

    paddle.base.core.set_num_threads(os.cpu_count())
    model = getattr(paddle.vision.models, f"resnet{depth}")()
    model = paddle.jit.to_static(model, full_graph=True) if static else model
    return paddle_style_step(paddle, model, lambda step: step), None


def torch_resnet(depths: tuple[int, ...]):
    from torch import nn

    def unit(inputs, outputs, size, stride=1):
        conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    class Bottleneck(nn.Module):
        def __init__(self, inputs, width, stride):
            super().__init__()
            self.narrow, self.middle = unit(inputs, width, 1), unit(width, width, 3, stride)
            self.widen = unit(width, 4 * width, 1)
            same = inputs == 4 * width
            self.shortcut = nn.Identity() if same else unit(inputs, 4 * width, 1, stride)

        def forward(self, x):
            y = self.widen(self.middle(self.narrow(x).relu_()).relu_())
            return y.add_(self.shortcut(x)).relu_()

    layers, inputs = [unit(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for stage, count in enumerate(depths):
        for block in range(count):
            layers.append(Bottleneck(inputs, 64 << stage, 2 if stage and not block else 1))
            inputs = 256 << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000))


def torch_step(depth: int, channels_last: bool = False) -> tuple[Step, None]:
    import torch
    from torch import nn

    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = torch_resnet(DEPTHS[depth]).to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), RATE, MOMENTUM, fused=True)

    def step() -> float:
        images = torch.from_numpy(IMAGES).contiguous(memory_format=layout)
        loss = nn.functional.cross_entropy(model(images), torch.tensor(LABELS))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step, None


CONTENDERS = {
    "tracer static": partial(tracer_step, static=True),
    "tracer eager": partial(tracer_step, static=False),
    "torch eager": torch_step,
    "torch eager, channels last": partial(torch_step, channels_last=True),
    "Paddle eager": partial(paddle_step, static=False),
    "Paddle static": partial(paddle_step, static=True),
}
_steps: list[Step] = []  # in a contender's process, its step


def prepare(name: str, depth: int) -> tuple[float | None, float]:
    """The seconds to build the model, and those of the first step."""
    step, built = CONTENDERS[name](depth)
    _steps.append(step)
    start = time.perf_counter()
    take_step()
    return built, time.perf_counter() - start


def take_step() -> None:
    if not np.isfinite(_steps[0]()):
        raise FloatingPointError("The loss is not finite.")


def second_step() -> float:
    """The seconds of a step that follows another at once, as in a training loop.

    While a contender waits for its turn, a virtual machine may give its free pages to the host.
    """
    take_step()
    start = time.perf_counter()
    take_step()
    return time.perf_counter() - start


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def race(depth: int, names: list[str], rounds: int) -> list[Row]:
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}

        def inside(name, function, *arguments):
            return processes[name].submit(function, *arguments).result()

        starts = {name: inside(name, prepare, name, depth) for name in names}
        calls = {name: partial(inside, name, take_step) for name in names}
        seconds = measure(calls, rounds=rounds, pause_seconds=0.2)
        racers = [name for name in names if name == "tracer static" or name.startswith("torch")]
        turns = [[inside(name, second_step) for name in racers] for _ in range(rounds)]
        in_a_row = dict(zip(racers, np.median(turns, 0).tolist()))
        memory = {name: inside(name, peak_memory) for name in names}

    workload, ours = f"ResNet-{depth} step", "tracer static"
    wanted = {"torch eager": 1.25, "torch eager, channels last": 1.1}
    targets = {name: wanted.get(name, 2.5) for name in names[2:] if depth == 50}
    rows = [Row(workload, name, seconds[name]) for name in names[1:]]
    rows += [
        Row(workload, ours, seconds[ours], seconds[name] / seconds[ours], targets.get(name), name)
        for name in names[1:]
    ]
    rows += [
        Row(f"{workload} after a step", ours, in_a_row[ours], x / in_a_row[ours], None, name)
        for name, x in in_a_row.items()
        if name != ours
    ]
    built, first = starts[ours]
    size, limits = memory[ours] / memory["torch eager"], (1.3, 2.0) if targets else (None, None)
    return [
        *rows,
        Row(f"ResNet-{depth} peak memory", ours, None, size, limits[0], "torch eager", True),
        Row(f"ResNet-{depth} build", "tracer", built, built, limits[1], "one second", True),
        Row(f"ResNet-{depth} first step", ours, first),
    ]


def run(depths: tuple[int, ...] = (50, 152)) -> list[Row]:
    names = {50: list(CONTENDERS), 152: list(CONTENDERS)[:4]}
    return [row for depth in depths for row in race(depth, names[depth], 5 if depth == 50 else 3)]


if __name__ == "__main__":
    report(run(tuple(map(int, sys.argv[1:])) or (50, 152)))
