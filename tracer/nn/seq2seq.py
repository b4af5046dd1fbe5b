"""An encoder and a decoder as one layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tracer.core.tensor import Tensor
from tracer.nn.layer import Layer
from tracer.nn.norm import LayerNorm
from tracer.nn.parameter import Attr
from tracer.nn.transformer import (
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from tracer.tensor.creation import full, triu


class Transformer(Layer):
    """A TransformerEncoder and a TransformerDecoder, each ending in a LayerNorm.

    `weight_attr` and `bias_attr` may be lists: [all], [attention, feed-forward] or
    [self-attention, cross-attention, feed-forward].
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attr | Sequence[Attr] = None,
        bias_attr: Attr | Sequence[Attr] = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead = d_model, nhead
        sizes = (d_model, nhead, dim_feedforward)
        settings = (*sizes, dropout, activation, attn_dropout, act_dropout, normalize_before)
        weights, biases = _for_each_part(weight_attr), _for_each_part(bias_attr)
        if custom_encoder is None:
            encoding = TransformerEncoderLayer(*settings, weights[::2], biases[::2])
            custom_encoder = TransformerEncoder(encoding, num_encoder_layers, LayerNorm(d_model))
        self.encoder = custom_encoder
        if custom_decoder is None:
            decoding = TransformerDecoderLayer(*settings, weights, biases)
            custom_decoder = TransformerDecoder(decoding, num_decoder_layers, LayerNorm(d_model))
        self.decoder = custom_decoder

    def forward(
        self,
        src: Any,
        tgt: Any,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        *,
        tgt_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(src, src_mask=src_mask)
        options = {"tgt_is_causal": True} if tgt_is_causal else {}  # a custom decoder may lack it
        return self.decoder(tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask, **options)

    def generate_square_subsequent_mask(self, length: int) -> Tensor:
        """A mask to add to the scores, which hides from each position those after it."""
        return triu(full([length, length], -math.inf), 1)


def _for_each_part(attr: Any) -> list[Attr]:
    given = list(attr) if isinstance(attr, list | tuple) else [attr]
    if not 1 <= len(given) <= 3:
        raise ValueError(f"Transformer takes 1 to 3 of weight_attr or bias_attr, not {len(given)}.")
    return given[:1] * (3 - len(given)) + given
