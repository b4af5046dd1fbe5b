"""`recompute` changes what is kept between the passes, and nothing else."""

import gc

import jax
import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer.distributed.fleet.utils import recompute


def plainly(function, *args, use_reentrant=True, **kwargs):
    return function(*args, **kwargs)


class Model(nn.Layer):
    """Dropout, batch norm, a shared weight, nesting, effects and a result kept on the layer."""

    def __init__(self, call):
        super().__init__()
        self.call, self.calls = call, 0
        self.first, self.norm, self.shared = nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Linear(4, 4)
        self.unused = nn.Linear(4, 4)

    def inner(self, x):
        return F.dropout(self.shared(x), 0.5)

    def block(self, x, scale, *, name):
        self.calls += 1
        hidden = F.dropout(self.norm(self.first(x)), 0.5)
        self.penalty = (hidden * hidden).mean()
        with tracer.no_grad():
            hidden.scale_(0.5)  # unseen by the tape, but not by the ops that follow
        return {name: self.shared(self.call(self.inner, hidden)) * scale, "size": 4}

    def forward(self, x):
        result = self.call(self.block, x, 2.0, name="y", use_reentrant=False)
        return (self.shared(result["y"]) ** 2).mean() / result["size"] + self.penalty


def run(call, tier, amp=False):
    tracer.seed(0)
    model, x = Model(call), tracer.randn([6, 4])
    forward = tracer.to_static(model.forward, full_graph=True) if tier == "forward" else model

    def step(x):
        with tracer.amp.auto_cast(amp, dtype="bfloat16"):
            loss = forward(x)
        if tier == "deferred":
            loss.numpy()
        loss.backward()
        return loss

    if tier in ("whole", "deferred"):
        step = tracer.to_static(step, full_graph=tier == "whole")
    loss = step(x)
    assert model.calls == 1 and model.unused.weight.grad is None
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    return [loss, tracer.rand([6, 4]), *model.buffers(), *gradients]


def assert_same(found, expected, tolerance=1e-5):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("tier", ["eager", "deferred", "whole", "forward"])
def test_results_gradients_draws_and_statistics_are_those_of_a_plain_call(tier):
    assert_same(run(recompute, tier), run(plainly, "eager"))


def test_the_second_pass_makes_the_same_casts():
    assert_same(run(recompute, "eager", amp=True), run(plainly, "eager", amp=True))


@pytest.mark.parametrize("static", [False, True])
def test_raggeds_branches_and_second_derivatives(static):
    table = tracer.to_tensor(np.linspace(-1, 2, 10, dtype="float32").reshape(5, 2))
    table.stop_gradient = False

    def block(tokens):
        rows = tracer.tanh(F.embedding(tokens, table))
        pooled = F.sequence_pool(rows, "sum")
        return rows, pooled * pooled if pooled.sum() > 0 else -pooled

    def gradients(call, tokens):
        rows, pooled = call(block, tokens)
        loss = pooled.sum() + F.sequence_pool(rows, "max").sum()
        (first,) = tracer.grad(loss, table, create_graph=True)
        return first, tracer.grad((first * first).sum(), table)[0]

    tokens = Ragged.from_list([[4, 3], [], [0, 3, 2]])
    tested = tracer.to_static(gradients, full_graph=True) if static else gradients
    assert_same(tested(recompute, tokens), gradients(plainly, tokens))


@pytest.mark.parametrize("tier", ["eager", "forward"])
def test_a_sparse_gradient_stays_sparse(tier):
    table = nn.Embedding(4, 2, sparse=True)
    opt = tracer.optimizer.Adam(0.1, parameters=table.parameters(), lazy_mode=True)

    def forward(ids):
        return recompute(lambda: tracer.tanh(table(ids)))

    forward = forward if tier == "eager" else tracer.to_static(forward, full_graph=True)
    for row in range(2):
        before = table.weight.numpy()
        forward(tracer.to_tensor([row])).backward()
        opt.step()
        opt.clear_grad()
        assert np.flatnonzero((table.weight.numpy() != before).any(1)).tolist() == [row]


def test_a_weight_that_changes_before_the_backward_pass_counts_as_it_was():
    w = tracer.to_tensor([2.0], stop_gradient=False)
    y = recompute(lambda: w * w * w)
    w.set_value(tracer.to_tensor([5.0]))
    y.backward(retain_graph=True)
    y.backward()
    assert w.grad.tolist() == [24]
    with pytest.raises(RuntimeError, match="freed"):
        y.backward()


def test_an_exception_and_an_unsupported_option():
    with pytest.raises(ZeroDivisionError):
        recompute(lambda: 1 / 0)
    with pytest.raises(NotImplementedError, match="offload_indices"):
        recompute(abs, 1, offload_indices=[0])
    assert recompute(abs, -1, preserve_rng_state=False) == 1


ROWS, WIDTH, BLOCKS, DEPTH = 1021, 8, 6, 4
ACTIVATION = ROWS * WIDTH * 4  # bytes


def deep_model(call, wrap=lambda block: block):
    def block():
        return nn.Sequential(
            *[f for _ in range(DEPTH) for f in (nn.Linear(WIDTH, WIDTH), nn.Tanh())]
        )

    blocks = [wrap(block()) for _ in range(BLOCKS)]

    def forward(x):
        for block in blocks:
            x = call(block, x)
        return x

    return forward


def activations_held(forward):
    def count():
        return sum(x.shape == (ROWS, WIDTH) for x in jax.live_arrays())

    x = tracer.ones([ROWS, WIDTH])
    gc.collect()
    gc.disable()  # a reference cycle must not be what frees them
    try:
        before = count()
        y = forward(x)
        held = count() - before
        y.sum().backward()
        assert count() - before == 1
    finally:
        gc.enable()
    return held


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        deep_model,
        lambda call: deep_model(call, tracer.to_static),
        lambda call: tracer.to_static(deep_model(call), full_graph=True),
    ],
    ids=["eager", "static blocks", "static model"],
)
@pytest.mark.usefixtures("on_xla")
def test_one_activation_of_each_block_is_held_between_the_passes(make):
    assert activations_held(make(recompute)) == BLOCKS
    assert activations_held(deep_model(plainly)) >= BLOCKS * DEPTH


@pytest.mark.usefixtures("on_xla")
def test_an_outer_call_frees_what_the_inner_ones_keep():
    assert activations_held(lambda x: recompute(deep_model(recompute), x)) == 1


def test_a_compiled_step_needs_less_memory():
    def temporaries(call):
        forward = deep_model(call)
        step = tracer.to_static(lambda x: (forward(x) ** 2).sum().backward())
        return step.program(tracer.ones([ROWS, WIDTH])).cost().temporary_bytes / ACTIVATION

    assert temporaries(plainly) >= BLOCKS * DEPTH
    assert temporaries(recompute) <= BLOCKS + DEPTH + 4
