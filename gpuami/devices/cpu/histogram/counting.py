"""Building a node's histograms from dense codes: as tables, or as lists of the cells that have rows."""

from numpy import int32, uint8

from gpuami.devices.cpu.columns import CodedColumn, column_at, read_codes
from gpuami.devices.cpu.jit.compiler import compact, inline, kernel, routine
from gpuami.devices.cpu.jit.intrinsics import bare, lowest_bit, pointer_to, prefetch
from gpuami.devices.cpu.jit.references import by_reference
from gpuami.devices.cpu.sorting import bits, sort_pairs
from gpuami.devices.cpu.workspace import LABEL_STEP, MARKED_TABLE, SLOT_STEP, SLOTS, Search
from gpuami.rules.common import MISSING, Array, Histograms
from gpuami.rules.lanes import int64, where

CHUNK_ROWS = 64  # whose codes stay in the first cache while each group of columns is counted
FETCHED_ROWS = 256  # of a class, from which they are counted in chunks, each while the next is loading
MARKS_PER_ROW = 512  # as many are read in the time of sorting one row
ALL_ROWS = 2**62


@inline
def segments_of(search: Search, node: int) -> tuple[int, int]:
    """The node's first segment, and how many it has."""
    first = search.nodes.first_class[node]
    return first, search.nodes.first_class[node + 1] - first


@inline
def entries_of(search: Search, node: int) -> tuple[int, int]:
    """Where the node's rows begin and end in `search.rows`."""
    first_class = search.nodes.first_class
    return search.first_entry[first_class[node]], search.first_entry[first_class[node + 1]]


@inline
def count_of(search: Search, row: int) -> int:
    return search.weights.count[row & search.weight_mask]


@inline
def add_cell(cells: Histograms, cell: int, value: int, label: int, count: int) -> int:
    cells.value[cell], cells.label[cell], cells.count[cell] = value, label, count
    return cell + 1


@inline
def count_four(
    search: Search, rows: tuple[int, int, int, bool], slots: tuple[int, int], table: Array, at: int
) -> None:
    """Counts up to four columns in one pass, so that additions to the same cell need not wait in turn.

    `rows` is (first entry, end, stride of the codes, whether they are weighted), and `slots` is
    (the first, how many are left).
    """
    (start, stop, stride, is_weighted), (slot, n_left), queued = rows, slots, search.space.queued
    a, b = pointer_to(queued[slot], uint8(0)), pointer_to(queued[slot + 1], uint8(0))
    c, d = pointer_to(queued[slot + 2], uint8(0)), pointer_to(queued[slot + 3], uint8(0))
    for i in range(start, stop):
        row = int64(search.rows[i])
        count, line = int32(search.weights.count[row] if is_weighted else 1), row * stride
        table[at + a[line]] += count
        if n_left > 1:
            table[at + SLOT_STEP + b[line]] += count
        if n_left > 2:
            table[at + 2 * SLOT_STEP + c[line]] += count
        if n_left > 3:
            table[at + 3 * SLOT_STEP + d[line]] += count


