"""Calls of every function on odd inputs, and with each argument off its default.

They are made from the signatures. A parameter's name says which values it is given.
"""

import importlib
import inspect
import re

import numpy as np

import tracer

MODULES = {"P": tracer, "P.linalg": tracer.linalg, "P.nn.functional": tracer.nn.functional}


def _floats(rng, shape):
    return rng.normal(size=shape).astype("float32")


def _among(*values, dtype="float32"):
    return lambda rng, shape: np.asarray(rng.choice(np.array(values, dtype), shape))


def _whole(dtype):
    return _among(*(range(1, 9) if dtype == "uint8" else [-7, -3, -2, 1, 2, 5, 9]), dtype=dtype)


def _same(shape):
    return shape


# How each kind makes the first operand and the others, and what it does to their shape.
KINDS = {
    "plain": (_floats, _floats, _same),
    "0-d": (_floats, _floats, lambda shape: ()),
    "single": (_floats, _floats, lambda shape: (1,) * len(shape)),
    "no rows": (_floats, _floats, lambda shape: (0, *shape[1:])),
    "no columns": (_floats, _floats, lambda shape: (*shape[:-1], 0)),
    "tied": (*[_among(-1, 0, 0.5, 1, 1, 3, -3, 6)] * 2, _same),
    "infinite": (*[_among(-np.inf, np.inf, -1.5, 0, 0.25, 2, 100, -100)] * 2, _same),
    "nan": (*[_among(np.nan, -1.5, -0.5, 0.25, 0.75, 2, 3)] * 2, _same),
    "float64": (*[lambda rng, shape: np.asarray(rng.normal(size=shape))] * 2, _same),
    **{name: (*[_whole(name)] * 2, _same) for name in ("int64", "int32", "uint8")},
    "no integers": (*[_whole("int64")] * 2, lambda shape: (0, *shape[1:])),
    "bool": (*[_among(True, False, dtype="bool")] * 2, _same),
    "float with int": (_floats, _whole("int64"), _same),
    "int with float": (_whole("int32"), _floats, _same),
    "float32 with float64": (_floats, _among(-0.3, 0.1, 2.5, dtype="float64"), _same),
    "int32 with int64": (_whole("int32"), _whole("int64"), _same),
}

_REQUIRED = {
    **dict.fromkeys("x input input1 arr x1 logit logits real query sorted_sequence".split(), "x"),
    **dict.fromkeys("y input2 other x2 label imag key positive test_x updates".split(), "y"),
    **dict.fromkeys("negative value values".split(), "z"),
    **dict.fromkeys("axis source".split(), "0"),
    **dict.fromkeys("k chunks num_or_sections repeats num_groups groups output_size".split(), "2"),
    **dict.fromkeys("kernel_size kernel_sizes upscale_factor downscale_factor".split(), "2"),
    "dtype": "'int32'",
    "fill_value": "2.5",
    "shifts": "5",
    "destination": "-1",
    "q": "0.3",
    "mask": "y > 0",
    "condition": "z > 0",
    "index": "P.to_tensor([2, 0, 2])",
}
_OPTIONAL = {
    "axis": ["0", "-1", "1", "[0, 1]", "[]"],
    "dim": ["0", "-1"],
    "dtype": ["'float64'", "'int32'"],
    "p": ["0", "1", "3", "0.5", "-1", "P.inf", "-P.inf"],
    "min": ["-0.5", "1"],
    "max": ["2.5", "1"],
    "decimals": ["1", "-1"],
    "reduction": ["'none'", "'sum'", "'mean'"],
    "rounding_mode": ["'floor'", "'trunc'"],
    "interpolation": ["'lower'", "'higher'", "'nearest'", "'midpoint'"],
    "reduce": ["'add'", "'mul'", "'mean'", "'amax'", "'amin'"],
    "side": ["'right'"],
    "UPLO": ["'U'"],
    "unbiased": ["False"],
    "use_global_stats": ["True"],
    "recompute_scale_factor": ["True"],
    "ignore_index": ["0", "2"],
    "padding_idx": ["0", "-1"],
    "padding": ["1", "'SAME'"],
    "padding_mode": ["'border'", "'reflection'"],
    **dict.fromkeys("prepend append".split(), ["y"]),
    **dict.fromkeys("offset diagonal".split(), ["1", "-1", "7"]),
    **dict.fromkeys("stride strides dilation dilations paddings n axes".split(), ["1", "2"]),
    **dict.fromkeys("bins correction divisor_override align_mode".split(), ["1", "3"]),
    **dict.fromkeys("alpha beta scale bias threshold margin delta gamma".split(), ["0.0", "2.5"]),
    **dict.fromkeys("slope negative_slope value padding_value nan posinf neginf".split(), ["0.5"]),
    **dict.fromkeys("eps epsilon rtol atol rcond label_smoothing max_norm".split(), ["0.25"]),
}
_IMAGE, _SQUARE = (2, 4, 4, 6), (3, 3)
_CLASSES = "P.to_tensor([2, 0, 2])[: len(x)]"
_PICKS = "P.to_tensor([[2, 0], [1, 1], [0, 2]])[: len(x)]"
_UNIT = "P.nn.functional.sigmoid"
_MODES = ["nearest", "bilinear", "bicubic", "area"]

