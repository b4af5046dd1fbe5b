"""Functions and layers against NumPy, and what they say to bad input."""

import copy
import pickle

import jax
import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn, ones, to_tensor
from tracer.nn import initializer

pytestmark = pytest.mark.usefixtures("each_engine")

X = np.random.default_rng(0).normal(size=(4, 6)).astype("float32")
LABELS = np.array([1, 5, 0, 1])


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def standard(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


LOG_P = np.log(softmax(X))
PICKED = LOG_P[range(4), LABELS]
CAUSAL = softmax(np.where(np.tri(4), X @ X.T / 6**0.5, -np.inf)) @ X
CASES = {
    "F.layer_norm(x, 6)": standard(X),
    "F.group_norm(x, 2)": standard(X.reshape(4, 2, 3)).reshape(4, 6),
    "F.batch_norm(x, ones([6]), ones([6]), training=True)": standard(X.T).T,
    "F.softmax(x, dim=0)": softmax(X.T).T,
    "F.silu(x)": X / (1 + np.exp(-X)),
    "F.normalize(x)": X / np.linalg.norm(X, axis=1, keepdims=True),
    "F.cross_entropy(x, y)": -PICKED.mean(),
    "F.cross_entropy(x, y, ignore_index=1)": -PICKED[1:3].mean(),
    "F.cross_entropy(x, y, label_smoothing=0.2)": -0.8 * PICKED.mean() - 0.2 * LOG_P.mean(),
    "F.avg_pool1d(x[None], 2)": X.reshape(1, 4, 3, 2).mean(-1),
    "F.pad(x[None], [2, 1], 'reflect')": np.pad(X[None], [(0, 0), (0, 0), (2, 1)], "reflect"),
    "F.interpolate(x[None], [11], mode='linear', align_corners=True)": [
        [np.interp(np.linspace(0, 5, 11), range(6), row) for row in X]
    ],
    "F.scaled_dot_product_attention(*[x[:, None]] * 3, is_causal=True)": CAUSAL[:, None],
}


@pytest.mark.parametrize("call", CASES)
def test_values_match_numpy_and_gradients_match_finite_differences(call):
    def function(x):
        return eval(call, globals(), {"x": x, "y": to_tensor(LABELS)})

    x, rng = to_tensor(X, stop_gradient=False), np.random.default_rng(1)
    result = function(x)
    np.testing.assert_allclose(result.numpy(), CASES[call], rtol=1e-5, atol=1e-5)

    weights, step = rng.normal(size=result.shape), 3e-3 * rng.normal(size=X.shape)
    result.backward(to_tensor(weights, "float32"))
    up, down = (function(to_tensor(X + s, "float32")).numpy() for s in (step, -step))
    slope = ((up - down) * weights).sum() / 2
    assert (x.grad.numpy() * step).sum() == pytest.approx(slope, rel=0.02, abs=1e-5)


def test_cross_entropy_survives_masked_and_huge_logits():
    logits = to_tensor([[1e4, -np.inf, 0], [0, 0, -np.inf]], stop_gradient=False)
    loss = F.cross_entropy(logits, to_tensor([0, 1]), reduction="sum")
    loss.backward()
    assert loss.item() == pytest.approx(np.log(2), rel=1e-5)
    np.testing.assert_allclose(logits.grad.numpy(), [[0, 0, 0], [0.5, -0.5, 0]], atol=1e-5)


def test_dropout_keeps_the_mean_and_its_gradient_follows_its_mask():
    tracer.seed(0)
    x = ones([200, 100])
    x.stop_gradient = False
    y, again = F.dropout(x, 0.25), F.dropout(x, 0.25)
    y.sum().backward()

    np.testing.assert_allclose(np.unique(y.numpy()), [0, 4 / 3], rtol=1e-5)
    assert (y.numpy() == 0).mean() == pytest.approx(0.25, abs=0.015)
    assert ((y.numpy() == 0) & (again.numpy() == 0)).mean() == pytest.approx(1 / 16, abs=0.01)
    np.testing.assert_array_equal(x.grad.numpy(), y.numpy())


def test_dropout_masks_are_unrelated_between_cells_and_between_calls():
    tracer.seed(0)
    masks = np.stack([F.dropout(ones([200, 100])).numpy().ravel() - 1 for _ in range(40)])
    assert np.abs(np.corrcoef(masks) - np.eye(40)).max() < 4.5 / 20_000**0.5
    for gap in (1, 2, 64, 100, 4096):
        assert abs((masks[:, gap:] * masks[:, :-gap]).mean()) < 4.5 / masks.size**0.5
    assert masks.mean(0).var() == pytest.approx(1 / 40, rel=0.05)


def test_dropout2d_drops_whole_channels():
    tracer.seed(0)
    y = nn.Dropout2D()(ones([8, 8, 3, 3])).numpy()
    assert (y == y[:, :, :1, :1]).all() and set(y.ravel()) == {0, 2}


def test_compiled_dropout_draws_what_eager_dropout_draws():
    layer = nn.TransformerEncoderLayer(6, 2, 8, dropout=0.3)
    x, static = to_tensor(X[None]), tracer.to_static(copy.deepcopy(layer), full_graph=True)
    runs = []
    for function in (layer, static):
        tracer.seed(1)
        with tracer.no_grad():
            runs.append([function(x).numpy() for _ in range(2)])
    np.testing.assert_allclose(*runs, atol=1e-5)
    assert np.abs(runs[0][0] - runs[0][1]).max() > 0.01


def test_attention_with_a_cache_matches_a_causal_mask():
    attention, x = nn.MultiHeadAttention(6, 2), to_tensor(X[None])
    first, cache = attention(x[:, :1], cache=attention.gen_cache(x))
    second, cache = attention(x[:, 1:2], cache=cache)
    whole = attention(x, attn_mask=to_tensor(np.tri(4, dtype=bool))).numpy()
    np.testing.assert_allclose(np.hstack([first.numpy(), second.numpy()]), whole[:, :2], atol=1e-5)
    assert cache.k.shape == [1, 2, 2, 3]


def test_padding_idx_gives_zeros_and_no_gradient():
    table = nn.Embedding(3, 2, padding_idx=-1)
    table.weight.set_value(np.ones((3, 2)))
    rows = table(to_tensor([2, 0, 0]))
    rows.sum().backward()
    assert rows.tolist() == [[0, 0], [1, 1], [1, 1]]
    assert table.weight.grad.tolist() == [[2, 2], [0, 0], [0, 0]]


def test_containers_keep_names_and_order_through_edits():
    a, b, c = (nn.Linear(1, 1, bias_attr=False) for _ in range(3))
    layers = nn.LayerList([a, b])
    layers.insert(0, c)
    del layers[1]
    assert list(layers) == [c, b] and list(layers.state_dict()) == ["0.weight", "1.weight"]
    chain = nn.Sequential(("first", a), ("second", b)).append(c)
    assert (chain["first"], chain.second, chain[-1], list(chain[1:])) == (a, b, c, [b, c])
    table = nn.LayerDict({"train": a, "other": b})
    assert table.pop("train") is a and list(table.state_dict()) == ["other.weight"]
    assert nn.ParameterList([a.weight]).append(b.weight)[1] is b.weight


def test_layers_can_be_pickled():
    layer = nn.Sequential(nn.Conv2D(1, 2, 1), nn.BatchNorm(2, act="relu"), nn.MaxPool2D(2))
    x = to_tensor(X[None, None])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(layer))(x).numpy(), layer(x).numpy())


