"""The cache on disk, the sign of a long compile, and long chains of ops."""

import gc
import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
import pytest
from counting import frames

import tracer
from tracer.runtime import chains, compiles, disk_cache, progress


def run_script(folder, *arguments, **env):
    outer = {k: x for k, x in os.environ.items() if not k.startswith(("TRACER_CACHE", "JAX_COMP"))}
    done = subprocess.run(
        [sys.executable, *arguments],
        env={**outer, "XDG_CACHE_HOME": str(folder), **env},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_a_script_that_is_run_again_compiles_nothing_and_damage_is_mended(tmp_path):
    def run(hash_seed):
        script = Path(__file__).with_name("cached_script.py")
        done = run_script(tmp_path, script, PYTHONHASHSEED=hash_seed)
        assert not done.stderr
        return json.loads(done.stdout)

    first = run("1")
    cut, zeroed, *_ = entries = sorted((tmp_path / "tracer").glob("*-cache"))
    cut.write_bytes(cut.read_bytes()[:-9])
    zeroed.write_bytes(bytes(zeroed.stat().st_size))
    second = run("2")
    assert first["use_cache"] == second["use_cache"] == second["cache_hits"] + 2
    assert first["losses"] == second["losses"]
    assert all(map(disk_cache._is_sound, entries))
    assert (tmp_path / "tracer").stat().st_mode & 0o077 == 0


@pytest.fixture
def first_compile(monkeypatch, tmp_path):
    """Does what a process does before its first compile, and gives the folders that it used."""

    def decide(setting, users=None):
        used = []
        with monkeypatch.context() as patch:
            patch.setenv("TRACER_CACHE", setting)
            patch.setenv("XDG_CACHE_HOME", str(tmp_path))
            patch.setattr(disk_cache, "_is_decided", False)
            config = {
                "values": {"jax_compilation_cache_dir": users},
                "update": lambda *x: used.append(x),
            }
            patch.setattr(disk_cache, "jax", SimpleNamespace(config=SimpleNamespace(**config)))
            patch.setattr(disk_cache, "atexit", mock.Mock())
            disk_cache.use_default_cache()
        return [Path(x).name for key, x in used if key == "jax_compilation_cache_dir"]

    return decide


def test_the_setting_chooses_the_folder_and_the_users_own_cache_stays(first_compile, tmp_path):
    assert first_compile("") == ["tracer"]
    assert first_compile(str(tmp_path / "named")) == ["named"]
    assert first_compile("off") == first_compile("", users="theirs") == []


def test_a_folder_that_others_can_write_to_or_that_is_a_file_is_not_used(first_compile, tmp_path):
    (tmp_path / "tracer").touch()
    assert first_compile("") == []
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    for name in ("open", "open/inside"):
        with pytest.warns(UserWarning, match="other users can write"):
            assert first_compile(str(tmp_path / name)) == []


def test_the_cache_drops_its_oldest_entries_and_no_other_file(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 250_000)
    monkeypatch.setattr(disk_cache, "_is_sound", lambda entry: True)
    names = ["my-cache", *[f"jit_f-{i:064x}-cache" for i in range(4)]]
    for age, name in enumerate(names):
        (tmp_path / name).write_bytes(bytes(100_000))
        os.utime(tmp_path / name, (age, age))
    disk_cache._tidy(tmp_path)
    assert {path.name for path in tmp_path.glob("*-cache")} == {names[0], *names[3:]}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory maps")
def test_compiled_code_is_dropped_when_memory_maps_run_short(tmp_path):
    script = """
import tracer
from tracer.runtime import memory_maps
x, steps, counts = tracer.ones([3]), [], []
limit = (tracer.to_static(tracer.exp)(x), memory_maps._count() + 60)[1]
memory_maps._limit, memory_maps._compiles_to_skip = lambda: limit / memory_maps.SHARE, 0
for n in range(2, 32):
    steps.append(tracer.to_static(tracer.tile))
    assert steps[-1](x, [n]).tolist() == [1] * 3 * n
    counts.append(memory_maps._count())
assert max(counts) < limit + 30, (counts, limit)
assert steps[0](x, [2]).shape == [6]
"""
    run_script(tmp_path, "-c", script, TRACER_CACHE="off")


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[3], [3, 5]])
def test_a_programs_code_goes_with_its_function(sizes):
    def executables():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    def trial(width):
        model = tracer.nn.Linear(width, 2)
        optimizer = tracer.optimizer.SGD(parameters=model.parameters())

        @tracer.to_static
        def step(x):
            model(x).sum().backward()
            optimizer.step()
            optimizer.clear_grad()

        for size in sizes:
            step(tracer.ones([size, width]))
            tracer.to_static(model)(tracer.ones([size, width])).sum().backward()
            optimizer.clear_grad()

    trial(11)
    before = executables()
    trial(13)
    assert executables() <= before


