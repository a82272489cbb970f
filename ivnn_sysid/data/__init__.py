"""Records, input checks, and the protocol that a point model meets."""

from .record import Record

__all__ = ["Record"]
