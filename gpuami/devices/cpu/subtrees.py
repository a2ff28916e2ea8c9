"""Growing whole subtrees, each breadth first in one call, while its rows stay in the thread's cache.

A node takes the same steps here as in a level, by the same rules, so where it is grown changes nothing.
"""

from typing import NamedTuple

from numpy import inf, uint64

from gpuami.devices.cpu.columns import STORED, CodedColumn, column_at
from gpuami.devices.cpu.expectation import MERGED_FROM, merge_margins
from gpuami.devices.cpu.histogram.counting import gather_codes
from gpuami.devices.cpu.jit.compiler import compact, inline, kernel
from gpuami.devices.cpu.jit.intrinsics import copy, count_bits
from gpuami.devices.cpu.jit.references import by_reference
from gpuami.devices.cpu.jit.simd import LANES, lane_bits, load, store_chosen
from gpuami.devices.cpu.refining import (
    NO_ROW,
    Side,
    choose_subset,
    refine_cut,
    search_within_bins,
    with_subset_candidate,
)
from gpuami.devices.cpu.splitting.dense import search_columns
from gpuami.devices.cpu.splitting.sparse import search_stored_columns
from gpuami.devices.cpu.tree_state import (
    BRANCHES,
    CUTS,
    NEXT,
    NODES,
    ROOT,
    TREES,
    Growth,
    Path,
    add_branch,
    add_count,
    add_node,
    has_room,
    less,
    place_thresholds,
    read_sums,
    sums_of,
    write_sums,
)
from gpuami.devices.cpu.workspace import Search
from gpuami.rules.common import MISSING, N_FIELDS, STOP, THRESHOLD, Array, Split
from gpuami.rules.criteria import Parent, parent_of, term
from gpuami.rules.draws import column_order, derived_key, drawn_column, next_draws
from gpuami.rules.expectation import SMALL_NODE, log_term
from gpuami.rules.lanes import int64
from gpuami.rules.pruning import is_open, weak_splits
from gpuami.rules.refining import NO_VALUE
from gpuami.rules.splitting import no_split, read_split, write_split
from gpuami.rules.weights import (
    bounded_scale,
    design_term,
    effective_rows,
    mixing,
    node_scale,
    rows_of,
    weight_of,
)

KNOWN_POSITIONS = 2**63 - 1


class Seeds(NamedTuple):
    """The nodes that trees grow from. The first four are a `Level`'s; the next four are by tree.

    Attributes:
        node: The tree's root in that level.
        depth, n_weak, key: The root's.
        in_bag: uint64. For each tree, `bag_words` with a bit for each row of the table that it draws.
        bag_words: 0 if every tree has all its root's rows.
        splits: If they `are_given`, each root's split record. It is overwritten by the refined one.
        is_whole: If not, only the roots are split, and their rows are left in the level's own places.
    """

    rows: Array
    classes: Array
    first_entry: Array
    first_class: Array
    node: Array
    depth: Array
    n_weak: Array
    key: Array
    in_bag: Array
    bag_words: int
    splits: Array
    are_given: bool
    is_whole: bool


@inline
def logs_of_node(search: Search, size: int, n_classes: int) -> tuple[int, int]:
    """x ln x of the node's size, and its sum over the classes."""
    total = 0
    for label in range(n_classes):
        total += log_term(search.objective, search.nodes.totals[label])
    return log_term(search.objective, size), total


