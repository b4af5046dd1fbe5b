"""The file's outermost graph: its inputs and their checks, the weights, and its outputs."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tracer.core import x64
from tracer.ir.block import Value
from tracer.ir.sizes import names_in
from tracer.onnx.graph import Graph, Model, Wire, prune, stored_array, stored_type
from tracer.onnx.nodes import OPSET, Refused, common, node, nodes, require, sizes, view
from tracer.onnx.source import Choice, Input, RaggedResult, SavedModel, Weight
from tracer.onnx.translation import Translator
from tracer.sizes.extents import is_free
from tracer.storage.tensor_file import host_array
from tracer_ops import portable

_PARTS = ("", "_offsets", "_inner_offsets")  # of a Ragged
_INT = np.dtype(np.int64)


def build(saved: SavedModel, opset: int) -> Graph:
    """The graph of `saved`. It has one more input, the seed, if the model draws random numbers."""
    graph = Graph(Model(opset))
    rows = set(names_in(str([item.types[0].shape[0] for item in saved.inputs if item.types[1:]])))
    shapes = [kind.shape for item in saved.inputs for kind in item.types]
    translator = Translator(graph, set(names_in(str(shapes))) - rows)
    token = OPSET.set(opset)
    try:
        with portable(), x64.enabled():
            inputs = _inputs(translator, saved)
            operands = [_operand(translator, origin, inputs) for origin in saved.origins]
            known = dict(zip(saved.program.outputs, translator.block(saved.program, operands)))
            if saved.failure is not None:
                translator.call(functools.partial(_raise, saved.errors), known[saved.failure])
            outputs = _outputs(translator, saved.result, known, "")
            if not outputs:
                raise Refused("it returns no tensor or number", "Return its results.")
            _finish(translator, outputs)
    finally:
        OPSET.reset(token)
    needed = prune(graph)
    graph.model.arrays = {name: x for name, x in graph.model.arrays.items() if name in needed}
    # A write that no result can see, as to a batch norm's unused statistics, is left out.
    for origin, wire, value in zip(saved.origins, operands, saved.program.inputs):
        if (
            isinstance(origin, Weight)
            and origin.tensor in saved.overwritten
            and wire.name in needed
        ):
            remedy = "A file has no state. Pass it in as an argument, and return its successor."
            reader = next((op for op in saved.program.ops if value in op.inputs), None)
            raise Refused(f"it reads and overwrites {origin.name}", remedy, reader)
    return graph


# Inputs


def _inputs(translator: Translator, saved: SavedModel) -> list[Wire]:
    graph = translator.graph
    names = [item.name + end for item in saved.inputs for end in _PARTS[: len(item.types)]]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"Two inputs are called {repeated[0]!r}. Give each InputSpec its own name."
        )
    given = [
        [
            graph.input(Wire("", x.dtype, x.shape), item.name + end)
            for x, end in zip(item.types, _PARTS)
        ]
        for item in saved.inputs
    ]
    wires = []
    for parts in given:
        if parts[1:]:
            parts = [*translator.call(_with_a_row, parts[0]), *parts[1:]]
        wires += parts
    for wire, name in zip(wires, names):
        translator.learn(wire)
        translator.call(functools.partial(_check_shape, name), wire)
    for item, parts in zip(saved.inputs, given):
        if parts[1:]:
            translator.call(functools.partial(_check_offsets, item), *parts)
    return wires


def _size_of(x: Array, axis: int) -> Array:
    """What the size is on this call, whatever the type says."""
    return nodes("Shape", [((1,), _INT)], x, start=axis, end=axis + 1)[0].reshape(())


def _with_a_row(rows: Array) -> Array:
    """Kernels take a Ragged to have rows. If all its sequences are empty, it gets a spare one."""
    kind, shape = stored_type(rows.dtype, rows.shape)
    missing = jnp.maximum(1 - _size_of(rows, 0), 0)
    pads = sizes([0] * len(shape) + [1] + [0] * (len(shape) - 1)) * missing
    padded = node("Pad", shape, common(view(rows, shape, kind)), pads)
    return view(padded.astype(kind), rows.shape, rows.dtype)


def _check_shape(name: str, x: Array) -> None:
    """A runtime checks fixed sizes, but not that sizes of one name agree."""
    for axis, dim in enumerate(x.shape):
        if is_free(dim):
            message = f"Axis {axis} of the input {name} must have the size {dim}."
            require(_size_of(x, axis) == jnp.asarray(dim), message)


def _check_offsets(item: Input, rows: Array, *levels: Array) -> None:
    counts = [*[_size_of(x, 0) - 1 for x in levels[1:]], _size_of(rows, 0)]
    for end, offsets, count in zip(_PARTS[1:], levels, counts):
        ok = (offsets[0] == 0) & (offsets[-1] == count) & jnp.all(offsets[1:] >= offsets[:-1])
        what = "rows" if offsets is levels[-1] else "inner sequences"
        require(ok, f"{item.name}{end} must rise from 0 to the number of {what}.")


def _operand(translator: Translator, origin: int | Weight | None, inputs: list[Wire]) -> Wire:
    graph = translator.graph
    if origin is None:
        return translator.call(random_state, graph.input(Wire("", _INT, ()), "seed"))[0]
    if isinstance(origin, int):
        return inputs[origin]
    array, name = np.asarray(host_array(origin.tensor)), graph.model.unique(origin.name)
    graph.model.arrays[name] = stored_array(array)
    return Wire(name, array.dtype, array.shape)


def random_state(seed: Array) -> Array:
    """Each draw adds 1 to the second word, so seeds that are near differ in the first."""
    return jnp.stack([seed, seed >> 32, seed * 0]).astype(np.uint32)


def _raise(errors: Sequence[BaseException], failure: Array) -> None:
    for code, error in enumerate(errors, 1):
        # The folders of the exporter's machine are none of a reader's business.
        text = re.sub(r"\(at .*[/\\](?=[^/\\]+:\d+\)$)", "(at ", str(error))
        require(failure != code, f"{type(error).__name__}: {text}")


# Outputs


def leaves(result: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """What a model returned, flat, with a name for each part. None and text are left out."""
    pairs: Any
    if isinstance(result, Choice | RaggedResult):
        yield name, result
        return
    if isinstance(result, Mapping):
        pairs = result.items()
    elif isinstance(result, SimpleNamespace):
        pairs = vars(result).items()
    elif dataclasses.is_dataclass(result):
        pairs = [(x.name, getattr(result, x.name)) for x in dataclasses.fields(result)]
    elif isinstance(result, list | tuple):
        pairs = zip(getattr(result, "_fields", range(len(result))), result)
    else:
        yield from [] if result is None or isinstance(result, str) else [(name, result)]
        return
    for key, part in pairs:
        stem = name or ("" if isinstance(key, str) else "output")
        yield from leaves(part, f"{stem}_{key}" if stem else key)


def _outputs(
    translator: Translator, result: Any, known: Mapping[Value, Wire], stem: str
) -> list[tuple[str, Wire]]:
    found = []
    for name, leaf in leaves(result, stem):
        title = name or "output"
        if isinstance(leaf, Choice):
            found += _chosen(translator, leaf, known, name)
        elif isinstance(leaf, RaggedResult):
            parts = translator.call(_trimmed, *[known[value] for value in leaf.parts])
            for end, wire in zip(_PARTS, parts):
                shape = wire.shape if end == _PARTS[1] else (None, *wire.shape[1:])
                found.append((title + end, wire._replace(shape=shape)))
        elif isinstance(leaf, Value):
            found.append((title, known[leaf]))
        elif is_free(leaf):
            found.append((title, translator.call(functools.partial(jnp.asarray, leaf))[0]))
        else:
            found.append((title, translator.graph.constant(leaf)))
    return found


def _trimmed(rows: Array, *levels: Array) -> list[Array]:
    """Without the spare rows, and the spare sequences of an inner level."""

    def first(count: Array, x: Array) -> Array:
        return node("Slice", x.shape, x, sizes([0]), count.astype(_INT).reshape(1))

    inner = [first(levels[0][-1] + 1, x) for x in levels[1:]]
    return [first(levels[-1][-1], rows), levels[0], *inner]


def _chosen(
    translator: Translator, choice: Choice, known: Mapping[Value, Wire], stem: str
) -> list[tuple[str, Wire]]:
    options = [_outputs(translator, option, known, stem) for option in choice.options]
    if len({tuple((name, x.dtype, len(x.shape)) for name, x in each) for each in options}) > 1:
        raise Refused(
            "a tensor or a free size decides the kind, dtype or rank of what it returns",
            "Return the same kinds of values on every path, or give that size in the InputSpec.",
        )
    (index,) = translator.call(lambda x: x.astype(_INT), known[choice.position])
    sides = [[wire for _, wire in each].copy for each in options]
    return list(zip([name for name, _ in options[0]], translator.switch(index, sides)))


def _finish(translator: Translator, outputs: list[tuple[str, Wire]]) -> None:
    """Make the outputs. An axis whose size only the run can tell gets a name of its own."""
    graph = translator.graph
    for (name, _), wire in zip(outputs, translator.checked([wire for _, wire in outputs])):
        shape = [f"{name}_axis{i}" if n is None else n for i, n in enumerate(wire.shape)]
        graph.output(graph.whole(wire)._replace(shape=tuple(shape)), name)
