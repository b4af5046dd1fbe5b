"""A Paddle script runs unedited with `python -m tracer`, and resumes from either's checkpoint."""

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
