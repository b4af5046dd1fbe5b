"""Draws a share of the exhaustive cases, a different one for each commit.

`@pytest.mark.exhaustive(drawn=5)` on a parametrized test runs five of its cases. `TEST_SEED`
replays a draw, and `--all-cases` runs them all.
"""

import collections
import os
import random
import subprocess
from pathlib import Path


def commit():
    command = ["git", "-C", Path(__file__).parent, "rev-parse", "--short=12", "HEAD"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def seed():
    """It is kept in the environment, which xdist's workers inherit."""
    if not os.environ.get("TEST_SEED"):
        os.environ["TEST_SEED"] = commit() or "0"
    return os.environ["TEST_SEED"]


def left_out(items, seed):
    """The exhaustive cases among pytest's `items` that this seed does not draw."""
    tests = collections.defaultdict(list)
    for item in items:
        if marker := item.get_closest_marker("exhaustive"):
            tests[item.nodeid.partition("[")[0], marker.kwargs["drawn"]].append(item)
    found = []
    for (name, drawn), cases in tests.items():
        random.Random(f"{seed} {name}").shuffle(cases)
        found += cases[drawn:]
    return found
