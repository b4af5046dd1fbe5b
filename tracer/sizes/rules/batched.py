"""Rules for primitives that work on their last axes, for each entry of the others on its own."""

from __future__ import annotations

from typing import Any

from jax.extend.core import JaxprEqn

from tracer.sizes.extents import is_free
from tracer.sizes.step import Step, rule, shapes_of


def _has_fixed_matrices(eqn: JaxprEqn) -> bool:
    return not any(map(is_free, shapes_of(eqn.invars)[0][-2:]))


@rule("cholesky", "triangular_solve", covers=_has_fixed_matrices)
def _on_each_matrix(step: Step) -> Any:
    return step.bind()


@rule("fft", covers=lambda eqn: not any(map(is_free, eqn.params["fft_lengths"])))
def _on_each_signal(step: Step) -> Any:
    """A library may transform two real signals as one complex one, so no NaN must be among them."""
    batch = range(len(step.shapes[0]) - len(step["fft_lengths"]))
    return step.bind(step.masked(0, batch, 0))
