"""Sending new rows down a model's trees."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.matching import Rows, match_table, row_batches
from gpuami.devices import Hardware
from gpuami.devices.auto import restartable
from gpuami.devices.memory import parse_size, pieces
from gpuami.rules.common import LEAF
from gpuami.tree.drift import HANDFUL, WATCHED_TREES, Tally, read_values
from gpuami.tree.model import FEW_CLASSES, Model
from gpuami.tree.orders import ranked
from gpuami.tree.routing import BYTES_PER_END, BYTES_PER_PROBABILITY, MOST_BATCH_BYTES, Routed, route

CELLS_PER_ROW = 16  # what one row costs in one tree, in the cells by which "auto" chooses a device

# What is wanted of some rows, given what became of them and the bytes that it may take.
Method = Callable[[Model, Rows, Routed, int], NDArray[Any]]


def end_nodes(model: Model, table: Rows, routed: Routed, room: int) -> NDArray[np.int32]:
    return routed.ends[0]


def all_end_nodes(model: Model, table: Rows, routed: Routed, room: int) -> NDArray[np.int32]:
    return routed.ends.T - model.trees.first_node[:-1].astype(np.int32)


def end_nodes_and_causes(model: Model, table: Rows, routed: Routed, room: int) -> NDArray[np.int32]:
    [nodes] = routed.ends
    missing, columns = np.zeros_like(nodes), model.tree.column[nodes]
    if len(rows := np.flatnonzero(columns != LEAF)):
        missing[rows] = np.isnan(read_values(table, rows, columns[rows]))
    return np.column_stack([nodes, missing])


def class_probabilities(model: Model, table: Rows, routed: Routed, room: int) -> NDArray[np.float64]:
    n_classes = len(model.classes)
    if model.algorithm == "forest":
        shares = np.divide(routed.sums, len(model.trees), out=routed.sums)
    elif n_classes <= FEW_CLASSES and 8 * n_classes * model.tree.n_nodes <= room:
        shares = model.probabilities.take(routed.ends[0], axis=0)
    else:
        shares = model.probabilities_at(routed.ends[0])
    return model.weigh(shares)


def likeliest_classes(model: Model, table: Rows, routed: Routed, room: int) -> NDArray[np.intp]:
    return class_probabilities(model, table, routed, room).argmax(axis=1)


def run_here(
    method: Method,
    model: Model,
    X: Any,
    hardware: Hardware,
    owner: str,
    tally: Tally | None,
    alone: bool = False,
) -> NDArray[Any]:
    """What a method gives for the rows, a batch at a time. If they are `alone`, a handful is not tallied."""
    limit = hardware.memory_limit
    room = MOST_BATCH_BYTES if limit is None else min(parse_size(limit) // 4, MOST_BATCH_BYTES)
    n_sums = len(model.classes) if method in (class_probabilities, likeliest_classes) else 0
    n_watched = 0 if tally is None or tally.glances else min(len(model.trees), WATCHED_TREES)
    n_ends = len(model.trees) if method is all_end_nodes or model.algorithm != "forest" else n_watched
    most, result = room // (BYTES_PER_END + 4 * n_ends + BYTES_PER_PROBABILITY * n_sums), None
    for batch in row_batches(X, limit):
        table = match_table(batch, model.schema, owner, model.columns)
        matrix, n_rows = table.matrix, table.matrix.shape[0]
        if tally and not (alone and n_rows <= HANDFUL and batch.data is X):
            tally.count_values(model, table)
        table = ranked(table, model.schema, model.orders, model.columns)
        matrix = table.matrix
        for rows in [None] if n_rows <= most else pieces(n_rows, most):
            part = table if rows is None else table._replace(matrix=matrix[rows])
            routed = _route(hardware, model, part, room, n_ends)
            if tally and n_watched:
                tally.count_ends(model, part, routed.ends)
            result = _append(result, method(model, part, routed, room))
    assert result is not None
    return result


@restartable
def _route(hardware: Hardware, model: Model, table: Rows, room: int, n_ends: int) -> Routed:
    device = hardware.open(CELLS_PER_ROW * table.matrix.shape[0] * len(model.trees), table.matrix)
    with device.active():
        return route(device, model, table, room, n_ends)


def _append(result: NDArray[Any] | None, more: NDArray[Any]) -> NDArray[Any]:
    """Grows `result` in place, where joining the parts would hold them all twice."""
    if result is None:
        return more
    n_rows, result = len(result), np.require(result, requirements=["C", "O"])
    result.resize((n_rows + len(more), *more.shape[1:]), refcheck=False)
    result[n_rows:] = more
    return result
