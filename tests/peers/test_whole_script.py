"""A Paddle script runs unedited with `python -m tracer`, and resumes from either's checkpoint."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

SCRIPT = Path(__file__).with_name("click_script.py")


def epochs(runner, folder, last):
    """A row for each epoch: its number, loss, learning rate and AUC."""
    command = [sys.executable, *runner, SCRIPT, folder, str(last)]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    lines = [line.split() for line in run.stdout.splitlines() if line.startswith("epoch")]
    return [[float(word) for word in words[1:]] for words in lines]


def test_a_script_trains_saves_and_resumes_as_in_paddle(tmp_path):
    paddle, tracer = [], ["-m", "tracer"]
    expected = epochs(paddle, tmp_path / "paddle", 3)
    assert len(expected) == 4 and expected[-1][-1] > 0.85
    for folder, first in (("own", tracer), ("mixed", paddle)):
        found = epochs(first, tmp_path / folder, 1) + epochs(tracer, tmp_path / folder, 3)
        np.testing.assert_allclose(found, expected, rtol=2e-3, err_msg=folder)


def test_model_shows_its_callbacks_what_paddles_does(tmp_path):
    found = {}
    for name, runner in (("paddle", []), ("tracer", ["-m", "tracer"])):
        command = [sys.executable, *runner, SCRIPT.with_name("fit_script.py"), tmp_path / name]
        run = subprocess.run(command, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        files = {path.name for path in (tmp_path / name).iterdir()} - {"last.pdrun"}
        found[name] = files, json.loads(run.stdout.splitlines()[-1])
    assert found["tracer"][0] == found["paddle"][0]
    for ours, theirs in zip(found["tracer"][1], found["paddle"][1], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
