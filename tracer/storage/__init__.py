"""Files on disk. Private: `tracer.save` and `tracer.load` are the public names."""
