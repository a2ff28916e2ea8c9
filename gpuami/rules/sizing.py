"""What some trial trees' errors on unseen rows tell of a whole forest, under each of several limits on size.

A row that stops at its first node below a limit ends where that limit would have left it, so one pass serves
every limit. The product of two different trees' errors estimates an endless forest's squared error. Like
pruning, this has no lanes.
"""

from typing import NamedTuple

from gpuami.rules.common import Array
from gpuami.rules.lanes import int64


class Trial(NamedTuple):
    """Some trees and some rows.

    Attributes:
        parent, sizes: Each node's, as in `Trees`.
        shares: Each node's probabilities, shape (nodes, classes).
        ends: Shape (trees, rows). Negative where the tree has seen the row.
        labels, weights: Each row's.
    """

    parent: Array
    sizes: Array
    shares: Array
    ends: Array
    labels: Array
    weights: Array


def sum_errors(trial: Trial, limits: Array, errors: Array, squares: Array, products: Array) -> None:
    """For each ascending limit, adds to `squares` each tree's squared error, and to `products` each row's
    square of their sum. `errors` is working space of zeros, shape (limits, classes)."""
    for row in range(len(trial.labels)):
        for tree in range(len(trial.ends)):
            node = int64(trial.ends[tree, row])
            for at in range(len(limits) if node >= 0 else 0):
                while trial.parent[node] >= 0 and trial.sizes[trial.parent[node]] < limits[at]:
                    node = trial.parent[node]
                own, summed, square = trial.shares[node], errors[at], 0.0
                for label in range(len(own)):
                    error = (label == trial.labels[row]) - own[label]
                    summed[label], square = summed[label] + error, square + error * error
                squares[at] += trial.weights[row] * square
        for at in range(len(limits)):
            summed, square = errors[at], 0.0
            for label in range(len(summed)):
                summed[label], square = 0.0, square + summed[label] * summed[label]
            products[at] += trial.weights[row] * square
