"""What version 0.1 pickled still loads and works. The fixtures are never made again.

A layer's pickle also holds an input, and the result that version 0.1 gave for it. Two releases had
that number, and the second had a true int32.
"""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tracer

PICKLES = Path(__file__).parents[1] / "fixtures" / "pickles_v0.1"
DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()


def load(name):
    return pickle.loads((PICKLES / f"{name}.pickle").read_bytes())


def second(name):
    return load(f"../pickles_v0.1_second/{name}")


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


def test_tensors_raggeds_specs_and_batches_keep_their_dtypes():
    tensors = second("tensors")
    assert tensors.pop("large").tolist() == [987654321987]
    for name, tensor in tensors.items():
        assert tensor.dtype == name.replace("float64", "float32")  # which is all that it held
        assert tensor.tolist() == np.array([1, 0, 3]).astype(tensor.dtype).tolist()
    for name, batch in second("ragged").items():
        assert (batch.dtype, batch.to_list()) == (name, [[1, 2], [], [3]])
    assert [spec.dtype for spec in second("input_specs").values()] == ["int32", "int64", "float32"]
    wide, narrow = next(iter(second("loader")))
    assert (wide.dtype, narrow.dtype, wide.tolist()) == ("int64", "int32", [5, 3])


@pytest.mark.parametrize("name", ["int32", "int64"])
def test_a_new_pickle_of_a_spec_is_not_taken_for_an_old_one(name):
    assert pickle.loads(pickle.dumps(tracer.static.InputSpec([2], name))).dtype == name


@pytest.mark.parametrize("release", [load, second])
def test_a_dtype_means_what_its_name_says(release):
    named, _ = release("dtypes")
    for name in DTYPES:
        assert tracer.zeros([1], named[name]).dtype == name
        assert named[name] == getattr(tracer, name) == pickle.loads(pickle.dumps(named[name]))


def test_a_layer_casts_to_the_dtypes_that_it_keeps():
    layer, x, expected = second("layer")

    def casts(x):
        return [x.astype(kind) for kind in layer.kinds if x.dtype != kind]

    np.testing.assert_allclose(layer(tracer.to_tensor(x)).numpy(), expected, rtol=1e-4)
    for function in (casts, tracer.to_static(casts, full_graph=True)):
        assert [y.dtype for y in function(layer.count)] == ["int32", "float64"]


def test_a_layer_that_was_cast_to_float64_gives_the_same_result():
    layer, x, expected = second("float64_layer")
    np.testing.assert_allclose(layer(tracer.to_tensor(x)).numpy(), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("pickled", "program"),
    [("loaded_counter", "first_ids"), ("../pickles_v0.1_second/loaded_layer", "ids")],
)
def test_a_loaded_layer_goes_on_counting_and_takes_large_ids(pickled, program):
    call = json.loads((PICKLES.parent / "programs_v1" / f"{program}.json").read_text())[0]
    ids = np.array(call["inputs"][0]["tensor"]) + 7 * 10**12  # the model looks up ids % 7
    layer = pickle.loads(pickle.dumps(load(pickled)))

    outputs = layer(ids, np.array([1, 3], "int32"))

    np.testing.assert_allclose(outputs[0].numpy(), call["outputs"][0]["tensor"], rtol=1e-5)
    assert outputs[3].tolist() == ids.sum(1).tolist() and layer.calls.tolist() == [2]


def step(model, optimizer, x):
    model(tracer.to_tensor(x)).square().sum().backward()
    optimizer.step()
    return model[1].weight.numpy()


def test_each_optimizer_takes_the_same_next_step():
    for name, (*training, expected) in second("optimizers").items():
        np.testing.assert_allclose(step(*training), expected, rtol=1e-4, err_msg=name)


def test_a_checkpoint_resumes_with_the_same_step_and_random_numbers():
    state = tracer.load(PICKLES.parent / "checkpoint_v1_training.safetensors")
    model = tracer.nn.Sequential(tracer.nn.Embedding(5, 2), tracer.nn.Linear(2, 2))
    optimizer = tracer.optimizer.Adam(0.1, parameters=model.parameters())
    model.set_state_dict(state["model"])
    optimizer.set_state_dict(state["optimizer"])
    tracer.set_rng_state(state["random"])

    assert tracer.rand([2]).tolist() == state["draw"].tolist()
    np.testing.assert_allclose(step(model, optimizer, [1, 4]), state["next"], rtol=1e-4)
    assert [state["tensors"][name].dtype for name in ("int32", "int64")] == ["int32", "int64"]
    assert state["tensors"]["large"].tolist() == [987654321987]
    assert state["array"].tolist() == [1 + 1e-12] and state["ragged"].dtype == "int64"
