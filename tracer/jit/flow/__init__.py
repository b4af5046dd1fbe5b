"""Turns branches and loops on tensor values into `cond`, `while` and `scan` ops."""
