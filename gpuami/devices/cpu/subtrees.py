"""Growing whole subtrees, each breadth first in one call, while its rows stay in the thread's cache.

A node takes the same steps here as in a level, by the same rules, so where it is grown changes nothing.
"""

from typing import NamedTuple

from numpy import inf, uint8, uint64

from gpuami.devices.cpu.columns import STORED, Column, column_at
from gpuami.devices.cpu.compiler import compact, inline, kernel
from gpuami.devices.cpu.expectation import MERGED_FROM, merge_margins, take_logs
from gpuami.devices.cpu.histogram import gather_codes
from gpuami.devices.cpu.intrinsics import copy, count_bits, pointer_to, prefetch
from gpuami.devices.cpu.references import by_reference
from gpuami.devices.cpu.refining import (
    NO_ROW,
    Side,
    refine_cut,
    search_within_bins,
)
from gpuami.devices.cpu.simd import LANES, lane_bits, load, store_chosen
from gpuami.devices.cpu.sparse_columns import search_stored_columns
from gpuami.devices.cpu.splitting import search_columns
from gpuami.devices.cpu.subsets import choose_subset, subset_of, with_subset_candidate
from gpuami.devices.cpu.tree_state import (
    BRANCHES,
    COUNTS,
    CUTS,
    NODES,
    Growth,
    Path,
    TreeArrays,
    add_branch,
    add_count,
    add_node,
    append_tree,
    less,
    place_thresholds,
    read_sums,
    sums_of,
    write_sums,
)
from gpuami.devices.cpu.workspace import Search
from gpuami.rules.common import MISSING, N_FIELDS, STOP, THRESHOLD, Array, Split
from gpuami.rules.criteria import Parent, parent_of, term
from gpuami.rules.draws import REDRAW, column_order, derived_key, drawn_column
from gpuami.rules.expectation import SMALL_NODE
from gpuami.rules.lanes import int64
from gpuami.rules.splitting import no_split, read_split, write_split
from gpuami.rules.stopping import is_open, weak_splits
from gpuami.rules.subsets import NO_VALUE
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
FETCHED_ROWS = 128

# What is done with each root.
WHOLE_TREE = 0
ONE_SPLIT = 1  # the given one, which leaves the rows in the level's own places
BEST_SUBSET = 2  # of the given split's column, which takes that split's place


class Roots(NamedTuple):
    """The nodes that trees grow from. The first four are a `Level`'s; the next four are by tree.

    Attributes:
        node: The tree's root in that level.
        depth, n_weak, key: The root's.
        in_bag: uint64. For each tree, `bag_words` with a bit for each row of the table that it draws.
        bag_words: 0 if every tree has all its root's rows.
        work: `WHOLE_TREE`, `ONE_SPLIT` or `BEST_SUBSET`.
        splits: For the last two, each root's split record.
        sums: For them too, with weights, the three `Sums` of each segment in turn.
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
    work: int
    splits: Array
    sums: Array


@inline
def logs_of_node(search: Search, size: int, n_classes: int) -> tuple[int, int]:
    """x ln x of the node's size, and its sum over the classes."""
    objective, logs, total = search.objective, search.space.logs, 0
    if not objective.is_weighted:
        for label in range(n_classes):
            total += objective.x_log_x[search.nodes.totals[label]]
        return objective.x_log_x[size], total
    for label in range(n_classes):
        logs[label] = search.nodes.totals[label]
    logs[n_classes] = size
    take_logs(logs, n_classes + 1, objective.unit)
    for label in range(n_classes):
        total += logs[label]
    return logs[n_classes], total


