"""`geometric` against NumPy, where Paddle is no oracle: ties, NaN and errors."""

import numpy as np
import pytest
from hypothesis import given
from ragged_samples import four_lengths, pieces, pool_loop, quick

import tracer
from tracer import geometric
from tracer.demo.compiles import CompileCounter

MODES = {"sum": "sum", "mean": "average", "max": "max", "min": "min"}


@pytest.mark.parametrize("reduce", MODES)
@quick
@given(lengths=four_lengths)
def test_segments_and_messages_match_a_loop(reduce, lengths):
    arrays = pieces([*lengths, 1])
    data, ids = np.concatenate(arrays), np.repeat(np.arange(5), [*lengths, 1])
    edges = np.random.default_rng(0).permutation(len(ids))

    by_segment = getattr(geometric, f"segment_{reduce}")(data, ids)
    by_message = geometric.send_u_recv(data, edges, ids[edges], reduce, out_size=5)

    for found in (by_segment, by_message):
        np.testing.assert_allclose(found.numpy(), pool_loop(arrays, MODES[reduce]), atol=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static], ids=["eager", "static"])
@pytest.mark.parametrize(
    "top",
    [
        geometric.segment_max,
        lambda x, ids: geometric.send_u_recv(x, tracer.arange(4), ids, "max", 2),
    ],
)
def test_the_first_of_a_tie_takes_the_gradient_and_nan_propagates(wrap, top):
    x = tracer.to_tensor([2.0, 2.0, 1.0, np.nan], stop_gradient=False)

    result = wrap(top)(x, tracer.to_tensor([0, 0, 1, 1]))
    result.backward()

    np.testing.assert_array_equal(result.numpy(), [2, np.nan])
    assert x.grad.tolist() == [1, 0, 0, 1]


def test_graphs_of_new_sizes_compile_nothing():
    def run(nodes):
        ids = np.arange(2 * nodes) // 2
        messages = geometric.send_u_recv(np.ones((nodes, 2), "float32"), ids, ids[::-1], "mean")
        return geometric.segment_sum(messages, ids[:nodes])

    run(3)
    with CompileCounter() as compiles:
        assert [run(nodes).shape for nodes in (4, 9, 20)] == [[2, 2], [5, 2], [10, 2]]
    assert compiles.count == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: geometric.segment_sum(x, [1, 0]), ValueError, "must be sorted"),
        (lambda x: geometric.segment_sum(x, [-1, 0]), IndexError, "-1 is negative"),
        (lambda x: geometric.segment_sum(x, [0]), ValueError, "there are 1 ids"),
        (lambda x: geometric.segment_sum(x, x), TypeError, "must be integers"),
        (lambda x: geometric.send_u_recv(x, [2], [0]), IndexError, "src_index 2"),
        (lambda x: geometric.send_u_recv(x, [0], [1], out_size=1), IndexError, "dst_index 1"),
        (lambda x: geometric.send_u_recv(x, [0], [0, 1]), ValueError, "two indices per edge"),
        (lambda x: geometric.send_u_recv(x, [0], [0], "prod"), ValueError, "sum, mean, max, min"),
    ],
)
def test_bad_input_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call(tracer.to_tensor([1.0, 2.0]))
