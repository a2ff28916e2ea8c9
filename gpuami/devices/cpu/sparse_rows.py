"""Searching all the columns of a sparse block, in time proportional to a node's stored entries.

The entries become ascending keys, as `sparse_histogram` reads them. They are counted into a table with
a cell for each key if they are many, and sorted if they are few.
"""

import threading
from typing import NamedTuple

import numpy as np
from numpy import inf, int32

from gpuami.devices.cpu.compiler import inline, kernel, routine
from gpuami.devices.cpu.histogram import count_of, entries_of, segments_of
from gpuami.devices.cpu.intrinsics import bare, lowest_bit, prefetch
from gpuami.devices.cpu.references import by_reference
from gpuami.devices.cpu.simd import LANES, lane_bits, load
from gpuami.devices.cpu.sorting import RADIX_BITS, SortSpace, bits, sort_pairs
from gpuami.devices.cpu.sparse_histogram import can_skip, describe_classes, scan_keys
from gpuami.devices.cpu.splitting import SplitOutput, write_pair
from gpuami.devices.cpu.workspace import Search, aligned_zeros
from gpuami.rules.common import N_FIELDS, Array
from gpuami.rules.criteria import parent_of
from gpuami.rules.lanes import int64
from gpuami.rules.routing import first_at_least
from gpuami.rules.splitting import Pair, no_split, write_split

AHEAD = 8  # rows
FETCHED_ENTRIES = 128  # of each row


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
                    sort.keys[n_keys], sort.payload[n_keys] = (
                        int64(block.bins[at]) << label_bits | label,
                        count,
                    )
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
    search, block, output, (cells,) = (
        by_reference(given),
        by_reference(entries),
        by_reference(into),
        bare((table,)),
    )
    keys = search.space.sort.keys
    for job in range(len(jobs)):
        node, bins = (
            jobs[job, 1],
            (int64(block.first_bin[jobs[job, 2]]), int64(block.first_bin[jobs[job, 3]])),
        )
        parent, label_bits = (
            parent_of(search.objective, search.nodes, node),
            bits(segments_of(search, node)[1]),
        )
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
