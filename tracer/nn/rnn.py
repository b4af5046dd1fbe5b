"""Stacked recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.nn import functional as F
from tracer.nn.cells import RNN, WEIGHT_NAMES, BiRNN, GRUCell, LSTMCell, SimpleRNNCell, as_tuple
from tracer.nn.cells import (
    _Cell as _Cell,  # version 0.1 pickled the cells of a layer under this name
)
from tracer.nn.containers import LayerList
from tracer.nn.functional.arguments import one_of
from tracer.nn.functional.common import check_probability
from tracer.nn.functional.recurrent import recur
from tracer.nn.parameter import Attr
from tracer.tensor.manipulation import concat, stack


def _new_cell(mode: str, inputs: int, hidden: int, attrs: Sequence[Any], proj_size: int) -> _Cell:
    if mode == "lstm":
        return LSTMCell(inputs, hidden, attrs[0], attrs[1], attrs[2], attrs[3], proj_size)
    return (
        GRUCell(inputs, hidden, *attrs)
        if mode == "gru"
        else SimpleRNNCell(inputs, hidden, mode, *attrs)
    )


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
        self.mode = mode.upper() if mode in ("lstm", "gru") else f"RNN_{mode.upper()}"
        self.proj_size, self.state_components = proj_size, 2 if mode == "lstm" else 1
        sides = ("", "_reverse")[: self.num_directions]
        for depth in range(num_layers):
            cells = [_new_cell(mode, input_size, hidden_size, attrs, proj_size) for _ in sides]
            if direction == "forward":
                self.append(RNN(cells[0], False, time_major))
            else:
                self.append(BiRNN(cells[0], cells[1], time_major))
            for cell, suffix in zip(cells, sides):
                for name, attr in zip(WEIGHT_NAMES, attrs):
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
        initial = as_tuple(initial_states)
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
        self.activation = activation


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
