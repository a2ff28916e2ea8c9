"""Sharing a long search for a threshold among many threads.

One GPU thread walks cells far more slowly than a CPU does. So a long group is chopped into *pieces*,
each a group of its own: all earlier rows as one value, the piece's cells, all later rows as one
value, and the missing rows. The pieces offer between them exactly the cuts of the whole.
"""

from typing import Any, NamedTuple

import cupy
import numpy as np
from cupyx import jit
from numpy.typing import NDArray

from gpuami.devices.cuda.binding import Kernel
from gpuami.devices.cuda.grids import item, over_items
from gpuami.devices.cuda.scanning import SCAN_THREADS
from gpuami.devices.level import Level, offsets, ranges
from gpuami.devices.records import Records, first_of_each
from gpuami.rules.criteria import rank_key
from gpuami.rules.lanes import Lane
from gpuami.rules.layout import HIGH, LOW, MISSING, SCORE, SIDE, THRESHOLD, Array, Runs

PIECE_CELLS = 128
CELLS_PER_CLASS = 8  # a piece gains three cells for each class, which its own must outnumber


class Pieces(NamedTuple):
    """For each piece, its place in the whole runs and in the *tallies*.

    Each class of each group has a tally for each of the group's pieces, and then one for missing.

    Attributes:
        start, stop: Its cells.
        index: Its position within its group.
        n_pieces, n_classes, first_tally: Its group's.
    """

    start: Array
    stop: Array
    index: Array
    n_pieces: Array
    n_classes: Array
    first_tally: Array


@Kernel
def tally_pieces(runs: Runs, pieces: Pieces, tallies: Array) -> None:
    """Tallies are stored one place late, so that their running sum gives what lies before each."""
    piece = item()
    if piece < len(pieces.start):
        n_pieces = pieces.n_pieces[piece]
        for cell in range(pieces.start[piece], pieces.stop[piece]):
            index = n_pieces if runs.value[cell] == MISSING else pieces.index[piece]
            at = pieces.first_tally[piece] + runs.label[cell] * (n_pieces + 1) + index
            jit.atomic_add(tallies, at + 1, runs.count[cell])


def write_cell(runs: Runs, cell: int, value: Lane, label: Lane, count: Lane) -> None:
    runs.value[cell] = value
    runs.label[cell] = label
    runs.count[cell] = count


@Kernel
def write_pieces(runs: Runs, pieces: Pieces, before: Array, out: Runs) -> None:
    piece = item()
    if piece >= len(pieces.start):
        return
    start, stop, index = pieces.start[piece], pieces.stop[piece], pieces.index[piece]
    n_pieces, n_classes = pieces.n_pieces[piece], pieces.n_classes[piece]
    earlier = runs.value[start - (index > 0)]
    later = runs.value[stop - (index + 1 == n_pieces)]
    head, tail = out.first[piece], out.first[piece + 1] - 2 * n_classes
    for label in range(n_classes):
        first = pieces.first_tally[piece] + label * (n_pieces + 1)
        last = first + n_pieces
        write_cell(out, head + label, earlier, label, before[first + index] - before[first])
        write_cell(out, tail + label, later, label, before[last] - before[first + index + 1])
        write_cell(out, tail + n_classes + label, MISSING, label, before[last + 1] - before[last])
    for cell in range(start, stop):
        count = 0 if runs.value[cell] == MISSING else runs.count[cell]
        write_cell(out, head + n_classes + cell - start, runs.value[cell], runs.label[cell], count)


def chop(runs: Runs, level: Level) -> tuple[Runs, NDArray[Any]] | None:
    """The pieces of runs of one lane with no empty cells, and each piece's group; None if all are short."""
    if runs.style != THRESHOLD or len(runs.value) <= PIECE_CELLS:
        return None
    device, n_groups = level.device, len(runs.node)
    described = device.fetch(cupy.concatenate([runs.node, runs.charge, runs.first]))
    node, charge, first = np.split(described, [n_groups, 2 * n_groups])
    n_cells, n_classes = np.diff(first), level.n_classes[node]
    # A charge that is counted from the cells needs them all.
    length = np.where(charge < 0, n_cells, np.maximum(PIECE_CELLS, CELLS_PER_CLASS * n_classes))
    n_pieces = -(-n_cells // length)
    if n_pieces.max() == 1:
        return None
    group, index = np.arange(n_groups).repeat(n_pieces), ranges(np.zeros_like(n_pieces), n_pieces)
    start = first[group] + index * length[group]
    stop = np.minimum(start + length[group], first[group + 1])
    first_tally, first_cell = (
        offsets(n_classes * (n_pieces + 1)),
        offsets(stop - start + 3 * n_classes[group]),
    )
    plan = Pieces(start, stop, index, n_pieces[group], n_classes[group], first_tally[group])
    *sent, groups, nodes, firsts, charges = device.send(*plan, group, node[group], first_cell, charge[group])
    pieces, tallies = Pieces(*sent), cupy.zeros(int(first_tally[-1]) + 1, np.int32)
    value, label, count = cupy.empty((3, int(first_cell[-1])), np.int32)
    out = Runs(nodes, firsts, value, label, count, runs.column[groups], charges, 1, THRESHOLD)
    over_items(tally_pieces, len(group), runs, pieces, tallies, threads=SCAN_THREADS)
    before = cupy.cumsum(tallies, dtype=np.int64)
    over_items(write_pieces, len(group), runs, pieces, before, out, threads=SCAN_THREADS)
    return out, group


def best_of_pieces(records: Records, group: NDArray[Any]) -> Records:
    """Each group's record. Ties go in the scan's order: missing rows right before left, then by cut.

    Every piece offers to set the missing rows apart, but only the last knows the value before them.
    """
    keys = -rank_key(records[:, SCORE]), records[:, SIDE] == 0, records[:, HIGH], -records[:, LOW]
    return records[first_of_each(group, *keys)]
