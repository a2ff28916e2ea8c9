"""Finding each pair's best split, with a team for each pair and a *piece* of its cells for each member."""

import cupy
import numpy as np
from cupyx import jit
from numpy import inf

from gpuami.devices.cuda.frontier import span
from gpuami.devices.cuda.histogram import PairCells
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import int32, onward
from gpuami.devices.cuda.splitting.cuts import (
    ASK,
    BOUND,
    LOWEST,
    SCORE_EXACTLY,
    Leader,
    Piece,
    ScanOutput,
    ScanSpace,
    TeamScan,
    ask_expected_mi,
    close_pair,
    count_values,
    fill_asked,
    known_expected_mi,
    n_pieces,
    open_pair,
    pair_of,
    try_cut,
    write_record,
)
from gpuami.devices.cuda.teams import block_highest, member, n_members, over_teams, team_of, team_sum
from gpuami.rules.common import MISSING, MULTIWAY, STOP, THRESHOLD, Array, Histograms, Nodes, Objective
from gpuami.rules.criteria import Children, Gain, follows_direction, purity, term
from gpuami.rules.expectation import log_term
from gpuami.rules.lanes import int64
from gpuami.rules.splitting import Cut, Pair, count_in, moved_left, one_value, scored_split
from gpuami.rules.weights import rows_of, weight_of


def count_before(
    objective: Objective, nodes: Nodes, histograms: Histograms, pair: Pair, piece: Piece, moved: Array
) -> int:
    """Gives each piece the weight of each class before it, in `moved`, and returns the count before it."""
    node, lanes = pair.parent.node, histograms.lanes
    n_classes = span(nodes.first_class, node)
    pieces, own, count = n_pieces(nodes, node, piece.end - piece.first), member() * n_classes, 0
    for label in range(n_classes if member() < pieces else 0):
        moved[(own + label) * lanes] = 0
    for cell in range(piece.start, piece.stop if piece.stop < piece.end else 0):
        in_cell = count_in(histograms, pair, cell)
        count += in_cell
        moved[(own + histograms.label[cell]) * lanes] += weight_of(objective, in_cell)
    jit.syncthreads()
    for label in range(member(), n_classes if pieces > 1 else 0, n_members()):
        before = 0
        for at in range(label * lanes, (label + pieces * n_classes) * lanes, n_classes * lanes):
            moved[at], before = before, before + moved[at]
    return team_sum(count)[0]


def scan_piece(scan: TeamScan, pair: Pair, piece: Piece, last: int, side: int, best: Leader) -> Leader:
    """Moves a member's cells to the left one at a time. If `side` is 0, the missing rows start there."""
    objective, nodes, histograms = scan.objective, scan.nodes, scan.cells.histograms
    node, lanes = pair.parent.node, histograms.lanes
    moved = onward(scan.scratch.moved, piece.first * lanes + pair.lane)
    left = count_before(objective, nodes, histograms, pair, piece, moved)
    if piece.start == piece.stop:
        return best
    totals = onward(nodes.totals, nodes.first_class[node])
    n_classes = span(nodes.first_class, node)
    moved, stop, cell = onward(moved, member() * n_classes * lanes), piece.stop, piece.end - 1
    while side == 0 and cell >= piece.first and histograms.value[cell] == MISSING:
        moved[histograms.label[cell] * lanes] += weight_of(objective, count_in(histograms, pair, cell))
        left, stop, cell = left + count_in(histograms, pair, cell), min(stop, cell), cell - 1
    if stop <= piece.start:  # all its cells are missing, and `moved` has counted the earlier of those twice
        return best
    left_terms, right_terms = 0, 0
    for label in range(n_classes):
        left_terms += term(objective, int64(moved[label * lanes]))
        right_terms += term(objective, totals[label] - moved[label * lanes])
    children = Children(left, left_terms, right_terms)
    for cell in range(piece.start, stop):
        count = count_in(histograms, pair, cell)
        if count > 0:
            is_tried = histograms.value[cell] != last and last >= 0
            if is_tried and objective.has_directions and histograms.value[cell] != MISSING:
                left, second = weight_of(objective, children.left), int64(moved[lanes])
                is_tried = follows_direction(objective, nodes, node, pair.column, left, second)
            if is_tried:
                cut = Cut(last, int64(histograms.value[cell]), side)
                best = try_cut(scan, pair, children, cut, best)
            last, label = histograms.value[cell], histograms.label[cell]
            before = int64(moved[label * lanes])
            moved[label * lanes] = before + weight_of(objective, count)
            children = moved_left(objective, children, count, before, totals[label])
    return best


