"""Run the native kernels under AddressSanitizer and UBSan, on good and on nonsense indices.

`make sanitize` runs this. It builds the library for the widest vectors and for the baseline ones,
and runs itself again on each with the sanitizer's runtime loaded.
"""

import sys
from pathlib import Path

import jax
import numpy as np
from pooling_oracle import MODES, lookup_by_loop, offsets_of, pool_by_loop
from sanitizer import build_and_rerun

import tracer_ops

SHAPES = [(1, 1, 1), (50, 7, 127), (40_000, 3_000, 8), (9_000, 300, 72), (20_000, 2, 64)]


def nonsense(rng, size, limit):
    extremes = rng.choice([-(2**31), -1, limit, limit + 1, 2**31 - 1], size)
    return np.where(rng.random(size) < 0.3, extremes, rng.integers(0, limit, size)).astype("int32")


def exercise(rng, rows, sequences, width, mode, lookup):
    def pool(values, ids, offsets):
        if lookup:
            return tracer_ops.lookup_pool(values, ids, offsets, mode)
        return tracer_ops.segment_pool(values, offsets, mode)

    # Two executables, so that each buffer is an allocation of its own, with guards around it.
    forward = jax.jit(lambda values, *indices: jax.vjp(lambda x: pool(x, *indices), values))
    backward = jax.jit(lambda pull, cotangent: pull(cotangent)[0])
    plain = jax.jit(pool)
    values = rng.integers(-99, 99, (rows // 3 + 1 if lookup else rows, width)).astype("float32")
    ones = np.ones((sequences, width), "float32")

    def run(ids, offsets):
        pooled, pull = forward(values, ids, offsets)
        return jax.block_until_ready((pooled, backward(pull, ones), plain(values, ids, offsets)))

    ids = rng.integers(0, len(values), rows, dtype="int32")
    for live in (rows, rows // 2, 0):
        offsets = offsets_of(rng.multinomial(live, rng.dirichlet(np.full(sequences, 0.3))))
        pooled, gradient = (
            lookup_by_loop(values, ids, offsets, mode)
            if lookup
            else pool_by_loop(values, offsets, mode)
        )
        for result, expected in zip(run(ids, offsets), (pooled, gradient, pooled)):
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)
    for _ in range(5):
        run(nonsense(rng, rows, len(values)), nonsense(rng, sequences + 1, rows))


def main():
    if len(sys.argv) == 1:
        variants = {"widest": "-O1", "baseline": "-O1 -DTRACER_BASELINE_ONLY"}
        return build_and_rerun(__file__, "segment/handlers.cc", variants)
    tracer_ops.backend.SEGMENTS.path = Path(sys.argv[1])
    assert tracer_ops.has_native_kernels()
    rng = np.random.default_rng(0)
    number_rows = jax.jit(tracer_ops.segment_ids, static_argnums=1)
    for rows, sequences, width in SHAPES:
        for mode in MODES:
            exercise(rng, rows, sequences, width, mode, lookup=False)
            exercise(rng, rows, sequences, width, mode, lookup=True)
        ids = np.asarray(number_rows(nonsense(rng, sequences + 1, rows), rows))
        assert ids.min() >= 0 and ids.max() <= sequences
    print(f"{Path(sys.argv[1]).stem}: the sanitizers found nothing")


if __name__ == "__main__":
    main()
