"""The cache on disk, the sign of a long compile, and long chains of ops."""

import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pytest
from counting import frames

import tracer
from tracer.runtime import chains, disk_cache, progress


def test_a_script_that_is_run_again_compiles_nothing(tmp_path):
    def run(hash_seed, *arguments):
        done = subprocess.run(
            [sys.executable, Path(__file__).with_name("cached_script.py"), *arguments],
            env={**os.environ, "PYTHONHASHSEED": hash_seed, "XDG_CACHE_HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    first, second = run("1"), run("2", tmp_path / "tracer")
    assert first["cache_hits"] < first["use_cache"] == second["use_cache"] == second["cache_hits"]
    assert first["losses"] == second["losses"]


def test_the_cache_drops_its_oldest_entries_and_no_other_file(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 25_000)
    names = ["my-cache", *[f"jit_f-{i:064x}-cache" for i in range(4)]]
    for age, name in enumerate(names):
        (tmp_path / name).write_bytes(bytes(10_000))
        os.utime(tmp_path / name, (age, age))
    disk_cache._trim(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {names[0], *names[3:]}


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
        if event == progress._EVENT and where != "file":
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
