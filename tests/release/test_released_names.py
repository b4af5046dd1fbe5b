"""Every call that version 0.1 accepted still means the same.

`public_api_v0.1.txt` is frozen: no tool writes it. Names and optional arguments may be added.
"""

import ast
import functools
import inspect
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import tracer
import tracer_ops

TESTS = Path(__file__).parents[1]
RELEASED = (TESTS / "fixtures" / "public_api_v0.1.txt").read_text(encoding="utf-8").splitlines()

api = SimpleNamespace(**runpy.run_path(str(TESTS.parent / "docs" / "generate_api.py")))
ROOTS = SimpleNamespace(
    tracer=tracer,
    tracer_ops=tracer_ops,
    Results=SimpleNamespace(**{kind.__name__: kind for kind in api.RETURNED}),
)


def parameters(signature):
    """The positional names, the keyword names, the defaults, and which of * and ** it takes."""
    found = ast.parse(f"def f{signature}: ...").body[0].args
    positional = [x.arg for x in found.posonlyargs + found.args]
    pairs = [
        *zip(reversed(positional), reversed(found.defaults)),
        *zip([x.arg for x in found.kwonlyargs], found.kw_defaults),
    ]
    return SimpleNamespace(
        positional=positional,
        keywords={x.arg for x in found.args + found.kwonlyargs},
        defaults={name: ast.unparse(default) for name, default in pairs if default},
        stars={star for star, taken in (("*", found.vararg), ("**", found.kwarg)) if taken},
    )


def accepts_every_call(released, current):
    old, new = parameters(released), parameters(current)
    added = {*new.positional, *new.keywords} - {*old.positional, *old.keywords}
    # A positional argument added before *args would take the first of them.
    prefix = new.positional if "*" in old.stars else new.positional[: len(old.positional)]
    return (
        prefix == old.positional
        and old.keywords <= new.keywords
        and old.stars <= new.stars
        and old.defaults.items() <= new.defaults.items()
        and added <= new.defaults.keys()
    )


def still_holds(line):
    path, signature, bases = re.fullmatch(r"([\w.]+)(\(.*\))?((?: < \w+)*)", line).groups()
    *parents, name = path.split(".")
    owner = functools.reduce(lambda item, key: getattr(item, key, None), parents, ROOTS)
    if not hasattr(owner, name):
        return name in api.fields(owner)
    item = getattr(owner, name)
    if not set(bases.split(" < ")[1:]) <= {base.__name__ for base in getattr(item, "__mro__", ())}:
        return False
    if signature is None:
        return True
    is_method = inspect.isclass(owner) and inspect.isfunction(inspect.getattr_static(owner, name))
    return accepts_every_call(signature, api.signature(item, is_method) or "()")


def test_every_released_name_and_signature_still_holds():
    assert len(RELEASED) > 1000
    assert [line for line in RELEASED if not still_holds(line)] == []


@pytest.mark.parametrize(
    "line",
    [
        "tracer.no_such_name",
        "tracer.no_such_module.abs",
        "tracer.Tensor.no_such_method()",
        "tracer.Tensor.abs(other=None)",
        "tracer.nn.Linear < Optimizer",
    ],
)
def test_a_name_that_is_gone_or_changed_is_noticed(line):
    assert not still_holds(line)


@pytest.mark.parametrize(
    ("released", "current", "accepted"),
    [
        ("(x, a=1)", "(x, a=1, b=2, *, c=3)", True),
        ("(x, *, a=1)", "(x=None, a=1)", True),
        ("(x, a=1)", "(x, b=2, a=1)", False),
        ("(x, a=1)", "(x, a=2)", False),
        ("(x, a=1)", "(x, a)", False),
        ("(x, a=1)", "(x, *, a=1)", False),
        ("(x, a=1)", "(y, a=1)", False),
        ("(x, a=1)", "(x, /, a=1)", False),
        ("(x)", "(x, *, a)", False),
        ("(x, *rest)", "(x, a=1, *rest)", False),
        ("(x, **options)", "(x)", False),
    ],
)
def test_a_signature_may_only_gain_optional_arguments(released, current, accepted):
    assert accepts_every_call(released, current) == accepted