# For the names that match: the operands' shape, or the required arguments in each of their forms.
_SHAPES = {
    r".*1d(_transpose)?": (2, 4, 5),
    r".*3d(_transpose)?": (2, 2, 3, 4, 5),
    r".*2d(_transpose)?|pixel_.*|.*(group|instance|batch)_norm|interpolate|upsample": _IMAGE,
    r"pad|unfold|maxout|prelu|grid_sample|scaled_dot_product_attention": _IMAGE,
    r"inv|inverse|det|slogdet|.*solve|matmul|mm|addmm|cholesky|eigh": _SQUARE,
    r"bmm": (2, 3, 3),
    r"bincount|bucketize": (5,),
}
_ARGUMENTS = {
    r"concat|hstack|vstack|stack|add_n|broadcast_tensors|meshgrid": ["[x, y]"],
    r"reshape": ["x, [-1]", "x, [0, -1]"],
    r"transpose": ["x, list(range(x.ndim))[::-1]"],
    r"unflatten": ["x, -1, [-1, 2]"],
    r"tile": ["x, [2]", "x, [2, 1, 0]"],
    r"expand": ["x, [2, *x.shape]", "x, [3, -1]"],
    r"slice": ["x, [0], [-9], [2]", "x, [-1], [3], [1]"],
    r"strided_slice": ["x, [1], [-1], [-9], [-2]", "x, [0], [0], [9], [2]"],
    r"pow|floor_divide|remainder|maximum|multiply|equal": ["x, y", "x, 2", "x, -1.5"],
    r"lerp": ["x, y, z", "x, y, 0.25"],
    r"where": ["z > 0, x, y", "z > 0, x, 1.5", "z > 0, 1, y"],
    r"masked_fill": ["x, y > 0, 2.5"],
    r"mv": ["x, y[0]"],
    r"addmm": ["x, y, z"],
    r"einsum": ["'ij,kj->ik', x, y", "'...j->...', x"],
    r"searchsorted": ["P.sort(x), y"],
    r"bucketize": ["x, P.sort(y)"],
    r"bincount": ["x.abs()", "x.abs(), y"],
    r"cholesky": ["x @ x.T + P.eye(len(x), dtype=x.dtype)"],
    r"index_add": ["x, P.to_tensor([2, 0, 2]), 0, y"],
    r"index_fill": ["x, P.to_tensor([2, 0]), 0, 2.5"],
    r"index_put": ["x, (P.to_tensor([2, 0, 1]),), y"],
    r"gather_nd|index_sample": [f"x, {_PICKS}"],
    r"scatter": ["x, P.to_tensor([2, 0, 1]), y"],
    r"scatter_nd_add": ["x, P.to_tensor([[2], [0], [2]]), y"],
    r"take_along_axis": [f"x, {_PICKS}, 1"],
    r"put_along_axis": [f"x, {_PICKS}, y[:, :2], 1"],
    r"conv\dd": ["x, y[..., :2]"],
    r"conv\dd_transpose": ["x, y.transpose([1, 0, *range(2, y.ndim)])[..., :2]"],
    r"linear": ["x, y.T"],
    r"prelu": ["x, y[0, :, 0, 0]"],
    r"embedding": ["P.to_tensor([[2, 0, 2]]), x"],
    r"one_hot": ["x.abs(), 10"],
    r"sequence_mask": ["x.abs(), 4", "x.abs()"],
    r"layer_norm": ["x, x.shape[-1:]", "x, x.shape[-1:], y[0], z[0]"],
    r"batch_norm": ["x, y[0, :, 0, 0].detach() + 0, z[0, :, 0, 0].detach().abs()"],
    r"pad": [f"x, [1, 2, 0, 1], '{mode}'" for mode in ("constant", "reflect", "replicate")],
    r"interpolate": [
        f"x, {to}, '{mode}'" for mode in _MODES for to in ("[3, 9], None", "None, 1.5")
    ],
    r"grid_sample": ["x, y[..., :2]", "x, y[..., :2], 'nearest'"],
    r"cross_entropy|nll_loss": [f"x, {_CLASSES}", f"x, {_CLASSES}, y[0].detach().abs()"],
    r"softmax_with_cross_entropy": [f"x, {_CLASSES}[:, None]"],
    r"binary_cross_entropy|log_loss": [f"{_UNIT}(x), {_UNIT}(y.detach())"],
    r".*_with_logits|sigmoid_focal_loss|kl_div": [f"x, {_UNIT}(y.detach())"],
    r"margin_ranking_loss": ["x, y, z.detach().sign()"],
    r"cosine_embedding_loss": ["x, y, P.to_tensor([1, -1, 1])[: len(x)]"],
}
# Random, of arbitrary content or sign, other names of a function, or not about numbers.
_LEFT_OUT = (
    r".*(rand|dropout|empty|dlpack|device).*|bernoulli|poisson|multinomial|gumbel_softmax|svd|qr|eigh"
    r"|cat|sub|mul|div|mod|floor_mod|clamp|reverse|upsample|inverse|[if]info|is_tensor"
)


