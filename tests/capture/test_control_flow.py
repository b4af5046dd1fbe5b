"""Branches and loops on tensors, in one Program. Eager mode is the oracle."""

import collections
import itertools

import numpy as np
import pytest
from agreement import attempt, eventually, sweep, user_frames, vec, whole
from counting import compiles

import tracer
from tracer import nn


def op_types(program):
    return [op.type for op in program.walk()]


@whole
def test_nested_loops_with_every_way_out(static):
    @static
    def f(x):
        total = x * 0
        for i in range(3):
            j = 0
            while total.sum() < 4 * (i + 1):
                j += 1
                total = total + x * x + 0.5
                if j == 2:
                    continue
                if total[0] > 6:
                    return total * j
                if j > 3:
                    break
            else:
                total = total * 0.9
        return total

    yield from sweep(f, (0.1, 0.2), (2, 0.1), (1, 1.1), (0.5, 3))


@whole
def test_search_loop_with_else_and_a_result_that_may_be_none(static):
    @static
    def f(x):
        found = None
        for i, item in enumerate(x):
            if item > 1:
                found = i, item * 2
                break
        else:
            x = x * -1
        return found, x

    for row in ((0, 2, 3), (0, 0, 0), (5, 0, 0)):
        yield f(vec(*row))


@whole
def test_chained_comparison_and_operands_as_results(static):
    @static
    def f(x):
        picked = (x[0] > 0 and x * 2) if 0 < x[1] < 3 else (x[0] * 0 or x)
        return picked

    for row in ((1, 1), (-1, 1), (1, 5)):
        yield f(vec(*row))


@whole
def test_a_branch_picks_python_objects(static):
    layers = nn.LayerList([nn.Linear(2, 2) for _ in range(3)])

    @static
    def f(x):
        name, act = ("tanh", tracer.tanh) if x[0] > 0 else ("square", lambda t: t * t)
        return act(layers[x.argmax()](x)), name

    for row in ((1, 0), (-1, 0), (1, 2)):
        y, name = f(vec(*row))
        y.sum().backward()
        yield y, name, [layer.weight.grad for layer in layers]


@whole
def test_a_value_used_only_by_the_untaken_branch_leaks_no_nan(static):
    @static
    def f(x):
        root = tracer.sqrt(x)
        return root if x.min() > 0 else x * 2

    yield from sweep(f, (1, 4), (0, -1))


@whole
def test_the_same_inside_a_train_step(static):
    w = vec(0, 1, grad=True)

    @static
    def f(x):
        root = tracer.sqrt(w)
        (root if x.min() > 0 else w * x).sum().backward()

    yield f(vec(-1, 2)), w.grad


@whole
def test_a_merged_tensor_keeps_its_identity(static):
    @static
    def f(x):
        y = x if x.sum() > 0 else x * 2
        y.add_(vec(1, 1))
        return y

    for row in ((1, 2), (-1, -2)):
        x = vec(*row)
        yield (y := f(x)) is x, x, y


@whole
def test_tensors_of_different_iterations_are_different_objects(static):
    @static
    def f(x):
        best = previous = x
        while x.sum() < 20:
            previous, x = x, x * 2
            if x[0] < 5:
                best = x
        return best, previous, x

    for row in ((1, 1), (2, 9), (30, 1), (1, 6)):
        found = f(x := vec(*row))
        yield found, [a is b for a in (x, *found) for b in found]


@whole
def test_stop_gradient_follows_the_branch(static):
    @static
    def f(x):
        y = x * 2 if x.sum() > 0 else tracer.zeros([2])
        return y + 1, y.stop_gradient

    yield f(vec(1, 1, grad=True))
    yield f(vec(-1, 0, grad=True))


@whole
def test_an_optimizer_skips_the_layer_that_a_branch_skipped(static):
    left, right = nn.Linear(2, 1), nn.Linear(2, 1)
    parameters = left.parameters() + right.parameters()
    optimizer = tracer.optimizer.Adam(0.1, parameters=parameters)

    @static
    def step(x):
        (left(x) if x.sum() > 0 else right(x)).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    for sign in (1, 1, -1, 1):
        yield step(vec(sign, sign)), parameters, right.weight.grad


@whole
def test_training_inside_a_tensor_loop(static):
    net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1D(2), nn.Dropout(0.2))
    optimizer = tracer.optimizer.Momentum(0.05, parameters=net.parameters())

    @static
    def fit(x, limit):
        steps, loss = 0, tracer.full([], 9.0)
        while loss > limit and steps < 6:
            loss = (net(x) ** 2).mean()
            loss.backward()
            if steps % 2 == 0:
                optimizer.step()
                optimizer.clear_grad()
            steps += 1
        return steps, net(x)

    x = tracer.randn([8, 2])
    for limit in (0.1, 20.0, 1.1):
        steps, out = fit(x, tracer.to_tensor(limit))
        out[0].sum().backward()
        yield steps, out, dict(net.state_dict()), net[0].weight.grad


