"""Tensors, the op registry, dispatch, the gradient tape and the modes that steer them."""

__traceable__ = True  # `to_static` calls these as they are; see `core.modes.traceable`
