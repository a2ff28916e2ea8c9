"""Columns of many categories in SQL and ONNX: a value's rank is looked up once, and the trees test that."""

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.trees import Trees
from gpuami.rules.common import LEAF, Branches
from gpuami.tree.orders import Order


def lookup_tree(column: int, order: Order) -> tuple[Trees, NDArray[np.float64]]:
    """One split with a child for each rank, and the rank at each node. It matches values as any split does.

    Rare and unseen values stop at the root, and missing ones go to the last node, whose rank is NaN.
    """
    ranks, child = np.unique(order.ranks, return_inverse=True)
    n = len(ranks) + 2
    below, first = np.arange(n) > 0, np.r_[0, np.full(n, len(child))]
    branches = Branches(first, order.values, order.values, child + 1, np.where(below, LEAF, n - 1))
    no_counts = np.zeros(n + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.int64), np.zeros(n)
    tree = Trees(below.astype(np.int32) - 1, np.where(below, LEAF, column), branches, *no_counts)
    return tree, np.r_[order.others, ranks, np.nan]
