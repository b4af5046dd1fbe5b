"""What a model gives, in whichever framework `import paddle` finds: outputs and a training step."""

import zlib
from collections.abc import Mapping

import numpy as np
import paddle

SAMPLE = 512  # elements that are kept of each parameter's change


def describe_weights(model):
    """Small tensors whole, and only the mean and spread of the large ones."""
    found = {}
    for name, tensor in model.state_dict().items():
        array = tensor.numpy()
        is_drawn = not tensor.stop_gradient and (array.size > 4096 or not array.std())
        # A spread for those that start as a constant, so that no branch is multiplied by zero.
        found[name] = (array.shape, array.mean(), array.std() or 0.05) if is_drawn else array
    return found


def set_weights(model, weights):
    state = model.state_dict()
    assert list(state) == list(weights), set(state) ^ set(weights) or "another order"
    for name, value in weights.items():
        if isinstance(value, tuple):
            shape, mean, spread = value
            noise = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
            value = np.asarray((noise - 0.5) * (spread * 12**0.5) + mean, np.float32)
        state[name].set_value(value)


def tensors_in(result):
    if isinstance(result, paddle.Tensor):
        return [result]
    parts = result.values() if isinstance(result, Mapping) else result
    is_nested = isinstance(result, Mapping | list | tuple)
    return [tensor for part in parts for tensor in tensors_in(part)] if is_nested else []


def train_without_chance(model):
    """Training mode, but with no dropout: the two frameworks draw different numbers."""
    model.train()
    for layer in model.sublayers(include_self=True):
        if "Drop" in type(layer).__name__:
            layer.training = False
        for name, value in list(vars(layer).items()):
            if "drop" in name and type(value) is float:
                setattr(layer, name, 0.0)


def measure(model, inputs, weights, wrap=lambda function: function):
    """The outputs in evaluation mode, those in training, and what one step adds to the state."""

    def evaluate(inputs):
        with paddle.no_grad():
            return tensors_in(model(*inputs))

    def step(inputs):
        outputs = tensors_in(model(*inputs))
        sum((x + 0.5 * x * x).mean() for x in outputs if not x.stop_gradient).backward()
        optimizer.step()
        optimizer.clear_grad(False)
        return outputs

    set_weights(model, weights)
    before = {name: _sample(x) for name, x in model.state_dict().items()}
    model.eval()
    found = {"evaluation": dict(enumerate(x.numpy() for x in wrap(evaluate)(inputs)))}
    train_without_chance(model)
    optimizer = paddle.optimizer.SGD(1.0, model.parameters())
    found["training"] = dict(enumerate(x.numpy() for x in wrap(step)(inputs)))
    found["step"] = {name: _sample(x) - before[name] for name, x in model.state_dict().items()}
    return found


def _sample(tensor):
    flat = tensor.numpy().astype("float64").ravel()
    return flat[:: -(-flat.size // SAMPLE) or 1]


def error(found, expected):
    """The largest relative error of any tensor. One near zero counts on the others' scale."""
    shapes = [{key: x.shape for key, x in side.items()} for side in (found, expected)]
    assert shapes[0] == shapes[1], shapes
    sizes = {key: _size(x) for key, x in expected.items()}
    floor = 0.03 * np.median([size for size in sizes.values() if size] or [1]) + 1e-5
    errors = {
        key: _size(found[key].astype("float64") - x) / (sizes[key] + floor)
        for key, x in expected.items()
    }
    worst = max(errors, key=lambda key: np.nan_to_num(errors[key], nan=np.inf))
    return errors[worst], worst


def _size(array):
    return float(np.sqrt(np.square(array.astype("float64")).mean())) if array.size else 0.0
