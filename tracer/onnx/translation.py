"""Turns a Block into nodes: each op into a jaxpr, and each primitive of that into its rule's.

The primitives here are the few that no rule can express: those of `nodes`, and control flow.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.errors import InconclusiveDimensionOperation
from jax.extend.core import JaxprEqn, Literal

from tracer.core.registry import lookup
from tracer.ir.block import Block, Op, Operand, Value
from tracer.ir.sizes import Dim, evaluate_size, free_in, names_in, variable
from tracer.ir.substitution import Substitution
from tracer.ir.types import number_type
from tracer.onnx import ops, primitives  # noqa: F401  # they fill the tables
from tracer.onnx.graph import Graph, Wire, stored_type
from tracer.onnx.nodes import COMPLEX, OPS, PRIMITIVES, Lacking, Refused, require, rule, view
from tracer.runtime.lowering import kernel_of

CHECK = "Check failed: "  # how the name of a node starts that fails on purpose

_DIRECT: dict[str, Callable[..., Any]] = {}
_BROADCASTING = frozenset(
    """Abs Add And BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Div Equal Greater
    GreaterOrEqual IsNaN Less LessOrEqual Max Min Mod Mul Neg Not Or Pow Sub Where Xor""".split()
)
_BOOL, _INT = np.dtype(bool), np.dtype(np.int64)


class Translator:
    """Adds to `graph`. `may_be_zero` names the free sizes that a caller may give as 0."""

    def __init__(self, graph: Graph, may_be_zero: Collection[str]) -> None:
        self.graph, self._may_be_zero = graph, may_be_zero
        self._traced: dict[Hashable, Any] = {}

    def block(self, block: Block, inputs: Sequence[Wire]) -> list[Wire]:
        known: dict[Operand, Wire] = dict(zip(block.inputs, inputs, strict=True))
        model, outer = self.graph.model, self.graph.model.label
        for op in block.ops:
            model.label = "/".join(["", *op.scope, op.type])
            operands = [
                known[x] if isinstance(x, Value) else self.graph.constant(x)
                for x in op.inputs
                if x is not None
            ]
            try:
                known.update(zip(op.outputs, self._op(op, operands), strict=True))
            except Lacking as error:
                reason = f"{op.type} needs {error.reason}, which ONNX lacks"
                raise Refused(reason, error.remedy, op) from None
            except InconclusiveDimensionOperation as error:
                reason = f"{op.type} needs to know more of a free size"
                raise Refused(reason, "Give that size in the InputSpec.", op) from error
        model.label = outer
        return [known[value] for value in block.outputs]

    def _op(self, op: Op, operands: list[Wire]) -> list[Wire]:
        kinds = [x.type if type(x) is Value else x is None or type(x) for x in op.inputs]
        key: Any = op if op.blocks else (op.type, *kinds, repr(op.attrs), *op.attrs.values())
        if key not in self._traced:
            types = [
                (x.type if type(x) is Value else number_type(type(x))).abstract()
                for x in op.inputs
                if x is not None
            ]
            self._traced[key] = jax.make_jaxpr(functools.partial(self._apply, op))(*types)
        return self.jaxpr(self._traced[key], operands)

    def _apply(self, op: Op, *given: Array) -> Sequence[Array]:
        """The op's rule, or else its kernel."""
        definition, rest = lookup(op.type), iter(given)

        def function(*operands: Any, **attrs: Any) -> Any:
            found = OPS[op.type](*operands, **attrs) if op.type in OPS else None
            return definition.function(*operands, **attrs) if found is None else found

        for name, dim in _variables(op).items():
            if name in self._may_be_zero and not _holds_at_zero(op, name):
                require(jnp.asarray(dim) > 0, f"{name} is 0, which {op.type} cannot take.")
        run = dataclasses.replace(definition, function=function).with_attrs(op.attrs)
        return run(*[None if x is None else next(rest) for x in op.inputs])

    def call(self, function: Callable[..., Any], *operands: Wire) -> list[Wire]:
        """The results of a JAX function."""
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands]
        return self.jaxpr(jax.make_jaxpr(function)(*types), operands)

    def jaxpr(self, closed: Any, inputs: Sequence[Wire]) -> list[Wire]:
        jaxpr = getattr(closed, "jaxpr", closed)
        constants = map(self._constant, getattr(closed, "consts", ()))
        known: dict[Any, Wire] = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True)
        )

        def read(atom: Any) -> Wire:
            dtype = atom.aval.dtype
            if isinstance(atom, Literal):
                return self.graph.constant(np.asarray(atom.val).astype(dtype))
            return known[atom]

        for eqn in jaxpr.eqns:
            results = self._equation(eqn, list(map(read, eqn.invars)))
            known.update(zip(eqn.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _constant(self, value: Any) -> Wire:
        if _is_key(getattr(value, "dtype", type(value))):
            return self.call(jax.random.wrap_key_data, self._constant(jax.random.key_data(value)))[
                0
            ]
        return self.graph.constant(value)

    def _equation(self, eqn: JaxprEqn, operands: list[Wire]) -> list[Wire]:
        name = eqn.primitive.name
        if name == "select_n" and len({x.name for x in operands[1:]}) == 1:
            return [operands[1]]  # a choice that only serves to mislead XLA; see `tracer_ops.exact`
        if name == "call_hi_primitive":  # from JAX 0.12 on, `searchsorted` and others are whole
            bind: Any = jax.jit(functools.partial(eqn.primitive.bind, **eqn.params))
            return self.jaxpr(bind.trace(*[x.aval for x in eqn.invars]).lojax.jaxpr, operands)
        types: list[Any] = [x.aval for x in (*eqn.invars, *eqn.outvars)]
        is_complex = any(jnp.issubdtype(x.dtype, jnp.complexfloating) for x in types)
        found = (COMPLEX if is_complex else PRIMITIVES).get(name)
        if found is None and name in _DIRECT:
            results = [Wire("", x.dtype, x.shape) for x in types[len(operands) :]]
            made: list[Wire] = _DIRECT[name](self, operands, results, **eqn.params)
            return made
        if found is None:
            raise Lacking(f"the JAX primitive {name}{' on complex numbers' * is_complex}")
        key = (name, *types, *eqn.params.items())
        if key not in self._traced:
            apply = functools.partial(_expanded, found, eqn)
            abstract = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands]
            self._traced[key] = jax.make_jaxpr(apply)(*abstract)
        return self.jaxpr(self._traced[key], operands)

    @contextlib.contextmanager
    def inside(self) -> Iterator[Graph]:
        """Add to a new graph, for an `If` or a `Loop`."""
        outer, self.graph = self.graph, Graph(self.graph.model, self.graph)
        try:
            yield self.graph
        finally:
            self.graph = outer

    def checked(self, results: Sequence[Wire]) -> list[Wire]:
        """`results`, which nobody gets if a check of this graph has failed.

        An index out of range stops ONNX Runtime, whose error then has the node's name. For a
        runtime that lets it pass, floats become NaN and integers their least value.
        """
        graph = self.graph
        if not graph.checks:
            return list(results)
        faults, zero = [], graph.vector([0])
        for message, oks in graph.checks.items():
            ok = functools.reduce(functools.partial(graph.one, "And"), [x.name for x in oks])
            index = graph.one("Cast", graph.one("Not", ok), to=_INT)
            faults += [index, *graph.add("Gather", [zero, index], {}, 1, CHECK + message)]
        total = functools.reduce(functools.partial(graph.one, "Add"), faults)
        failed = Wire(graph.one("Cast", total, to=_BOOL), _BOOL, ())

        def poisoned(x: Wire) -> Wire:
            entries = Wire(x.name, stored_type(x.dtype, ())[0], ())  # of whatever shape
            return x._replace(name=self.call(_poisoned, failed, entries)[0].name)

        return [x if x.is_sequence else poisoned(x) for x in results]

    def learn(self, wire: Wire) -> None:
        """Read from `wire` each free size that is not known yet, and that an axis is linear in."""
        graph = self.graph
        for axis, dim in enumerate(wire.shape):
            names = names_in(str(dim))
            if len(names) == 1 and names[0] not in graph.sizes and "(" not in str(dim):
                start, stop = (evaluate_size(str(dim), {names[0]: n}) for n in (0, 1))
                size = graph.one("Shape", wire.name, start=axis, end=axis + 1)
                size = graph.one("Sub", size, graph.vector([start])) if start else size
                if stop - start != 1:
                    size = graph.one("Div", size, graph.vector([stop - start]))
                graph.define(names[0], size)

    def switch(self, index: Wire, sides: Sequence[Callable[[], list[Wire]]]) -> list[Wire]:
        """`sides[index]()`, as nested `If`s. An axis on which they disagree has the size None."""
        if len(sides) == 1:
            return sides[0]()
        last = self.graph.constant(len(sides) - 1, index.dtype)
        test, branches = self.graph.one("Equal", index.name, last.name), {}
        rest = functools.partial(self.switch, index, sides[:-1])
        for role, side in (("then_branch", sides[-1]), ("else_branch", rest)):
            with self.inside() as branches[role]:
                for result in self.checked(side()):
                    self.graph.output(result)
        pairs = list(zip(*[branch.outputs for branch in branches.values()], strict=True))
        names = self.graph.add("If", [test], branches, len(pairs))
        shapes = [tuple(m if m == n else None for m, n in zip(a.shape, b.shape)) for a, b in pairs]
        return [x._replace(name=n, shape=s) for (x, _), n, s in zip(pairs, names, shapes)]

    def loop(
        self,
        trips: str,
        going: Wire,
        state: Sequence[Wire],
        body: Callable[[Wire, Wire, list[Wire]], list[Wire]],
    ) -> list[str]:
        """`body(count, going, state)` gives whether to go on, the next state, and rows to stack."""
        first = [self.graph.whole(x) for x in (going, *state)]
        with self.inside() as graph:
            count, going, *state = map(graph.input, [Wire("", _INT, ()), *first])
            for result in self.checked(body(count, going, state)):
                graph.output(result)
        inputs = [trips, *[x.name for x in first]]
        return self.graph.add("Loop", inputs, {"body": graph}, len(graph.outputs) - 1)


def _variables(op: Op) -> dict[str, Dim]:
    """The variables in the shapes of an op that has no Blocks."""
    values = () if op.blocks else (*op.inputs, *op.outputs)
    dims = free_in([x.shape for x in values if type(x) is Value])
    return {name: variable(name, dim.scope) for dim in dims for name in names_in(dim)}


def _holds_at_zero(op: Op, name: str) -> bool:
    """JAX takes a free size to be at least 1. This is whether the op's types are right at 0 too."""
    try:
        empty = Substitution({name: 0}).op(op)
        return kernel_of(empty).outputs == tuple([value.type for value in empty.outputs])
    except Exception:  # whatever it is, the model raises it too
        return False


def _expanded(found: Callable[..., Any], eqn: JaxprEqn, *operands: Array) -> list[Array]:
    """A rule's results, in the dtypes of the primitive's, since many compute in wider ones.

    To a rule, a random key is the uint64 that it is stored as.
    """
    plain = [view(x, x.shape, np.uint64) if _is_key(x.dtype) else x for x in operands]
    results = found(*plain, **eqn.params)
    results = results if isinstance(results, list | tuple) else [results]
    types: list[Any] = [x.aval for x in eqn.outvars]
    return [
        view(x.astype(np.uint64), x.shape, t.dtype) if _is_key(t.dtype) else _cast(x, t.dtype)
        for x, t in zip(results, types, strict=True)
    ]


def _cast(x: Array, dtype: Any) -> Array:
    """`astype` would also drop a weak type, by the very primitive whose rule may have asked."""
    return x if x.dtype == dtype else x.astype(dtype)


def _is_key(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jax.dtypes.prng_key))


