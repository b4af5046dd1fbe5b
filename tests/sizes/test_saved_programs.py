"""A saved Program may have sizes that values decide, and shares compiles between sizes."""

import counting
import jax
import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer.jit import CaptureError
from tracer.static import InputSpec

SPEC = [InputSpec([None, 3])]


def rows(count):
    return np.random.default_rng(count).normal(size=(count, 3)).astype("float32")


def filtered(x):
    kept = x[x[:, 0] > 0.5]
    return kept * 2 + len(kept)


def running(x):
    total, found = x[0] * 0, [x[0]]
    for row in x:
        total = total + row
        found.append(total)
    return tracer.stack(found, axis=1)


def padded(x):
    return F.pad(x, [0, -x.shape[0] % 4, 0, 0]).reshape([-1, 4, 3])


def windows(x):
    extra = (4 - x.shape[0] % 4) % 4
    y = F.pad(x, [0, extra, 0, 0])
    return y.reshape([y.shape[0] // 4, 4, 3]).cumsum(1).reshape([-1, 3])[: x.shape[0]]


def bordered(mode, in_numpy):
    def model(x):
        extra = (4 - x.shape[0] % 4) % 4
        return F.pad(x.T[None], [1, extra], mode)[0] if extra else F.pad(x.T[None], [1, 0], mode)[0]

    return model, lambda x: np.pad(x.T, [(0, 0), (1, -len(x) % 4)], in_numpy)


CASES = {
    "reflect": bordered("reflect", "reflect"),
    "replicate": bordered("replicate", "edge"),
    "circular": bordered("circular", "wrap"),
    "windows": (
        windows,
        lambda x: np.vstack([x[i : i + 4].cumsum(0) for i in range(0, len(x), 4)]),
    ),
    "filter": (filtered, filtered),
    "padding": (padded, lambda x: np.pad(x, [(0, -len(x) % 4), (0, 0)]).reshape(-1, 4, 3)),
    "loop": (running, lambda x: np.vstack([x[0], x.cumsum(0)]).T),
    "comprehension": (
        lambda x: tracer.concat([x[i] * i for i in range(x.shape[0])]),
        lambda x: (x * np.arange(len(x))[:, None]).ravel(),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_program_gives_what_numpy_gives_and_shares_its_compiles(name, tmp_path):
    function, oracle = CASES[name]
    tracer.jit.save(function, tmp_path / "model", SPEC)
    loaded = tracer.jit.load(tmp_path / "model")
    with counting.compiles() as seen:
        for count in (5, 6, 9, 14, 7, 11):
            x = rows(count)
            np.testing.assert_allclose(loaded(x).numpy(), oracle(x), atol=1e-5)
    assert seen.count("jit(program)") == 2
    assert "defer" not in loaded.explain()


def test_a_filter_may_keep_nothing_and_runs_eagerly_and_twice_in_one_trace(tmp_path):
    tracer.jit.save(filtered, tmp_path / "model", SPEC)
    loaded, x = tracer.jit.load(tmp_path / "model"), rows(9)
    assert loaded(-abs(x)).shape == loaded(x[:0]).shape == [0, 3]
    twice = tracer.to_static(lambda x: loaded(loaded(x) - 5), full_graph=True)
    expected = filtered(filtered(x) - 5)
    np.testing.assert_allclose(twice(tracer.to_tensor(x)).numpy(), expected, atol=1e-5)
    tracer.jit.enable_to_static(False)
    try:
        np.testing.assert_allclose(loaded(x).numpy(), filtered(x), atol=1e-5)
    finally:
        tracer.jit.enable_to_static(True)


def test_a_list_of_a_free_length_can_only_be_joined(tmp_path):
    def last(x):
        return [row * 2 for row in x][-1]

    def overwritten(x):
        found = []
        for row in x:
            item = row * 2
            found.append(item)
        item.zero_()
        return tracer.stack(found)

    with pytest.raises(CaptureError, match="Only stack or concat it"):
        tracer.jit.save(last, tmp_path / "model", SPEC)
    expected = np.vstack([rows(4)[:-1] * 2, np.zeros(3)])
    found = tracer.to_static(overwritten, dynamic=True)(tracer.to_tensor(rows(4)))
    np.testing.assert_allclose(found.numpy(), expected)


def test_an_export_refuses_a_size_that_depends_on_values(tmp_path):
    with pytest.raises(CaptureError, match="needs the value of a tensor"):
        tracer.jit.export(filtered, tmp_path / "model", SPEC)


def test_an_export_may_pad_only_when_a_size_needs_it(tmp_path):
    def model(x):
        if x.shape[0] % 4:
            x = F.pad(x, [0, -x.shape[0] % 4, 0, 0], value=1.0)
        return x.cumsum(0), x.sum()

    tracer.jit.export(model, tmp_path / "model", SPEC)
    exported = jax.export.deserialize(bytearray((tmp_path / "model").read_bytes()))
    for count in (4, 5, 1100, 1101):
        whole = np.pad(rows(count), [(0, -count % 4), (0, 0)], constant_values=1)
        sums, total = exported.call(rows(count))
        np.testing.assert_allclose(sums, whole.cumsum(0), atol=1e-3, strict=True)
        np.testing.assert_allclose(total, whole.sum(), atol=1e-3)


@pytest.mark.parametrize("test", [lambda x: x.shape[0] % 4, lambda x: x.sum() > 0])
def test_an_export_refuses_shapes_that_really_differ(test, tmp_path):
    with pytest.raises(CaptureError, match="decides the type or the shape"):
        tracer.jit.export(lambda x: x.tile([2, 1]) if test(x) else x, tmp_path / "model", SPEC)


def loaded_for(function, shape, tmp_path):
    tracer.jit.save(function, tmp_path / "m", [InputSpec(shape)])
    return tracer.jit.load(tmp_path / "m")


def test_a_strided_convolution_meets_a_strided_mask_on_two_axes(tmp_path):
    conv = tracer.nn.Conv2D(2, 2, 3, stride=2, padding=1)

    def f(x):
        return conv(x) * (x[:, :1, ::2, ::2] > 0)

    x = tracer.randn([2, 2, 7, 4])
    found = loaded_for(f, [None, 2, None, None], tmp_path)(x)
    np.testing.assert_allclose(found.numpy(), f(x).numpy(), atol=1e-5)


def test_an_empty_axis_is_indexed_only_by_code_that_runs(tmp_path):
    def total(x):
        found = tracer.zeros([])
        for i in range(x.shape[0]):
            found = found + x[i]
        return found

    assert loaded_for(total, [None], tmp_path)(tracer.zeros([0])).item() == 0
    for f in (lambda x: x[0], lambda x: x[x > 0][0], lambda x: x[x.sum().astype("int64")]):
        for run in (f, loaded_for(f, [None], tmp_path)):
            with pytest.raises(IndexError):
                run(tracer.zeros([0])).item()


def test_an_except_that_a_check_would_need_is_refused(tmp_path):
    def f(x):
        try:
            return x * (1 / x.shape[0])
        except ZeroDivisionError:
            return x

    with pytest.raises(CaptureError, match="except ZeroDivisionError"):
        loaded_for(f, [None], tmp_path)


def test_a_write_through_a_view_keeps_the_free_size_of_its_base(tmp_path):
    def f(x):
        x = x.clone()
        tail, same = x[1:], x.detach()
        tail[-1] = 7
        if x[0] > 0:
            same[:2] = same[:2].flip(0)
        return x

    loaded = loaded_for(f, [None], tmp_path)
    for x in (tracer.arange(1.0, 7.0), tracer.arange(3.0), tracer.ones([2])):
        assert loaded(x).tolist() == f(x).tolist()


def test_an_update_by_a_tensor_of_another_free_size_reaches_the_base(tmp_path):
    def f(x, y):
        x = x.clone()
        tail = x[1:]
        tail.add_(y)
        return x

    tracer.jit.save(f, tmp_path / "m", [InputSpec([None]), InputSpec([None])])
    for run in (tracer.jit.load(tmp_path / "m"), tracer.to_static(f, dynamic=True)):
        assert run(tracer.zeros([4]), tracer.ones([3])).tolist() == [0, 1, 1, 1]
