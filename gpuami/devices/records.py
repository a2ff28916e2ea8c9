"""Split records on the host, and the one order in which they are ranked."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.rules.criteria import rank_key
from gpuami.rules.layout import COLUMN, N_FIELDS, SCORE

Records = NDArray[np.float64]


def no_splits(*shape: int) -> Records:
    records = np.zeros((*shape, N_FIELDS))
    records[..., SCORE] = -np.inf
    return records


def first_of_each(owner: NDArray[Any], *keys: NDArray[Any]) -> NDArray[np.intp]:
    """For each distinct owner in ascending order, the element that is least by `keys` in turn."""
    order = np.lexsort((*keys[::-1], owner))
    is_first = np.ones(len(order), bool)
    is_first[1:] = owner[order[1:]] != owner[order[:-1]]
    return order[is_first]


def best_records(n_nodes: int, node: NDArray[Any], records: Records, priority: NDArray[np.int32]) -> Records:
    """Each node's best record: by rounded score, then by its column's priority."""
    winners = first_of_each(node, -rank_key(records[:, SCORE]), priority[records[:, COLUMN].astype(np.intp)])
    best = no_splits(n_nodes)
    best[node[winners]] = records[winners]
    return best
