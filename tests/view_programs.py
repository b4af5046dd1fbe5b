"""Generated programs of views and writes, in the spelling of each framework.

python tests/view_programs.py 0 2000      # compares eager, deferred and whole runs with NumPy
"""

import importlib.util
import math
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

SHAPES = [(2, 3, 4), (4, 4)]  # of the arguments `v0` and `v1`

# By name: Paddle's spelling, then NumPy's and torch's where they differ.
SPELLINGS = {
    "index": ("{0}[{1}]", "{0}[{1}, ...]", None),
    "reshape": ("{0}.reshape({1})", None, None),
    "transpose": ("{0}.transpose({1})", None, "{0}.permute({1})"),
    "flatten": ("{0}.flatten()", "{0}.reshape(-1)", None),
    "unsqueeze": ("{0}.unsqueeze({1})", "np.expand_dims({0}, {1})", None),
    "squeeze": ("{0}.squeeze()", None, None),
    "detach": ("{0}.detach()", "{0}.view()", None),
    "unbind": (
        "{0}.unbind({1})[{2}]",
        "np.moveaxis({0}, {1}, 0)[{2}, ...]",
        "{0}.select({1}, {2})",
    ),
    "iterate": ("list({0})[{1}]", "{0}[{1}, ...]", "{0}[{1}]"),
    "diagonal": ("{0}.diagonal({1})", "np.einsum('ii...->...i', square({0}, {1}))", None),
    "contiguous": ("{0}.contiguous()", "np.asarray({0}, order='C')", None),
    "compute": ("{0} * 2 + 1", "np.array({0} * 2 + 1, order='C')", "({0} * 2 + 1).contiguous()"),
    "assign": ("{0}[{1}] = {2}", None, None),
    "subtract": ("{0}.subtract_({0} * {1})", "{0} -= {0} * {1}", "{0}.sub_({0} * {1})"),
    "add": ("{0}.add_({1})", "{0} += {1}", None),
    "zero": ("{0}.zero_()", "{0}[...] = 0", None),
    "rows": ("for row in {0}: row[0] = {1}", None, "for j in range(len({0})): {0}[j][0] = {1}"),
}
DIALECTS = {"paddle": 0, "numpy": 1, "torch": 2}


def square(x, offset):
    x = x[max(-offset, 0) :, max(offset, 0) :]
    return x[: min(x.shape[:2]), : min(x.shape[:2])]


def spelt(dialect, name, *args):
    forms = SPELLINGS[name]
    return (forms[DIALECTS[dialect]] or forms[0]).format(*args)


