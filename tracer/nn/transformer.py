"""Multi-head attention and the Transformer's layers. Inputs are [batch, steps, features]."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from tracer.core.dtypes import DTypeLike
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.nn.activations import named_activation
from tracer.nn.common import Dropout, Linear
from tracer.nn.containers import LayerList
from tracer.nn.functional.attention import attend, causal_after_cache, split_heads, swap_heads
from tracer.nn.layer import Layer
from tracer.nn.norm import LayerNorm
from tracer.nn.parameter import Attr
from tracer.ragged import Ragged
from tracer.tensor.creation import zeros
from tracer.tensor.manipulation import concat

_NO_RAGGED_CACHE = (
    "A Cache grows by as many steps for every sequence, so it takes a Tensor, not a Ragged. Only "
    "the memory, in a StaticCache, may be a Ragged."
)


def additive_mask(attn_mask: Tensor | None, dtype: DTypeLike) -> Tensor | None:
    """A mask as what to add to the scores: in one of booleans or integers, 0 becomes -1e9."""
    if attn_mask is None or attn_mask.dtype == dtype:
        return attn_mask
    mask = attn_mask.astype(dtype)
    return mask if attn_mask.is_floating_point() else (mask - 1.0) * 1e9


class MultiHeadAttention(Layer):
    """Attention with `num_heads` heads, between learned projections.

    `attn_mask` broadcasts to [batch, heads, queries, keys]. Floats are added to the scores; in a
    mask of booleans or integers, 0 hides a key. The result is the output, or a tuple of it, the
    weights if `need_weights`, and the new cache if one was given.

    With `is_causal`, a step sees no later one. Steps that a Cache holds count as earlier.

    Raggeds of [features] need no mask, and take none: each sequence attends within itself. Beside
    a Ragged key, the query may be a Tensor with a sequence, or one row, for each sequence.
    """

    class Cache(NamedTuple):
        """Keys and values so far, each [batch, heads, steps, size]. A call adds to them."""

        k: Tensor
        v: Tensor

    class StaticCache(NamedTuple):
        """Keys and values that a call uses in place of its `key` and `value`."""

        k: Tensor
        v: Tensor

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) <= 0 or embed_dim % num_heads:
            raise ValueError(f"embed_dim {embed_dim} does not split into {num_heads} heads.")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout = dropout
        self.need_weights = need_weights
        self.q_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)
        self.k_proj = Linear(self.kdim, embed_dim, weight_attr, bias_attr)
        self.v_proj = Linear(self.vdim, embed_dim, weight_attr, bias_attr)
        self.out_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Projected keys and values, each [batch, heads, steps, size]."""
        k = split_heads(self.k_proj(key), self.num_heads)
        v = split_heads(self.v_proj(value), self.num_heads)
        return swap_heads(k), swap_heads(v)

    def _prepare_qkv(self, query: Tensor, key: Tensor, value: Tensor, cache: Any = None) -> Any:
        """Each as [batch, heads, steps, size], then any new cache. A subclass may override it."""
        q = swap_heads(split_heads(self.q_proj(query), self.num_heads))
        if cache is None:
            return q, *self.compute_kv(key, value)
        cache = self._extended(cache, key, value)
        return q, cache.k, cache.v, cache

    def _extended(self, cache: Cache | StaticCache, key: Tensor, value: Tensor) -> Any:
        if isinstance(cache, MultiHeadAttention.StaticCache):
            return cache
        if isinstance(key, Ragged):
            raise TypeError(located(_NO_RAGGED_CACHE))
        k, v = self.compute_kv(key, value)
        return MultiHeadAttention.Cache(concat([cache.k, k], 2), concat([cache.v, v], 2))

    def gen_cache(self, key: Tensor, value: Tensor | None = None, type: Any = Cache) -> Any:
        """A StaticCache of `key` and `value` projected; or a Cache of them, empty if no `value`."""
        if type is MultiHeadAttention.StaticCache:
            return type(*self.compute_kv(key, key if value is None else value))
        if value is not None:
            return MultiHeadAttention.Cache(key, value)
        shape = [
            len(key) if isinstance(key, Ragged) else key.shape[0],
            self.num_heads,
            0,
            self.head_dim,
        ]
        return MultiHeadAttention.Cache(zeros(shape, key.dtype), zeros(shape, key.dtype))

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Cache | StaticCache | None = None,
        *,
        is_causal: bool = False,
    ) -> Any:
        key = query if key is None else key
        value = query if value is None else value
        kind = type(self)
        if kind._prepare_qkv is _PREPARE_QKV and kind.compute_kv is _COMPUTE_KV:
            q = split_heads(self.q_proj(query), self.num_heads, isinstance(key, Ragged))
            if cache is None:
                k = split_heads(self.k_proj(key), self.num_heads)
                v = split_heads(self.v_proj(value), self.num_heads)
            else:
                cache = self._extended(cache, key, value)
                k, v = swap_heads(cache.k), swap_heads(cache.v)
        else:
            prepared = self._prepare_qkv(query, key, value, cache)
            q, k, v = [swap_heads(x) for x in prepared[:3]]
            cache = None if cache is None else prepared[3]
        if is_causal and isinstance(cache, MultiHeadAttention.Cache):
            attn_mask, is_causal = causal_after_cache(attn_mask, q, k), False
        p = self.dropout if self.training else 0.0
        output, *extras = attend(q, k, v, attn_mask, p, self.need_weights, is_causal)
        output = self.out_proj(output.flatten(-2))
        if cache is not None:
            extras.append(cache)
        return (output, *extras) if extras else output


