"""Compiled steps whose packed state is also used in other ways. Eager mode is the oracle."""

import copy
import pickle

import numpy as np
from agreement import attempt, eventually, whole

import tracer
from tracer import nn


def mlp(n=12, bn=False):
    return nn.Sequential(
        *[
            p
            for _ in range(n // 2)
            for p in (nn.Linear(4, 4), nn.BatchNorm1D(4) if bn else nn.Tanh())
        ]
    )


X = np.random.default_rng(0).normal(size=(6, 4)).astype("f")


def trainer(static, model, opt):
    def step(x):
        loss = (model(x) ** 2).mean()
        loss.backward()
        opt.step()
        opt.clear_grad()
        return loss

    return static(step)


@whole
def test_two_steps_share_models_and_leave_gradients_for_each_other(static):
    g, d = mlp(), mlp()
    g_opt = tracer.optimizer.Adam(0.01, parameters=g.parameters())
    d_opt = tracer.optimizer.Momentum(0.01, parameters=d.parameters())

    @static
    def d_step(x):
        loss = (d(g(x).detach()) ** 2).mean() - d(x).mean()
        loss.backward()
        d_opt.step()
        d_opt.clear_grad()
        return loss

    @static
    def g_step(x):
        loss = d(g(x)).mean()
        loss.backward()
        g_opt.step()
        g_opt.clear_grad()
        return loss

    x = tracer.to_tensor(X)
    for i in range(6):
        yield d_step(x), g_step(x), d[0].weight.grad
    yield g.state_dict(), d.state_dict()


@whole
def test_an_average_of_the_weights_is_kept_and_swapped_in(static):
    model = mlp(bn=True)
    average = copy.deepcopy(model)
    opt = tracer.optimizer.SGD(0.1, parameters=model.parameters())

    @static
    def step(x):
        loss = (model(x) ** 3).mean()
        loss.backward()
        opt.step()
        opt.clear_grad()
        with tracer.no_grad():
            for a, b in zip(average.parameters(), model.parameters()):
                a.set_value(0.9 * a + 0.1 * b)
        return loss

    x = tracer.to_tensor(X)
    for i in range(6):
        yield step(x)
        if i == 2:
            best = copy.deepcopy(model.state_dict())
            live = model.state_dict()
        if i == 4:
            model.set_state_dict(average.state_dict())
    yield best, live, average.state_dict(), pickle.loads(pickle.dumps(model)).state_dict()


@eventually
def test_a_backward_pass_waits_through_two_steps(static):
    model = mlp()
    opt = tracer.optimizer.SGD(0.1, parameters=model.parameters())
    step = trainer(static, model, opt)
    f = static(lambda x: model(x))
    x = tracer.to_tensor(X)
    for i in range(3):
        y = f(x)
        z = model(x)
        step(x)
        step(x)
        (y.sum() + z.sum()).backward()
        yield model[0].weight.grad


@whole
def test_a_hidden_state_is_carried_from_step_to_step(static):
    cell = nn.LSTMCell(4, 4)
    opt = tracer.optimizer.Adam(0.01, parameters=cell.parameters())
    carried = {"h": None}

    @static
    def step(xs):
        h = carried["h"]
        total = 0
        for x in xs:
            y, h = cell(x[None], h)
            total = total + y.sum()
        total.backward()
        opt.step()
        opt.clear_grad()
        carried["h"] = tuple(v.detach() for v in h)
        return total

    for i in range(5):
        yield step(tracer.to_tensor(X)), carried["h"]


@eventually
def test_a_step_that_raises_half_way_keeps_what_it_had_done(static):
    model = mlp(4)
    opt = tracer.optimizer.Adam(0.01, parameters=model.parameters())
    log = []

    @static
    def step(x, k):
        loss = (model(x) ** 2).mean()
        loss.backward()
        log.append(k)
        if k == 2:
            raise KeyError(k)
        opt.step()
        is_small = loss < 0.9 * k + 0.01  # apart, or pytest puts its last digit in the message
        assert is_small, "big"
        opt.clear_grad()
        return loss

    for k in (1, 1, 2, 1, 0, 0, 1, 2, 3):
        yield attempt(step, tracer.to_tensor(X), k), model[0].weight, model[0].weight.grad, log


@whole
def test_weights_are_moved_and_moved_back_between_two_backward_passes(static):
    model = mlp()
    opt = tracer.optimizer.SGD(0.1, parameters=model.parameters())

    @static
    def step(x):
        (model(x) ** 2).mean().backward()
        moves = []
        with tracer.no_grad():
            n = tracer.sqrt(sum((p.grad**2).sum() for p in model.parameters()))
            for p in model.parameters():
                moves.append(p.grad * 0.05 / n)
                p.add_(moves[-1])
        opt.clear_grad()
        loss = (model(x) ** 2).mean()
        loss.backward()
        with tracer.no_grad():
            for p, move in zip(model.parameters(), moves):
                p.subtract_(move)
                p.grad.clip_(-0.01, 0.01)
        opt.step()
        opt.clear_grad()
        return loss

    for i in range(4):
        yield step(tracer.to_tensor(X)), model[0].weight
