"""Every rule for a built-in, crossed with awkward operands, and code that nobody here wrote.

CPython is the oracle. No tensor is involved, so nothing is compiled.
"""

import ast
import bisect
import calendar
import colorsys
import difflib
import fnmatch
import fractions
import heapq
import html
import ipaddress
import itertools
import linecache
import math
import ntpath
import operator
import posixpath
import re
import shlex
import statistics
import string
import textwrap
import types
import urllib.parse
import warnings

import pytest
from rules import OPERANDS, USES, WORLD, cells

import tracer
from tracer.jit.frontend import builtins, containers

WORLD_PATH = "<the world of the rules>"


def compiled(text, path):
    linecache.cache[path] = (len(text), None, text.splitlines(True), path)
    return compile(text, path, "exec")


def function_for(use, operand):
    """`f(v)`, which makes its own `v` if `operand` is given."""
    is_expression = [type(node) for node in ast.parse(use).body] == [ast.Expr]
    lines = ["r = None", f"v = {operand or 'v'}", f"r = {use}" if is_expression else use]
    text = "def f(v):\n" + textwrap.indent("\n".join([*lines, "return r\n"]), "    ")
    return compiled(text, f"<{use} with {operand}>")


def outcome(f, *args):
    try:
        return re.sub(r"0x\w+", "", repr(f(*args)))
    except Exception as error:
        return type(error).__name__


def is_whole(static):
    return any(entry.program is not None for entry in static._cache.entries)


def observe(world, code, operand, static):
    """Three calls, with a number that changes: a constant, then an input, then a warm call."""
    exec(code, world)
    f, seen = static(world["f"]), []
    for n in (1, 2, 3):
        world.update(n=n, box=[3, n], table={2: 5}, log=[])
        result = outcome(f, eval(operand, world))
        seen.append([result, outcome(lambda: [world[name] for name in ("log", "box", "table")])])
    return seen, f


@pytest.fixture(scope="module")
def world():
    names = {"__name__": "world"}
    exec(compiled(WORLD, WORLD_PATH), names)
    return names


PARTS = 49


def crossings(use, part):
    """A part of the operands, made outside and inside. Each use starts at another."""
    every = itertools.product(cells(OPERANDS), (False, True))
    return itertools.islice(every, (cells(USES).index(use) + part) % PARTS, None, PARTS)


def disagreements(world, use, part):
    found = []
    for operand, inside in crossings(use, part):
        code, given = function_for(use, inside and operand), "None" if inside else operand
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            want, _ = observe(world, code, given, lambda f: f)
            got, _ = observe(world, code, given, tracer.to_static)
        if want != got:
            where = "inside" if inside else "outside"
            found.append(f"{use} with {operand} {where}: CPython {want}, static {got}")
    return found


@pytest.mark.exhaustive(drawn=5)
@pytest.mark.parametrize("part", range(PARTS))
def test_every_use_agrees_with_cpython_on_awkward_operands(world, part):
    assert [line for use in cells(USES) for line in disagreements(world, use, part)] == []


def test_the_table_has_a_use_of_every_rule():
    text = USES + " ".join(["super(", "wraps(", "throw("])  # in test_language.py
    by_table = (operator, math)  # whose functions are all handled alike
    names = {
        function.__name__
        for function in builtins._HANDLERS
        if not any(function in vars(module).values() for module in by_table)
        and not function.__class__.__module__.startswith("numpy")
        and not getattr(function, "__module__", "").startswith("numpy")
    }
    names |= containers._READERS | containers._WRITERS
    assert {name for name in names if not re.search(rf"\b{name}\(", text)} == set()


STANDARD = [
    (colorsys.rgb_to_hsv, (0.2, 0.4, 0.4), (0.9, 0.1, 0.3), (0.5, 0.5, 0.5)),
    (colorsys.hls_to_rgb, (0.2, 0.4, 0.4), (0.9, 0.7, 0.3), (0.5, 0.5, 0.0)),
    (colorsys.yiq_to_rgb, (0.2, 0.4, 0.4), (0.9, -0.7, 0.3), (0.5, 0.5, 0.0)),
    (calendar.isleap, (1900,), (2000,), (2024,), (2025,)),
    (calendar.leapdays, (1900, 2000), (1, 2025), (7, 3)),
    (heapq.nsmallest, (1, [3, 1, 2]), (5, [3, 1]), (1, [])),
    (lambda *runs: list(heapq.merge(*runs)), ([1, 4], [2, 3]), ([], [1])),
    (heapq._siftup, ([9, 1, 2, 3, 4], 0), ([5, 8, 2], 0), ([1], 0)),
    (bisect.bisect, ([1, 2], 1), ([1, 2], 5)),
    (statistics.median, ([3, 1, 2],), ([0.5, 4, 1, 2],), ([],)),
    (statistics.median_low, ([3, 1, 2, 0],), ([1.5, 0.5],)),
    (statistics.quantiles, ([1, 5, 2, 9],), ([0.1, 0.7, 0.2, 0.4],)),
    (statistics.fmean, ([1, 2, 4],), ([0.1, 0.2, 0.3],)),
    (string.capwords, ("a b  c",), ("x-y", "-")),
    (textwrap.indent, ("a\n\nb", "> "), ("", "#")),
    (textwrap.dedent, ("  a\n   b",), ("a",)),
    (html.escape, ("<a & 'b'>",), ('"', False)),
    (shlex.quote, ("",), ("a b",)),
    (fnmatch.translate, ("a*[!b]?",), ("[",)),
    (posixpath.commonprefix, (["abc", "abd"],), ([],), ([("a", "b"), ("a",)],)),
    (ntpath.splitdrive, ("c:/a",), ("//host/share/a",)),
    (urllib.parse.unwrap, ("<URL:a>",), (" b ",)),
    (ipaddress._count_righthand_zero_bits, (8, 32), (0, 32), (2**40, 64)),
    (difflib._format_range_unified, (3, 4), (3, 3), (0, 9)),
    (lambda a, b: difflib.SequenceMatcher(None, a, b).get_opcodes(), ("abxcd", "abcd"), ("", "a")),
    (lambda a, b: str(fractions.Fraction(a, b) + 1), (2, 4), (3, -9), (1, 0)),
    (lambda **names: repr(types.SimpleNamespace(**names)), ()),
]


def test_functions_of_the_standard_library_agree():
    whole = 0
    for function, *calls in STANDARD:
        static = tracer.to_static(function)
        for args in calls * 2:
            mine, theirs = (eval(repr(args)) for _ in range(2))  # some change their arguments
            assert (outcome(static, *mine), mine) == (outcome(function, *theirs), theirs), function
        whole += is_whole(static)
    assert whole >= 15
