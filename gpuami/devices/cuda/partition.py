"""Sending rows to their children, and opening the next level.

A level's rows fall into few buckets, and atomics on one address run one at a time. So a block takes a
*stretch* of rows and counts it in shared memory, in a window of buckets from the stretch's lowest.
Only buckets beyond the window go straight to global memory.

Each node has a *slot* for each child that it could have. Trees begin the same way: each root is the one
child of a node that is in no tree, and that passes on the rows in the tree's bag.
"""

from typing import Any, NamedTuple

import numpy as np
from cupyx import jit
from numpy import uint64

from gpuami.devices.cuda.binning import Dense, read
from gpuami.devices.cuda.frontier import LevelRows, Need, Needs, before, note, note_pairs, span
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import onward, unsigned
from gpuami.devices.cuda.refining import N_ZONES, Buckets, Lineage, OpenLevel
from gpuami.devices.cuda.teams import THREADS, item, owner
from gpuami.devices.cuda.trees import NUMBER_BITS, GrowingTrees, Link
from gpuami.rules.common import LEAF, N_FIELDS, STOP, Array, Branches, Nodes, Objective, Weights
from gpuami.rules.criteria import term
from gpuami.rules.draws import derived_key
from gpuami.rules.expectation import log_term
from gpuami.rules.lanes import Lane, int64
from gpuami.rules.pruning import Limits, is_open, weak_splits
from gpuami.rules.routing import child_of
from gpuami.rules.splitting import no_split, write_split
from gpuami.rules.weights import bounded_scale, design_term, effective_rows, mixing, node_scale, rows_of

STRETCH = 8 * THREADS
WINDOW = 1024
MOST_BUCKETS = 2**31 - 1


@Kernel
def take(matrix: Dense, rows: Array, first_row: Array, columns: Array, out: Array) -> None:
    i = item()
    if i < len(rows):
        out[i] = read(matrix, rows[i], columns[owner(first_row, i)])


@Kernel
def assign(values: Array, first_entry: Array, segments: Array, branches: Branches, buckets: Array) -> None:
    """`segments` has three rows: each one's node, its first bucket, and its node's classes."""
    i = item()
    if i < len(values):
        own = owner(first_entry, i)
        buckets[i] = segments[1, own] + child_of(branches, segments[0, own], values[i]) * segments[2, own]


