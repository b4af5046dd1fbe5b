"""What the comparison with Paddle cannot show: draws, containers, and Paddle's own faults."""

import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn, to_tensor
from tracer.nn import initializer


def test_alpha_dropout_keeps_the_mean_and_the_variance():
    tracer.seed(0)
    x = tracer.randn([20000])
    for layer in (nn.AlphaDropout(0.3), tracer.to_static(nn.AlphaDropout(0.3), full_graph=True)):
        y = layer(x).numpy()
        shares = [y.mean(), y.var(), np.unique(y, return_counts=True)[1].max() / y.size]
        np.testing.assert_allclose(shares, [0, 1, 0.3], atol=0.03)


@pytest.mark.parametrize(("layout", "axes"), [("NCDHW", (2, 3, 4)), ("NDHWC", (1, 2, 3))])
def test_dropout3d_drops_whole_channels(layout, axes):
    tracer.seed(0)
    y = nn.Dropout3D(0.5, layout)(tracer.ones([4, 3, 2, 2, 3])).numpy()
    assert set(y.mean(axes).ravel()) == {0, 2}


def test_a_variance_gets_its_gradient_even_below_epsilon():
    variance = to_tensor([0.5, 0.0], stop_gradient=False)
    x, label = to_tensor([1.0, 2.0]), tracer.zeros([2])
    F.gaussian_nll_loss(x, label, variance, epsilon=0.25, reduction="sum").backward()
    assert variance.grad.tolist() == [(2 - 1 / 0.5**2) / 2, (4 - 4 / 0.25**2) / 2]
    with pytest.raises(ValueError, match="variance is negative"):
        F.gaussian_nll_loss(x, label, -variance)


def test_losses_stay_finite_for_large_logits_and_zero_counts():
    x = to_tensor([200.0, -1.0], stop_gradient=False)
    assert F.soft_margin_loss(x, to_tensor([-1, -1]), "none")[0].item() == 200
    label = to_tensor([0.0, 0.0], stop_gradient=False)
    F.poisson_nll_loss(x / 200, label, full=True).backward()
    assert np.isfinite(label.grad.numpy()).all()


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, y: F.gaussian_nll_loss(x, y, x * x),
        lambda x, y: F.gaussian_nll_loss(x, y, (x * x).sum(-1)),
        *(F.poisson_nll_loss, F.hinge_embedding_loss, F.soft_margin_loss),
        F.multi_label_soft_margin_loss,
    ],
)
def test_a_loss_on_a_ragged_is_that_of_its_rows(loss):
    x = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")
    rows = [to_tensor(x), to_tensor(np.sign(x[::-1]))]
    found = loss(*[Ragged.from_lengths(each, [2, 0, 3]) for each in rows])
    np.testing.assert_allclose(found.item(), loss(*rows).item(), rtol=1e-5)


def test_relu_changes_its_input():
    x = to_tensor([[-1.0, 2.0], [-3.0, 4.0]])
    F.relu_(x[0])
    assert x.tolist() == [[0, 2], [-3, 4]]


def test_a_parameter_dict_owns_its_parameters_in_a_whole_program():
    model = nn.ParameterDict([("scale", nn.Parameter([2.0]))])
    model["shift"] = nn.Parameter([1.0])
    assert list(model) == list(nn.ParameterDict(model).state_dict()) == ["scale", "shift"]
    assert "scale" in model and len(model) == 2
    apply = tracer.to_static(lambda x: x * model["scale"] + model["shift"], full_graph=True)
    assert apply(to_tensor([3.0])).item() == 7
    model.update({"shift": nn.Parameter([0.0])})
    assert apply(to_tensor([3.0])).item() == 6


@pytest.mark.parametrize("factor", [2, 3])
def test_bilinear_filters_enlarge_as_interpolation_does(factor):
    geometry = (2 * factor - factor % 2, factor, factor // 2)
    layer = nn.Conv2DTranspose(2, 2, *geometry, groups=2, weight_attr=initializer.Bilinear())
    x = tracer.randn([1, 2, 4, 5])
    expected = F.interpolate(x, scale_factor=factor, mode="bilinear")
    np.testing.assert_allclose(layer(x)[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1], atol=1e-5)


def test_the_global_initializer_yields_only_to_a_param_attr():
    initializer.set_global_initializer(initializer.Constant(2), initializer.Constant(3))
    try:
        layers = [nn.Linear(1, 1), nn.Conv2D(1, 1, 1, weight_attr=initializer.Constant(5))]
        layers.append(nn.BatchNorm2D(1))
    finally:
        initializer.set_global_initializer(None)
    found = [[x.item() for x in layer.state_dict().values()] for layer in layers]
    assert found == [[2, 3], [5, 3], [2, 3, 0, 1]]
    assert nn.Linear(1, 1).bias.item() == 0
