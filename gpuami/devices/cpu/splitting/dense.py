"""Finding a node's best split among some dense columns.

A column of bytes whose table is not too empty is counted into one, 32 columns at a time, and its cuts are
screened. Any other has its cells listed and scanned, and so has a table that the screen cannot take.
"""

from typing import NamedTuple

from numpy import inf

from gpuami.devices.cpu.columns import CodedColumn, column_at
from gpuami.devices.cpu.histogram.counting import (
    ALL_ROWS,
    count_slots,
    entries_of,
    gather_codes,
    list_codes,
    list_slot,
    segments_of,
)
from gpuami.devices.cpu.jit.compiler import compact, inline, kernel
from gpuami.devices.cpu.jit.intrinsics import bare, copy
from gpuami.devices.cpu.jit.references import by_reference
from gpuami.devices.cpu.splitting.screen import best_of_lanes, can_screen, label_lanes, lanes_from_table
from gpuami.devices.cpu.workspace import LABEL_STEP, MOST_CLASSES, SLOTS, WAITING_LANES, Search
from gpuami.rules.common import (
    MULTIWAY,
    N_FIELDS,
    SCORE,
    Array,
    Histograms,
    Nodes,
    Objective,
    Split,
)
from gpuami.rules.criteria import Parent, parent_of
from gpuami.rules.lanes import int64
from gpuami.rules.splitting import Pair, is_better, no_split, read_split, scan_column, scan_pair, write_split
from gpuami.rules.ties import SLACK

CELLS_PER_ROW = 128  # of a table; as many are read in the time of listing and scanning one row


class SplitOutput(NamedTuple):
    """Where split records go.

    Attributes:
        records: float64, flat.
        moved: int32 scratch space for the scan.
        n_columns: 0 to keep each job's best record; else d, to keep one for each (node, column).
        n_fields: `N_FIELDS`, or 1 for scores alone.
    """

    records: Array
    moved: Array
    n_columns: int
    n_fields: int


@inline
def write_pair(output: SplitOutput, node: int, split: Split) -> None:
    at = (node * output.n_columns + split.column) * output.n_fields
    if output.n_fields == 1:
        output.records[at] = split.score
    else:
        write_split(output.records, at, split)


@compact
def scan_list(search: Search, cells: Histograms, pair: Pair, split_type: int, floor: float) -> Split:
    return scan_column(
        search.objective, search.nodes, cells, pair, split_type, (search.space.moved, 0), floor
    )


@inline
def is_tabled(search: Search, column: CodedColumn, n_rows: int, n_classes: int) -> bool:
    """Whether a table is the quickest way to a column's cuts, by rough counts of instructions."""
    if n_classes > MOST_CLASSES or search.objective.weight_shift or column.is_wide:
        return False
    is_screened = column.split_type != MULTIWAY and can_screen(search.objective)
    return column.n_bins * n_classes <= (CELLS_PER_ROW * n_rows if is_screened else 8 * n_rows + 16)


