"""Sending rows down all of a model's trees, with no more of those prepared at once than memory allows.

The same decimal must take the same branch as a float32 or a float64. `branches_for` moves the ends of each
interval to see to that, at no cost for each row.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.matching import Rows
from gpuami.data.schema import Schema
from gpuami.devices import open_numpy
from gpuami.devices.base import Device, holds
from gpuami.devices.idioms import lengths
from gpuami.devices.memory import batches, pieces
from gpuami.devices.trees import Trees
from gpuami.devices.votes import NO_SHARES, NONE_IN_BAG, Votes, rounded
from gpuami.rules.common import Branches
from gpuami.tree.model import FEW_CLASSES, Model

Floats = NDArray[np.float64]
NARROW = {32: np.float32, 16: np.float16}


def as_decimals(values: NDArray[Any]) -> Floats:
    """Narrow floats as the shortest decimals that stand for them: 0.1, not 0.10000000149."""
    distinct, positions = np.unique(values, return_inverse=True)
    return distinct.astype(str).astype(np.float64)[positions]


def _last_at_most(limit: Floats, dtype: Any, read: Callable[[NDArray[Any]], NDArray[Any]]) -> NDArray[Any]:
    """The largest float of that type that is read as no more than `limit`."""
    nearest = limit.astype(dtype)
    return np.where(read(nearest) > limit, np.nextafter(nearest, dtype(-np.inf)), nearest)


def _last_rounding_to(limit: Floats, dtype: Any) -> Floats:
    """The largest double that rounds to a float of that type of no more than `limit`."""
    last = _last_at_most(limit, dtype, np.asarray)
    overflow = 2.0 ** np.finfo(dtype).maxexp  # in rounding, infinity stands for this number
    pair = np.array([last, np.nextafter(last, dtype(np.inf))], np.float64).clip(-overflow, overflow)
    middle = np.where(last == np.inf, np.inf, pair.mean(axis=0))
    return np.where(middle.astype(dtype) > last, np.nextafter(middle, -np.inf), middle)


@np.errstate(over="ignore")
def branches_for(tree: Trees, schema: Schema, given: NDArray[np.uint8] | None = None) -> Branches:
    """The tree's branches for columns of `given` bits, shape (d,); by default for doubles.

    Where training had narrow floats, a wider value goes where it would once rounded to them. A value
    that is narrower than in training goes where its decimal would, or to the category that rounds to it.
    """
    branches = tree.branches
    owner = np.arange(tree.n_nodes).repeat(np.diff(branches.first))
    column = tree.column[owner]
    trained, now = schema.bits[column], np.full(len(column), 64) if given is None else given[column]
    if (trained == now).all():
        return branches
    low, high, point = branches.low.copy(), branches.high.copy(), branches.low == branches.high
    for bits, dtype in NARROW.items():
        wider = (trained == bits) & (now > bits)
        low[wider] = -_last_rounding_to(-low[wider], dtype)
        high[wider] = _last_rounding_to(high[wider], dtype)
        narrower = (now == bits) & (trained > bits)
        span, category = narrower & ~point, narrower & point
        # The doubles between two narrow floats go right, so that a threshold leaves no gap.
        below = _last_at_most(np.nextafter(low[span], -np.inf), dtype, as_decimals).astype(np.float64)
        low[span] = np.where(low[span] == -np.inf, -np.inf, np.nextafter(below, np.inf))
        high[span] = _last_at_most(high[span], dtype, as_decimals)
        low[category] = high[category] = high[category].astype(dtype)
        merged = category[1:] & category[:-1] & (high[1:] == high[:-1]) & (owner[1:] == owner[:-1])
        if (confused := np.flatnonzero(merged & (np.diff(branches.child) != 0))).size:
            first, second = branches.low[confused[0] : confused[0] + 2].tolist()
            raise ValueError(
                f"Column {schema.name(column[confused[0]])!r} is float{bits}, which cannot tell the model's "
                f"categories {first!r} and {second!r} apart: give it as float{trained[confused[0]]}."
            )
    return branches._replace(low=low, high=high)


BYTES_PER_NODE = 48  # of a packed tree, with the temporaries of packing it
BYTES_PER_BRANCH = 72  # more, for each branch that shares its child with another
BYTES_PER_END = 128  # of finding a row's node
BYTES_PER_PROBABILITY = 64  # a row's sum for one class, with the temporaries of adding a tree to it
MOST_BATCH_BYTES = 1 << 29
GROUP_BYTES = 1 << 22  # of the trees that are prepared for one use, and should stay in a cache
MOST_TABLED_CLASSES, NODES_PER_ROW = (
    128,
    16,
)  # beyond either, only the probabilities that rows reach are found


class Routed(NamedTuple):
    """What became of some rows.

    Attributes:
        ends: Shape (some first trees, rows): the node at which each row ends in each, or -1 if in its bag.
        sums: Shape (rows, n_classes): the sum of a forest's probabilities. Empty for a single tree.
    """

    ends: NDArray[np.int32]
    sums: NDArray[np.float64]


class Group(NamedTuple):
    """Consecutive trees, as `Device.pack` gives them, and whether it was given their probabilities."""

    trees: slice
    packed: Any
    is_tabled: bool


def route(
    device: Device, model: Model, table: Rows, room: int, n_ends: int, in_bag: NDArray[np.uint8] = NONE_IN_BAG
) -> Routed:
    """`in_bag` is as in `Votes`. With it, probabilities are `rounded`."""
    is_forest, first = model.algorithm == "forest", model.trees.first_node
    if not is_forest and _node_bytes(model) * model.trees.n_nodes > room:
        device = open_numpy(device.threads, None)  # which walks a tree as it stands
    matrix = device.hold(table.matrix)
    device, n_rows = device if holds(device, matrix) else device.host, matrix.shape[0]
    sums, ends = device.xp.zeros((n_rows, len(model.classes) * is_forest)), []
    for trees, packed, is_tabled in _groups(device, model, table, room, in_bag.size > 0):
        n_trees, root = trees.stop - trees.start, int(first[trees.start])
        n_wanted = min(max(n_ends - trees.start, 0), n_trees)
        votes = Votes(sums if is_tabled else NO_SHARES, in_bag[trees])
        found = device.route(matrix, packed, n_wanted if is_tabled or not is_forest else n_trees, votes)
        if root:
            found += (found >= 0) * np.int32(root)
        if is_forest and not is_tabled:
            [sums] = device.send(_add_votes(model, found, device.fetch(sums), in_bag.size > 0))
        ends.append(found[:n_wanted])
    return Routed(ends[0] if len(ends) == 1 else np.concatenate(ends), device.fetch(sums))


def _add_votes(
    model: Model, ends: NDArray[np.int32], sums: NDArray[np.float64], rounds: bool
) -> NDArray[np.float64]:
    """With no table of all the nodes. Few rows take several trees' probabilities at a time."""
    for trees in pieces(len(ends), GROUP_BYTES // (BYTES_PER_PROBABILITY * sums.size + 1)):
        shares = model.probabilities_at(ends[trees].clip(min=0).ravel()).reshape(-1, *sums.shape)
        for nodes, own in zip(ends[trees], shares, strict=True):
            sums += rounded(own) * (nodes >= 0)[:, None] if rounds else own
    return sums


def _node_bytes(model: Model) -> int:
    """Of the packed trees, on average."""
    return (
        BYTES_PER_NODE
        + BYTES_PER_BRANCH
        * max(len(model.trees.branches.low) - model.trees.n_nodes, 0)
        // model.trees.n_nodes
    )


def _groups(device: Device, model: Model, table: Rows, room: int, is_out_of_bag: bool) -> Iterable[Group]:
    """All the trees as one group that the model keeps, if they fit. Else each group is made for one use."""
    trees, n_classes, n_rows = model.trees, len(model.classes), table.matrix.shape[0]
    sizes, node_bytes, table_bytes = lengths(trees.first_node), _node_bytes(model), 8 * n_classes
    repays_table = n_classes <= MOST_TABLED_CLASSES and trees.n_nodes <= NODES_PER_ROW * n_rows * len(trees)
    if model.algorithm != "forest":
        return [_kept(device, model, table, False)]
    if not is_out_of_bag and n_classes <= FEW_CLASSES and (node_bytes + table_bytes) * trees.n_nodes <= room:
        return [_kept(device, model, table, True)]
    if (
        not is_out_of_bag
        and not repays_table
        and node_bytes * trees.n_nodes + 4 * len(trees) * n_rows <= room
    ):
        return [_kept(device, model, table, False)]
    most_bytes = min(room, GROUP_BYTES * device.threads) if device.xp is np else room
    is_tabled = repays_table and table_bytes * sizes.max() <= room
    runs = batches(sizes, most_bytes // (node_bytes + table_bytes))
    return (_prepared(device, model, table, run, is_tabled, is_out_of_bag) for run in runs)


def _prepared(device: Device, model: Model, table: Rows, run: slice, is_tabled: bool, rounds: bool) -> Group:
    """For the columns and the precisions that these rows have."""
    trees = model.trees[run]
    shares = replace(model, trees=trees).node_probabilities(host=device.host) if is_tabled else NO_SHARES
    if table.bits is not None:
        trees = replace(trees, branches=branches_for(trees, model.schema, table.bits))
    if table.kept is not None:
        trees = replace(trees, column=table.places(trees.column))
    return Group(run, device.pack(trees, rounded(shares) if rounds else shares), is_tabled)


def _kept(device: Device, model: Model, table: Rows, is_tabled: bool) -> Group:
    """The model keeps it for the last device and the last form of rows."""
    bits = None if table.bits is None else table.bits.tobytes()
    form = type(device), device.index, is_tabled, table.kept is None, bits
    known, group = model.prepared.get("packed", (None, None))
    if known != form:
        group = _prepared(device, model, table, slice(0, len(model.trees)), is_tabled, False)
        model.prepared["packed"] = form, group
    return group
