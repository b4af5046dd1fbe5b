import collections

import numpy as np
import optax
import pytest
import update_oracle as oracle
from hypothesis import given, settings
from hypothesis import strategies as st
from update_oracle import everything, give_gradients, make_parameters

import tracer
from tracer import nn
from tracer.core.autograd.gradients import Gradient
from tracer.optimizer import SGD, Adagrad, Adam, AdamW, Momentum, Optax, RMSProp, lr
from tracer.regularizer import L1Decay, L2Decay

pytestmark = pytest.mark.usefixtures("each_engine")

RULES = [
    (SGD, oracle.sgd, {}),
    (Momentum, oracle.momentum, {}),
    (Momentum, oracle.momentum, {"momentum": 0.5, "use_nesterov": True}),
    (Adam, oracle.adam, {"epsilon": 0.1}),
    (Adam, oracle.adam, {"beta2": 0.5, "amsgrad": True}),
    (AdamW, oracle.adamw, {"weight_decay": 0.3}),
    (Adagrad, oracle.adagrad, {"initial_accumulator_value": 0.2}),
    (RMSProp, oracle.rmsprop, {}),
    (RMSProp, oracle.rmsprop, {"momentum": 0.5, "centered": True, "rho": 0.8}),
]


def assert_close(parameters, expected, tolerance=2e-5):
    for parameter, value in zip(parameters, expected, strict=True):
        np.testing.assert_allclose(parameter.numpy(), value, rtol=tolerance, atol=tolerance)


def follow(make, rule, options, shapes, frozen):
    parameters = make_parameters(shapes)
    optimizer = make(0.1, parameters=parameters, **options)
    expected = [p.numpy().astype(float) for p in parameters]
    states = [collections.defaultdict(int) for _ in parameters]
    for step, skipped in enumerate(frozen):
        for i, gradient in enumerate(give_gradients(parameters, step)):
            parameters[i].stop_gradient = i in skipped
            if i not in skipped:
                expected[i] = rule(expected[i], gradient, states[i], 0.1, **options)
        optimizer.step()
    assert_close(parameters, expected)


@pytest.mark.parametrize(("make", "rule", "options"), RULES)
def test_each_rule_matches_its_formula(make, rule, options):
    follow(make, rule, options, oracle.SHAPES, [()] * 5)


@pytest.mark.parametrize(
    ("name", "options"),
    [("NAdam", {"momentum_decay": 2.0}), *[("RAdam", {"beta2": x}) for x in (0.0, 0.9, 0.9999)]],
)
def test_rules_that_change_with_the_step_match_their_formulas(name, options):
    make, rule = getattr(tracer.optimizer, name), getattr(oracle, name.lower())
    follow(make, rule, options, [(2, 3), (4,)], [{0}, *[()] * 8])


@settings(max_examples=6, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(oracle.SHAPES), min_size=2, max_size=6),
    st.sets(st.integers(0, 5), min_size=1),
)
def test_a_parameter_frozen_for_a_while_keeps_its_own_count_of_steps(shapes, skipped):
    follow(Adam, oracle.adam, {}, shapes, [skipped, (), skipped, ()])


def by_global_norm(gradients):
    return [g * 2 / np.sqrt(sum(np.sum(g**2) for g in gradients)) for g in gradients]


@pytest.mark.parametrize(
    ("clip", "formula"),
    [
        (nn.ClipGradByValue(0.5, -0.1), lambda gs: [np.clip(g, -0.1, 0.5) for g in gs]),
        (nn.ClipGradByNorm(2), lambda gs: [g * 2 / max(2, np.linalg.norm(g)) for g in gs]),
        (nn.ClipGradByGlobalNorm(2), by_global_norm),
        (nn.ClipGradByGlobalNorm(1e6), list),
    ],
)
def test_clipping_comes_before_decay_and_leaves_the_gradients_alone(clip, formula):
    parameters = make_parameters()
    parameters[0].need_clip = False
    parameters[1].regularizer = L1Decay(0.5)
    before, gradients = [p.numpy() for p in parameters], give_gradients(parameters, 0)
    clipped = [gradients[0], *formula(gradients[1:])]
    decays = [0.5 * np.sign(p) if i == 1 else 0.25 * p for i, p in enumerate(before)]

    SGD(1.0, parameters, weight_decay=0.25, grad_clip=clip).step()

    assert_close(parameters, [p - g - d for p, g, d in zip(before, clipped, decays)])
    assert_close([p.grad for p in parameters], gradients, 0)
    assert_close([g for _, g in clip([(p, p.grad) for p in parameters])], clipped)


