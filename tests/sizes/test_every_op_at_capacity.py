"""Every op at a capacity against its exact shape, on values and gradients.

The calls are those that the tables in tests/peers make, so an op that has a row there is covered.
Each size that a call can be traced without is set free. The op then runs at random sizes, at the
capacity and just under it, and at 1 and 0, with NaN or a huge integer in every spare entry.

`make exhaustive ARGS=-rP` runs every case, and lists the sizes that have no rule.
"""

import contextlib
import itertools
import runpy
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracer
from tracer.core import dispatch, x64
from tracer.core.eager.padded import exact
from tracer.core.eager.size_patterns import OpCall, Pattern, executable
from tracer.ir.types import TensorType
from tracer.sizes import is_free

PEERS = Path(__file__).parents[1] / "peers"
TENSOR, NN = (runpy.run_path(str(PEERS / f"{name}_cases.py")) for name in ("tensor", "nn"))
# What those tables leave to other tests.
OTHERS = [
    *[f"P.geometric.segment_{name}(x, P.sort(ids))" for name in ("sum", "mean", "max", "min")],
    *[f"P.geometric.send_u_recv(x, ids, ids.flip(0), '{name}')" for name in ("mean", "max")],
    "P.geometric.send_ue_recv(x, y, ids, ids.flip(0), 'mul')",
    "F.dropout(x), F.dropout2d(cube[None]), F.gumbel_softmax(x), F.rms_norm(x, [4], row)",
    "F.scaled_dot_product_attention(*[cube[..., None]] * 3, dropout_p=0.5, is_causal=True)",
    "P.vision.ops.nms(x.cumsum(1), 0.1, y[:, 0], ids, [0, 1, 2], 2), P.vision.ops.nms(x, 0.1)",
    "P.vision.ops.roi_align(cube[None], x.abs().cumsum(1), P.full([1], 3, 'int32'), 2)",
    "P.vision.ops.DeformConv2D(2, 5, 1)(cube[None], cube[None], cube[None, :1])",
    "P.nn.TransformerEncoderLayer(4, 1, 5)(cube, y[:, :3] > 0)",
    "F.softmax(x.astype('float64'), 0).cumsum(0).T @ F.dropout(y.astype('float64'))",
    "(ids * 2**40 + 1).sum(), (ids * 2**40).max(), P.sort(-ids * 2**40)",
    "P.randn([3, 4], 'float64'), P.randint(0, 2**40, [3, 4])",
    "(x.astype('complex64') * y).sum(0).abs(), x.astype('complex128').mean(0)",
]
CASES = [
    *[
        case
        for name in "CASES WITHOUT_GRADIENTS DATA_DEPENDENT RANDOM".split()
        for case in TENSOR[name]
    ],
    *OTHERS,
    *NN["CASES"],
]
ROOM = 3  # between a size in the table and its capacity


def run_case(case):
    names = {"P": tracer, "nn": tracer.nn, "F": tracer.nn.functional}
    if isinstance(case, str):
        inputs = TENSOR["INPUTS"].items()
        return eval(case, names | {name: tracer.to_tensor(x) for name, x in inputs})
    _, make, inputs, call = case
    xs = [tracer.to_tensor(getattr(x, "array", x)) for x in inputs]
    return eval(call, names | dict(zip("abcde", xs), m=make and eval(make, names), xs=xs))


def calls_of(case):
    """Each op that the case runs, with its operands."""
    found, execute = [], dispatch.execute

    def logged(kernel, data, *rest):
        found.append((OpCall(kernel.op, kernel.signature, kernel.attrs), exact(data)))
        return execute(kernel, data, *rest)

    tracer.seed(0)
    with mock.patch.object(dispatch, "execute", logged), warnings.catch_warnings(action="ignore"):
        run_case(case)
    return found


class Free(NamedTuple):
    """A size is at least `least`. A weight may have it by chance, which `reach` leaves out."""

    least: int = 1
    reach: float = np.inf  # among the call's sizes