def _poisoned(failed: Array, x: Array) -> Array:
    if jnp.issubdtype(x.dtype, jnp.inexact):
        return jnp.where(failed, jnp.nan, x)
    if jnp.issubdtype(x.dtype, jnp.integer):
        return jnp.where(failed, np.array(np.iinfo(x.dtype).min, x.dtype), x)
    return x & ~failed


def _named(results: Sequence[Wire], names: Sequence[str]) -> list[Wire]:
    return [x._replace(name=name) for x, name in zip(results, names, strict=True)]


def _thinned(result: Wire, name: str, thin: Sequence[Dim]) -> list[Wire]:
    return [result._replace(name=name, thin=None if tuple(thin) == result.shape else tuple(thin))]


@rule(_DIRECT, "onnx_node")
def _node(
    t: Translator, operands: list[Wire], results: list[Wire], *, op: str, attrs: Any, **params: Any
) -> list[Wire]:
    graph, small = t.graph, t.graph.model.small
    if op not in _BROADCASTING:
        rest = map(graph.whole, operands)
        inputs = [next(rest).name if has else "" for has in params["given"]]
        made = _named(results, graph.add(op, inputs, dict(attrs), len(results)))
        return [x._replace(is_sequence=op.startswith("Sequence")) for x in made]
    (result,), rank = results, len(results[0].shape)
    # Kernels hide their arithmetic from XLA behind factors of one. They are not needed here.
    if op == "Mul" and small.get(operands[1].name) == 1:
        operands = operands[:1]
    elif op == "Where" and operands[1].name == operands[2].name:
        operands = operands[1:2]
    shapes = [x.shape if x.thin is None else x.thin for x in operands]
    columns = list(zip(*[(1,) * (rank - len(shape)) + shape for shape in shapes]))
    thin = [1 if all(n == 1 for n in ns) else size for ns, size in zip(columns, result.shape)]
    if op in ("Mul", "Where") and len(operands) == 1:
        is_ranked = len(shapes[0]) == rank
        name = operands[0].name if is_ranked else graph.reshape(operands[0].name, thin)
    elif op == "Cast" and operands[0].name in small:
        with np.errstate(all="ignore"):
            name = graph.constant(small[operands[0].name].astype(result.dtype)).name
    else:
        name = graph.one(op, *[x.name for x in operands], **dict(attrs))
    return _thinned(result, name, thin)


