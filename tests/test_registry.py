"""Every registered op keeps the promises of its traits, on the calls that the tables make.

Most of it is read from jaxprs. Only the checks that need values compile anything.
"""

import contextlib
import functools
import inspect
import re
import runpy
import warnings
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from counting import forget_sizes
from jax.extend.core import jaxprs_in_params

import tracer
from tracer.core import dispatch, x64
from tracer.core.dtypes import is_floating
from tracer.core.eager.padded import exact
from tracer.core.ranges import intervals
from tracer.core.registry import OPS, Kernel
from tracer.ir.types import TensorType, number_type, tensor_type
from tracer.ragged.rowwise import _why_not_rowwise

pytestmark = pytest.mark.slow

TABLES = runpy.run_path(str(Path(__file__).parent / "sizes" / "test_every_op_at_capacity.py"))

# What the tables leave to other tests. `r` is a Ragged of floats, and `t` one of ids.
MORE = """
    [F.sequence_pool(r, mode, 1.0) for mode in ('sum', 'max', 'logsumexp')], F.sequence_softmax(r)
    F.sequence_reverse(t), F.sequence_cumsum(r), F.sequence_slice(t, 1), F.sequence_concat([t, t])
    F.sequence_conv(r, w), r.to_padded(4), F.sequence_expand(x[:2], r), r.mean(), t.positions
    nn.Linear(4, 2)(r), nn.LayerNorm(4)(r), nn.GRU(4, 2)(r), nn.PReLU()(r), F.mse_loss(r, r)
    nn.MultiHeadAttention(4, 2)(r), P.text.viterbi_decode(r, x.T @ x), F.sequence_mask(ids, 3)
    nn.Embedding(3, 2, sparse=True)(t), P.randint(0, 2**40), P.geometric.send_u_recv(r, t*0, t*0)
    [train(make) for make in (O.SGD, O.Momentum, O.Adam, O.AdamW, O.Adagrad, O.RMSProp)]
    [train(make) for make in (O.Adamax, O.Adadelta, O.Lamb, O.NAdam, O.RAdam)]
    nn.utils.weight_norm(nn.Linear(4, 2))(x), nn.utils.spectral_norm(nn.Linear(4, 2))(x)
    nn.ClipGradByNorm(1.0)([(x, y)]), nn.utils.parameters_to_vector([x, y])
    F.ctc_loss(r, t, blank=3), op('is_probability')(x), op('detach')(x), op('accumulate')(x, y)
    op('spectral_norm_by_element')(x, x[:, 0], row, dim=0), op('gate')(x, n[0])
    op('attention_mask_after_cache')(x, queries=3, keys=4), op('count_true')(m)
    op('true_positions')(n, count=2), op('segment_count')(ids), op('segment_offsets')(ids, count=3)
    op('graph_edge_numbers')(ids, axis=0), op('ragged_join')(i, i), op('sequence_unpad')(i, ids)
    op('ragged_resize')(i, capacity=5), op('ragged_gather')(i, ids, axes=1), r.max()
    op('ragged_offsets')(ids, lengths=True, rows=4), op('ragged_lengths')(ids)
    op('ragged_same')(ids, ids), op('sparse_rows')(ids, None, x, None, size=3, padding_idx=None)
    op('sparse_scatter')(ids, x, size=3), op('sparse_any')(n[:3], x), op('sparse_add')(n, x, n, y)
    op('bin_count')(ids, 2), op('sparse_concat')(ids, x, ids, y)
    op('sparse_append')(ids, x, 3, ids, y, capacity=6, size=9)
""".strip().splitlines()

NOT_REACHED = {
    "they run the user's code": "cond while scan recompute custom_gradient from_jax optax",
    "they stand for Python's values in a Program": (
        "constant number calculate weak truth integer python_float select same_tag age_tag "
        "dimension resize rounded free_size check in_range either calculate_float32"
    ),
    "a pass adds them to a Program": "tie fence kept kept_relu after lookup_pool ids_looked_up",
    "a write to a view adds it": "put_diagonal put_frames",
    "they need several devices": "shard pack unpack exchange own_moments merged_moments",
}
FLOAT32_INSIDE = dict.fromkeys(["dropout", "attention"], "the draws of dropout have 24 bits")
FLOAT32_INSIDE["poisson"] = "JAX's sampler counts in float32"


def train(make):
    layer, scaler = tracer.nn.Linear(2, 2), tracer.amp.GradScaler()
    clip = tracer.nn.ClipGradByGlobalNorm(1.0)
    optimizer = make(0.1, parameters=layer.parameters(), grad_clip=clip)
    scaler.scale(layer(tracer.ones([2, 2])).sum()).backward()
    scaler.minimize(optimizer)