def test_a_cache_folder_that_cannot_be_used_is_refused(tmp_path):
    before = jax.config.jax_compilation_cache_dir
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="another folder"):
        tracer.jit.enable_cache(tmp_path / "file")
    for path in ("", True):
        with pytest.raises(ValueError, match="local folder"):
            tracer.jit.enable_cache(path)
    assert jax.config.jax_compilation_cache_dir == before


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.written = lambda: is_terminal, threading.Event()

    def write(self, text):
        self.written.set()
        return super().write(text)


@pytest.mark.parametrize("where", ["terminal", "notebook", "file"])
def test_a_long_compile_shows_on_a_screen_only(where, monkeypatch):
    screen = Screen(where == "terminal")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stdout" if where == "notebook" else "stderr", screen)
    if where == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel.iostream", type("", (), {"OutStream": Screen}))

    def delay(event, value, **details):
        if event == compiles._EVENT and where != "file":
            screen.written.wait(30)

    jax.monitoring.register_scalar_listener(delay)
    try:
        tracer.to_static(lambda x: x * 0.123 + len(where) + ord(where[0]))(tracer.ones([2]))
    finally:
        jax.monitoring.unregister_scalar_listener(delay)
    shown = screen.getvalue()
    assert shown == "" if where == "file" else "is compiling" in shown and shown.endswith(" \r")
    assert not progress._tickers


@pytest.mark.cpu_only
@pytest.mark.parametrize("backward_inside", [False, True])
def test_a_long_chain_is_cut_and_gives_the_same(backward_inside, monkeypatch):
    monkeypatch.setattr(chains, "MAX_CHAIN", 4)

    def chain(x):
        for _ in range(6):
            x = tracer.sin(x * 1.25)
        return x.sum()

    def with_gradient(function, x):
        y = function(x)
        return y, *tracer.grad(y, x)

    x = tracer.to_tensor([0.5, 2.0], stop_gradient=False)
    static = tracer.to_static(chain)
    found = (tracer.to_static(with_gradient) if backward_inside else with_gradient)(static, x)
    for ours, expected in zip(found, with_gradient(chain, x)):
        np.testing.assert_allclose(ours, expected, rtol=1e-4)
    if not backward_inside:
        compiled = jax.jit(static.program(x).to_jax()).lower(x.numpy()).compile()
        assert compiled.as_text().count(" conditional(") == 3


@pytest.mark.cpu_only
def test_a_long_program_runs_in_pieces_and_gives_the_same(monkeypatch):
    monkeypatch.setattr(chains, "MAX_UNSPLIT", 3)
    monkeypatch.setattr(chains, "PIECE", 3)
    monkeypatch.setattr(chains, "MAX_CHAIN", 2)

    def step(x, scale, ids):
        y = tracer.tanh(x @ x * scale) @ x + scale
        return y.detach(), *tracer.grad(y.sum(), x), (ids * 3 + 1) * 5 - 2

    static = tracer.to_static(step, full_graph=True)
    x = tracer.to_tensor([[0.5, 2.0], [-1.0, 0.25]], stop_gradient=False)
    for scale, ids in [(0.5, 1), (0.25, 2), (0.125, 2**40)]:  # the scale becomes an input
        args = x, scale, tracer.to_tensor(ids)
        for ours, expected in zip(static(*args), step(*args)):
            np.testing.assert_allclose(ours, expected, rtol=1e-5)


def test_tracing_slices_at_tensor_positions_takes_linear_work():
    def windows(x, start, turns):
        for _ in turns:
            last = x[start : start + 2]
            start = start + 2
        return last

    def work(count):
        static = tracer.to_static(windows, full_graph=True)
        run = frames(static.program, x, tracer.to_tensor(0), [None] * count)
        return sum(
            "jit/symbolic" in code.co_filename or "ir/passes" in code.co_filename for code in run
        )

    x = tracer.zeros([1000])
    assert work(200) < 11 * work(20)
