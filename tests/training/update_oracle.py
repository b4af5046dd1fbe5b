"""The update rules in float64 NumPy, one parameter at a time, as the papers give them."""

import numpy as np

import tracer
from tracer.core.tensor import Parameter

# Equal sizes in different shapes, a scalar, an empty one, and one too large to be stacked.
SHAPES = [(2, 3), (4,), (3, 2), (), (0, 2), (65, 64), (4,)]


def make_parameters(shapes=SHAPES, dtype="float32"):
    rng = np.random.default_rng(0)
    return [Parameter(tracer.to_tensor(rng.normal(size=shape), dtype)) for shape in shapes]


def give_gradients(parameters, seed):
    rng = np.random.default_rng(seed)
    gradients = [rng.normal(size=p.shape).astype("float32") for p in parameters]
    for parameter, gradient in zip(parameters, gradients):
        parameter.grad = tracer.to_tensor(gradient, parameter.dtype)
    return gradients


def everything(optimizer):
    state = optimizer.state_dict()
    state.pop("LR_Scheduler", None)
    return [x.numpy().tobytes() for x in (*optimizer._parameter_list, *state.values())]


def sgd(p, g, s, rate):
    return p - rate * g


def momentum(p, g, s, rate, momentum=0.9, use_nesterov=False):
    s["v"] = momentum * s["v"] + g
    return p - rate * (g + momentum * s["v"] if use_nesterov else s["v"])


def adam(p, g, s, rate, beta1=0.9, beta2=0.999, epsilon=1e-8, amsgrad=False):
    s["t"] += 1
    s["m"] = beta1 * s["m"] + (1 - beta1) * g
    s["v"] = beta2 * s["v"] + (1 - beta2) * g**2
    s["top"] = np.maximum(s["top"], s["v"]) if amsgrad else s["v"]
    mean, square = s["m"] / (1 - beta1 ** s["t"]), s["top"] / (1 - beta2 ** s["t"])
    return p - rate * mean / (np.sqrt(square) + epsilon)


def adamw(p, g, s, rate, weight_decay=0.01):
    return adam(p - rate * weight_decay * p, g, s, rate)


def nadam(p, g, s, rate, momentum_decay):
    s["t"] += 1
    s["m"], s["v"] = 0.9 * s["m"] + 0.1 * g, 0.999 * s["v"] + 0.001 * g**2
    mu = 0.9 * (1 - 0.96 ** (np.arange(1, s["t"] + 2) * momentum_decay) / 2)
    ahead = mu[-1] * s["m"] / (1 - mu.prod()) + (1 - mu[-2]) * g / (1 - mu[:-1].prod())
    return p - rate * ahead / (np.sqrt(s["v"] / (1 - 0.999 ** s["t"])) + 1e-8)


def radam(p, g, s, rate, beta2):
    s["t"] += 1
    s["m"], s["v"] = 0.9 * s["m"] + 0.1 * g, beta2 * s["v"] + (1 - beta2) * g**2
    mean, rest, top = s["m"] / (1 - 0.9 ** s["t"]), 1 - beta2 ** s["t"], 2 / (1 - beta2) - 1
    if (rho := top - 2 * s["t"] * (1 - rest) / rest) <= 5:
        return p - rate * mean
    r = np.sqrt((rho - 4) * (rho - 2) * top / ((top - 4) * (top - 2) * rho))
    return p - rate * mean * r * np.sqrt(rest) / (np.sqrt(s["v"]) + 1e-8)


def adagrad(p, g, s, rate, epsilon=1e-6, initial_accumulator_value=0.0):
    s["v"] = s["v"] + g**2
    return p - rate * g / (np.sqrt(s["v"] + initial_accumulator_value) + epsilon)


def rmsprop(p, g, s, rate, rho=0.95, epsilon=1e-6, momentum=0.0, centered=False):
    s["v"] = rho * s["v"] + (1 - rho) * g**2
    s["m"] = rho * s["m"] + (1 - rho) * g * centered
    s["u"] = momentum * s["u"] + rate * g / np.sqrt(s["v"] - s["m"] ** 2 + epsilon)
    return p - s["u"]