def over_stretches(kernel: Kernel, n_items: int, *arguments: Any) -> None:
    kernel.launch(-(-n_items // STRETCH), (THREADS,), *arguments)


def own_items(length: int) -> tuple[int, int]:
    """This thread's first item, and the end of its block's stretch. It takes every `THREADS`-th."""
    start = int64(jit.blockIdx.x) * STRETCH
    return start + jit.threadIdx.x, min(start + STRETCH, length)


def clear(window: Array) -> None:
    for at in range(jit.threadIdx.x, WINDOW, THREADS):
        window[at] = uint64(0)
    jit.syncthreads()


def add_to_bucket(window: Array, lowest: int, sums: Array, bucket: int, amount: int) -> Lane:
    """Adds to a bucket's sum, in the window if it lies there, and returns the sum before."""
    if bucket - lowest < WINDOW:
        return jit.atomic_add(window, bucket - lowest, uint64(amount))
    return jit.atomic_add(unsigned(sums), bucket, uint64(amount))


def flush(window: Array, lowest: int, sums: Array) -> None:
    """Adds the window to `sums`, and leaves in it what they were before."""
    jit.syncthreads()
    for at in range(jit.threadIdx.x, WINDOW, THREADS):
        if window[at] > 0:
            window[at] = jit.atomic_add(unsigned(sums), lowest + at, window[at])


def count_stretch(buckets: Array, lowest: int, counts: Array) -> None:
    window = jit.shared_memory(np.uint32, WINDOW)
    clear(window)
    start, stop = own_items(len(buckets))
    for i in range(start, stop, THREADS):
        add_to_bucket(window, lowest, counts, buckets[i], 1)
    flush(window, lowest, counts)


@Kernel
def bincount(values: Array, counts: Array) -> None:
    count_stretch(values, 0, counts)


@Kernel
def scatter(payload: Array, buckets: Array, cursors: Array, out: Array) -> None:
    """A block counts its stretch, claims that much of each bucket's place, and fills it in no fixed order.

    `cursors` has shape (2, buckets): where each one's place begins, and whether it is kept.
    """
    window = jit.shared_memory(np.uint32, WINDOW)
    least = jit.shared_memory(np.int32, 1)
    if jit.threadIdx.x == 0:
        least[0] = MOST_BUCKETS
    clear(window)
    (start, stop), lowest = own_items(len(payload)), MOST_BUCKETS
    for i in range(start, stop, THREADS):
        lowest = min(lowest, int64(buckets[i]))
    jit.atomic_min(least, 0, lowest)
    jit.syncthreads()
    lowest = int64(least[0])
    for i in range(start, stop, THREADS):
        if cursors[1, buckets[i]] > 0 and buckets[i] - lowest < WINDOW:
            add_to_bucket(window, lowest, cursors, buckets[i], 1)
    flush(window, lowest, cursors)
    jit.syncthreads()
    for i in range(start, stop, THREADS):
        if cursors[1, buckets[i]] > 0:
            out[add_to_bucket(window, lowest, cursors, buckets[i], 1)] = payload[i]


class Parents(NamedTuple):
    """Nodes whose splits are settled."""

    limits: Limits
    lineage: Lineage
    trees: GrowingTrees
    buckets: Buckets


class Reach(NamedTuple):
    """What a table's splits can need: the most values to list, the most children, and room for windows."""

    most_values: int
    most_children: int
    has_subsets: bool
    has_windows: bool


class Partitioned(NamedTuple):
    """A level's rows, what routes and weighs them, `Nodes.expected_mi` to be emptied, and their buckets."""

    matrix: Dense
    entries: LevelRows
    weights: Weights
    in_bag: Array
    cache: Array
    of_entry: Array


def child_taken(matrix: Dense, trees: GrowingTrees, number: int, row: int) -> int:
    links = trees.links[number]
    if links[Link.TESTED] == LEAF:
        return 0
    value = read(matrix, row, links[Link.TESTED])
    branch, size = links[Link.FIRST_BRANCH], links[Link.N_BRANCHES]
    while size > 1:
        half = size >> 1
        branch += half * (trees.branches[branch + half - 1, 1] < value)
        size -= half
    return links[Link.MISSING_CHILD] if value != value else int64(trees.branches[branch, 2])


@Kernel
def assign_children(source: Partitioned, lineage: Lineage, trees: GrowingTrees, out: Buckets) -> None:
    """Gives each entry its bucket, and sums the buckets."""
    matrix, entries, weights, in_bag, cache, of_entry = source
    start, stop = own_items(len(of_entry))
    segment = owner(entries.first_entry, start - jit.threadIdx.x)
    lowest = out.first[entries.node[segment]]
    for i in range(start, stop, THREADS):
        if i >= entries.first_entry[segment + 1]:
            segment = owner(entries.first_entry, i)
        node, row, child = entries.node[segment], entries.rows[i], 0
        if lineage.number[node] >= 0:
            child = child_taken(matrix, trees, lineage.number[node], row)
        elif in_bag.size > 0:
            child = 1 - int64(in_bag[node, row >> 6] >> uint64(row & 63) & uint64(1))
        label = segment - lineage.first_class[node]
        of_entry[i], cache[i] = out.first[node] + child * span(lineage.first_class, node) + label, 0
    count_stretch(of_entry, lowest, out.counts)
    window = jit.shared_memory(uint64, WINDOW)
    for field in range(len(out.sums)):
        amounts = weights.count if field == 0 else weights.rows if field == 1 else weights.square
        clear(window)
        for i in range(start, stop, THREADS):
            add_to_bucket(window, lowest, out.sums[field], of_entry[i], amounts[entries.rows[i]])
        flush(window, lowest, out.sums[field])


def slot_of(above: Parents, slot: int) -> tuple[int, int, int, int]:
    """A slot's node, which child it is, and where its buckets begin and end."""
    node = owner(above.lineage.first_slot, slot)
    child, n_classes = slot - above.lineage.first_slot[node], span(above.lineage.first_class, node)
    start = above.buckets.first[node] + child * n_classes
    return node, child, start, start + n_classes


def weak_below(above: Parents, node: int) -> int:
    number, n_weak = above.lineage.number[node], above.lineage.n_weak[node]
    return weak_splits(above.limits, n_weak, above.trees.gain[number]) if number >= 0 else n_weak


@Kernel
def count_children(above: Parents, reach: Reach, out: Needs) -> None:
    limits, lineage, trees, buckets = above
    slot = item()
    if slot >= out.needs.shape[1] - 1:
        return
    node, child, start, stop = slot_of(above, slot)
    n_classes, size, rows = 0, 0, 0
    for bucket in range(start, stop if child < buckets.n_children[node] else 0):
        n_classes += buckets.counts[bucket] > 0
        size += buckets.counts[bucket]
        rows += buckets.sums[1, bucket] if len(buckets.sums) > 0 else int64(buckets.counts[bucket])
    note(out, Need.BORN, slot, min(size, 1))
    note(out, Need.COUNTS, slot, n_classes)
    note(out, Need.UNSPLIT, slot, int64(child == 0 and buckets.n_children[node] == 0))
    note(out, Need.BRANCHES, slot, int64(trees.n_claimed[0]) if slot == 0 else 0)
    if not is_open(limits, lineage.depth + 1, rows, n_classes, weak_below(above, node)):
        n_classes, size = 0, 0
    n_slots = min(size, reach.most_children)
    n_listed = min(size, reach.most_values * n_classes) + min(size, reach.most_values, 1)
    n_places = max(n_listed * reach.has_subsets, (size + N_ZONES * n_classes) * reach.has_windows)
    note(out, Need.NODES, slot, min(size, 1))
    note(out, Need.SEGMENTS, slot, n_classes)
    note(out, Need.ENTRIES, slot, size)
    note(out, Need.SLOTS, slot, n_slots)
    note(out, Need.BUCKETS, slot, n_slots * n_classes)
    note(out, Need.LISTED, slot, n_listed)
    note(out, Need.PLACES, slot, n_places)
    note_pairs(out, slot, size, n_classes)


def describe(objective: Objective, counts: Array, place: tuple[int, int, int, int], nodes: Nodes) -> None:
    """As `Level.nodes`. `place` is the node, its first segment, and its range of `counts`."""
    (node, first, start, stop), whole, rows, square = place, 0, 0, 0
    for at in range(start, stop):
        whole += counts[at, 1]
        if objective.is_weighted:
            rows, square = rows + counts[at, 2], square + counts[at, 3]
    size, scale, design, mixed_weight, mixed_rows = whole >> objective.weight_shift, 1.0, 0, 0, 0
    if objective.is_weighted:
        for at in range(start, stop):
            weight = counts[at, 1] >> objective.weight_shift
            design += design_term(size, weight, counts[at, 3])
            mixed_weight += mixing(size, weight)
            mixed_rows += mixing(rows, counts[at, 2])
        scale = node_scale(size, square, design, stop - start)
        if objective.bounds_scale:
            scale = bounded_scale(scale, size, mixed_weight, rows, mixed_rows)
    terms, entropy = 0, log_term(objective, size)
    for label in range(stop - start):
        weight, at = counts[start + label, 1] >> objective.weight_shift, first + label
        terms, entropy = terms + term(objective, weight), entropy - log_term(objective, weight)
        nodes.totals[at], nodes.margin[at], nodes.repeats[at] = weight, effective_rows(weight, scale), 1
    nodes.size[node], nodes.effective[node], nodes.scale[node] = size, effective_rows(size, scale), scale
    nodes.rows[node], nodes.terms[node], nodes.entropy[node] = rows_of(whole), terms, entropy


class Births(NamedTuple):
    """The slots' running sums, the nodes and counts that the trees have so far, and `scatter`'s cursors."""

    sums: Array
    n_nodes: int
    n_counts: int
    cursors: Array


@Kernel
def open_children(objective: Objective, above: Parents, births: Births, out: OpenLevel) -> None:
    """Appends each child to the trees, and an open one to the next level."""
    nodes, entries, lineage, first, winners, windows = out
    slot, trees, buckets, sums = item(), above.trees, above.buckets, births.sums
    if slot >= sums.shape[1] - 1:
        return
    parent, child, start, stop = slot_of(above, slot)
    number, node = births.n_nodes + before(sums[Need.BORN], slot), before(sums[Need.NODES], slot)
    segment, entry = before(sums[Need.SEGMENTS], slot), before(sums[Need.ENTRIES], slot)
    is_born, is_kept = span(sums[Need.BORN], slot) > 0, span(sums[Need.NODES], slot) > 0
    first_count, n_classes = births.n_counts + before(sums[Need.COUNTS], slot), 0
    classes = onward(above.lineage.classes, above.lineage.first_class[parent])
    for bucket in range(start, stop):
        births.cursors[0, bucket], births.cursors[1, bucket] = entry, is_kept
        if is_born and buckets.counts[bucket] > 0:
            own = trees.counts[first_count + n_classes]
            own[0], own[1] = classes[bucket - start], buckets.counts[bucket]
            for field in range(len(buckets.sums)):
                own[1 + field] = buckets.sums[field, bucket]
            if is_kept:
                entry, at = entry + buckets.counts[bucket], segment + n_classes
                entries.first_entry[at + 1], entries.node[at], lineage.classes[at] = entry, node, own[0]
                for zone in range(N_ZONES):
                    windows.outside[N_ZONES * at + zone] = 0
            n_classes += 1
    if not is_born:
        return
    links, up, key = trees.links[number], above.lineage.number[parent], above.lineage.key[parent]
    trees.order[number] = (trees.order[up] >> NUMBER_BITS if up >= 0 else parent) << NUMBER_BITS | number
    links[Link.PARENT], links[Link.FIRST_COUNT], links[Link.N_COUNTS] = up, first_count, n_classes
    links[Link.TESTED], links[Link.MISSING_CHILD], links[Link.N_BRANCHES] = LEAF, STOP, 0
    trees.gain[number] = 0.0
    if up >= 0 and child == 0:
        trees.links[up, Link.FIRST_CHILD] = number
    if not is_kept:
        return
    for field in range(len(first)):
        first[field, node + 1] = before(sums[field], slot + 1)
        if node == 0:
            first[field, 0], entries.first_entry[0] = 0, 0
    describe(objective, trees.counts, (node, segment, first_count, first_count + n_classes), nodes)
    lineage.number[node], lineage.n_weak[node] = number, weak_below(above, parent)
    lineage.key[node] = derived_key(key, child) if up >= 0 else key
    winners.floors[node], windows.n_rows[node] = uint64(0), 0
    write_split(winners.records, node * N_FIELDS, no_split())
