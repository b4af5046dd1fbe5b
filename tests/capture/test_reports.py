"""`item()`, `print`, `logging` and `warnings.warn` in a whole function. The oracle is eager."""

import contextlib
import io
import logging
import math
import operator
import sys
import types
import warnings

import numpy as np
import pytest
from agreement import attempt, eventually, user_frames, vec, whole

import tracer
from tracer.static import InputSpec

LOG = logging.getLogger("tests.reports")


def printed(f, *args):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        result = attempt(f, *args)
    return result, out.getvalue()


@contextlib.contextmanager
def recorded(level):
    records, handler = [], logging.Handler()
    handler.emit = lambda r: records.append((r.getMessage(), r.pathname, r.lineno, r.funcName))
    LOG.addHandler(handler)
    LOG.setLevel(level)
    try:
        yield records
    finally:
        LOG.removeHandler(handler)
        LOG.setLevel(logging.NOTSET)


def warned(f, *args, action="always"):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter(action)
        result = attempt(f, *args)
    return result, [(str(w.message), w.category.__name__, w.filename, w.lineno) for w in seen]


@whole
def test_numbers_that_are_read_back_have_pythons_64_bits(static):
    run = types.SimpleNamespace(total=1e9, hits=2**40, best=0, steps=0, losses=[])

    @static
    def f(x):
        loss = x.sum()
        run.steps += 1
        run.total += loss.item()
        run.hits += int((x > 0).sum())
        run.best = max(run.best, float(loss))
        run.losses.append(round(loss.item(), 2))
        x.add_(x)
        return x * loss.item(), run.total / run.steps, -math.exp(loss.item()), loss.item() > 1

    for value in (-0.25, 0.1, 3.3, 0.7):
        scaled, *numbers = f(vec(value))
        yield scaled, repr(numbers), repr(run)


@whole
def test_print_gives_eagers_text_in_eagers_order(static):
    run = types.SimpleNamespace(step=0)

    class Shown:
        def __str__(self):
            return f"<step {run.step}>"

    @static
    def f(x):
        y, seen = x * 2, {"sizes": [1]}
        run.step += 1
        print(f"step {run.step:3d}: {y[0].item():.3f} {y[1]:.1f} {y}", Shown(), seen, sep=" | ")
        seen["sizes"].append(y.sum().item())
        y.add_(x)
        print("%.2f/%s" % (y[0].item(), y[1]) + "!", "{:>5}".format(run.step), end="")  # noqa
        print(y, seen, ", ".join(str(v.item()) for v in y), file=sys.stdout, flush=True)
        return y

    for step in range(12):  # more values than a pinned number may have
        yield printed(f, vec(step, 0.5, grad=True))


@whole
def test_reports_under_tensor_branches_and_in_long_loops(static):
    run = types.SimpleNamespace(total=1e9)

    @static
    def f(x):
        run.total += x[0].item()
        print("start")
        if x[0] > 0:
            run.total += x[1].item() * 0.1
            print("positive", 1 / x[0].item())
            if x[1] > 1:
                print(f"large {x}")
                return x
        else:
            print("negative")
        for i in range(34):
            x = x + 1
            if i % 16 == 0:
                print(i, x[0].item())
        print(f"{run.total:.9f} {'up' if x[1] > 35 else 'down'}")
        return x

    for values in [(1, 2), (0, 2), (3, 0.3), (-1, 0)]:
        yield printed(f, vec(*values)), repr(run.total)


def test_a_sum_of_items_leaves_a_long_loop_one_scan():
    def f(rows):
        total = 1e9
        for i in range(len(rows)):
            total += rows[i].item()
        return total

    rows, static = vec(*np.sin(np.arange(300))), tracer.to_static(f, full_graph=True)
    assert static(rows) == f(rows)
    assert [op.type for op in static.program(rows).ops].count("scan") == 1


@whole
def test_an_error_after_a_report_leaves_the_earlier_effects_only(static):
    weight, log = tracer.create_parameter([1], "float32"), []

    @static
    def f(x):
        print("before")
        log.append(x[0].item())
        1 / x[0].item()
        if x[1] < 0:
            raise ValueError("negative")
        print("%d" % x[2].item())  # noqa: UP031
        with tracer.no_grad():
            weight.add_(x[:1])

    for values in [(1, 1, 1), (0, 1, 1), (1, -1, 1), (1, 1, math.nan), (2, 1, 1)]:
        yield printed(f, vec(*values)), log, weight


