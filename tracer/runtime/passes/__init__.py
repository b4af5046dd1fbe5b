"""Rewrites of a Block that make it faster. `executable.PASSES` lists them in order."""