@inline
def open_node(growth: Growth, node: int) -> int:
    """Describes a node of the tree in `search.nodes`, and returns its rows."""
    search, growing = growth.search, growth.growing
    objective, nodes, tree = search.objective, search.nodes, growing.tree
    first = tree.count_first[node]
    n_classes = tree.count_first[node + 1] - first
    search.first_entry[0], search.space.constant[0] = growing.start[node], growing.constant[node]
    count, rows, square, terms = 0, 0, 0, 0
    for label in range(n_classes):
        at = first + label
        own = tree.sums[3 * at] if objective.is_weighted else tree.count[at]
        count += own
        rows += tree.sums[3 * at + 1] if objective.is_weighted else own
        square += tree.sums[3 * at + 2] if objective.is_weighted else own
        search.first_entry[label + 1] = search.first_entry[label] + tree.count[at]
        nodes.totals[label] = nodes.margin[label] = total = weight_of(objective, own)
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
    """As `Splitter.choose`, but columns that an ancestor found constant are skipped."""
    search, draws, constant = growth.search, growth.draws, growth.search.space.constant[0]
    order, best = column_order(draws, key), no_split()
    start, stop = 0, draws.per_node or draws.n_columns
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
            for turn in range(growth.n_subset_searches):
                best = with_subset_candidate(search, parent, n_chosen, turn == 0, best)
        start, stop = stop, min(REDRAW * stop, draws.n_columns)
    return best


@inline
def branch_on_values(growth: Growth, node: int, column: Column, n_values: int) -> None:
    """Gives each listed value a branch, and its code a side in `goes_right`."""
    growing, space, bins = growth.growing, growth.search.space, growth.values.bins
    left, categories = growing.used[NODES], space.categories
    for value in range(n_values):
        code, side = space.cells.value[categories.first_cell[value]], int64(categories.weight[value])
        if code == MISSING:
            growing.tree.missing[node], growing.goes_right[column.missing] = left + side, side
        else:
            edge = bins.edges[bins.first[column.number] + code]
            add_branch(growing, edge, edge, left + side)
            growing.goes_right[code] = side


@inline
def partition_rows(growth: Growth, n_classes: int, low: int, left_code: int) -> int:
    """Moves the rows whose gathered code is above `low`, and is not `left_code`, behind the others.

    Both sides keep their order, and so stay in order of class. Returns where the second begins.
    """
    search, growing = growth.search, growth.growing
    start = search.first_entry[0]
    left, right = start, 0
    for label in range(n_classes):
        before, top, bottom = left, search.first_entry[label], search.first_entry[label + 1]
        rest = bottom - (bottom - top) % LANES
        for i in range(top, rest, LANES):
            rows, codes = load(search.rows, i), load(search.space.codes, i - start)
            on_right = lane_bits(codes > low) & ~lane_bits(codes == left_code)
            store_chosen(search.rows, left, rows, ~on_right)
            store_chosen(growing.spare, right, rows, on_right)
            left, right = left + LANES - count_bits(on_right), right + count_bits(on_right)
        for i in range(rest, bottom):
            row, code = search.rows[i], search.space.codes[i - start]
            goes_right = int64((code > low) & (code != left_code))
            search.rows[left], growing.spare[right] = row, row
            left, right = left + 1 - goes_right, right + goes_right
        growing.n_left[label] = left - before
    copy(search.rows, left, growing.spare, 0, right)
    return left


@inline
def add_children(growth: Growth, node: int, middle: int) -> None:
    """Of a node whose rows are partitioned. Only the smaller side of each class has its weights added up."""
    search, growing, tree = growth.search, growth.growing, growth.growing.tree
    first, n_classes = tree.count_first[node], search.nodes.first_class[1]
    depth, constant = growing.depth[node] + 1, search.space.constant[0] & KNOWN_POSITIONS
    n_weak = weak_splits(growth.limits, int64(growing.n_weak[node]), tree.adjusted_gain[node])
    left, right = search.first_entry[0], middle
    for label in range(n_classes):
        n_left, whole = growing.n_left[label], read_sums(search, tree.sums, first + label)
        n_right = tree.count[first + label] - n_left
        smaller = sums_of(growth, left if n_left < n_right else right, min(n_left, n_right))
        on_left = smaller if n_left < n_right else less(whole, smaller)
        add_count(growth, tree.count_class[first + label], n_left, on_left)
        write_sums(search, growing.right_sums, label, less(whole, on_left))
        left, right = left + n_left, right + n_right
    add_node(
        growing, node, search.first_entry[0], Path(depth, n_weak, derived_key(growing.key[node], 0), constant)
    )
    for label in range(n_classes):
        n_right = tree.count[first + label] - growing.n_left[label]
        add_count(
            growth, tree.count_class[first + label], n_right, read_sums(search, growing.right_sums, label)
        )
    add_node(growing, node, middle, Path(depth, n_weak, derived_key(growing.key[node], 1), constant))


