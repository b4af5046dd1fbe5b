"""What a program meets where it asks for a part of Paddle that tracer does not offer.

Libraries import far more than one model uses. So such a part can be imported, subclassed, and
named in `isinstance` and in annotations. Using it raises.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from tracer.compat.advice import advice_for
from tracer.core.errors import located
from tracer.core.modes import traceable


def refusal(path: str) -> NotImplementedError:
    name = "paddle" + path.removeprefix("tracer")
    return NotImplementedError(located(f"{name} is not supported by tracer. {advice_for(path)}"))


class Unsupported(ModuleType):
    """Stands for a module, a class or a function, and so does each of its public attributes.

    It is false, like the None that libraries put in place of what they could not import.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name, "A part of Paddle that tracer does not offer.")
        self.__path__ = []
        self.__all__: list[str] = []
        self.__spec__ = ModuleSpec(name, FINDER, is_package=True)

    def __getattr__(self, name: str) -> Any:
        # Programs probe private names for state, and NumPy would take a `dtype` for a real one.
        if name.startswith("_") or name == "dtype":
            raise no_attribute(self, name)
        return vars(self).setdefault(name, Unsupported(f"{self.__name__}.{name}"))

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise refusal(self.__name__)

    __call__ = __getitem__ = __iter__ = __enter__ = __exit__ = __index__ = _refuse

    def __bool__(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | float | str | np.dtype):  # it is taken for a constant
            self._refuse()
        return self is other

    __hash__ = ModuleType.__hash__

    def __instancecheck__(self, instance: object) -> bool:
        return False

    __subclasscheck__ = __instancecheck__

    def __or__(self, other: object) -> object:
        return other

    __ror__ = __or__

    def __mro_entries__(self, bases: tuple[object, ...]) -> tuple[type]:
        return (type(self.__name__.rpartition(".")[2], (), {"__new__": self._refuse}),)

    def __repr__(self) -> str:
        return f"<{self.__name__}, which is not supported>"


class _Finder(MetaPathFinder, Loader):
    """Imports any path below an unsupported part, or below one of `partly_supported`."""

    def __init__(self) -> None:
        self.partly_supported: set[str] = set()

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent = fullname.rpartition(".")[0]
        is_open = type(sys.modules.get(parent)) is Unsupported or parent in self.partly_supported
        return ModuleSpec(fullname, self, is_package=True) if is_open else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        parent, _, name = spec.name.rpartition(".")
        known = vars(sys.modules[parent]).get(name)
        return known if type(known) is Unsupported else Unsupported(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """There is no code to run."""


FINDER = _Finder()


def no_attribute(module: ModuleType, name: str) -> AttributeError:
    message = f"module {module.__name__!r} has no attribute {name!r}."
    if not name.startswith("__"):
        advice = advice_for(f"{module.__name__}.{name}")
        message += f" If Paddle has it, it is not supported by tracer. {advice}"
    return AttributeError(message, name=name, obj=module)  # so that Python suggests a near name


def missing_name_hook(module: ModuleType, home: ModuleType | None) -> Callable[[str], Any]:
    """A `__getattr__` for `module`, which may offer the public names of `home` too."""

    @traceable
    def __getattr__(name: str) -> Any:
        if home is not None and name in home.__all__:
            return getattr(home, name)
        if module.__name__ in FINDER.partly_supported and not name.startswith("_"):
            return vars(module).setdefault(name, Unsupported(f"{module.__name__}.{name}"))
        raise no_attribute(module, name)

    return __getattr__


class MissingMethod:
    """One that Paddle's class has. A `__getattr__` instead would slow down every other lookup."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> NoReturn:
        name = f"{owner.__name__}.{self._name}"
        raise AttributeError(f"{name} is not supported by tracer. {advice_for(name)}")
