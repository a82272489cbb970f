"""scikit-learn's trees as plain arrays.

A free run asks for one step at a time, and a forest's own `predict` spends milliseconds on each call.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.arrays import Floats, Ints
from ..numerics.compiling import compiled

LEFT, RIGHT, FEATURE, NAN_GOES_LEFT = range(4)  # the columns of `Trees.nodes`
LEAF = -1  # in place of a child


@dataclass(frozen=True)
class Trees:
    """`offset` plus the sum of the `values` of the leaves that a row reaches from each of `roots`."""

    roots: Ints
    nodes: Ints
    thresholds: Floats
    values: Floats
    offset: Floats

    def __call__(self, rows: Floats) -> Floats:
        # scikit-learn rounds to float32 before it compares, which decides the side near a threshold.
        rounded = np.ascontiguousarray(rows, dtype=np.float32)
        return self.offset + _sum_of_leaves(self.roots, self.nodes, self.thresholds, self.values, rounded)


def trees_of(estimator: Any) -> Trees | None:
    """The trees of a fitted regressor, or None for any other kind. A subclass may predict otherwise."""
    from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor, RandomForestRegressor
    from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

    kind = type(estimator)
    if kind in (DecisionTreeRegressor, ExtraTreeRegressor):
        return _packed([estimator], 1.0, 0.0)
    if kind in (RandomForestRegressor, ExtraTreesRegressor):
        return _packed(estimator.estimators_, 1 / len(estimator.estimators_), 0.0)
    if kind is GradientBoostingRegressor and estimator.init is None:
        return _packed(estimator.estimators_[:, 0], estimator.learning_rate, estimator.init_.constant_)
    return None


def _packed(members: Any, weight: float, offset: Any) -> Trees:
    trees = [member.tree_ for member in members]
    nodes = [
        np.column_stack([tree.children_left, tree.children_right, tree.feature, tree.missing_go_to_left])
        for tree in trees
    ]
    return Trees(
        np.cumsum([0] + [tree.node_count for tree in trees[:-1]]),
        np.vstack(nodes).astype(np.int64),
        np.concatenate([tree.threshold for tree in trees]),
        weight * np.vstack([tree.value[:, :, 0] for tree in trees]),
        np.ravel(offset).astype(float),
    )


@compiled
def _sum_of_leaves(roots: Ints, nodes: Ints, thresholds: Floats, values: Floats, rows: Any) -> Floats:
    total = np.zeros((len(rows), values.shape[1]))
    for root in roots:
        for r in range(len(rows)):
            at = root
            while nodes[at, LEFT] != LEAF:
                x = rows[r, nodes[at, FEATURE]]
                left = x <= thresholds[at] or (np.isnan(x) and nodes[at, NAN_GOES_LEFT] != 0)
                at = root + (nodes[at, LEFT] if left else nodes[at, RIGHT])
            for o in range(values.shape[1]):
                total[r, o] += values[at, o]
    return total
