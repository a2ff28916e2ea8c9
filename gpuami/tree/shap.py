"""SHAP values of a model. `gpuami.rules.shap` has the method; this prepares each tree for it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.matching import Rows
from gpuami.devices import Hardware
from gpuami.devices.auto import restartable
from gpuami.devices.base import ExplainedTree, is_sparse
from gpuami.devices.memory import pieces
from gpuami.devices.trees import Trees
from gpuami.rules.common import LEAF, STOP, Branches
from gpuami.rules.shap import PathTables
from gpuami.tree.model import Model
from gpuami.tree.routing import Routed, branches_for

CELLS_PER_NODE = 8  # what a row costs at a node, in the cells by which "auto" chooses a device
OVERHEAD_ROWS = 200  # NumPy's calls for a node take as long as its work on so many rows
TABLE_BYTES = 160  # for a node and a point, with temporaries


def expected_value(model: Model) -> NDArray[np.float64]:
    """The mean of the training rows' probabilities, shape (n_classes,). For a forest, the trees' mean."""
    total = np.zeros(len(model.classes))
    for tree, outputs in model.tree_outputs():
        reach = _branch_shares(tree)
        for level in tree.levels[1:]:
            reach[level] *= reach[tree.parent[level]]
        total += (reach * (tree.column == LEAF)) @ outputs
    return total / len(model.trees)


@restartable
def contributions(hardware: Hardware, model: Model, table: Rows, routed: Routed, room: int) -> NDArray[Any]:
    """The SHAP values of `model.columns`, shape (rows, columns, n_classes)."""
    n_rows, n_nodes = table.matrix.shape[0], model.trees.n_nodes
    device = hardware.open(CELLS_PER_NODE * n_nodes * (n_rows + OVERHEAD_ROWS), may_copy=True)
    matrix = device.host.hold(table.matrix)
    has_missing = bool(np.isnan((matrix.data if is_sparse(matrix) else matrix).min(initial=0)))
    found = np.zeros((n_rows, len(model.columns), len(model.classes)))

    def read(rows: slice, columns: NDArray[np.intp]) -> NDArray[np.float64]:
        part = matrix[rows][:, table.places(model.columns[columns])]
        return np.ascontiguousarray((part.toarray() if is_sparse(part) else part).T, np.float64)

    def trees() -> Iterator[ExplainedTree]:
        for tree, shares in model.tree_outputs():
            branches = tree.branches if table.bits is None else branches_for(tree, model.schema, table.bits)
            tested, stops = np.unique(tree.column[tree.column != LEAF]), _may_stop(branches, has_missing)
            for paths in _paths(tree, tested, shares[:, :-1], stops, room // 2):
                yield ExplainedTree(paths, branches, model.columns.searchsorted(tested))

    with device.active():
        device.explain(trees(), read, found[:, :, :-1], room)  # probabilities sum to 1, so the last follows
    found[:, :, -1] -= found[:, :, :-1].sum(axis=2)
    found /= len(model.trees)
    return found


def _branch_shares(tree: Trees) -> NDArray[np.float64]:
    """Each node's share of its parent's training rows, by weight; 1 for the root."""
    cover, parent = tree.weights[1:], tree.parent[1:]
    return np.append(1.0, cover / np.bincount(parent, cover)[parent])


def _may_stop(branches: Branches, has_missing: bool) -> NDArray[np.intp]:
    """The splits at which a row can stop: those with a gap between branches, or no child for NaN."""
    n_branches = np.diff(branches.first)
    splits, owner = np.flatnonzero(n_branches), np.arange(len(n_branches)).repeat(n_branches)
    with np.errstate(over="ignore"):
        gapless_low = np.roll(np.nextafter(branches.high, np.inf), 1)
    gapless_low[branches.first[splits]] = -np.inf
    ends_early = branches.high[branches.first[splits + 1] - 1] < np.inf
    lacks_child = has_missing & (branches.missing[splits] == STOP)
    return np.union1d(owner[branches.low != gapless_low], splits[ends_early | lacks_child])


def _previous_tests(parent: NDArray[Any], column: NDArray[Any]) -> NDArray[Any]:
    """`PathTables.previous`, found by moving every node's candidate up a level at a time."""
    previous, searching = parent.copy(), np.arange(len(parent))
    while len(searching):
        candidate = previous[searching]
        searching = searching[(candidate != 0) & (column[candidate] != column[searching])]
        previous[searching] = parent[previous[searching]]
    return previous


def _paths(
    tree: Trees, tested: NDArray[Any], outputs: NDArray[np.float64], stops: NDArray[Any], room: int
) -> Iterator[PathTables]:
    """`PathTables`, for as many points at a time as fit in `room` bytes. None for a single leaf."""
    if tree.n_nodes == 1:
        return
    parent = np.concatenate([[0], tree.parent[1:], stops]).astype(np.uint32)
    column = tested.searchsorted(tree.column[parent]).astype(np.uint32)
    child = np.concatenate([np.arange(tree.n_nodes), np.full(len(stops), STOP)])
    value = np.concatenate([outputs * (tree.column == LEAF)[:, None], outputs[stops]]).T.copy()
    previous, share = _previous_tests(parent, column), np.append(_branch_shares(tree), np.zeros(len(stops)))

    r, n_columns = share.copy(), np.zeros(len(parent), int)
    for level in [*tree.levels[1:], slice(tree.n_nodes, None)]:
        r[level] *= r[previous[level]]
        n_columns[level] = n_columns[parent[level]] + (previous[level] == 0)

    points, weights = np.polynomial.legendre.leggauss((n_columns.max() + 1) // 2)  # on [-1, 1]
    for part in pieces(len(points), max(room // (TABLE_BYTES * len(parent)), 1)):
        t, weight = (points[part, None] + 1) / 2, weights[part, None, None] / 2
        failed = r * (1 - t)  # f where s is 0; (s - r) / f is then -1 / (1 - t)
        passed = failed + t
        slope, before = (1 - r) / passed, passed[:, previous]
        factor = [passed / before, failed / before, np.broadcast_to(share, passed.shape)]
        credit = [slope - slope[:, previous], -1 / (1 - t) - slope[:, previous], np.zeros_like(passed)]
        tables = np.dstack(factor), np.dstack(credit) * weight
        yield PathTables(parent, column, previous, child, value, *map(np.ascontiguousarray, tables))
