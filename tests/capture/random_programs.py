"""Seeded random Python programs, each run eagerly and under `to_static` and compared.

python tests/capture/random_programs.py 0 20000 --no-xla    # seeds; much quicker without XLA
python tests/capture/random_programs.py 0 3000 --edges
python tests/capture/random_programs.py 17 18 --show
"""

import argparse
import collections
import contextlib
import functools
import io
import linecache
import random
import sys
import traceback
import types
import warnings
from unittest import mock

import jax
import numpy as np
import random_edges
import random_objects

import tracer
from tracer.core.registry import OPS

PRELUDE = """
class Boom(Exception):
    pass

class State:
    shift = 0.25

    def __init__(self):
        self.count = 0
        self.mode = "a"
        self.memory = tracer.to_tensor([0.1, -0.2])

    @property
    def gain(self):
        return GAIN * 0.5

GAIN = 1.5
TICKS = 0
state = State()
log = []
options = {"scale": 0.7}
factors = [0.9]
total = tracer.to_tensor([0.0, 0.0])
rows = tracer.to_tensor(np.sin(np.arange(68.0)).reshape(34, 2).astype("float32"))
left, right = tracer.nn.Linear(2, 2), tracer.nn.Linear(2, 2)
parameters = left.parameters() + right.parameters()
optimizer = tracer.optimizer.Momentum(0.05, parameters=parameters)
"""
TENSORS = "abc"


