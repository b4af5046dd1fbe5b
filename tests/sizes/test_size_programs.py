"""Generated programs on sizes give NumPy's result: eagerly, static, through from_jax and saved."""

import runpy
import warnings

import numpy as np
import pytest
from size_programs import program

import tracer
from tracer.jit import CaptureError
from tracer.static import InputSpec

SIZES = [(5, 9), (8, 3), (7, 7), (2, 12), (0, 4), (1, 1), (3, 0), (70_000, 46_000), (4, 2)]
SPECS = [InputSpec([None], "float64")] * 2
EMPTY_SLICE = pytest.mark.xfail(
    reason="JAX takes a free size to be at least 1, so a saved x[-1:] refuses an empty x",
    raises=ValueError,
    strict=True,
)


def written(source, folder, library):
    path = folder / f"on_{library.replace('.', '_')}.py"
    path.write_text(f"import math\nimport numpy as np\nimport {library} as lib\n{source}")
    return runpy.run_path(str(path))["f"]


def outcome(function, arrays):
    try:
        return [float(x) for x in function(*arrays)]
    except ZeroDivisionError:
        return None


@pytest.mark.exhaustive(drawn=3)
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=EMPTY_SLICE if seed == 247 else ()) for seed in range(400)]
)
def test_every_way_to_run_it_agrees_with_numpy(seed, tmp_path):
    check(program(seed), tmp_path)


SAVED = [
    "(len(x) + 1) ** -1",
    "len(lib.arange(min(len(x) * len(y) * 50257, 20)))",
    "len(x[: math.ceil(len(x) / (len(y) + 1))])",
    "round(len(x) * 50257 * len(y) / 3)",
    "int(len(x) * 1e5) * len(y) // 7 + len(x[: int(len(y) * 1e5)])",
    "(4 if len(y) == 3 else 2) % len(x)",
]
REFUSED = ["2 ** -(len(y) % 5)", "pow(len(x), 3, 7) + pow(3, len(y), 7)"]


@pytest.mark.exhaustive(drawn=3)
@pytest.mark.parametrize("number", SAVED + REFUSED)
def test_a_number_from_sizes_is_pythons(number, tmp_path):
    ways = check(f"def f(x, y):\n    return [x.sum() * 0 + ({number}) * 1.0]", tmp_path)
    assert ("saved" in ways) == (number in SAVED)


def check(source, tmp_path):
    oracle, eager = written(source, tmp_path, "numpy"), written(source, tmp_path, "tracer")
    in_jax = tracer.from_jax(written(source, tmp_path, "jax.numpy"))
    ways = {
        "eager": eager,
        "static": tracer.to_static(eager),
        "from_jax": tracer.to_static(lambda x, y: in_jax(x, y), dynamic=True),
    }
    try:
        tracer.jit.save(eager, tmp_path / "f", SPECS)
        ways["saved"] = tracer.jit.load(tmp_path / "f")
    except CaptureError as refusal:
        assert "on_tracer.py:" in str(refusal)
    for sizes in SIZES:
        arrays = [np.arange(n) % 7 + 1.0 for n in sizes]
        expected = outcome(oracle, arrays)
        for name, function in ways.items():
            with warnings.catch_warnings(action="ignore"):  # that a size is compiled each time
                found = outcome(function, map(tracer.to_tensor, arrays))
            same = found == expected or np.allclose(found, expected, rtol=1e-4)
            assert same, f"{name} at {sizes}: {found} for {expected}\n{source}"
    return ways
