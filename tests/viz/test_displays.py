"""The displays and reports that need no layout engine."""

import html
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from viz_models import intent_program, train_program

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn

MARKUP = '<img src="x"> & $a$'


def words(item):
    body = re.sub("<style>.*</style>", "", item._repr_html_(), flags=re.S)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def test_importing_tracer_loads_nothing_that_only_draws():
    code = "import sys, tracer; print({'IPython', 'matplotlib', 'pygraphviz'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_tensor_shows_its_corners_and_what_is_wrong_anywhere():
    array = np.arange(2 * 30 * 30, dtype="float32").reshape(2, 30, 30)
    array[1, 15, 15] = np.nan
    shown = words(tracer.to_tensor(array))
    assert "float32[2, 30, 30] · showing [0, :, :]" in shown
    assert "29 870 871 872 873 874 … 896 897 898 899" in shown
    assert "max 1799" in shown and "1 NaN" in shown


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from(["bool", "uint8", "int64", "float16", "bfloat16", "float32"]),
    st.lists(st.sampled_from([0, 1, 3, 12]), max_size=3),
    st.lists(st.sampled_from([0, 1, 12]), max_size=12),
)
def test_every_shape_and_dtype_has_a_display(dtype, shape, lengths):
    tensor = tracer.to_tensor(np.ones(shape), dtype)
    assert (tensor._repr_html_() is None) == (tensor.size <= 1)
    batch = Ragged.from_lengths(tracer.to_tensor(np.ones([sum(lengths), *shape]), dtype), lengths)
    assert f"{len(lengths)} sequence" in words(batch)


def test_a_ragged_shows_its_boundaries_and_no_spare_row():
    shown = words(Ragged.from_list([[4, 8, 15], [16], []]))
    assert "[0] 0:3 3 4 8 15 [1] 3:4 1 16 [2] 4:4 0 empty min 4 · max 16" in shown
    nested = Ragged.from_list([[[1, 2]], [], [[3], [4]]], levels=2)
    assert "[0][0] 0:2 2 1 2 [2][0] 2:3 1 3 [2][1] 3:4 1 4" in words(nested)


def test_a_layer_shows_equal_sublayers_once_and_counts_them_all():
    shown = words(nn.Sequential(*[nn.Linear(3, 3) for _ in range(20)]))
    assert shown.count("Linear") == 1
    assert "0–19 Linear" in shown and "20 × 12" in shown and "240 parameters" in shown


def test_explain_is_a_table_with_the_users_line():
    @tracer.to_static
    def f(x):
        return x + 1

    assert "not called yet" in words(f.explain())
    f(tracer.zeros([2]))
    f(tracer.zeros([3]))
    assert "<table" in f.explain()._repr_html_()
    assert re.search(
        r"2 recompile 1 x changed .*\[any\].* test_displays.py:\d+", words(f.explain())
    )


def test_a_number_that_is_already_an_input_is_not_blamed_for_a_recompile():
    f = tracer.to_static(lambda x, scale: x * scale)
    for size, scale in [(2, 1.0), (2, 2.0), (3, 3.0)]:
        f(tracer.zeros([size]), scale)
    _, by_number, by_shape = f.explain().events
    assert "scale changed" in by_number.cause and "scale" not in by_shape.cause


def test_names_from_user_code_stay_text():
    model = type(MARKUP, (nn.Sequential,), {})((MARKUP, nn.Linear(2, 2)))
    static = tracer.to_static(model)
    for item in (model, static.explain(), static.program(tracer.zeros([1, 2]))):
        assert "<img" not in item._repr_html_()
        assert MARKUP in words(item)


def test_without_pygraphviz_a_program_shows_its_text(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    program = intent_program()
    assert html.escape(str(program)) in program._repr_html_()
    with pytest.raises(ImportError, match="pip install pygraphviz"):
        program.to_svg()


def test_layer_names_reach_the_hlo_forward_and_backward():
    model = nn.Sequential(("encode", nn.Linear(4, 8)), ("decode", nn.Linear(8, 2)))
    program = train_program(model, tracer.zeros([3, 4]))
    assert "stablehlo.dot_general" in program.stablehlo("tpu")
    text = program.stablehlo(debug_info=True)
    for name in ("encode", "decode"):
        assert f"model (Sequential)/{name} (Linear)/jvp" in text
        assert f"model (Sequential)/{name} (Linear)/transpose" in text


def test_cost_matches_the_textbook_counts():
    x, y = tracer.zeros([32, 64]), tracer.zeros([64, 16])
    cost = tracer.to_static(lambda x, y: x @ y).program(x, y).cost()
    assert cost.flops == 2 * 32 * 64 * 16
    assert (cost.input_bytes, cost.output_bytes) == (4 * 64 * (32 + 16), pytest.approx(2048, abs=8))
    assert repr(cost).startswith("65.54 kFLOP; memory: 12.29 kB of inputs")

    image, weight = tracer.zeros([2, 16, 10, 10]), tracer.zeros([32, 16, 3, 3])
    cost = tracer.to_static(lambda x, w: F.conv2d(x, w)).program(image, weight).cost()
    assert cost.flops == 2 * (2 * 32 * 8 * 8) * (16 * 3 * 3)


def test_summary_lists_shapes_and_changes_nothing(capsys):
    shared = nn.Linear(4, 4)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Dropout(), shared, shared)
    model[2].eval()
    mean = model[1]._mean.numpy()

    totals = tracer.summary(tracer.to_static(model), (None, 3))

    assert totals == {"total_params": 16 + 16 + 20, "trainable_params": 16 + 8 + 20}
    printed = " ".join(capsys.readouterr().out.split())
    assert "0 (Linear) [1, 3] [1, 4] 16" in printed and "[1, 4] shared" in printed
    assert [layer.training for layer in model][:3] == [True, True, False]
    assert not any(layer._forward_hooks for layer in model)
    np.testing.assert_array_equal(model[1]._mean.numpy(), mean)


def test_summary_takes_raggeds_dtypes_and_layers_whose_sublayers_are_not_called(capsys):
    tracer.summary(nn.Embedding(9, 4), input=Ragged.from_list([[1], [2, 3]]))
    tracer.summary(nn.Embedding(9, 4), [(2, 5)], "int64")
    totals = tracer.summary(nn.LSTM(3, 4), (2, 5, 3))
    printed = " ".join(capsys.readouterr().out.split())
    assert "Ragged[-1] Ragged[-1, 4] 36" in printed and "[2, 5] [2, 5, 4] 36" in printed
    assert f"[1, 2, 4] {totals['total_params']}" in printed
    with pytest.raises(ValueError, match="input_size"):
        tracer.summary(nn.ReLU())


def test_summary_passes_a_dict_as_one_argument_if_forward_takes_it_so(capsys):
    class Keyed(nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs["a"] + inputs["b"])

    tracer.summary(Keyed(3, 2), input={"a": tracer.ones([1, 3]), "b": tracer.ones([1, 3])})
    assert "[1, 3], [1, 3] [1, 2] 8" in " ".join(capsys.readouterr().out.split())
