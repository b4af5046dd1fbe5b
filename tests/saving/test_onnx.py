"""An ONNX file gives what the model gives in ONNX Runtime, at sizes that it never saw."""

import collections
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_files import Failed, File, assert_same, check, exported

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer.jit import CaptureError
from tracer.onnx import comparison, nodes, writing
from tracer.static import InputSpec

ROWS = [InputSpec([None, 4], "float32", "x")]
TOKENS = [InputSpec([None], "int64", lod_level=1)]
SEQUENCES = [InputSpec([None, 4], "float32", "x", lod_level=1)]


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def sequences(*lengths):
    return Ragged.from_lengths(floats(sum(lengths), 4), lengths)


class Intent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(50, 8), nn.Linear(16, 3)

    def forward(self, tokens):
        x = self.embed(tokens)
        return self.out(
            tracer.concat([F.sequence_pool(x, "average"), F.sequence_pool(x, "max")], 1)
        )


@pytest.fixture(scope="module")
def intent(tmp_path_factory):
    model = Intent()
    return model, exported(model, tmp_path_factory.mktemp("intent"), TOKENS, verify=True)


@pytest.mark.parametrize("batch", [[[4, 8, 15], [16], []], [[], []], [list(range(50)) * 30]])
def test_a_ragged_is_rows_and_offsets(intent, batch):
    check(*intent, Ragged.from_list(batch, "int64"))


def test_the_file_has_the_names_and_dtypes_of_the_model(intent):
    model, file = intent
    ends = [*file.session.get_inputs(), *file.session.get_outputs()]
    assert [(x.name, x.type, x.shape) for x in ends] == [
        ("tokens", "tensor(int64)", ["tokens_capacity"]),
        ("tokens_offsets", "tensor(int32)", ["tokens_sequences + 1"]),
        ("output", "tensor(float)", ["tokens_sequences", 3]),
    ]
    onnx.checker.check_model(file.path, full_check=True)
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load(file.path).graph.initializer}
    for name, weight in model.state_dict().items():
        np.testing.assert_array_equal(stored[name], weight.numpy())
    assert str(Path(__file__).parent).encode() not in file.path.read_bytes()


@pytest.mark.parametrize(
    ("ids", "offsets", "message"),
    [
        *[([bad], [0, 1], r"id is out of range.*test_onnx.py:\d+") for bad in (50, -1, 2**32 + 1)],
        *[([1, 2], bad, "must rise from 0") for bad in ([1, 2], [0, 3], [0, 1], [0, 2, 1, 2])],
    ],
)
def test_a_bad_id_or_offset_stops_the_run(intent, ids, offsets, message):
    with pytest.raises(Failed, match=message):
        intent[1](np.array(ids), np.array(offsets, "int32"))


def test_a_runtime_that_does_not_stop_gives_no_plausible_answer(tmp_path):
    table = tracer.randn([5, 2])
    exported(lambda ids: (table[ids], ids + 1), tmp_path, [InputSpec([None], "int64")])
    lenient = onnx.load(tmp_path / "model.onnx")
    for node in lenient.graph.node:
        if node.name.startswith("Check failed"):
            node.op_type = "Mul"
    onnx.save(lenient, tmp_path / "lenient.onnx")
    rows, numbers = File(tmp_path / "lenient.onnx")(np.array([1, 5]))
    assert np.isnan(rows).all() and (numbers == np.iinfo("int64").min).all()


def branches_and_loops(x):
    if x.sum() > 0:
        x = x.tanh()
    steps = 0
    while x.abs().sum() < 50:
        x, steps = x * 2 + 0.1, steps + 1
    return {"x": x, "steps": steps}


def keeps_some_rows(x):
    kept = x[x[:, 0] > 0]
    return kept * 2, kept.sum(0), kept.sort(0), F.softmax(kept, 0), kept @ kept.T, len(x) * 2 + 1


def loops_over_rows(x):
    total, seen = tracer.zeros([4]), []
    for row in x:
        total = total * 0.5 + row
        seen.append(total)
    return tracer.stack(seen)


