"""The Ragged: the type, building one, and how ops apply to it."""

from tracer.ragged.ragged import Ragged

__native__ = True  # `to_static` calls these functions as they are; see `core.modes.native`

__all__ = ["Ragged"]
