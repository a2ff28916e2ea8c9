"""AMI between all pairs of columns. A column, taken as the classes, is one node of a level."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.bin_edges import BinRule
from gpuami.data.binning import bin_matrix, carry_over
from gpuami.data.genotypes import PackedGenotypes
from gpuami.data.intake import learn_table
from gpuami.data.schema import Kind, Schema
from gpuami.devices import Hardware
from gpuami.devices.auto import restartable
from gpuami.devices.base import Matrix
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.level import Level
from gpuami.devices.memory import BYTES_PER_ROW, Budget, pieces
from gpuami.rules.common import MULTIWAY, Objective
from gpuami.scoring.columns import map_codes, one_node, read_columns
from gpuami.scoring.evaluator import cells_of, filled_cells, first_level, make_objective

MOST_BYTES = 1 << 27  # of a level and its scores; a larger one is no quicker
LEVELS, FEWEST_NODES = 16, 32  # of a symmetric result, in which each level skips the columns before it


class BinnedLabelsWarning(UserWarning):
    """Whole numbers, which may be the labels of a clustering, were cut into bins by default."""


class Scored(NamedTuple):
    """`pairwise_ami`; and for each table its schema, and the columns of whole numbers that were binned."""

    scores: NDArray[np.float64]
    schemas: list[Schema]
    suspects: list[list[int]]
    n_rows: int


def warn_of_binned_labels(found: Scored) -> None:
    for i, (schema, columns) in enumerate(zip(found.schemas, found.suspects, strict=True)):
        if whole := [j for j in sorted(columns) if schema.kinds[j] == Kind.NUMBER]:
            others = f" and {len(whole) - 1} more" * (len(whole) > 1) + " of the second table" * i
            n_bins = BinRule.of(None, schema.categorical, found.n_rows, whole_tables=True).bins
            message = (
                f"The whole numbers in column {schema.name(whole[0])!r}{others} were taken as "
                f"quantities and cut into {n_bins} bins. If they are labels, such as a clustering's, "
                "pass categorical_features='all'; if they are quantities, set max_bins."
            )
            warnings.warn(message, BinnedLabelsWarning, stacklevel=4)


def cut_whole_numbers(binned: BinnedMatrix) -> list[int]:
    """The columns that were cut into bins although they hold no fraction."""
    device, matrix, cut, whole = binned.device, binned.matrix, np.flatnonzero(~binned.exact), []
    for part in pieces(len(cut), 4 * device.budget.cells() // matrix.shape[0]):
        values = read_columns(device, matrix, cut[part])
        whole += cut[part][~(np.floor(values) < values).any(axis=1)].tolist()
    return whole


def as_classes(binned: BinnedMatrix, objective: Objective, columns: NDArray[np.intp]) -> Level:
    """A node for each of a run of columns, whose classes are that column's codes."""
    n, k = binned.matrix.shape[0], len(columns)
    codes, rows = np.empty((k, n), np.int32), np.tile(np.arange(n, dtype=np.int32), k)
    for block in map_codes(lambda block: block, binned, columns):
        codes[block.columns - columns[0]] = block.codes.T
    return first_level(binned.device, objective, rows, codes.ravel(), np.arange(k).repeat(n))


def score_level(scanned: BinnedMatrix, level: Level, first: int) -> NDArray[np.float64]:
    """Shape (nodes, columns), of which those before `first` may be left at 0."""
    scores, blocks, room = np.zeros((len(level), len(scanned.exact), 1)), [], scanned.device.budget.free // 4
    for block in (block for block in scanned.blocks if block.columns[-1] >= first):
        skipped = int(block.columns.searchsorted(first))
        if skipped and isinstance(block, DenseBlock) and (room := room - block.codes.nbytes) > 0:
            block = replace(block, codes=block.codes[:, skipped:].copy(), columns=block.columns[skipped:])
        blocks.append(block)
    return scanned.device.search(blocks, level, scores)[..., 0]