def _for(name, table):
    return next((found for pattern, found in table.items() if re.fullmatch(pattern, name)), None)


def _off_default(parameter):
    if isinstance(parameter.default, bool):
        return [str(not parameter.default)]
    return _OPTIONAL.get(parameter.name, [])


def _calls(path, name, function):
    parameters = list(inspect.signature(function).parameters.values())
    required = [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    forms = _for(name, _ARGUMENTS)
    if forms is None:
        if not required or not set(required) <= set(_REQUIRED):
            return []
        forms = [", ".join(_REQUIRED[each] for each in required)]
    optional = [p for p in parameters if p.default is not p.empty]
    options = ["", *[f", {p.name}={value}" for p in optional for value in _off_default(p)]]
    return [f"{path}.{name}({form}{option})" for form in forms for option in options]


def functions():
    """The calls of each function, by its name."""
    found, seen = {}, set()
    for path, module in MODULES.items():
        for name in module.__all__:
            function = getattr(module, name)
            if inspect.isfunction(function) and not re.fullmatch(_LEFT_OUT, name):
                if function not in seen and (calls := _calls(path, name, function)):
                    found[f"{path}.{name}"] = calls
                seen.add(function)
    return found


def operands(function, kind):
    first, others, reshaped = KINDS[kind]
    shape = reshaped(_for(function.rpartition(".")[2], _SHAPES) or (3, 4))
    rng = np.random.default_rng(0)
    return {"x": first(rng, shape), "y": others(rng, shape), "z": others(rng, shape)}


def _flat(result):
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in _flat(item)]
    return [result]


def observe(framework, call, arrays, has_gradients, run=None):
    """The results of `call` as arrays, and then the gradients of a weighted sum of them."""
    xs = {
        name: framework.to_tensor(a, stop_gradient=not has_gradients) for name, a in arrays.items()
    }
    ys = _flat(eval(call, {"P": framework, **xs}) if run is None else run(**xs))
    results = [y.numpy() if hasattr(y, "numpy") else np.asarray(y) for y in ys]
    terms = [
        (y * framework.to_tensor(np.cos(np.arange(a.size)).reshape(a.shape).astype(a.dtype))).sum()
        for y, a in zip(ys, results)
        if has_gradients and a.dtype.kind == "f" and not y.stop_gradient
    ]
    if terms:
        sum(terms).backward()
    gradients = [
        np.zeros(x.shape, "float32") if x.grad is None else x.grad.numpy() for x in xs.values()
    ]
    return results + gradients if has_gradients else results


def observe_paddle(*arguments):
    """None where Paddle refuses the call."""
    try:
        return observe(importlib.import_module("paddle"), *arguments)
    except Exception:
        return None
