"""Checks and times tracer on whatever device JAX has: `python -m benchmarks.device`."""
