"""Each call in the tables gives the same in ONNX Runtime as in eager mode, or is listed as refused.

As many sizes are left free as `jit.save` allows. The file then runs at the table's sizes, at larger
ones, and at 1 and 0. Only at those last two may it stop where the model does not.
"""

import re
import runpy
import warnings

import nn_cases
import numpy as np
import pytest
import tensor_cases
from onnx_files import Failed, assert_same, exported

import tracer
from tracer.jit import CaptureError
from tracer.static import InputSpec

pytestmark = pytest.mark.usefixtures("quick_compiles")
SOURCE = """
class Case(nn.Layer):
    def __init__(self):
        super().__init__()
        self.m = {make}

    def forward(self, {names}):
        {layer}, xs = self.m, [{names}]
        return [{call}]
"""
TABLES = ["CASES", "WITHOUT_GRADIENTS", "DATA_DEPENDENT", "RANDOM"]


def of_tensors(call):
    words = set(re.findall(r"(?<![.\w'])\w+", call))
    return None, {name: x for name, x in tensor_cases.INPUTS.items() if name in words}, call


def of_nn(make, inputs, call):
    return make, {name: getattr(x, "array", x) for name, x in zip("abcde", inputs)}, call


CASES = {
    **{call: of_tensors(call) for table in TABLES for call in getattr(tensor_cases, table)},
    **{f"{i} {name}": of_nn(*case) for i, (name, *case) in enumerate(nn_cases.CASES)},
}
# A pattern that finds the calls, and the reason that the error gives.
REFUSED = {
    r"'nuc'|linalg\.(svd|pinv|qr|cond|lstsq|matrix_rank)": "the JAX primitive (svd|eigh|qr)",
    r"linalg\.eig(vals)?\(|P\.i0": "the JAX primitive (eig|bessel_i0e)",
    r"view\(x, 'uint8'": "a view of float32 as uint8",
    r"max_norm=": "overwrites m.weight",
    r"clip_grad_": "it uses m.weight.grad",
    r"vector_to_parameters": "returns no tensor",
    r"repeat_interleave\(x, ids|P\.zeros\(\[ids": "Python needs the value",
}
# How `jit.save` shows that it ties or fixes a size that was left free.
NOT_SO_FREE = "be captured|not None|label must|decides|cannot take \\(|Check failed|invalid dim"
NOT_SO_FREE += "|number of axes a tensor decides"  # as `cov` of one variable has none


def refusal_of(name):
    return next((why for pattern, why in REFUSED.items() if re.search(pattern, name)), None)


def build(make, inputs, call, folder):
    path = folder / "case.py"
    layer = "m" if make else "_"
    path.write_text(SOURCE.format(make=make, layer=layer, names=", ".join(inputs), call=call))
    names = {"P": tracer, "nn": tracer.nn, "F": tracer.nn.functional}
    tracer.seed(0)
    model = runpy.run_path(str(path), names)["Case"]().eval()
    for tensor in model.state_dict().values():  # or a norm's would all be 0 or 1
        tensor.set_value(tensor.numpy() + np.random.default_rng(0).uniform(0, 0.3, tensor.shape))
    return model


def seed_for(file):
    return [np.array(7)] * ("seed" in file.inputs)


def freest(model, arrays, folder):
    """The file with the most free sizes, and the lengths that those have in the table."""
    first = arrays[0].shape if arrays else ()
    lengths = {n for x in arrays for n in x.shape if n > 1}
    tries = [lengths, lengths - set(first[1:2]), lengths - set(first[-1:]), set(first[:1]), set()]
    for free in dict.fromkeys(map(frozenset, tries)):
        spec = [InputSpec([None if n in free else n for n in x.shape], x.dtype) for x in arrays]
        try:
            file = exported(model, folder, spec)
            file(*arrays, *seed_for(file))
            return file, free
        except (CaptureError, Failed, ValueError, TypeError) as error:
            if not free or not re.search(NOT_SO_FREE, str(error)):
                raise


def resized(x, lengths, rng):
    """Entries of `x`, so that they stay in the op's domain. Those along an axis stay in order."""
    for axis, n in enumerate(x.shape):
        if n in lengths:
            x = x.take(np.sort(rng.permutation(max(n, lengths[n]))[: lengths[n]] % n), axis)
    return x


def run_model(model, arrays):
    tracer.set_rng_state(tracer.get_rng_state() | {"device": [7, 0, 0]})
    with warnings.catch_warnings(action="ignore"):
        return model(*[tracer.to_tensor(x, stop_gradient=x.dtype.kind != "f") for x in arrays])


@pytest.mark.exhaustive(drawn=60)
@pytest.mark.parametrize("name", CASES, ids=str)
def test_a_call_gives_the_same_in_onnx_runtime(name, tmp_path):
    make, inputs, call = CASES[name]
    call = call.replace("'bfloat16')", "'bfloat16').astype('float32')")  # for NumPy
    model, arrays = build(make, inputs, call, tmp_path), list(inputs.values())
    if why := refusal_of(name):
        with pytest.raises(CaptureError, match=why):
            freest(model, arrays, tmp_path)
        return
    file, free = freest(model, arrays, tmp_path)
    seed, rng = seed_for(file), np.random.default_rng(0)
    assert_same(file(*arrays, *seed), run_model(model, arrays))
    smallest = min(free, default=0)
    for lengths in [{n: 2 * n for n in free}, {smallest: 1}, {smallest: 0}] if free else []:
        others = [resized(x, lengths, rng) for x in arrays]
        try:
            found = file(*others, *seed)
        except Failed as error:
            if min(lengths.values()) > 1 and "Check failed" not in str(error):
                with pytest.raises((ValueError, IndexError)):
                    run_model(model, others)
        else:
            assert_same(found, run_model(model, others), 2e-4)


def test_at_least_95_in_100_calls_export():
    assert sum(map(bool, map(refusal_of, CASES))) <= 0.05 * len(CASES)