@routine
def count_slots(
    search: Search, node: int, entries: tuple[int, int], n_slots: int, stride: int, table: Array, origin: int
) -> None:
    """Adds the node's rows within a range of entries to the queued columns' tables, from `origin` on."""
    first_class, n_classes = segments_of(search, node)
    first_code, last_code = search.space.queued[0], search.space.queued[n_slots - 1]
    is_weighted, share = search.objective.is_weighted, -(-CHUNK_ROWS // (n_slots + 3 >> 2))
    for label in range(n_classes):
        start = max(search.first_entry[first_class + label], entries[0])
        end = min(search.first_entry[first_class + label + 1], entries[1])
        fetches = stride > 1 and end - start > FETCHED_ROWS
        while start < end:
            stop = min(start + CHUNK_ROWS, end) if fetches else end
            for slot in range(0, n_slots, 4):
                if fetches:  # a share of the next chunk
                    top = stop + (slot >> 2) * share
                    for i in range(top, min(top + share, end)):
                        prefetch(pointer_to(first_code, uint8(0)), search.rows[i] * stride)
                        prefetch(pointer_to(last_code, uint8(0)), search.rows[i] * stride)
                        prefetch(search.weights.count, search.rows[i] & search.weight_mask)
                at, n_left = origin + label * LABEL_STEP + slot * SLOT_STEP, n_slots - slot
                if n_left < 4:
                    count_four(search, (start, stop, stride, is_weighted), (slot, n_left), table, at)
                elif is_weighted:  # with constants, the usual cases get loops of their own
                    count_four(search, (start, stop, stride, True), (slot, 4), table, at)
                else:
                    count_four(search, (start, stop, stride, False), (slot, 4), table, at)
            start = stop


@kernel
def count_jobs(given: Search, jobs: Array, n_columns: int, tables: Array) -> None:
    """Each job is (node, first entry, end, where its tables begin in `tables`)."""
    search, (out,) = by_reference(given), bare((tables,))
    for job in range(len(jobs)):
        node, entries, origin = jobs[job, 0], (jobs[job, 1], jobs[job, 2]), jobs[job, 3]
        for start in range(0, n_columns, SLOTS):
            n_slots = min(n_columns - start, SLOTS)
            for slot in range(n_slots):
                search.space.queued[slot] = column_at(search.columns, start + slot).address
            count_slots(search, node, entries, n_slots, column_at(search.columns, start).stride, out, origin)
            origin += segments_of(search, node)[1] * LABEL_STEP


@compact
def list_slot(search: Search, node: int, column: CodedColumn, slot: int) -> None:
    """Fills `cells` from a slot of the table, which is cleared."""
    table, cells, n_cells = search.space.table, search.space.cells, 0
    for code in range(column.n_bins + (column.missing >= 0)):
        is_missing = code == column.n_bins
        at = slot * SLOT_STEP + (column.missing if is_missing else code)
        for label in range(segments_of(search, node)[1]):
            count = table[at + label * LABEL_STEP]
            table[at + label * LABEL_STEP] = 0
            cells.value[n_cells], cells.label[n_cells] = MISSING if is_missing else code, label
            cells.count[n_cells] = count
            n_cells += count > 0
    cells.first[1] = n_cells


@inline
def gather_codes(search: Search, node: int, column: CodedColumn) -> None:
    start, stop = entries_of(search, node)
    read_codes(column, search.rows, start, stop, search.space.codes, 0)


@inline
def table_width(column: CodedColumn) -> int:
    return max(column.n_bins, column.missing + 1)


@inline
def list_by_marks(search: Search, node: int, column: CodedColumn, label_bits: int) -> None:
    space, cells, (first_class, n_classes) = search.space, search.space.cells, segments_of(search, node)
    start, n_cells = search.first_entry[first_class], 0
    for label in range(n_classes):
        for i in range(search.first_entry[first_class + label], search.first_entry[first_class + label + 1]):
            at = int64(space.codes[i - start]) << label_bits | label
            space.small_table[at] += count_of(search, search.rows[i])
            space.marks[at >> 6] |= 1 << (at & 63)
    for word in range((table_width(column) << label_bits) + 63 >> 6):
        pending, space.marks[word] = space.marks[word], 0
        while pending:
            at = word << 6 | lowest_bit(pending)
            cells.value[n_cells] = MISSING if at >> label_bits == column.missing else at >> label_bits
            cells.label[n_cells], cells.count[n_cells] = at & (1 << label_bits) - 1, space.small_table[at]
            space.small_table[at], n_cells, pending = 0, n_cells + 1, pending & pending - 1
    cells.first[1] = n_cells


@inline
def list_by_sorting(search: Search, node: int, column: CodedColumn) -> None:
    codes, cells, sort = search.space.codes, search.space.cells, search.space.sort
    (first_class, n_classes), (start, stop) = segments_of(search, node), entries_of(search, node)
    for label in range(n_classes):
        for i in range(search.first_entry[first_class + label], search.first_entry[first_class + label + 1]):
            sort.keys[i - start], sort.payload[i - start] = codes[i - start], label << 32 | search.rows[i]
    sort_pairs(sort, stop - start)  # it is stable, so equal codes stay in class order
    cell, last, count = -1, -1, 0
    for i in range(stop - start):
        code, label = sort.keys[i], sort.payload[i] >> 32
        is_new = code << 32 | label != last
        cell += is_new
        count = where(is_new, 0, count) + count_of(search, sort.payload[i] & 0xFFFFFFFF)
        cells.value[cell], cells.label[cell] = where(code == column.missing, MISSING, code), label
        cells.count[cell], last = count, code << 32 | label
    cells.first[1] = cell + 1


@compact
def list_codes(search: Search, node: int, column: CodedColumn) -> None:
    """Fills `cells` from the gathered codes."""
    n_classes, (start, stop) = segments_of(search, node)[1], entries_of(search, node)
    if table_width(column) << bits(n_classes) <= min(MARKS_PER_ROW * (stop - start), MARKED_TABLE):
        list_by_marks(search, node, column, bits(n_classes))
    else:
        list_by_sorting(search, node, column)
