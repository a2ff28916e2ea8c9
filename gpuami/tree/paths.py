"""The nodes that rows pass on their way down a tree."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from gpuami.devices.trees import Trees


def path_matrix(tree: Trees, ends: NDArray[Any]) -> csr_matrix:
    """Shape (rows, nodes): 1 for the node at which each row ends, and for all its ancestors."""
    nodes, positions = np.unique(ends, return_inverse=True)
    paths, shape = np.arange(len(nodes)), (len(nodes), tree.n_nodes)
    steps = [[paths, nodes]]
    while len(nodes):
        paths, nodes = paths[nodes > 0], tree.parent[nodes[nodes > 0]]
        steps.append([paths, nodes])
    cells = np.hstack(steps)
    return csr_matrix((np.ones(cells.shape[1], np.int64), tuple(cells)), shape)[positions]
