"""Runs a function of symbolic sizes at fixed capacities, so that one executable serves many sizes.

Each array is as long as its capacity on every free axis. The entries past the true size are *spare*
and may hold anything, NaN included. That is harmless until a primitive mixes entries, and there a
rule first selects the identity into the spare ones, or moves the live ones by their true positions.

This works on the jaxpr, after differentiation, so gradients need no rules of their own and never
multiply a spare NaN by zero. A primitive with no rule is refused: see `require_rules`.
"""

from tracer.sizes.extents import capacity_of, fit, is_free
from tracer.sizes.interpreter import NoRule, declare, require_rules, run_at_capacity

__all__ = ["NoRule", "capacity_of", "declare", "fit", "is_free", "require_rules", "run_at_capacity"]