# While these are not replaced, `forward` can skip them and their transposes.
_PREPARE_QKV, _COMPUTE_KV = MultiHeadAttention._prepare_qkv, MultiHeadAttention.compute_kv

_DecoderCache: TypeAlias = tuple[MultiHeadAttention.Cache, MultiHeadAttention.StaticCache]


class _Block(Layer):
    """Attention sublayers, then a feed-forward one, each with a residual path and a norm."""

    _attentions: tuple[str, ...]
    self_attn: MultiHeadAttention
    norm1: LayerNorm
    norm2: LayerNorm
    dropout1: Dropout
    dropout2: Dropout

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attr | Sequence[Attr] = None,
        bias_attr: Attr | Sequence[Attr] = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        super().__init__()
        # What a stack makes further layers from. A subclass with other arguments changes it.
        self._config: dict[str, Any] = {
            "d_model": d_model,
            "nhead": nhead,
            "dim_feedforward": dim_feedforward,
            "dropout": dropout,
            "activation": activation,
            "attn_dropout": attn_dropout,
            "act_dropout": act_dropout,
            "normalize_before": normalize_before,
            "weight_attr": weight_attr,
            "bias_attr": bias_attr,
            "layer_norm_eps": layer_norm_eps,
        }
        count = len(self._attentions) + 1
        attrs = list(zip(_one_each(weight_attr, count), _one_each(bias_attr, count)))
        attn_dropout = dropout if attn_dropout is None else attn_dropout
        for name, pair in zip(self._attentions, attrs):
            attention = MultiHeadAttention(d_model, nhead, attn_dropout, None, None, False, *pair)
            self.add_sublayer(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, *attrs[-1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, *attrs[-1])
        for number in range(1, count + 1):
            self.add_sublayer(f"norm{number}", LayerNorm(d_model, layer_norm_eps))
            self.add_sublayer(f"dropout{number}", Dropout(dropout))
        self.activation = named_activation(activation)
        self.normalize_before = normalize_before

    def _another(self) -> _Block:
        if "_config" not in vars(self):  # a pickle of version 0.1
            return type(self)(*vars(self)["_arguments"])
        try:
            inspect.signature(type(self)).bind(**self._config)
        except TypeError:  # a subclass that has its own names for the arguments
            return type(self)(*self._config.values())
        return type(self)(**self._config)

    def _attend(
        self,
        parts: tuple[Layer, Layer, Layer],
        x: Tensor,
        memory: Tensor | None,
        mask: Tensor | None,
        cache: Any,
        is_causal: bool = False,
    ) -> tuple[Tensor, Any]:
        attention, norm, dropout = parts
        y = norm(x) if self.normalize_before else x
        memory = y if memory is None else memory
        options = {"is_causal": True} if is_causal else {}  # a user's attention may lack it
        if cache is None:
            y = attention(y, memory, memory, mask, **options)
        else:
            y, cache = attention(y, memory, memory, mask, cache, **options)
        y = x + dropout(y)
        return y if self.normalize_before else norm(y), cache

    def _feed_forward(self, norm: Layer, dropout: Layer, x: Tensor) -> Any:
        y = norm(x) if self.normalize_before else x
        y = x + dropout(self.linear2(self.dropout(self.activation(self.linear1(y)))))
        return y if self.normalize_before else norm(y)


class TransformerEncoderLayer(_Block):
    """Self-attention and a feed-forward network. An attr may be a list, with one for each."""

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        cache: MultiHeadAttention.Cache | None = None,
        *,
        is_causal: bool = False,
    ) -> Any:
        parts = (self.self_attn, self.norm1, self.dropout1)
        x, cache = self._attend(parts, src, None, src_mask, cache, is_causal)
        x = self._feed_forward(self.norm2, self.dropout2, x)
        return x if cache is None else (x, cache)

    def gen_cache(self, src: Tensor) -> Any:
        """An empty cache. Given a cache, a call returns `(output, new cache)`."""
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_Block):
    """Self-attention, attention to `memory`, and a feed-forward network."""

    _attentions = ("self_attn", "cross_attn")
    cross_attn: MultiHeadAttention
    norm3: LayerNorm
    dropout3: Dropout

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: _DecoderCache | None = None,
        *,
        tgt_is_causal: bool = False,
    ) -> Any:
        own, static = (None, None) if cache is None else cache
        parts = (self.self_attn, self.norm1, self.dropout1)
        x, own = self._attend(parts, tgt, None, tgt_mask, own, tgt_is_causal)
        parts = (self.cross_attn, self.norm2, self.dropout2)
        x, static = self._attend(parts, x, memory, memory_mask, static)
        x = self._feed_forward(self.norm3, self.dropout3, x)
        return x if cache is None else (x, (own, static))

    def gen_cache(self, memory: Tensor) -> _DecoderCache:
        """An empty Cache for self-attention, and a StaticCache of `memory`."""
        static = self.cross_attn.gen_cache(memory, memory, MultiHeadAttention.StaticCache)
        return self.self_attn.gen_cache(memory), static


