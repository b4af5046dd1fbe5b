"""One equation of a jaxpr as a rule sees it, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from tracer.sizes.extents import Extents, Shape


def shapes_of(variables: Sequence[Any]) -> list[Shape]:
    return [getattr(variable.aval, "shape", ()) for variable in variables]


@dataclass
class Step:
    """`operands` are at capacity, and `shapes` are their symbolic shapes."""

    eqn: JaxprEqn
    operands: list[Array]
    extents: Extents

    def __getitem__(self, parameter: str) -> Any:
        return self.eqn.params[parameter]

    @property
    def shapes(self) -> list[Shape]:
        return shapes_of(self.eqn.invars)

    @property
    def result(self) -> Shape:
        """The symbolic shape of the first result."""
        return shapes_of(self.eqn.outvars)[0]

    def masked(self, position: int, axes: Sequence[int], fill: Any) -> Array:
        return self.extents.masked(self.operands[position], self.shapes[position], axes, fill)

    def bind(self, *operands: Array, **changed: object) -> Any:
        """Apply the primitive to these operands, or else the step's own."""
        return self.eqn.primitive.bind(*operands or self.operands, **{**self.eqn.params, **changed})


class Rule(NamedTuple):
    """`apply` gives results that are right in their live entries, and of any sufficient length."""

    apply: Callable[[Step], Any]
    covers: Callable[[JaxprEqn], bool]


RULES: dict[str, Rule] = {}


def rule(
    *primitives: str, covers: Callable[[JaxprEqn], bool] = lambda eqn: True
) -> Callable[[Callable[[Step], Any]], Callable[[Step], Any]]:
    def register(apply: Callable[[Step], Any]) -> Callable[[Step], Any]:
        RULES.update(dict.fromkeys(primitives, Rule(apply, covers)))
        return apply

    return register


def identity(operation: str, dtype: Any) -> np.ndarray:
    """What changes nothing in a sum, a product, a maximum and so on."""
    value: object
    if operation in ("max", "min", "logsumexp"):
        if jnp.issubdtype(dtype, jnp.floating):
            value = np.inf if operation == "min" else -np.inf
        elif jnp.issubdtype(dtype, jnp.complexfloating):  # ordered by real part, then imaginary
            value = complex(np.inf, np.inf) if operation == "min" else complex(-np.inf, -np.inf)
        elif dtype == np.bool_:
            value = operation == "min"
        else:
            value = np.iinfo(dtype).max if operation == "min" else np.iinfo(dtype).min
    elif operation == "and":
        return np.array(~np.zeros((), dtype))
    else:
        value = {"prod": 1, "mul": 1, "sum": 0, "add": 0, "sub": 0, "or": 0, "xor": 0}[operation]
    return np.array(value, dtype)