@whole
def test_gradient_descent_on_an_input_inside_a_loop(static):
    @static
    def f(x):
        while (x * x).sum() > 0.1:
            x = x.detach()
            x.stop_gradient = False
            (slope,) = tracer.grad((x * x).sum(), x)
            x = (x - 0.2 * slope).detach()
        return x

    yield f(vec(1, 2))
    yield f(vec(0.1, 0))


@whole
def test_a_loop_longer_than_its_checkpoints(static):
    @static
    def f(x):
        y = x
        while y.sum() < 50:
            y = y + 0.05 * tracer.sin(y * x) ** 2 + 0.03
        return y

    yield from sweep(f, (0.01, 0.02), (24, 25))


@eventually
def test_second_derivatives_through_branches_and_loops(static):
    def curve(x):
        while x.sum() < 4:
            x = x * x + 1 if x[0] > 0 else x + 1
        return x

    for f in (static(curve), curve):

        def slope(x):
            return tracer.grad(f(x).sum(), x, create_graph=True)[0]

        yield from sweep(slope if f is not curve else static(slope), (0.5, 0.2), (-0.5, 0.1))


@whole
def test_long_loops_with_lists_and_indexing(static):
    cell = nn.Linear(3, 3)

    @static
    def f(xs):
        h, states = tracer.zeros([3]), [xs[0]]
        for t, row in enumerate(xs):
            h = tracer.tanh(cell(h) + row * (t % 3))
            states.append(h)
        total, cache = 0, tracer.zeros([40, 3])
        for t in range(1, 40):
            total = total + xs[t - 1 : t + 1].sum() * 0.9**t
            cache[t] = xs[t]
        return tracer.stack(states, axis=1), tracer.concat(states), states[7], total, cache, t

    xs = tracer.randn([40, 3])
    xs.stop_gradient = False
    results = f(xs)
    sum(x.sum() for x in results[:-1]).backward()
    yield results, xs.grad, cell.weight.grad


def test_a_long_loop_over_rows_is_a_program_of_constant_size():
    cell = nn.Linear(3, 3)

    @tracer.to_static
    def f(xs):
        h, states = tracer.zeros([3]), []
        for row in xs:
            h = tracer.tanh(cell(h) + row)
            states.append(h)
        return tracer.stack(states)

    short, long = (op_types(f.program(tracer.zeros([n, 3]))) for n in (100, 1000))
    assert short == long and "scan" in long


