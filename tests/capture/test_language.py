"""Python's constructs, reads of outside state and effects on it. Eager mode is the oracle."""

import abc
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import importlib
import itertools
import math
import operator
import runpy
import sys
import types
import typing

import numpy as np
from agreement import attempt, eventually, sweep, vec, whole

import tracer
from tracer import nn

X = (1, 2)
SCALE = 2.0
CALLS = 0


class Mode(enum.Enum):
    ADD = 1
    SCALE = 2


class Point(typing.NamedTuple):
    x: object
    y: object = 3

    def total(self):
        return self.x + self.y


@dataclasses.dataclass(frozen=True)
class Settings:
    gain: float = 2.0
    extras: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(slots=True)
class Output:
    value: object
    doubled: object = None

    def __post_init__(self):
        self.doubled = self.value * 2


@whole
def test_decorators_partials_and_context_managers(static):
    def twice(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(function(*args, **kwargs), **kwargs)

        return wrapper

    @contextlib.contextmanager
    def scaled(box, by):
        old, box.gain = box.gain, by
        try:
            yield by
        finally:
            box.gain = old

    @twice
    def shift(x, *, by=1.0):
        return x + by * box.gain

    @tracer.no_grad()
    def peak(x):
        return x.max()

    box, bound = types.SimpleNamespace(gain=1.0), functools.partial(shift, by=2.0)

    @static
    def f(x):
        with scaled(box, 3.0) as by, contextlib.nullcontext():
            x = bound(x) * by
        return shift(x) / peak(x)

    yield from sweep(f, X)
    bound.keywords["by"] = shift.__wrapped__.__kwdefaults__["by"] = 7.0
    yield from sweep(f, X)
    yield box.gain


@whole
def test_generators_and_the_iteration_builtins(static):
    def powers(x, count):
        for n in range(count):
            sent = yield x**n
            if sent:
                return
        yield from (x, -x)

    @static
    def f(x):
        first, *middle, last = powers(x, 3)
        source = powers(x, 9)
        pairs = dict(zip("ab", map(lambda t: t + 1, filter(lambda t: t.ndim, middle))))
        order = sorted(pairs, key=lambda name: -ord(name))
        total = functools.reduce(operator.add, itertools.chain(pairs.values(), [next(source)]))
        try:
            source.send(True)
        except StopIteration:
            total = total + sum(i * j for i, j in itertools.product(range(2), reversed(range(3))))
        return total * first + last + pairs[order[0]] * len({*order, "c"})

    yield from sweep(f, X)


@whole
def test_classes_of_every_kind(static):
    class Base(abc.ABC):
        __slots__ = ("__weight",)
        bias = 1.0

        def __init__(self, weight):
            self.__weight = weight

        def __call__(self, x):
            return x * self.__weight + self.bias

        @classmethod
        def make(cls):
            return cls(cls.default())

        @staticmethod
        def default():
            return 4.0

    class Child(Base):
        def __call__(self, x):
            return super().__call__(x) + 1

        def __getattr__(self, name):
            return table[name]

        def __len__(self):
            return 2

        def __getitem__(self, i):
            return [5, 6][i]

        def __radd__(self, other):
            return other * 10

    table, child = {"missing": 1.0}, Child(2.0)

    @static
    def f(x):
        made = Child.make()
        y = made(child(x)) * child.missing + sum(child) + (2 + child)
        return y if child and isinstance(child, Base) and 6 in child else x

    yield f(vec(*X))
    child._Base__weight, table["missing"] = 3.0, 2.0
    yield f(vec(*X))
    child.missing, Base.default = -1.0, staticmethod(lambda: 9.0)
    yield f(vec(*X))
    Child.bias = property(lambda self: 100.0)
    yield f(vec(*X))


@whole
def test_dataclasses_named_tuples_enums_and_match(static):
    @static
    def f(x, mode, settings):
        own = dataclasses.replace(Settings(), gain=settings.gain + len(settings.extras))
        point = Point(x)._replace(y=own.gain)
        match mode, point:
            case Mode.ADD, Point(x=value, y=float(by)):
                x = value + by
            case (other, Point(value, _)) if other.name == "SCALE":
                x = value * other.value
        return Output(x), point, own, point.total(), mode, f"{mode.name}:{own.gain:.1f}"

    settings = Settings()
    yield f(vec(*X), Mode.ADD, settings)
    settings.extras.append(1)
    yield f(vec(*X), Mode.ADD, settings)
    yield f(vec(*X), Mode.SCALE, Settings(5.0))


@whole
def test_dict_order_keys_and_subclasses(static):
    class Config(dict):
        __getattr__ = dict.__getitem__

    steps, config = {"a": 2.0, "b": 3.0}, Config(shift=1.0)
    flags, queue = {"x"}, collections.deque([1.0], maxlen=2)

    @static
    def f(x):
        for value in steps.values():
            x = x * value + 1
        return x + config.shift + ("y" in flags) + queue[0]

    for change in (
        lambda: None,
        lambda: steps.update(a=steps.pop("a")),
        lambda: config.update(shift=5.0),
        lambda: flags.add("y"),
        lambda: queue.extend([7.0, 8.0]),
    ):
        change()
        yield f(vec(*X))


@whole
def test_effects_on_outside_containers_are_replayed(static):
    log, stats, recent = [], collections.defaultdict(list), collections.deque(maxlen=2)
    holder, stack = types.SimpleNamespace(old=1), [1, 2, 3, 4, 5]

    @static
    def f(x):
        global CALLS
        CALLS += 1
        log.append({"call": CALLS, "x": x * 2})
        stats["sums"].append(x.sum())
        recent.append(len(log))
        holder.last = (x, stack.pop())
        if hasattr(holder, "old"):
            del holder.old
        return x * CALLS

    global CALLS
    CALLS = 0
    for i in range(4):
        x = vec(i, 1)
        yield f(x), log, dict(stats), list(recent), vars(holder), holder.last[0] is x, stack


@whole
def test_objects_that_become_one_or_come_apart(static):
    a, b = types.SimpleNamespace(v=0), types.SimpleNamespace(v=0)
    first, second, w = nn.Linear(2, 2), nn.Linear(2, 2), vec(1, 1)

    @static
    def f(p, q, t):
        p.v = 5
        t.scale_(2.0)
        return second(first(w)) * q.v

    for p, q, t in ((a, b, vec(*X)), (a, a, vec(*X)), (b, a, w), (a, b, vec(*X))):
        a.v = b.v = 1
        yield f(p, q, t), w
    second.weight = first.weight
    f(a, b, vec(*X)).sum().backward()
    yield first.weight.grad


@whole
def test_a_callees_globals_builtins_and_code(static):
    def helper(x):
        return abs(x) * SCALE

    def other(x):
        return x - SCALE

    f = static(lambda x: helper(x))
    global SCALE
    try:
        yield f(vec(-1, 2))
        SCALE = 3
        yield f(vec(-1, 2))
        globals()["abs"] = lambda x: x * x
        yield f(vec(-3, 2))
        helper.__code__ = other.__code__
        yield f(vec(-1, 2))
    finally:
        SCALE = 2.0
        globals().pop("abs", None)


@whole
def test_a_layers_class_is_patched_after_to_static(static):
    class Net(nn.Layer):
        def forward(self, x):
            return x * 2

    net = static(Net())
    yield net(vec(*X))
    Net.forward = lambda self, x: x * 3
    yield net(vec(*X))


@whole
def test_a_deep_copy_of_a_static_layer_has_its_own_weights(static):
    net = static(nn.Linear(2, 2))
    yield net(vec(*X))
    twin = copy.deepcopy(net)
    twin.bias.set_value(np.ones(2))
    yield net(vec(*X)), twin(vec(*X))


@whole
def test_walking_the_model_inside_the_function(static):
    net = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1))

    @static
    def step(x):
        net.train()
        loss = net(x).sum() + sum((p * p).sum() for p in net.parameters())
        loss.backward()
        with tracer.no_grad():
            for name, p in net.named_parameters():
                if p.grad is not None and not name.endswith("bias"):
                    p.subtract_(0.1 * p.grad)
        net[0].bias.data.scale_(0.5)
        net.clear_gradients()
        net.eval()
        return loss

    for _ in range(3):
        yield step(vec(*X)), net.parameters(), net[1].training


