"""AMI between all pairs of columns.

Columns with few values are counted as bit planes. Otherwise a column, taken as the classes, is one node
of a level. The two ways agree to the last bit.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain, combinations_with_replacement, product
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
from gpuami.devices.planes import WORD, ScoredPairs
from gpuami.rules.common import MULTIWAY, Objective
from gpuami.rules.pairs import Ami
from gpuami.scoring.columns import ColumnSubset, all_rows, value_counts
from gpuami.scoring.evaluator import cells_of, first_level, make_objective
from gpuami.scoring.pairs.planes import Band, Segments, make_bands, map_codes, pack_codes
from gpuami.scoring.pairs.scan import Scan

Table = tuple[str, Schema, Matrix]  # "X" or "Y", and what `learn_table` made of it

STRIPS = 16  # of a symmetric result; each skips the columns before it
NARROWEST_STRIP = 32
MOST_VALUES = 10  # for planes; a pair's cost grows with the square of this, and a level's does not
FEWEST_COLUMNS = 8  # of each table, to repay the packing
CHANCE_CELLS = 1 << 25  # in one table of the expected MI
SMALLEST_ROOM = 1 << 29  # bytes, for that table and the batches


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
        others += " of the second table" * (name == "Y")
        message = (
            f"The whole numbers in column {schema.name(whole[0])!r}{others} were taken as "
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


def suits_planes(first: BinnedMatrix, second: BinnedMatrix) -> bool:
    n, device = first.matrix.shape[0], first.device
    sizes = np.concatenate([first.bins.size, second.bins.size])
    return (
        n >= WORD  # so that no column is an identifier
        and min(len(first.exact), len(second.exact)) >= FEWEST_COLUMNS
        and sizes.max() <= MOST_VALUES
        and not (is_sparse(first.matrix) or is_sparse(second.matrix))
        and min(device.budget.free, device.host.budget.free) >= SMALLEST_ROOM + int(sizes.sum()) * n // 4
    )


def ami_measure(device: Device, objective: Objective, n: int, first: list[Band], second: list[Band]) -> Ami:
    """For these bands. Its table has each number of rows that a value has, once."""
    first_sizes, second_sizes = (distinct_sizes(bands) for bands in (first, second))
    cells = device.expected_cells(objective, n, first_sizes, first_sizes if first == second else second_sizes)
    places = np.zeros((2, n + 1), np.int64)
    places[0, first_sizes] = np.arange(len(first_sizes)) * len(second_sizes)
    places[1, second_sizes] = np.arange(len(second_sizes))
    return Ami(objective, cells, *device.send(*places))


def distinct_sizes(bands: list[Band]) -> NDArray[np.int64]:
    sizes = [
        band.margins.transpose(0, 3, 1, 2).reshape(-1, band.kind.n_values)[: len(band.columns)]
        for band in bands
    ]
    return np.unique(np.concatenate(sizes, axis=None)).astype(np.int64)


def score_by_planes(
    first: BinnedMatrix, second: BinnedMatrix, objective: Objective, out: NDArray[np.float64]
) -> None:
    """Writes the AMI of each column of `first` with each of `second`."""
    device, n, symmetric = first.device, first.matrix.shape[0], first is second
    segments, unordered = Segments.of(np.arange(n), np.array([n])), np.zeros(max(out.shape), bool)
    pack = partial(pack_codes, segments=segments, omit_missing=False, is_ordered=unordered)

    def bands_of(binned: BinnedMatrix) -> list[Band]:
        parts = chain.from_iterable(map_codes(pack, binned, objective, MOST_VALUES))
        return make_bands(parts, segments, most_values=round(CHANCE_CELLS**0.5))

    def write(found: ScoredPairs) -> None:
        out[found.first, found.second] = found.scores
        if symmetric:
            out[found.second, found.first] = found.scores

    rows = bands_of(first)
    columns = rows if symmetric else bands_of(second)
    # Constant columns are in no band. Two of them score 1, as in `adjusted_mutual_info_score`.
    constant = [np.ones(length, bool) for length in out.shape]
    for flags, bands in zip(constant, (rows, columns), strict=True):
        for band in bands:
            flags[band.columns] = False
    out[constant[0]], out[:, constant[1]] = constant[1], constant[0][:, None]
    if symmetric:
        np.fill_diagonal(out, 1)
    if not (rows and columns):
        return
    is_shared = len(distinct_sizes(rows)) * len(distinct_sizes(columns)) <= CHANCE_CELLS
    shared, scan = (
        ami_measure(device, objective, n, rows, columns) if is_shared else None,
        Scan(device, segments),
    )
    for one, other in combinations_with_replacement(rows, 2) if symmetric else product(rows, columns):
        scan.run(one, other, shared or ami_measure(device, objective, n, [one], [other]), write)


def learn_tables(tables: dict[str, tuple[Any, Any]], budget: Budget) -> list[Table]:
    """`tables` has "X", and perhaps "Y", each with its `categorical_features`."""
    learnt = [("X", *learn_table(*tables["X"], budget))]
    if "Y" in tables:
        budget.keep_as("reading X")
        try:
            learnt.append(("Y", *learn_table(*tables["Y"], budget)))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"In the second table: {error}") from error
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
