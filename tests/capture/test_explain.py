"""What `to_static` tells its user, and the limits that keep it from compiling for ever."""

import pickle
import random
import traceback
import warnings

import pytest
from agreement import user_frames, vec
from counting import compiles

import tracer
from tracer import nn
from tracer.jit import CaptureError
from tracer.jit.cache import MAX_ENTRIES


def line_of(function, offset):
    function = getattr(function, "__wrapped__", function)
    return f"test_explain.py:{function.__code__.co_firstlineno + offset}"


def events(function, kind):
    return [str(event) for event in function.explain().events if event.kind == kind]


def test_a_recompile_names_the_old_value_the_new_one_and_the_line():
    class Model(nn.Layer):
        def forward(self, x):
            return x * 2 if self.mode == "double" else x

    model = tracer.to_static(Model())
    assert "not called yet" in model.explain()
    for model.mode, x in [("double", vec(1)), ("same", vec(1)), ("same", vec(1, 2))]:
        model(x)
    by_mode, by_shape = events(model, "recompile")
    assert "self.mode changed from 'double' to 'same'" in by_mode
    assert line_of(Model.forward, 1) in by_mode
    assert "x changed from float32[1]" in by_shape and "to float32[any]" in by_shape
    assert len(events(model, "trace")) == 1


def needs_a_number(x):
    y = x + 1
    return y * round(y.sum().item())


def test_a_break_is_listed_with_its_line_and_count():
    f = tracer.to_static(needs_a_number)
    assert [f(vec(n)).item() for n in (1, 2, 3)] == [4, 9, 16]
    (defer,), (stop,) = events(f, "defer"), events(f, "break")
    assert line_of(f, 2) in defer
    assert line_of(f, 2) in stop and "3 times" in stop


def test_full_graph_raises_with_the_cause_the_line_and_the_way_out_before_any_effect():
    log = []

    def f(x):
        log.append(x.add_(x))
        return x * random.random()

    x = vec(1)
    for attempt in (tracer.to_static(f, full_graph=True), tracer.to_static(f).program):
        with pytest.raises(CaptureError) as caught:
            attempt(x)
        for part in ("random", line_of(f, 2), "return x * random.random()", "Move it out"):
            assert part in str(caught.value)
    assert log == [] and x.item() == 1


def test_a_function_that_keeps_recompiling_warns_once_and_its_cache_stays_bounded():
    f, x = tracer.to_static(lambda x, label: (x + 1, label), full_graph=True), vec(1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for i in range(MAX_ENTRIES + 250):
            assert f(x, str(i))[1] == str(i)
    (warning,) = caught
    assert "keeps recompiling" in str(warning.message) and "label" in str(warning.message)
    assert warning.filename == __file__
    assert len(f._cache.entries) == MAX_ENTRIES
    assert len(f.explain().events) == 200


@pytest.mark.parametrize("defer", [False, True], ids=["whole", "deferred"])
def test_numbers_that_change_on_every_call_cost_at_most_two_more_compiles(defer):
    state = {"calls": 0}

    @tracer.to_static(full_graph=not defer)
    def f(x, rate):
        state["calls"] += 1
        noise = random.random() * 0 if defer else 0
        return tracer.cos(x) * rate + state["calls"] + noise

    x = vec(0, 0, 0)
    f(x, 0.5), f(x, 0.5)
    state["calls"] = 0
    with compiles() as compiled:
        results = [f(x, i / 4).tolist()[0] for i in range(40)]
    assert results == [i / 4 + i + 1 for i in range(40)]
    assert len(compiled) <= 2


def failing_helper(x):
    raise KeyError(x.shape[0])


def calls_failing_helper(x):
    return failing_helper(x + 1)


def checks_a_tensor(x):
    if x.sum() < 0:
        failing_helper(x)
    return x


@pytest.mark.parametrize(("function", "offset"), [(calls_failing_helper, 1), (checks_a_tensor, 2)])
def test_a_traceback_goes_through_the_users_own_lines(function, offset):
    f = tracer.to_static(function)
    for _ in range(2):
        with pytest.raises(KeyError) as caught:
            f(vec(-1))
        lines = [f"{x.filename}:{x.lineno}" for x in traceback.extract_tb(caught.tb)]
        assert lines[-2].endswith(line_of(function, offset))
        assert lines[-1].endswith(line_of(failing_helper, 1))


def test_not_to_static_runs_its_function_eagerly_on_every_call():
    seen = []

    @tracer.jit.not_to_static
    def peek(x):
        seen.append(x.item())
        return x * 2

    f = tracer.to_static(lambda x: peek(x + 1) + 1)
    assert [f(vec(n)).item() for n in (1, 2, 2)] == [5, 7, 7]
    assert seen == [2, 3, 3]
    assert "peek() is marked not_to_static" in f.explain()


def test_enable_to_static_switches_the_python_back_on():
    f, x = tracer.to_static(checks_a_tensor), vec(1)
    f(x)
    assert user_frames(f, x) == []
    tracer.jit.enable_to_static(False)
    try:
        assert user_frames(f, x) == ["checks_a_tensor"]
    finally:
        tracer.jit.enable_to_static(True)
    assert user_frames(f, x) == []


def test_a_static_layer_can_be_pickled():
    layer, x = tracer.to_static(nn.Linear(2, 2)), vec(1, 2)
    expected = layer(x).tolist()
    restored = pickle.loads(pickle.dumps(layer))
    layer.bias.set_value(vec(5, 5))
    assert restored(x).tolist() == expected != layer(x).tolist()
    assert len(events(restored, "trace")) == 1
