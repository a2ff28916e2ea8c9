"""A sparse block by columns, and the search of the few that a forest's node draws."""

from typing import NamedTuple

import numpy as np
from numpy import int32
from numpy.typing import NDArray

from gpuami.devices.blocks import SparseBlock
from gpuami.devices.cpu.columns import COLUMN_FIELDS, HEADER, ROWS_PER_SEARCH, STORED, CodedColumn, column_at
from gpuami.devices.cpu.compiler import inline, kernel, routine
from gpuami.devices.cpu.histogram import count_of, entries_of, segments_of
from gpuami.devices.cpu.intrinsics import pointer_to, prefetch
from gpuami.devices.cpu.sorting import bits, sort_pairs
from gpuami.devices.cpu.sparse_histogram import can_skip, describe_classes, scan_keys
from gpuami.devices.cpu.workspace import Search
from gpuami.devices.idioms import offsets
from gpuami.devices.numpy.arrays import count_indices
from gpuami.rules.common import Array, Split
from gpuami.rules.criteria import Parent
from gpuami.rules.lanes import int64
from gpuami.rules.routing import first_at_least
from gpuami.rules.splitting import Pair, no_split

OUTSIDE = -1  # in place of the label of a row that is not in the node
AHEAD = 8  # columns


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
def gather_keys(search: Search, node: int, column: CodedColumn, label_of: Array, label_bits: int) -> int:
    """Puts the keys of the node's entries in `sort`, in no order, and returns their number."""
    words, sort, (start, stop) = (
        pointer_to(column.address, int32(0)),
        search.space.sort,
        entries_of(search, node),
    )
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
        keys = int64(0), gather_keys(search, node, column, label_of, label_bits), label_bits
        if keys[1] and not can_skip(search, parent, keys, column.split_type, best):
            sort_pairs(search.space.sort, keys[1])
            bins = int64(0), int64(pointer_to(column.address, int32(0))[1]), column.missing
            best = scan_keys(
                search, Pair(parent, 0, 0, column.number, -1), keys, bins, column.split_type, best
            )
    label_rows(search, node, label_of, False)
    return best
