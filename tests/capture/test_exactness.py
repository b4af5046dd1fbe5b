"""Places where a trace could quietly differ from Python, with tensors. Eager mode is the oracle."""

import copy
import functools
import sys
import types

import numpy as np
import pytest
from agreement import attempt, eventually, vec, whole

import tracer
from tracer import nn

SIGNS = [(1, 2, 3), (-1, 2, 3), (-1, -2, -3)]


@whole
def test_built_ins_act_on_each_item_before_making_the_next(static):
    @static
    def f(x):
        stages, h, best = [x], x * 1, {"last": x}
        stages.extend(stages[-1] * k for k in (2, 3))
        best.update((name, best["last"] + 1) for name in ("last", "next"))
        doubled = functools.reduce(lambda a, b: a + b, (h.add_(x) * 1 for _ in range(3)))
        return stages, best, doubled, sum(h.add_(x) for _ in range(3))

    yield f(vec(1, 2))


@whole
def test_any_and_all_stop_where_a_tensor_says(static):
    state = types.SimpleNamespace(looks=0)

    def look(item):
        state.looks += 1
        return item > 0

    f = static(lambda x: (any(look(item) for item in x), all(map(look, x))))
    for values in SIGNS:
        yield f(vec(*values)), state.looks


@eventually
def test_an_iterator_that_any_left_half_way_goes_on_from_there(static):
    @static
    def f(x):
        tests = (item > 0 for item in x)
        return any(tests), len(list(tests))

    yield [f(vec(*values)) for values in SIGNS]


@whole
def test_floats_keep_64_bits_in_branches_and_loops(static):
    clock = types.SimpleNamespace(now=1.7e9, rate=0.1)

    @static
    def f(x):
        for i in range(50):
            clock.now += 0.001 * i + 1e-4
            x = x * 0.99
        fuel, turns = 0.7, 0
        while x < 50 and fuel > 0:
            x, fuel, turns = x + 1, fuel - 0.1, turns + 1
        if turns > 4:
            clock.rate = clock.rate / 3 % 0.02
        return turns, fuel

    for start in (0, 78, 1):
        yield repr(f(vec(start))), repr(clock)


@whole
def test_sum_rounds_as_this_python_does(static):
    f = static(lambda x, rate: (sum([rate] * 10), sum(rate * item.item() for item in x)))
    yield [repr(f(vec(1e16, 1, -1e16), rate)) for rate in (0.1, 0.3, 0.7)]


@whole
def test_changing_numbers_keep_their_type_and_range(static):
    f = static(lambda n: tracer.to_tensor(n))
    for cls in (np.float16, np.int8):
        yield [f(cls(n)) for n in (1.5, 2.5)]
    g = static(lambda n: tracer.full([1], n, "int8"))
    yield [attempt(g, n)[0] for n in (1, 2, 127, 128, -129)]
    h = static(lambda x, n: x * n)
    yield [h(vec(0, 1), n) for n in (1.5, float(np.finfo("float32").max))]


@eventually
def test_a_numpy_scalar_keeps_its_type_after_a_tensor_branch(static):
    f = static(lambda x: np.float16(0.1) * (3 if x > 0 else 2))
    yield [repr(f(vec(x))) for x in (1, -1)]


@whole
def test_what_a_scan_appends_keeps_its_identity(static):
    @static
    def f(x):
        h, before, after, pairs = x, [], [], []
        c = x * 2
        for _ in range(33):
            before.append(h)
            h, c = h * 0.5, c + 1
            after.append(c)
            pairs.append((c, 1))
        return x, c, before, after, pairs

    x, c, before, after, pairs = f(vec(1))
    yield before[0] is x, after[-1] is c, pairs[3][0] is after[3], before[5], after[5]


def test_a_loop_that_appends_its_previous_state_is_still_one_scan():
    def f(h):
        states = []
        for _ in range(40):
            states.append(h)
            h = h * 0.5
        return tracer.stack(states)

    assert len(tracer.to_static(f).program(vec(1)).ops) < 12


@whole
def test_a_long_loop_may_write_to_what_it_has_appended(static):
    @static
    def f(x):
        states = []
        for _ in range(33):
            x.scale_(0.5)
            x = x + 1
            states.append(x)
        return states[0], states[-2]

    yield f(vec(1))


@eventually
def test_a_tensor_that_a_branch_chose_has_its_class_and_attributes(static):
    weight, plain = tracer.create_parameter([1], "float32"), vec(1, grad=True)
    plain.scale_by = 3
    for ask in (
        lambda w: isinstance(w, type(weight)),
        lambda w: hasattr(w, "scale_by"),
        lambda w: w.persistable,
    ):
        f = static(lambda x, ask=ask: ask(weight if x > 0 else plain))
        yield f(vec(1)), f(vec(-1))


@eventually
def test_a_custom_backward_reads_its_values_when_it_runs(static):
    options = types.SimpleNamespace(factor=2.0)

    class Scaled(tracer.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x + 0

        @staticmethod
        def backward(ctx, gradient):
            return gradient * options.factor

    def inside(x):
        y = Scaled.apply(x)
        options.factor += 1
        y.backward()

    x = vec(1, grad=True)
    y = static(Scaled.apply)(x)
    options.factor = 5.0
    y.backward()
    static(inside)(x)
    yield x.grad


@eventually
def test_guards_run_none_of_the_users_code(static):
    calls = []

    class Lazy:
        def __getattr__(self, name):
            if name != "size":
                raise AttributeError(name)
            calls.append(name)
            return len(calls)

    item = Lazy()
    item.size = 1
    f = static(lambda: item.size)
    yield f()
    del item.size
    yield f(), f(), calls


@eventually
def test_the_text_of_a_caught_error_is_pythons(static):
    def f(item):
        try:
            return item.missing
        except AttributeError as error:
            return str(error)

    yield static(f)(sys)


@whole
def test_a_static_function_copies_compares_and_takes_keywords_as_the_original(static):
    class Model(nn.Layer):
        gain = 1.0

        def forward(self, x):
            return x * self.gain

        @static
        def method(self):
            return 1

    def plain(x, **options):
        return options["self"] + options["trace"]

    plain.unit = "m"
    f, model, other = static(plain), static(Model()), Model()
    yield f(0, self=1, trace=2), static(lambda: f(0, self=3, trace=4))(), f.unit
    yield copy.copy(f) is f, copy.deepcopy(f) is f, model.method.__self__ is model
    yield len({model.method, model.method, other.method}), model.method.__func__ == Model.method
    twin = copy.copy(model)
    twin.gain = 2.0
    yield twin(vec(1)), model(vec(1))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_an_annotation_may_name_what_is_not_defined():
    def f(x: Missing) -> Missing:  # noqa: F821
        def double(y: Missing):  # noqa: F821
            return y * 2

        return double(x)

    assert tracer.to_static(f, full_graph=True)(vec(1)).item() == 2