@Kernel
def scan_thresholds(
    objective: Objective, nodes: Nodes, cells: PairCells, scratch: ScanSpace, output: ScanOutput
) -> None:
    """As the rule of this name. Missing rows go right, and then, if there are any, left."""
    scan, histograms = TeamScan(objective, nodes, cells, scratch, output), cells.histograms
    best, penalty, turn, n_turns = Leader(LOWEST, -inf), 0, int32(0), int32(1)
    while turn < n_turns:
        pair, piece, floor = open_pair(scan, False)
        if scratch.stage != BOUND and block_highest(piece.end > piece.first) == 0:
            return
        pair, last, has_missing = count_values(objective, histograms, pair, piece)
        n_turns, penalty = 1 + block_highest(has_missing), pair.penalty
        best = Leader(max(floor, best.floor), best.score)
        if turn > has_missing:
            piece = Piece(piece.first, piece.first, piece.first, piece.first)
        best = scan_piece(scan, pair, piece, last, 1 - turn if has_missing else STOP, best)
        turn += 1
    close_pair(scan, penalty, best)


# Two blocks of 256 threads then fit a multiprocessor. With weights, so few registers would spill.
scan_thresholds.unweighted_options += ("--maxrregcount=128",)


def scan_table(scan: TeamScan, pair: Pair, piece: Piece) -> None:
    """As the rule `scan_multiway`."""
    objective, nodes, cells, scratch, output = scan
    histograms = cells.histograms
    node, cell = pair.parent.node, piece.start
    purities, logs, expected_mi, n_large = 0, 0, 0, 0
    while cell < piece.stop:
        cell, children = one_value(objective, nodes, histograms, pair, cell, piece.end)
        weight = weight_of(objective, children.left)
        if weight > 0 and scratch.stage == ASK:
            ask_expected_mi(objective, nodes, scratch.asked, node, weight)
        elif weight > 0:
            purities += purity(objective, children.left_terms, weight)
            logs += log_term(objective, weight)
            expected_mi += known_expected_mi(objective, nodes, node, weight)
            n_large += rows_of(children.left) >= objective.min_samples_leaf
    if scratch.stage == ASK:
        return
    split_info = log_term(objective, pair.parent.size) - team_sum(logs)[1]
    gain = Gain(team_sum(purities)[1] - pair.parent.purity, split_info)
    expected_mi, n_large = team_sum(expected_mi)[1], team_sum(n_large)[1]
    number, is_real = team_of(len(histograms.column))
    if is_real and member() == 0 and n_large >= 2:
        whole = pair_of(objective, nodes, histograms, number, 0)
        write_record(output, number, node, scored_split(objective, whole, Cut(0, 0, STOP), gain, expected_mi))


@Kernel
def scan_values(
    objective: Objective, nodes: Nodes, cells: PairCells, scratch: ScanSpace, output: ScanOutput
) -> None:
    """As the rule `scan_one_vs_rest`. A member takes the values that begin in its piece."""
    scan, histograms = TeamScan(objective, nodes, cells, scratch, output), cells.histograms
    pair, piece, floor = open_pair(scan, histograms.split_type == MULTIWAY)
    best = Leader(floor, -inf)
    if scratch.stage != BOUND and block_highest(piece.end > piece.first) == 0:
        return
    pair = count_values(objective, histograms, pair, piece)[0]
    cell = piece.start
    while cell > piece.first and cell < piece.stop and histograms.value[cell] == histograms.value[cell - 1]:
        cell += 1
    piece = Piece(cell, piece.stop, piece.first, piece.end)
    if histograms.split_type == MULTIWAY and scratch.stage != BOUND:
        scan_table(scan, pair, piece)
    while cell < piece.stop and histograms.split_type != MULTIWAY:
        value = int64(histograms.value[cell])
        cell, children = one_value(objective, nodes, histograms, pair, cell, piece.end)
        best = try_cut(scan, pair, children, Cut(value, value, STOP), best)
    close_pair(scan, pair.penalty, best)


def scan_cells(objective: Objective, nodes: Nodes, cells: PairCells, output: ScanOutput) -> None:
    """Writes the best split of each pair that has one. If pairs compete, a sure loser may have none."""
    histograms = cells.histograms
    n_pairs, n_counts = len(histograms.column), len(histograms.count)
    kernel = scan_thresholds if histograms.split_type == THRESHOLD else scan_values
    size = cells.longest, n_counts
    asked = cupy.empty(min(len(nodes.expected_mi), 4 * n_counts) + 1, np.int32)
    arrays = cupy.empty((n_pairs, 2)), cupy.empty(n_counts, np.int32), asked
    for stage in (BOUND, ASK, SCORE_EXACTLY) if objective.is_adjusted else (BOUND, SCORE_EXACTLY):
        over_teams(kernel, n_pairs, size, objective, nodes, cells, ScanSpace(stage, *arrays), output)
        if stage == ASK and n_pairs:
            fill_asked(objective, nodes, asked)


def scan_into(records: Array, objective: Objective, nodes: Nodes, cells: PairCells) -> None:
    """`records` has shape (pairs, fields), or (nodes, d, fields)."""
    n_columns = records.shape[1] if records.ndim == 3 else 0
    output = ScanOutput(records.reshape(-1), n_columns, records.shape[-1], cupy.empty(0, np.uint64))
    scan_cells(objective, nodes, cells, output)