def replaced(call, free, new):
    positions = itertools.count()

    def change(size):
        position = next(positions)
        return new[size] if size in free and position < free[size].reach else size

    return call.with_sizes(change)


def patterns(call, free):
    """The op and its gradient with variables for the sizes `free`."""
    names = [f"n{size}" for size in free]
    facts = [f"n{size} >= {each.least}" for size, each in free.items()]
    variables = jax.export.symbolic_shape(", ".join(names), constraints=facts)
    kernel = replaced(call, free, dict(zip(free, variables))).exact_kernel()
    return [Pattern(each, variables) for each in with_gradient(kernel)]


def with_gradient(kernel):
    wrt = tuple(type(x) is TensorType and x.inexact for x in kernel.signature)
    if not kernel.differentiable or not any(wrt):
        return [kernel]
    return [kernel, kernel.gradient(wrt, tuple(x.inexact for x in kernel.outputs))]


def set_free(call):
    """As many of the call's sizes as can be, their patterns, and why each other one cannot."""
    sizes = [size for size in dict.fromkeys(call.split()[1]) if size > 1]
    with contextlib.suppress(Exception):
        return dict.fromkeys(sizes, Free()), patterns(call, dict.fromkeys(sizes, Free())), {}
    free, found, refused = {}, [], {}
    first = getattr(call.signature[0], "shape", ()) if call.signature else ()
    for size in sizes:
        tries = [Free(), Free(size)]
        for each in tries + [Free(x.least, len(first)) for x in tries if size in first]:
            try:
                found = patterns(call, free | {size: each})
            except Exception as error:
                refused.setdefault(size, repr(error).rpartition("): ")[2][:90])
            else:
                free[size] = each
                refused.pop(size, None)
                break
    return free, found, refused


def resampled(array, shape, sizes, rng):
    """Entries of `array` in this shape, so they stay in the op's domain. Indices stay in range."""
    array = np.asarray(array)
    is_sorted = array.ndim == 1 and (np.diff(array.astype(float)) >= 0).all()
    for axis, length in enumerate(shape):
        if length != array.shape[axis]:
            places = rng.integers(0, array.shape[axis], length)
            if is_sorted:  # as offsets are, which have to begin at 0
                places = np.sort(places) * (np.arange(length) > 0)
            array = array.take(places, axis)
    if array.dtype.kind == "i" and array.size:
        limits = [new for old, new in sizes.items() if new < old and array.max() <= old]
        array = np.minimum(array, max(min(limits) - 1, 0)) if limits else array
    return array


def poisoned(array, shape):
    junk = np.iinfo(array.dtype).max // 2 if array.dtype.kind in "iu" else np.nan
    stored = np.full(shape, junk, array.dtype)
    stored[tuple(map(slice, array.shape))] = array
    return stored


def on_device(array):
    return x64.device_put(array) if isinstance(array, np.ndarray) else array


def compare(pattern, kernel, arrays, sizes):
    """`pattern` on poisoned arrays gives what `kernel` does. `sizes` maps old sizes to new."""
    capacities = {f"n{size}": size + ROOM for size in sizes}
    lengths = pattern.lengths(capacities)
    stored = [
        poisoned(x, [lengths.get(dim, dim) for dim in kind.shape]) if np.ndim(x) else x
        for x, kind in zip(arrays, pattern.kernel.signature, strict=True)
    ]
    run = executable(pattern, tuple(capacities.values()), (), (None,) * len(kernel.outputs))
    results = run(np.array([*sizes.values()], np.int32), *map(on_device, stored))
    for found, expected in zip(results, kernel.call(*map(on_device, arrays)), strict=True):
        found, expected = np.asarray(found)[tuple(map(slice, expected.shape))], np.asarray(expected)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        message = f"{kernel.op.name}{kernel.signature} with {kernel.attrs}"
        if not jnp.issubdtype(expected.dtype, jnp.inexact):
            np.testing.assert_array_equal(found, expected, message)
            continue
        tolerance = {16: 2e-2, 32: 2e-4, 64: 1e-10}[jnp.finfo(expected.dtype).bits]
        wide = "complex128" if expected.dtype.kind == "c" else "float64"
        found, expected = found.astype(wide), expected.astype(wide)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(found, expected, tolerance, tolerance * scale, err_msg=message)


