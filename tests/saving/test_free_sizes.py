"""A Program saved with None sizes gives what the original gives, at sizes it has never seen."""

import numpy as np
import pytest
from free_size_cases import CASES, input_spec, leaves, sample

import tracer
from tracer import nn

SIZES = [{"b": 3, "t": 5, "h": 9, "w": 12}, {"b": 2, "t": 2, "h": 4, "w": 7}]
DECIDED_BY_SIZE = ("odd_batch", "size_in", "same_shape", "size_extremes", "Branching")


@pytest.mark.exhaustive(drawn=5)
@pytest.mark.parametrize("name", CASES)
def test_a_loaded_program_agrees_with_the_original(name, tmp_path):
    tracer.seed(0)
    make, specs = CASES[name]
    original, rng = make(), np.random.default_rng(0)

    tracer.jit.save(original, tmp_path / "model", list(map(input_spec, specs)))
    loaded = tracer.jit.load(tmp_path / "model")

    if isinstance(original, nn.Layer):
        original.eval()
    compiled = tracer.to_static(lambda *inputs: original(*inputs))  # one compile, not one an op
    for sizes in SIZES if name in DECIDED_BY_SIZE else SIZES[:1]:
        inputs = [sample(spec, sizes, rng) for spec in specs]
        with tracer.no_grad():
            found, expected = leaves(loaded(*inputs)), leaves(compiled(*inputs))
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
    assert "defer" not in str(loaded.explain())