def grows(x):
    for _ in range(6):
        x = tracer.concat([x, x[-1:] * 2 + x.mean(0)])
        if x.max() > 8:
            break
    return x


def selects_in_a_loop(x):
    while x.sum() < 50:
        x = x + x[x > 0].sum() + 1
    return x


def pads_if_it_must(x):
    return F.pad(x, [0, 1, 0, 0]) if len(x) % 2 and len(x) > 1 else x


def chooses_a_shape(x):
    return x[:, :1] if x.sum() > 0 else x


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (branches_and_loops, {"If", "Loop"}),
        (keeps_some_rows, set()),
        (loops_over_rows, {"Loop"}),
        (grows, set()),
        (selects_in_a_loop, {"Loop"}),
        (pads_if_it_must, {"If"}),
        (chooses_a_shape, {"If"}),
    ],
)
def test_no_branch_or_size_is_frozen(function, ops, tmp_path):
    file = exported(function, tmp_path, ROWS)
    assert ops <= set(file.ops())
    for x in (floats(7, 4), abs(floats(1, 4)), -abs(floats(7, 4))):
        check(function, file, x)


def test_sizes_that_the_model_ties_are_checked(tmp_path):
    positions = tracer.randn([6, 4])

    def model(x, y):
        return (x + y + positions[: len(x)]).squeeze()

    file = exported(model, tmp_path, [*ROWS, InputSpec([None, 4], "float32", "y")], verify=True)
    check(model, file, floats(6, 4), floats(6, 4))
    for x, y in [(2, 1), (1, 2), (7, 7), (1, 1)]:
        with pytest.raises(Failed):
            file(floats(x, 4), floats(y, 4))


def test_a_convolutional_network_uses_onnxs_own_ops(tmp_path):
    model = nn.Sequential(
        *(nn.Conv2D(3, 4, 3, 2, 1), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2), nn.Dropout()),
        *(nn.Upsample(None, 2, "bilinear"), nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Softmax()),
    )
    file = exported(model, tmp_path, [InputSpec([None, 3, None, None])])
    assert model.training
    wanted = {"Conv", "BatchNormalization", "Relu", "MaxPool", "Resize", "GlobalAveragePool"}
    assert wanted | {"Softmax"} <= set(file.ops())
    images = floats(2, 3, 13, 18)
    images[1, 0, 5, 5] = np.nan
    check(model.eval(), file, images)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_recurrent_layer_takes_lengths_and_an_empty_batch(kind, tmp_path):
    layer = getattr(nn, kind)(4, 3, direction="bidirect")
    spec = [InputSpec([None, None, 4]), None, InputSpec([None], "int64")]
    file = exported(layer, tmp_path, spec)
    assert file.ops().count(kind) == 2
    for lengths in ([5, 0, 2], []):
        arguments = floats(len(lengths), 5, 4), None, np.array(lengths, "int64")
        check(layer, file, *arguments)


@pytest.mark.parametrize(("opset", "op"), [(18, "Softmax"), (23, "Attention")])
def test_a_transformer_takes_tensors_and_raggeds(opset, op, tmp_path):
    layer = nn.TransformerEncoderLayer(4, 2, 8, activation="gelu").eval()
    spec = [InputSpec([None, None, 4]), InputSpec([None, 1, 1, None], "bool")]
    file = exported(layer, tmp_path, spec, opset_version=opset)
    assert {op, "LayerNormalization"} <= set(file.ops())
    check(layer, file, floats(2, 5, 4), floats(2, 1, 1, 5) > -0.5)
    file = exported(layer, tmp_path, SEQUENCES, opset_version=opset)
    for lengths in [(3, 0, 6), (0,)]:
        check(layer, file, sequences(*lengths))