def indexes_nothing(arrays):
    """Whether there are indices beside an empty array. The op's own check would refuse them."""
    arrays = [x for x in arrays if np.ndim(x)]
    return any(x.size and x.dtype.kind == "i" for x in arrays) and not arrays[0].size


def check(call, data, rng):
    """How many sets of sizes were compared, and why each size that stayed fixed did."""
    free, found, refused = set_free(call)
    draws = [
        {size: int(rng.integers(max(x.least, 2), size + ROOM)) for size, x in free.items()},
        {size: size + ROOM - int(rng.integers(2)) for size in free},
    ]
    if small := [size for size, x in free.items() if x.least == 1]:
        draws += [{**draws[0], int(rng.choice(small)): low} for low in (1, 0)]
    compared = 0
    own = {size: size for size in free}  # for an op that none of the draws fits
    for sizes in [*draws, own] if free else ():
        if sizes is own and compared:
            break
        try:
            changed = replaced(call, free, sizes)
            kernels = with_gradient(changed.exact_kernel())
        except (ValueError, IndexError, ZeroDivisionError):  # too small for this op
            continue
        lengths = found[0].lengths({f"n{old}": new for old, new in sizes.items()})
        shapes = [tuple(lengths.get(dim, dim) for dim in x.shape) for x in found[0].kernel.outputs]
        if shapes != [x.shape for x in kernels[0].outputs]:
            # As for `squeeze`, or a window larger than its input: neither runs at a capacity.
            free_outputs = [dim for x in found[0].kernel.outputs for dim in x.shape if is_free(dim)]
            assert min([*sizes.values(), *map(lengths.get, free_outputs)]) < 2, (changed, shapes)
            continue
        arrays = [
            resampled(x, kind.shape, sizes, rng) if np.ndim(x) else x
            for x, kind in zip(data, changed.signature)
        ]
        is_position = call.op.name == "getitem" and all(kernels[0].outputs[0].shape)
        if indexes_nothing(arrays) or (is_position and not arrays[0].size):
            continue
        seeds = [rng.normal(size=x.shape).astype(x.dtype) for x in kernels[0].outputs if x.inexact]
        for pattern, kernel, operands in zip(found, kernels, [arrays, arrays + seeds]):
            compare(pattern, kernel, operands, sizes)
        compared += 1
    return compared, refused


@pytest.fixture(scope="module")
def passed():
    """The calls that need no second check."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield set()
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.mark.exhaustive(drawn=5)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case if type(case) is str else case[0])
def test_an_op_at_a_capacity_gives_the_values_and_gradients_of_the_exact_shape(case, passed):
    for call, data in calls_of(case):
        family, sizes = call.split()
        if (family, sizes) not in passed:
            rng = np.random.default_rng([abs(size) for size in sizes])  # -1 is among them
            compared, refused = check(call, data, rng)
            assert compared or refused or max(sizes, default=0) < 2, call
            passed.add((family, sizes))
            for size, reason in refused.items():
                print(f"{size} is fixed in {call.op.name}{call.signature}: {reason}")


@pytest.mark.parametrize(
    "case", ["P.topk(x, 1)", "P.scatter(x, ids, y)", "P.put_along_axis(x, picks, 1.0, 1)"]
)
def test_an_op_that_gives_or_takes_positions_has_a_free_batch(case):
    compared, refused = check(*calls_of(case)[-1], np.random.default_rng(0))
    assert compared and 3 not in refused
