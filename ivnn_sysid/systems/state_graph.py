"""Which states of a linear system act on which. In `links`, entry (i, j) means that j feeds i."""

from graphlib import TopologicalSorter

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from ..data.arrays import Flags, Floats, Ints


def links_of(A: Floats) -> csr_array:
    return csr_array(A != 0)


def reached(links: csr_array, sources: Flags) -> Flags:
    """The `sources`, and every state that a path from them leads to."""
    if not sources.any():
        return sources
    return np.asarray(np.isfinite(dijkstra(links.T, indices=np.flatnonzero(sources), min_only=True)))


def joined(links: csr_array, B: Floats, C: Floats) -> Flags:
    """The states on a path from an input to an output."""
    return reached(links, np.abs(B).sum(axis=1) > 0) & reached(links.T, np.abs(C).sum(axis=0) > 0)


def on_cycles(links: csr_array) -> Flags:
    """The states that act on themselves, directly or through others. Every other state has its pole at 0."""
    labels = connected_components(links, connection="strong")[1]
    return np.asarray((np.bincount(labels)[labels] > 1) | (links.diagonal() != 0))


def input_history(links: csr_array) -> Flags:
    """The states that only hold past inputs: no cycle feeds them."""
    return ~reached(links, on_cycles(links))


def blocks(links: csr_array) -> list[Ints]:
    """The strongly connected sets of states, each after all that feed it. So A is block triangular."""
    count, labels = connected_components(links, connection="strong")
    targets, sources = (labels[states] for states in links.nonzero())
    between = targets != sources
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(count), ()))
    for target, source in zip(targets[between].tolist(), sources[between].tolist(), strict=True):
        sorter.add(target, source)
    return [np.flatnonzero(labels == label) for label in sorter.static_order()]
