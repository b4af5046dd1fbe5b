"""Tensors, the op registry, dispatch, the gradient tape and the modes that steer them."""
