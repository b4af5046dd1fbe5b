"""Builds a Program from stand-ins for tensors and numbers. It knows nothing of Python's syntax.

graph                  the recorder that dispatch talks to, which ties the rest together
tracker, overlay       outside state: reading it adds guards, and writing it goes to a log
numbers, sizes         Python numbers and sizes that have no fixed value
readback               values that Python gets only after the call, such as `loss.item()`
set_orders             which sets can be walked in eager mode's order
speculation            writes under a tensor condition, which can be undone
templates              merging the values that a variable can have
branches, loops        `cond`, `while` and `scan` ops
"""
