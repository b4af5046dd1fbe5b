"""The high-level API: `Model`, a training loop whose steps are compiled."""

from tracer.hapi.model import Model

__all__ = ["Model"]
