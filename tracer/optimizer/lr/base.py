"""What all schedules share: stepping, checking arguments, and state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class LRScheduler:
    """The base of the schedules. A subclass defines `get_lr` from `base_lr` and `last_epoch`."""

    _changing: tuple[str, ...] = ("last_lr", "last_epoch")

    def __init__(
        self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._start(learning_rate, last_epoch, verbose)
        self.step()

    def _start(self, learning_rate: float, last_epoch: int, verbose: bool) -> None:
        if not isinstance(learning_rate, (int, float)):
            found = type(learning_rate).__name__
            raise TypeError(f"{type(self).__name__}: learning_rate must be a number, not {found}.")
        self._require(learning_rate >= 0, "learning_rate", learning_rate, "0 or more")
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch = last_epoch
        self.verbose = verbose

    def _require(self, ok: bool, name: str, value: Any, wanted: str) -> None:
        if not ok:
            raise ValueError(f"{type(self).__name__}: {name} must be {wanted}, not {value!r}.")

    def _count(self, name: str, value: int) -> int:
        self._require(value > 0 and value == int(value), name, value, "a positive whole number")
        return int(value)

    def _report(self) -> None:
        if self.verbose:
            print(f"Epoch {self.last_epoch}: {type(self).__name__} rate is now {self.last_lr}.")

    def __call__(self) -> float:
        """The current learning rate."""
        return self.last_lr

    def get_lr(self) -> float:
        """The learning rate at `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr().")

    def step(self, epoch: int | None = None) -> None:
        """Move to the next epoch, or to `epoch`."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = self.get_lr()
        self._report()

    def state_keys(self) -> None:
        """Set `keys`, the attributes that `state_dict` holds. Override it to add more."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule has got to, as plain values."""
        self.state_keys()
        return {key: getattr(self, key) for key in self.keys}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to a state from `state_dict`. If a key is missing, nothing changes."""
        missing = [key for key in self.state_dict() if key not in state_dict]
        if missing:
            raise ValueError(f"The state lacks {missing}: it is not from a {type(self).__name__}.")
        for key in self.keys:
            setattr(self, key, state_dict[key])

    set_dict = set_state_dict
