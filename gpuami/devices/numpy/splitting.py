"""Finding splits by cumulative sums. Arrays have a row for each cell or value, and a column for each lane."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.idioms import offsets, ranges, run_starts
from gpuami.devices.memory import batches, pieces
from gpuami.devices.splits import Records, first_of_each, no_splits
from gpuami.rules import criteria
from gpuami.rules.common import (
    ADJUSTED_GAIN,
    COLUMN,
    MISSING,
    MULTIWAY,
    N_FIELDS,
    SCORE,
    SIDE,
    SPLIT_INFO,
    STOP,
    THRESHOLD,
    Histograms,
    Nodes,
    Objective,
)
from gpuami.rules.criteria import Children, Gain, Parent, parent_of
from gpuami.rules.expectation import SERIES_FROM, class_expected_mi, log_term, margin_expected_mi
from gpuami.rules.ties import SLACK, score_key, tie_key
from gpuami.rules.weights import effective_child, in_weight, rows_of, weight_of

LANES = 1 << 13


def sum_expected_mi(
    objective: Objective, nodes: Nodes, node: NDArray[Any], child: NDArray[Any]
) -> NDArray[np.int64]:
    """For children of so many effective rows, with a lane for each distinct class total of each."""
    n_margins, sums = np.diff(nodes.first_margin)[node], np.empty(len(node), np.int64)
    for batch in batches(n_margins, LANES):
        repeats = n_margins[batch]
        margin = ranges(nodes.first_margin[node[batch]], repeats)
        with np.errstate(all="ignore"):  # lanes compute both sides of a choice
            parts = margin_expected_mi(
                objective, nodes, node[batch].repeat(repeats), child[batch].repeat(repeats), margin
            )
        sums[batch] = np.add.reduceat(parts, offsets(repeats)[:-1])
    return sums


def cache_expected_mi(objective: Objective, nodes: Nodes, entries: NDArray[Any]) -> None:
    node = np.searchsorted(nodes.first_row, entries, side="right") - 1
    nodes.expected_mi[entries] = 1 + sum_expected_mi(
        objective, nodes, node, entries - nodes.first_row[node] + 1
    )


def child_expected_mi(
    objective: Objective, nodes: Nodes, node: NDArray[Any], weight: NDArray[Any]
) -> NDArray[np.int64]:
    """What children of these weights add to a split's expected MI."""
    if not objective.is_adjusted:
        return np.zeros(weight.shape, np.int64)
    # An empty child adds nothing, just as one that takes the whole node.
    child = np.where(weight > 0, effective_child(objective, nodes, node, weight), nodes.effective[node])
    if objective.is_weighted:  # rows that stand for many have no place in the cache
        keys, inverse = np.unique(node << 32 | child, return_inverse=True)
        sums = sum_expected_mi(objective, nodes, keys >> 32, keys & 0xFFFFFFFF)
        return in_weight(objective, nodes.scale[node], sums[inverse].reshape(child.shape))
    entries = nodes.first_row[node] + child - 1
    known = nodes.expected_mi[entries]
    if not known.all():
        cache_expected_mi(objective, nodes, np.unique(entries[known == 0]))
        known = nodes.expected_mi[entries]
    return known - 1


