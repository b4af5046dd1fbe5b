"""Random tensors. Each draw advances the state that `seed` sets, under `to_static` too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import dispatch
from tracer.core.checks import bounded, check, is_within
from tracer.core.dtypes import DTypeLike, as_dtype, is_floating
from tracer.core.errors import located
from tracer.core.random import as_key, next_seed
from tracer.core.ranges import rules as range_rules
from tracer.core.registry import OpDef
from tracer.core.tensor import Tensor, adopt_host, does_not_fit
from tracer.ragged import Ragged, layout
from tracer.ragged.rowwise import dispatcher_of
from tracer.sizes import is_free
from tracer.tensor.arguments import (
    Ints,
    Operand,
    broadcast_shape,
    dtype_name,
    floating,
    index_dtype,
    integer,
    integers,
    keywords,
    op,
    summable,
)
from tracer.tensor.creation import check_fits, shape_and_dtype, zeros_like
from tracer.tensor.declarations import method, public
from tracer.tensor.inplace import replace
from tracer.tensor.manipulation import cast


def _source(seed: int) -> Tensor:
    if not seed:
        return next_seed()
    return adopt_host(np.random.SeedSequence(int(seed) % 2**64).generate_state(3))


@op("uniform", sizes=("shape",), differentiable=False, bounds=range_rules.uniform)
def _uniform(
    seed: jax.Array, low: jax.Array, high: jax.Array, *, shape: tuple[int, ...], dtype: str
) -> jax.Array:
    return jax.random.uniform(as_key(seed), shape, as_dtype(dtype), low, high)


@public()
@keywords
def uniform(
    shape: Ints,
    dtype: DTypeLike = None,
    min: Operand = 0,
    max: Operand = 1.0,
    seed: int = 0,
    name: str | None = None,
) -> Tensor:
    """Floats drawn evenly from [min, max). A `seed` other than 0 always gives the same ones."""
    return _uniform(_source(seed), min, max, shape=integers(shape), dtype=dtype_name(dtype))


@public()
@keywords
def rand(
    shape: Ints, dtype: DTypeLike = None, name: str | int | None = None, *sizes: int
) -> Tensor:
    """Floats drawn evenly from [0, 1)."""
    return uniform(*shape_and_dtype(shape, dtype, name, sizes))


def _shape_of(x: Tensor, what: str) -> Ints:
    if not isinstance(x, Tensor):
        raise TypeError(located(f"{what} takes a Tensor, not a {type(x).__name__}."))
    return x.shape


@public()
@keywords
def rand_like(input: Tensor, name: str | None = None, *, dtype: DTypeLike = None) -> Tensor:
    """`rand` in the shape of `input`, and by default in its dtype."""
    return uniform(_shape_of(input, "rand_like"), input.dtype if dtype is None else dtype)


@op("gaussian", sizes=("shape",))
def _gaussian(
    seed: jax.Array, mean: jax.Array, std: jax.Array, *, shape: tuple[int, ...], dtype: str
) -> jax.Array:
    stored = as_dtype(dtype)
    if not is_floating(stored):
        raise TypeError(f"it makes floats, not {dtype}")
    # Drawn in half precision, the tails would be cut off near 3.
    noise = jax.random.normal(as_key(seed), shape, jnp.promote_types(stored, "float32"))
    result: jax.Array = (mean + std * noise).astype(stored)
    return result


def gaussian(
    shape: Ints, dtype: DTypeLike, mean: Operand = 0.0, std: Operand = 1.0, seed: int = 0
) -> Tensor:
    return _gaussian(_source(seed), mean, std, shape=integers(shape), dtype=dtype_name(dtype))


@public()
@keywords
def randn(
    shape: Ints, dtype: DTypeLike = None, name: str | int | None = None, *sizes: int
) -> Tensor:
    """Draws from the standard normal distribution."""
    return gaussian(*shape_and_dtype(shape, dtype, name, sizes))


@public()
@keywords
def standard_normal(shape: Ints, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """Draws from the standard normal distribution."""
    return gaussian(shape, dtype)


@public()
@keywords
def randn_like(x: Tensor, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """`randn` in the shape of `x`, and by default in its dtype."""
    return gaussian(_shape_of(x, "randn_like"), x.dtype if dtype is None else dtype)


@public()
@keywords
def normal(
    mean: Operand = 0.0, std: Operand = 1.0, shape: Ints = None, name: str | None = None
) -> Tensor:
    """Normal draws. If `mean` or `std` is a tensor it sets the shape, and gets a gradient."""
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if tensors:
        sizes = broadcast_shape(*tensors)
        return gaussian(sizes, tensors[0].dtype if tensors[0]._type.inexact else None, mean, std)
    if shape is None:
        raise ValueError(located("normal needs a shape when mean and std are both numbers."))
    return gaussian(shape, None, mean, std)


@op("randint", sizes=("shape",), bounds=range_rules.random_integer)
def _randint(
    seed: jax.Array,
    low: jax.Array,
    high: jax.Array,
    *,
    shape: tuple[int, ...],
    dtype: str,
    wide: bool = False,
) -> jax.Array:
    """Limits that fit in 32 bits draw 32 bits. With `wide`, they may not fit."""
    key = as_key(seed)
    drawn = jax.random.randint(key, shape, low.astype(np.int32), high.astype(np.int32), np.int32)
    if wide:
        fits = (low.astype(np.int32) == low) & (high.astype(np.int32) == high)
        drawn = jnp.where(fits, drawn, jax.random.randint(key, shape, low, high, np.int64))
    return drawn.astype(as_dtype(dtype))


@public()
@keywords
def randint(
    low: int = 0,
    high: int | None = None,
    shape: Ints = (1,),
    dtype: DTypeLike = None,
    name: str | None = None,
) -> Tensor:
    """Integers drawn evenly from [low, high), or from [0, low) if `high` is None."""
    if high is None:
        low, high = 0, low
    if (ordered := low < high) is not True:
        check(ordered, ValueError(located("randint: low must be less than high.")))
    stored = dtype_name("int64" if dtype is None else dtype)
    if as_dtype(stored).name not in ("int32", "int64"):
        raise TypeError(located(f"randint: dtype is int32 or int64, not {dtype}."))
    limits = np.iinfo(stored)
    for end in (low, high):
        if type(end) is int:
            if not limits.min <= end <= limits.max:
                raise does_not_fit(end, as_dtype(stored))
        else:
            check_fits(end, limits)
    fits = all(isinstance(end, int) and -(2**31) < end < 2**31 for end in (low, high))
    wide = stored == "int64" and not fits
    return _randint(next_seed(), low, high, shape=integers(shape), dtype=stored, wide=wide)


@public()
@keywords
def randint_like(
    x: Tensor,
    low: int = 0,
    high: int | None = None,
    dtype: DTypeLike = None,
    name: str | None = None,
) -> Tensor:
    """`randint` in the shape of `x`, and by default in its dtype, which may be a float."""
    drawn = randint(low, high, _shape_of(x, "randint_like"))
    return cast(drawn, x.dtype if dtype is None else dtype)


_ROUNDS_FROM = (2, 1626, 2642246)  # the sizes whose cubes pass 1, 2**32 and 2**64


@op("randperm", sizes=("n",), bounds=range_rules.permutation)
def _randperm(seed: jax.Array, *, n: int, dtype: str) -> jax.Array:
    key, order = as_key(seed), jnp.arange(n, dtype=index_dtype(n))
    if not is_free(n):
        return jax.random.permutation(key, order).astype(as_dtype(dtype))
    # JAX refuses a free size. These are its draws: it sorts by random bits until ties are rare.
    for least in _ROUNDS_FROM:
        key, part = jax.random.split(key)
        shuffled = jax.lax.sort_key_val(jax.random.bits(part, (n,), np.uint32), order)[1]
        order = jnp.where(jnp.asarray(n) >= least, shuffled, order)
    return order.astype(as_dtype(dtype))


@public()
@keywords
def randperm(n: int, dtype: DTypeLike = "int64", name: str | None = None) -> Tensor:
    """The numbers from 0 to `n - 1` in random order."""
    return _randperm(next_seed(), n=integer(n), dtype=dtype_name(dtype))


def _wide(x: Ragged) -> str:
    return "float64" if x.dtype == "float64" else "float32"


def _bernoulli_ragged(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    seed, x, p = operands
    if not isinstance(x, Ragged):
        raise TypeError(located("bernoulli: p can be a Ragged only if x is one."))
    chances: Any = x if p is None else zeros_like(x, _wide(x)) + p  # type: ignore[arg-type]
    live_chances = layout.mask(chances._rows, x._levels[-1], 0)
    drawn, valid = dispatcher_of(op)(seed, x._rows, live_chances)
    return x._with_rows(drawn), valid


@dispatch.op("bernoulli", ragged=_bernoulli_ragged, differentiable=False, bounds=range_rules.unit)
def _bernoulli(seed: jax.Array, x: jax.Array, p: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    p = x if p is None else p
    jax.eval_shape(lambda p: jnp.broadcast_to(p, x.shape), p)  # raises unless it fits
    drawn = jax.random.uniform(as_key(seed), x.shape, summable(floating(x)).dtype) < p
    if is_floating(x.dtype):  # a range does not rule out NaN, which must not pass for a 0
        drawn = jnp.where(jnp.isnan(p), jnp.nan, drawn.astype(x.dtype))
    return drawn.astype(x.dtype), jnp.all((p >= 0) & (p <= 1))


@public()
@keywords
def bernoulli(x: Tensor, p: Operand = None, name: str | None = None) -> Tensor:
    """1 with probability `x`, or `p` if that is given, and otherwise 0."""
    results: tuple[Tensor, Any] = _bernoulli(next_seed(), x, p)
    drawn, valid = results
    if isinstance(p, int | float):
        valid = (p >= 0) & (p <= 1)
    elif is_within(x if p is None else p, 0, 1):
        return drawn
    check(valid, ValueError(located("bernoulli: a probability is not in [0, 1].")))
    return drawn


@dispatch.op("multinomial", sizes=("count",))
def _multinomial(
    seed: jax.Array, weights: jax.Array, *, count: int, replacement: bool
) -> tuple[jax.Array, jax.Array]:
    if weights.ndim not in (1, 2) or count < 1:
        raise ValueError("it needs a vector or matrix of weights, and at least one sample")
    weights, key = summable(floating(weights)), as_key(seed)
    enough = (weights > 0).sum(-1) >= (1 if replacement else count)
    valid = jnp.all(enough) & jnp.all((weights >= 0) & jnp.isfinite(weights))
    if not replacement:
        scores = jnp.log(weights) + jax.random.gumbel(key, weights.shape, weights.dtype)
        return jax.lax.top_k(scores, count)[1].astype(int), valid
    # Rounding in a parallel cumsum must not open a gap for a class of weight 0.
    edges = jax.lax.cummax(jnp.where(weights > 0, weights.cumsum(-1), 0), weights.ndim - 1)
    total = edges[..., -1:]
    points = total * jax.random.uniform(key, (*weights.shape[:-1], count), weights.dtype)
    search = jnp.vectorize(lambda a, v: jnp.searchsorted(a, v, "right"), signature="(n),(k)->(k)")
    found = search(edges, jnp.minimum(points, jnp.nextafter(total, 0)))
    return jnp.minimum(found, weights.shape[-1] - 1).astype(int), valid


@public(Tensor)
@keywords
def multinomial(
    x: Tensor, num_samples: int = 1, replacement: bool = False, name: str | None = None
) -> Tensor:
    """Class numbers drawn in proportion to the weights in `x`, or in each of its rows."""
    count = integer(num_samples)
    drawn, valid = _multinomial(next_seed(), x, count=count, replacement=bool(replacement))
    message = (
        "multinomial: the weights must be finite and not negative, and each row needs "
        f"{1 if replacement else count} or more above 0."
    )
    check(valid, ValueError(located(message)))
    return bounded(drawn, 0, x.shape[-1] - 1)


@method(Tensor)
def uniform_(
    x: Tensor, min: float = 0, max: float = 1.0, seed: int = 0, name: str | None = None
) -> Tensor:
    """Fill with floats drawn evenly from [min, max)."""
    return replace(x, uniform(x.shape, x.dtype, min, max, seed))


@method(Tensor)
def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> Tensor:
    """Fill with normal draws."""
    return replace(x, gaussian(x.shape, x.dtype, mean, std))


@method(Tensor)
def bernoulli_(x: Tensor, p: Operand = 0.5, name: str | None = None) -> Tensor:
    """Fill with 1 with probability `p`, and otherwise with 0."""
    return replace(x, bernoulli(x, p))


_NEARLY_NORMAL = 1e4  # the rate from which JAX's sampler, in float32, is the worse of the two


@dispatch.op("poisson", differentiable=False)
def _poisson(seed: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    rate, (first, second) = summable(floating(x)), jax.random.split(as_key(seed))
    is_small = rate < _NEARLY_NORMAL
    counted = jax.random.poisson(first, jnp.where(is_small & (rate > 0), rate, 0), dtype=np.int32)
    z = jax.random.normal(second, x.shape, rate.dtype)
    skewed = jnp.round(rate + jnp.sqrt(rate) * z + (z * z - 1) / 6)  # Cornish and Fisher's
    drawn = jnp.where(is_small, counted.astype(rate.dtype), skewed)
    return drawn.astype(x.dtype), jnp.all((rate >= 0) & jnp.isfinite(rate))


@public()
@keywords
def poisson(x: Tensor, name: str | None = None) -> Tensor:
    """Draws from Poisson distributions with the rates `x`, in its dtype."""
    results: tuple[Tensor, Tensor] = _poisson(next_seed(), x)
    check(results[1], ValueError(located("poisson: a rate is negative or not finite.")))
    return results[0]
