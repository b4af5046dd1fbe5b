"""The draw of exhaustive cases follows the seed, and reaches every case."""

from types import SimpleNamespace

import pytest
import sampling


def item(name, marker=None):
    return SimpleNamespace(nodeid=name, get_closest_marker=lambda _: marker)


def test_a_seed_draws_the_same_cases_again_and_other_seeds_draw_the_rest():
    marker = pytest.mark.exhaustive(drawn=3).mark
    items = [item("plain"), *[item(f"table[{i}]", marker) for i in range(20)]]

    def drawn(seed):
        return {x.nodeid for x in items} - {x.nodeid for x in sampling.left_out(items, seed)}

    draws = [drawn(seed) for seed in range(60)]
    assert draws[0] == drawn(0) != draws[1]
    assert all(len(each) == 4 and "plain" in each for each in draws)
    assert len(set().union(*draws)) == len(items)


def test_the_seed_is_the_given_one_or_the_commit_or_fixed(monkeypatch):
    monkeypatch.setenv("TEST_SEED", "given")
    assert sampling.seed() == "given"
    monkeypatch.delenv("TEST_SEED")
    assert sampling.seed() == (sampling.commit() or "0")
    monkeypatch.delenv("TEST_SEED")
    monkeypatch.setenv("PATH", "")  # no git
    assert sampling.seed() == "0"
