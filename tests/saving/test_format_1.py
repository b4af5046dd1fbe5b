"""Programs of format 1, where int32 stood for int64, give what the releases that saved them gave.

Beside each file are calls, with the results of that release. The fixtures are never made again.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import tracer
from tracer import Ragged

PROGRAMS = Path(__file__).parents[1] / "fixtures" / "programs_v1"
NAMES = "ids large ragged built control masks slope x64 first_ids first_ragged".split()


def decoded(item):
    if "ragged" in item:
        return Ragged.from_list(item["ragged"], dtype=item["dtype"])
    return np.array(item["tensor"], item["dtype"])


def assert_same(found, expected, has_int32):
    """The first release had no int32 apart from its int64, which wrapped at 32 bits."""
    if type(expected) is not dict:
        assert (type(found), found) == (type(expected), expected)
        return
    dtype = expected["dtype"] if has_int32 else expected["dtype"].replace("int32", "int64")
    assert found.dtype == dtype
    if "ragged" in expected:
        assert list(map(len, found.to_list())) == list(map(len, expected["ragged"]))
        found, values = found.values, np.concatenate(expected["ragged"])
    else:
        values = np.array(expected["tensor"], dtype)
    if dtype.startswith("float"):
        np.testing.assert_allclose(found.numpy(), values, rtol=1e-14 if "64" in dtype else 1e-5)
    else:
        wrapped = found.numpy() if has_int32 else found.numpy().astype("int32")
        assert wrapped.tolist() == values.tolist()


def assert_calls(layer, name):
    for call in json.loads((PROGRAMS / f"{name}.json").read_text()):
        if "seed" in call:
            if name.startswith("first"):  # dropout drew other numbers
                continue
            layer.train()
            tracer.seed(call["seed"])
        outputs = layer(*map(decoded, call["inputs"]))
        for found, expected in zip(outputs, call["outputs"], strict=True):
            assert_same(found, expected, not name.startswith("first"))


@pytest.mark.parametrize("name", NAMES)
def test_a_program_gives_the_same_values_in_the_same_dtypes(name):
    assert_calls(tracer.jit.load(PROGRAMS / name), name)


@pytest.mark.parametrize("name", ["ids", "control"])
def test_it_can_be_saved_again_in_format_2(name, tmp_path):
    tracer.jit.save(tracer.jit.load(PROGRAMS / name), tmp_path / name)
    assert_calls(tracer.jit.load(tmp_path / name), name)


def test_large_ids_are_exact():
    ids = np.array([[987654321987, 1, 2**40], [5, 2**33, 3]])
    layer = tracer.jit.load(PROGRAMS / "ids")

    outputs = layer(ids, np.array([1, 3], "int32"))

    assert outputs[3].tolist() == ids.sum(1).tolist()
    assert outputs[14].tolist() == (ids * 1000 + [1, 2, 3]).tolist()
    assert outputs[15].tolist() == (ids % 1000).tolist()
    assert [layer.calls.dtype, layer.small.dtype] == ["int64", "int32"]


def test_a_result_that_was_checked_to_fit_in_32_bits_need_not():
    ids = np.array([1, 2**31])
    hashed, doubled, _ = tracer.jit.load(PROGRAMS / "large")(ids)
    assert hashed.tolist() == ((ids * 3_000_000_007 + 5_000_000_000) % 1009).tolist()
    assert doubled.tolist() == [2, 2**32]