@inline
def open_node(growth: Growth, node: int) -> int:
    """Describes a node of the tree in `search.nodes`, and returns its rows."""
    search, tree, own = growth.search, growth.trees, node - growth.trees.used[ROOT]
    objective, nodes = search.objective, search.nodes
    first = tree.count_first[node]
    n_classes = tree.count_first[node + 1] - first
    search.first_entry[0], search.space.constant[0] = tree.start[own], tree.constant[own]
    count, rows, square, terms = 0, 0, 0, 0
    for label in range(n_classes):
        at = first + label
        amount = tree.sums[3 * at] if objective.is_weighted else tree.count[at]
        count += amount
        rows += tree.sums[3 * at + 1] if objective.is_weighted else amount
        square += tree.sums[3 * at + 2] if objective.is_weighted else amount
        search.first_entry[label + 1] = search.first_entry[label] + tree.count[at]
        nodes.totals[label] = nodes.margin[label] = total = weight_of(objective, amount)
        nodes.repeats[label] = 1
        terms += term(objective, total) if objective.is_gini else 0
    nodes.size[0] = nodes.effective[0] = size = weight_of(objective, count)
    whole, logs = logs_of_node(search, size, n_classes)
    nodes.first_class[1] = nodes.first_margin[1] = n_classes
    nodes.rows[0], nodes.scale[0] = rows_of(count), 1.0
    nodes.terms[0], nodes.entropy[0] = terms if objective.is_gini else logs, whole - logs
    if objective.is_weighted:
        design, mixed_weight, mixed_rows = 0, 0, 0
        for label in range(n_classes):
            design += design_term(size, nodes.totals[label], tree.sums[3 * (first + label) + 2])
            mixed_weight += mixing(size, nodes.totals[label])
            mixed_rows += mixing(rows, tree.sums[3 * (first + label) + 1])
        scale = bounded_scale(
            node_scale(size, square, design, n_classes), size, mixed_weight, rows, mixed_rows
        )
        nodes.scale[0], nodes.effective[0] = scale, effective_rows(size, scale)
        for label in range(n_classes):
            nodes.margin[label] = effective_rows(nodes.totals[label], scale)
    if n_classes > MERGED_FROM:
        merge_margins(nodes)
    nodes.first_row[1] = min(nodes.effective[0], growth.most_cached) if nodes.effective[0] > SMALL_NODE else 0
    for at in range(nodes.first_row[1]):
        nodes.expected_mi[at] = 0
    return rows


@inline
def choose_split(growth: Growth, parent: Parent, key: int) -> Split:
    """As `ArrayEngine.choose`, but columns that an ancestor found constant are skipped."""
    search, draws, constant = growth.search, growth.draws, growth.search.space.constant[0]
    order, best = column_order(draws, key), no_split()
    start, stop = 0, next_draws(draws, 0)
    while best.score == -inf and start < draws.n_columns:
        n_chosen = 0
        for number in range(start, stop):
            position = growth.position[drawn_column(draws, order, number)] if draws.per_node else number
            search.chosen[n_chosen] = position
            n_chosen += ~constant >> min(position, 63) & 1
        if n_chosen:
            if column_at(search.columns, 0).stride == STORED:
                best = search_stored_columns(search, parent, n_chosen, growth.label_of)
            else:
                best = search_columns(search, parent, n_chosen, growth.no_output, search.space.table, -1)
            if growth.searches_subsets:
                best = with_subset_candidate(search, parent, n_chosen, best)
        start, stop = stop, next_draws(draws, stop)
    return best


@inline
def branch_on_values(growth: Growth, node: int, column: CodedColumn, n_values: int) -> None:
    """Gives each listed value a branch, and its code a side."""
    trees, space, bins, of_code = growth.trees, growth.search.space, growth.values.bins, growth.sides.of_code
    left = trees.used[NODES]
    for value in range(n_values):
        code, side = space.cells.value[space.categories.first_cell[value]], space.value_side[value]
        if code == MISSING:
            trees.missing[node], of_code[column.missing] = left + side, side
        else:
            edge = bins.edges[bins.first[column.number] + code]
            add_branch(trees, edge, edge, left + side)
            of_code[code] = side


