"""One sparse column's histogram, from the entries that a node stores in it.

An entry is a *key*, `bin << label_bits | label`, in `sort.keys`, with its count in `sort.payload`. The
zeros are never visited: they are what the entries leave of the node's classes.
"""

from math import log

from numpy import inf

from gpuami.devices.cpu.compiler import inline, routine
from gpuami.devices.cpu.histogram import count_of, segments_of
from gpuami.devices.cpu.splitting import scan_list
from gpuami.devices.cpu.workspace import Search
from gpuami.rules.common import MISSING, MULTIWAY, Split
from gpuami.rules.criteria import Gain, Parent, may_reach
from gpuami.rules.splitting import Pair, is_better
from gpuami.rules.ties import SLACK
from gpuami.rules.weights import weight_of

ROUNDING = 0.01  # nats; far more than fixed point can add to a gain


@routine
def describe_classes(search: Search, parent: Parent) -> None:
    """Fills `space.classes`."""
    (first_class, n_classes), classes = segments_of(search, parent.node), search.space.classes
    for label in range(n_classes):
        total = count = search.nodes.totals[first_class + label]
        if search.objective.weight_shift:
            count = 0
            for i in range(
                search.first_entry[first_class + label], search.first_entry[first_class + label + 1]
            ):
                count += count_of(search, search.rows[i])
        classes.count[label] = count
        classes.surprise[label], classes.reciprocal[label] = log(parent.size / total), 1 / total


@inline
def is_hopeless(search: Search, parent: Parent, keys: tuple[int, int, int], floor: float) -> bool:
    """Whether the entries are too few for any two-way split to score `floor`.

    `keys` is (their start, end, label bits). The zeros stay together, so one child has stored rows alone.
    If s[c] of the n[c] in each class are stored, it gains at most the sum of
    s[c] (ln(n / n[c]) + s[c] / n[c]) nats, or under Gini twice the sum of s[c].
    """
    (start, stop, label_bits), sort, classes = keys, search.space.sort, search.space.classes
    size, surprise, shares = 0.0, 0.0, 0.0
    for i in range(start, stop):
        weight, label = weight_of(search.objective, sort.payload[i]), sort.keys[i] & (1 << label_bits) - 1
        size += weight
        surprise += weight * classes.surprise[label]
        shares += weight * classes.reciprocal[label]
    most = 2 * size if search.objective.is_gini else surprise + size * min(shares, 1.0)
    gain = Gain((most + ROUNDING) * search.objective.unit, 0)
    return floor > 0 and not may_reach(search.objective, parent, gain, floor)


@inline
def can_skip(
    search: Search, parent: Parent, keys: tuple[int, int, int], split_type: int, best: Split
) -> bool:
    return split_type != MULTIWAY and is_hopeless(search, parent, keys, best.score - SLACK)


@inline
def list_keys(search: Search, node: int, keys: tuple[int, int, int], bins: tuple[int, int, int]) -> None:
    """Fills `cells` from ascending keys. `bins` is the column's (first, that of zero, that of missing)."""
    (start, stop, label_bits), (first_bin, zero_bin, missing_bin) = keys, bins
    sort, cells, n_classes = search.space.sort, search.space.cells, segments_of(search, node)[1]
    cell, zeros, last = 0, -1, -1
    for i in range(start, stop):
        key = sort.keys[i]
        if key >> label_bits == zero_bin:  # a small value can share a bin with zero
            continue
        if zeros < 0 and key >> label_bits > zero_bin:
            zeros, cell = cell, cell + n_classes
        if key != last:
            cells.value[cell] = (
                MISSING if key >> label_bits == missing_bin else (key >> label_bits) - first_bin
            )
            cells.label[cell], cells.count[cell] = key & (1 << label_bits) - 1, 0
            cell, last = cell + 1, key
        cells.count[cell - 1] += sort.payload[i]
    if zeros < 0:
        zeros, cell = cell, cell + n_classes
    for label in range(n_classes):
        cells.value[zeros + label], cells.label[zeros + label] = zero_bin - first_bin, label
        cells.count[zeros + label] = search.space.classes.count[label]
    for i in range(start, stop):
        if sort.keys[i] >> label_bits != zero_bin:
            cells.count[zeros + (sort.keys[i] & (1 << label_bits) - 1)] -= sort.payload[i]
    cells.first[1] = cell


@inline
def scan_keys(
    search: Search,
    pair: Pair,
    keys: tuple[int, int, int],
    bins: tuple[int, int, int],
    split_type: int,
    best: Split,
) -> Split:
    """The better of `best` and the best split of the column that has these ascending keys."""
    list_keys(search, pair.parent.node, keys, bins)
    found = scan_list(search, search.space.cells, pair, split_type, best.score - SLACK)
    return found if found.score > -inf and is_better(search.objective, found, best) else best
