"""Layers that hold other layers or parameters."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self, TypeAlias

from tracer.core.tensor import Parameter
from tracer.nn.layer import Layer


class _LayerSequence(Layer):
    """Sublayers in order, with a list's methods."""

    def __len__(self) -> int:
        return len(self._sublayer_table)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sublayer_table.values())

    def __getitem__(self, index: int | str | slice) -> Any:
        if isinstance(index, str):
            return self._sublayer_table[index]
        found = list(self._sublayer_table.values())[index]
        return self._from_layers(found) if isinstance(found, list) else found

    def __setitem__(self, index: int | str, layer: Layer) -> None:
        self.add_sublayer(
            index if isinstance(index, str) else list(self._sublayer_table)[index], layer
        )

    def append(self, sublayer: Layer) -> Self:
        """Add a layer at the end."""
        number = len(self._sublayer_table)
        while str(number) in self._sublayer_table:
            number += 1
        self.add_sublayer(str(number), sublayer)
        return self

    def extend(self, sublayers: Iterable[Layer]) -> Self:
        """Add several layers at the end."""
        for layer in list(sublayers):
            self.append(layer)
        return self

    def insert(self, index: int, sublayer: Layer) -> Self:
        """Add a layer before position `index`, and number all layers anew."""
        if not isinstance(sublayer, Layer):
            raise TypeError(f"{type(self).__name__} holds layers, not {type(sublayer).__name__}.")
        if not -len(self) <= index <= len(self):
            raise IndexError(f"Cannot insert at {index} among {len(self)} layers.")
        layers = list(self)
        layers.insert(index, sublayer)
        self._renumber(layers)
        return self

    def _renumber(self, layers: list[Layer]) -> None:
        for name in list(self._sublayer_table):
            self._remove_member(name)
        self.extend(layers)

    def _from_layers(self, layers: list[Layer]) -> Layer:
        raise NotImplementedError


class Sequential(_LayerSequence):
    """Calls its layers one after another. Takes layers, (name, layer) pairs or one mapping."""

    def __init__(self, *layers: Layer | tuple[str, Layer] | Mapping[str, Layer]) -> None:
        super().__init__()
        items: Iterable[Any] = layers
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            items = layers[0].items()
        for number, item in enumerate(items):
            if not isinstance(item, (list, tuple)):
                self.add_sublayer(str(number), item)
            elif len(item) == 2 and isinstance(item[0], str):
                self.add_sublayer(item[0], item[1])
            else:
                raise TypeError("Sequential takes layers one by one: write Sequential(*layers).")

    def forward(self, input: Any) -> Any:
        for layer in self._sublayer_table.values():
            input = layer(input)
        return input

    def __delitem__(self, index: int | str) -> None:
        del self._sub_layers[index if isinstance(index, str) else list(self._sublayer_table)[index]]

    def _from_layers(self, layers: list[Layer]) -> Layer:
        return Sequential(*layers)


class LayerList(_LayerSequence):
    """A list of layers whose parameters belong to the layer that holds the list."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        if sublayers is not None:
            self.extend(sublayers)

    def __delitem__(self, index: int | slice) -> None:
        layers = list(self)
        del layers[index]
        self._renumber(layers)

    def _from_layers(self, layers: list[Layer]) -> Layer:
        return LayerList(layers)


class LayerDict(Layer):
    """An ordered dict of layers whose parameters belong to the layer that holds the dict."""

    def __init__(
        self, sublayers: LayerDict | Mapping[str, Layer] | Iterable[tuple[str, Layer]] | None = None
    ) -> None:
        super().__init__()
        if sublayers is not None:
            self.update(sublayers)

    def __getitem__(self, key: str) -> Any:
        return self._sublayer_table[key]

    def __setitem__(self, key: str, sublayer: Layer) -> None:
        self.add_sublayer(key, sublayer)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __len__(self) -> int:
        return len(self._sublayer_table)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sublayer_table)

    def __contains__(self, key: str) -> bool:
        return key in self._sublayer_table

    def keys(self) -> KeysView[str]:
        return self._sublayer_table.keys()

    def values(self) -> ValuesView[Any]:
        return self._sublayer_table.values()

    def items(self) -> ItemsView[str, Any]:
        return self._sublayer_table.items()

    def pop(self, key: str) -> Any:
        """Remove a layer and return it."""
        layer = self._sublayer_table[key]
        self._remove_member(key)
        return layer

    def clear(self) -> None:
        for key in list(self._sublayer_table):
            self.pop(key)

    def update(
        self, sublayers: LayerDict | Mapping[str, Layer] | Iterable[tuple[str, Layer]]
    ) -> None:
        """Add or replace layers, from a mapping or from (name, layer) pairs."""
        pairs = sublayers.items() if isinstance(sublayers, LayerDict | Mapping) else sublayers
        for key, layer in pairs:
            self.add_sublayer(key, layer)


class ParameterList(Layer):
    """A list of parameters that belong to the layer that holds the list."""

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        for parameter in () if parameters is None else parameters:
            self.append(parameter)

    def __getitem__(self, index: int) -> Any:
        return list(self._parameter_table.values())[index]

    def __setitem__(self, index: int, parameter: Parameter) -> None:
        self.add_parameter(list(self._parameter_table)[index], parameter)

    def __len__(self) -> int:
        return len(self._parameter_table)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parameter_table.values())

    def append(self, parameter: Parameter) -> Self:
        """Add a parameter at the end."""
        self.add_parameter(str(len(self._parameter_table)), parameter)
        return self


class ParameterDict(Layer):
    """An ordered dict of parameters that belong to the layer that holds the dict."""

    def __init__(self, parameters: _NamedParameters | None = None) -> None:
        super().__init__()
        if parameters is not None:
            self.update(parameters)

    def __getitem__(self, key: str) -> Any:
        return self._parameter_table[key]

    def __setitem__(self, key: str, parameter: Parameter) -> None:
        self.add_parameter(key, parameter)

    def __len__(self) -> int:
        return len(self._parameter_table)

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameter_table)

    def __contains__(self, key: str) -> bool:
        return key in self._parameter_table

    def keys(self) -> KeysView[str]:
        return self._parameter_table.keys()

    def values(self) -> ValuesView[Any]:
        return self._parameter_table.values()

    def items(self) -> ItemsView[str, Any]:
        return self._parameter_table.items()

    def update(self, parameters: _NamedParameters) -> None:
        """Add or replace parameters, from a mapping or from (name, parameter) pairs."""
        for key, parameter in dict(parameters).items():
            self.add_parameter(key, parameter)


_NamedParameters: TypeAlias = (
    ParameterDict | Mapping[str, Parameter] | Iterable[tuple[str, Parameter]]
)
