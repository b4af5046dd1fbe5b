"""Writes the stubs that show declared names and methods to editors and mypy: `make api`.

The stub of Tensor or Ragged is its module without the bodies of functions, followed by the members
that `tracer.tensor` adds to the class.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tracer import Ragged, Tensor
from tracer.tensor import operators
from tracer.tensor.declarations import FUNCTIONS

PACKAGE = Path(__file__).resolve().parents[1] / "tracer"
HEADER = "# Written by `make api`. Do not edit.\n"


class Signatures(ast.NodeTransformer):
    """Drops the body of each function, but for its docstring."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        node.body = node.body[:1] if ast.get_docstring(node) else [ast.Expr(ast.Constant(...))]
        return node


class Unshadowed(ast.NodeTransformer):
    """Writes `builtins.int` in a class that has a method called `int`."""

    def __init__(self, kind: type) -> None:
        self.shadowed = vars(kind).keys() & vars(builtins).keys()

    def visit_Name(self, node: ast.Name) -> ast.Name:
        is_shadowed = node.id in self.shadowed and isinstance(node.ctx, ast.Load)
        return ast.Name(f"builtins.{node.id}") if is_shadowed else node


def import_of(name: str, function: Callable[..., Any]) -> str:
    """The statement that imports a name which is used in the annotations of `function`."""
    tree = ast.parse(inspect.getsource(sys.modules[function.__module__]))
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if (alias.asname or alias.name) == name:
                origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
                return f"{origin}import {ast.unparse(alias)}"
    return f"from {function.__module__} import {name}"


class Members:
    """Writes the members that were added to `kind`, and notes the imports that they need."""

    def __init__(self, kind: type) -> None:
        self.kind = kind
        self.imports = {"import builtins", "from typing import Any"}

    def lines(self, name: str, member: Any) -> Iterator[str]:
        if name in operators.BINARY:
            # Python's `==` gives a bool, and ours compares element by element.
            result = "Any" if name in ("__eq__", "__ne__") else self.kind.__name__
            yield f"def {name}(self, other: Any, /) -> {result}: ..."
        elif name in operators.UNARY:
            yield f"def {name}(self) -> {self.kind.__name__}: ..."
        elif isinstance(member, property):
            yield f"@property\n{self.method(name, member.fget)}"
            if member.fset is not None:
                yield f"@{name}.setter\n{self.method(name, member.fset)}"
        else:
            yield self.method(name, member)

    def method(self, name: str, function: Any) -> str:
        signature = inspect.signature(function)
        first, *others = signature.parameters.values()
        parameters = [inspect.Parameter("self", first.kind)]
        for each in others:
            annotation = self.annotation(each.annotation, function, "Tensor | Ragged")
            parameters.append(each.replace(annotation=annotation))
        # A reduction of a Ragged gives a Tensor or a Ragged, depending on its axis.
        result = "Any" if "keepdim" in signature.parameters else "Ragged"
        result = self.annotation(signature.return_annotation, function, result)
        head = signature.replace(parameters=parameters, return_annotation=result)
        doc = inspect.getdoc(function)
        body = f'"""{doc}"""' if doc else "..."
        return f"def {name}{head}:\n{textwrap.indent(body, ' ' * 8)}"

    def annotation(self, text: str, function: Callable[..., Any], for_ragged: str) -> Code:
        """`text`, with `for_ragged` in place of Tensor in a method of Ragged."""
        names = {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}
        for name in names - vars(builtins).keys() - {"Tensor", "Ragged"}:
            self.imports.add(import_of(name, inspect.unwrap(function)))
        return Code(re.sub(r"\bTensor\b", for_ragged, text) if self.kind is Ragged else text)


class Code(str):
    """An annotation that a signature shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def class_stub(kind: type) -> str:
    tree = Signatures().visit(ast.parse(inspect.getsource(sys.modules[kind.__module__])))
    (definition,) = [x for x in tree.body if getattr(x, "name", None) == kind.__name__]
    written = {x.name for x in definition.body if isinstance(x, ast.FunctionDef)}
    written |= {x.targets[0].id for x in definition.body if isinstance(x, ast.Assign)}
    members = Members(kind)
    for name, member in sorted(vars(kind).items()):
        is_private = name.startswith("_") and not name.endswith("__")
        if (inspect.isfunction(member) or isinstance(member, property)) and not is_private:
            if name not in written:
                definition.body += ast.parse("\n".join(members.lines(name, member))).body
    Unshadowed(kind).visit(definition)
    at = 1 + max(i for i, x in enumerate(tree.body) if isinstance(x, ast.Import | ast.ImportFrom))
    tree.body[at:at] = ast.parse("\n".join(sorted(members.imports))).body
    return f"{HEADER}{ast.unparse(tree)}\n"


def functions_stub() -> str:
    topics = [x for name, x in sorted(sys.modules.items()) if name.startswith("tracer.tensor.")]
    topics = [x for x in topics if hasattr(x, "__file__")]  # not Paddle's second paths
    lines = []
    for name, function in sorted(FUNCTIONS.items()):
        # Where it is defined, or else where a factory's result is given a name.
        module, key = next(
            (module, key)
            for module in (sys.modules[function.__module__], *topics)
            for key, item in vars(module).items()
            if item is function
        )
        lines.append(f"from {module.__name__} import {key} as {name}\n")
    exported = "".join(f'    "{name}",\n' for name in sorted(FUNCTIONS))
    return f"{HEADER}{''.join(lines)}\n__all__ = [\n{exported}]\n"


def stubs() -> dict[Path, str]:
    return {
        PACKAGE / "core" / "tensor.pyi": class_stub(Tensor),
        PACKAGE / "ragged" / "ragged.pyi": class_stub(Ragged),
        PACKAGE / "tensor" / "__init__.pyi": functions_stub(),
    }


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
