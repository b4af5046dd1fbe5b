"""An ONNX graph under construction, as plain data, with the free sizes that it knows."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tracer.ir.sizes import evaluate_size
from tracer.sizes.extents import Dim, Shape, is_free

_BFLOAT16 = np.dtype(jnp.bfloat16)


class Wire(NamedTuple):
    """A value in a graph, with the type that JAX gives it.

    `thin` is its shape in the graph, if that has ones where it has yet to be broadcast. A sequence
    is ONNX's list of tensors, which JAX takes for a scalar.
    """

    name: str
    dtype: Any
    shape: tuple[Dim, ...]
    thin: tuple[Dim, ...] | None = None
    is_sequence: bool = False


def stored_type(dtype: Any, shape: Shape) -> tuple[np.dtype[Any], tuple[Dim, ...]]:
    """A complex number is a last axis of two floats, as in ONNX's DFT. A random key has 64 bits."""
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return np.dtype(np.uint64), tuple(shape)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return np.finfo(dtype).dtype, (*shape, 2)
    return np.dtype(dtype), tuple(shape)


def stored_array(array: NDArray[Any]) -> NDArray[Any]:
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


@dataclass
class Node:
    op: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attrs: dict[str, Any]


@dataclass
class Model:
    """What all the graphs of a file share. `arrays` has the weights and the constants."""

    opset: int
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    constants: dict[Hashable, str] = field(default_factory=dict)
    small: dict[str, NDArray[Any]] = field(default_factory=dict)  # constants of one element
    names: set[str] = field(default_factory=set)
    uses: collections.Counter[str] = field(default_factory=collections.Counter)
    label: str = ""  # the layers that the next nodes belong to

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self.names:
            self.uses[wanted] += 1
            name = f"{wanted}_{self.uses[wanted]}"
        self.names.add(name)
        return name


class Graph:
    """Nodes in order. One that belongs to an `If` or a `Loop` sees all that its `parent` has.

    `checks` maps a message to boolean scalars, all of which must be true.
    """

    def __init__(self, model: Model, parent: Graph | None = None) -> None:
        self.model = model
        self.inputs: list[Wire] = []
        self.nodes: list[Node] = []
        self.outputs: list[Wire] = []
        self.checks: dict[str, list[Wire]] = {}
        self.sizes: dict[str, str] = dict(parent.sizes) if parent else {}
        self._made: collections.ChainMap[Hashable, list[str]]
        self._made = parent._made.new_child() if parent else collections.ChainMap()

    def add(
        self, op: str, inputs: Sequence[str], attrs: dict[str, Any], count: int, name: str = ""
    ) -> list[str]:
        """The `count` outputs of a node. An equal node that is in sight is used again."""
        key = (op, name, *inputs, *attrs.items())
        if key not in self._made:
            name = self.model.unique(name or f"{self.model.label}/{op}")
            outputs = [self.model.unique(f"{self.model.label}/{op}:{i}") for i in range(count)]
            self.nodes.append(Node(op, name, inputs, outputs, attrs))
            self._made[key] = outputs
        return self._made[key]

    def one(self, op: str, *inputs: str, **attrs: Any) -> str:
        return self.add(op, inputs, attrs, 1)[0]

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Wire:
        array, model = np.asarray(value, dtype), self.model
        key = (array.dtype, array.shape, array.tobytes())
        if key not in model.constants:
            name = model.constants[key] = model.unique("/constant")
            model.arrays[name] = stored_array(array)
            if model.arrays[name].size == 1:
                model.small[name] = array
        return Wire(model.constants[key], array.dtype, array.shape)

    def input(self, like: Wire, name: str = "/carried") -> Wire:
        self.inputs.append(like._replace(name=self.model.unique(name), thin=None))
        return self.inputs[-1]

    def output(self, wire: Wire, name: str = "/result") -> None:
        """Each output is made by a node of its own graph, as ONNX asks."""
        name, whole = self.model.unique(name), self.whole(wire)
        self.nodes.append(Node("Identity", name, [whole.name], [name], {}))
        self.outputs.append(whole._replace(name=name))

    def whole(self, wire: Wire) -> Wire:
        """`wire`, broadcast to its shape."""
        if wire.thin is None:
            return wire
        target = self.vector([1 if a == b else b for a, b in zip(wire.thin, wire.shape)])
        if wire.dtype == _BFLOAT16:  # which ONNX Runtime does not expand
            wide = self.one("Expand", self.one("Cast", wire.name, to=np.dtype("float32")), target)
            return Wire(self.one("Cast", wide, to=_BFLOAT16), wire.dtype, wire.shape)
        return Wire(self.one("Expand", wire.name, target), wire.dtype, wire.shape)

    def reshape(self, name: str, shape: Shape) -> str:
        if sum(map(is_free, shape)) == 1 and 0 not in shape:
            return self.one("Reshape", name, self.vector([-1 if is_free(n) else n for n in shape]))
        return self.one("Reshape", name, self.vector(shape), allowzero=1)

    # Sizes

    def vector(self, dims: Shape) -> str:
        """These sizes as a vector of int64."""
        parts: list[str] = []
        for free, run in itertools.groupby(dims, is_free):
            if free:
                parts += [self.size(str(dim)) for dim in run]
            else:
                parts.append(self.constant(list(run), np.int64).name)
        if len(parts) > 1:
            return self.one("Concat", *parts, axis=0)
        return parts[0] if parts else self.constant([], np.int64).name

    def define(self, variable: str, vector: str) -> None:
        """Say that a free size is the one element of `vector`."""
        self.sizes[variable] = vector

    def size(self, text: str) -> str:
        """A size that is written as an expression, as a vector of one int64."""
        functions: dict[str, Callable[..., _Size]] = {
            "int": lambda n: _Size(self, self.vector([n])),
            "mod": lambda a, b: a.apply("Mod", b),
            "floordiv": lambda a, b: (a - a.apply("Mod", b)).apply("Div", b),
            "max": lambda a, b: a.apply("Max", b),
            "min": lambda a, b: a.apply("Min", b),
        }
        sizes = {name: _Size(self, size) for name, size in self.sizes.items()}
        found: _Size = evaluate_size(text, sizes, functions)
        return found.name


@dataclass(frozen=True)
class _Size:
    """A vector of one int64, with the arithmetic that sizes are written in."""

    graph: Graph
    name: str

    def apply(self, op: str, *others: _Size) -> _Size:
        return _Size(self.graph, self.graph.one(op, self.name, *[x.name for x in others]))

    def __add__(self, other: _Size) -> _Size:
        return self.apply("Add", other)

    def __sub__(self, other: _Size) -> _Size:
        return self.apply("Sub", other)

    def __mul__(self, other: _Size) -> _Size:
        return self.apply("Mul", other)


def prune(graph: Graph) -> set[str]:
    """Drop the nodes that no output needs. The result has every name that is still read."""
    needed = {wire.name for wire in graph.outputs}
    kept = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.inputs)
            for item in node.attrs.values():
                if isinstance(item, Graph):
                    needed |= prune(item)
    graph.nodes = kept[::-1]
    return needed
