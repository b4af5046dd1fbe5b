"""NumPy arrays, a cleared sparse gradient and JAX functions share compiles as tensors do."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from counting import compiles

import tracer
import tracer.nn.functional as F
from tracer import nn
from tracer.static import InputSpec

LENGTHS = range(3, 15)


def test_numpy_arguments_do_nested_ones_too(tmp_path):
    def f(batch):
        return tracer.to_tensor(batch["x"][0]).sum() / len(batch["x"][0]) + batch["x"][0].size

    tracer.jit.save(lambda b: b["x"][0].mean(), tmp_path / "m", [{"x": [InputSpec([None])]}])
    for run, extra in ((tracer.to_static(f), 1), (tracer.jit.load(tmp_path / "m"), 0)):
        with compiles() as seen:
            found = [run({"x": [np.arange(n, dtype="float32")]}).item() for n in LENGTHS]
        assert found == pytest.approx([(n - 1) / 2 + extra * n for n in LENGTHS])
        assert len(seen) == 2


def test_an_array_whose_contents_python_reads_is_guarded_by_shape_too():
    static = tracer.to_static(lambda x, a: x * float(a.sum(0)[0]))
    shapes = [(2, 3), (3, 2)]
    assert [static(tracer.ones([]), np.ones(shape)).item() for shape in shapes] == [2, 3]


@pytest.mark.parametrize("lookups", [1, 2])
def test_a_sparse_step_may_clear_its_gradients_first(lookups):
    def trained(static):
        tracer.seed(0)
        table = nn.Embedding(50, 4, sparse=True)
        opt = tracer.optimizer.SGD(0.1, parameters=table.parameters())

        def step(ids):
            opt.clear_grad()
            sum(table(ids[i:]).square().mean() for i in range(lookups)).backward()
            opt.step()

        step = static(step)
        for n in LENGTHS:
            step(tracer.to_tensor(np.arange(n)))
        return table.weight.numpy()

    expected = trained(lambda f: f)
    with compiles() as seen:
        np.testing.assert_allclose(trained(tracer.to_static), expected, rtol=1e-5)
    assert seen.count("jit(program)") <= 2


def test_a_sparse_gradient_that_adds_up_over_calls_stops_compiling():
    table = nn.Embedding(8, 4, sparse=True)
    step = tracer.to_static(lambda ids: table(ids).sum().backward())
    with warnings.catch_warnings(action="ignore"):  # that each size is compiled
        for _ in range(3):
            with compiles() as seen:
                for n in (3, 4, 5):
                    step(tracer.arange(n))
    assert "jit(program)" not in seen
    assert table.weight.grad.numpy()[:, 0].tolist() == [9, 9, 9, 6, 3, 0, 0, 0]


@pytest.mark.parametrize(
    "function, traces",
    [
        (lambda x: jnp.tanh(x).mean() / x.shape[0], 1),
        (lambda x: x.sum() * {7: 3.0}.get(x.shape[0], 1.0), 2),
        (lambda x: x.mean() if x.shape[0] % 2 == 0 else x.max(), len(LENGTHS)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*compil")
def test_a_jax_function_shares_a_trace_only_where_it_is_the_same(function, traces):
    op = tracer.from_jax(function)
    static = tracer.to_static(lambda x: op(x), dynamic=True)
    for n in LENGTHS:
        x = np.arange(n, dtype="float32")
        assert static(tracer.to_tensor(x)).item() == pytest.approx(float(function(x)))
    assert static._cache.traces <= traces


@pytest.mark.parametrize("lengths, advised", [((8, 3, 8, 3), False), ((8, 3, 5, 6), True)])
def test_explain_suggests_dynamic_where_it_would_save_a_compile(lengths, advised):
    static = tracer.to_static(lambda x: x.sum())
    assert [static(tracer.ones([n])).item() for n in lengths] == list(lengths)
    assert ("dynamic=True" in static.explain()) is advised


def test_several_raggeds_are_free_from_the_first_call():
    static = tracer.to_static(lambda xs, y: sum(F.sequence_pool(x, "sum") for x in xs) + y)
    for n in (20, 23, 17):
        xs = [tracer.Ragged.from_list([[[1.0]] * k] * n) for k in (1, 2, 3)]
        assert static(xs, tracer.ones([n, 1])).tolist() == [[7.0]] * n
    assert static._cache.traces == 1
