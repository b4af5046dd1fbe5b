"""Tells whether a jaxpr of free sizes, at some values of them, is another jaxpr of fixed sizes.

Each value gets a number from what computes it, so equal numbers prove equal results. The reverse
does not hold: JAX may write one computation in two ways.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from tracer.ir.sizes import substituted

_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")
_ONLY_RETYPE = ("convert_element_type", "reshape", "broadcast_in_dim", "copy", "copy_p")


def are_same(general: Any, sizes: Mapping[str, int], exact: Any) -> bool:
    outline = _Outline(sizes)
    return outline.alone(general) == outline.alone(exact)


class _Outline:
    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._numbers: dict[Hashable, int] = {}
        self._constants: dict[int, np.ndarray] = {}

    def alone(self, closed: Any) -> tuple[int, ...]:
        inputs = enumerate(getattr(closed, "jaxpr", closed).invars)
        return self._results(closed, [self._number((i, self._type(x))) for i, x in inputs])

    def _results(self, closed: Any, inputs: Sequence[int]) -> tuple[int, ...]:
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.constvars, map(self._constant, getattr(closed, "consts", ()))))
        known.update(zip(jaxpr.invars, inputs))

        def read(x: Any) -> int:
            is_literal = isinstance(x, Literal)
            return self._constant(np.asarray(x.val, x.aval.dtype)) if is_literal else known[x]

        for eqn in jaxpr.eqns:
            known.update(zip(eqn.outvars, self._applied(eqn, list(map(read, eqn.invars)))))
        return tuple(map(read, jaxpr.outvars))

    def _applied(self, eqn: Any, operands: list[int]) -> Sequence[int]:
        name, params, types = eqn.primitive.name, eqn.params, list(map(self._type, eqn.outvars))
        if name in _CALLS:
            return self._results(params.get("call_jaxpr") or params["jaxpr"], operands)
        if name == "dim_as_value":
            return [self._constant(np.asarray(self._value(params["dim"]), types[0][1]))]
        if name in _ONLY_RETYPE and types[0] == self._type(eqn.invars[0]):
            if not params.get("dimensions"):
                return operands[:1]
        if name == "convert_element_type" and operands[0] in self._constants:
            return [self._constant(self._constants[operands[0]].astype(types[0][1]))]
        key = (name, *operands, *[(k, self._value(x)) for k, x in sorted(params.items())])
        return [self._number((key, i, kind)) for i, kind in enumerate(types)]

    def _value(self, parameter: Any) -> Hashable:
        if isinstance(parameter, tuple | list):
            return tuple(map(self._value, parameter))
        found: Hashable = (
            self.alone(parameter)
            if hasattr(parameter, "eqns")
            else substituted(parameter, self._sizes)
        )
        return found

    def _type(self, variable: Any) -> tuple[Hashable, Any]:
        return self._value(variable.aval.shape), variable.aval.dtype

    def _constant(self, value: Any) -> int:
        array = np.asarray(value)
        number = self._number((array.dtype, array.shape, array.tobytes()))
        self._constants[number] = array
        return number

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))
