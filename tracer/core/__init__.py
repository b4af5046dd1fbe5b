"""Tensors, the op registry, dispatch, the gradient tape and the modes that steer them."""

__native__ = True  # `to_static` calls these functions as they are; see `core.modes.native`
