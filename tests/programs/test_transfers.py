"""What lies on an accelerator stays there. A CPU stands in for one, and its reads are counted."""

import contextlib

import numpy as np
import pytest
from counting import as_on_an_accelerator, compiles, device_reads

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer.runtime.state import StatefulCall


def batches(count):
    generator = np.random.default_rng(0)
    for _ in range(count):
        lengths = generator.integers(0, 40, 6)
        values = generator.normal(size=(lengths.sum(), 3)).astype("float32")
        padded = np.zeros((6, lengths.max(), 3), "float32")
        padded[np.arange(lengths.max()) < lengths[:, None]] = values
        yield values, lengths, padded


@pytest.mark.parametrize("accelerator", [True, pytest.param(False, marks=pytest.mark.cpu_only)])
@pytest.mark.usefixtures("on_xla")
def test_the_views_of_a_ragged_take_few_compiles_and_no_transfer(accelerator):
    with as_on_an_accelerator() if accelerator else contextlib.nullcontext(), compiles() as made:
        for values, lengths, padded in batches(20):
            x = Ragged.from_lengths(values, lengths) * 2
            for _ in range(3):  # by now the offsets are on the device too
                F.sequence_pool(x, "sum")
            with device_reads() as reads:
                rows, dense, item = x.values, x.to_padded(), x[1]
                again = F.sequence_unpad(dense, x.lengths)
                rebuilt = Ragged.from_lengths(rows, lengths)
            assert bool(reads) != accelerator
            for found in (rows, again.values, rebuilt.values):
                np.testing.assert_array_equal(found.numpy(), values * 2)
            np.testing.assert_array_equal(dense.numpy(), padded * 2)
            np.testing.assert_array_equal(item.numpy(), padded[1, : lengths[1]] * 2)
    assert len(made) <= (6 if accelerator else 2)


def test_gradients_pass_through_the_views_on_the_device():
    ((values, lengths, padded),) = batches(1)
    x = tracer.to_tensor(padded, stop_gradient=False)
    with as_on_an_accelerator(), device_reads() as reads:
        batch = F.sequence_unpad(x * 1, lengths)
        (batch.values.square().sum() + batch.to_padded().square().sum()).backward()
    assert not reads
    np.testing.assert_allclose(x.grad.numpy(), 4 * padded, rtol=1e-6)


def alternate(wrap):
    """A GAN's two steps, which share running statistics, and an evaluation after each round."""
    tracer.seed(0)
    maker = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 2))
    judge = nn.Sequential(nn.BatchNorm1D(2), nn.Linear(2, 1))
    noise = tracer.to_tensor(np.random.default_rng(0).normal(size=(4, 2)), "float32")

    def step_of(model, sign):
        optimizer = tracer.optimizer.SGD(0.1, parameters=model.parameters())

        def step():
            (sign * judge(maker(noise)).square()).mean().backward()
            optimizer.step()
            maker.clear_gradients(), judge.clear_gradients()

        return wrap(step)

    steps = step_of(judge, 1), step_of(maker, -1)
    with device_reads() as reads:
        for _ in range(4):
            for step in steps:
                step()
            with tracer.no_grad():
                made = maker(maker(noise))
    return made.numpy(), reads


def test_a_second_step_and_an_evaluation_read_no_packed_buffer():
    with as_on_an_accelerator():
        found, reads = alternate(tracer.to_static)
    assert not reads
    np.testing.assert_allclose(found, alternate(lambda step: step)[0], rtol=1e-3, atol=1e-5)


def test_a_step_sends_its_learning_rate_only_when_it_changes(monkeypatch):
    model, sent, call = nn.Linear(3, 1), [], StatefulCall.__call__
    optimizer = tracer.optimizer.SGD(0.5, parameters=model.parameters())

    def counting(self, tensors, data, inputs, done):
        sent.append(sum(type(x) is np.ndarray for x in inputs))
        return call(self, tensors, data, inputs, done)

    @tracer.to_static(full_graph=True)
    def step(x):
        model(x).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    monkeypatch.setattr(StatefulCall, "__call__", counting)
    rates = [0.5, 0.5, 0.5, 0.25, 0.25, 0.5]
    for rate in rates:
        optimizer.set_lr(rate)
        step(tracer.to_tensor(np.ones((1, 3), "float32")))

    assert sent == [2, 1, 1, 2, 1, 2]
    assert model.bias.item() == -sum(rates)
