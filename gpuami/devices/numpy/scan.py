"""Scanning runs by cumulative sums. Arrays have a row for each cell or value, and a column for each lane."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.fills import run_starts
from gpuami.devices.level import offsets
from gpuami.devices.numpy.chance import child_chance
from gpuami.devices.records import Records, first_of_each
from gpuami.rules import criteria
from gpuami.rules.layout import EVERY_VALUE, MISSING, N_FIELDS, STOP, THRESHOLD, Nodes, Runs, Search

Ints = NDArray[np.int64]

MANY_LANES = 512  # from here, adding row to row beats `cumsum`, which walks down each column


def running(x: NDArray[Any]) -> Ints:
    """The sum of the rows before each row, and of them all."""
    sums = np.empty((len(x) + 1, x.shape[1]), np.int64)
    sums[0] = 0
    if x.shape[1] < MANY_LANES:
        np.cumsum(x, axis=0, out=sums[1:])
    else:
        for before, row, after in zip(sums, x, sums[1:], strict=False):
            np.add(before, row, out=after)
    return sums


def between(x: NDArray[Any], starts: Ints, stops: Ints) -> Ints:
    """The sum of each range of rows."""
    sums = running(x)
    return sums[stops] - sums[starts]


class Tables:
    """Runs, with their cells gathered by value."""

    def __init__(self, search: Search, nodes: Nodes, runs: Runs) -> None:
        self.search, self.nodes, self.runs = search, nodes, runs
        self.count = runs.count.reshape(-1, runs.lanes).astype(np.int64)
        self.cell_group = np.arange(len(runs.node)).repeat(np.diff(runs.first))
        self.total = nodes.totals[nodes.first_class[runs.node][self.cell_group] + runs.label][:, None]
        bounds = run_starts(np, self.cell_group << 32 | runs.value)
        self.starts, self.stops = bounds[:-1], bounds[1:]
        self.value, self.group = runs.value[self.starts], self.cell_group[self.starts]
        self.first_value: Any = np.searchsorted(bounds, runs.first)
        self.rows = self.of_value(self.count)
        self.size = np.diff(nodes.first_row)[runs.node]
        self.base = criteria.purity(search, nodes.cells[runs.node], self.size)

    def of_value(self, per_cell: NDArray[Any]) -> Ints:
        return between(per_cell, self.starts, self.stops)

    def of_group(self, per_value: NDArray[Any]) -> Ints:
        return between(per_value, self.first_value[:-1], self.first_value[1:])


class Cuts(NamedTuple):
    """Two-way splits, one for each of some values of each lane, and which of them are real."""

    at: Ints
    real: NDArray[np.bool_]
    left: Ints
    left_cells: Ints
    right_cells: Ints


def single_values(tables: Tables) -> Cuts:
    terms, count, total = tables.search.terms, tables.count, tables.total
    cells = tables.nodes.cells[tables.runs.node][tables.group, None]
    outside = cells + tables.of_value(terms[total - count] - terms[total])
    return Cuts(
        np.arange(len(tables.value)), tables.rows > 0, tables.rows, tables.of_value(terms[count]), outside
    )


def thresholds(tables: Tables, missing_left: bool) -> Cuts:
    """A cut after each value but the last."""
    runs, terms, count, total, label = (
        tables.runs,
        tables.search.terms,
        tables.count,
        tables.total,
        tables.runs.label,
    )
    at = np.flatnonzero(tables.group[:-1] == tables.group[1:])
    starts, stops = runs.first[tables.group[at]], tables.stops[at]
    if missing_left:
        absent = runs.value == MISSING
        order = np.argsort(2 * tables.cell_group - absent, kind="stable")
        count, total, label = count[order], total[order], label[order]
        stops = stops + np.bincount(tables.cell_group[absent], minlength=len(runs.node))[tables.group[at]]
    # A class's rows so far are a running sum over its own cells.
    slot = offsets(np.diff(tables.nodes.first_class)[runs.node])[tables.cell_group] + label
    keys = np.sort(slot << 32 | np.arange(len(slot)))
    order, bounds = keys & 0xFFFFFFFF, run_starts(np, keys >> 32)
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    before = between(count[order], bounds[slot], place)
    behind = total - before
    left_cells = between(terms[before + count] - terms[before], starts, stops)
    right_cells = between(terms[behind - count] - terms[behind], starts, stops)
    right_cells += tables.nodes.cells[runs.node][tables.group[at], None]
    return Cuts(at, tables.rows[at] > 0, between(count, starts, stops), left_cells, right_cells)


def shortlist(tables: Tables, cuts: Cuts, charge: Ints, per_node: bool) -> tuple[Ints, ...]:
    """The (value, lane, left, gain, spread) of every cut that could win, whatever its chance."""
    search, nodes, group = tables.search, tables.nodes, tables.group[cuts.at]
    node, size = tables.runs.node[group], tables.size[group, None]
    real = cuts.real & (cuts.left >= search.min_leaf) & (cuts.left <= size - search.min_leaf)
    gain, spread = criteria.two_way(search, size, cuts.left, cuts.left_cells, cuts.right_cells)
    gain -= tables.base[group, None]
    earned = (gain - charge[group]).astype(np.float64)
    full = criteria.full_gain(search, size, nodes.entropy[node, None], spread)
    most = criteria.most_chance(search, size, np.diff(nodes.first_class)[node, None])
    with np.errstate(all="ignore"):
        at_least = np.where(real & (full > most), (earned - most) / (full - most), -np.inf)
        bounds = run_starts(np, node if per_node else group)
        floor = np.maximum.reduceat(
            at_least.max(axis=1, keepdims=True) if per_node else at_least, bounds[:-1]
        )
        real &= earned >= (floor.repeat(np.diff(bounds), axis=0) - criteria.SLACK) * full
    listed = np.flatnonzero(real)
    row, lane = np.divmod(listed, real.shape[1])
    return cuts.at[row], lane, cuts.left.take(listed), gain.take(listed), spread.take(listed)


def scan_two_way(tables: Tables, per_node: bool) -> tuple[Ints, Records]:
    search, nodes, runs = tables.search, tables.nodes, tables.runs
    n_values = tables.of_group(tables.rows > 0)
    if not (n_values > 1).any():
        return np.empty(0, np.int64), np.empty((0, N_FIELDS))
    counted = criteria.search_charge(search, runs.style, n_values) if search.charged else 0 * n_values
    charges = np.where(runs.charge[:, None] < 0, counted, runs.charge[:, None])
    if runs.style == THRESHOLD:
        turns = [thresholds(tables, False), *([thresholds(tables, True)] if MISSING in tables.value else [])]
    else:
        turns = [single_values(tables)]
    lists = [shortlist(tables, cuts, charges, per_node) for cuts in turns]
    at, lane, left, gain, spread = map(np.concatenate, zip(*lists, strict=True))
    turn = np.arange(len(lists)).repeat([len(found[0]) for found in lists])

    group = tables.group[at]
    node, size, charge = runs.node[group], tables.size[group], charges[group, lane]
    chance = child_chance(search, nodes, node, np.stack([left, size - left])).sum(axis=0)
    score, merit = criteria.score_split(search, size, nodes.entropy[node], (gain, spread, chance), charge)
    pair = group * runs.lanes + lane
    # The sort is stable, and the cuts are listed in the order in which they win ties.
    won = first_of_each(
        node if per_node else pair, -criteria.rank_key(score), search.priority[runs.column[pair]]
    )
    at, lane, pair = at[won], lane[won], pair[won]
    above, side = at, np.full(len(won), STOP)
    if runs.style == THRESHOLD:
        above = at + 1
        while (empty := tables.rows[above, lane] == 0).any():
            above += empty
        last = tables.first_value[group[won] + 1] - 1
        side = np.where((tables.value[last] == MISSING) & (tables.rows[last, lane] > 0), 1 - turn[won], STOP)
    fields = score[won], runs.column[pair], tables.value[at], tables.value[above], side
    return pair, np.stack([*fields, merit[won], charge[won], spread[won]], axis=1)


def scan_whole_tables(tables: Tables, per_node: bool) -> tuple[Ints, Records]:
    search, nodes, runs, rows = tables.search, tables.nodes, tables.runs, tables.rows
    size = tables.size[:, None]
    purity = criteria.purity(search, tables.of_value(search.terms[tables.count]), rows)
    gain = tables.of_group(purity) - tables.base[:, None]
    spread = search.phi[size] - tables.of_group(search.phi[rows])
    chance = tables.of_group(child_chance(search, nodes, runs.node[tables.group, None], rows))
    score, merit = criteria.score_split(
        search, size, nodes.entropy[runs.node, None], (gain, spread, chance), 0
    )
    real = tables.of_group(rows >= search.min_leaf) > 1
    if per_node:
        real &= score >= np.where(real, score, -np.inf).max(axis=1, keepdims=True) - criteria.SLACK
    pair = np.flatnonzero(real)
    none = np.zeros(len(pair))
    fields = (
        score.take(pair),
        runs.column[pair],
        none,
        none,
        none + STOP,
        merit.take(pair),
        none,
        spread.take(pair),
    )
    return pair, np.stack(fields, axis=1)


def scan(search: Search, nodes: Nodes, runs: Runs, per_node: bool) -> tuple[Ints, Records]:
    """The pairs (group * lanes + lane) that have a split, and the best split of each.

    With `per_node`, pairs that cannot be the best of their node may be left out.
    """
    return (scan_whole_tables if runs.style == EVERY_VALUE else scan_two_way)(
        Tables(search, nodes, runs), per_node
    )
