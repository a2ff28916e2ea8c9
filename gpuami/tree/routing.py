"""Sending rows down all of a model's trees, with no more of those prepared at once than memory allows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.matching import Rows
from gpuami.devices import open_numpy
from gpuami.devices.base import Device
from gpuami.devices.flat import (
    MOST_TABLED_CLASSES,
    NO_VOTES,
    NONE_IN_BAG,
    FlatTrees,
    Votes,
    out_of_bag,
    rounded,
)
from gpuami.devices.memory import batches
from gpuami.tree.model import FEW_CLASSES, Model
from gpuami.tree.precision import branches_for

BYTES_PER_NODE = 48  # of a packed tree, with the temporaries of packing it
BYTES_PER_BRANCH = 72  # more, for each branch that shares its child with another
BYTES_PER_END = 128  # of finding a row's node
BYTES_PER_PROBABILITY = 64  # a row's sum for one class, with the temporaries of adding a tree to it
MOST_BATCH_BYTES = 1 << 29
GROUP_BYTES = 1 << 22  # for each thread, of the trees that are prepared for one use and should stay in cache
LARGEST_GROUP_BYTES = 1 << 24
NODES_PER_ROW = 16


class Routed(NamedTuple):
    """What became of some rows.

    Attributes:
        ends: Shape (some first trees, rows): the node at which each row ends in each.
        sums: Shape (rows, n_classes): the sum of a forest's probabilities. Empty for a single tree.
    """

    ends: NDArray[np.int32]
    sums: NDArray[np.float64] = NO_VOTES.sums


def route(device: Device, model: Model, table: Rows, room: int, n_ends: int) -> Routed:
    """The ends in a forest's first `n_ends` trees, or in the only tree. The model keeps what is prepared."""
    flat, n_rows, n_classes = model.flat, table.matrix.shape[0], len(model.classes)
    free = room - _packed_bytes(len(flat.parent), len(flat.low))
    if free < 0 and model.algorithm != "forest" and device.name == "cpu":
        device = open_numpy(device.threads, None)  # which walks a tree as it stands
    device, table = _placed(device, table)
    if model.algorithm != "forest":
        return Routed(device.route(table.matrix, _kept_pack(device, model, table), 1, NO_VOTES))
    every_tree = slice(0, flat.n_trees)
    if n_classes <= FEW_CLASSES and 8 * n_classes * len(flat.parent) <= free:
        if "probabilities" not in model.prepared:
            model.prepared["probabilities"] = device.probabilities(flat, model.smoothing)
        votes = Votes(model.prepared["probabilities"], device.xp.zeros((n_rows, n_classes)), NONE_IN_BAG)
        ends = device.route(table.matrix, _kept_pack(device, model, table), n_ends, votes)
        return Routed(ends, device.fetch(votes.sums))
    if not _repays_table(flat, n_rows, n_classes) and 4 * flat.n_trees * n_rows <= free:
        ends = device.route(table.matrix, _kept_pack(device, model, table), flat.n_trees, NO_VOTES)
        return Routed(ends[:n_ends], _sum_at(model, every_tree, ends, np.zeros((n_rows, n_classes))))
    return vote_in_groups(device, model, every_tree, table, room, n_ends)