def test_param_attr_reaches_the_parameter():
    class Counting(initializer.Initializer):
        def forward(self, param, block=None):
            param.set_value(np.arange(2))

    attr = tracer.ParamAttr("w", Counting(), 0.5, trainable=False, need_clip=False)
    made = tracer.create_parameter([2], "float32", attr=attr)
    assert (made.tolist(), made.name, made.stop_gradient) == ([0, 1], "w", True)
    assert (made.optimize_attr, made.need_clip) == ({"learning_rate": 0.5}, False)
    initializer.Constant(3)(made)
    assert made.tolist() == [3, 3]


@pytest.mark.parametrize("shape", [[3, 2, 4], [7, 3]])
def test_orthogonal_weights_have_equal_singular_values(shape):
    weight = tracer.create_parameter(shape, "float32", attr=initializer.Orthogonal(2.0)).numpy()
    np.testing.assert_allclose(np.linalg.svdvals(weight.reshape(shape[0], -1)), 2, rtol=1e-5)


@pytest.mark.parametrize(("a", "b"), [(-2, 2), (-0.5, 1), (0.5, 4), (6, 9), (-7.1, -7)])
def test_truncated_normal_has_the_right_mean_even_in_a_far_tail(a, b):
    tracer.seed(0)
    fill = initializer.TruncatedNormal(a=a, b=b)
    values = tracer.create_parameter([20000], "float32", attr=fill).numpy()
    grid = np.linspace(a, b, 10001)
    assert a <= values.min() and values.max() <= b + 1e-6
    mean = np.average(grid, weights=np.exp(-(grid**2) / 2))
    assert values.mean() == pytest.approx(mean, abs=0.03 * float(values.std()))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("nn.Linear(5, 2)(x)", ValueError, r"linear.*\[4, ?6\].*\[5, ?2\]"),
        ("nn.Embedding(5, 2)(y)", IndexError, "id 5 is out of range"),
        ("F.cross_entropy(x[:, :5], y)", IndexError, "label 5 is out of range"),
        ("F.cross_entropy(x, x)", TypeError, "integer"),
        ("F.cross_entropy(x, y[:3])", ValueError, "labels must have"),
        ("F.mse_loss(x, x, 'avg')", ValueError, "'mean', 'sum', 'none'"),
        ("F.binary_cross_entropy(x, x)", ValueError, "sigmoid"),
        ("F.dropout(x, 1.5)", ValueError, "between 0 and 1, not 1.5"),
        ("nn.Conv2D(3, 2, 1)(x[None, None])", ValueError, "1 channels.*expects 3"),
        ("nn.Conv2D(1, 2, 5)(x[None, None])", ValueError, "smaller than the window"),
        ("nn.Conv2D(1, 2, 3, padding=-1)", ValueError, "padding"),
        ("nn.Conv2D(1, 2, 3, device='gpu')", NotImplementedError, "device"),
        ("nn.BatchNorm2D(6)(x)", ValueError, "4-D"),
        ("nn.BatchNorm1D(1)(x)", ValueError, "6 channels"),
        ("nn.LayerNorm(4)(x)", ValueError, r"end in \[4\]"),
        ("nn.GRU(6, 2)(x[None], None, to_tensor([5]))", IndexError, "sequence_length 5"),
        ("nn.Sequential([nn.ReLU(), nn.ReLU()])", TypeError, r"\*layers"),
        ("F.softmax(Ragged.from_list([[1.0], [2.0]]))", ValueError, "mix the rows"),
    ],
)
def test_bad_input_names_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        eval(call, globals(), {"x": to_tensor(X), "y": to_tensor(LABELS), "Ragged": Ragged})


