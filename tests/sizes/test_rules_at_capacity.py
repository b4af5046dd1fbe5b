"""Each rule of `tracer.sizes` against the exact shape, with NaN in the spare entries."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxprs_in_params

from tracer.ir.sizes import SCOPE, evaluate_size
from tracer.sizes import NoRule, declare, run_at_capacity
from tracer.sizes.step import RULES
from tracer_ops import segment_pool
from tracer_ops.backend import SEQUENCES
from tracer_ops.matrix import live_layer_norm

N, M = jax.export.symbolic_shape("n, m", scope=SCOPE)
CAPACITIES = {"n": 6, "m": 7}
KEY = np.array([1, 2], np.uint32)
fixed = lax.stop_gradient  # for what JAX cannot differentiate with symbolic sizes


@pytest.fixture(autouse=True)
def switch():
    with jax.enable_x64(True):  # as tracer runs the rules
        yield


def picks(x):
    """Positions that follow the sizes, some of them outside the array on either side."""
    return jnp.arange(x.shape[1]) * 2 - 2


def convolved(x, stride, padding, groups=1, **options):
    filters = jnp.sin(x[0, 0, 0] + jnp.arange(72 // groups, dtype=x.dtype)).reshape(
        3, 3, 4 // groups, 2
    )
    layout = ("NHWC", "HWIO", "NHWC")
    options |= {"dimension_numbers": layout, "feature_group_count": groups}
    return lax.conv_general_dilated(jnp.stack([x, -x]), filters, stride, padding, **options)


def pooled(x, start, combine, padding):
    return lax.reduce_window(x, start, combine, (3, 2, 1), (2, 1, 1), padding)


def largest_with_place(x):
    def larger(a, b):
        return jax.tree.map(lambda p, q: jnp.where(a[0] >= b[0], p, q), a, b)

    return (
        (lax.stop_gradient(x), lax.broadcasted_iota(int, x.shape, 1)),
        (np.float32(-np.inf), 0),
        larger,
    )


def doubled_until(x):
    start = lax.stop_gradient(x)
    return lax.while_loop(lambda y: jnp.abs(y).sum() < 100, lambda y: 2 * y, start) + x


AROUND = ((1, 1), (1, 2), (0, 0))
# Functions of `x[n, m, 4]`.
CASES = {
    "native pooling": lambda x: [
        segment_pool(x.reshape(-1, 4), jnp.arange(x.shape[0] + 1) * x.shape[1], mode)
        for mode in ("average", "max", "last")
    ],
    "native": lambda x: live_layer_norm(x, None, *jnp.eye(2, 4, dtype=x.dtype) + 1, 0.1).sum(1),
    "sums": lambda x: (x.sum(0), x.mean(), fixed(x).prod(1), jnp.einsum("nmi,nkj->mkij", x, x)),
    "library": lambda x: (
        abs(jnp.fft.rfft(x)),
        jnp.linalg.cholesky(jnp.eye(4, dtype=x.dtype) * (1 + x[..., None] ** 2)),
    ),
    "extremes": lambda x: (x.max(0), x.min((0, 1)), x.argmax(1), x.argmin(0)),
    "logic": lambda x: ((x > 0).any(0), (x > -1).all(1), jnp.bitwise_xor.reduce(x > 0, 0), x),
    "reduce": lambda x: (lax.reduce(*largest_with_place(x), (1,)), x),
    "running": lambda x: (
        lax.cumsum(x, 1, True),
        [f(fixed(x), 0, True) for f in (lax.cummax, lax.cummin, lax.cumprod, lax.cumlogsumexp)],
    ),
    "sort": lambda x: (jnp.sort(x, 0), jnp.argsort(-x, 1), lax.top_k(x.T, 1)),
    "merge": lambda x: (x.reshape(-1, 4), x.reshape(-1, 2), x.T.reshape(-1)),
    "split_axes": lambda x: x.reshape(-1).reshape(x.shape[1], 2, x.shape[0], 2),
    "random": lambda x: x * jax.random.normal(jax.random.wrap_key_data(KEY), x.shape, x.dtype),
    "random_64": lambda x: x * jax.random.uniform(jax.random.wrap_key_data(KEY), x.shape, float),
    "int64": lambda x: (x, (x.argmax(0) << 40).max(0), jnp.asarray(x.size * 2**30) + 1),
    "complex": lambda x: (
        jnp.abs(lax.complex(x, -2 * x).conj().sum(0)),
        (fixed(x) * 1j).max(1).imag,
    ),
    "far_indices": lambda x: [
        jnp.take(x, x.argmax(0)[:, 0].astype(dtype) + np.array(far, dtype), 0, mode="clip")
        for dtype, far in [("int64", 2**32), ("uint32", 2**31)]
    ],
    "join": lambda x: (jnp.concatenate([x, x[:1], -x]), jnp.tile(x, (2, 3, 1))),
    "stack": lambda x: (jnp.unstack(jnp.stack([x, -x], 1), axis=3), jnp.empty(x.shape) * 0),
    "reverse": lambda x: (x[::-1, :, ::-1], jnp.roll(x, 2, 1)),
    "slices": lambda x: (x[1:], x[:, ::2], x[-1], x[x.shape[0] // 2 :, :-1]),
    "lax_slices": lambda x: (
        lax.slice(x, (x.shape[0] - 1, 0, 1), x.shape, (1, 2, 2)),
        lax.split(x, (x.shape[1] - 1, 1), 1),
    ),
    "pad": lambda x: lax.pad(
        x, np.float32(2), ((1, 2, 1), (x.shape[0], -x.shape[1] % 3, 0), (-1, 1, 0))
    ),
    "dynamic": lambda x: (
        lax.dynamic_slice(x, (9, 1, 0), (1, x.shape[1] - 1, 4)),
        lax.dynamic_update_slice(x, -x[1:, :1], (0, 9, 0)),
    ),
    "gather": lambda x: [x.at[picks(x)].get(mode=m, fill_value=3) for m in ("clip", "fill")],
    "gather_batched": lambda x: jnp.take_along_axis(x, x.argsort(1), 1),
    "scatter": lambda x: (
        x.at[picks(x)].add(x[:1].swapaxes(0, 1)),
        x.at[picks(x)].max(x[:1].swapaxes(0, 1) + 0.3, mode="clip"),
        x.at[picks(x)].min(0.5).at[picks(x)].subtract(1.0),
    ),
    "assign": lambda x: (x.at[1:, :-1].set(-x[1:, 1:]), x.at[::2].set(7).at[1:].mul(2)),
    "convolution": lambda x: convolved(x, (1, 1), AROUND[:2], groups=2),
    "same_convolution": lambda x: (
        convolved(x, (1, 1), "SAME", rhs_dilation=(1, 2)),
        convolved(fixed(x), (2, 3), "SAME"),
    ),
    "transposed_convolution": lambda x: convolved(x, (1, 1), AROUND[:2], lhs_dilation=(2, 2)),
    "pool": lambda x: (pooled(x, 0.0, lax.add, AROUND), pooled(x, np.inf, lax.min, AROUND)),
    "same_pool": lambda x: (pooled(x, 0.0, lax.add, "SAME"), pooled(x, -np.inf, lax.max, "SAME")),
    "pool_tangent": lambda x: (
        jax.jvp(lambda y: pooled(y, -np.inf, lax.max, AROUND), [lax.stop_gradient(x)], [x])[1],
        pooled(*largest_with_place(x), AROUND),
    ),
    "scan": lambda x: lax.scan(lambda c, r: (jnp.tanh(c + r), c.sum()), x[0], x, reverse=True),
    "branches": lambda x: (
        lax.cond(x.sum() > 0, lambda: x.max(0), lambda: x.sum(0)),
        lax.platform_dependent(x, cpu=jnp.mean, default=lambda x: x.sum() / x.size),
        doubled_until(x),
    ),
    "calls": jax.checkpoint(lambda x: jax.nn.softmax(jax.nn.relu(x), 1)),
}


def with_gradient(function):
    def both(x):
        def total(x):
            results = jax.tree.leaves(function(x))
            return sum(jnp.sin(y).sum() for y in results if y.dtype.kind == "f"), results

        gradient, results = jax.grad(total, has_aux=True)(x)
        return [*results, gradient]

    return both


def at_capacity(function):
    """`function` for any sizes up to the capacities, from one executable."""
    shapes = []

    def declared(x, n, m):
        declare(n, N, CAPACITIES["n"])
        declare(m, M, CAPACITIES["m"])
        return function(x)

    @jax.jit
    def compiled(*args):
        results, shapes[:] = run_at_capacity(declared, args, [(N, M, 4), (), ()])
        return results

    def run(x):
        stored = np.full((*CAPACITIES.values(), 4), np.nan, "float32")
        stored[: x.shape[0], : x.shape[1]] = x
        results, sizes = compiled(stored, *x.shape[:2]), dict(zip("nm", x.shape))
        return [
            np.asarray(y)[tuple(slice(evaluate_size(str(dim), sizes)) for dim in shape)]
            for y, shape in zip(results, shapes, strict=True)
        ]

    return run


def compare(function, all_sizes):
    rng, padded = np.random.default_rng(0), at_capacity(function)
    for sizes in all_sizes:
        x = rng.normal(size=(*sizes, 4)).astype("float32")
        for found, expected in zip(padded(x), jax.jit(function)(x), strict=True):
            tolerance = 1e-4 if found.dtype.kind == "f" else 0
            np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)


@pytest.mark.exhaustive(drawn=4)
@pytest.mark.parametrize("name", CASES)
def test_a_rule_gives_the_values_and_gradients_of_the_exact_shape(name):
    rng = np.random.default_rng(list(CASES).index(name))
    edges = [(1, 7), (6, 1), (6, 7), (5, 6)]
    compare(with_gradient(CASES[name]), [rng.integers(2, 6, 2), edges[rng.integers(4)]])


@pytest.mark.parametrize("name", ["sums", "merge", "random"])
def test_a_size_of_zero_gives_the_identity(name):
    compare(lambda x: jax.tree.leaves(CASES[name](x)), [(0, 3), (2, 0)])


def test_every_rule_that_mixes_entries_has_a_case():
    def names(jaxpr):
        for eqn in jaxpr.eqns:
            yield eqn.primitive.name
            for inner in jaxprs_in_params(eqn.params):
                yield from names(inner)

    x = jax.ShapeDtypeStruct((N, M, 4), "float32")
    used = {name for f in CASES.values() for name in names(jax.make_jaxpr(with_gradient(f))(x))}
    used |= {"free_size"} if SEQUENCES.suits(jnp.ones(1, "float32")) else {"free_size", "ffi_call"}
    assert {RULES[name].apply for name in used & RULES.keys()} == {
        rule.apply for rule in RULES.values()
    }


def test_a_primitive_with_no_rule_is_refused_only_if_it_has_a_free_size():
    with pytest.raises(NoRule, match="fft"):
        at_capacity(lambda x: [jnp.fft.fft(x, axis=1).real])(np.ones((2, 2, 4), "float32"))
    compare(lambda x: [jnp.fft.fft(x.sum((0, 1))).real], [(2, 3)])
