"""The paper's shallow network: training (stage A) and widening (stage B)."""

from .shallow import IntervalNetwork, Network

__all__ = ["IntervalNetwork", "Network"]