def test_same_padding_with_a_dilation_is_an_error_that_gives_both_ways_out():
    x, w = to_tensor(X[None, None]), ones([1, 1, 3, 3])
    for convolve in (F.conv2d, F.conv2d_transpose):
        with pytest.raises(ValueError, match=r"dilation=1\..*padding=\[2, 2, 2, 2\]"):
            convolve(x, w, padding="SAME", dilation=2)
    y = F.conv2d(x, w, padding=[2, 2, 2, 2], dilation=2)
    padded = np.pad(X, 2)
    expected = sum(padded[i : i + 4, j : j + 6] for i in (0, 2, 4) for j in (0, 2, 4))
    np.testing.assert_allclose(y.numpy()[0, 0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "positions"),
    [
        ({"kernel_size": 1, "padding": [0, 1]}, [[-1, 0, 1, -1], [-1, 2, 3, -1]]),
        ({"kernel_size": 2, "stride": 3, "padding": 1, "ceil_mode": True}, [[0, -1], [-1, -1]]),
    ],
)
def test_a_window_wholly_in_the_padding_gives_what_paddle_gives(options, positions):
    x = to_tensor([[[[-1.0, -2.0], [-3.0, -4.0]]]], stop_gradient=False)
    y, mask = F.max_pool2d(x, return_mask=True, **options)
    y.backward()
    assert mask.tolist() == [[positions]]
    cells = np.float32([-1, -2, -3, -4, np.finfo("float32").min])
    np.testing.assert_array_equal(y.numpy()[0, 0], cells[np.array(positions)])
    assert x.grad.flatten().tolist() == [i in np.ravel(positions) for i in range(4)]


def test_dropout_and_its_gradient_are_the_same_with_jit_disabled():
    def run():
        tracer.seed(0)
        x = to_tensor(X, stop_gradient=False)
        y = F.dropout(x, 0.5)
        y.backward()
        return y.tolist(), x.grad.tolist()

    with jax.disable_jit():
        found = run()
    assert found == run()