def own_expected_mi(
    objective: Objective, child: NDArray[np.int64], totals: NDArray[np.int64]
) -> NDArray[np.int64]:
    """`Host.expected_mi`. A batch takes as long as its longest tail, so like means go together."""
    size = totals.sum(axis=0)
    cells = np.flatnonzero((totals > 0) & (child > 0) & (child < size))
    owner, total = cells % len(child), totals.take(cells)
    length = np.minimum(child[owner] * total // size[owner], SERIES_FROM).astype(np.uint8)
    order, found = length.argsort(kind="stable"), np.zeros(totals.size, np.int64)
    for same_way in np.split(order, [np.count_nonzero(length < SERIES_FROM)]):
        for part in pieces(len(same_way), LANES):
            at = owner[lanes := same_way[part]]
            with np.errstate(all="ignore"):  # lanes compute both sides of a choice
                found[cells[lanes]] = class_expected_mi(objective, size[at], child[at], total[lanes], 1)
    return found.reshape(totals.shape).sum(axis=0)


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
    """Histograms, with their cells gathered by value."""

    def __init__(self, objective: Objective, nodes: Nodes, histograms: Histograms) -> None:
        self.objective, self.nodes, self.histograms = objective, nodes, histograms
        self.count = histograms.count.reshape(-1, histograms.lanes).astype(np.int64)
        self.weight = weight_of(objective, self.count) if objective.weight_shift else self.count
        self.term = partial(criteria.term, objective)
        self.cell_group = np.arange(len(histograms.node)).repeat(np.diff(histograms.first))
        segment = nodes.first_class[histograms.node][self.cell_group] + histograms.label
        self.total = nodes.totals[segment][:, None]
        bounds = run_starts(np, self.cell_group << 32 | histograms.value)
        self.starts, self.stops = bounds[:-1], bounds[1:]
        self.value, self.group = histograms.value[self.starts], self.cell_group[self.starts]
        self.first_value: Any = np.searchsorted(bounds, histograms.first)
        self.value_count = self.of_value(self.count)

    def parents(self, groups: Any) -> Parent:
        return parent_of(self.objective, self.nodes, self.histograms.node[groups])

    def of_value(self, per_cell: NDArray[Any]) -> Ints:
        return between(per_cell, self.starts, self.stops)

    def of_group(self, per_value: NDArray[Any]) -> Ints:
        return between(per_value, self.first_value[:-1], self.first_value[1:])


class Cuts(NamedTuple):
    """A two-way split for each lane at each of the values `at`. It is `real` if that value has rows."""

    at: Ints
    real: NDArray[np.bool_]
    children: Children


def one_vs_rest(tables: Tables) -> Cuts:
    term, weight, total = tables.term, tables.weight, tables.total
    whole = tables.nodes.terms[tables.histograms.node][tables.group, None]
    outside = whole + tables.of_value(term(total - weight) - term(total))
    children = Children(tables.value_count, tables.of_value(term(weight)), outside)
    return Cuts(np.arange(len(tables.value)), tables.value_count > 0, children)


def thresholds(tables: Tables, missing_left: bool) -> Cuts:
    """A cut after each value but the last."""
    histograms, term = tables.histograms, tables.term
    count, total, label = tables.count, tables.total, histograms.label
    at = np.flatnonzero(tables.group[:-1] == tables.group[1:])
    starts, stops = histograms.first[tables.group[at]], tables.stops[at]
    if missing_left:
        absent = histograms.value == MISSING
        order = np.argsort(2 * tables.cell_group - absent, kind="stable")
        count, total, label = count[order], total[order], label[order]
        stops = (
            stops + np.bincount(tables.cell_group[absent], minlength=len(histograms.node))[tables.group[at]]
        )
    # A class's rows so far are a running sum over its own cells.
    segment = offsets(np.diff(tables.nodes.first_class)[histograms.node])[tables.cell_group] + label
    keys = np.sort(segment << 32 | np.arange(len(segment)))
    order, bounds = keys & 0xFFFFFFFF, run_starts(np, keys >> 32)
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    weight = weight_of(tables.objective, count) if tables.objective.weight_shift else count
    before = between(weight[order], bounds[segment], place)
    behind = total - before
    left_terms = between(term(before + weight) - term(before), starts, stops)
    right_terms = between(term(behind - weight) - term(behind), starts, stops)
    right_terms += tables.nodes.terms[histograms.node][tables.group[at], None]
    objective, left, real = tables.objective, between(count, starts, stops), tables.value_count[at] > 0
    if objective.has_directions:
        group, absent = tables.group[at], (tables.value == MISSING)[:, None] | missing_left
        is_alone = left == tables.of_group(tables.value_count * ~absent)[group]
        node, column = histograms.node[group, None], histograms.column.reshape(-1, histograms.lanes)[group]
        weights = weight_of(objective, left), between(weight * label[:, None], starts, stops)
        real &= is_alone | criteria.follows_direction(objective, tables.nodes, node, column, *weights)
    return Cuts(at, real, Children(left, left_terms, right_terms))


def shortlist(tables: Tables, cuts: Cuts, penalty: Ints, per_node: bool) -> tuple[Ints, ...]:
    """The (value, lane, left, gain, split information) of every cut that could win."""
    objective, group, left = tables.objective, tables.group[cuts.at], cuts.children.left
    parent = tables.parents(group[:, None])
    real = cuts.real & criteria.has_room(objective, parent, cuts.children)
    gain, split_info = criteria.two_way_gain(objective, parent, cuts.children, penalty[group])
    full = criteria.full_gain(objective, parent, split_info)
    most = criteria.max_expected_mi(objective, parent, np.diff(tables.nodes.first_class)[parent.node])
    with np.errstate(all="ignore"):
        at_least = np.where(
            real & (full > most), (gain - most) / criteria.headroom(objective, parent, full, most), -np.inf
        )
        bounds = run_starts(np, parent.node[:, 0] if per_node else group)
        floor = np.maximum.reduceat(
            at_least.max(axis=1, keepdims=True) if per_node else at_least, bounds[:-1]
        )
        real &= gain >= (floor.repeat(np.diff(bounds), axis=0) - SLACK) * full
    listed = np.flatnonzero(real)
    row, lane = np.divmod(listed, real.shape[1])
    return (
        cuts.at[row],
        lane,
        weight_of(objective, left.take(listed)),
        gain.take(listed),
        split_info.take(listed),
    )


def scan_two_way(tables: Tables, per_node: bool) -> tuple[Ints, Records]:
    objective, histograms = tables.objective, tables.histograms
    n_values = tables.of_group(tables.value_count > 0)
    if not (n_values > 1).any():
        return np.empty(0, np.int64), np.empty((0, N_FIELDS))
    scale = tables.nodes.scale[histograms.node, None]
    counted = (
        criteria.search_penalty(objective, scale, histograms.split_type, n_values) * objective.is_penalised
    )
    penalties = np.where(histograms.penalty[:, None] < 0, counted, histograms.penalty[:, None])
    if histograms.split_type == THRESHOLD:
        turns = [thresholds(tables, False), *([thresholds(tables, True)] if MISSING in tables.value else [])]
    else:
        turns = [one_vs_rest(tables)]
    lists = [shortlist(tables, cuts, penalties, per_node) for cuts in turns]
    at, lane, left, gain, split_info = map(np.concatenate, zip(*lists, strict=True))
    side = 1 - np.arange(len(lists)).repeat([len(found[0]) for found in lists])

    group = tables.group[at]
    parent, penalty, pair = tables.parents(group), penalties[group, lane], group * histograms.lanes + lane
    sizes = np.stack([left, parent.size - left])
    expected_mi = child_expected_mi(objective, tables.nodes, parent.node, sizes).sum(axis=0)
    score, adjusted = criteria.score_split(objective, parent, Gain(gain, split_info), penalty, expected_mi)
    tie = tie_key(objective.priority[histograms.column[pair]], side, at)
    won = first_of_each(parent.node if per_node else pair, -score_key(score), tie)
    at, lane, pair = at[won], lane[won], pair[won]
    above, has_missing = at, False
    if histograms.split_type == THRESHOLD:
        above = at + 1
        while (empty := tables.value_count[above, lane] == 0).any():
            above += empty
        last = tables.first_value[group[won] + 1] - 1
        has_missing = (tables.value[last] == MISSING) & (tables.value_count[last, lane] > 0)
    cut = tables.value[at], tables.value[above], np.where(has_missing, side[won], STOP)
    fields = score[won], histograms.column[pair], *cut, adjusted[won], penalty[won], split_info[won]
    return pair, np.stack(fields, axis=1)


def scan_multiway(tables: Tables, per_node: bool) -> tuple[Ints, Records]:
    objective, histograms = tables.objective, tables.histograms
    weights = weight_of(objective, tables.value_count)
    parent = tables.parents(np.s_[:, None])
    purity = criteria.purity(objective, tables.of_value(tables.term(tables.weight)), weights)
    split_info = log_term(objective, parent.size) - tables.of_group(log_term(objective, weights))
    gain = Gain(tables.of_group(purity) - parent.purity, split_info)
    expected_mi = tables.of_group(
        child_expected_mi(objective, tables.nodes, parent.node[tables.group], weights)
    )
    score, adjusted = criteria.score_split(objective, parent, gain, 0, expected_mi)
    real = tables.of_group(rows_of(tables.value_count) >= objective.min_samples_leaf) > 1
    if per_node:
        real &= score >= np.where(real, score, -np.inf).max(axis=1, keepdims=True) - SLACK
    pair = np.flatnonzero(real)
    records = no_splits(len(pair))
    records[:, SCORE], records[:, COLUMN], records[:, SIDE] = score.take(pair), histograms.column[pair], STOP
    records[:, ADJUSTED_GAIN], records[:, SPLIT_INFO] = adjusted.take(pair), split_info.take(pair)
    return pair, records


def scan(objective: Objective, nodes: Nodes, histograms: Histograms, per_node: bool) -> tuple[Ints, Records]:
    """The pairs (group * lanes + lane) that have a split, and the best split of each.

    With `per_node`, pairs that cannot be the best of their node may be left out.
    """
    scan_tables = scan_multiway if histograms.split_type == MULTIWAY else scan_two_way
    return scan_tables(Tables(objective, nodes, histograms), per_node)
