"""JAX inside tracer, and tracer inside JAX. Private: `tracer` exports the two functions."""
