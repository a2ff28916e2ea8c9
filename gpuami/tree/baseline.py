"""What a model keeps of its training table: the categories that it tests, and how its columns were spread."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import factorize_sorted, is_instance
from gpuami.data.spelling import Matcher
from gpuami.devices.base import Matrix, is_sparse
from gpuami.devices.memory import pieces

if TYPE_CHECKING:
    from gpuami.tree.model import Model
    from gpuami.tree.training_set import TrainingSet

# A column's bins are its deciles or, if it is unordered, the model's categories; and then these two.
DECILES, CATEGORY_BINS = 10, 32
OTHER, MISSING, N_BINS = CATEGORY_BINS, CATEGORY_BINS + 1, CATEGORY_BINS + 2
MOST_SAMPLED, FEWEST_SAMPLED = 4096, 256  # rows
BLOCK_CELLS = 1 << 16

Floats = NDArray[np.float64]
# A category's real part is its column's position in `Model.columns`, and its imaginary part is its value.
# NumPy sorts and searches complex numbers in that order, so one call serves all the columns.
Categories = NDArray[np.complex128]


@dataclass(frozen=True, eq=False)
class Baseline:
    """The k columns that a model tests, as a sample of the training rows had them.

    Attributes:
        n_sampled: The rows of the sample.
        shares: Shape (k, N_BINS): the share of them in each bin, or NaN if that is not known. A column's
            categories take its first bins in turn. `OTHER` has the values that no branch uses.
        deciles: Shape (k, DECILES - 1): the upper ends of an ordered column's bins. Like thresholds, they
            lie midway between two values.
        categories: Those that some branch uses, ascending.
        n_others: Shape (k,): how many more each column had. For numbers it is an estimate.
        novelty: Shape (k,): Good and Turing's estimate of the share of later rows that will have a new value.
    """

    n_sampled: int
    shares: NDArray[np.float16]
    deciles: Floats
    categories: Categories
    n_others: NDArray[np.int64]
    novelty: Floats

    @classmethod
    def blank(cls, model: "Model") -> "Baseline":
        """What the trees alone tell."""
        k = len(model.columns)
        shares, deciles = np.full((k, N_BINS), np.nan, np.float16), np.zeros((k, DECILES - 1))
        return cls(1, shares, deciles, _used_categories(model), np.zeros(k, np.int64), np.zeros(k))

    @property
    def first_category(self) -> NDArray[np.intp]:
        """Column i's categories are `first_category[i]:first_category[i + 1]`."""
        return self.categories.real.searchsorted(np.arange(len(self.shares) + 1))


def as_categories(columns: NDArray[Any], values: NDArray[Any]) -> Categories:
    categories = columns.astype(np.complex128)
    categories.imag = values + 0.0  # adding 0 clears the sign of -0
    return categories


