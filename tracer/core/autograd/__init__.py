"""The tape, stored and sparse gradients, and `recompute`."""
