"""An embedding that is only pooled becomes one kernel, and nothing else changes."""

import jax
import numpy as np
import pytest
from ragged_samples import parameter

import tracer
import tracer.nn.functional as F
from tracer import Ragged
from tracer.core import x64
from tracer.runtime import executable
from tracer_ops import has_native_kernels

TOKENS = [[4, 1, 4, 0], [], [2], [0, 3]]
UNFUSED = {"embedding", "embedding_grad", "sequence_pool", "sequence_pool_grad"}


def pools(x, *modes):
    return sum(tracer.sin(F.sequence_pool(x, mode) + i).sum() for i, mode in enumerate(modes))


def one_detached(ids, table):
    x = F.embedding(ids, table)
    return pools(x, "sum") * F.sequence_pool(x, "max").detach().sum()


def rows_used_too(ids, table):
    x = F.embedding(ids, table)
    return pools(x, "sum") + (x * x).sum()


# A loss, and whether its lookups can be fused.
LOSSES = {
    "one mode": (lambda ids, table: pools(F.embedding(ids, table), "sqrt"), True),
    "several": (lambda ids, t: pools(F.embedding(ids, t), "max", "average", "max", "last"), True),
    "padding": (lambda ids, table: pools(F.embedding(ids, table, 0), "min", "sum"), True),
    "shared table": (
        lambda ids, t: pools(F.embedding(ids, t), "sum") * pools(F.embedding(4 - ids, t), "max"),
        True,
    ),
    "one detached": (one_detached, True),
    "rows used too": (rows_used_too, False),
}


@pytest.fixture
def lowered(monkeypatch):
    """The types of the ops that reach XLA."""
    types = set()

    def watch(block):
        types.update(op.type for op in block.walk())
        return block

    monkeypatch.setattr(executable, "PASSES", [*executable.PASSES, watch])
    return types


def train_step(loss_of, table):
    def step(ids):
        loss = loss_of(ids, table)
        return loss, tracer.grad(loss, table)[0]

    return step


@pytest.mark.parametrize("name", LOSSES)
def test_a_train_step_gives_the_eager_results(name, lowered):
    loss_of, fusable = LOSSES[name]
    step, ids = train_step(loss_of, parameter(5, 3)), Ragged.from_list(TOKENS)

    for found, expected in zip(tracer.to_static(step, full_graph=True)(ids), step(ids)):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-5, atol=2e-5)

    assert ("lookup_pool_grad" in lowered, lowered.isdisjoint(UNFUSED)) == (fusable, fusable)


def test_a_static_forward_pass_is_fused_under_an_eager_backward(lowered):
    loss_of, ids, table = LOSSES["several"][0], Ragged.from_list(TOKENS), parameter(5, 3)

    found, expected = (
        tracer.grad(f(ids, table), table)[0] for f in (tracer.to_static(loss_of), loss_of)
    )

    np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-5, atol=2e-5)
    assert "lookup_pool" in lowered


def test_second_derivatives_are_right():
    ids, table = Ragged.from_list(TOKENS), parameter(5, 3)

    def curvature(ids):
        (slope,) = tracer.grad(pools(F.embedding(ids, table), "sum"), table, create_graph=True)
        return tracer.grad((slope * slope).sum(), table)[0]

    np.testing.assert_allclose(
        tracer.to_static(curvature)(ids), curvature(ids), rtol=1e-4, atol=1e-3
    )


def test_the_program_shows_the_users_ops_and_no_others():
    table = parameter(5, 3)
    pooled = tracer.to_static(lambda ids: F.sequence_pool(F.embedding(ids, table), "sum"))

    program = pooled.program(Ragged.from_list(TOKENS))

    assert [op.type for op in program.ops] == ["embedding", "sequence_pool"]


@pytest.mark.cpu_only
def test_the_rows_never_exist_on_the_cpu():
    step = tracer.to_static(train_step(LOSSES["several"][0], parameter(5, 3)))
    program = step.program(Ragged.from_list(TOKENS))
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in program.inputs]

    with x64.enabled():
        lower = executable.executables_for(program).plain.jitted.trace(*shapes).lower
        text = lower(lowering_platforms=("cpu",)).as_text()

    assert ("512x3xf32" in text) is not has_native_kernels()
