"""A whole compiled step, where small parameters are stacked, against the same step run eagerly."""

import numpy as np
import optax
import pytest
from update_oracle import make_parameters

import tracer
from tracer import nn
from tracer.optimizer import SGD, Adagrad, Adam, AdamW, Momentum, Optax, RMSProp, lr


def both_ways(build):
    """`build(compile)` returns tensors and numbers, which must not depend on compiling."""
    eager, static = build(lambda f: f), build(tracer.to_static(full_graph=True))
    for found, expected in zip(static, eager, strict=True):
        found, expected = np.asarray(found, float), np.asarray(expected, float)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def loss_of(parameters, x):
    return sum(((p - x) * (p - x)).sum() for p in parameters)


def results(optimizer):
    state = [x for key, x in optimizer.state_dict().items() if key != "LR_Scheduler"]
    return [*optimizer._parameter_list, *state]


OPTIMIZERS = [
    lambda ps: SGD(0.1, ps, 0.1, nn.ClipGradByNorm(2)),
    lambda ps: Momentum(0.1, parameters=ps, grad_clip=nn.ClipGradByGlobalNorm(2)),
    lambda ps: AdamW(0.1, parameters=[{"params": ps[:3], "beta1": 0.5}, {"params": ps[3:]}]),
    lambda ps: Adagrad(0.1, parameters=ps, grad_clip=nn.ClipGradByValue(1)),
    lambda ps: RMSProp(0.1, centered=True, parameters=ps),
    lambda ps: Optax(optax.adam(0.1), ps),
]


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_each_optimizer(make):
    def build(compile):
        parameters = make_parameters()
        optimizer = make(parameters)

        @compile
        def step(x):
            loss_of(parameters, x).backward()
            optimizer.step()
            optimizer.clear_grad()

        for x in (0.5, -1.0, 2.0):
            step(tracer.to_tensor(x))
        return results(optimizer)

    both_ways(build)


def test_settings_changed_between_calls():
    def build(compile):
        a, b, c = parameters = make_parameters([(2,)] * 3)
        optimizer = Adam(0.1, parameters=parameters)

        @compile
        def step(x):
            loss_of(parameters, x).backward()
            optimizer.step()
            optimizer.clear_grad(False)

        for change in [
            lambda: None,
            lambda: optimizer.set_lr(0.3),
            lambda: setattr(b, "stop_gradient", True),
            lambda: setattr(b, "stop_gradient", False),
            lambda: a.optimize_attr.update(learning_rate=0.5),
            lambda: a.optimize_attr.update(learning_rate=0.25),
            lambda: setattr(c, "regularizer", tracer.regularizer.L2Decay(9.0)),
        ]:
            change()
            step(tracer.to_tensor(3.0))
        return results(optimizer)

    both_ways(build)


@pytest.mark.parametrize("inside", [True, False])
def test_a_branch_on_a_tensor_decides_what_is_updated(inside):
    def build(compile):
        parameters = make_parameters([(2,)] * 3)
        optimizer = Adam(0.1, parameters=parameters)

        @compile
        def step(x):
            loss = loss_of(parameters[:1], x)
            if x > 0:
                loss = loss + loss_of(parameters[1:], x)
            loss.backward()
            if not inside or x < 2:
                optimizer.step()
            optimizer.clear_grad(False)

        for x in (-1.0, 1.0, 3.0, -2.0, 0.5):
            step(tracer.to_tensor(x))
        return results(optimizer)

    both_ways(build)


@pytest.mark.parametrize(
    "make",
    [
        lambda: lr.StepDecay(0.1, 2),
        lambda: lr.MultiStepDecay(0.1, [2, 4]),
        lambda: lr.PiecewiseDecay([2], [0.1, 0.2]),
        lambda: lr.PolynomialDecay(0.1, 2, cycle=True),
        lambda: lr.NoamDecay(64, 3),
        lambda: lr.LinearWarmup(lr.CosineAnnealingDecay(0.1, 4), 2, 0, 0.1),
        lambda: lr.LambdaDecay(0.1, lambda epoch: 0.9**epoch),
    ],
)
def test_a_schedule_steps_inside(make):
    def build(compile):
        parameters, schedule = make_parameters([(2,)]), make()
        optimizer = SGD(schedule, parameters)

        @compile
        def step(x):
            loss_of(parameters, x).backward()
            optimizer.step()
            optimizer.clear_grad()
            schedule.step()

        for _ in range(6):
            step(tracer.to_tensor(1.0))
        return [*parameters, schedule(), schedule.last_epoch]

    both_ways(build)


def test_loss_scaling_skips_bad_steps():
    def build(compile):
        parameters = make_parameters([(1, 2)] * 3)
        optimizer = Adam(0.125, parameters=parameters)
        scaler = tracer.amp.GradScaler(init_loss_scaling=8, incr_every_n_steps=2)

        @compile
        def step(x):
            with tracer.amp.auto_cast(custom_black_list=["sum"]):
                loss = sum((x @ p).sum() for p in parameters)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()

        for x in (1.0, 1e9, 2.0, 1e9, 0.5, 1.0):
            step(tracer.to_tensor([[x]]))
        assert optimizer.state_dict()["steps"].tolist() == [4] * 3
        return [*results(optimizer), scaler.state_dict()["scale"]]

    both_ways(build)


class Reversed(tracer.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, factor):
        y = x * x
        ctx.factor = factor
        ctx.save_for_backward(x, y)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, y = ctx.saved_tensor()
        return -ctx.factor * dy * (x + y)


@pytest.mark.parametrize("inside", [True, False])
def test_a_custom_gradient(inside):
    def build(compile):
        (w,) = make_parameters([(2,)])

        @compile
        def run(x):
            loss = Reversed.apply(w * x, 3.0).sum()
            if inside:
                loss.backward()
            return loss

        for x in (1.0, 2.0):
            loss = run(tracer.to_tensor(x))
            if not inside:
                loss.backward()
        return [w.grad]

    both_ways(build)
