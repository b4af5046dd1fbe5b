"""Recurrent cells, and the layers that run any cell along sequences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.nn.functional.activations import sigmoid, tanh
from tracer.nn.functional.arguments import one_of
from tracer.nn.functional.recurrent import Weights, recur, recur_once
from tracer.nn.initializer import Constant, Uniform
from tracer.nn.layer import Layer
from tracer.nn.nests import flatten, map_structure
from tracer.nn.parameter import Attr, ParamAttr
from tracer.ragged import Ragged
from tracer.tensor.creation import full, to_tensor
from tracer.tensor.manipulation import concat, stack
from tracer.tensor.selection import where

WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_GATES = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}


class RNNCellBase(Layer):
    """A cell defines `forward(inputs, states) -> (outputs, states)` and `state_shape`."""

    @property
    def state_shape(self) -> Any:
        """The shape of each state without the batch axis, nested as the states are."""
        raise NotImplementedError(f"{type(self).__name__} does not define state_shape.")

    @property
    def state_dtype(self) -> Any:
        """One dtype for all states, or one for each. None is the default float."""
        return None

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: Any = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """States full of `init_value`, one for each index of `batch_ref` on `batch_dim_idx`."""
        batch = flatten(batch_ref)[0].shape[batch_dim_idx]
        shape = self.state_shape if shape is None else shape
        return _filled(shape, self.state_dtype if dtype is None else dtype, batch, init_value)


def _filled(shape: Any, dtype: Any, batch: int, value: float) -> Any:
    if isinstance(shape, dict):
        dtypes = dtype if isinstance(dtype, dict) else dict.fromkeys(shape, dtype)
        return {key: _filled(shape[key], dtypes[key], batch, value) for key in shape}
    if all(isinstance(size, int) for size in shape):
        sizes = shape[1:] if shape and shape[0] == -1 else shape
        return full([batch, *sizes], value, flatten(dtype)[0])
    given = list(dtype) if isinstance(dtype, (list, tuple)) else [dtype]
    pairs = zip(shape, given * len(shape) if len(given) == 1 else given, strict=True)
    parts = [_filled(part, own, batch, value) for part, own in pairs]
    return type(shape)(*parts) if hasattr(shape, "_fields") else type(shape)(parts)


class _Cell(RNNCellBase):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor
    bias_hh: Tensor

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, attrs: Sequence[Attr], proj_size: int
    ) -> None:
        super().__init__()
        if not 0 <= proj_size < hidden_size:
            raise ValueError(f"0 <= proj_size < hidden_size must hold: {proj_size}, {hidden_size}.")
        self.input_size, self.hidden_size, self.proj_size = input_size, hidden_size, proj_size
        fill = Uniform(-(hidden_size**-0.5), hidden_size**-0.5)
        rows = _GATES[mode] * hidden_size
        shapes = ([rows, input_size], [rows, proj_size or hidden_size], [rows], [rows])
        for name, shape, attr in zip(WEIGHT_NAMES, shapes, attrs):
            if attr is False:  # as in Paddle, it is still there: frozen, with ones or zeros
                attr = ParamAttr(initializer=Constant(len(shape) - 1), trainable=False)
            self.add_parameter(
                name, self.create_parameter(shape, attr, None, len(shape) == 1, fill)
            )
        projection = (attrs[1] or None) if proj_size else False
        shape = [hidden_size, proj_size]
        self.weight_ho = self.create_parameter(shape, projection, None, False, fill)

    @property
    def state_shape(self) -> Any:
        return (self.hidden_size,)

    def _weights(self) -> Weights:
        return self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh, self.weight_ho

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class SimpleRNNCell(_Cell):
    """One step of Elman's network: `(h, h)` from [batch, input_size] and `h`, zeros by default."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        super().__init__(
            one_of(activation, ("tanh", "relu"), "activation"), input_size, hidden_size, attrs, 0
        )
        self.activation = activation

    def forward(self, inputs: Tensor, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        (hidden,) = recur_once(self.activation, inputs, self._weights(), as_tuple(states))
        return hidden, hidden


class LSTMCell(_Cell):
    """One LSTM step: `(h, (h, c))` from [batch, input_size] and `(h, c)`, zeros by default."""

    # Subclasses that write their own step read these.
    _gate_activation, _activation = staticmethod(sigmoid), staticmethod(tanh)

    @property
    def state_shape(self) -> Any:
        return (self.proj_size or self.hidden_size,), (self.hidden_size,)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        super().__init__("lstm", input_size, hidden_size, attrs, proj_size)

    def forward(
        self, inputs: Tensor, states: Sequence[Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        hidden, cell = recur_once("lstm", inputs, self._weights(), as_tuple(states))
        return hidden, (hidden, cell)


class GRUCell(_Cell):
    """One GRU step: `(h, h)` from [batch, input_size] and `h`, zeros by default."""

    _gate_activation, _activation = staticmethod(sigmoid), staticmethod(tanh)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        super().__init__("gru", input_size, hidden_size, attrs, 0)

    def forward(self, inputs: Tensor, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        (hidden,) = recur_once("gru", inputs, self._weights(), as_tuple(states))
        return hidden, hidden


class RNN(Layer):
    """Runs `cell` along [batch, steps, ...], or [steps, batch, ...] if `time_major`.

    A built-in cell runs as one op, and takes a Ragged too. Any other is called for each step.
    """

    def __init__(self, cell: Any, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self,
        inputs: Any,
        initial_states: Any = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Any, Any]:
        """The outputs at each step, and the last states. These stop at a sequence's length."""
        options = (self.is_reverse, self.time_major)
        return _run(self.cell, inputs, initial_states, sequence_length, *options, kwargs)


class BiRNN(Layer):
    """Runs one cell forwards and one backwards, and joins their outputs. See RNN."""

    def __init__(self, cell_fw: Any, cell_bw: Any, time_major: bool = False) -> None:
        super().__init__()
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self,
        inputs: Any,
        initial_states: Any = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Any, tuple[Any, Any]]:
        """The outputs at each step, and the last states of each cell."""
        first, second = (None, None) if initial_states is None else initial_states
        ahead = _run(self.cell_fw, inputs, first, sequence_length, False, self.time_major, kwargs)
        back = _run(self.cell_bw, inputs, second, sequence_length, True, self.time_major, kwargs)
        return map_structure(lambda *pair: concat(pair, -1), ahead[0], back[0]), (ahead[1], back[1])


def _run(
    cell: Any,
    inputs: Any,
    states: Any,
    lengths: Any,
    reverse: bool,
    time_major: bool,
    kwargs: dict[str, Any],
) -> tuple[Any, Any]:
    kind = type(cell)
    is_built_in = kind in (SimpleRNNCell, GRUCell, LSTMCell) and not cell._forward_hooks
    if is_built_in and not kwargs and getattr(cell.forward, "__func__", None) is kind.forward:
        mode = "lstm" if kind is LSTMCell else "gru" if kind is GRUCell else cell.activation
        options = (reverse, time_major, False)
        result, *last = recur(mode, inputs, lengths, cell._weights(), as_tuple(states), *options)
        return result, tuple(last) if kind is LSTMCell else last[0]
    sample, axis = flatten(inputs)[0], 0 if time_major else 1
    if isinstance(sample, Ragged):
        raise TypeError(located(f"A {kind.__name__} cannot run along a Ragged. Use to_padded()."))
    steps = sample.shape[axis]
    if steps == 0:
        raise ValueError(located(f"A {kind.__name__} needs at least one step, not {sample.shape}."))
    if states is None:
        states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=1 - axis)
    if lengths is not None and not isinstance(lengths, Tensor):
        lengths = to_tensor(lengths)
    outputs = []
    for step in reversed(range(steps)) if reverse else range(steps):
        output, new = cell(_at(inputs, step, time_major), states, **kwargs)
        states = new if lengths is None else chosen(step < lengths, new, states)
        outputs.append(output)
    ordered = outputs[::-1] if reverse else outputs
    return map_structure(lambda *parts: stack(parts, axis), *ordered), states


def _at(inputs: Any, step: int, time_major: bool) -> Any:
    return map_structure(lambda x: x[step] if time_major else x[:, step], inputs)


def chosen(mask: Tensor, these: Any, others: Any) -> Any:
    """Nested states: `these` for the samples where `mask` holds, and `others` for the rest."""

    def choose(this: Tensor, other: Tensor) -> Any:
        return where(mask.reshape(mask.shape + [1] * (this.ndim - mask.ndim)), this, other)

    return map_structure(choose, these, others)


def as_tuple(states: Any) -> tuple[Tensor, ...]:
    if states is None:
        return ()
    return (states,) if isinstance(states, Tensor) else tuple(states)