@whole
def test_log_records_follow_the_level_and_name_the_users_line(static):
    def helper(x):
        LOG.warning("from %s", [x[0].item()], stacklevel=2)

    @static
    def f(x):
        LOG.info("loss %.3f of %s", x[0].item(), x)
        logging.getLogger("tests.reports").log(logging.ERROR, f"{x[0]:.1f}")
        if LOG.isEnabledFor(logging.DEBUG):
            LOG.debug("detail")
        helper(x)

    for i, level in enumerate(["INFO", "ERROR", "DEBUG", "INFO"]):
        with recorded(level) as records:
            f(vec(i))
        yield records


def warns(x, log):
    warnings.warn(f"got {x[0].item()}", RuntimeWarning)  # noqa: B028
    log.append(1)
    warnings.warn("old", DeprecationWarning, stacklevel=2)
    warnings.warn("older", stacklevel=3)
    return x * 2


@whole
def test_warnings_follow_the_filters_and_name_the_users_line(static):
    f = static(warns)
    for i, action in enumerate(["always", "ignore", "default", "always"]):
        yield warned(f, vec(i), [], action=action)


@eventually
def test_a_warning_that_has_become_an_error_stops_the_function_there(static):
    f, log = static(warns), []
    for action in ("ignore", "error", "ignore"):
        yield warned(f, vec(1), log, action=action), log


@eventually
def test_what_needs_a_value_or_changes_the_stream_still_agrees(static):
    def decides(x):
        return x if x.item() > 1 else -x

    def redirects(x):
        with contextlib.redirect_stdout(sys.stderr):
            print("hidden")

    def loops(x):
        while x < 3:
            x = x + 1
            print(x.item())

    for f in map(static, (decides, redirects, loops)):
        yield [printed(f, vec(value)) for value in (0, 2)]


@whole
def test_text_of_a_changing_number_can_still_be_a_key(static):
    table = {"w0": 1.0, "w1": 2.0, "w2": 3.0}
    f = static(lambda x, i: x * table[f"w{i}"])
    yield [f(vec(1), i) for i in (0, 1, 2, 1)]


def reporting_step():
    model, totals = tracer.nn.Linear(2, 1), [0.0]
    optimizer = tracer.optimizer.SGD(0.1, parameters=model.parameters())

    @tracer.to_static(full_graph=True)
    def step(x):
        loss = model(x).sum()
        print(f"{loss.item():.3f}")
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        totals[0] += loss.item() / len(x)

    for _ in range(3):
        step(vec(1, 2))
    return step, totals


def test_a_step_that_reports_runs_no_python_and_has_no_check():
    step, _ = reporting_step()
    assert user_frames(step, vec(1, 2)) == []
    assert "DEFER" not in step._cache.recent.__code__.co_names


def test_a_stream_that_fails_leaves_the_state_of_a_whole_step():
    (step, totals), closed = reporting_step(), io.StringIO()
    closed.close()
    before = totals[0]
    with contextlib.redirect_stdout(closed), pytest.raises(ValueError, match="closed"):
        step(vec(1, 2))
    assert totals[0] != before


@pytest.mark.parametrize(
    ("f", "cause"),
    [(lambda x: print("a") or x, r"print\(\) is an effect"), (lambda x: x.item(), "the value")],
)
def test_saving_refuses_what_a_saved_program_could_not_do(f, cause, tmp_path):
    with pytest.raises(tracer.jit.CaptureError, match=cause):
        tracer.jit.save(f, str(tmp_path / "f"), [InputSpec([1])])


@whole
def test_operator_functions_iterators_and_a_loop_over_a_shape(static):
    class Countdown:
        left = 3

        def __iter__(self):
            return self

        def __next__(self):
            self.left -= 1
            return self.left

    table, items = {"old": 1}, [1]

    @static
    def f(x):
        y, countdown, rest = x * 1, Countdown(), iter(x)
        operator.setitem(y, 0, 5.0)
        operator.setitem(table, "new", y)
        operator.iadd(items, [operator.contains(table, "old"), operator.not_(items)])
        if operator.is_not(table.get("old"), None):
            operator.delitem(table, "old")
        rows = [x[i] * i for i in range(tracer.shape(x)[0])]
        same = iter(countdown) is countdown, iter(rest) is rest
        return rows, same, next(iter(countdown)), next(iter(rest)), list(rest)

    for _ in range(2):
        yield f(vec(1, 2, 3)), table, items
