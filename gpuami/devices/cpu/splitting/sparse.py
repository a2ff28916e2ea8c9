"""Searching sparse columns, in time proportional to the entries that a node stores.

An entry is a *key*, `bin << label_bits | label`, in `sort.keys`, with its count in `sort.payload`. The zeros
are never visited: they are what the entries leave of the node's classes. One tree reads a block by rows, and
counts many keys into a table or sorts few. A forest's node reads the few columns that it draws.
"""

import threading
from math import log
from typing import NamedTuple

import numpy as np
from numpy import inf, int32
from numpy.typing import NDArray

from gpuami.devices.blocks import SparseBlock
from gpuami.devices.cpu.columns import COLUMN_FIELDS, HEADER, ROWS_PER_SEARCH, STORED, CodedColumn, column_at
from gpuami.devices.cpu.histogram.counting import count_of, entries_of, segments_of
from gpuami.devices.cpu.jit.compiler import inline, kernel, routine
from gpuami.devices.cpu.jit.intrinsics import bare, lowest_bit, pointer_to, prefetch
from gpuami.devices.cpu.jit.references import by_reference
from gpuami.devices.cpu.jit.simd import LANES, lane_bits, load
from gpuami.devices.cpu.sorting import RADIX_BITS, SortSpace, bits, sort_pairs
from gpuami.devices.cpu.splitting.dense import SplitOutput, scan_list, write_pair
from gpuami.devices.cpu.workspace import Search, aligned_zeros
from gpuami.devices.idioms import offsets
from gpuami.devices.numpy.arrays import count_indices
from gpuami.rules.common import MISSING, MULTIWAY, N_FIELDS, Array, Split
from gpuami.rules.criteria import Gain, Parent, may_reach, parent_of
from gpuami.rules.lanes import int64
from gpuami.rules.routing import first_at_least
from gpuami.rules.splitting import Pair, is_better, no_split, write_split
from gpuami.rules.ties import SLACK
from gpuami.rules.weights import weight_of

ROUNDING = 0.01  # nats; far more than fixed point can add to a gain
AHEAD = 8  # rows
FETCHED_ENTRIES = 128  # of each row
OUTSIDE = -1  # in place of the label of a row that is not in the node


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


class Entries(NamedTuple):
    """A `SparseBlock` and a level's rows."""

    indptr: Array
    bins: Array
    bin_position: Array
    first_bin: Array
    zero_bin: Array
    columns: Array
    split_type: int
    rows: Array


class KeySpace(threading.local):
    """Each thread's table, which is all zero between uses, and its room for keys. They only grow."""

    n_cells = n_keys = -1

    def fit(self, n_cells: int, n_keys: int) -> None:
        if n_cells > self.n_cells:
            self.n_cells, self.table = n_cells, aligned_zeros(n_cells + LANES, np.int32)
        if n_keys > self.n_keys:
            self.n_keys = n_keys
            self.sort = SortSpace._make(
                [*np.empty((4, n_keys), np.int64), np.empty(1 << RADIX_BITS, np.int64)]
            )


@inline
def fetch_entries(indptr: Array, entries: Array, rows: Array, i: int, last: int) -> None:
    """Starts loading the entries of a row that comes after `rows[i]`, up to `rows[last]`."""
    prefetch(indptr, rows[min(i + 2 * AHEAD, last)])
    row = rows[min(i + AHEAD, last)]
    for at in range(0, FETCHED_ENTRIES, 16):
        prefetch(entries, min(indptr[row] + at, indptr[row + 1]))


@inline
def first_from(block: Entries, start: int, stop: int, lowest: int) -> int:
    """The first of a row's entries whose bin is `lowest` or above, or their end."""
    if start == stop or block.bins[start] >= lowest:
        return start
    if block.bins[stop - 1] < lowest:
        return stop
    return first_at_least(block.bins, start, stop - start, lowest)


@routine
def gather_keys(
    search: Search, block: Entries, node: int, bins: tuple[int, int], table: Array, is_tabled: bool
) -> int:
    """Puts the node's keys for a range of bins in `sort`, in order, and returns their number."""
    (low, high), (first_class, n_classes), sort = bins, segments_of(search, node), search.space.sort
    label_bits, last, n_keys = bits(n_classes), entries_of(search, node)[1] - 1, 0
    for label in range(n_classes):
        origin = label - (low << label_bits)
        for i in range(search.first_entry[first_class + label], search.first_entry[first_class + label + 1]):
            fetch_entries(block.indptr, block.bins, block.rows, i, last)
            row = block.rows[i]
            start, stop, count = block.indptr[row], block.indptr[row + 1], count_of(search, row)
            start, stop = first_from(block, start, stop, low), first_from(block, start, stop, high)
            if is_tabled:
                for at in range(start, stop):
                    table[(int64(block.bins[at]) << label_bits) + origin] += int32(count)
            else:
                for at in range(start, stop):
                    sort.keys[n_keys] = int64(block.bins[at]) << label_bits | label
                    sort.payload[n_keys] = count
                    n_keys += 1
    if not is_tabled:
        sort_pairs(sort, n_keys)
        return n_keys
    for start in range(0, high - low << label_bits, LANES):
        filled = lane_bits(load(table, start) > 0)
        while filled:
            cell = start + lowest_bit(filled)
            sort.keys[n_keys], sort.payload[n_keys] = cell + (low << label_bits), table[cell]
            table[cell], n_keys, filled = 0, n_keys + 1, filled & filled - 1
    return n_keys


