"""Each node's best split so far, kept on the device while batches of histograms come and go."""

from typing import NamedTuple

import cupy
import numpy as np
from numpy import inf

from gpuami.devices.cuda.histogram import PairCells
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import LOWEST_KEY, sort_key
from gpuami.devices.cuda.splitting.cuts import ScanOutput
from gpuami.devices.cuda.splitting.scans import scan_cells
from gpuami.devices.cuda.teams import member, n_members, over_teams, piece_of, team_highest, team_of, team_sum
from gpuami.rules.common import COLUMN, HIGH, LOW, N_FIELDS, STOP, THRESHOLD, Array, Nodes, Objective
from gpuami.rules.lanes import int64
from gpuami.rules.refining import WHOLE_COLUMN
from gpuami.rules.routing import first_at_least
from gpuami.rules.ties import outranks, score_key, tie_key


class Listed(NamedTuple):
    """The cells with rows of each node's best column, unless it has thresholds. They begin at `first`."""

    first: Array
    length: Array
    value: Array
    label: Array
    count: Array


class Winners(NamedTuple):
    """What a search has found so far.

    Attributes:
        records: float64, flat.
        floors: See `ScanOutput`.
        listed: Empty if no split is to be made from a column's values.
    """

    records: Array
    floors: Array
    listed: Listed


def column_tie(objective: Objective, column: int) -> int:
    return tie_key(objective.priority[int64(column)], STOP, 0)


def list_cells(cells: PairCells, pair: int, listed: Listed, node: int) -> None:
    """Copies a pair's cells that have rows. A negative pair has none."""
    histograms = cells.histograms
    group = max(pair, 0) // histograms.lanes
    lane, first = pair - group * histograms.lanes, histograms.first[group]
    start, stop = piece_of(first, cells.stop[group] if pair >= 0 else first, n_members())
    n_filled = 0
    for cell in range(start, stop):
        n_filled += histograms.count[cell * histograms.lanes + lane] > 0
    at, length = team_sum(n_filled)
    at += listed.first[node]
    for cell in range(start, stop):
        count = histograms.count[cell * histograms.lanes + lane]
        if count > 0:
            listed.value[at] = histograms.value[cell]
            listed.label[at] = histograms.label[cell]
            listed.count[at] = count
            at += 1
    if pair >= 0 and member() == 0:
        listed.length[node] = length


@Kernel
def pick_winners(objective: Objective, cells: PairCells, records: Array, is_raw: bool, out: Winners) -> None:
    """A team for each node finds its best pair, which takes the winner's place if it outranks that."""
    histograms = cells.histograms
    node, is_real = team_of(len(out.floors))
    start = first_at_least(histograms.node, 0, len(histograms.node), node)
    stop = first_at_least(histograms.node, 0, len(histograms.node), node + 1)
    stop = stop + (histograms.node[stop] == node) if is_real and histograms.node[start] == node else start
    score, tie, best = -inf, -1, -1
    if is_real and member() == 0:
        score = out.records[node * N_FIELDS]
        tie = column_tie(objective, out.records[node * N_FIELDS + COLUMN])
    for pair in range(start * histograms.lanes + member(), stop * histograms.lanes, n_members()):
        own = records[pair * N_FIELDS]
        if own > -inf and outranks(own, column_tie(objective, histograms.column[pair]), score, tie):
            score, tie, best = own, column_tie(objective, histograms.column[pair]), pair
    key = sort_key(score_key(score))
    rank = -tie if team_highest(key)[1] == key else LOWEST_KEY
    best = team_highest(best if team_highest(rank)[1] == rank else -1)[1]
    for field in range(member(), N_FIELDS if best >= 0 else 0, n_members()):
        own = records[best * N_FIELDS + field]
        is_code = field >= LOW and field <= HIGH
        out.records[node * N_FIELDS + field] = WHOLE_COLUMN * 1.0 if is_raw and is_code else own
    if histograms.split_type != THRESHOLD and len(out.listed.value) > 0:
        list_cells(cells, best, out.listed, node)


def update_winners(out: Winners, is_raw: bool, objective: Objective, nodes: Nodes, cells: PairCells) -> None:
    """Brings the winners up to date with some histograms, whose values are codes unless `is_raw`."""
    histograms, n_nodes, n_pairs = cells.histograms, len(out.floors), len(cells.histograms.column)
    records = cupy.empty(n_pairs * N_FIELDS)
    scan_cells(objective, nodes, cells, ScanOutput(records, 0, N_FIELDS, out.floors))
    longest = max(n_pairs // n_nodes, histograms.lanes, cells.longest * (histograms.split_type != THRESHOLD))
    lengths = longest, max(n_pairs, len(histograms.value))
    over_teams(pick_winners, n_nodes * (n_pairs > 0), lengths, objective, cells, records, is_raw, out)


def empty_listed(first: Array, n_cells: int, counts: type) -> Listed:
    value, label = cupy.empty((2, n_cells), np.int32)
    return Listed(first, cupy.empty(len(first), np.int64), value, label, cupy.empty(n_cells, counts))