@rule(_DIRECT, "broadcast_in_dim")
def _broadcast(
    t: Translator, operands: list[Wire], results: list[Wire], **params: Any
) -> list[Wire]:
    """Only new axes are added. Most readers broadcast by themselves, so the copy is put off."""
    (x,), (result,), graph = operands, results, t.graph
    kept = dict(zip(params["broadcast_dimensions"], x.shape if x.thin is None else x.thin))
    thin = [kept.get(axis, 1) for axis in range(len(result.shape))]
    name, new = x.name, [axis for axis in range(len(thin)) if axis not in kept]
    if list(kept) != sorted(kept):
        name = graph.one("Transpose", name, perm=tuple(np.argsort(list(kept)).tolist()))
    if name in graph.model.small:
        name = graph.constant(graph.model.small[name].reshape(thin)).name
    elif new:
        name = graph.one("Unsqueeze", name, graph.vector(new))
    return _thinned(result, name, thin)


@rule(_DIRECT, "reshape", "onnx_merge")
def _reshape(t: Translator, operands: list[Wire], results: list[Wire], **params: Any) -> list[Wire]:
    name = t.graph.whole(operands[0]).name
    if params.get("dimensions") is not None:
        name = t.graph.one("Transpose", name, perm=tuple(params["dimensions"]))
    return _named(results, [t.graph.reshape(name, results[0].shape)])


