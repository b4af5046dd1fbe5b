"""Writes the API reference, and the snapshot of public names that the tests pin: `make api`."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import tracer
import tracer_ops
from tracer import jit
from tracer.core.tensor import Parameter
from tracer.ir.block import Block, Op, Value
from tracer.jit.history import Event, Explanation
from tracer.runtime.cost import Cost

ROOT = Path(__file__).resolve().parents[1]
REFERENCE, SNAPSHOT = ROOT / "docs" / "api.md", ROOT / "tests" / "public_api.txt"

# Users meet these as results, and never import them.
RETURNED = (Cost, Event, Explanation, Op, Parameter, Value)
# Only tracer makes these, so their constructors are not public.
MADE = (*RETURNED, tracer.Ragged, jit.Program, jit.StaticFunction, jit.TranslatedLayer)
MADE = tuple(kind for kind in MADE if kind is not Parameter)  # it is `nn.Parameter` too
INTERNAL = (Block.structure,)


class Entry(NamedTuple):
    section: str
    name: str
    item: Any


def modules(module: ModuleType, path: str) -> Iterator[tuple[str, ModuleType]]:
    yield path, module
    for name in sorted(module.__all__):
        if inspect.ismodule(item := getattr(module, name)):
            yield from modules(item, f"{path}.{name}")


def sections() -> dict[str, ModuleType]:
    return dict([*modules(tracer, "tracer"), *modules(tracer_ops, "tracer_ops")])


def entries() -> list[Entry]:
    found = [
        Entry(path, name, getattr(module, name))
        for path, module in sections().items()
        for name in sorted(module.__all__, key=lambda name: (name.lower(), name))
        if not inspect.ismodule(getattr(module, name))
    ]
    return found + [Entry("Results", kind.__name__, kind) for kind in RETURNED]


def is_ours(item: Any) -> bool:
    """Whether tracer defines this function or class. Anything else is listed as a constant."""
    return callable(item) and (getattr(item, "__module__", None) or "").startswith("tracer")


def members(kind: Any, public: set[int]) -> dict[str, Any]:
    """Methods and properties, without those that come from another public class."""
    if not inspect.isclass(kind):
        return {}
    inherited = {x for base in kind.__mro__[1:] if id(base) in public for x in base.__mro__}
    own = [base for base in kind.__mro__ if base not in inherited and is_ours(base)]
    names = sorted({name for base in own for name in vars(base) if not name.startswith("_")})
    found = {name: getattr(kind, name, None) for name in names}
    return {
        name: item
        for name, item in found.items()
        if (inspect.isroutine(item) or isinstance(item, property)) and item not in INTERNAL
    }


class _Shown(str):
    def __repr__(self) -> str:
        return str(self)


def signature(item: Any, is_method: bool = False) -> str:
    """Names, kinds and defaults, which callers depend on. Annotations are left to editors."""
    if not is_ours(item) or item in MADE:
        return ""
    if inspect.isclass(item) and issubclass(item, BaseException | enum.Enum):
        return ""
    parameters = []
    for parameter in list(inspect.signature(item).parameters.values())[is_method:]:
        default = parameter.default
        if default is not parameter.empty:
            text = re.sub(" at 0x[0-9a-f]+", "", repr(default))
            default = _Shown(getattr(default, "__name__", text))
        parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters))


def member_signature(kind: type, name: str) -> str:
    is_method = inspect.isfunction(inspect.getattr_static(kind, name))
    return name + signature(getattr(kind, name), is_method)


def fields(kind: Any) -> list[str]:
    found = dataclasses.fields(kind) if kind in RETURNED and dataclasses.is_dataclass(kind) else ()
    return [field.name for field in found]


def docstring(item: Any) -> str:
    return inspect.cleandoc(item.__doc__ or "") if is_ours(getattr(item, "fget", item)) else ""


def snapshot() -> str:
    found = entries()
    public = {id(entry.item) for entry in found}
    lines = []
    for section, name, item in found:
        bases = [base.__name__ for base in getattr(item, "__mro__", ())[1:] if id(base) in public]
        lines.append(f"{section}.{name}{signature(item)}" + "".join(f" < {x}" for x in bases))
        inside = [*fields(item), *[member_signature(item, key) for key in members(item, public)]]
        lines += [f"{section}.{name}.{member}" for member in inside]
    return "\n".join(lines) + "\n"


def reference() -> str:
    found = entries()
    public = {id(entry.item) for entry in found}
    homes: dict[int, str] = {}
    aliases_last = sorted(found, key=lambda x: x.name != getattr(x.item, "__name__", None))
    for section, name, item in aliases_last:
        homes.setdefault(id(item), f"{section}.{name}")
    intros = {path: docstring_of_module(module) for path, module in sections().items()}
    intros["Results"] = "Classes of what the functions above return."
    parts = [
        "# API reference",
        "`make api` writes this page from the docstrings. A `name` argument is there for Paddle's "
        "sake and changes no result.",
        " · ".join(f"[{path}](#{path.lower().replace('.', '')})" for path in intros),
    ]
    for path, intro in intros.items():
        parts += [f"## {path}", intro]
        own = [entry for entry in found if entry.section == path]
        if constants := [f"`{name}`" for _, name, item in own if not is_ours(item)]:
            parts.append(f"Constants and types: {', '.join(constants)}.")
        for _, name, item in own:
            if is_ours(item) and homes[id(item)] != f"{path}.{name}":
                parts += [f"### {name}", f"The same as `{homes[id(item)]}`."]
            elif is_ours(item):
                parts += [f"### {name}", f"`{path}.{name}{signature(item)}`" * (path != "Results")]
                parts += [docstring(item), *_member_lines(item, members(item, public), homes)]
    return "\n\n".join(filter(None, parts)) + "\n"


def docstring_of_module(module: ModuleType) -> str:
    return inspect.cleandoc(module.__doc__ or "").partition("\n\n")[0]


def _member_lines(kind: Any, found: dict[str, Any], homes: dict[int, str]) -> Iterator[str]:
    lines, functions, in_place = [], [], []
    for name, item in found.items():
        text = f"The same as `{homes[id(item)]}`." if id(item) in homes else docstring(item)
        if homes.get(id(item)) == f"tracer.{name}":
            functions.append(name)
        elif text == f"`{name[:-1]}`, in place.":
            in_place.append(name)
        elif text or name == "forward" or not is_override(kind, name):
            lines.append(f"- `{member_signature(kind, name)}` {' '.join(text.split())}".rstrip())
    yield "\n".join(lines)
    for title, names in [
        ("Fields", fields(kind)),
        ("These functions are methods too", functions),
        ("These write their result to the tensor", in_place),
    ]:
        if names:
            yield f"{title}: {', '.join(f'`{name}`' for name in names)}."


def is_override(kind: Any, name: str) -> bool:
    """Whether a base class has the member, and so says what it is for."""
    return any(hasattr(base, name) for base in kind.__mro__[1:])


if __name__ == "__main__":
    REFERENCE.write_text(reference(), encoding="utf-8")
    SNAPSHOT.write_text(snapshot(), encoding="utf-8")
