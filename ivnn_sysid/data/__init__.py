"""Records, input checks, experiments and blocks."""

from .record import Record

__all__ = ["Record"]