@inline
def count_group(search: Search, node: int, start: int, n_chosen: int, counted: Array, origin: int) -> int:
    """Fills the table for the chosen columns from `start` on that fit it. Returns where they end.

    If `origin` is not negative, their tables are counted already, and begin there in `counted`.
    """
    (top, bottom), n_classes = entries_of(search, node), segments_of(search, node)[1]
    if origin >= 0:
        length = n_classes * LABEL_STEP
        copy(search.space.table, 0, counted, origin + start // SLOTS * length, length)
        return min(start + SLOTS, n_chosen)
    stop, n_slots, stride = start, 0, column_at(search.columns, search.chosen[start]).stride
    while stop < n_chosen and n_slots < SLOTS:
        column = column_at(search.columns, search.chosen[stop])
        if column.stride != stride:
            break
        search.space.queued[n_slots] = column.address
        n_slots += is_tabled(search, column, bottom - top, n_classes)
        stop += 1
    if n_slots:
        count_slots(search, node, (top, ALL_ROWS), n_slots, stride, search.space.table, 0)
    return stop


@compact
def search_columns(
    search: Search, parent: Parent, n_chosen: int, output: SplitOutput, counted: Array, origin: int
) -> Split:
    """The node's best split among the first `n_chosen` columns, unless `output` takes each one's."""
    node, screens = parent.node, can_screen(search.objective)
    (top, bottom), n_classes = entries_of(search, node), segments_of(search, node)[1]
    best, n_lanes, stop, slot = no_split(), 0, 0, 0
    for chosen in range(n_chosen):
        if chosen == stop:
            stop, slot = count_group(search, node, chosen, n_chosen, counted, origin), 0
        column = column_at(search.columns, search.chosen[chosen])
        has_table = origin >= 0 or is_tabled(search, column, bottom - top, n_classes)
        if not has_table or column.split_type == MULTIWAY or not screens:
            if has_table:
                list_slot(search, node, column, slot)
            else:
                gather_codes(search, node, column)
                list_codes(search, node, column)
            pair = Pair(parent, 0, 0, column.number, -1)
            found = scan_list(search, search.space.cells, pair, column.split_type, best.score - SLACK)
            best = found if found.score > -inf and is_better(search.objective, found, best) else best
        else:
            n_values = lanes_from_table(search, node, column, slot, n_lanes)
            search.space.constant[0] |= int64(n_values < 2) << min(search.chosen[chosen], 63)
            n_lanes = label_lanes(search, parent, column, n_lanes, n_values)
        slot += has_table
        if n_lanes and (n_lanes > WAITING_LANES or chosen + 1 == n_chosen or output.n_columns):
            best, n_lanes = best_of_lanes(search, parent, n_lanes, best), 0
        if output.n_columns and best.score > -inf:
            write_pair(output, node, best)
            best = no_split()
    return best


@kernel
def search_jobs(given: Search, into: SplitOutput, jobs: Array, tables: Array) -> None:
    """Each job is (its number, node, first position, end, where its tables begin in `tables` or -1)."""
    search, output, (counted,) = by_reference(given), by_reference(into), bare((tables,))
    for job in range(len(jobs)):
        node, start, stop = jobs[job, 1], jobs[job, 2], jobs[job, 3]
        for position in range(start, stop):
            search.chosen[position - start] = position
        parent = parent_of(search.objective, search.nodes, node)
        best = search_columns(search, parent, stop - start, output, counted, jobs[job, 4])
        if not output.n_columns:
            write_split(output.records, jobs[job, 0] * N_FIELDS, best)


@inline
def floor_of(output: SplitOutput, job: int) -> float:
    """The score under which a split is of no use."""
    return -inf if output.n_columns else output.records[job * N_FIELDS + SCORE] - SLACK


@inline
def scan_lane(
    objective: Objective,
    nodes: Nodes,
    histograms: Histograms,
    place: tuple[int, int],
    output: SplitOutput,
    job: int,
) -> None:
    """Scans one (group, lane), and keeps its split if it is wanted."""
    (group, lane), floor = place, floor_of(output, job)
    split = scan_pair(objective, nodes, histograms, group, lane, (output.moved, 0), floor)
    if split.score <= floor:
        return
    if output.n_columns:
        write_pair(output, histograms.node[group], split)
    elif is_better(objective, split, read_split(output.records, job * N_FIELDS)):
        write_split(output.records, job * N_FIELDS, split)


@kernel
def scan_listed(
    objective: Objective, nodes: Nodes, histograms: Histograms, output: SplitOutput, n_groups: int
) -> None:
    """Each group is a job of its own."""
    settings, level, into = by_reference(objective), by_reference(nodes), by_reference(output)
    for group in range(n_groups):
        for lane in range(histograms.lanes):
            scan_lane(settings, level, bare(histograms), (group, lane), into, group)
