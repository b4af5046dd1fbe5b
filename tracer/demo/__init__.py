"""A text classifier on ragged batches: `python -m tracer.demo --help`."""
