"""What both scan kernels do with a pair and its cuts, and the tables that they look scores up in.

A scan first asks for the few entries of the expected MI that could decide it, and a kernel of its own
fills those. So the scan needs no registers for them, and no warp waits while one lane sums a tail.

A scan goes over the cells in three stages. `BOUND` brackets each score by bounds on the expected MI,
which gives a *floor* that the winner must reach. `ASK` lists the expected MI that the cuts within reach
of it need. `SCORE_EXACTLY` scores those by the rules. The last two pass over pairs that cannot win.
"""

from typing import NamedTuple

import cupy
import numpy as np
from cupyx import jit
from numpy import inf, uint64

from gpuami.devices.cuda.frontier import span
from gpuami.devices.cuda.histogram import PairCells
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import LOWEST_KEY, SIGN_BIT, float_of, onward, sort_key, unsigned
from gpuami.devices.cuda.teams import (
    THREADS,
    item,
    member,
    n_members,
    over_items,
    owner,
    piece_of,
    quotient,
    team_highest,
    team_of,
    team_sum,
)
from gpuami.devices.idioms import bits
from gpuami.rules.common import MISSING, N_FIELDS, Array, Histograms, Nodes, Objective, Split
from gpuami.rules.criteria import (
    Children,
    Gain,
    full_gain,
    has_room,
    max_expected_mi,
    may_reach,
    parent_of,
    score_split,
    search_penalty,
    two_way_gain,
)
from gpuami.rules.expectation import child_expected_mi, margin_expected_mi, x_log_x
from gpuami.rules.lanes import int64
from gpuami.rules.splitting import Cut, Pair, count_in, is_out_of_reach, scored_split, write_split
from gpuami.rules.ties import SLACK, outranks, score_key, tie_key
from gpuami.rules.weights import effective_child, weight_of

WARP = 32
MOST_FILLING_BLOCKS = 512


@Kernel
def fill_logs(unit: float, out: Array) -> None:
    x = item()
    if x < len(out):
        out[x] = x_log_x(x, unit)


def log_table(size: int, unit: float) -> Array:
    table = cupy.empty(size + 1, np.int64)
    over_items(fill_logs, len(table), unit, table)
    return table


def ask_expected_mi(objective: Objective, nodes: Nodes, asked: Array, node: int, weight: int) -> None:
    """Lists a child's entry, unless it is listed or filled already. `asked[0]` counts the entries."""
    entry = nodes.first_row[node] + effective_child(objective, nodes, node, weight) - 1
    has_place = entry < nodes.first_row[node + 1]
    if has_place and jit.atomic_cas(unsigned(nodes.expected_mi), entry, uint64(0), uint64(1)) == uint64(0):
        asked[jit.atomic_add(asked, 0, 1) + 1] = entry


def known_expected_mi(objective: Objective, nodes: Nodes, node: int, weight: int) -> int:
    """`child_expected_mi`, once it is asked for and filled. Only repeated rows can outnumber the places."""
    if objective.is_weighted:
        return child_expected_mi(objective, nodes, node, weight)
    return nodes.expected_mi[nodes.first_row[node] + weight - 1] - 1 if objective.is_adjusted else 0


@Kernel
def fill_expected_mi(objective: Objective, nodes: Nodes, asked: Array) -> None:
    """The threads along x share an entry's margins."""
    first = int64(jit.blockIdx.x) * jit.blockDim.y + jit.threadIdx.y
    for number in range(first, asked[0], int64(jit.gridDim.x) * jit.blockDim.y):
        entry = int64(asked[number + 1])
        node = owner(nodes.first_row, entry)
        child, total = entry - nodes.first_row[node] + 1, 0
        for margin in range(
            nodes.first_margin[node] + jit.threadIdx.x, nodes.first_margin[node + 1], jit.blockDim.x
        ):
            total += margin_expected_mi(objective, nodes, node, child, margin)
        jit.atomic_add(unsigned(nodes.expected_mi), entry, uint64(total))


