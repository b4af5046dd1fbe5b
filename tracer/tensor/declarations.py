"""Declares a public name once, where its function is defined.

`tracer.<name>`, its entry in `__all__`, its methods and its in-place form all follow from the
declaration. `make api` then writes the stubs that show them to editors and type checkers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.tensor.inplace import in_place_form

F = TypeVar("F", bound=Callable[..., Any])
Owner: TypeAlias = type[Tensor] | type[Ragged]
InPlace: TypeAlias = bool | Literal["retypes"]

FUNCTIONS: dict[str, Callable[..., Any]] = {}  # what `tracer` and `tracer.tensor` export


def public(
    *owners: Owner,
    name: str | None = None,
    aliases: Sequence[str] = (),
    method_aliases: Sequence[str] = (),
    in_place: InPlace = False,
) -> Callable[[F], F]:
    """Export a function as `tracer.<name>`, and make it a `method` of each of `owners`.

    `aliases` are other names for both the function and the method.
    """
    as_method = method(*owners, name=name, aliases=[*aliases, *method_aliases], in_place=in_place)

    def declare(function: F) -> F:
        for spelling in (name or function.__name__, *aliases):
            if spelling in FUNCTIONS:
                raise ValueError(f"tracer.{spelling} is declared twice.")
            FUNCTIONS[spelling] = function
        return as_method(function)

    return declare


def method(
    *owners: Owner, name: str | None = None, aliases: Sequence[str] = (), in_place: InPlace = False
) -> Callable[[F], F]:
    """Make a function a method of each of `owners`, by default under its own name.

    `in_place` adds `Tensor.<name>_`, which keeps the tensor's shape and float dtype unless it is
    "retypes". A Ragged never changes, so it has no such form.
    """

    def declare(function: F) -> F:
        spellings = (name or function.__name__, *aliases)
        for owner in owners:
            _install(owner, spellings, function)
        if in_place:
            form = in_place_form(function, retypes=in_place == "retypes")
            _install(Tensor, [f"{spelling}_" for spelling in spellings], form)
        return function

    return declare


def tensor_property(name: str, setter: Callable[..., None] | None = None) -> Callable[[F], F]:
    """Make a function the getter of the property `Tensor.<name>`."""

    def declare(getter: F) -> F:
        _install(Tensor, [name], property(getter, setter))
        return getter

    return declare


def _install(owner: Owner, names: Sequence[str], member: object) -> None:
    for name in names:
        if name in vars(owner):
            raise ValueError(f"{owner.__name__}.{name} is declared twice.")
        setattr(owner, name, member)