def run_more(case):
    names = {name: tracer.to_tensor(x) for name, x in TABLES["TENSOR"]["INPUTS"].items()}
    names |= {"P": tracer, "nn": tracer.nn, "F": tracer.nn.functional, "O": tracer.optimizer}
    r, t = (tracer.Ragged.from_lengths(names[name], [2, 1]) for name in ("x", "ids"))
    eval(
        case.strip(),
        names | {"r": r, "t": t, "train": train, "op": lambda name: dispatch.dispatcher(OPS[name])},
    )


def pretend(kernel):
    """Stands in for `Kernel.run`. Floats are 0.5 and checks pass, which needs no compile."""
    if not all(x.inexact or (x.dtype == bool and not x.shape) for x in kernel.outputs):
        return kernel.call
    return lambda *_: [
        x64.device_put(np.full(x.shape, 0.5).astype(x.dtype)) for x in kernel.outputs
    ]


@pytest.fixture(autouse=True)
def quick_compiles():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@functools.cache
def calls():
    """By op, its calls as (kernel, operands)."""
    found, execute = {}, dispatch.execute

    def logged(kernel, data, *rest):
        if kernel.op.name in OPS:
            found.setdefault(kernel.op.name, {}).setdefault(kernel, (kernel, exact(data)))
        return execute(kernel, data, *rest)

    tracer.seed(0)
    with (
        mock.patch.object(dispatch, "execute", logged),
        mock.patch.object(Kernel, "run", property(pretend)),
        warnings.catch_warnings(action="ignore"),
    ):
        for case in TABLES["CASES"]:
            TABLES["run_case"](case)
            forget_sizes()
        for case in MORE:
            run_more(case)
            forget_sizes()
    return {name: list(each.values()) for name, each in found.items()}


def holds(check, most=None):
    """By op, the fault that `check(kernel, operands)` finds in its calls, or in `most` of them."""
    faults = {}
    for name, each in calls().items():
        for call in each[:most]:
            if name not in faults and (fault := check(*call)):
                faults[name] = f"{call[0].signature} {call[0].attrs}: {fault}"
    return faults


def is_float(kind):
    return type(kind) is TensorType and is_floating(kind.dtype) and not kind.weak


def retyped(signature, dtype, chosen=lambda position: True):
    return [
        tensor_type(x.shape, dtype) if is_float(x) and chosen(i) else x
        for i, x in enumerate(signature)
    ]


def traced(op, signature, attrs):
    kinds = [number_type(x) if isinstance(x, type) else x for x in signature]
    with x64.enabled():
        return jax.make_jaxpr(op.with_attrs(attrs))(*[x and x.abstract() for x in kinds]).jaxpr


def arrays_in(jaxpr, dtype):
    """The primitives that make an array of `dtype` with more than one element."""
    found = set()
    for eqn in getattr(jaxpr, "jaxpr", jaxpr).eqns:
        if any(getattr(x.aval, "dtype", None) == dtype and x.aval.size > 1 for x in eqn.outvars):
            found.add(eqn.primitive.name)
        found.update(*[arrays_in(inner, dtype) for inner in jaxprs_in_params(eqn.params)])
    return found


def with_gradient(kernel, dtype):
    """The jaxpr of the op on floats of `dtype`: with its gradient, if it has one."""
    attrs = dict(kernel.attrs)
    if "float" in str(attrs.get("dtype")):
        attrs["dtype"] = dtype
    changed = Kernel(kernel.op, tuple(retyped(kernel.signature, dtype)), attrs)
    wrt = tuple(map(is_float, changed.signature))
    if changed.differentiable and any(wrt):
        with contextlib.suppress(NotImplementedError):  # as for a full `svd`
            changed = changed.gradient(wrt, tuple(x.inexact for x in changed.outputs))
    return changed.jaxpr


def test_every_op_is_reached_or_listed():
    listed = {name for names in NOT_REACHED.values() for name in names.split()}
    ours = {name for name, op in OPS.items() if op.function.__module__.startswith("tracer.")}
    assert ours - calls().keys() - listed == set()
    assert listed & calls().keys() == set()


def is_complex(kernel):
    return any(getattr(x, "dtype", np.dtype(int)).kind == "c" for x in kernel.signature)


@pytest.mark.exhaustive(drawn=1)
@pytest.mark.parametrize(
    ("dtype", "other", "excused"),
    [("float32", "float64", {}), ("float64", "float32", FLOAT32_INSIDE)],
    ids=["float32", "float64"],
)
def test_an_op_computes_in_the_precision_of_its_floats(dtype, other, excused):
    def check(kernel, operands):
        makes_floats = "float" in str(kernel.attrs.get("dtype"))
        if is_complex(kernel) or not (makes_floats or any(map(is_float, kernel.signature))):
            return None
        return arrays_in(with_gradient(kernel, dtype), other)

    faults = holds(check, 3)
    assert {name: fault for name, fault in faults.items() if name not in excused} == {}
    assert excused.keys() <= faults.keys()


