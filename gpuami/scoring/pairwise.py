"""AMI between all pairs of columns.

Columns with few values are counted as bit planes. Otherwise a column, taken as the classes, is one node
of a level. The two ways agree to the last bit.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.bin_edges import BinRule
from gpuami.data.binning import bin_matrix, carry_over
from gpuami.data.intake import learn_table
from gpuami.data.schema import Kind, Schema
from gpuami.devices import Hardware
from gpuami.devices.arrays.sampling import gather
from gpuami.devices.base import Device, Matrix, is_sparse
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.idioms import count_per_row
from gpuami.devices.level import Level
from gpuami.devices.memory import Budget, pieces
from gpuami.rules.common import MULTIWAY, Objective
from gpuami.scoring.columns import ColumnSubset, all_rows, value_counts
from gpuami.scoring.evaluator import cells_of, first_level, make_objective
from gpuami.scoring.plane_scores import score_by_planes, suits_planes

Table = tuple[str, Schema, Matrix]  # "X" or "Y", and what `learn_table` made of it

STRIPS = 16  # of a symmetric result; each skips the columns before it
NARROWEST_STRIP = 32


class BinnedLabelsWarning(UserWarning):
    """Whole numbers, which may be the labels of a clustering, were cut into bins by default."""


def whole_columns(
    binned: BinnedMatrix, rows: NDArray[np.int32], columns: NDArray[np.int32]
) -> NDArray[np.int32]:
    """Those of the columns that hold no fraction in these rows."""
    device, matrix = binned.device, binned.matrix
    if is_sparse(matrix):
        return np.setdiff1d(columns, matrix.indices[np.floor(matrix.data) < matrix.data])
    whole = np.ones(len(columns), bool)
    for part in pieces(len(columns), 4 * device.budget.cells() // len(rows)):
        values = device.sample(matrix, rows, columns[part])
        whole[part] = device.fetch(count_per_row(device.xp.floor(values) < values)) == 0
    return columns[whole]


def code_table(
    device: Device, table: Table, max_bins: int | None, warn: Callable[[str], None]
) -> BinnedMatrix:
    name, schema, matrix = table
    n, d = matrix.shape
    rows, rule = np.arange(n, dtype=np.int32), BinRule.of(max_bins, schema.categorical, n, whole_tables=True)
    binned = bin_matrix(device, matrix, rows, rule, np.full(d, MULTIWAY))
    cut = np.flatnonzero(~binned.exact & (schema.kinds == Kind.NUMBER)).astype(np.int32)
    if max_bins is None and len(whole := whole_columns(binned, rule.sample(rows), cut)):
        others = f" and {len(whole) - 1} more" if len(whole) > 1 else ""
        message = (
            f"The whole numbers in column {schema.name(whole[0])!r}{others} of {name} were taken as "
            f"quantities and cut into {rule.bins} bins. If they are labels, such as a clustering's, "
            "pass categorical_features='all'; if they are quantities, set max_bins."
        )
        warn(message)
    return binned


def as_classes(binned: BinnedMatrix, objective: Objective, start: int, stop: int) -> Level:
    """A node for each of a range of columns, whose classes are that column's codes."""
    device, n, k = binned.device, binned.matrix.shape[0], stop - start
    everyone, codes = all_rows(device, objective, n), np.empty((k, n), np.int32)
    for kept in binned.blocks:
        positions = np.flatnonzero((start <= kept.columns) & (kept.columns < stop)).astype(np.int32)
        if len(positions):
            (block,), width = device.store.reach([kept]), int(binned.bins.size[kept.columns].max()) + 1
            gathered = gather(block, everyone, positions[None], width)
            codes[kept.columns[positions] - start] = device.fetch(gathered).T
    rows = np.tile(np.arange(n, dtype=np.int32), k)
    return first_level(device, objective, rows, codes.ravel(), np.arange(k).repeat(n))


def score_by_levels(
    classes: BinnedMatrix, scanned: BinnedMatrix, objective: Objective, out: NDArray[np.float64]
) -> None:
    """Writes the AMI of each column of `classes` with each of `scanned`."""
    (n, d), symmetric = scanned.matrix.shape, classes is scanned
    n_values = np.diff(value_counts(scanned, objective)[0])
    for strip in pieces(len(out), max(d // STRIPS, NARROWEST_STRIP) if symmetric else len(out)):
        first = strip.start if symmetric else 0
        columns = ColumnSubset.of(scanned, np.arange(first, d))
        for batch in columns.batches(strip.stop - strip.start, n):
            start, stop = strip.start + batch.start, strip.start + batch.stop
            level = as_classes(classes, objective, start, stop)
            out[start:stop, first:] = columns.scores(level)
            # Two constants score 1, and so do two identifiers, although every shuffle matches too.
            for size in 1, n:
                out[np.ix_(start + np.flatnonzero(level.n_classes == size), n_values == size)] = 1
        if symmetric:
            # The two orders of a pair may round differently, so only one is ever kept.
            out[strip.stop :, strip] = out[strip, strip.stop :].T
            square = out[strip, strip]
            np.copyto(square, square.T, where=np.tri(len(square), dtype=bool))
            np.fill_diagonal(square, 1)


def learn_tables(tables: dict[str, tuple[Any, Any]], budget: Budget) -> list[Table]:
    """`tables` has "X", and perhaps "Y", each with its `categorical_features`."""
    learnt = [("X", *learn_table(*tables["X"], budget))]
    if "Y" in tables:
        budget.keep_as("reading X")
        try:
            learnt.append(("Y", *learn_table(*tables["Y"], budget)))
        except (TypeError, ValueError) as error:
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"In Y: {error}") from error
    return learnt


def empty_result(shape_X: tuple[int, int], shape_Y: tuple[int, int]) -> NDArray[np.float64]:
    if shape_Y[0] != shape_X[0]:
        raise ValueError(f"X has {shape_X[0]} rows, but Y has {shape_Y[0]}")
    Budget.of_host(None).reserve("the result", 8 * shape_X[1] * shape_Y[1])
    return np.empty((shape_X[1], shape_Y[1]))


def score_learnt(
    learnt: list[Table],
    budget: Budget,
    hardware: Hardware,
    warn: Callable[[str], None],
    *,
    average_method: str,
    max_bins: int | None,
) -> NDArray[np.float64]:
    """`pairwise_ami` of one table or two on one device. `budget` has paid for them."""
    out = empty_result(learnt[0][2].shape, learnt[-1][2].shape)
    n, (d_X, d_Y) = learnt[0][2].shape[0], out.shape
    # A node costs far more than a scanned column, so the narrower table gives the classes.
    learnt.sort(key=lambda table: table[2].shape[1])
    widest = learnt[-1][2]
    device = hardware.open(min(d_X, d_Y) * (cells_of(widest) + n), widest)
    carry_over(budget, device)
    with device.active():
        objective = make_objective(device, "ami", average_method, n, max(d_X, d_Y))
        free = device.budget.free
        classes = scanned = code_table(device, learnt[0], max_bins, warn)
        if len(learnt) > 1:
            device.budget.reserve("the other binned table", free - device.budget.free)
            scanned = code_table(device, learnt[1], max_bins, warn)
        score = score_by_planes if suits_planes(classes, scanned) else score_by_levels
        score(classes, scanned, objective, out if d_X <= d_Y else out.T)
    return out