@inline
def split_node(growth: Growth, node: int, parent: Parent, split: Split) -> bool:
    """Refines the split, and adds its branches and children. Returns False if some array is too small."""
    search, growing, tree, used = growth.search, growth.growing, growth.growing.tree, growth.growing.used
    column = column_at(search.columns, growth.position[split.column])
    n_classes, child = search.nodes.first_class[1], used[NODES]
    n_rows = search.first_entry[n_classes] - search.first_entry[0]
    n_branches = 2 if column.split_type == THRESHOLD else min(column.n_bins, n_rows)
    if child + 2 > tree.room[NODES] or used[BRANCHES] + n_branches > tree.room[BRANCHES]:
        return False
    if used[COUNTS] + 2 * n_classes > tree.room[COUNTS]:
        return False
    gather_codes(search, 0, column)
    if column.split_type == THRESHOLD:
        below, above = Side(inf, NO_ROW), Side(inf, NO_ROW)
        if split.high != MISSING:
            split, below, above = refine_cut(search, growth.values, parent, column, split)
            if split.score == -inf:
                return False
        add_branch(growing, -inf, below.value, child)
        if split.high != MISSING:  # else missing values stand alone
            add_branch(growing, above.value, inf, child + 1)
            at = 3 * used[CUTS]
            growing.cuts[at], growing.cuts[at + 1], growing.cuts[at + 2] = node, below.row, above.row
            used[CUTS] += 1
        tree.missing[node] = STOP if split.side == STOP else child + split.side
        low, left_code = split.low, column.missing if split.side == 0 else -1
    else:
        split, n_values = choose_subset(search, parent, column, split)
        branch_on_values(growth, node, column, n_values)
        low, left_code = -1, column.missing if split.low == MISSING else split.low
        if split.low == NO_VALUE:
            for i in range(n_rows):
                search.space.codes[i] = growing.goes_right[search.space.codes[i]]
            low, left_code = 0, -1
    middle = partition_rows(growth, n_classes, low, left_code)
    tree.column[node] = column.number
    tree.adjusted_gain[node] = split.adjusted_gain / search.objective.unit / parent.scale
    add_children(growth, node, middle)
    return True


@inline
def add_root(growth: Growth, roots: Roots, number: int) -> None:
    growing, rows, node = growth.growing, growth.search.rows, roots.node[number]
    used = growing.used
    used[NODES] = used[BRANCHES] = used[COUNTS] = used[CUTS] = growing.tree.count_first[0] = 0
    start = end = roots.first_entry[roots.first_class[node]] if roots.work == ONE_SPLIT else 0
    for segment in range(roots.first_class[node], roots.first_class[node + 1]):
        before, top, bottom = end, roots.first_entry[segment], roots.first_entry[segment + 1]
        if roots.bag_words:
            for i in range(top, bottom):
                rows[end] = row = roots.rows[i]
                word = roots.in_bag[number * roots.bag_words + (row >> 6)]
                end += int64(word >> uint64(row & 63) & uint64(1))
        else:
            copy(rows, end, roots.rows, top, bottom - top)
            end += bottom - top
        if roots.work != WHOLE_TREE:
            sums = read_sums(growth.search, roots.sums, segment)
        else:
            sums = sums_of(growth, before, end - before)
        add_count(growth, roots.classes[segment], end - before, sums)
    add_node(growing, -1, start, Path(int64(roots.depth[number]), roots.n_weak[number], roots.key[number], 0))


