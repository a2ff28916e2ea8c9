"""From a node's class counts to its probabilities. A lane is one class of one node."""

from typing import NamedTuple

from numpy import maximum, minimum

from gpuami.rules.lanes import Lane, where


class Smoothing(NamedTuple):
    """How far a node's probabilities are shrunk towards its parent's.

    Attributes:
        shrinkage: The pseudo-rows, with the parent's probabilities, that are added to each node.
        rare_rows: If not 0, a rare class's probability falls only as a node grows large enough to
            expect this many rows of it.
    """

    n_classes: int
    shrinkage: float
    rare_rows: float


def shrunk(count: Lane, size: Lane, prior: Lane, rows: Lane) -> Lane:
    return (prior * rows + count) / (size + rows)


def class_share(smoothing: Smoothing, count: Lane, size: Lane, prior: Lane, is_rare: Lane) -> Lane:
    """Before a node's shares are scaled to sum to 1. Every class `is_rare` but the root's commonest."""
    share = shrunk(count, size, prior, smoothing.shrinkage)
    if smoothing.rare_rows:
        floor = shrunk(count, size, prior, minimum(size, smoothing.rare_rows / maximum(prior, 1e-12)))
        share = where(is_rare, maximum(share, floor), share)
    return share
