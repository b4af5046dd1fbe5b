"""Speed, measured as ratios against peers that take turns in one run."""

import os

# A cold start is timed cold. `first_steps` sets a folder for its own second runs.
os.environ["TRACER_CACHE"] = os.environ.get("BENCHMARK_CACHE", "off")