class Program:
    """`f(v0, v1, n)`, where the 0-D integer `n` decides branches and loops, if it has `flow`."""

    def __init__(self, seed, flow=False, backwards=True):
        self.random, self.backwards = random.Random(seed), backwards
        self.shapes = {f"v{i}": shape for i, shape in enumerate(SHAPES)}
        self.lines = []  # each a function of the dialect
        for _ in range(self.random.randint(4, 10)):
            kinds = [self.view, self.view, self.write] + [self.branch, self.loop] * flow
            self.random.choice(kinds)("")
        self.results = self.random.sample(list(self.shapes), min(3, len(self.shapes)))

    def index(self, shape):
        entries = []
        for size in shape[: self.random.randint(1, len(shape))]:
            at = self.random.randrange(size)
            options = [str(at), str(at - size), ":", f"{at}:", f":{at + 1}", "::2"]
            entries.append(self.random.choice(options + ["::-1"] * self.backwards))
        return ", ".join(entries)

    def expression(self):
        """A view or a new tensor: its name in SPELLINGS, its arguments and its shape."""
        pick = self.random
        source, shape = pick.choice(list(self.shapes.items()))
        rank, size = len(shape), math.prod(shape)
        factor = pick.choice([n for n in range(1, size + 1) if size % n == 0])
        options = [("reshape", [factor, size // factor]), ("unsqueeze", pick.randint(0, rank))]
        options += [("squeeze",), ("detach",), ("compute",), ("contiguous",)]
        options += [("flatten",)] if rank else []  # of a 0-D tensor, only Paddle's is a copy
        if rank:
            axis = pick.randrange(rank)
            options += [("index", self.index(shape)) for _ in range(3)]
            options += [("transpose", pick.sample(range(rank), rank))] * 2
            options += [("unbind", axis, pick.randrange(shape[axis]))]
            options += [("iterate", pick.randrange(shape[0]))]
        if rank > 1 and min(shape[:2]) > 1:
            options += [("diagonal", pick.randint(-1, 1))]
        name, *args = pick.choice(options)
        scope = {"np": np, "square": square, source: np.zeros(shape)}
        return name, (source, *args), eval(spelt("numpy", name, source, *args), scope).shape

    def emit(self, before, name=None, *args):
        self.lines.append(lambda dialect: before + (spelt(dialect, name, *args) if name else ""))

    def view(self, indent):
        """Under a condition, it replaces a variable of the same shape if there is one."""
        name, args, shape = self.expression()
        alike = [x for x, its in self.shapes.items() if its == shape]
        target = f"v{len(self.shapes)}" if not indent else self.random.choice(alike or ["unused"])
        self.emit(f"{indent}{target} = ", name, *args)
        if not indent:
            self.shapes[target] = shape

    def write(self, indent):
        pick = self.random
        target, shape = pick.choice(list(self.shapes.items()))
        value = f"{pick.choice(list(self.shapes))}.sum() / 64"
        options = [("subtract", 0.5), ("add", value), ("zero",)]
        options += [("assign", self.index(shape), x) for x in (value, 7.0) if shape]
        options += [("rows", value)] * (len(shape) > 1)
        name, *args = pick.choice(options)
        self.emit(indent, name, target, *args)

    def block(self, indent):
        for _ in range(self.random.randint(1, 3)):
            self.random.choice([self.view, self.view, self.write])(indent)

    def branch(self, indent):
        self.emit(f"if n > {self.random.randint(0, 1)}:")
        self.block("    ")
        if self.random.random() < 0.5:
            self.emit("else:")
            self.block("    ")

    def loop(self, indent):
        self.emit("i = n * 0")
        self.emit("while i < n:")
        self.block("    ")
        self.emit("    i = i + 1")

    def text(self, dialect):
        lines = [line(dialect) for line in self.lines] + [f"return [{', '.join(self.results)}]"]
        return "def f(v0, v1, n):\n" + "".join(f"    {line}\n" for line in lines)

    def function(self, dialect, folder):
        path = Path(tempfile.mkdtemp(dir=folder)) / "program.py"
        path.write_text(self.text(dialect))
        spec = importlib.util.spec_from_file_location("program", path)
        module = importlib.util.module_from_spec(spec)
        vars(module).update(np=np, square=square)
        spec.loader.exec_module(module)
        return module.f


def arguments():
    rng = np.random.default_rng(0)
    return [rng.integers(-8, 9, shape).astype("float32") for shape in SHAPES]


def observed(f, convert, n, passed="plain"):
    """All values after a call, and after the caller writes to each tensor that it can reach."""
    first, second = held = list(map(convert, arguments()))
    if passed == "views":
        held[0] = convert(np.stack([arguments()[0]] * 2))
        first, second = held[0][1], second.T
    elif passed == "aliases":
        second = first.reshape([6, 4])[1:5]
    held += f(first, second, convert(np.array(n)))
    seen = [np.array(x) for x in held]
    for i, x in enumerate(held):
        step = convert(np.array(i + 1, "float32"))
        np.add(x, step, out=x) if isinstance(x, np.ndarray) else x.add_(step)
        seen += [np.array(y) for y in held]
    return seen


def gradients(f, convert, leaf, n):
    """Of a weighted sum of the results and the arguments, for the leaves behind the arguments."""
    leaves = [leaf(x) for x in arguments()]
    given = [x * 1 for x in leaves]
    tensors = [*f(*given, convert(np.array(n))), *given]
    weights = [np.arange(math.prod(x.shape), dtype="float32").reshape(x.shape) for x in tensors]
    sum((x * convert(np.array(w % 5 + 1))).sum() for x, w in zip(tensors, weights)).backward()
    return [np.zeros(x.shape) if x.grad is None else np.array(x.grad.tolist()) for x in leaves]


def assert_alike(got, wanted, text):
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4, err_msg=text)


def check(seed, folder):
    """Eager values against NumPy's, and both tiers' values and gradients against eager mode's."""
    import tracer

    program = Program(seed, flow=seed % 2)
    f, oracle = program.function("paddle", folder), program.function("numpy", folder)
    text, passed = program.text("paddle"), ["plain", "plain", "views", "aliases"][seed // 2 % 4]
    tiers = [f, tracer.to_static(f)]
    if seed % 5 == 0:
        tiers.append(tracer.to_static(lambda *args: (np.random.rand(), f(*args))[1]))

    def leaf(x):
        return tracer.to_tensor(x, stop_gradient=False)

    for n in (0, 2) if seed % 2 else (0,):
        wanted = observed(oracle, np.array, n, passed)
        slopes = [gradients(tier, tracer.to_tensor, leaf, n) for tier in tiers if seed % 3 == 0]
        for i, tier in enumerate(tiers):
            note = f"seed {seed}, n = {n}, tier {i}, {passed}\n{text}"
            assert_alike(observed(tier, tracer.to_tensor, n, passed), wanted, note)
            if slopes:
                assert_alike(slopes[i], slopes[0], f"gradients: {note}")
    return tiers[1]


if __name__ == "__main__":
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        for each in range(*map(int, sys.argv[1:3])):
            try:
                check(each, scratch)
            except Exception as error:
                failures += 1
                print(f"{each}: {type(error).__name__}: {str(error)[:1500]}", flush=True)
    sys.exit(failures > 0)