@whole
def test_numbers_that_vary(static):
    schedule = tracer.optimizer.lr.CosineAnnealingDecay(0.5, 10)
    data = tracer.arange(12).astype("float32")

    @static
    def f(x, t, rate):
        schedule.step()
        warm = min(1.0, t / 3) * math.exp(-rate) * np.sqrt(t + 1)
        window = data[t : t + 2] + data[t]
        return nn.functional.dropout(x, rate) * warm + window * schedule(), t + 1, rate < 0.25

    for t in range(6):
        yield f(vec(*X), t, t / 10)


@whole
def test_numpy_arrays_as_arguments_and_constants(static):
    table = np.array([1.0, 2.0])

    @static
    def f(batch):
        fixed = np.zeros(2, "float32")
        fixed[0] = table.sum() * np.pi
        return tracer.to_tensor(batch) * batch + tracer.to_tensor(fixed), batch.shape

    for i in range(3):
        yield f(np.full(2, i, "float32"))
    table[0] = 5
    yield f(np.ones(2, "float32"))


@whole
def test_exceptions_caught_inside(static):
    class Problem(Exception):
        def __init__(self, code):
            super().__init__(f"code {code}")
            self.code = code

    table = {}

    @static
    def f(x):
        try:
            try:
                x = x * table["gain"]
            except KeyError as error:
                raise Problem(3) from error
            else:
                return x
            finally:
                x = x + 1
        except Problem as problem:
            return x * problem.code, str(problem)

    yield f(vec(*X))
    table["gain"] = 2
    yield f(vec(*X))
    table["gain"] = "two"
    yield attempt(f, vec(*X))


