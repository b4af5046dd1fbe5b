"""The Ragged: the type, building one, and how ops apply to it."""

from tracer.ragged.ragged import Ragged

__traceable__ = True  # `to_static` calls these as they are; see `core.modes.traceable`

__all__ = ["Ragged"]
