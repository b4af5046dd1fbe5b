"""Writes functions of two vectors that compute with their sizes in the ways that Python can."""

import random

INTS = [
    "({i} + {i})",
    "({i} - {i})",
    "({i} * {i})",
    "({i} * 50257 * {i})",
    "({i} // {k})",
    "({i} % {k})",
    "({i} // -{k})",
    "({i} % -{k})",
    "({i} // ({n} + 1))",
    "({i} % {n})",
    "(-{i})",
    "({n} ** 2)",
    "abs({i})",
    "min({i}, {i})",
    "max({i}, {i})",
    "max({n}, 1)",
    "int({n} * 0.7)",
    "round({i} / {k})",
    "math.ceil({n} / {k})",
    "int(math.sqrt({n}))",
    "divmod({i}, {k})[1]",
    "({i} & {k})",
    "({i} if {b} else {i})",
    "int({b})",
    "({n} or {k})",
    "len({v})",
    "{v}.size",
    "len(str({n}))",
    "{{2: 5, 7: 9}}.get({n}, 1)",
    "sum([{i}, {i}])",
    "[3, 1, 4][{i} % 3]",
]
TESTS = [
    "{i} < {i}",
    "{i} >= {i}",
    "{i} == {i}",
    "{i} != {i}",
    "{n} % 2 == 0",
    "bool({i})",
    "(not {i})",
    "{i} / 2 > {n}",
    "{n} in (0, 2, 7)",
    "{n} in {{1, 8}}",
    "{v}.shape == {v}.shape",
    "list({v}.shape) == [{k}]",
    "tuple({v}.shape) < ({i},)",
    "np.array_equal({v}.shape, [7])",
    "f'{{{n}}}' == '7'",
    "({b} and {b})",
]
VECTORS = [
    "{v}[{i}:]",
    "{v}[:{i}]",
    "{v}[-{k}:]",
    "{v}[{k}:-1]",
    "{v}[::{k}]",
    "{v}[::-1]",
    "({v} * {i})",
    "({v} / ({n} + 1))",
    "({v} if {b} else {v})",
    "lib.ones([{n} % 5 + {n}])",
    "lib.concat([{v}, {v}])",
    "lib.arange({n} - {k}).astype('float32')",
    "x[: len(x) // {k} * {k}].reshape([-1, 1]).sum(1)",
    "(x[: min(len(x), len(y))] + y[: min(len(x), len(y))])",
]
LEAVES = {"n": ["x.shape[0]", "len(y)"], "k": ["2", "3", "4"], "v": ["x", "y"]}


def program(seed):
    """The source of `f(x, y)`, which needs `lib`, `math` and `np`."""
    draw = random.Random(seed)

    class Parts:
        def __init__(self, depth):
            self.depth = depth

        def __getitem__(self, kind):
            if kind == "i" and (self.depth <= 0 or draw.random() < 0.3):
                kind = draw.choice("nnk")
            if kind in "nk" or (kind == "v" and (self.depth <= 0 or draw.random() < 0.4)):
                return draw.choice(LEAVES[kind])
            forms = {"i": INTS, "b": TESTS[: None if self.depth > 0 else -1], "v": VECTORS}[kind]
            return draw.choice(forms).format_map(Parts(self.depth - 1))

    body = "v = {v}\n    return (v * lib.arange(len(v))).sum(), x.sum() * 0 + {i} * 1.0"
    return f"def f(x, y):\n    {body.format_map(Parts(2))}\n"
