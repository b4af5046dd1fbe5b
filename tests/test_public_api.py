"""The public names and signatures are pinned, and the reference follows the docstrings."""

import runpy
from pathlib import Path
from types import SimpleNamespace

api = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "docs" / "generate_api.py")))


def test_no_public_name_or_signature_changes_unnoticed():
    pinned = set(api.SNAPSHOT.read_text(encoding="utf-8").splitlines())
    found = set(api.snapshot().splitlines())
    assert not pinned - found, "These are gone or changed. If that is meant, run `make api`."
    assert not found - pinned, "These are new. If they are meant to be public, run `make api`."


def test_the_reference_is_current():
    current = api.REFERENCE.read_text(encoding="utf-8") == api.reference()
    assert current, "Run `make api`."


def test_every_public_function_and_class_has_a_docstring():
    ours = [entry for entry in api.entries() if api.is_ours(entry.item)]
    assert len(ours) > 300
    assert [entry.name for entry in ours if not api.docstring(entry.item)] == []