@inline
def partition_rows(growth: Growth, n_classes: int, low: int, left_code: int) -> int:
    """Moves the rows whose gathered code is above `low`, and is not `left_code`, behind the others.

    Both sides keep their order, and so stay in order of class. Returns where the second begins.
    """
    search, sides = growth.search, growth.sides
    start = search.first_entry[0]
    left, right = start, 0
    for label in range(n_classes):
        before, top, bottom = left, search.first_entry[label], search.first_entry[label + 1]
        rest = bottom - (bottom - top) % LANES
        for i in range(top, rest, LANES):
            rows, codes = load(search.rows, i), load(search.space.codes, i - start)
            on_right = lane_bits(codes > low) & ~lane_bits(codes == left_code)
            store_chosen(search.rows, left, rows, ~on_right)
            store_chosen(sides.right_rows, right, rows, on_right)
            left, right = left + LANES - count_bits(on_right), right + count_bits(on_right)
        for i in range(rest, bottom):
            row, code = search.rows[i], search.space.codes[i - start]
            goes_right = int64((code > low) & (code != left_code))
            search.rows[left], sides.right_rows[right] = row, row
            left, right = left + 1 - goes_right, right + goes_right
        sides.n_left[label] = left - before
    copy(search.rows, left, sides.right_rows, 0, right)
    return left


@inline
def add_children(growth: Growth, node: int, middle: int) -> None:
    """Of a node whose rows are partitioned. Only the smaller side of each class has its weights added up."""
    search, sides, tree, own = growth.search, growth.sides, growth.trees, node - growth.trees.used[ROOT]
    first, n_classes = tree.count_first[node], search.nodes.first_class[1]
    depth, constant = tree.depth[own] + 1, search.space.constant[0] & KNOWN_POSITIONS
    n_weak = weak_splits(growth.limits, int64(tree.n_weak[own]), tree.adjusted_gain[node])
    left, right = search.first_entry[0], middle
    for label in range(n_classes):
        n_left, whole = sides.n_left[label], read_sums(search, tree.sums, first + label)
        n_right = tree.count[first + label] - n_left
        smaller = sums_of(growth, left if n_left < n_right else right, min(n_left, n_right))
        on_left = smaller if n_left < n_right else less(whole, smaller)
        add_count(growth, tree.count_class[first + label], n_left, on_left)
        write_sums(search, sides.right_sums, label, less(whole, on_left))
        left, right = left + n_left, right + n_right
    add_node(tree, node, search.first_entry[0], Path(depth, n_weak, derived_key(tree.key[own], 0), constant))
    for label in range(n_classes):
        n_right = tree.count[first + label] - sides.n_left[label]
        add_count(
            growth, tree.count_class[first + label], n_right, read_sums(search, sides.right_sums, label)
        )
    add_node(tree, node, middle, Path(depth, n_weak, derived_key(tree.key[own], 1), constant))


@inline
def split_node(growth: Growth, node: int, parent: Parent, split: Split) -> tuple[Split, bool]:
    """Refines the split, and adds its branches and children. Returns it, and whether all had room."""
    search, tree, used = growth.search, growth.trees, growth.trees.used
    column = column_at(search.columns, growth.position[split.column])
    n_classes, child = search.nodes.first_class[1], used[NODES]
    n_rows = search.first_entry[n_classes] - search.first_entry[0]
    if not has_room(
        tree, 2, 2 if column.split_type == THRESHOLD else min(column.n_bins, n_rows), 2 * n_classes
    ):
        return split, False
    gather_codes(search, 0, column)
    if column.split_type == THRESHOLD:
        below, above = Side(inf, NO_ROW), Side(inf, NO_ROW)
        if split.high != MISSING:
            split, below, above = refine_cut(search, growth.values, parent, column, split)
            if split.score == -inf:
                return split, False
        add_branch(tree, -inf, below.value, child)
        if split.high != MISSING:  # else missing values stand alone
            add_branch(tree, above.value, inf, child + 1)
            at = 3 * used[CUTS]
            tree.cuts[at], tree.cuts[at + 1], tree.cuts[at + 2] = node, below.row, above.row
            used[CUTS] += 1
        tree.missing[node] = STOP if split.side == STOP else child + split.side
        low, left_code = split.low, column.missing if split.side == 0 else -1
    else:
        split, n_values = choose_subset(search, parent, column, split)
        if split.score == -inf:  # a subset was asked for, and there is none
            return split, True
        branch_on_values(growth, node, column, n_values)
        low, left_code = -1, column.missing if split.low == MISSING else split.low
        if split.low == NO_VALUE:
            for i in range(n_rows):
                search.space.codes[i] = growth.sides.of_code[search.space.codes[i]]
            low, left_code = 0, -1
    middle = partition_rows(growth, n_classes, low, left_code)
    tree.column[node] = column.number
    tree.adjusted_gain[node] = split.adjusted_gain / search.objective.unit / parent.scale
    add_children(growth, node, middle)
    return split, True


