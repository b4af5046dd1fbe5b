"""Makes `import paddle` give tracer, in other people's modules too."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


class _Alias(MetaPathFinder, Loader):
    """Imports `paddle.x` by importing `tracer.x`, so that no module ever runs twice."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith("paddle."):
            return None
        own = _own_name(fullname)
        found = own in sys.modules or importlib.util.find_spec(own) is not None
        return ModuleSpec(fullname, self) if found else None

    def exec_module(self, module: ModuleType) -> None:
        # The import system returns what it then finds in `sys.modules`, and leaves that untouched.
        sys.modules[module.__name__] = importlib.import_module(_own_name(module.__name__))


def _own_name(name: str) -> str:
    return "tracer" + name.removeprefix("paddle")


_FINDER = _Alias()
_INHERITED = os.path.join(os.path.dirname(__file__), "inherited")


def alias_paddle() -> None:
    """From now on `paddle.x.y` is the very module `tracer.x.y`, wherever it is imported.

    Call it before anything imports Paddle. `python -m tracer script.py` does so for a script.
    Children that `multiprocessing` starts have the alias too.
    """
    if sys.modules.get("paddle") not in (None, sys.modules["tracer"]):
        raise RuntimeError(
            "alias_paddle: the real Paddle is already imported, and one process cannot have both "
            "under one name. Call tracer.alias_paddle() before anything imports paddle, or run "
            "the program with `python -m tracer script.py`."
        )
    if sys.version_info < (3, 12):
        # Paddle imports it, and PaddleNLP counts on that: it cannot be imported after pip.
        with contextlib.suppress(ImportError, AssertionError):
            importlib.import_module("setuptools")
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "tracer":
            sys.modules["paddle" + name.removeprefix("tracer")] = module
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    if _INHERITED not in sys.path:
        sys.path.insert(1, _INHERITED)
