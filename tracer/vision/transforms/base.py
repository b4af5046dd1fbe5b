"""What a transform is, and a chain of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tracer.core.errors import located

Keys: TypeAlias = Sequence[str] | None


class BaseTransform:
    """Transforms a picture, or a tuple whose items `keys` name, such as ("image", "boxes").

    A subclass defines `_apply_image`, and `_apply_<key>` for each other key. What its
    `_get_params(inputs)` returns is `self.params` during the call, so all items can share one
    random draw. Items beyond `keys` pass through.
    """

    def __init__(self, keys: Keys = None) -> None:
        self.keys = ("image",) if keys is None else keys
        self.params: Any = None
        if isinstance(self.keys, str) or not isinstance(self.keys, Sequence):
            raise ValueError(located(f"keys must be a list, such as ['image'], not {keys!r}."))
        for key in self.keys:
            if not hasattr(self, f"_apply_{key}"):
                message = f"{type(self).__name__} cannot take {key!r}: it has no _apply_{key}."
                raise NotImplementedError(located(message))

    def __call__(self, inputs: Any) -> Any:
        items = inputs if isinstance(inputs, tuple) else (inputs,)
        self.params = self._get_params(items)
        done = [getattr(self, "_apply_" + key)(item) for key, item in zip(self.keys, items)]
        return done[0] if len(done) == len(items) == 1 else (*done, *items[len(done) :])

    def _get_params(self, inputs: tuple[Any, ...]) -> Any:
        return None

    def _apply_image(self, image: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _apply_image.")


class Compose:
    """Calls `transforms` one after another."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data

    def __repr__(self) -> str:
        return f"Compose([{', '.join(type(each).__name__ for each in self.transforms)}])"