def fill_asked(objective: Objective, nodes: Nodes, asked: Array) -> None:
    across = min(1 << bits(-(-len(nodes.margin) // len(nodes.size))), WARP)
    n_blocks = min(-(-len(asked) * across // THREADS), MOST_FILLING_BLOCKS)
    fill_expected_mi.launch(n_blocks, (across, THREADS // across), objective, nodes, asked)


LOWEST = -1e300  # under every score, and finite, since the scan multiplies by it
BOUND, ASK, SCORE_EXACTLY = range(3)
CUT_FIELDS = 6
FEW_MARGINS = 8  # with more, one thread's close bound takes longer than many threads' exact value


class ScanOutput(NamedTuple):
    """Where the scan's results go. Only pairs that have a split write a whole record.

    Attributes:
        records: float64, flat.
        n_columns: 0 to keep a record for each pair in turn; else d, to keep one at (node, column).
        n_fields: `N_FIELDS`, or 1 for scores alone.
        floors: uint64. For each node, 0 or its floor's `sort_key` with the sign bit flipped. Empty if
            pairs do not compete.
    """

    records: Array
    n_columns: int
    n_fields: int
    floors: Array


class ScanSpace(NamedTuple):
    """What the stages share.

    Attributes:
        bounds: float64, shape (pairs, 2). Each pair's own floor, and a score that it cannot exceed.
        moved: int32, shaped like the counts. Each piece's weight of each class on the left.
        asked: int32. See `ask_expected_mi`.
    """

    stage: int
    bounds: Array
    moved: Array
    asked: Array


class TeamScan(NamedTuple):
    """A scan kernel's arguments."""

    objective: Objective
    nodes: Nodes
    cells: PairCells
    scratch: ScanSpace
    output: ScanOutput


class Piece(NamedTuple):
    """A member's cells, and all of its pair's."""

    start: int
    stop: int
    first: int
    end: int


class Leader(NamedTuple):
    """The best cut that a member has met. Under `BOUND`, `score` is only the highest upper bound."""

    floor: float
    score: float


def leading_cut() -> Array:
    """This thread's best `Cut`, `Gain` and expected MI. They are in shared memory, to spare registers."""
    shared = jit.shared_memory(np.int64, CUT_FIELDS * THREADS)
    return onward(shared, CUT_FIELDS * (member() * jit.blockDim.x + jit.threadIdx.x))


def leading_tie(best: Leader) -> int:
    return tie_key(0, leading_cut()[2], leading_cut()[1]) if best.score > -inf else 0


def floor_of(scratch: ScanSpace, output: ScanOutput, number: int, node: int) -> float:
    if scratch.stage == BOUND:
        return LOWEST
    if len(output.floors) == 0:
        return scratch.bounds[number, 0]
    return float_of(int64(output.floors[node] ^ SIGN_BIT))


def pair_of(objective: Objective, nodes: Nodes, histograms: Histograms, number: int, penalty: int) -> Pair:
    group = number // histograms.lanes
    parent, column = parent_of(objective, nodes, histograms.node[group]), int64(histograms.column[number])
    return Pair(parent, group, number - group * histograms.lanes, column, penalty)


def open_pair(scan: TeamScan, is_needed: bool) -> tuple[Pair, Piece, float]:
    """A pair that cannot win is left with no cells, unless it `is_needed`."""
    objective, nodes, cells, scratch, output = scan
    number, is_real = team_of(len(cells.histograms.column))
    pair = pair_of(objective, nodes, cells.histograms, number, 0)
    floor, first = floor_of(scratch, output, number, pair.parent.node), cells.histograms.first[pair.group]
    is_live = is_real and (scratch.stage == BOUND or is_needed or scratch.bounds[number, 1] >= floor)
    end = cells.stop[pair.group] if is_live else first
    if scratch.stage == BOUND and item() == 0 and member() == 0:
        scratch.asked[0] = 0
    start, stop = piece_of(first, end, n_pieces(nodes, pair.parent.node, end - first))
    return pair, Piece(start, stop, first, end), floor


def n_pieces(nodes: Nodes, node: int, n_cells: int) -> int:
    """Every class has a cell, so there is room in `moved` for each piece's classes."""
    n_classes = span(nodes.first_class, node)
    return min(quotient(n_cells, n_classes), n_members())


def count_values(
    objective: Objective, histograms: Histograms, pair: Pair, piece: Piece
) -> tuple[Pair, int, bool]:
    """The pair with its penalty, the last value before the piece or -1, and whether any row is missing."""
    first, last, n_values = -1, -1, 0
    for cell in range(piece.start, piece.stop):
        if count_in(histograms, pair, cell) > 0:
            value = int64(histograms.value[cell])
            first = value if first < 0 else first
            n_values += value != last
            last = value
    before, highest = team_highest(last)
    n_values = team_sum(n_values - (first >= 0 and first == before))[1]
    penalty = histograms.penalty[pair.group]
    if penalty < 0:
        penalty = (
            search_penalty(objective, pair.parent.scale, histograms.split_type, n_values)
            * objective.is_penalised
        )
    return Pair(pair.parent, pair.group, pair.lane, pair.column, penalty), max(before, -1), highest == MISSING


def try_cut(scan: TeamScan, pair: Pair, children: Children, cut: Cut, best: Leader) -> Leader:
    """The floor never falls, so a cut that is scored has passed the same tests, and asked, under `ASK`."""
    objective, nodes, scratch = scan.objective, scan.nodes, scan.scratch
    parent, node = pair.parent, pair.parent.node
    if not has_room(objective, parent, children):
        return best
    gain, left = two_way_gain(objective, parent, children, pair.penalty), weight_of(objective, children.left)
    if not may_reach(objective, parent, gain, best.floor):
        return best
    full = full_gain(objective, parent, gain.split_info)
    if scratch.stage == BOUND:
        most = max_expected_mi(objective, parent, span(nodes.first_class, node))
        expected_mi = int64(np.ceil(most))
    elif span(nodes.first_margin, node) <= FEW_MARGINS and is_out_of_reach(
        objective, nodes, parent, left, gain, best.floor
    ):
        return best
    elif scratch.stage == ASK:
        ask_expected_mi(objective, nodes, scratch.asked, node, left)
        ask_expected_mi(objective, nodes, scratch.asked, node, parent.size - left)
        return best
    else:
        expected_mi = 0
        for side in jit.range(2, unroll=False):
            expected_mi += known_expected_mi(objective, nodes, node, parent.size - left if side else left)
    score = score_split(objective, parent, gain, pair.penalty, expected_mi)[0]
    if scratch.stage == BOUND:
        floor = max(best.floor, score - SLACK) if full > expected_mi else best.floor
        return Leader(floor, max(best.score, gain.gain / max(full, 1.0)))
    if not outranks(score, tie_key(0, cut.side, cut.high), best.score, leading_tie(best)):
        return best
    kept = leading_cut()
    kept[0], kept[1], kept[2] = cut
    kept[3], kept[4], kept[5] = gain.gain, gain.split_info, expected_mi
    return Leader(max(best.floor, score - SLACK), score)


def write_record(output: ScanOutput, number: int, node: int, split: Split) -> None:
    at = (node * output.n_columns + split.column if output.n_columns > 0 else number) * output.n_fields
    if output.n_fields == 1:
        output.records[at] = split.score
    else:
        write_split(output.records, at, split)


def close_pair(scan: TeamScan, penalty: int, best: Leader) -> None:
    """Joins the members' results, and writes the pair's."""
    objective, nodes, cells, scratch, output = scan
    if scratch.stage == ASK:
        return
    is_bound = scratch.stage == BOUND
    key = sort_key(best.score if is_bound else score_key(best.score))
    top = team_highest(key)[1]
    own = sort_key(best.floor) if is_bound else -leading_tie(best) if key == top else LOWEST_KEY
    highest = team_highest(own)[1]
    number, is_real = team_of(len(cells.histograms.column))
    pair = pair_of(objective, nodes, cells.histograms, number, penalty)
    if is_bound and is_real and member() == 0:
        scratch.bounds[number, 0], scratch.bounds[number, 1] = float_of(highest), float_of(top)
        if len(output.floors) > 0:
            jit.atomic_max(output.floors, pair.parent.node, uint64(highest) ^ SIGN_BIT)
            output.records[number * N_FIELDS] = -inf
    if not is_bound and own == highest and best.score > -inf:
        kept = leading_cut()
        split = scored_split(objective, pair, Cut(kept[0], kept[1], kept[2]), Gain(kept[3], kept[4]), kept[5])
        write_record(output, number, pair.parent.node, split)
