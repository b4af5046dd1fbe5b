"""Donation and packing are invisible, and a bad index changes nothing."""

import copy

import jax
import numpy as np
import pytest
from training_run import MODES, Run

import tracer
from tracer import nn

WAYS_OUT = {
    "clone": lambda p: p.clone(),
    "detach": lambda p: p.detach().clone(),
    "numpy": lambda p: p.numpy(),
    "asarray": np.asarray,
    "jax": lambda p: p.__jax_array__(),
    "dlpack": jax.numpy.from_dlpack,
    "astype": lambda p: p.detach().cast("float32"),
    "to_tensor": tracer.to_tensor,
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("way", WAYS_OUT)
def test_what_was_taken_from_a_parameter_keeps_its_value(way):
    run = Run("whole")
    taken, expected = [], []
    for _ in range(4):
        run.train(), run.train()
        for parameter in run.model.parameters():
            taken.append(WAYS_OUT[way](parameter))
            expected.append(parameter.tolist())
    run.train()
    assert [np.asarray(x).tolist() for x in taken] == expected
    assert expected[0] != run.model[0].weight.tolist()


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static], ids=["eager", "static"])
def test_a_pending_backward_pass_sees_the_weights_of_its_forward_pass(wrap):
    run = Run("whole")
    table, weight = run.model[0].weight, run.model[1].weight
    project = wrap(lambda x: (x @ table @ weight).sum())
    for _ in range(3):
        run.train(), run.train()
        x = tracer.to_tensor(np.ones(600, "float32"), stop_gradient=False)
        pending, expected = project(x), (table.numpy() @ weight.numpy()).sum(1)
        run.train(), run.train()
        pending.backward()
        np.testing.assert_allclose(x.grad.numpy(), expected, rtol=1e-4, atol=1e-5)


def test_writes_between_steps_and_a_second_step_function_reach_the_same_state():
    states = []
    for mode in ("eager", "whole"):
        run, kept = Run(mode), np.full((600, 8), 0.5, "float32")
        decay = lambda: [p.set_value(p * 0.9) for p in run.model.parameters()[:3]]
        decay = tracer.to_static(decay, full_graph=True) if mode == "whole" else decay
        donor = tracer.to_tensor(kept)
        for i in range(8):
            run.train()
            if i == 3:
                run.model[0].weight.set_value(donor)
                run.model[1].bias.set_value(np.ones(8, "float32"))
            if i % 2:
                decay()
        np.testing.assert_array_equal(donor.numpy(), kept)
        states.append(np.concatenate([p.numpy().ravel() for p in run.model.parameters()]))
    np.testing.assert_allclose(*states, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static], ids=["eager", "static"])
@pytest.mark.parametrize("convert", [tracer.to_tensor, lambda x: x], ids=["tensor", "array"])
def test_refilling_an_array_after_passing_it_changes_no_result(wrap, convert):
    ones = tracer.ones([256, 256])
    f = wrap(lambda x: (ones @ ones @ ones / 256**2 * x).mean())
    batch, results = np.zeros((256, 256), "float32"), []
    for i in range(30):
        batch[:] = i
        results.append(f(convert(batch)))
    assert [x.item() for x in results] == pytest.approx(range(30))


@pytest.mark.parametrize("mode", MODES[:3])
@pytest.mark.parametrize("shift", [None, 0], ids=["from the host", "computed"])
@pytest.mark.parametrize(
    "bad",
    [{"tokens": (1, 600, 2, 3)}, {"tokens": (-1, 1, 2, 3)}, {"labels": (0, 1, 3, 0)}],
    ids=str,
)
def test_a_bad_index_raises_changes_nothing_and_the_next_batch_trains(mode, shift, bad):
    run, reference = Run(mode, shift), Run(mode, shift)
    for _ in range(2):
        run.train(), reference.train()
        with pytest.raises(IndexError, match=r"(embedding|cross_entropy).*training_run.py:\d+"):
            run.train(**bad).item()
        assert run.state() == reference.state()
    assert run.train().item() == reference.train().item()
    assert run.state() == reference.state()


@pytest.mark.parametrize("full_graph", [True, False])
def test_a_tensor_that_escapes_from_a_call_is_an_ordinary_tensor(full_graph):
    layer, kept = nn.Linear(2, 2), []

    @tracer.to_static(full_graph=full_graph)
    def f(x):
        if not full_graph:
            np.random.rand()
        kept.append(layer(x))
        layer.last = x * 2
        return x

    for i in range(3):
        f(tracer.to_tensor([0.0, i]))
    assert layer.last.tolist() == [0, 4]
    np.testing.assert_allclose(kept[1].numpy(), layer.weight.numpy()[1], atol=1e-5)
    sum(kept).sum().backward()
    assert layer.weight.grad.tolist() == [[0, 0], [3, 3]]


@pytest.mark.parametrize(("switch", "top"), [(jax.debug_nans, 0.0), (jax.debug_infs, 1.0)])
@pytest.mark.parametrize("is_static", [False, True])
def test_a_debugging_switch_does_not_see_the_spare_entries_of_a_capacity(switch, top, is_static):
    def divide(x):
        return top / x

    divide = tracer.to_static(divide, dynamic=True) if is_static else divide
    with switch(True):
        for size in range(9, 15):
            assert divide(tracer.to_tensor([2.0] * size)).tolist() == [top / 2] * size
        with pytest.raises(FloatingPointError):
            divide(tracer.zeros([11]))


@pytest.mark.parametrize(("switch", "bad"), [(jax.debug_nans, np.nan), (jax.debug_infs, np.inf)])
def test_a_debugging_switch_that_stops_a_step_leaves_the_state_from_before_it(switch, bad):
    layer = nn.Linear(80, 80)
    step = tracer.to_static(lambda x: [p.set_value(p + x) for p in layer.parameters()])
    for _ in range(3):
        step(tracer.to_tensor(1.0))
    with switch(True):
        step(tracer.to_tensor(1.0))
        step(tracer.to_tensor(1.0))
        with pytest.raises(FloatingPointError):
            step(tracer.to_tensor(bad))
    step(tracer.to_tensor(1.0))
    assert layer.bias.tolist() == [6] * 80 and np.isfinite(layer.weight.numpy()).all()