class Writer:
    """Writes one program. Values pass through tanh often enough to stay small."""

    def __init__(self, seed, objects=False, edges=False):
        self.random = random.Random(seed)
        self.objects, self.edges = objects, edges
        self.names = 0
        self.has_helper = False
        self.defers = self.random.random() < 0.15

    def pick(self, *options):
        return self.random.choice(options)

    def number(self):
        return f"{self.random.uniform(-0.9, 0.9):.3f}"

    def scalar(self):
        read = ("GAIN", "state.gain", "state.shift", "options['scale']", "factors[-1]", "n", "k")
        return self.pick(self.number(), self.number(), self.pick(*read), "(k % 3)", "TICKS * 0.01")

    def tensor(self, depth=0):
        name = self.pick(*TENSORS)
        if depth > 1 or self.random.random() < 0.25:
            return self.pick(name, name, name, "x", "state.memory", "box['t']", "items[-1]")
        a, b = self.tensor(depth + 1), self.tensor(depth + 1)
        return self.pick(
            lambda: f"tracer.tanh({a} + {b})",
            lambda: f"tracer.tanh({a} * {self.scalar()})",
            lambda: f"({a} * {b})",
            lambda: f"({a} + {self.number()})",
            lambda: f"{self.pick('left', 'right')}({a})",
            lambda: f"({a} if {self.test(depth + 1)} else {b})",
            lambda: f"helper({a}, {b}, n)" if self.has_helper else a,
            lambda: self.pick(f"{a}.detach()", "tracer.rand([2])", "(total * 0.1)"),
        )()

    def test(self, depth=0):
        name = self.pick(*TENSORS)
        simple = self.pick(
            f"{name}.sum() > {self.number()}",
            f"{name}[0] < {self.number()}",
            f"{name}[1] > {self.number()}",
            f"-0.513 < {name}[0] < {self.number()}",
            self.pick("n > 1", "k % 2 == 0", "k < 2", "state.mode == 'a'", "word == 'up'"),
            self.pick("maybe is None", f"{name} is x", f"{name}.sum() < {self.number()}"),
        )
        if depth or self.random.random() < 0.75:
            return simple
        return self.pick(f"not {simple}", f"{simple} {self.pick('and', 'or')} {self.test(1)}")

    def simple(self, in_loop):
        if self.edges and self.random.random() < 0.6:
            return self.pick(*random_edges.statements(self))
        if self.objects and self.random.random() < 0.8:
            return self.pick(*random_objects.statements(self))
        name, other = self.pick(*TENSORS), self.pick(*TENSORS)
        choices = [
            *[lambda: f"{name} = {self.tensor()}"] * 6,
            lambda: f"{name}, {other} = {other}, {self.tensor(1)}",
            lambda: self.pick("k += 1", "k += 2", "k = 0", "k = n - k"),
            lambda: self.pick(f"box['t'] = {self.tensor(1)}", f"items[0] = {self.tensor(1)}"),
            lambda: self.pick("word = 'up'", "word = 'down'", f"maybe = {name}", "maybe = None"),
            lambda: self.pick(f"{name}.add_({other}.detach() * 0.1)", f"{name}[0] = 0.3"),
            lambda: self.pick(f"total.add_({name}.detach())", f"state.memory = {name}.detach()"),
            lambda: self.pick("state.count += 1", "TICKS += 1", "options['seen'] = k"),
            lambda: self.pick("log.append(k)", f"log.append({name}.detach())", "state.mode = word"),
            lambda: self.pick(
                f"items.append({name})", f"items = [{name}]", f"box = {{'t': {name}}}"
            ),
            lambda: self.pick(f"assert {name}.sum() < 1.4, 'large'", f"{name} = {other}"),
            lambda: f"({self.pick('left', 'right')}({name}.detach()) ** 2).sum().backward()",
            lambda: self.pick("optimizer.step(); optimizer.clear_grad()", f"{name} = {name} * 0.5"),
        ]
        if self.defers:
            choices += [
                lambda: f"{name} = {name} * round(float({other}[0]), 1)",
                lambda: self.pick("log.append(random.random())", "k += random.randrange(2)"),
            ]
        return self.pick(*choices)()

    def leave(self, in_loop):
        exits = [f"return {self.result()}", "raise Boom(k)"]
        return self.pick(*exits, *["break", "continue"] * 2 * in_loop)

    def result(self):
        more = f", {random_objects.RESULT}" if self.objects else ""
        return self.tensor(1) if self.in_helper else f"{self.tensor(1)}, k, word, maybe{more}"

    def block(self, depth, in_loop, size=None, may_leave=False):
        lines = []
        for _ in range(size or self.random.randint(1, 2)):
            lines += self.statement(depth, in_loop)
        if may_leave and self.random.random() < 0.3:
            lines.append(self.leave(in_loop))
        return ["    " + line for line in lines]

    def statement(self, depth, in_loop):
        roll = self.random.random()
        if depth >= 3 or roll < 0.5 + 0.13 * depth:
            return [self.simple(in_loop)]
        inner = depth + 1
        self.names += 1
        index = f"i{self.names}"
        kind = self.pick("if", "if", "if", "if", "for", "for", "while", "try", "with")
        if kind == "if":
            lines = [f"if {self.test()}:", *self.block(inner, in_loop, may_leave=True)]
            if self.random.random() < 0.2:
                lines += [f"elif {self.test()}:", *self.block(inner, in_loop, may_leave=True)]
            if self.random.random() < 0.5:
                lines += ["else:", *self.block(inner, in_loop, may_leave=True)]
            return lines
        if kind == "try":
            clause = self.pick("except Boom:", "except (Boom, AssertionError):", "finally:")
            return ["try:", *self.block(inner, in_loop, 2), clause, *self.block(3, False)]
        if kind == "with":
            return ["with tracer.no_grad():", *self.block(inner, in_loop)]
        name = self.pick(*TENSORS)
        if kind == "while":
            lines = [f"{index} = 0", f"while {index} < 3 and ({self.test()}):", f"    {index} += 1"]
        else:
            over = self.pick("range(2)", "range(n)", "factors", "range((x > 0).sum())", "rows")
            over = "rows[:2]" if over == "rows" and (depth or self.random.random() < 0.5) else over
            lines = [f"for {index} in {over}:", f"    {name} = tracer.tanh({name} * 0.5 + {index})"]
        lines += self.block(inner, True)
        return lines + (
            ["else:", *self.block(inner, in_loop)] if self.random.random() < 0.15 else []
        )

    def function(self, name, size):
        self.in_helper = name == "helper"
        return [
            f"def {name}(x, y, n):",
            "    global TICKS",
            "    a, b, c = x, y * 1, tracer.tanh(x + y)",
            "    k, word, maybe, items, box = 0, 'up', None, [b], {'t': c}",
            *[f"    {line}" for line in random_objects.LOCALS if self.objects],
            *self.block(int(self.in_helper), False, size),
            f"    return {self.result()}",
        ]

    def program(self):
        lines = []
        if self.random.random() < 0.25:
            lines, self.has_helper = self.function("helper", 2), True
        return "\n".join([*lines, *self.function("f", self.random.randint(2, 4))]) + "\n"

    def input(self):
        if self.edges and self.random.random() < 0.3:
            return self.pick(*random_edges.INPUTS)
        return self.random.uniform(-1, 1)

    def edge_change(self):
        return self.pick("", *random_edges.CHANGES) if self.edges else ""

    def script(self):
        """For each call: a change of outside state to make first, and the arguments."""
        changes = (
            "GAIN = GAIN + 0.125",
            "State.shift = -0.5",
            "state.shift = 0.75",
            "state.mode = 'b'",
            "options['scale'] = 2",
            "factors.append(-0.4)",
            "left.weight.stop_gradient = True",
            "right = left",
            "state.memory = total",
            "optimizer.clear_grad()",
        )
        grad, n = self.random.random() < 0.6, self.random.randrange(3)
        return [
            (
                self.pick(*changes) if self.random.random() < 0.15 else self.edge_change(),
                [[self.input() for _ in range(2)] for _ in range(2)],
                self.random.randrange(3) if self.random.random() < 0.1 else n,
                grad,
                self.random.random() < 0.06,
            )
            for _ in range(5)
        ]


def frozen(value, seen):
    """Plain data that also shows which tensors, lists and dicts are one object."""
    position = None
    if isinstance(value, tracer.Tensor | list | dict):
        position = seen.setdefault(id(value), (len(seen), value))[0]
    if isinstance(value, tracer.Tensor):
        return ["tensor", position, value.stop_gradient, value.numpy()]
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else value
        return [type(value).__name__, position, *[frozen(item, seen) for item in items]]
    return [type(value).__name__, value]


