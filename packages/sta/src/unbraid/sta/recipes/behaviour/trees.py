"""An ensemble of decision trees as plain arrays, so that a run holds no pickle."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from unbraid.sta.following import Floats

if TYPE_CHECKING:
    from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

_LEAF = -1
_BLOCK = 512  # samples whose features fit in the processor's cache together


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees, each tree in depth-first order. A left child follows its parent.

    Attributes:
        roots: The first node of each tree.
        feature: The one that each node tests, or -1 for a leaf.
        threshold: A sample goes to the right child if its feature is above this.
        right: Each node's right child, or a leaf's row of `shares`.
        shares: The share of each class in each leaf, `(leaves, K)`.
    """

    roots: NDArray[np.int32]
    feature: NDArray[np.int32]
    threshold: NDArray[np.float64]
    right: NDArray[np.int32]
    shares: NDArray[np.float16]

    def __post_init__(self) -> None:
        inner = np.flatnonzero(self.feature != _LEAF)
        if (self.right[inner] <= inner).any():
            raise ValueError("its trees have a loop")

    @classmethod
    def of(cls, forest: "ExtraTreesClassifier | RandomForestClassifier", classes: int) -> Self:
        """Copy a fitted forest of scikit-learn, whose labels are among 0 to `classes` - 1."""
        trees = [estimator.tree_ for estimator in forest.estimators_]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        right = np.concatenate([tree.children_right for tree in trees])
        is_leaf = right < 0
        right += np.repeat(roots, sizes)
        right[is_leaf] = np.arange(is_leaf.sum())
        feature = np.where(is_leaf, _LEAF, np.concatenate([tree.feature for tree in trees]))
        shares = np.zeros((is_leaf.sum(), classes), np.float16)
        shares[:, forest.classes_] = np.concatenate([tree.value[:, 0] for tree in trees])[is_leaf]
        return cls(
            roots=roots.astype(np.int32),
            feature=feature.astype(np.int32),
            threshold=np.concatenate([tree.threshold for tree in trees]),
            right=right.astype(np.int32),
            shares=shares,
        )

    def probabilities(self, features: Floats) -> Floats:
        """The mean over the trees of the shares in each sample's leaf: `(n, F)` to `(n, K)`."""
        shares = self.shares.astype(np.float32)
        blocks = np.split(features, range(_BLOCK, len(features), _BLOCK))
        return np.concatenate([shares[self._leaves(block)].mean(0, float) for block in blocks])

    def _leaves(self, features: Floats) -> NDArray[np.int32]:
        """The row of `shares` that each tree gives each sample, `(trees, n)`."""
        count, width = features.shape
        values = features.ravel()
        nodes = np.repeat(self.roots.astype(np.intp), count)  # a walk for each tree and sample
        offsets = np.tile(np.arange(count) * width, len(self.roots))
        walking = np.flatnonzero(self.feature[nodes] != _LEAF)
        while len(walking):
            here = nodes[walking]
            is_above = values[offsets[walking] + self.feature[here]] > self.threshold[here]
            here = np.where(is_above, self.right[here], here + 1)
            nodes[walking] = here
            walking = walking[self.feature[here] != _LEAF]
        return self.right[nodes].reshape(len(self.roots), count)