@whole
def test_a_long_loop_that_python_must_decide_is_unrolled(static):
    weights = [0.01 * i for i in range(40)]

    @static
    def f(x):
        count = 0
        for i in range(40):
            count += i
        for i in range(40):
            x = x + weights[i]
        return x.tile([count // 390])

    yield f(vec(1, 2))


@whole
def test_python_numbers_in_a_loop_keep_pythons_range_and_precision(static):
    @static
    def f(x):
        big, time = 1, 0.0
        while x.sum() > 0 and time < 1.0:
            x, big, time = x - 1, big * 1000, time + 0.1
        return big, time

    for top in (2, 5, 99):
        yield f(vec(top))


@whole
def test_raising_under_a_condition_keeps_earlier_effects(static):
    total = vec(0, 0)

    @static
    def f(x):
        total.add_(x)
        for item in x:
            if item < 0:
                print("negative")
                raise ValueError(f"{item.item()} is negative")
        total.add_(x)
        if x[0] > 5:
            late = x
        return late

    for row in ((6, 1), (1, -2), (1, 1), (7, 7)):
        yield attempt(f, vec(*row)), total


@whole
def test_match_and_builtins_on_tensors(static):
    @static
    def f(x):
        match int(x.shape[0]), x.argmax():
            case 2, 0:
                x = x * 2
            case _, _ if any(item > 2 for item in x):
                x = x + max(x[0], x[1])
        return x * all([x[0] > 0, x[1] > 0])

    yield from sweep(f, (2, 1), (1, 3), (-1, 1))


def test_whole_means_no_user_frame_and_no_compile_for_another_branch():
    left, right = nn.Linear(2, 2), nn.Linear(2, 2)
    optimizer = tracer.optimizer.SGD(0.1, parameters=left.parameters() + right.parameters())

    @tracer.to_static
    def step(x):
        while x.abs().max() > 1:
            x = x / 2
        (left(x) if x.sum() > 0 else right(x)).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    step(vec(1, 1))
    with compiles() as seen:
        for row in ((1, 1), (-9, 1), (-1, 0), (50, 1)):
            assert user_frames(step, vec(*row)) == []
    assert seen == []


def test_a_tensor_of_several_numbers_is_no_condition():
    f = tracer.to_static(lambda x: x if x > 0 else -x, full_graph=True)
    with pytest.raises(ValueError, match=r"shape \[2\] is not one number.*test_control_flow.py"):
        f(vec(1, 2))


def test_jax_differentiates_a_program_with_a_loop():
    import jax

    @tracer.to_static
    def f(x):
        while x.sum() < 9:
            x = x * x
        return x.sum()

    function = f.program(vec(1.5, 1.2, grad=True)).to_jax()
    gradient = jax.grad(lambda x: function(x)[0])(np.array([1.5, 1.2], "float32"))
    np.testing.assert_allclose(gradient, 8 * np.array([1.5, 1.2]) ** 7, rtol=1e-5)


@whole
def test_an_endless_count_that_a_tensor_ends(static):
    @static
    def f(x):
        for i in itertools.count(1):
            x = x * 2
            if x.sum() > 9:
                break
        return x * i

    return sweep(f, (1, 2), (0.1, 0.2))


def test_an_unrolled_loop_with_too_many_ways_out_is_refused():
    @tracer.to_static(full_graph=True)
    def f(x):
        for factor in itertools.repeat(2):
            x = x * factor
            if x.sum() > 9:
                return x

    with pytest.raises(tracer.jit.CaptureError, match="more than 256 places"):
        f(vec(1))


@whole
def test_gradients_add_up_across_calls_whatever_was_stored(static):
    a, b, other = vec(1, 2, grad=True), vec(3, 4, grad=True), vec(1, 1, grad=True)
    f = static(lambda x: ((x * a).sum() if x.sum() > 0 else (x * b * a).sum(), (b * x).sum()))
    for row, output in [((1, 2), 0), ((-1, -3), 0), ((2, 2), 0), ((5, 1), 1), ((-2, 1), 0)]:
        held = a.grad
        f(vec(*row))[output].backward()
        yield held, a.grad, b.grad
    other.register_hook(lambda gradient: gradient * a.grad)  # sees a.grad from before the pass
    (f(vec(1, 1))[0] + other.sum()).backward()
    b.register_hook(lambda gradient: gradient * 2)
    f(vec(1, 1))[1].backward()
    yield a.grad, b.grad, other.grad


@whole
def test_a_slice_of_constant_length_may_start_anywhere(static):
    @static
    def f(x):
        at = (x[:3] > 0).sum(keepdim=True)
        y = x * 1
        y[at : at + 2] = x[2 * at - at + 1 : 3 + at] * 3
        for i in reversed(range(at)):
            y = y + y[i * 2 : (i + 1) * 2].prod() * (i + 1)
        return y

    return sweep(f, (1, 2, -1, 3, 4, 5), (-1, -2, -3, 1, 2, 3), (1, 1, 2, 0.5, 1, 2))


@eventually
def test_a_slice_that_a_tensor_moves_past_the_end_is_cut_as_in_python(static):
    window, head = static(lambda x, i: x[i : i + 2]), static(lambda x, i: x[i : 2 * i])
    for at in (0, 2, 3, 5, -1, -3, 1):
        yield [f(vec(1, 2, 3, 4), tracer.to_tensor(at)) for f in (window, head)]


def test_a_long_loop_over_chunks_is_one_scan_with_no_check():
    @tracer.to_static
    def f(x):
        total = x[:3]
        for i in range(len(x) // 3):
            total = total * 0.5 + x[3 * i : 3 * (i + 1)]
        return total

    short, long = (f.program(tracer.ones([n])) for n in (300, 3000))
    assert len(short.ops) == len(long.ops) < 10 and len(long.outputs) == 1


@whole
def test_a_write_keeps_the_stop_gradient_that_a_branch_decided(static):
    weight = vec(2, 3, grad=True)

    @static
    def f(x):
        plain = x * 1
        direct = x * weight if x[0] > 0 else x * 2
        aliased = x * weight if x[1] > 0 else plain
        with tracer.no_grad():
            direct[0] = 5.0
        plain[1] = 7.0
        return direct, aliased, direct * 2

    for row in ((1, 1), (-1, 1), (1, -1), (-1, -1)):
        yield f(vec(*row))


@whole
def test_containers_that_nested_branches_make_keep_their_own_contents(static):
    @static
    def f(x):
        table, pair = {"t": x}, None
        if x[0] > 0:
            table, pair = {"t": x * 2}, [x + 1, 1]
            if x[1] > 0:
                table, pair = {"t": x.detach() * 3}, [x * x, 2]
        if x[0] > 1:
            both = [x * 5]
            if x[1] > 1:
                both = [x * 7]
        else:
            both = [x * 11]
        return table["t"] + both[0] + (0 if pair is None else pair[0] * pair[1])

    return sweep(f, (-1, 1), (1, -1), (1, 1), (2, -1), (2, 2))


@whole
def test_a_container_that_a_branch_chose_is_copied_and_merged(static):
    @static
    def f(x):
        items, table = [x * 2], {"ab": x}
        if x[0] > 0:
            items, table = [x * 3], {"ab": x * x}
        merged = {"c": 1}
        merged |= table
        return list(items), dict(table), collections.deque(items)[0], merged

    return (f(vec(sign, 2)) for sign in (1, -1))


@eventually
def test_a_list_made_in_a_branch_is_still_reached_through_its_method(static):
    @static
    def f(x):
        items = [1]
        add = items.append
        if x[0] > 0:
            items = [2]
            add = items.append
        add(3)
        return items

    return (f(vec(sign)) for sign in (1, -1))