def observe(source, script, static):
    path = f"<random program {hash(source)}>"
    text = PRELUDE + random_objects.PRELUDE + random_edges.PRELUDE + source
    linecache.cache[path] = (len(text), None, text.splitlines(True), path)
    world = types.ModuleType("world")
    vars(world).update(tracer=tracer, np=np, random=random.Random(0))
    tracer.seed(0)
    exec(compile(text, path, "exec"), vars(world))
    function = tracer.to_static(world.f) if static else world.f
    seen = []
    for change, values, n, grad, aliased in script:
        exec(change, vars(world))
        x = tracer.to_tensor(values[0], stop_gradient=not grad)
        y = x if aliased else tracer.to_tensor(values[1])
        try:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                result = function(x, y, n)
        except (world.Boom, AssertionError, ValueError, RuntimeError) as error:
            result = [type(error).__name__, str(error).split(" (at ")[0]]
        else:
            if not result[0].stop_gradient:
                (result[0] * result[0]).sum().backward()
        state = world.state
        outside = [world.total, state.memory, state.count, state.mode, world.TICKS, world.log]
        gradients = [t.grad for t in (x, *world.parameters)]
        everything = [x, y, result, outside, world.options, world.parameters]
        everything += [repr(state.clock), printed.getvalue()]
        seen.append([frozen(everything, {}), frozen(gradients, {})])
    del linecache.cache[path]
    return seen, function


def mismatch(want, got, path="call"):
    if isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
        found = (mismatch(a, b, f"{path}[{i}]") for i, (a, b) in enumerate(zip(want, got)))
        return next(filter(None, found), None)
    if isinstance(want, np.ndarray | float) and isinstance(got, type(want)):
        same = np.allclose(want, got, rtol=2e-3, atol=1e-4, equal_nan=True)
    else:
        same = type(want) is type(got) and not isinstance(want, list) and want == got
    return None if same else f"{path}: eager {want!r}, static {got!r}"


def check(seed, objects=False, edges=False):
    """Returns how the program was captured. Raises AssertionError if the two runs differ."""
    writer = Writer(seed, objects, edges)
    source, script = writer.program(), writer.script()
    want, _ = observe(source, script, static=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        got, function = observe(source, script, static=True)
    problem = mismatch(want, got)
    assert problem is None, f"seed {seed}: {problem}\n{source}\n{function.explain()}"
    causes = [event.cause for event in function.explain().events if event.kind == "defer"]
    return causes[0] if causes else "whole"


@contextlib.contextmanager
def op_by_op():
    """Run Programs and their backward passes in Python, one compiled op at a time.

    All of tracer's own code still runs, but XLA compiles nothing new, which is ten times quicker.
    """
    jit = jax.jit

    def only_ops(function, **options):
        name = function.__name__.removesuffix("_grad")
        return jit(function) if name in OPS and OPS[name].reverse is None else function

    def while_loop(test, body, state):
        while test(state):
            state = body(state)
        return jax.tree.map(jax.numpy.asarray, state)

    def scan(length, step, state, xs, reverse=False):
        rows = {}
        for i in range(length)[:: -1 if reverse else 1]:
            state, rows[i] = step(state, jax.tree.map(lambda x: np.asarray(x)[i], xs))
        return state, jax.tree.map(lambda *x: np.stack(x), *[rows[i] for i in range(length)])

    lax = types.SimpleNamespace(
        cond=lambda test, then, otherwise: then() if test else otherwise(),
        while_loop=while_loop,
        fori_loop=lambda a, b, step, x: functools.reduce(lambda x, i: step(i, x), range(a, b), x),
    )
    in_python = mock.patch.multiple("tracer.runtime.control", lax=lax, scan_for=scan)
    with mock.patch("jax.jit", only_ops), in_python:
        yield


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("--no-xla", action="store_true", help="run Programs op by op")
    parser.add_argument("--objects", action="store_true", help="use many containers and objects")
    parser.add_argument("--edges", action="store_true", help="use extreme and narrow numbers")
    parser.add_argument("--show", action="store_true", help="print each program and its calls")
    options = parser.parse_args()
    outcomes = collections.Counter()
    for seed in range(options.first, options.stop):
        if options.show:
            writer = Writer(seed, options.objects, options.edges)
            print(writer.program(), *writer.script(), sep="\n")
        try:
            with op_by_op() if options.no_xla else contextlib.nullcontext():
                outcomes[check(seed, options.objects, options.edges)[:100]] += 1
        except Exception as error:
            outcomes["FAILED"] += 1
            report = str(error) if isinstance(error, AssertionError) else traceback.format_exc()
            print(f"FAILED {seed}", report if options.show else report.strip().split("\n")[0])
            sys.stdout.flush()
    for outcome, count in outcomes.most_common():
        print(f"{count:6} {outcome}")
    return 1 if outcomes["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
