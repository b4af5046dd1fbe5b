"""Fits an op to free sizes that it does not take in general, such as `n` beside `min(n, 512)`.

The op is given other dimensions for some of its sizes, which are equal to them wherever some Facts
hold: `max(n, 3)` shows JAX that a window fits, and `4 * (n // 4)` that a reshape divides. Operands
are resized to match. So each op of a Program has a type for any sizes, and a Fact binds only the
branch that meets it. What to rewrite is found by trying the op alone.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.core import max_dim, min_dim
from jax.errors import InconclusiveDimensionOperation

from tracer.core.checks import check
from tracer.core.eager.size_patterns import OpCall
from tracer.core.errors import located, user_source
from tracer.core.tensor import Tensor
from tracer.ir.cache import BoundedCache
from tracer.ir.sizes import (
    ON_ARRAYS,
    Dim,
    evaluate_size,
    free_in,
    is_free,
    names_in,
    substituted,
    variable,
)
from tracer.ir.types import TensorType
from tracer.jit.errors import Retry, Unsupported
from tracer.jit.symbolic.facts import Fact
from tracer.jit.symbolic.free_sizes import FreeSizes
from tracer.jit.symbolic.size_profile import Obstacle
from tracer.runtime.ops import resize
from tracer.sizes.interpreter import keeps_entries

MAX_TRIES = 400  # of one op
_SAMPLES, _PROBES = 2048, 8
_accepted: BoundedCache[Hashable, bool] = BoundedCache(8192)


class Rewrite(NamedTuple):
    """`dim` equals `value` wherever `fact` holds. `needs` says that to the user."""

    dim: Dim
    value: Dim
    fact: Fact
    needs: str


def _equal(dim: Dim, other: Dim) -> Rewrite:
    return Rewrite(dim, other, Fact(dim - other, "eq"), f"{dim} to equal {other}")


def _at_least(dim: Dim, least: Dim) -> Rewrite:
    fact = Fact(dim - least, "ge")
    return Rewrite(dim, max_dim(dim, least), fact, f"{dim} to be at least {least}")


def _at_most(dim: Dim, most: Dim) -> Rewrite:
    return Rewrite(dim, min_dim(dim, most), Fact(most - dim, "ge"), f"{dim} to be at most {most}")


def _multiple(dim: Dim, factor: Dim) -> Rewrite:
    fact = Fact(dim % factor, "eq")
    return Rewrite(dim, dim // factor * factor, fact, f"{dim} to be a multiple of {factor}")


class Fit(NamedTuple):
    """What dispatch gives the op in place of its operands and attributes."""

    change: Callable[[Dim], Dim]
    attrs: Mapping[str, Any]

    def operand(self, x: Any) -> Any:
        return resized(x, map(self.change, x._type.shape)) if isinstance(x, Tensor) else x


def resized(x: Tensor, shape: Iterable[Dim]) -> Tensor:
    """`x` under another type. Entries that it gains are never read."""
    if (shape := tuple(shape)) == x._type.shape:
        return x
    result: Tensor = resize(x, shape=shape)
    result._bounds = x._bounds
    return result


def fit_for(sizes: FreeSizes, call: OpCall) -> Fit | None:
    """None if the op takes its sizes as they are, or if they are not why it refuses."""
    is_free_call = any(type(x) is TensorType and x.is_free for x in call.signature) or any(
        True for name in call.op.sizes for _ in free_in(call.attrs.get(name))
    )
    if not is_free_call or call.op.infer is not None or call.op.name == "resize":
        return None
    sizes.is_used = True
    try:
        if keeps_entries(call.op.kernel(call.signature, call.attrs).jaxpr):
            return None
        is_unsure = is_usable = True  # though only at exact sizes
    except Exception as error:
        is_unsure, is_usable = isinstance(error, InconclusiveDimensionOperation), False
    search = _Search(sizes, call)
    if search.is_on_host and not search.takes(sizes.example):
        return None
    rewrites = search.run(is_unsure)
    if rewrites is None:
        if not is_usable:
            search.give_up()
        return None
    for rewrite in rewrites:
        message = located(f"{call.op.name} needs {rewrite.needs}.")
        check(sizes.truth(rewrite.fact), ValueError(message))
    change = _applying(rewrites)
    return Fit(change, call.with_sizes(change).attrs)


def _shapes_of(call: OpCall) -> list[tuple[Dim, ...]]:
    return [x.shape for x in call.signature if type(x) is TensorType]


def _dims_of(call: OpCall) -> list[Dim]:
    return list(dict.fromkeys(free_in([*_shapes_of(call), *call.attrs.values()])))


def _applying(rewrites: Sequence[Rewrite]) -> Callable[[Dim], Dim]:
    values = {x.dim: x.value for x in rewrites}
    variables = {str(dim): value for dim, value in values.items() if (str(dim),) == names_in(dim)}
    return lambda dim: values[dim] if dim in values else substituted(dim, variables)


def _accepts(call: OpCall) -> bool:
    def attempt() -> bool:
        try:
            is_valid = all(dim >= 0 for shape in _shapes_of(call) for dim in shape)
            return is_valid and keeps_entries(call.exact_kernel().jaxpr)
        except Exception:  # whatever JAX or the kernel has against these sizes
            return False

    return _accepted.get((call.op, call.key), attempt)


class _Search:
    def __init__(self, sizes: FreeSizes, call: OpCall) -> None:
        dims = _dims_of(call)
        self.sizes, self.call, self.tries = sizes, call, 0
        self.names = list(dict.fromkeys(name for dim in dims for name in names_in(dim)))
        self.is_on_host = all(map(sizes.is_on_host, dims))
        self.own = dims
        # How much room a Ragged has to spare is not the caller's choice.
        dims = [*dims, *[variable(name, dims[0].scope) for name in self.names]]
        self.dims = [x for x in dict.fromkeys(dims) if sizes.profile.spare.isdisjoint(names_in(x))]
        shapes = _shapes_of(call)
        self.axes = [x for x in self.dims if any(x in shape for shape in shapes)]
        given = [n for n in _ints_in(tuple(call.attrs.values())) if n > 1]
        self.fixed = [n for n in dict.fromkeys(_ints_in(tuple(shapes))) if n > 1]
        self.ints = sorted({*given, *self.fixed})
        self.factors = [n for n in dict.fromkeys([*given, math.prod(given)]) if n > 1]

    def takes(self, values: Mapping[str, int]) -> bool:
        return _accepts(self.call.with_sizes(lambda dim: substituted(dim, values)))

    def works(self, rewrites: Sequence[Rewrite]) -> bool:
        self.tries += 1
        is_new = len({x.dim for x in rewrites}) == len(rewrites) and self.tries <= MAX_TRIES
        return is_new and _accepts(self.call.with_sizes(_applying(rewrites)))

    def possible(self, rewrites: Iterable[Rewrite]) -> list[Rewrite]:
        """Those that change something, and hold on this call or may hold on some."""

        def may_hold(fact: Fact) -> bool:
            if self.sizes.is_on_host(fact.size):
                return bool(fact.holds(self.sizes.example))
            return self.sizes.decide(fact) is not False

        return [x for x in rewrites if x.value != x.dim and may_hold(x.fact)]

    def run(self, is_unsure: bool) -> Sequence[Rewrite] | None:
        kinds = [self.equalities(), self.bounds()]
        first = None
        for found in itertools.chain(*(kinds[::-1] if is_unsure else kinds), self.constants()):
            optional = [x for x in found if not self.is_needed(x, found)]
            if not optional:
                return found
            if first is None and all(x.fact.test == "ge" for x in optional):
                first = optional[0]
        if first is not None:  # the op takes both answers, each in its own way
            bool(self.sizes.truth(first.fact))  # which makes a branch
        return None

    def equalities(self) -> Iterator[Sequence[Rewrite]]:
        plain = sorted(self.dims, key=lambda dim: len(names_in(dim)) + (str(dim) not in self.names))
        pairs = [_equal(b, a) for a, b in itertools.combinations(plain, 2)]
        pairs = self.possible([x for x in pairs if is_free(x.fact.size)])
        shapes = [shape[::-1] for shape in _shapes_of(self.call)]
        meeting = [{*dims} for a, b in itertools.combinations(shapes, 2) for dims in zip(a, b)]
        pairs.sort(key=lambda x: {x.dim, x.value} not in meeting)  # axes that broadcast go first
        for count in (1, 2, 3, 4):
            if count == 3:
                factors = itertools.combinations([*self.own, *self.ints], 2)
                products = [_equal(x, a * b) for a, b in factors for x in self.axes if is_free(a)]
                products = [x for x in products if x.dim % x.value != 0 and x.value % x.dim != 0]
                yield from filter(self.works, zip(self.possible(products)))
            some = itertools.islice(itertools.combinations(pairs, count), MAX_TRIES // 8)
            yield from filter(self.works, some)

    def bounds(self) -> Iterator[Sequence[Rewrite]]:
        limits = sorted({0, 1, 2, *self.ints, *[n + 1 for n in self.ints]})
        dims = [dim for dim in self.own if dim in self.dims]
        options = [x for dim in dims if (x := self.possible([_at_least(dim, n) for n in limits]))]
        if self.works([each[-1] for each in options]):
            yield self.weakest(options)
        for each in options:
            yield from itertools.islice(filter(self.works, zip(each)), 1)
        factors = [*self.factors, *[x for x in self.own if x not in self.axes]]
        for count, factor in itertools.product((1, 2, 3), factors):
            multiples = self.possible([_multiple(dim, factor) for dim in self.axes])
            yield from filter(self.works, itertools.combinations(multiples, count))
        for dim in self.dims:
            others = [x for x in self.own if x != dim and is_free(x - dim)]
            singles = [_at_most(dim, n) for n in (*reversed(self.ints), 0, -1, *others)]
            singles += [_at_least(dim, other + more) for other in others for more in (0, 1)]
            yield from filter(self.works, zip(self.possible(singles)))

    def weakest(self, options: list[list[Rewrite]]) -> list[Rewrite]:
        """One or none of each list, as early in it as the op allows. The last ones do."""
        chosen: list[Rewrite] = []
        for i, each in enumerate(options):
            rest = [later[-1] for later in options[i + 1 :]]
            choices: list[list[Rewrite]] = [[], *[[x] for x in each[:-1]]]
            chosen += next((x for x in choices if self.works([*chosen, *x, *rest])), each[-1:])
        return chosen

    def constants(self) -> Iterator[Sequence[Rewrite]]:
        on_device = [dim for dim in self.dims if not self.sizes.is_on_host(dim)]
        singles = self.possible([_equal(x, n) for x in on_device[::-1] for n in (*self.ints, 1)])
        for count in (1, 2):
            yield from filter(self.works, itertools.combinations(singles, count))

    def is_needed(self, rewrite: Rewrite, found: Sequence[Rewrite]) -> bool:
        """Whether the op refuses the sizes that only just break this Fact.

        A guard may ask too much, since a call that it turns away is traced again. A check may not.
        """
        if self.sizes.is_on_host(rewrite.fact.size) or self.sizes.decide(rewrite.fact):
            return True
        facts = [x for x in self.sizes.facts() if not set(names_in(x.size)).isdisjoint(self.names)]
        pool = self.samples([*self.names, *[name for x in facts for name in names_in(x.size)]])
        with np.errstate(all="ignore"):
            broken = ~rewrite.fact.holds(pool)
            for fact in facts:
                broken &= fact.holds(pool)
            for dim in self.axes:  # 1 broadcasts, and a Program does not follow that
                broken &= evaluate_size(dim, pool, ON_ARRAYS) >= 2
            others = sum([~x.fact.holds(pool) for x in found])
            gaps = evaluate_size(rewrite.fact.size, pool, ON_ARRAYS)
        nearest = [row for row in np.lexsort((np.abs(gaps), others)) if broken[row]]
        rows = [
            nearest[i] for i in sorted(np.unique(gaps[nearest], return_index=True)[1])[:_PROBES]
        ]
        return not any(self.takes({x: int(pool[x][row]) for x in self.names}) for row in rows)

    def samples(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        random = np.random.default_rng(0)
        near = [n + step for n in (*self.ints, *self.factors) for step in (-1, 0, 1)]
        values = [*range(2, 7), *range(2, 7), *range(2, 7), *range(7, 33), *near]
        pool = {name: random.choice(values, _SAMPLES) for name in names}
        return pool | {x: np.full(_SAMPLES, n) for x, n in self.sizes.example.items()}

    def give_up(self) -> None:
        """Fix as few sizes as will do. Returns if no value of theirs is known to suit the op."""
        example = {x: n for x, n in self.sizes.example.items() if x in self.names}
        reason = f"{self.call.op.name} does not take every size"
        for count in range(1, len(example) + 1):
            for names in itertools.combinations(reversed(example), count):
                values = {name: example[name] for name in names}
                rest = self.call.with_sizes(functools.partial(substituted, sizes=values))
                if _accepts(rest) or (
                    count < len(example) and _Search(self.sizes, rest).run(False)
                ):
                    # One that only has to equal a fixed size may go free once that has changed too.
                    is_tied = set(values.values()) <= set(self.fixed)
                    self.sizes.profile.fix(
                        names, None if is_tied else Obstacle(reason, user_source())
                    )
                    raise Retry
        if any(
            self.takes(example | {x: n for x in self.names if x not in example}) for n in (2, 12)
        ):
            raise Unsupported(reason, "Give that size in the InputSpec, or pad it to a fixed one.")


def _ints_in(item: object) -> Iterator[int]:
    if type(item) is tuple:
        for part in item:
            yield from _ints_in(part)
    elif type(item) is int:
        yield abs(item)
