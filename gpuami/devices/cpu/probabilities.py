"""The class probabilities of nodes, one node after another."""

from numpy import uint64

from gpuami.devices.cpu.jit.compiler import inline, kernel
from gpuami.devices.cpu.jit.intrinsics import bare
from gpuami.rules.common import Array, ClassCounts
from gpuami.rules.probabilities import Smoothing, class_share

MOST_CLASSES = 128  # NumPy sums a longer row in yet another order


@inline
def row_sum(table: Array, at: int, size: int) -> float:
    """In NumPy's order: eight running sums, those in pairs, and then the rest one by one."""
    a = b = c = d = e = f = g = h = 0.0
    for i in range(at, at + (size & ~7), 8):
        a, b, c, d = a + table[i], b + table[i + 1], c + table[i + 2], d + table[i + 3]
        e, f, g, h = e + table[i + 4], f + table[i + 5], g + table[i + 6], h + table[i + 7]
    total = ((a + b) + (c + d)) + ((e + f) + (g + h))
    for i in range(at + (size & ~7), at + size):
        total += table[i]
    return total


@inline
def fill_nodes(trees: ClassCounts, smoothing: Smoothing, table: Array, start: int, stop: int) -> None:
    n_classes, commonest = smoothing.n_classes, 0
    for node in range(start, stop):
        at, above, size = node * n_classes, trees.parent[node] * n_classes, 0.0
        for entry in range(trees.count_first[node], trees.count_first[node + 1]):
            table[at + trees.count_class[entry]] = trees.evidence[entry]
            size += trees.evidence[entry]
        if above < 0:
            commonest = 0
            for label in range(n_classes):
                commonest = label if table[at + label] > table[at + commonest] else commonest
        elif smoothing.shrinkage:
            for label in range(n_classes):
                count, prior = table[at + label], table[above + label]
                table[at + label] = class_share(smoothing, count, size, prior, label != commonest)
        total = row_sum(table, at, n_classes)
        for label in range(n_classes):
            table[uint64(at + label)] /= total


@kernel
def fill_probabilities(trees: ClassCounts, smoothing: Smoothing, table: Array, start: int, stop: int) -> None:
    """Fills the rows of some whole trees' nodes in the flattened table, which starts as zeros."""
    (cells,), (n_classes, shrinkage, rare_rows) = bare((table,)), smoothing
    if n_classes == 2 and not rare_rows:  # constants leave no loops over classes
        fill_nodes(bare(trees), Smoothing(2, shrinkage, 0.0), cells, start, stop)
    else:
        fill_nodes(bare(trees), smoothing, cells, start, stop)