@rule(_DIRECT, "onnx_view")
def _view(t: Translator, operands: list[Wire], results: list[Wire], **_: Any) -> list[Wire]:
    return _named(results, [t.graph.whole(operands[0]).name])


@rule(_DIRECT, "onnx_sizes")
def _sizes(t: Translator, operands: list[Wire], results: list[Wire], **params: Any) -> list[Wire]:
    return _named(results, [t.graph.vector(params["dims"])])


@rule(_DIRECT, "free_size")
def _declare(t: Translator, operands: list[Wire], results: list[Wire], **params: Any) -> list[Wire]:
    vector = t.graph.reshape(t.graph.one("Cast", operands[0].name, to=_INT), [1])
    t.graph.define(str(params["dim"]), vector)
    return operands


@rule(_DIRECT, "onnx_require")
def _require(t: Translator, operands: list[Wire], results: list[Wire], **params: Any) -> list[Wire]:
    oks = t.graph.checks.setdefault(params["message"], [])
    oks += [x for x in operands if x not in oks]
    return []


@rule(_DIRECT, "onnx_block")
def _block(t: Translator, operands: list[Wire], results: list[Wire], **params: Any) -> list[Wire]:
    return t.block(params["block"](), operands)


@rule(_DIRECT, "stop_gradient", "optimization_barrier", "copy", "copy_p", "device_put", "name")
@rule(_DIRECT, "sharding_constraint", "pvary")
def _identity(t: Translator, operands: list[Wire], results: list[Wire], **_: Any) -> list[Wire]:
    return operands