@whole
def test_custom_gradients(static):
    class Cube(tracer.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, dy):
            return dy * ctx.saved_tensor()[0] * 10

    yield from sweep(static(lambda x: Cube.apply(x * 2) + x), X)


@whole
def test_gradients_between_and_behind_the_outputs(static):
    @static
    def f(x):
        hidden = x * x
        return hidden, hidden * 3, x * 5

    x = vec(*X, grad=True)
    hidden, y, apart = f(x)
    yield tracer.grad(y, hidden, retain_graph=True)
    hidden.register_hook(lambda gradient: gradient * 100)
    y.backward()
    yield x.grad
    hidden, y, apart = f(x)
    y.backward()
    apart.backward()
    yield x.grad, attempt(hidden.backward)


@eventually
def test_backward_into_the_callers_graph_and_hooks(static):
    w, seen = vec(*X, grad=True), []

    @static
    def f(h):
        (h * h).sum().backward()

    for hooked in (False, False, True):
        if hooked:
            w.register_hook(seen.append)
        yield f(w * 3), f(w), w.grad, seen


@eventually
def test_what_cannot_be_traced_still_runs_once(static):
    log, counter = [], itertools.count()

    @functools.lru_cache
    def cached(n):
        log.append(n)
        return n

    @tracer.jit.not_to_static
    def plain(x):
        log.append("plain")
        return x + 1

    @static
    def f(x):
        log.append("before")
        x.add_(vec(1, 1))

        class Local:
            gain = next(counter)

        return plain(x) * cached(2) * Local.gain, lambda: x

    for _ in range(3):
        y, getter = f(vec(*X))
        yield y, getter(), log


def test_a_file_edited_after_import_gives_the_running_codes_result(tmp_path, monkeypatch):
    path = tmp_path / "edited_module.py"
    path.write_text("def f(x):\n    return x * 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited_module")
    del sys.modules["edited_module"]
    path.write_text("def f(x):\n    return x * 3\n")
    f = tracer.to_static(module.f)
    assert [f(vec(1)).item() for _ in range(2)] == [2, 2]
    assert "not the code that is running" in f.explain()


@whole
def test_a_dict_that_is_an_objects_namespace(static):
    owner = types.SimpleNamespace(k=1)

    @static
    def through_dict(table):
        table["k"] = table["k"] + 1
        return owner.k

    @static
    def through_attribute(table):
        owner.k = owner.k + 1
        return table["k"]

    for f in (through_dict, through_attribute):
        for table in ({"k": 1}, vars(owner), vars(owner), {"k": 1}):
            yield f(table)


@whole
def test_classes_that_gain_a_base_a_call_or_a_cached_value(static):
    class Abstract(abc.ABC):
        pass

    class Thing:
        k = 2

        @functools.cached_property
        def double(self):
            return self.k * 2

    thing = Thing()
    f = static(lambda: (isinstance(thing, Abstract), callable(thing), thing.double))
    yield f(), f()
    Abstract.register(Thing)
    yield f()
    Thing.__call__, thing.k = print, 5
    yield f()
    del thing.double
    yield f(), vars(thing)


@eventually
def test_a_handler_cannot_hide_what_only_tracing_fails_at(static):
    @static
    def f(x):
        try:
            return x * pow(2, 3, 5)
        except TypeError:
            return x

    yield f(vec(1)), f(vec(2))


@whole
def test_a_copy_of_an_outside_defaultdict_has_its_factory(static):
    table = collections.defaultdict(int, a=1)

    @static
    def f(x):
        own = table.copy()
        return x * own["a"], own["missing"], own

    yield f(vec(1, 2))
    table.default_factory = float
    yield f(vec(1, 2)), table


@eventually
def test_a_float_that_a_branch_decides_is_no_index(static):
    @static
    def f(x):
        position = 0.0 if x[0] > 0 else 1.0
        return [x, x * 2][position]

    yield attempt(f, vec(1, 2))


@whole
def test_a_deque_shows_its_limit_and_a_numpy_scalar_compares_with_each_item(static):
    f = static(lambda x, recent, scale: (x * 2, repr(recent), (scale == [1, 2]).tolist()))
    return (f(vec(1), collections.deque([1], 3), np.float32(scale)) for scale in (1, 2, 3))


def test_lambdas_in_two_statements_on_one_line(tmp_path):
    path = tmp_path / "two.py"
    path.write_text("a = lambda x: x + 1; b = lambda x: x * 10\n")
    found = runpy.run_path(str(path))
    results = [tracer.to_static(found[name], full_graph=True)(tracer.ones([])) for name in "ab"]
    assert [y.item() for y in results] == [2, 10]
