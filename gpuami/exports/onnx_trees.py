"""Trees as the binary tests of ONNX's `TreeEnsembleRegressor`.

A split cuts the number line into segments, each of which goes to a child or stops. It becomes a binary
search over those segments. Several segments may share a child, and copying its subtree for each would
take exponential space, so they point to one copy. ONNX Runtime allows that only on the true side of a test.
"""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.trees import Trees
from gpuami.exports.conditions import below
from gpuami.rules.common import LEAF, STOP, Branches


class Test(NamedTuple):
    """Whether a feature is at most `threshold`. Its outcomes are positions in the tree's list of nodes."""

    feature: int = 0
    threshold: float = 0.0
    if_true: int = 0
    if_false: int = 0
    nan_is_true: bool = False


def ensemble_attributes(forest: Trees, used: NDArray[np.intp]) -> dict[str, Any]:
    """The operator takes the `used` columns. Its target i is the node at which a row ends in tree i."""
    trees = [_BinaryTree(tree, used).nodes for tree in forest]
    nodes = [(t, i, node) for t, tree in enumerate(trees) for i, node in enumerate(tree)]
    leaves = [(t, i, node) for t, i, node in nodes if isinstance(node, int)]
    tests = [node if isinstance(node, Test) else Test() for _, _, node in nodes]
    return {
        "n_targets": len(trees),
        "nodes_treeids": [t for t, _, _ in nodes],
        "nodes_nodeids": [i for _, i, _ in nodes],
        "nodes_modes": ["BRANCH_LEQ" if isinstance(node, Test) else "LEAF" for _, _, node in nodes],
        "nodes_featureids": [test.feature for test in tests],
        "nodes_values_as_tensor": np.array([test.threshold for test in tests], np.float64),
        "nodes_truenodeids": [test.if_true for test in tests],
        "nodes_falsenodeids": [test.if_false for test in tests],
        "nodes_missing_value_tracks_true": [int(test.nan_is_true) for test in tests],
        "target_treeids": [t for t, _, _ in leaves],
        "target_ids": [t for t, _, _ in leaves],
        "target_nodeids": [i for _, i, _ in leaves],
        "target_weights_as_tensor": np.array([end for _, _, end in leaves], np.float64),
    }


def _segments(branches: Branches, node: int) -> tuple[list[tuple[float, int]], int]:
    """Each segment's upper end and child, ascending, and the position of the one that NaN joins."""
    own, segments, missing = slice(*branches.first[node : node + 2]), [], int(branches.missing[node])
    next_low = -math.inf
    for low, high, child in zip(
        *(a[own].tolist() for a in (branches.low, branches.high, branches.child)), strict=True
    ):
        if low > next_low:
            segments.append((below(low), STOP))
        segments.append((high, child))
        next_low = math.nextafter(high, math.inf)
    if segments[-1][0] < math.inf:
        segments.append((math.inf, STOP))
    if missing not in [child for _, child in segments]:
        segments.append((math.nan, missing))  # only NaN fails "at most infinity"
    return segments, [child for _, child in segments].index(missing)


class _BinaryTree:
    """`nodes` has a `Test` for each inner node, and for each leaf the original node that its rows end at."""

    def __init__(self, tree: Trees, used: NDArray[np.intp]) -> None:
        self.is_leaf: list[bool] = (tree.column == LEAF).tolist()
        self.nodes: list[Test | int] = []
        self.places: dict[int, int] = {}  # of each original split's first test
        self.pending: list[int] = []
        self._place(0)
        while self.pending:
            node = self.pending.pop()
            self._add_split(node, int(used.searchsorted(tree.column[node])), *_segments(tree.branches, node))

    def _append(self, node: Test | int) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _place(self, node: int) -> int:
        """A new leaf, or the one place of a split, which is filled in later."""
        if self.is_leaf[node]:
            return self._append(node)
        if node not in self.places:
            self.places[node] = self._append(Test())
            self.pending.append(node)
        return self.places[node]

    def _add_split(self, node: int, feature: int, segments: list[tuple[float, int]], missing: int) -> None:
        n_uses = Counter(child for _, child in segments)

        def search(start: int, stop: int) -> Test:
            middle = (start + stop) // 2
            sides = side(start, middle, True), side(middle, stop, False)
            return Test(feature, segments[middle - 1][0], *sides, missing < middle)

        def side(start: int, stop: int, is_true: bool) -> int:
            if stop - start > 1:
                return self._append(search(start, stop))
            if (child := segments[start][1]) == STOP:
                return self._append(node)
            if is_true or n_uses[child] == 1 or self.is_leaf[child]:
                return self._place(child)
            return self._append(Test(feature, math.inf, self._place(child), self._append(node), True))

        self.nodes[self.places[node]] = search(0, len(segments))
