"""From a Block to XLA executables, and the work of each call."""
