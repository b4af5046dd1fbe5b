"""What Paddle on a CPU cannot vouch for: Raggeds, refusals, exact integers, and its own faults."""

import copy
import pickle

import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import Ragged, linalg, nn, to_tensor

pytestmark = pytest.mark.usefixtures("each_engine")

rng = np.random.default_rng(0)
VALUES = rng.normal(size=(5, 2, 3)).astype("float32")


def leaf(values):
    return to_tensor(np.asarray(values, "float32"), stop_gradient=False)


@pytest.mark.exhaustive(drawn=2)
@pytest.mark.parametrize(
    "apply",
    [
        lambda x: F.rms_norm(F.swiglu(F.selu(x), x), 3)[0].cross(x, 2).diff().trace(0, 1, 2),
        lambda x: x.kthvalue(2)[0] + x.cummax(2)[0].median(2),
        lambda x: F.triplet_margin_loss(x, x * 2, -x) + F.sigmoid_focal_loss(x, F.sigmoid(x)),
    ],
)
def test_a_ragged_gives_what_its_rows_give(apply):
    def observed(wrap):
        x = leaf(VALUES)
        total = tracer.to_static(lambda x: apply(x).sin().sum(), full_graph=True)(wrap(x))
        total.backward()
        return np.append(total.numpy(), x.grad.numpy())

    found = observed(lambda x: Ragged.from_lengths(x, [2, 0, 3]))
    np.testing.assert_allclose(found, observed(lambda x: x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "apply",
    [
        *(lambda x: x.median(), lambda x: x.cummax(0), lambda x: x.diagonal(), lambda x: x.isin(x)),
        *(lambda x: x.diff(axis=0), lambda x: x.logcumsumexp(0), lambda x: x.cdist(x)),
        *(lambda x: x.tensordot(x, [0]), lambda x: F.gumbel_softmax(x, axis=0), tracer.rand_like),
    ],
)
def test_mixing_the_rows_of_a_ragged_is_refused(apply):
    with pytest.raises((TypeError, ValueError), match="Ragged"):
        apply(Ragged.from_lengths(VALUES[:, 0], [2, 3]))


def test_integer_results_are_exact_beyond_32_bits():
    big = np.array([[2**30, -(2**30), 7], [2**30, 2**30, 5], [-(2**30), 3, 1]])
    x = to_tensor(big)
    assert x.trace().item() == np.trace(big)
    assert x.diff().tolist() == np.diff(big).tolist()
    assert x[0].cross(x[1]).tolist() == np.cross(big[0], big[1]).tolist()
    assert x.tensordot(x).item() == (big * big).sum()
    wide = x * 8
    assert wide.kthvalue(3)[0].tolist() == (big.max(1) * 8).tolist()
    assert wide.cummax(1)[0].tolist() == np.maximum.accumulate(big * 8, 1).tolist()
    assert wide.isin(to_tensor([0, 56])).tolist() == (big == 7).tolist()


SINGULAR = [[1.0, 2.0], [2.0, 4.0]]


@pytest.mark.parametrize(
    ("fail", "error", "cause"),
    [
        (lambda x: x.inverse(), ValueError, "singular"),
        (lambda x: linalg.solve(x, x), ValueError, "singular"),
        (lambda x: (-x).cholesky(), ValueError, "positive definite"),
        (lambda x: x.masked_scatter(x > 1, x[0]), ValueError, "more places"),
        (lambda x: x.quantile(1.5), ValueError, "q must"),
        (lambda x: x.kthvalue(3), ValueError, "no element number 3"),
        (lambda x: (x / 0).histogram(), ValueError, "finite"),
        (lambda x: x.index_fill(to_tensor([2]), 0, 1.0), IndexError, "out of range"),
        (lambda x: F.max_unpool2d(x[None, None], x[None, None].long() * 4, 2), IndexError, "16"),
        (lambda x: F.gather_tree(x[None].long(), x[None].long()), IndexError, "parent"),
        (lambda x: F.instance_norm(x[None], use_input_stats=False), NotImplementedError, "own"),
    ],
)
def test_bad_input_is_named_eagerly_and_compiled(fail, error, cause):
    for run in (fail, tracer.to_static(fail)):
        with pytest.raises(error, match=cause):
            run(to_tensor(SINGULAR))


def test_rms_norm_follows_its_formula():
    weight = rng.normal(size=(2, 3)).astype("float32")
    factor = ((VALUES**2).mean((1, 2)) + 0.1) ** -0.5
    y, found = F.rms_norm(to_tensor(VALUES), [2, 3], to_tensor(weight), 0.1)
    np.testing.assert_allclose(found.numpy(), factor, rtol=1e-5)
    np.testing.assert_allclose(y.numpy(), VALUES * factor[:, None, None] * weight, rtol=1e-5)


@pytest.mark.parametrize(
    "apply",
    [
        lambda x: linalg.eigh(x + x.mT)[0],
        lambda x: linalg.triangular_solve(x, x * 2, False, True, True),
        lambda x: nn.SpectralNorm([2, 3, 3], power_iters=60)(x),
        lambda x: tracer.distribution.Bernoulli(x.sigmoid()).entropy(),
    ],
)
def test_gradients_that_paddle_gets_wrong_match_finite_differences(apply):
    start, along = np.random.default_rng(1).normal(size=(2, 2, 3, 3))

    def total(x):
        tracer.seed(0)
        return apply(x).sin().sum()

    total(x := leaf(start)).backward()
    slope = (total(leaf(start + along / 200)) - total(leaf(start - along / 200))).item() * 100
    assert (x.grad.numpy() * along).sum() == pytest.approx(slope, rel=0.02)


def test_converting_to_sync_batch_norm_keeps_parameters_and_results():
    model = nn.Sequential(nn.Sequential(nn.BatchNorm1D(2, 0.5, bias_attr=False)), nn.ReLU())
    twin, weight = copy.deepcopy(model), model[0][0].weight
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    assert type(model[0][0]) is nn.SyncBatchNorm and model[0][0].weight is weight
    for _ in ("in training", "by the running statistics"):
        np.testing.assert_array_equal(*(m(to_tensor(VALUES)).numpy() for m in (model, twin)))
        model.eval(), twin.eval()


def test_a_layer_follows_the_attributes_that_paddle_gives_it():
    pool, x = tracer.to_static(nn.MaxPool2D(2), full_graph=True), tracer.ones([1, 1, 6, 6])
    assert pool(x).shape == [1, 1, 3, 3]
    pool.ksize = 3
    assert pool(x).shape == [1, 1, 2, 2]
    conv = nn.Conv2D(1, 1, 3, padding=1, padding_mode="reflect")
    assert (conv._kernel_size, conv._padding, conv._updated_padding) == ([3, 3], 1, [0, 0])


def test_a_pooling_layer_as_version_0_1_pickled_it_still_works():
    old = nn.AdaptiveAvgPool2D(1)
    del old._output_size, old._data_format
    old._function, old._arguments = F.adaptive_avg_pool2d, {"output_size": 2, "data_format": "NHWC"}
    assert pickle.loads(pickle.dumps(old))(tracer.ones([1, 4, 4, 3])).shape == [1, 2, 2, 3]


def test_a_computed_weight_trains_alike_in_a_whole_step():
    def trained(compile):
        tracer.seed(0)
        layer = copy.deepcopy(nn.utils.spectral_norm(nn.Linear(3, 2)))
        optimizer = tracer.optimizer.Lamb(0.1, parameters=layer.parameters())

        @compile
        def step(x):
            layer(x).square().mean().backward()
            nn.utils.clip_grad_norm_(layer.parameters(), 0.1)
            optimizer.step()
            optimizer.clear_grad()

        for _ in range(3):
            step(to_tensor(VALUES))
        return np.concatenate([x.numpy().ravel() for x in layer.state_dict().values()])

    whole = trained(lambda step: tracer.to_static(step, full_graph=True))
    np.testing.assert_allclose(whole, trained(lambda step: step), rtol=1e-4, atol=1e-6)


def test_draws_follow_their_distributions():
    tracer.seed(0)
    shares, kinds = np.float32([0.1, 0.2, 0.7]), tracer.distribution
    logits = to_tensor(np.log(shares))
    for one_hot in (
        F.gumbel_softmax(logits.tile([4000, 1]), hard=True),
        F.one_hot(kinds.Categorical(logits).sample([4000]), 3),
        kinds.Bernoulli(shares).sample([4000]),
        (kinds.Bernoulli(shares).rsample([4000]) > 0).float(),
        F.one_hot(to_tensor(list(tracer.io.WeightedRandomSampler(shares * 3, 4000))), 3),
    ):
        np.testing.assert_allclose(one_hot.numpy().mean(0), shares, atol=0.03)
    for made in (kinds.Normal(1, 2), kinds.Uniform(-1, 4)):
        drawn, expected = made.sample([4000]).numpy(), (made.mean.item(), made.variance.item())
        assert (drawn.mean(), drawn.var()) == pytest.approx(expected, rel=0.1)


def test_print_options_change_tensors_only(monkeypatch):
    monkeypatch.setattr(tracer.core.modes.settings, "printing", {})
    x = to_tensor([1 / 3, 1, 2, 3])
    tracer.set_printoptions(2, 3, 1)
    assert "[0.33, ..., 3.  ]" in repr(x) and "0.3333" in repr(x.numpy())
    tracer.set_printoptions(sci_mode=True)
    assert "[3.33e-01, ..., 3.00e+00]" in repr(x)
