"""What the toolkits' models do that most other code does not."""

import types
from collections.abc import Mapping

import numpy as np

import tracer
from tracer import nn
from tracer.static import InputSpec


def test_naming_int32_leaves_a_function_whole():
    def f(x):
        kind = tracer.int32
        facts = isinstance(kind, tracer.dtype), isinstance(kind, str), kind.__class__, type(kind)
        return tracer.cast(x, kind) * 4, facts

    x = tracer.to_tensor([2.0**30, 1.5])
    result, facts = tracer.to_static(f, full_graph=True)(x)
    assert result.tolist() == [0, 4] and result.dtype == tracer.int32 and facts == f(x)[1]


def test_a_union_of_classes_leaves_a_function_whole_and_follows_its_parts():
    box = types.SimpleNamespace(kind=tuple)

    def f(x, item):
        return x + isinstance(item, Mapping | box.kind | None)

    whole, x = tracer.to_static(f, full_graph=True), tracer.zeros([])
    for box.kind in (tuple, list):
        for item in ({}, (), [], None, "a"):
            assert whole(x, item).item() == f(x, item).item()
    union = tracer.to_static(lambda: box.kind | None)
    for box.kind in (tuple, list):
        assert union() == box.kind | None


def test_a_saved_program_holds_the_ops_of_a_not_to_static_function(tmp_path):
    class Net(nn.Layer):
        @tracer.no_grad()
        @tracer.jit.not_to_static
        def frozen(self, x):
            return x * 3

        @tracer.jit.not_to_static
        def forward(self, x):
            return x * 2 + self.frozen(x)

    tracer.jit.save(Net(), str(tmp_path / "net"), input_spec=[InputSpec([None])])
    x = tracer.to_tensor([1.0, 2.0], stop_gradient=False)
    y = tracer.jit.load(str(tmp_path / "net"))(x)
    y.sum().backward()
    assert y.tolist() == [5, 10] and x.grad.tolist() == [2, 2]


def test_the_legacy_argsort_gives_values_and_positions():
    x = np.float32([[1, 5], [3, 2]])
    values, order = tracer._legacy_C_ops.argsort(tracer.to_tensor(x), "axis", 0, "descending", True)
    assert values.tolist() == [[3, 5], [1, 2]] and order.tolist() == [[1, 0], [0, 1]]