@kernel
def search_stored(given: Search, entries: Entries, into: SplitOutput, jobs: Array, table: Array) -> None:
    """Each job is (its number, node, first position, end, whether it is counted into `table`)."""
    search = by_reference(given)
    block = by_reference(entries)
    output = by_reference(into)
    (cells,) = bare((table,))
    keys = search.space.sort.keys
    for job in range(len(jobs)):
        node = jobs[job, 1]
        bins = (int64(block.first_bin[jobs[job, 2]]), int64(block.first_bin[jobs[job, 3]]))
        parent = parent_of(search.objective, search.nodes, node)
        label_bits = bits(segments_of(search, node)[1])
        describe_classes(search, parent)
        n_keys, best, stop = gather_keys(search, block, node, bins, cells, jobs[job, 4] > 0), no_split(), 0
        while stop < n_keys:
            start, position = stop, block.bin_position[keys[stop] >> label_bits]
            next_bin = int64(block.first_bin[position + 1])
            while stop < n_keys and keys[stop] >> label_bits < next_bin:
                stop += 1
            if can_skip(search, parent, (start, stop, label_bits), block.split_type, best):
                continue
            pair = Pair(parent, 0, 0, int64(block.columns[position]), -1)
            own = int64(block.first_bin[position]), int64(block.zero_bin[position]), next_bin - 1
            best = scan_keys(search, pair, (start, stop, label_bits), own, block.split_type, best)
            if output.n_columns and best.score > -inf:
                write_pair(output, node, best)
                best = no_split()
        if not output.n_columns:
            write_split(output.records, jobs[job, 0] * N_FIELDS, best)


class StoredColumns(NamedTuple):
    """Columns in the form of `columns.STORED`, end to end, and their description."""

    words: NDArray[np.int32]
    description: NDArray[np.int64]


@kernel
def write_columns(
    indptr: Array,
    bins: Array,
    bin_position: Array,
    first_bin: Array,
    lengths: Array,
    cursors: Array,
    words: Array,
) -> None:
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            position = bin_position[bins[entry]]
            at = cursors[position]
            words[at], words[at + lengths[position]] = row, bins[entry] - first_bin[position]
            cursors[position] = at + 1


def by_columns(block: SparseBlock) -> StoredColumns:
    first_bin, n_bins = block.first_bin[:-1], np.diff(block.first_bin) - 1
    lengths = np.add.reduceat(count_indices(block.bins, len(block.bin_position)), first_bin)
    first = offsets(HEADER + 2 * lengths)
    words, first = np.empty(first[-1], np.int32), first[:-1]
    words[first], words[first + 1] = lengths, block.zero_bin - first_bin
    write_columns(block.indptr, block.bins, block.bin_position, first_bin, lengths, first + HEADER, words)
    addresses = words.ctypes.data + words.itemsize * first
    fields = np.broadcast_arrays(block.columns, addresses, STORED, True, n_bins, n_bins, block.split_type)
    return StoredColumns(words, np.column_stack(fields))


@inline
def label_rows(search: Search, node: int, label_of: Array, are_inside: bool) -> None:
    first_class, n_classes = segments_of(search, node)
    for label in range(n_classes):
        for i in range(search.first_entry[first_class + label], search.first_entry[first_class + label + 1]):
            label_of[search.rows[i]] = label if are_inside else OUTSIDE


@inline
def column_keys(search: Search, node: int, column: CodedColumn, label_of: Array, label_bits: int) -> int:
    """Puts the keys of the node's entries in `sort`, in no order, and returns their number."""
    words = pointer_to(column.address, int32(0))
    sort = search.space.sort
    start, stop = entries_of(search, node)
    length, n_keys = int64(words[0]), 0
    if length > ROWS_PER_SEARCH * (stop - start):
        for i in range(start, stop):
            sort.keys[n_keys] = at = first_at_least(words, HEADER, length, search.rows[i])
            n_keys += words[at] == search.rows[i]
    else:
        for at in range(HEADER, HEADER + length):
            sort.keys[n_keys] = at
            n_keys += label_of[words[at]] != OUTSIDE
    for i in range(n_keys):
        row, code = words[sort.keys[i]], int64(words[sort.keys[i] + length])
        sort.keys[i], sort.payload[i] = code << label_bits | label_of[row], count_of(search, row)
    return n_keys


@routine
def search_stored_columns(search: Search, parent: Parent, n_chosen: int, label_of: Array) -> Split:
    """The node's best split among the first `n_chosen` columns, which are sparse.

    `label_of` has an int32 for each row of the table, which is `OUTSIDE` between uses.
    """
    node, best, last = parent.node, no_split(), n_chosen - 1
    label_bits = bits(segments_of(search, node)[1])
    label_rows(search, node, label_of, True)
    describe_classes(search, parent)
    for chosen in range(n_chosen):
        prefetch(search.columns, search.chosen[min(chosen + 2 * AHEAD, last)] * COLUMN_FIELDS + 1)
        prefetch(
            pointer_to(column_at(search.columns, search.chosen[min(chosen + AHEAD, last)]).address, int32(0)),
            0,
        )
        column = column_at(search.columns, search.chosen[chosen])
        keys = int64(0), column_keys(search, node, column, label_of, label_bits), label_bits
        if keys[1] and not can_skip(search, parent, keys, column.split_type, best):
            sort_pairs(search.space.sort, keys[1])
            bins = int64(0), int64(pointer_to(column.address, int32(0))[1]), column.missing
            best = scan_keys(
                search, Pair(parent, 0, 0, column.number, -1), keys, bins, column.split_type, best
            )
    label_rows(search, node, label_of, False)
    return best
