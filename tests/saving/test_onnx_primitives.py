"""JAX functions give the same in ONNX Runtime as in XLA, at the edges of their domains too.

Each is a `from_jax` function, so it exports by the rules for its primitives alone.
"""

# ruff: noqa: E501
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from onnx_files import exported, flat

import tracer
from tracer.static import InputSpec

rng = np.random.default_rng(0)
EDGES = [0, 1, -1, 0.5, -0.5, 1.5, -2.5, 1e-9, -3e-5, 0.999, 3, -7.3, 40, np.inf, -np.inf, np.nan]
INPUTS = {
    "x": np.float32(EDGES),
    "d": np.float64(EDGES),
    "i": np.int64([0, 1, -1, 7, -7, 2**31 + 5, 2**62 + 3, -(2**63), 64, 3]),
    "s": np.int8([0, 1, -1, 7, -128, 127, 3, 8]),
    "u": np.uint32([0, 1, 2**32 - 1, 2**31, 33, 5]),
    "m": rng.normal(size=(5, 6)).astype("float32"),
    "c": rng.normal(size=(3, 4, 5, 6)).astype("float32"),
    "at": np.int32([[0, 0], [4, 5], [2, 9], [-9, 1], [2, 3], [2, 3]]),
}
SPECIAL = "log1p expm1 exp2 cbrt tan sinh cosh asin acos atan asinh acosh atanh erf erfc erf_inv"
CASES = [
    *[f"lax.{name}(x), lax.{name}(d)" for name in f"{SPECIAL} digamma".split()],
    "lax.lgamma(x)[None], lax.lgamma(d)[None]",  # XLA's is only near 0 at 1, so with a tolerance
    "jnp.polyval(m[0], m), jnp.hanning(9), jax.vmap(jax.grad(jnp.tanh))(x), jnp.sinc(m)",
    "jax.image.resize(m, (7, 9), 'lanczos3'), jnp.frexp(m), jnp.ldexp(m, 3), jnp.nonzero(i, size=9)",
    "lax.round(x), jnp.round(x), lax.sign(x), lax.is_finite(x), lax.rsqrt(x), x**-3",
    "[f(x[:, None], x[None]) for f in (lax.atan2, lax.rem, lax.pow, lax.max, lax.ne)]",
    "lax.nextafter(x[1:, None], x[None]), lax.nextafter(d[1:, None], d[None])",
    "x.view('int32'), d.view('uint64'), (u | 2**29).view('float32'), jnp.signbit(x)",
    "[(x * 1e9).astype(t) for t in ('int8', 'uint8', 'int32', 'int64', 'bool', 'float16')]",
    "[f(a[:, None], a[None]) for a in (i, s, u) for f in (lax.div, lax.rem, lax.mul, lax.min)]",
    "[f(a[:, None], a[None]) for a in (i, s, u) for f in (lax.shift_left, jnp.right_shift)]",
    "[f(a) for a in (i, s, u) for f in (lax.population_count, lax.clz, lax.neg, jnp.sort)]",
    "i.sum(), i[3:7].prod(), s.sum(dtype='int8'), jnp.cumsum(i), jnp.bitwise_xor.reduce(i)",
    "x.max(), x[:-1].min(), x.argmax(), x.argmin(), lax.cummax(x), lax.cummin(x, reverse=True)",
    "lax.cumprod(m, 1), lax.cumlogsumexp(m), lax.cumsum(m, 1, True), lax.reduce(m, m[0, 0] * 0, jnp.hypot, [0])",
    "jnp.sort(x), jnp.argsort(d), lax.top_k(x, 5), jnp.lexsort((s, s // 4)), jnp.searchsorted(jnp.sort(x), x)",
    "[m.at[at[:, 0], at[:, 1]].get(mode=mode) for mode in ('fill', 'clip')], c[:, at[:2, 0], :, at[:2, 1]]",
    "jax.vmap(lambda a: lax.dynamic_slice(m, a, (2, 3)))(at), jax.vmap(jnp.take)(m.T, at[:, 0])",
    "[getattr(m.at[at[:, 0], at[:, 1]], f)(x[-6:]) for f in ('add', 'subtract', 'mul', 'min', 'max')]",
    "m.at[at[:5, 0], at[:5, 1]].set(9), c.at[1, :, at[:3, 0], 1:4].add(1), c.at[:, 1:3].set(0)",
    "[lax.dynamic_update_slice(m, m[:2, :3], a) for a in at[:4]], lax.dynamic_slice(m, at[2], (2, 2))",
    "lax.pad(m, x[3], [(1, -2, 1), (-1, 3, 2)]), m[::-2, 1::3], jnp.tile(m, (2, 1)), jnp.split(m, [1], 1)",
    "jnp.einsum('abcd,cd->ba', c, m), jnp.einsum('abcd,aecf->fbaed', c, c), m[0] @ m[1], at.T @ at",
    "lax.conv_general_dilated(c, c[:2, :2, :2, :3], (2, 1), [(1, -1), (0, 2)], (2, 1), (1, 2), None, 2)",
    "lax.conv(*[a.astype('float64') for a in (c, c[:2, :, :2, :3])], (2, 1), 'SAME')",
    "lax.reduce_window(m, -jnp.inf, lax.max, (2, 3), (2, 1), 'SAME', None, (1, 2))",
    "jnp.fft.fft(m), jnp.fft.rfft(m, axis=0), jnp.fft.ifft2(c), jnp.fft.rfftn(m)",
    "jnp.fft.irfft(jnp.fft.rfft(m) * (1 + 1j)), jnp.fft.irfftn(jnp.fft.rfftn(m.T), m.T.shape, (0, 1))",
    "jnp.linalg.solve(m[:, :5], m), jnp.linalg.slogdet(c[..., :5]), jnp.linalg.cholesky(m @ m.T)",
    "lax.scan(lambda a, b: (a + b, a * b), m[0], m, reverse=True), lax.map(jnp.sin, m[:0])",
    "lax.map(lambda k: lax.switch(k, [jnp.sin, jnp.cos, jnp.exp], m), at[:, 0])",
    "jax.vmap(lambda a: lax.while_loop(lambda a: a < 9, lambda a: a * 2, abs(a)))(m[0])",
    "[jax.random.normal(k, (9,), 'float32') for k in jax.random.split(jax.random.key(s[3]))]",
    "jax.random.categorical(jax.random.fold_in(jax.random.key(0), s[3]), m)",
]


@pytest.mark.exhaustive(drawn=4)
@pytest.mark.parametrize("case", CASES)
def test_a_jax_function_gives_what_xla_gives(case, tmp_path):
    def function(*arrays):
        names = {"jax": jax, "jnp": jnp, "lax": lax} | dict(zip(INPUTS, arrays))
        return jax.tree.leaves(eval(case, names))

    wrapped, spec = (
        tracer.from_jax(function),
        [InputSpec(x.shape, x.dtype) for x in INPUTS.values()],
    )
    found = exported(lambda *xs: wrapped(*xs), tmp_path, spec)(*INPUTS.values())
    with jax.enable_x64(True):
        expected = flat(jax.jit(function)(*INPUTS.values()))
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.dtype.kind != "f" or "nextafter" in case:
            np.testing.assert_array_equal(ours, theirs)
        else:
            tolerance = 1e-11 if ours.dtype == "float64" else 3e-5
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance * (ours.ndim > 1))