@inline
def add_root(growth: Growth, seeds: Seeds, number: int) -> None:
    rows, node = growth.search.rows, seeds.node[number]
    growth.trees.used[ROOT] = growth.trees.used[NODES]
    start = end = 0 if seeds.is_whole else seeds.first_entry[seeds.first_class[node]]
    for segment in range(seeds.first_class[node], seeds.first_class[node + 1]):
        before, top, bottom = end, seeds.first_entry[segment], seeds.first_entry[segment + 1]
        if seeds.bag_words:
            for i in range(top, bottom):
                rows[end] = row = seeds.rows[i]
                word = seeds.in_bag[number * seeds.bag_words + (row >> 6)]
                end += int64(word >> uint64(row & 63) & uint64(1))
        else:
            copy(rows, end, seeds.rows, top, bottom - top)
            end += bottom - top
        add_count(growth, seeds.classes[segment], end - before, sums_of(growth, before, end - before))
    add_node(growth.trees, -1, start, Path(seeds.depth[number], seeds.n_weak[number], seeds.key[number], 0))


@inline
def grow_node(growth: Growth, seeds: Seeds, number: int, node: int) -> bool:
    """Of the node that was opened last. Returns False if some array is too small."""
    search, own = growth.search, node - growth.trees.used[ROOT]
    parent, is_given = parent_of(search.objective, search.nodes, 0), seeds.are_given and own == 0
    split = (
        read_split(seeds.splits, number * N_FIELDS)
        if is_given
        else choose_split(growth, parent, growth.trees.key[own])
    )
    if split.score == -inf:
        if search.first_entry[search.nodes.first_class[1]] - search.first_entry[0] > search.space.capacity:
            return False
        split = search_within_bins(search, growth.values, parent, growth.draws.n_columns)
        if split.score == -inf:
            return True
    split, has_fitted = split_node(growth, node, parent, split)
    if is_given and has_fitted:
        write_split(seeds.splits, number * N_FIELDS, split)
    return has_fitted


@compact
def grow_tree(growth: Growth, seeds: Seeds, number: int) -> bool:
    """Goes on with the last tree. Returns False if some array is too small, or the task is cancelled."""
    tree, used = growth.trees, growth.trees.used
    while used[NEXT] < used[NODES]:
        node, own = used[NEXT], used[NEXT] - used[ROOT]
        tree.branch_first[node] = used[BRANCHES]
        n_classes = tree.count_first[node + 1] - tree.count_first[node]
        if n_classes > 1 and (seeds.is_whole or not own):
            n_rows = open_node(growth, node)
            splits = is_open(growth.limits, tree.depth[own], n_rows, n_classes, tree.n_weak[own])
            if splits and (growth.is_cancelled[0] or not grow_node(growth, seeds, number, node)):
                return False
        used[NEXT] = node + 1
    tree.branch_first[used[NODES]] = used[BRANCHES]
    place_thresholds(growth)
    return True


@kernel
def grow_trees(given: Growth, from_seeds: Seeds, start: int, stop: int) -> bool:
    """Grows a range of trees, from where the last call left off. Returns whether all are finished."""
    growth, seeds = by_reference(given), by_reference(from_seeds)
    used = growth.trees.used
    for number in range(start + used[TREES], stop):
        if used[NEXT] == used[NODES]:
            node = seeds.node[number]
            if not has_room(growth.trees, 1, 0, seeds.first_class[node + 1] - seeds.first_class[node]):
                return False
            add_root(growth, seeds, number)
        if not grow_tree(growth, seeds, number):
            return False
        used[TREES] += 1
    return True