def test_the_weight_decides_the_precision():
    def check(kernel, operands):
        given = [i for i in kernel.op.weights if kernel.signature[i] is not None]
        for own, other in [("float32", "float64"), ("float64", "float32")] if given else ():
            signature = retyped(retyped(kernel.signature, other), own, lambda i: i == given[0])
            found = {x.aval.dtype for x in traced(kernel.op, signature, kernel.attrs).outvars}
            if np.dtype(other) in found:
                return f"a weight of {own} gives {other}"

    assert holds(check, 2) == {}


def test_ranges_cover_the_results():
    def check(kernel, operands):
        known = [x if x is None else intervals.of_array(np.asarray(x)) for x in operands]
        if kernel.op.keeps_bounds:
            source = np.asarray(operands[0])
            found = np.concatenate([np.ravel(x) for x in kernel.call(*operands)])
            return not np.isin(found[found == found], source).all() and "it makes new elements"
        if kernel.bounds is None or (bounds := kernel.bounds.stored(*known)) is None:
            return None
        found = np.ravel(kernel.call(*operands)[0])
        outside = [x for x in found[found == found].tolist() if not covers(bounds, x)]
        return outside and f"{bounds} lacks {outside}"

    def covers(bounds, x):
        return bounds[0] <= x <= bounds[1] and not (len(bounds) > 2 and bounds[2] < x < bounds[3])

    assert holds(check, 6) == {}


def test_no_gradient_flows_through_an_op_that_has_none():
    def check(kernel, operands):
        if kernel.op.differentiable or not any(map(is_float, kernel.signature)):
            return None
        given = [
            tracer.to_tensor(np.asarray(x), stop_gradient=not kind.inexact)
            if type(kind) is TensorType
            else x
            for x, kind in zip(operands, kernel.signature)
        ]
        with mock.patch.object(Kernel, "run", property(pretend)):
            results = dispatch.dispatcher(kernel.op)(*given, **kernel.attrs)
        return not all(x.stop_gradient for x in jax.tree.leaves(results)) and "it is on the tape"

    assert holds(check, 1) == {}


def test_a_gradient_multiplies_at_the_precision_of_its_op():
    for name, wanted in (("conv2d", "HIGH"), ("matmul", "HIGHEST")):
        kernel = next(x for x, _ in calls()[name] if all(map(is_float, filter(None, x.signature))))
        jaxpr = with_gradient(kernel, "float64")
        assert set(re.findall(r"Precision\.(\w+)", str(jaxpr))) == {wanted}


def test_an_op_names_only_its_own_attributes_as_sizes():
    for op in OPS.values():
        assert set(op.sizes) <= set(inspect.signature(op.function).parameters), op.name


def test_complex_numbers_are_refused_or_kept():
    gives_reals = {"abs", "angle", "real", "imag"}

    def check(kernel, operands):
        floats = [i for i, x in enumerate(kernel.signature) if is_float(x)]
        if kernel.op.name in gives_reals or kernel.attrs.get("dtype"):
            return None
        for position in floats[:3]:
            signature = retyped(kernel.signature, "complex64", lambda i: i == position)
            try:
                with warnings.catch_warnings(action="error"):
                    results = traced(kernel.op, signature, kernel.attrs).outvars
            except (TypeError, ValueError):
                continue
            if all(is_floating(x.aval.dtype) for x in results):
                return f"operand {position} loses its imaginary part"

    assert holds(check, 1) == {}


def test_a_rowwise_op_keeps_its_rows_apart():
    done = set()

    def check(kernel, operands):
        """Other numbers in the last row change no other row."""
        op, shapes = kernel.op, [np.shape(x) for x in operands]
        lead = next((shape for shape in shapes if shape), (0,))
        if not isinstance(op.ragged, str) or op.name in done or lead[0] < 2:
            return None
        if kernel.attrs.get("axis") == 0:  # the public function refuses it for a Ragged
            return None
        has_rows = tuple(shape[:1] == lead[:1] and len(shape) == len(lead) for shape in shapes)
        kinds = tuple(number_type(x) if isinstance(x, type) else x for x in kernel.signature)
        if _why_not_rowwise(op, kinds, has_rows, tuple(kernel.attrs.items())):
            return None
        done.add(op.name)
        changed = [
            np.concatenate([np.asarray(x)[:-1], np.asarray(x)[:1]]) if on else x
            for x, on in zip(operands, has_rows)
        ]
        for old, new in zip(kernel.call(*operands), kernel.call(*changed)):
            np.testing.assert_array_equal(np.asarray(old)[:-1], np.asarray(new)[:-1], op.name)

    holds(check)
    assert len(done) > 100
