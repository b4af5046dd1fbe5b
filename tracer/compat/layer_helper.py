"""Ops that older Paddle layers run by name, through `Layer._helper` or `_legacy_C_ops`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tracer.compat.unsupported import refusal
from tracer.core.dtypes import DTypeLike, get_default_dtype
from tracer.core.modes import traceable
from tracer.core.tensor import Tensor
from tracer.nn.spectral import power_iteration, spectrally_normed_by_element
from tracer.tensor.creation import zeros
from tracer.tensor.sorting import argsort, sort


class LayerHelper:
    """Of Paddle's named ops it has `spectral_norm`, which the discriminators of GANs run so."""

    def get_default_dtype(self) -> str:
        return get_default_dtype()

    def create_variable_for_type_inference(self, dtype: DTypeLike) -> Tensor:
        """A tensor for `append_op` to put a result in."""
        return zeros([0], dtype)

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        if type != "spectral_norm" or attrs is None:
            raise refusal(f"tracer._C_ops.{type}")
        _spectral_norm(outputs["Out"], inputs["Weight"], inputs["U"], inputs["V"], **attrs)


@traceable
def _spectral_norm(
    out: Tensor, weight: Tensor, u: Tensor, v: Tensor, dim: int, power_iters: int, eps: float
) -> None:
    vectors = power_iteration(weight, u, v, dim=dim, steps=power_iters, eps=eps)
    out._become(spectrally_normed_by_element(weight, *vectors, dim=dim))


@traceable
def legacy_argsort(x: Tensor, *attrs: Any) -> tuple[Tensor, Tensor]:
    """The sorted values and their positions. In `attrs`, each name is followed by its value."""
    options = dict(zip(attrs[::2], attrs[1::2], strict=True))
    return sort(x, **options), argsort(x, **options)