GRU = nn.GRU(4, 3, direction="bidirect")
ON_SEQUENCES = [
    lambda x: [F.sequence_pool(x, how) for how in ("sum", "sqrt", "min", "first", "last")],
    lambda x: (F.sequence_pool(x, "logsumexp"), F.sequence_softmax(x), F.sequence_reverse(x)),
    lambda x: (F.sequence_concat([x, x * 2]), x.lengths, x.positions, x.mean()),
    lambda x: (F.sequence_expand(F.sequence_pool(x, "max", -1.0), x), F.sequence_cumsum(x)),
    lambda x: F.scaled_dot_product_attention(*[x.reshape([-1, 2, 2])] * 3, is_causal=True),
    lambda x: GRU(x),
]


@pytest.mark.exhaustive(drawn=2)
@pytest.mark.parametrize("function", ON_SEQUENCES)
def test_functions_of_sequences(function, tmp_path):
    check(function, exported(function, tmp_path, SEQUENCES), sequences(2, 0, 9, 1))


def test_a_ragged_of_two_levels(tmp_path):
    def model(x):
        return x * 2, F.sequence_pool(x, "sum")

    file = exported(model, tmp_path, [InputSpec([None, 4], lod_level=2)], verify=True)
    assert file.inputs == ["x", "x_offsets", "x_inner_offsets"]
    check(model, file, Ragged.from_lengths(sequences(2, 0, 3, 1), [3, 0, 1]))


def test_a_model_that_samples_takes_a_seed(tmp_path):
    def sample(x):
        return tracer.multinomial(F.softmax(x), 1, True)

    tracer.seed(0)
    state = tracer.get_rng_state()
    file, logits = exported(sample, tmp_path, ROWS, verify=True), np.log([[0.1, 0.2, 0.3, 0.4]])
    assert file.inputs == ["x", "seed"] and tracer.get_rng_state() == state
    draws = [file(logits.repeat(4000, 0).astype("float32"), seed)[0] for seed in (1, 1, 2)]
    assert (draws[0] == draws[1]).all() and (draws[0] != draws[2]).mean() > 0.6
    np.testing.assert_allclose(np.bincount(draws[0][:, 0]) / 4000, np.exp(logits[0]), atol=0.03)


def test_a_loaded_layer_exports_with_its_own_spec(intent, tmp_path):
    tracer.jit.save(intent[0], tmp_path / "saved", TOKENS)
    file = exported(tracer.jit.load(tmp_path / "saved"), tmp_path, None)
    check(intent[0], file, Ragged.from_list([[4, 8, 15], [16]]))
    assert "out.weight" in [x.name for x in onnx.load(file.path).graph.initializer]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_layer_keeps_its_dtype(dtype, tmp_path):
    model = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.LayerNorm(4)).astype(dtype)
    file = exported(model, tmp_path, [InputSpec([None, 4], dtype)], verify=True)
    assert file.session.get_outputs()[0].type == f"tensor({dtype.replace('float64', 'double')})"


def test_a_model_may_take_gradients(tmp_path):
    def slope(x):
        return tracer.grad((x.sin() * x).sum(), x)[0].detach()

    x = floats(3, 4)
    assert_same(exported(slope, tmp_path, ROWS, verify=True)(x), np.sin(x) + x * np.cos(x))


def test_outputs_are_named_after_their_places(tmp_path):
    Pair = collections.namedtuple("Pair", "low high")

    def model(x):
        return {"x": x, "range": Pair(x.min(), x.max()), "rest": [None, "text", 2]}

    file = exported(model, tmp_path, ROWS)
    names = [x.name for x in file.session.get_outputs()]
    assert names == ["x_1", "range_low", "range_high", "rest_2"]
    check(model, file, floats(3, 4))


# Writing


def test_large_weights_go_in_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MOST_INSIDE", 1000)
    for _ in range(2):  # the second replaces the first
        model = nn.Sequential(nn.Linear(4, 300), nn.Linear(300, 2))
        file = exported(model, tmp_path, ROWS, verify=True)
        graph, weights = sorted(tmp_path.iterdir())
        assert graph.stat().st_size < 4 * 1200 < weights.stat().st_size
        check(model, file, floats(3, 4))