def _used_categories(model: "Model") -> Categories:
    branches, is_unordered = model.trees.branches, ~model.schema.is_ordered
    if is_unordered[model.columns].any():
        column = model.trees.branch_columns
        if (chosen := is_unordered.take(column) & (branches.low == branches.high)).any():
            values, codes = factorize_sorted(branches.low[chosen])
            pairs, _ = factorize_sorted(column[chosen] * np.int64(len(values)) + codes)
            return as_categories(
                model.columns.searchsorted(pairs // len(values)), values[pairs % len(values)]
            )
    return np.zeros(0, np.complex128)


def sample_rows(n_rows: int, most: int) -> NDArray[np.intp]:
    """One row from each of `most` equal runs. Golden-ratio offsets keep periodic data from biasing them."""
    if n_rows <= most:
        return np.arange(n_rows)
    starts = np.arange(most + 1) * n_rows // most
    return starts[:-1] + ((starts[1:] - starts[:-1]) * _offsets(most)).astype(np.intp)


@cache
def _offsets(count: int) -> Floats:
    return np.arange(count, dtype=np.float64) * 0.6180339887 % 1


def read_cells(matrix: Matrix, rows: Any, columns: NDArray[Any]) -> NDArray[Any]:
    """`matrix[rows, columns]` as a dense array on the host."""
    if is_instance(matrix, "cupy", "ndarray"):
        with matrix.device:
            return matrix[rows, columns].get()
    cells = matrix[rows, columns]
    return cells.toarray() if is_sparse(cells) else cells


def read_columns(matrix: Matrix, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
    """A new array of shape (columns, rows). Both ascend."""
    if rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all():
        cells = read_cells(matrix, slice(rows[0], rows[-1] + 1), columns)
    elif isinstance(matrix, np.ndarray):
        return matrix.T[columns[:, None], rows]
    elif is_sparse(matrix):  # SciPy would search for each cell
        cells = read_cells(matrix[rows], slice(None), columns)
    else:
        cells = read_cells(matrix, rows[:, None], columns)
    return np.ascontiguousarray(cells.T)


def _sort(cells: NDArray[Any]) -> None:
    cells.sort(axis=1, kind="stable" if cells.itemsize == 1 else None)  # a radix sort, for bytes


def find_deciles(cells: NDArray[Any]) -> tuple[Floats, NDArray[np.int64]]:
    """`Baseline.deciles` and the rows in each bin, for `cells` of shape (columns, rows), which it sorts."""
    _sort(cells)
    (k, n), counts = cells.shape, np.zeros((len(cells), N_BINS), np.int64)
    if np.isnan(cells[:, -1]).any():
        counts[:, MISSING] = np.isnan(cells).sum(axis=1)
    present, start = n - counts[:, MISSING, None], n * np.arange(k)[:, None]
    # A bin ends where the values next rise, or where they last did.
    rises = np.ones((k, n), bool)
    np.less(cells[:, :-1], cells[:, 1:], out=rises[:, :-1])
    (ends,) = rises.ravel().nonzero()
    wanted = ends.searchsorted(start + (np.arange(1, DECILES) * present - 1) // DECILES)
    last = ends.searchsorted(start + n - 1) - 1
    is_cut, ends = last >= ends.searchsorted(start), ends[np.minimum(wanted, last)]
    sides = cells.take([ends, ends + 1], mode="clip").astype(np.float64).clip(-1e308, 1e308) / 2
    below = np.where(is_cut, ends + 1 - start, present)
    counts[:, : DECILES - 1], counts[:, DECILES - 1 : DECILES] = below, present
    counts[:, 1:DECILES] -= below
    return np.where(is_cut, sides[0] + sides[1] + 0.0, np.inf), counts


def count_numbers(cells: NDArray[Any], deciles: Floats) -> NDArray[np.int64]:
    """The rows in each bin, shape (columns, N_BINS)."""
    bins = np.isnan(cells) * np.uint8(MISSING)
    for edge in deciles.T:
        bins += (cells > edge[:, None]).view(np.uint8)
    bins = bins + N_BINS * np.arange(len(cells))[:, None]
    return np.bincount(bins.ravel(), minlength=N_BINS * len(cells)).reshape(-1, N_BINS)


def distinct_values(cells: NDArray[Any], columns: NDArray[np.intp]) -> tuple[Categories, NDArray[np.intp]]:
    """The values that are present in `cells`, which it sorts, and the rows of each."""
    _sort(cells)
    n, is_first = cells.shape[1], np.ones(cells.size + 1, bool)
    is_missing, values = np.isnan(cells).ravel(), cells.ravel()
    is_first[1:-1] = (values[1:] != values[:-1]) & ~is_missing[:-1]
    is_first[::n] = True
    (bounds,) = is_first.nonzero()
    starts, sizes = bounds[:-1], bounds[1:] - bounds[:-1]
    present = ~is_missing[starts]
    return as_categories(columns[starts // n], values[starts])[present], sizes[present]


def category_bins(values: Categories, known: Categories) -> NDArray[np.intp]:
    """The bin of each value."""
    at = known.searchsorted(values)
    is_known = known.searchsorted(values, "right") > at
    return np.where(is_known, (at - known.real.searchsorted(values.real)) % CATEGORY_BINS, OTHER)


def summarised(model: "Model", training: "TrainingSet", read: Callable[[Any, Any], NDArray[Any]]) -> "Model":
    """A newly grown model with its baseline, and `trimmed`. `read` is `read_columns` of its table."""
    rows = training.weighting.listed if training.weighting else training.rows
    baseline, columns = Baseline.blank(model), model.columns
    # The sample shrinks as the tested columns grow, so that it costs little beside finding them.
    sample = rows[
        sample_rows(len(rows), max(int(MOST_SAMPLED / math.sqrt(len(columns) or 1)), FEWEST_SAMPLED))
    ]
    n, is_ordered, counts = len(sample), model.schema.is_ordered[columns], np.zeros(baseline.shares.shape)
    for part in pieces(len(columns), BLOCK_CELLS // n):
        cells, at = read(sample, columns[part]), np.arange(part.start, part.stop)
        if len(ordered := at[is_ordered[part]]):
            numbers = cells if len(ordered) == len(at) else cells[is_ordered[part]]
            baseline.deciles[ordered], counts[ordered] = find_deciles(numbers)
        if len(unordered := at[~is_ordered[part]]):
            values, sizes = distinct_values(cells[~is_ordered[part]], unordered)
            owner, bins = values.real.astype(np.intp), category_bins(values, baseline.categories)
            np.add.at(counts, (owner, bins), sizes)
            counts[unordered, MISSING] = n - counts[unordered].sum(axis=1)
            baseline.novelty[unordered] = (np.bincount(owner, sizes == 1, len(columns))[unordered] + 1) / (
                n + 1
            )
            # A value that the sample has once stands for others that it lacks.
            np.add.at(baseline.n_others, owner, (bins == OTHER) * np.where(sizes == 1, len(rows) // n, 1))
    baseline.shares[:] = counts / n
    return trimmed(model, replace(baseline, n_sampled=n))


def trimmed(model: "Model", baseline: Baseline) -> "Model":
    """The model with that baseline, and with only the words and other facts that prediction needs."""
    schema, trees, columns = model.schema.only(model.columns), model.trees, model.columns
    categories, n_others, first = (
        baseline.categories.copy(),
        baseline.n_others.copy(),
        baseline.first_category,
    )
    renumbered = {}
    for column, words in schema.vocabularies.items():
        if words:
            at = columns.searchsorted(column)
            codes = categories.imag[first[at] : first[at + 1]]
            if len(kept := Matcher(words).with_twins(codes.astype(np.intp))) < len(words):
                renumbered[column] = np.bincount(kept, minlength=len(words)).cumsum() - 1.0
                schema.vocabularies[column] = [words[code] for code in kept.tolist()]
                codes[:], n_others[at] = kept.searchsorted(codes), len(words) - len(codes)
    if renumbered:
        low, high, owner = trees.branches.low.copy(), trees.branches.high.copy(), trees.branch_columns
        for column, new_codes in renumbered.items():
            (chosen,) = ((owner == column) & (low == high)).nonzero()
            low[chosen] = high[chosen] = new_codes[low[chosen].astype(np.intp)]
        trees = replace(trees, branches=trees.branches._replace(low=low, high=high))
    baseline = replace(baseline, categories=categories, n_others=n_others)
    return replace(model, schema=schema, trees=trees, baseline=baseline)
