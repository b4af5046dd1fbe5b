"""Recurrent layers and their cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.nn import functional as F
from tracer.nn.containers import LayerList
from tracer.nn.functional.arguments import one_of
from tracer.nn.functional.common import check_probability
from tracer.nn.functional.recurrent import Weights, recur, recur_once
from tracer.nn.initializer import Constant, Uniform
from tracer.nn.layer import Layer
from tracer.nn.parameter import Attr, ParamAttr, create_parameter
from tracer.tensor.manipulation import concat, stack

_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_GATES = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}


class _Cell(Layer):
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
        for name, shape, attr in zip(_NAMES, shapes, attrs):
            if attr is False:  # as in Paddle, it is still there: frozen, with ones or zeros
                attr = ParamAttr(initializer=Constant(len(shape) - 1), trainable=False)
            self.add_parameter(name, create_parameter(shape, None, None, attr, False, fill))
        projection = (attrs[1] or None) if proj_size else False
        shape = [hidden_size, proj_size]
        self.weight_ho = create_parameter(shape, None, None, projection, False, fill)

    def _weights(self) -> Weights:
        return self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh, self.weight_ho

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class LSTMCell(_Cell):
    """One LSTM step: `(h, (h, c))` from [batch, input_size] and `(h, c)`, zeros by default."""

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
        hidden, cell = recur_once("lstm", inputs, self._weights(), _as_tuple(states))
        return hidden, (hidden, cell)


class GRUCell(_Cell):
    """One GRU step: `(h, h)` from [batch, input_size] and `h`, zeros by default."""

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
        (hidden,) = recur_once("gru", inputs, self._weights(), _as_tuple(states))
        return hidden, hidden


class _Recurrent(LayerList):
    """Stacked layers. Each weight has two names: `weight_ih_l0`, `0.cell.weight_ih`."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        direction: str,
        time_major: bool,
        dropout: float,
        attrs: Sequence[Attr],
        proj_size: int = 0,
    ) -> None:
        super().__init__()
        one_of(direction, ("forward", "bidirect", "bidirectional"), "direction")
        check_probability(dropout)
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}.")
        self._mode = mode
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.num_directions = 1 if direction == "forward" else 2
        self.time_major, self.dropout = time_major, dropout
        sides = {"cell": ""} if direction == "forward" else {"cell_fw": "", "cell_bw": "_reverse"}
        for depth in range(num_layers):
            level = Layer()
            self.append(level)
            for side, suffix in sides.items():
                cell = level.add_sublayer(
                    side, _Cell(mode, input_size, hidden_size, attrs, proj_size)
                )
                for name, attr in zip(_NAMES, attrs):
                    if attr is not False or name.startswith("weight"):
                        self.add_parameter(f"{name}_l{depth}{suffix}", getattr(cell, name))
            input_size = len(sides) * (proj_size or hidden_size)

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Tensor | None = None
    ) -> tuple[Any, Any]:
        """The last layer's outputs at each step, and every layer's final states.

        `inputs` is [batch, steps, input_size], with the first two swapped if `time_major`, or a
        Ragged, which gives a Ragged. A state is [num_layers * num_directions, batch, size].
        """
        initial = _as_tuple(initial_states)
        count = self.num_layers * self.num_directions
        for state in initial:
            if state.ndim != 3 or state.shape[0] != count:
                wanted = f"[{count}, batch, size]"
                raise ValueError(located(f"An initial state must be {wanted}, not {state.shape}."))
        finals: list[list[Tensor]] = []
        for level in self._sublayer_table.values():
            if finals:
                inputs = F.dropout(inputs, self.dropout, training=self.training)
            outputs: list[Any] = []
            for cell in level._sublayer_table.values():
                states = [state[len(finals)] for state in initial]
                output, *last = recur(
                    self._mode,
                    inputs,
                    sequence_length,
                    cell._weights(),
                    states,
                    len(outputs) == 1,
                    self.time_major,
                )
                outputs.append(output)
                finals.append(last)
            inputs = outputs[0] if len(outputs) == 1 else concat(outputs, -1)
        hidden = stack([last[0] for last in finals])
        if self._mode == "lstm":
            return inputs, (hidden, stack([last[1] for last in finals]))
        return inputs, hidden

    def flatten_parameters(self) -> None:
        """Nothing to do: XLA chooses how weights lie in memory."""

    def __repr__(self) -> str:
        sizes = f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}"
        return f"{type(self).__name__}({sizes}, num_directions={self.num_directions})"


class SimpleRNN(_Recurrent):
    """Elman's network: h = activation(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        mode = one_of(activation, ("tanh", "relu"), "activation")
        super().__init__(
            mode, input_size, hidden_size, num_layers, direction, time_major, dropout, attrs
        )


class LSTM(_Recurrent):
    """Long short-term memory, with states `(h, c)`. Gate order: input, forget, new, output."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        super().__init__(
            "lstm",
            input_size,
            hidden_size,
            num_layers,
            direction,
            time_major,
            dropout,
            attrs,
            proj_size,
        )


class GRU(_Recurrent):
    """Gated recurrent units. Gate order: reset, update, new."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        super().__init__(
            "gru", input_size, hidden_size, num_layers, direction, time_major, dropout, attrs
        )


def _as_tuple(states: Any) -> tuple[Tensor, ...]:
    if states is None:
        return ()
    return (states,) if isinstance(states, Tensor) else tuple(states)
