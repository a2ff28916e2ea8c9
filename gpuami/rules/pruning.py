"""Which nodes are split further, and which splits of a grown tree are kept."""

from typing import NamedTuple

from gpuami.rules.common import Array
from gpuami.rules.lanes import Lane

PATIENCE = 8  # weak splits in a row that are tried, in case one below makes up for them, as in XOR


class Limits(NamedTuple):
    """A node is a leaf at `max_depth`, or with under `min_samples_split` rows.

    A split is *weak* unless its adjusted gain, in nats, exceeds `min_gain`.
    """

    max_depth: int
    min_samples_split: int
    min_gain: float


def is_open(limits: Limits, depth: Lane, rows: Lane, n_classes: Lane, n_weak: Lane) -> Lane:
    """`n_weak` is the number of weak splits in a row just above the node."""
    large = rows >= limits.min_samples_split
    return (depth < limits.max_depth) & (n_classes > 1) & large & (n_weak < PATIENCE)


def weak_splits(limits: Limits, n_weak: Lane, adjusted_gain: Lane) -> Lane:
    """`n_weak` for the children of a split."""
    return (n_weak + 1) * (adjusted_gain <= limits.min_gain)


FEWER_ERRORS = 0.1  # that a subtree must save, as in C4.5


def cut_back(
    parent: Array, surplus: Array, errors: Array, sure: float, scratch: Array, splits: Array
) -> None:
    """Clears `splits` for each node whose subtree is not kept, and for all below it.

    A subtree is kept if the `surplus` of its splits sums to more than 0, and if it also makes fewer
    errors than its root would as a leaf or has a split whose surplus is above `sure`.

    Args:
        parent: Each node comes after its parent, and a root has -1.
        surplus: Each split's adjusted gain less the minimum, or NaN if gains do not count.
        errors: Each node's estimated errors as a leaf, or NaN if errors do not count.
        sure: The surplus above which a split is kept even if it saves no errors.
        scratch: Three float64 zeros for each node. The first becomes the surplus that is kept below it.
        splits: Whether each node splits.
    """
    for node in range(len(parent) - 1, -1, -1):
        total, below = surplus[node] + scratch[3 * node], scratch[3 * node + 1]
        certain = surplus[node] > sure or scratch[3 * node + 2] > 0
        if total <= 0 or (below + FEWER_ERRORS >= errors[node] and not certain):
            splits[node] = False
        if parent[node] >= 0 and splits[node]:
            scratch[3 * parent[node]] += total
            scratch[3 * parent[node] + 1] += below
            scratch[3 * parent[node] + 2] += certain
        elif parent[node] >= 0:
            scratch[3 * parent[node] + 1] += errors[node]
    for node in range(len(parent)):
        splits[node] = splits[node] and (parent[node] < 0 or splits[parent[node]])
