"""Install the project as users do, and run it far from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
FALLBACK_WARNING = "native CPU kernels were not built"
USERS_SCRIPT = """
import jax, ops, tracer, tracer_ops
pool = lambda values, mode: tracer_ops.segment_pool(values, [0, 2, 3], mode)
values = jax.numpy.array([1.0, 3.0, 2.0])
print(pool(values, "sum"), jax.grad(lambda values: pool(values, "max").sum())(values))
print(ops.OWNER, tracer_ops.has_native_kernels(), "site-packages" in tracer.__file__)
"""


def run(*command, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a new git repository, with nothing in it that was built."""
    folder = tmp_path_factory.mktemp("repository")
    listing = run("git", "ls-files", "-coz", "--exclude-standard", cwd=CHECKOUT).stdout
    for name in listing.split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]):
        run("git", *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin" / "python"


@pytest.fixture(scope="module")
def wheel(python, repository, tmp_path_factory):
    """Built by way of the source distribution, so that a file missing from that shows too."""
    folder = tmp_path_factory.mktemp("dist")
    run(python, "-m", "pip", "install", "build")
    run(python, "-m", "build", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module", params=["wheel", "git", "git with no compiler"])
def has_compiler(request, python, repository):
    """Installs the project in one of three ways, and says whether that had a compiler."""
    is_wheel = request.param == "wheel"
    source = request.getfixturevalue("wheel") if is_wheel else f"git+{repository.as_uri()}"
    missing = {"CC": "no-such-cc", "CXX": "no-such-c++"} if "no compiler" in request.param else {}
    run(python, "-m", "pip", "uninstall", "--yes", "jax-tracer")
    run(python, "-m", "pip", "install", source, **missing)
    return not missing


@pytest.fixture
def users_folder(tmp_path):
    (tmp_path / "ops.py").write_text("OWNER = 'user'\n")
    return tmp_path


def test_the_wheel_suits_any_python_and_holds_only_the_two_typed_packages(wheel, repository):
    names = zipfile.ZipFile(wheel).namelist()
    packages = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    modules = {str(path.relative_to(repository)) for path in repository.glob("tracer/**/*.py")}

    assert "-py3-none-" in wheel.name and not wheel.name.endswith("-any.whl")
    assert packages == {"tracer", "tracer_ops"}
    assert modules | {"tracer/py.typed", "tracer_ops/py.typed"} <= set(names)


def test_the_kernels_run_beside_a_users_own_ops_module(python, has_compiler, users_folder):
    done = run(python, "-c", USERS_SCRIPT, cwd=users_folder)

    assert done.stdout.splitlines() == ["[4. 2.] [0. 1. 1.]", f"user {has_compiler} True"]
    assert done.stderr.count(FALLBACK_WARNING) == (0 if has_compiler else 1)


def test_the_demo_runs_beside_a_users_own_ops_module(python, has_compiler, users_folder):
    done = run(python, "-m", "tracer.demo", cwd=users_folder)

    assert "accuracy" in done.stdout.lower()
    assert done.stderr.count(FALLBACK_WARNING) == (0 if has_compiler else 1)