def test_settings_changed_later_take_effect():
    a, b = make_parameters([(), ()])
    groups = [{"params": a, "learning_rate": 0.5}, {"params": [b]}]
    optimizer = SGD(1.0, groups)

    def moves():
        for p in (a, b):
            p.set_value(np.float32(1))
            p.grad = tracer.to_tensor(1.0)
        optimizer.step()
        return [1 - a.item(), 1 - b.item()]

    assert moves() == [0.5, 1]
    optimizer.set_lr(2)
    assert moves() == [1, 2]
    groups[0]["learning_rate"], b.optimize_attr["learning_rate"] = 2.0, 0.25
    assert moves() == [4, 0.5]
    a.regularizer, groups[1]["grad_clip"] = L2Decay(1.0), nn.ClipGradByValue(0.5)
    assert moves() == [8, 0.25]


def test_no_gradient_means_no_update_and_a_cleared_one_means_zeros():
    used, unused = make_parameters([(2,), (2,)])
    optimizer, start = Momentum(1.0, 0.5, [used, unused]), [used.numpy(), unused.numpy()]
    used.grad = tracer.ones([2])
    for set_to_zero in (True, False, False):
        optimizer.step()
        optimizer.clear_grad(set_to_zero)
    assert_close([used, unused], [start[0] - 1.5, start[1]])


@pytest.mark.parametrize("make", [Adam, lambda parameters: Optax(optax.adam(1e-3), parameters)])
def test_a_gradient_that_a_branch_did_not_make_moves_nothing(make):
    results = []
    for flagged in (True, False):
        parameters = make_parameters([(2,), (2,), (3,)])
        optimizer = make(parameters=parameters)
        give_gradients(parameters, 0)
        optimizer.step()
        if flagged:
            parameters[0]._grad = Gradient(None, tracer.to_tensor(False))
            parameters[1]._grad = Gradient(parameters[1].grad, tracer.to_tensor(True))
        else:
            parameters[0].grad = None
        optimizer.step()
        results.append([*parameters, *optimizer.state_dict().values()])
    assert_close(results[0], [x.numpy() for x in results[1]], 1e-6)


def test_master_weights_keep_small_steps_and_follow_a_write():
    (plain,), (kept,) = make_parameters([(2,)], "bfloat16"), make_parameters([(2,)], "bfloat16")
    optimizers = [
        Adam(1e-3, parameters=[plain]),
        Adam(1e-3, parameters=[kept], multi_precision=True),
    ]
    for start in (1, 2):
        for parameter, optimizer in zip((plain, kept), optimizers):
            parameter.set_value(tracer.full([2], start, "bfloat16"))
            parameter.grad = tracer.ones([2], "bfloat16")
            for _ in range(125):
                optimizer.step()
        assert (plain.tolist(), kept.tolist()) == ([start] * 2, [start - 0.125] * 2)
    assert kept.dtype == "bfloat16"
    assert optimizers[0].state_dict()["moment2.0"].dtype == "float32"


def test_a_plain_tensor_can_be_minimized():
    x = tracer.to_tensor([3.0], stop_gradient=False)
    loss = (x * x).sum()
    loss.backward()
    _, [(same, gradient)] = SGD(0.25, [x], grad_clip=nn.ClipGradByValue(4)).minimize(loss)
    assert (same is x, gradient.item(), x.item(), x.stop_gradient) == (True, 6, 2, False)


def test_adamw_spares_and_slows_the_parameters_it_is_told_to():
    a, b = make_parameters([(2,), (2,)])
    start = [a.numpy(), b.numpy()]
    a.grad = b.grad = tracer.zeros([2])
    options = {"apply_decay_param_fun": lambda name: name == b.name, "lr_ratio": lambda p: 0.5}
    AdamW(1.0, parameters=[a, b], weight_decay=0.5, **options).step()
    assert_close([a, b], [start[0], start[1] * 0.75])


