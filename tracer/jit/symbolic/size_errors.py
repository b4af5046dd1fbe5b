"""What an error says about the free sizes of a trace. `names` are those sizes.

JAX reports a problem with a symbolic size in prose only, so this is the one module that reads the
text of errors. A guess from here counts only once a trace has succeeded with it.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from jax.errors import InconclusiveDimensionOperation

from tracer.core.causes import Rejection, cause_of
from tracer.ir.sizes import names_in

_NEEDS_NUMBER = re.compile(
    "_DimExpr|dim_as_value|process_primitive|conversion method|requires a constant"
)

# ("equal", size, earlier size), ("multiple", size, factor), ("fixed", size, number),
# ("at least", expression, expression) or ("joined", "", the number that several sizes now are)
Assumption = tuple[Literal["equal", "multiple", "fixed", "at least", "joined"], str, Any]


def sizes_named(fault: BaseException | str, names: Sequence[str]) -> list[str]:
    words = set(names_in(str(fault)))
    return [name for name in names if name in words]


def needs_number(fault: BaseException) -> bool:
    """Whether code wanted a number, and had a symbolic size."""
    return bool(_NEEDS_NUMBER.search(str(fault)))


def is_about_sizes(fault: BaseException, names: Sequence[str]) -> bool:
    rejected = cause_of(fault, Rejection) is not None
    refused = rejected or isinstance(fault, InconclusiveDimensionOperation)
    return needs_number(fault) or (refused and bool(sizes_named(fault, names)))


def guesses(fault: BaseException, names: Sequence[str]) -> Iterator[Assumption]:
    """Assumptions that may make the fault go away, the likeliest first."""
    text = str(fault)
    # How much room a Ragged has to spare is not the caller's choice.
    names = [name for name in sizes_named(fault, names) if not name.endswith("capacity")]
    if not names:
        return
    if comparison := re.search(r"comparison '(.+?)' ([<>]=?) '(.+?)' is inconclusive", text):
        a, sign, b = comparison.groups()
        a, b = (a, b) if sign[0] == ">" else (b, a)
        sides = [(a, f"{b} + 1"), (b, a)] if len(sign) == 1 else [(a, b), (b, f"{a} + 1")]
        sides.sort(key=lambda side: not names_in(side[0]))  # large sizes first
        yield from (("at least", *side) for side in sides)
        return
    for pair in re.findall(r"min\((\w+), (\w+)\)", text):
        name, limit = sorted(pair, key=str.isdigit)
        if name in names and limit.isdigit():
            yield "at least", limit, name
            yield "at least", name, limit
    quotients = re.findall(r"(?:floordiv|mod)\(([^(),]+), (?:- )?(\d+)\)", text)
    quotients += re.findall(r"size of (.+?) does not divide into (\d+)", text)
    for expression, factor in quotients:
        term = re.fullmatch(r"(\d+)\*[\w*]+", expression)
        needed = int(factor) // math.gcd(int(factor), int(term[1]) if term else 1)
        yield from (("multiple", x, needed) for x in names_in(expression) if x in names)
    pairs = itertools.combinations(names, 2)
    for earlier, later in sorted(pairs, key=lambda pair: _axis(pair[0]) != _axis(pair[1])):
        yield "equal", later, earlier
    if (rejection := cause_of(fault, Rejection)) and not needs_number(fault):
        features = [name for name in names if _axis(name) != "axis0"]
        sizes = dict.fromkeys(rejection.sizes)
        yield from (("fixed", x, n) for x in features[-1:] for n in sizes if n > 1)


def extremes(fault: BaseException) -> Iterator[tuple[str, str]]:
    """The two sides of each `min` or `max` of sizes that the error shows, innermost first."""
    text = str(fault)
    for found in reversed(list(re.finditer(r"\b(?:min|max)\(", text))):
        depth, start, sides = 1, found.end(), []
        for position in range(start, len(text)):
            depth += {"(": 1, ")": -1}.get(text[position], 0)
            if depth == 0 or (depth == 1 and text[position] == ","):
                sides.append(text[start:position].strip())
                start = position + 1
            if depth == 0:
                break
        if len(sides) == 2 and all(re.fullmatch(r"[\w (),*^+-]+", side) for side in sides):
            yield sides[0], sides[1]


def _axis(name: str) -> str:
    return name.rpartition("_")[2].replace("sequences", "axis0")