def test_a_file_that_differs_from_the_model_is_not_written(tmp_path, monkeypatch):
    before = exported(lambda x: F.relu(x), tmp_path, ROWS).path.read_bytes()
    monkeypatch.setitem(nodes.OPS, "relu", lambda x: x * 1.01)
    with pytest.raises(RuntimeError, match=r"does not compute .* On x \[2, 4\], output has"):
        exported(lambda x: F.relu(x), tmp_path, ROWS, verify=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_file_that_could_not_be_compared_comes_with_a_warning(tmp_path):
    def picky(x):
        if x.min() < 5:
            raise ValueError("too small")
        return x + 1

    with pytest.warns(UserWarning, match="not compared"):
        file = exported(picky, tmp_path, [InputSpec([2])], verify=True)
    assert_same(file(np.float32([6, 7])), np.float32([7, 8]))
    with pytest.raises(Failed, match="ValueError: too small"):
        file(np.float32([6, 1]))


def test_a_loop_that_never_ends_on_made_up_values_is_given_up(tmp_path, monkeypatch):
    def doubles(x):
        while x.sum() > -10:
            x = x * 2
        return x

    monkeypatch.setattr(comparison, "MOST_SECONDS", 0.1)
    with pytest.warns(UserWarning, match="not compared"):
        check(doubles, exported(doubles, tmp_path, ROWS, verify=True), -np.ones((1, 4), "float32"))


class Counts(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", tracer.zeros([]))

    def forward(self, x):
        self.calls.add_(1)
        return x * self.calls


def test_a_write_that_no_result_sees_is_left_out_and_not_made(tmp_path):
    layer = nn.BatchNorm1D(4, use_global_stats=False).eval()
    file = exported(layer, tmp_path, ROWS, verify=True)
    assert not layer._mean.numpy().any()
    check(layer, file, floats(5, 4))
    assert layer._mean.numpy().all()


def decomposes(x):
    if x.sum() > 0:
        x = tracer.linalg.svd(x)[0]
    return x


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (decomposes, r"svd needs .*\n.*test_onnx.py:\d+\n +x = tracer.linalg.svd.*\nDo that"),
        (Counts(), r"overwrites calls.\n.*\n +self.calls.add_\(1\)\nA file has no state"),
        (lambda x: x.numpy(), "cannot be captured"),
        (lambda x: None, "returns no tensor"),
    ],
)
def test_what_cannot_be_exported_is_refused(model, message, tmp_path):
    with pytest.raises(CaptureError, match=message):
        exported(model, tmp_path, [InputSpec([4, 4])])
    assert not list(tmp_path.iterdir())


def test_bad_arguments_are_refused(tmp_path):
    with pytest.raises(ValueError, match="opset_version must be from 18 to"):
        exported(nn.ReLU(), tmp_path, ROWS, opset_version=11)
    with pytest.raises(ValueError, match="Two inputs are called 'x'"):
        exported(lambda a, b: a + b, tmp_path, ROWS * 2)
    with pytest.raises(ValueError, match="is a folder"):
        tracer.onnx.export(nn.ReLU(), f"{tmp_path}/", ROWS)
    assert not list(tmp_path.iterdir())


def test_without_the_package_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"jax-tracer\[onnx\]"):
        exported(nn.ReLU(), tmp_path, ROWS)


@pytest.mark.slow
def test_the_example_answers_with_neither_tracer_nor_jax(tmp_path):
    examples = Path(__file__).parents[2] / "examples"
    runpy.run_path(str(examples / "intent_to_onnx.py"))["main"](tmp_path)
    script = (
        "import runpy, sys; sys.modules.update(tracer=None, jax=None); sys.argv.pop(0); "
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    command = [sys.executable, "-c", script, examples / "intent_from_onnx.py", "Is my parcel lost?"]
    done = subprocess.run([*command, tmp_path], capture_output=True, text=True, check=True)
    assert done.stdout == "delivery\n"
