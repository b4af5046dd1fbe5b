"""Decides whether NumPy runs an op, from its jaxpr alone, and hands it the operands."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from tracer.core import storage
from tracer.core.eager.on_numpy.elementwise import number
from tracer.core.eager.on_numpy.floats import as_in_xla, silently
from tracer.core.eager.on_numpy.translation import NoRule, SizeOf, results_of
from tracer.core.eager.on_numpy.values import COPY, Graph, Value, apply
from tracer.core.storage import INDIRECT, Host, jax_checks_results
from tracer.ir.types import TensorType

# From an op's operands to its results, as Hosts. It gives None if this call needs JAX.
Runner: TypeAlias = Callable[[Sequence[Any]], "list[Host] | None"]

MAX_WORK = 42_000  # in nanoseconds, on elements. Above it, XLA's fusion repays a compile
MAX_CALLS = 270  # of NumPy, beside two for each operand and result
MAX_RESULT = int(MAX_WORK / COPY)  # elements

_new = object.__new__
_AS_THEY_ARE = {np.ndarray, bool, int, float, type(None)}


class _Engine:
    def __init__(self) -> None:
        setting = os.environ.get("TRACER_EAGER") or "auto"
        if setting not in ("auto", "xla"):
            raise ValueError(f"TRACER_EAGER is {setting!r}. Set it to auto or xla, or unset it.")
        self.uses_numpy = setting == "auto"


engine = _Engine()


def runner(
    jaxpr: Any,
    size_of: SizeOf,
    signature: Sequence[TensorType | type | None],
    outputs: Sequence[TensorType],
    any_size: bool = False,
) -> Runner | None:
    """How NumPy runs an op, if it can and the op is small enough."""
    if any(x.weak for x in outputs):  # NumPy has no weak types
        return None
    if not any_size:
        if jax.default_backend() not in storage.HOST_PLATFORMS:
            return None
        if sum([math.prod(x.shape) for x in outputs]) > MAX_RESULT:
            return None
    try:
        graph = _translate(jaxpr, size_of, signature)
    except NoRule:
        return None
    pieces = len(signature) + len(outputs)
    if not any_size and (graph.work > MAX_WORK or graph.calls > MAX_CALLS + 2 * pieces):
        return None
    computes = any(
        x.dtype.kind not in "biu" for step in graph.steps for x in (step, *step.operands)
    )
    return _on_hosts((as_in_xla if computes else silently)(graph.function()))


@as_in_xla
def _translate(closed: Any, size_of: SizeOf, signature: Sequence[Any]) -> Graph:
    if closed.effects:
        raise NoRule("an effect")
    inputs: list[Value | None] = []
    arrays: list[Value] = []
    for kind in signature:
        if kind is None:
            inputs.append(None)
            continue
        if isinstance(kind, type):
            given, array = number(np.dtype(kind))
        else:
            given = array = Value(kind.shape, kind.dtype)
        inputs.append(given)
        arrays.append(array)
    results = results_of(closed, arrays, size_of)
    owned = [apply(np.array, [x], x.shape, x.dtype) if x.is_part else x for x in results]
    return Graph(inputs, owned)


def _on_hosts(function: Callable[..., Sequence[Any]]) -> Runner:
    asarray = np.asarray

    def run(data: Sequence[Any]) -> list[Host] | None:
        if jax_checks_results():
            return None
        arrays = []
        for item in data:
            if type(item) is Host:
                item = item.array
            elif type(item) not in _AS_THEY_ARE and (item := _read(item)) is None:
                return None
            arrays.append(item)
        results = []
        for array in function(*arrays):
            host = _new(Host)
            host.array = asarray(array, None, "C")  # the order of a sum follows that of memory
            results.append(host)
        return results

    return run


def _read(data: Any) -> Any:
    """The numbers, with no copy. None if they are being traced, or lie on another device."""
    if type(data) in INDIRECT:
        data = data.fetch()
    if isinstance(data, jax.core.Tracer):
        return None
    if jax.device_count() > 1 and not storage.is_on_first_device(data):
        return None
    return np.asarray(data, order="C")