class _Stack(Layer):
    def __init__(self, first: _Block, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        self.layers = LayerList([first._another() if i else first for i in range(num_layers)])
        self.num_layers = num_layers
        self.norm = norm

    def _run(
        self, x: Tensor, arguments: tuple[Tensor | None, ...], cache: Any, options: dict[str, bool]
    ) -> Any:
        caches: list[Any] = []
        for layer in self.layers:
            if cache is None:
                x = layer(x, *arguments, **options)
            else:
                x, updated = layer(x, *arguments, cache[len(caches)], **options)
                caches.append(updated)
        x = x if self.norm is None else self.norm(x)
        return x if cache is None else (x, caches)


class TransformerEncoder(_Stack):
    """`encoder_layer`, then newly initialised layers like it, then `norm`."""

    def __init__(
        self, encoder_layer: TransformerEncoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        cache: Sequence[MultiHeadAttention.Cache] | None = None,
        *,
        is_causal: bool = False,
    ) -> Any:
        return self._run(src, (src_mask,), cache, {"is_causal": True} if is_causal else {})

    def gen_cache(self, src: Tensor) -> list[MultiHeadAttention.Cache]:
        """An empty cache for each layer."""
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    """`decoder_layer`, then newly initialised layers like it, then `norm`."""

    def __init__(
        self, decoder_layer: TransformerDecoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Sequence[_DecoderCache] | None = None,
        *,
        tgt_is_causal: bool = False,
    ) -> Any:
        options = {"tgt_is_causal": True} if tgt_is_causal else {}
        return self._run(tgt, (memory, tgt_mask, memory_mask), cache, options)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """Each layer's pair of caches; with `do_zip`, all Caches and then all StaticCaches."""
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches)) if do_zip else caches


def _one_each(attr: Any, count: int) -> Sequence[Attr]:
    if not isinstance(attr, list | tuple):
        return [attr] * count
    if len(attr) != count:
        raise ValueError(f"Give one attr, or a list of {count}, not of {len(attr)}.")
    return attr
