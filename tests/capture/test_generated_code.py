"""The function that replaces the user's Python: its guards, its effects and its source."""

import gc
import inspect
import linecache
import traceback
import types

import numpy as np
import pytest

import tracer
from tracer.jit.codegen import MISS, compile_guards
from tracer.jit.guards.builder import Guards
from tracer.jit.guards.conditions import IsTrue
from tracer.jit.guards.sources import FUNCTION, Attribute, Constant, Field, Item


def entry_requiring(source):
    guards = Guards()
    guards.require(IsTrue(source))
    return compile_guards("f", guards, Constant("passed"))


def test_a_read_that_the_user_can_break_is_a_miss():
    entry = entry_requiring(Item(Attribute(FUNCTION, "table"), Constant("on")))
    assert entry(types.SimpleNamespace(table={"on": True}), (), {}) == "passed"
    for changed in ({"table": {"on": False}}, {"table": {}}, {}):
        assert entry(types.SimpleNamespace(**changed), (), {}) is MISS


def test_a_bug_in_a_guard_is_raised_with_its_line():
    entry = entry_requiring(Field(FUNCTION, "misspelt"))
    with pytest.raises(AttributeError) as raised:
        entry(object(), (), {})
    assert "function.misspelt" in traceback.extract_tb(raised.tb)[-1].line


def test_the_source_of_an_entry_lasts_as_long_as_the_entry():
    f = tracer.to_static(lambda x: x + 1)
    f(tracer.ones([2]))
    linecache.checkcache()
    file = f._cache.recent.__code__.co_filename
    assert inspect.getsource(f._cache.recent).rstrip().endswith("return result")
    del f
    gc.collect()
    assert file not in linecache.cache


def test_effects_are_replayed_in_the_order_that_they_happened():
    def effects(x, first, holder, last):
        first.append(x)
        holder.value = x
        last.append(x)

    seen, f = [], tracer.to_static(effects, full_graph=True)
    first, holder, last = [], types.SimpleNamespace(), []

    class Witness:
        def __del__(self):
            seen.append((len(first), len(last)))

    for _ in range(3):
        holder.value = Witness()  # which the assignment in `effects` frees
        f(tracer.ones([1]), first, holder, last)
    assert seen == [(1, 0), (2, 1), (3, 2)]


def test_attributes_that_are_not_identifiers_are_read_and_written():
    class Counts:
        pass

    def count(x):
        setattr(Counts, "a b", getattr(Counts, "a b") + 1)
        return x * getattr(Counts, "a b")

    setattr(Counts, "a b", 0)
    f = tracer.to_static(count, full_graph=True)
    assert [f(tracer.ones([])).item() for _ in range(4)] == [1, 2, 3, 4]


def test_a_class_that_was_collected_does_not_match_none():
    def scale(x, cls):
        return x if cls is None else x * 2

    f, x = tracer.to_static(scale, full_graph=True), tracer.ones([])
    assert f(x, type("Short", (), {})).item() == 2
    gc.collect()
    assert f(x, None).item() == 1


def test_an_array_that_no_longer_converts_raises_after_the_earlier_effects():
    def convert(ids, log):
        log.append("before")
        return tracer.to_tensor(ids, "int32")

    f, log = tracer.to_static(convert), []
    f(np.array([1], "uint64"), log)
    with pytest.raises(OverflowError, match="does not fit"):
        f(np.array([2**40], "uint64"), log)
    assert log == ["before"] * 2