def score_tables(classes: BinnedMatrix, scanned: BinnedMatrix, objective: Objective, out: Any) -> None:
    """Writes the AMI of each column of `classes` with each of `scanned`."""
    (n, d), symmetric, budget = scanned.matrix.shape, classes is scanned, scanned.device.budget
    n_values, node_bytes = np.zeros(d, np.int64), BYTES_PER_ROW * n + 16 * d
    for column, *_ in filled_cells(scanned, one_node(scanned.device, np.arange(n, dtype="i4"), objective)):
        np.add.at(n_values, column, 1)
    most = min(budget.free // 2, MOST_BYTES) // node_bytes
    most = min(max(most, 1), len(out), max(d // LEVELS, FEWEST_NODES) if symmetric else len(out))
    budget.reserve("more labelings", (most - 1) * node_bytes)
    for part in pieces(len(out), most):
        level = as_classes(classes, objective, np.arange(part.start, part.stop))
        scores = score_level(scanned, level, part.start * symmetric)
        # Two constants score 1, and so do two identifiers, although every shuffle matches too.
        for size in 1, n:
            scores[np.ix_(level.n_classes == size, n_values.clip(min=1) == size)] = 1
        if symmetric:  # the two orders of a pair may round differently, so only one is ever kept
            scores[:, : part.start], square = out[: part.start, part].T, scores[:, part]
            np.copyto(square, square.T, where=np.tri(len(square), dtype=bool))
            np.fill_diagonal(square, 1)
        out[part] = scores


def empty_result(shape_X: tuple[int, int], shape_Y: tuple[int, int]) -> NDArray[np.float64]:
    if shape_Y[0] != shape_X[0]:
        raise ValueError(f"X has {shape_X[0]} rows, but Y has {shape_Y[0]}")
    Budget.of_host(None).reserve("the result", 8 * shape_X[1] * shape_Y[1])
    return np.empty((shape_X[1], shape_Y[1]))


@restartable
def score_here(
    tables: list[tuple[Any, Any]], hardware: Hardware, average_method: str, max_bins: int | None
) -> Scored:
    """Of one table or two, each with its `categorical_features`, on one device."""
    budget, learnt = Budget.of_host(hardware.memory_limit), list[tuple[Schema, Matrix]]()
    for X, categorical in tables:
        X = X.unpack() if isinstance(X, PackedGenotypes) else X
        try:
            learnt.append(learn_table(X, categorical, budget))
        except (TypeError, ValueError) as error:
            error.args = (f"In the second table: {error}",) if learnt else error.args
            raise
        budget.keep_as("reading the tables")
    out, n = empty_result(learnt[0][1].shape, learnt[-1][1].shape), learnt[0][1].shape[0]
    # A node costs far more than a scanned column, so the narrower table gives the classes.
    is_turned, binned = out.shape[0] > out.shape[1], list[BinnedMatrix]()
    order = np.s_[::-1] if is_turned else np.s_[:]
    widest = learnt[order][-1][1]
    carry_over(budget, device := hardware.open(min(out.shape) * (cells_of(widest) + n), widest))
    with device.active():
        objective, free = make_objective(device, "ami", average_method, n, max(out.shape)), device.budget.free
        rows = np.arange(n, dtype=np.int32)
        for schema, matrix in learnt[order]:  # the wider comes last, since it may take all that is left
            device.budget.reserve("the other binned table", free - device.budget.free)
            rule = BinRule.of(max_bins, schema.categorical, n, whole_tables=True)
            binned.append(bin_matrix(device, matrix, rows, rule, np.full(matrix.shape[1], MULTIWAY)))
        score_tables(binned[0], binned[-1], objective, out.T if is_turned else out)
        suspects = [cut_whole_numbers(table) if max_bins is None else [] for table in binned[order]]
    return Scored(out, [schema for schema, _ in learnt], suspects, n)
