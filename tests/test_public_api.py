"""The public names and signatures are pinned, and the reference follows the docstrings."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import tracer
from tracer.tensor.declarations import method, public

DOCS = Path(__file__).parents[1] / "docs"
api = SimpleNamespace(**runpy.run_path(str(DOCS / "generate_api.py")))


def test_no_public_name_or_signature_changes_unnoticed():
    pinned = set(api.SNAPSHOT.read_text(encoding="utf-8").splitlines())
    found = set(api.snapshot().splitlines())
    assert not pinned - found, "These are gone or changed. If that is meant, run `make api`."
    assert not found - pinned, "These are new. If they are meant to be public, run `make api`."


def test_the_reference_is_current():
    current = api.REFERENCE.read_text(encoding="utf-8") == api.reference()
    assert current, "Run `make api`."


def test_the_stubs_are_current():
    stubs = runpy.run_path(str(DOCS / "generate_stubs.py"))["stubs"]()
    stale = [path.name for path, text in stubs.items() if path.read_text(encoding="utf-8") != text]
    assert stubs and not stale, "Run `make api`."


@pytest.mark.parametrize("declare", [public(), method(tracer.Tensor), method(tracer.Ragged)])
def test_a_name_cannot_be_declared_twice(declare):
    def cumprod(x): ...

    with pytest.raises(ValueError, match="cumprod is declared twice"):
        declare(cumprod)


def test_every_spelling_of_a_method_of_ragged_is_one_too():
    shared = {id(x) for x in vars(tracer.Ragged).values() if callable(x)}
    spellings = [name for name, x in vars(tracer.Tensor).items() if id(x) in shared]
    assert {"mul", "clamp", "float"} <= set(spellings) <= set(dir(tracer.Ragged))
    batch = tracer.Ragged.from_list([[1, 5], [], [3]])
    assert batch.mul(2).clamp(max=7).float().div(2).to_list() == [[1.0, 3.5], [], [3.0]]
    assert batch.type_as(batch.float()).ge(3).long().to_list() == [[0, 1], [], [1]]


def test_every_public_function_and_class_has_a_docstring():
    ours = [entry for entry in api.entries() if api.is_ours(entry.item)]
    assert len(ours) > 300
    assert [entry.name for entry in ours if not api.docstring(entry.item)] == []
