"""Finds the syntax tree of a function, and proves that it is the code that is running.

`inspect.getsource` returns edited files, confuses lambdas on one line and skips wrappers. Here the
text is compiled again and must give an equal code object.
"""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import linecache
import warnings
from collections.abc import Iterator
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any

from tracer.jit.frontend.ipython import likely_sources

FunctionNode = ast.FunctionDef | ast.Lambda


def definition_of(function: FunctionType) -> FunctionNode | None:
    """The `def` or `lambda` that `function.__code__` was compiled from, if it can be found."""
    code = function.__code__
    path, flags = code.co_filename, code.co_flags & __future__.annotations.compiler_flag
    if path.startswith("<frozen "):
        path = function.__globals__.get("__file__", path)
    for stale in (True, False):
        if not stale:
            linecache.checkcache(path)
        text = "".join(linecache.getlines(path, function.__globals__))
        found = _parsed(text, flags).find(code)
        if found is not None:
            return found
    for guess, original in likely_sources(code, _parsed(text, flags).body):
        found = _parsed(guess, flags).find(code)
        if found is not None:
            return found if original is None else _relocated(found, original)
    return None


def _relocated(found: FunctionNode, original: FunctionNode) -> FunctionNode:
    """`found`, which was parsed from a copy of `original`, with the lines of the user's file."""
    same = (node for node in ast.walk(original) if ast.dump(node) == ast.dump(found))
    moved = copy.deepcopy(found)
    for node, model in zip(ast.walk(moved), ast.walk(next(same, found))):
        ast.copy_location(node, model)
    return moved


@functools.lru_cache(maxsize=128)
def _parsed(text: str, flags: int) -> _File:
    return _File(text, flags)


class _File:
    def __init__(self, text: str, flags: int) -> None:
        self.flags = flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.found: dict[CodeType, FunctionNode | None] = {}
        self.text = text
        self.body: list[ast.stmt] = getattr(self._compile(text, ast.PyCF_ONLY_AST), "body", [])

    def _compile(self, source: Any, flags: int = 0) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the user saw them when the file was first compiled
            try:
                return compile(source, "<tracer>", "exec", self.flags | flags, dont_inherit=True)
            except (SyntaxError, ValueError):
                return None

    @cached_property
    def _whole(self) -> set[CodeType]:
        return set(_nested(self._compile(self.text)))

    def find(self, code: CodeType) -> FunctionNode | None:
        if code not in self.found:
            self.found[code] = self._search(code)
        return self.found[code]

    def _search(self, code: CodeType) -> FunctionNode | None:
        matches = [(*found, top) for top in self.body for found in _definitions(top, code, None)]
        if len(matches) > 1:  # lambdas on one line
            matches = _innermost_around(code, matches)
        for node, owner, statement in matches:
            # A notebook compiles a cell one statement at a time, which can give other bytecode.
            if code in self._whole or code in self._alone(statement):
                return node if owner is None else _mangled(node, owner)
        return None

    def _alone(self, statement: ast.stmt) -> set[CodeType]:
        return set(_nested(self._compile(ast.Module([statement], []))))


def _nested(code: object) -> Iterator[CodeType]:
    if isinstance(code, CodeType):
        yield code
        for constant in code.co_consts:
            yield from _nested(constant)


def _first_line(node: Any) -> int:
    return int(min([node.lineno, *[item.lineno for item in getattr(node, "decorator_list", ())]]))


def _definitions(
    node: Any, code: CodeType, owner: str | None
) -> Iterator[tuple[FunctionNode, str | None]]:
    """The definitions with the name and first line of `code`, each with the class that it is in."""
    line = code.co_firstlineno
    if hasattr(node, "lineno") and not _first_line(node) <= line <= node.end_lineno:
        return
    if isinstance(node, FunctionNode) and _first_line(node) == line:
        if getattr(node, "name", "<lambda>") == code.co_name:
            yield node, owner
    for child in ast.iter_child_nodes(node):
        yield from _definitions(child, code, node.name if type(node) is ast.ClassDef else owner)


def _innermost_around(code: CodeType, matches: list[Any]) -> list[Any]:
    spans = [
        ((line, start), (end_line, end))
        for line, end_line, start, end in code.co_positions()
        if start is not None and (line, start) != (end_line, end)
    ]

    def holds(node: Any) -> bool:
        first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        return bool(spans) and all(first <= start and end <= last for start, end in spans)

    return [match for match in matches if holds(match[0].body)][-1:]


def _mangled(function: FunctionNode, owner: str) -> FunctionNode:
    """Spell `__private` names as the compiler does inside class `owner`. Doing it twice is safe."""
    prefix = "_" + owner.lstrip("_")

    def spelled(name: Any) -> Any:
        private = isinstance(name, str) and name.startswith("__") and not name.endswith("__")
        return prefix + name if private and prefix != "_" else name

    for node in ast.walk(function):
        if isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [spelled(name) for name in node.names]
        elif not isinstance(node, ast.keyword | ast.Constant):
            for field in ("id", "attr", "arg", "name"):
                if hasattr(node, field):
                    setattr(node, field, spelled(getattr(node, field)))
    return function
