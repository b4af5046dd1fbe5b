"""What `to_static` has to know about IPython, which compiles some code from text that it drops."""

from __future__ import annotations

import ast
import contextlib
import importlib
import sys
import textwrap
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

from tracer.ir.block import FILE_TITLES


def _shell() -> Any:
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def _cell_title(file: str) -> str | None:
    """A notebook's cell is compiled under the name of a temporary file, which tells nothing."""
    shell = _shell()
    cell = shell and shell.compile.format_code_name(file)
    return cell[1] if cell else None


FILE_TITLES.append(_cell_title)


def likely_sources(
    code: CodeType, body: Sequence[ast.stmt]
) -> Iterator[tuple[str, ast.FunctionDef | None]]:
    """Texts that IPython may have compiled `code` from. They are guesses, for the caller to prove.

    `body` is the file that `code` names. A text that was made from a `def` in it comes with that.
    """
    shell = _shell()
    if shell is None:
        return
    if code.co_filename == "<timed exec>":
        for cell in reversed(shell.history_manager.input_hist_raw):
            magic, _, rest = cell.strip().partition("\n")
            if magic.startswith("%%time"):
                yield shell.transform_cell(rest), None
    for node, is_method in _definitions(body, False):
        if node.name in code.co_qualname.split("."):  # %autoreload patches one `def` at a time
            text = ast.unparse(node)
            if is_method:
                text = "class __autoreload_class__:\n" + textwrap.indent(text, "    ")
            yield text, node


def _definitions(
    body: Sequence[ast.stmt], in_class: bool
) -> Iterator[tuple[ast.FunctionDef, bool]]:
    for node in body:
        if isinstance(node, ast.FunctionDef):
            yield node, in_class
        else:
            inner = [*getattr(node, "body", ()), *getattr(node, "orelse", ())]
            yield from _definitions(inner, in_class or isinstance(node, ast.ClassDef))


def let_autoreload_update(wrapper: type) -> None:
    """Have `%autoreload` patch the function inside a `wrapper`, as it would a bare function."""
    if _shell() is not None:
        with contextlib.suppress(ImportError, AttributeError):  # its rules are not a stable API
            autoreload = importlib.import_module("IPython.extensions.autoreload")
            autoreload.UPDATE_RULES.append(
                (
                    lambda old, new: type(old) is type(new) is wrapper,
                    lambda old, new: autoreload.update_generic(old.__wrapped__, new.__wrapped__),
                )
            )
