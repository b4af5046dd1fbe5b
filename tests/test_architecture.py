"""The tables in docs/architecture.md are the layers that `make lint` enforces."""

import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def documented(folder):
    text = (ROOT / "docs/architecture.md").read_text()
    table = text.partition(f"| In `{folder}` | Job |\n|---|---|\n")[2].partition("\n\n")[0]
    return [set(re.findall(r"`(\w+)`", row.split("|")[1])) for row in table.splitlines()]


def enforced(name):
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    (layers,) = [x["layers"] for x in contracts["contracts"] if x["name"] == name]
    return [
        {x.removeprefix("tracer.") for x in row.split(" | ")} - {"tracer_ops"} for row in layers
    ]


@pytest.mark.parametrize(
    ("folder", "contract"),
    [("tracer/", "Imports point one way"), ("tracer/jit/", "Imports point one way inside jit")],
)
def test_each_module_has_the_same_row_in_the_manual_and_the_import_check(folder, contract):
    paths = [
        *(ROOT / folder).glob("*.py"),
        *[x.parent for x in (ROOT / folder).glob("*/__init__.py")],
    ]
    assert documented(folder) == enforced(contract)
    assert set().union(*documented(folder)) == {x.stem for x in paths} - {"__init__", "__main__"}
