"""A few hundred of the generator's programs. `random_programs.py` runs any number."""

import pytest
from random_programs import check, op_by_op

from tracer.jit.guards import Guards


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_random_programs_agree_with_eager_mode(first):
    with op_by_op():
        outcomes = [check(seed) for seed in range(first, first + 100)]
    assert outcomes.count("whole") > 60


@pytest.mark.parametrize("seed", range(300, 312))
def test_random_programs_agree_when_xla_compiles_them(seed):
    assert check(seed)


def test_the_comparison_notices_a_missing_guard(monkeypatch):
    monkeypatch.setattr(Guards, "require_value", lambda *args: None)
    with op_by_op(), pytest.raises(AssertionError, match="eager .* static"):
        for seed in range(100):
            check(seed)