@inline
def fetch_next(growth: Growth, node: int) -> None:
    """Starts loading the codes of the next node that has several classes, while this one is split."""
    tree, rows, node = growth.growing.tree, growth.search.rows, node + 1
    while node < growth.growing.used[NODES] and tree.count_first[node + 1] - tree.count_first[node] < 2:
        node += 1
    if node < growth.growing.used[NODES]:
        start, first = growth.growing.start[node], tree.count_first[node]
        for i in range(start, start + min(tree.count[first] + tree.count[first + 1], FETCHED_ROWS)):
            prefetch(pointer_to(growth.fetched.first, uint8(0)), rows[i] * growth.fetched.stride)
            prefetch(pointer_to(growth.fetched.last, uint8(0)), rows[i] * growth.fetched.stride)


@inline
def grow_node(growth: Growth, roots: Roots, number: int, node: int) -> bool:
    """Of the node that was opened last. Returns False if some array is too small."""
    search = growth.search
    parent = parent_of(search.objective, search.nodes, 0)
    if roots.work == BEST_SUBSET:
        column = read_split(roots.splits, number * N_FIELDS).column
        write_split(roots.splits, number * N_FIELDS, subset_of(search, parent, growth.position[column], -inf))
        return True
    if roots.work == ONE_SPLIT:
        split = read_split(roots.splits, number * N_FIELDS)
    else:
        split = choose_split(growth, parent, growth.growing.key[node])
    if split.score == -inf:
        if search.first_entry[search.nodes.first_class[1]] - search.first_entry[0] > search.space.capacity:
            return False
        split = search_within_bins(search, growth.values, parent, growth.draws.n_columns)
    return split.score == -inf or split_node(growth, node, parent, split)


@compact
def grow_tree(growth: Growth, roots: Roots, number: int) -> bool:
    """Returns False if some array is too small, or the task is cancelled."""
    growing, tree = growth.growing, growth.growing.tree
    add_root(growth, roots, number)
    node = 0
    while node < growing.used[NODES]:
        tree.branch_first[node] = growing.used[BRANCHES]
        n_classes = tree.count_first[node + 1] - tree.count_first[node]
        if n_classes > 1 and (roots.work == WHOLE_TREE or not node):
            n_rows = open_node(growth, node)
            if is_open(growth.limits, growing.depth[node], n_rows, n_classes, growing.n_weak[node]):
                if growth.fetched.stride:
                    fetch_next(growth, node)
                if growth.is_cancelled[0] or not grow_node(growth, roots, number, node):
                    return False
        node += 1
    tree.branch_first[node] = growing.used[BRANCHES]
    place_thresholds(growth)
    return True


@kernel
def grow_trees(
    given: Growth, from_roots: Roots, trees: tuple[int, int], is_grown: bool, into: TreeArrays, sizes: Array
) -> int:
    """Grows a range of trees while they fit, and returns how many it finished.

    `sizes` gets a row of (nodes, branches, counts) for each. If a tree does not fit the workspace, its
    row is left as it was. If it is only `into` that is full, the row is written, and the tree is kept
    for a next call that says the first `is_grown`.
    """
    growth, roots, out = by_reference(given), by_reference(from_roots), by_reference(into)
    start, stop = trees
    used, node, branch, count = growth.growing.used, 0, 0, 0
    for index in range(stop - start):
        if (index or not is_grown) and not grow_tree(growth, roots, start + index):
            return index
        for kind in range(CUTS):
            sizes[index, kind] = used[kind]
        fits = node + index + used[NODES] <= out.room[NODES] and branch + used[BRANCHES] <= out.room[BRANCHES]
        if not fits or count + used[COUNTS] > out.room[COUNTS]:
            return index
        append_tree(growth, out, index, node, branch, count)
        node, branch, count = node + used[NODES], branch + used[BRANCHES], count + used[COUNTS]
    return stop - start
