"""Scanning the runs that a kernel has filled, and keeping the results."""

from typing import NamedTuple

from numpy import inf

from gpuami.devices.cpu.compiler import inline, kernel, routine
from gpuami.devices.cpu.intrinsics import bare
from gpuami.rules.criteria import SLACK, rank_key
from gpuami.rules.layout import COLUMN, N_FIELDS, SCORE, Array, Nodes, Runs, Search
from gpuami.rules.walk import scan_pair, write_record


class Sink(NamedTuple):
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
def best_so_far(sink: Sink, job: int) -> float:
    """The score that a pair must match to be kept."""
    return -inf if sink.n_columns else sink.records[job * N_FIELDS + SCORE]


@routine
def scan_groups(
    search: Search, nodes: Nodes, runs: Runs, groups: tuple[int, int], sink: Sink, job: int
) -> None:
    """Scans every lane of a range of groups."""
    records = sink.records
    for group in range(*groups):
        for lane in range(runs.lanes):
            column = runs.column[group * runs.lanes + lane]
            at = job * N_FIELDS
            if sink.n_columns:
                at = (runs.node[group] * sink.n_columns + column) * sink.n_fields
            best = best_so_far(sink, job)
            found, charge = scan_pair(search, nodes, runs, (group, lane), (sink.moved, 0), best - SLACK)
            if found[0] <= best - SLACK:
                continue
            if sink.n_fields == 1:
                records[at] = found[0]
            elif rank_key(found[0]) > rank_key(best) or (
                rank_key(found[0]) == rank_key(best)
                and search.priority[column] < search.priority[int(records[at + COLUMN])]
            ):
                write_record(records, at, column, found, charge)


@kernel
def scan_listed(search: Search, nodes: Nodes, runs: Runs, sink: Sink, n_groups: int) -> None:
    """Each group is a job of its own."""
    for group in range(n_groups):
        scan_groups(bare(search), bare(nodes), bare(runs), (group, group + 1), bare(sink), group)