def vote_in_groups(
    device: Device,
    model: Model,
    trees: slice,
    table: Rows,
    room: int,
    n_ends: int = 0,
    in_bag: NDArray[np.uint8] = NONE_IN_BAG,
) -> Routed:
    """The same for some of a forest's trees, a few at a time, and keeping nothing.

    `in_bag` is as in `Votes`. With it, probabilities are `rounded`.
    """
    device, table = _placed(device, table)
    matrix, n_rows, n_classes = table.matrix, table.matrix.shape[0], len(model.classes)
    sums, ends = device.xp.zeros((n_rows, n_classes)), np.empty((n_ends, n_rows), np.int32)
    largest_table = room if n_classes <= FEW_CLASSES else min(room, LARGEST_GROUP_BYTES)
    cached = room if device.name == "cuda" else GROUP_BYTES * device.threads
    for group in _groups(model.flat, trees, n_classes, min(largest_table, cached)):
        flat = _fitted_to(model, table, group)
        kept = ends[group.start - trees.start : group.stop - trees.start]
        if not _repays_table(flat, n_rows, n_classes) or 8 * n_classes * len(flat.parent) > largest_table:
            found = device.route(
                matrix, device.pack(flat), flat.n_trees, NO_VOTES._replace(in_bag=in_bag[group])
            )
            kept[:] = found[: len(kept)]
            [sums] = device.send(_sum_at(model, group, found, device.fetch(sums), in_bag))
        else:
            shares = device.probabilities(flat, model.smoothing)
            votes = Votes(rounded(shares) if in_bag.size else shares, sums, in_bag[group])
            kept[:] = device.route(matrix, device.pack(flat), len(kept), votes)
    return Routed(ends, device.fetch(sums))


def _repays_table(flat: FlatTrees, n_rows: int, n_classes: int) -> bool:
    """Whether computing every node's probabilities is quicker than computing those that the rows reach."""
    return n_classes <= MOST_TABLED_CLASSES and len(flat.parent) <= NODES_PER_ROW * n_rows * flat.n_trees


def _sum_at(
    model: Model,
    trees: slice,
    ends: NDArray[np.int32],
    sums: NDArray[np.float64],
    in_bag: NDArray[np.uint8] = NONE_IN_BAG,
) -> NDArray[np.float64]:
    """Adds those trees' votes to `sums`, with no table of all their nodes."""
    for tree, nodes in enumerate(ends, trees.start):
        rows = out_of_bag(in_bag, tree, len(nodes))
        shares = model.probabilities_at(model.trees[tree], nodes[rows])
        sums[rows] += rounded(shares) if in_bag.size else shares
    return sums


def _packed_bytes(n_nodes: int, n_branches: int) -> int:
    return BYTES_PER_NODE * n_nodes + BYTES_PER_BRANCH * max(n_branches - n_nodes, 0)


def _groups(flat: FlatTrees, trees: slice, n_classes: int, most_bytes: int) -> list[slice]:
    """Those trees, in runs whose packed form and probabilities take about so many bytes, or are one tree."""
    node_bytes = _packed_bytes(len(flat.parent), len(flat.low)) // len(flat.parent) + 8 * n_classes
    first = flat.first_node[trees.start : trees.stop + 1]
    if node_bytes * (first[-1] - first[0]) <= most_bytes:
        return [trees]
    runs = batches(np.diff(first), most_bytes // node_bytes)
    return [slice(trees.start + run.start, trees.start + run.stop) for run in runs]


def _placed(device: Device, table: Rows) -> tuple[Device, Rows]:
    """The rows on the device; or its host, if they must stay there."""
    matrix = device.hold(table.matrix)
    held = table if matrix is table.matrix else table._replace(matrix=matrix)
    return device if device.holds(matrix) else device.host, held


def _fitted_to(model: Model, table: Rows, trees: slice) -> FlatTrees:
    """Some trees, with the columns and the precisions that these rows have."""
    flat = model.flat.part(trees)
    if table.bits is not None:
        branches = [branches_for(tree, model.schema, table.bits) for tree in model.trees[trees]]
        low, high = (np.concatenate(ends) for ends in zip(*(own[1:3] for own in branches), strict=True))
        flat = flat._replace(low=low, high=high)
    return flat if table.kept is None else flat._replace(column=table.places(flat.column))


def _kept_pack(device: Device, model: Model, table: Rows) -> Any:
    """All the trees, packed. The model keeps them for the last device and the last form of rows."""
    form = device.name, table.kept is None, None if table.bits is None else table.bits.tobytes()
    known, packed = model.prepared.get("packed", (None, None))
    if known != form:
        packed = device.pack(_fitted_to(model, table, slice(0, len(model.trees))))
        model.prepared["packed"] = form, packed
    return packed