@pytest.mark.parametrize(
    "transform",
    [
        optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(optax.linear_schedule(0.1, 0, 5))),
        optax.MultiSteps(optax.lion(0.1, mask=[True, False]), 2),
    ],
)
def test_optax_gives_what_a_plain_optax_loop_gives(transform):
    parameters = make_parameters([(2, 3), (3,)])
    values = [p.numpy() for p in parameters]
    optimizer, state = Optax(transform, parameters=parameters), transform.init(values)
    for step in range(4):
        changes, state = transform.update(give_gradients(parameters, step), state, values)
        values = optax.apply_updates(values, changes)
        optimizer.step()
        optimizer.set_state_dict(optimizer.state_dict())
    assert_close(parameters, values)


def test_state_that_does_not_fit_changes_nothing():
    parameters = make_parameters([(2,), (3,)])
    optimizer = Adam(lr.StepDecay(0.1, 1), parameters=parameters)
    fresh = optimizer.state_dict()
    give_gradients(parameters, 0)
    optimizer.step()
    before = everything(optimizer)
    assert set(fresh) == {
        "moment1.0",
        "moment1.1",
        "moment2.0",
        "moment2.1",
        "steps",
        "LR_Scheduler",
    }
    for change, cause in [
        ({"moment2.1": np.zeros(4)}, r"moment2.1 should have shape \[3\]"),
        ({"velocity.0": np.zeros(2)}, "unexpected .'velocity.0'"),
        ({"LR_Scheduler": {}}, "last_epoch"),
    ]:
        with pytest.raises(ValueError, match=cause):
            optimizer.set_state_dict(fresh | change)
    assert everything(optimizer) == before
    assert not fresh["moment1.0"].numpy().any()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda ps: Adam(), "model.parameters"),
        (lambda ps: Adam(ps), "by name"),
        (lambda ps: Adam(0.1, ps, parameters=ps), "by name"),
        (lambda ps: SGD(0.1, []), "empty"),
        (lambda ps: SGD(0.1, ps + ps), "same tensor"),
        (lambda ps: SGD(0.1, [ps[0] * 2]), "computed"),
        (lambda ps: SGD(0.1, [{"params": ps, "lr": 1}]), "unknown key 'lr'"),
        (lambda ps: SGD(0.1, ps, grad_clip=1.0), "ClipGradByNorm"),
        (lambda ps: SGD(0.1, ps, weight_decay="l2"), "L2Decay"),
        (lambda ps: Adam(parameters=[{"params": ps, "beta1": 1.0}]), r"beta1 must be in \[0, 1\)"),
        (lambda ps: SGD(lr.StepDecay(0.1, 1), ps).set_lr(0.1), "schedule"),
        (lambda ps: Momentum(parameters=ps, rescale_grad=2), "rescale_grad"),
        (lambda ps: Optax(optax.adam, ps), "GradientTransformation"),
        (lambda ps: Optax(optax.sgd(1), [{"params": ps, "learning_rate": 2}]), "groups"),
        (lambda ps: nn.ClipGradByValue(-1), "above max"),
    ],
)
def test_bad_arguments_name_their_cause(make, cause):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=cause):
        make(make_parameters([(2,)]))


def test_lbfgs_solves_least_squares_and_resumes_from_a_file(tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 8, 3)).astype("float32")
    x = tracer.create_parameter([3, 3], "float32")

    def closure():
        x.clear_grad()
        loss = (tracer.to_tensor(a) @ x - tracer.to_tensor(b)).square().sum()
        loss.backward()
        return loss

    first, second = (
        tracer.optimizer.LBFGS(max_iter=n, line_search_fn="strong_wolfe", parameters=[x])
        for n in (3, 30)
    )
    first.step(closure)
    tracer.save(first.state_dict(), tmp_path / "state")
    second.set_state_dict(tracer.load(tmp_path / "state"))
    assert len(second.state["history"]) == len(first.state["history"]) > 0
    second.step(closure)
    np.testing.assert_allclose(x.numpy(), np.linalg.lstsq(a, b, rcond=None)[0], atol=2e-3)
