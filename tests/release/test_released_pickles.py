"""What version 0.1 pickled still loads and works. The fixtures are never made again.

A layer's pickle also holds an input, and the result that version 0.1 gave for it.
"""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tracer

PICKLES = Path(__file__).parents[1] / "fixtures" / "pickles_v0.1"


def load(name):
    return pickle.loads((PICKLES / f"{name}.pickle").read_bytes())


def test_a_tensor_keeps_its_values_and_takes_a_gradient():
    x = load("tensor")
    x.square().sum().backward()
    assert type(x) is tracer.Tensor
    assert x.grad.tolist() == [[3.0, -4.0], [0.0, 8.0]]


def test_a_ragged_keeps_its_levels():
    batch = load("ragged")
    assert type(batch) is tracer.Ragged
    assert (batch + 1).to_list() == [[[2, 3], []], [[4]]]


@pytest.mark.parametrize("name", ["layer", "static_layer", "loaded_layer"])
def test_a_layer_gives_the_same_result(name):
    layer, x, expected = load(name)
    np.testing.assert_allclose(layer(tracer.to_tensor(x)).numpy(), expected, rtol=1e-4, atol=1e-5)


def test_an_optimizer_and_a_scaler_take_the_same_next_step():
    model, optimizer, scaler, x, expected = load("training")
    scaler.scale(model(tracer.to_tensor(x)).square().mean()).backward()
    scaler.step(optimizer)
    np.testing.assert_allclose(model.weight.numpy(), expected, rtol=1e-4, atol=1e-5)


def test_a_loader_gives_its_batches():
    assert [batch.tolist() for (batch,) in load("loader")] == [[5, 3], [1]]


def test_an_input_spec_keeps_its_fields():
    assert load("input_spec") == tracer.static.InputSpec([None, 3], "int64", "ids", lod_level=1)


def test_a_pickle_loads_before_tracer_is_imported():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).lod)"
    data = (PICKLES / "ragged.pickle").read_bytes()
    run = subprocess.run([sys.executable, "-c", code], input=data, capture_output=True, check=True)
    assert run.stdout.decode().strip() == "[[0, 2, 3], [0, 2, 2, 3]]"