@rule(_DIRECT, "jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")
@rule(_DIRECT, "with_x64")
def _call(t: Translator, operands: list[Wire], results: list[Wire], **params: Any) -> list[Wire]:
    return t.jaxpr(params.get("call_jaxpr") or params["jaxpr"], operands)


@rule(_DIRECT, "custom_linear_solve")
def _solve(t: Translator, operands: list[Wire], results: list[Wire], **params: Any) -> list[Wire]:
    counts = params["const_lengths"]
    first = counts.matvec + counts.vecmat
    shared = operands[first : first + counts.solve]
    return t.jaxpr(params["jaxprs"].solve, [*shared, *operands[sum(counts) :]])


@rule(_DIRECT, "platform_index")
def _platform(
    t: Translator, operands: list[Wire], results: list[Wire], **params: Any
) -> list[Wire]:
    """The branch for any platform, or else the CPU's."""
    names = params["platforms"]
    found = [i for i, x in enumerate(names) if x is None or "cpu" in x]
    if not found:
        raise Lacking("code for one kind of accelerator")
    return [t.graph.constant(found[-1], results[0].dtype)]


@rule(_DIRECT, "cond")
def _cond(t: Translator, operands: list[Wire], results: list[Wire], **params: Any) -> list[Wire]:
    index, *operands = operands
    sides = [functools.partial(t.jaxpr, x, operands) for x in params["branches"]]
    if index.name in t.graph.model.small:
        return sides[int(t.graph.model.small[index.name])]()
    found = t.switch(index, sides)
    for wire in found:
        t.learn(wire)
    return found


@rule(_DIRECT, "while")
def _while(t: Translator, operands: list[Wire], results: list[Wire], **params: Any) -> list[Wire]:
    first, second = itertools.accumulate([params["cond_nconsts"], params["body_nconsts"]])

    def test(state: list[Wire]) -> Wire:
        (going,) = t.jaxpr(params["cond_jaxpr"], [*operands[:first], *state])
        return t.call(jnp.any, going)[0] if going.shape else going

    def body(count: Wire, going: Wire, state: list[Wire]) -> list[Wire]:
        new = t.jaxpr(params["body_jaxpr"], [*operands[first:second], *state])
        if params["cond_jaxpr"].out_avals[0].shape:  # under `vmap`, each entry stops by itself
            (each,) = t.jaxpr(params["cond_jaxpr"], [*operands[:first], *state])
            new = [t.call(_where_leading, each, *pair)[0] for pair in zip(new, state)]
        return [test(new), *new]

    state = list(map(t.graph.whole, operands[second:]))
    return _named(state, t.loop("", test(state), state, body))


def _where_leading(flags: Array, a: Array, b: Array) -> Array:
    return jnp.where(jnp.expand_dims(flags, range(flags.ndim, a.ndim)), a, b)


@rule(_DIRECT, "scan")
def _scan(t: Translator, operands: list[Wire], results: list[Wire], **params: Any) -> list[Wire]:
    """A `Loop`, since ONNX's `Scan` needs something to scan, and at least one step."""
    if "ft_in" in params:  # from JAX 0.11 on
        shared, state, scanned = map(list, params["ft_in"].update(operands).unpack())
    else:
        first, second = itertools.accumulate([params["num_consts"], params["num_carry"]])
        shared, state, scanned = operands[:first], operands[first:second], operands[second:]

    def ordered(x: Wire) -> Wire:
        return t.call(lambda x: jnp.flip(x, 0), x)[0] if params["reverse"] else x

    def body(count: Wire, going: Wire, state: list[Wire]) -> list[Wire]:
        names = [t.graph.one("Gather", x.name, count.name) for x in scanned]
        rows = [Wire(name, x.dtype, x.shape[1:]) for name, x in zip(names, scanned)]
        return [going, *t.jaxpr(params["jaxpr"], [*shared, *state, *rows])]

    graph = t.graph
    state, scanned = list(map(graph.whole, state)), [graph.whole(ordered(x)) for x in scanned]
    trips = graph.reshape(graph.vector([params["length"]]), ())
    names = t.loop(trips, graph.constant(True), state, body)
    # After no steps, a runtime does not know the shape of a row.
    stacked = [
        x._replace(name=graph.reshape(x.name, stored_type(x.dtype, x.shape)[1]))
        for x in _named(results, names)[len(state) :]
    ]
    return [*_named(state, names[: len(state)]), *map(ordered, stacked)]
