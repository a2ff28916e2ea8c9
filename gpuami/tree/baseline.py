"""What a model keeps of its training table: the categories that it tests, and how its columns were spread."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import factorize_sorted
from gpuami.data.schema import Kind
from gpuami.data.spelling import Matcher
from gpuami.devices.base import Matrix, is_sparse
from gpuami.devices.memory import pieces
from gpuami.tree.growing.training_set import TrainingSet
from gpuami.tree.model import Baseline, Model
from gpuami.tree.orders import coarsened, read_cells

# A column's bins are its deciles or, if it is unordered, the model's categories; and then these two.
DECILES, CATEGORY_BINS = 10, 32
OTHER, MISSING, N_BINS = CATEGORY_BINS, CATEGORY_BINS + 1, CATEGORY_BINS + 2
MOST_SAMPLED, FEWEST_SAMPLED = 4096, 256  # rows
BLOCK_CELLS = 1 << 16

Floats = NDArray[np.float64]
Categories = NDArray[np.complex128]  # as in `Baseline.categories`


def as_categories(columns: NDArray[Any], values: NDArray[Any]) -> Categories:
    categories = columns.astype(np.complex128)
    categories.imag = values + 0.0  # adding 0 clears the sign of -0
    return categories


def blank_baseline(model: Model) -> Baseline:
    """What the trees alone tell."""
    (_, low, high, _, _), column, k = model.trees.branches, model.trees.branch_columns, len(model.columns)
    named = [as_categories(np.full(len(order.values), j), order.values) for j, order in model.orders.items()]
    if (chosen := ~model.schema.is_ordered.take(column) & (low == high)).any():
        values, codes = factorize_sorted(low[chosen])  # sorting all of a forest's would be slow
        pairs, _ = factorize_sorted(column[chosen] * np.int64(len(values)) + codes)
        named.append(as_categories(pairs // len(values), values[pairs % len(values)]))
    used = np.sort(np.concatenate([np.zeros(0, np.complex128), *named]), kind="stable")
    used.real = model.columns.searchsorted(used.real)
    shares, deciles = np.full((k, N_BINS), np.nan, np.float16), np.zeros((k, DECILES - 1))
    return Baseline(1, shares, deciles, used, np.zeros(k, np.int64), np.zeros(k))


@lru_cache(8)
def sample_rows(n_rows: int, most: int) -> NDArray[np.intp]:
    """One row from each of `most` equal runs. Golden-ratio offsets keep periodic data from biasing them."""
    most = min(most, n_rows)
    starts = np.arange(most + 1) * n_rows // most
    return starts[:-1] + (np.diff(starts) * (np.arange(most) * 0.6180339887 % 1)).astype(np.intp)


def read_columns(matrix: Matrix, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
    """A new array of shape (columns, rows). Both ascend."""
    if isinstance(matrix, np.ndarray):
        return matrix.T[columns[:, None], rows]
    if is_sparse(matrix):  # SciPy would search for each cell
        return read_cells(matrix[rows], slice(None), columns).T.copy()
    return read_cells(matrix, rows[:, None], columns).T.copy()


def find_deciles(cells: NDArray[Any]) -> tuple[Floats, NDArray[np.int64]]:
    """`Baseline.deciles` and the rows in each bin, for `cells` of shape (columns, rows), which it sorts."""
    cells.sort(axis=1)
    (k, n), counts = cells.shape, np.zeros((len(cells), N_BINS), np.int64)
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


def count_categories(
    cells: NDArray[Any], at: NDArray[np.intp], known: Categories, counts: Floats, rounded: Any = np.asarray
) -> tuple[Categories, NDArray[np.intp], NDArray[np.bool_]]:
    """Fills in `counts[at]` from `cells`, shape (columns, rows), which it sorts.

    Returns the values that are present, the rows of each, and whether, once `rounded`, it is not `known`.
    """
    cells.sort(axis=1)
    n, is_first = cells.shape[1], np.ones(cells.size + 1, bool)
    is_missing, values = np.isnan(cells).ravel(), cells.ravel()
    is_first[1:-1] = (values[1:] != values[:-1]) & ~is_missing[:-1]
    is_first[::n] = True
    (bounds,) = is_first.nonzero()
    present = ~is_missing[bounds[:-1]]
    starts, sizes = bounds[:-1][present], (bounds[1:] - bounds[:-1])[present]
    found = as_categories(owner := at[starts // n], values[starts])
    place, end = (known.searchsorted(rounded(found), side) for side in ("left", "right"))
    bins = np.where(place < end, (place - known.real.searchsorted(owner)) % CATEGORY_BINS, OTHER)
    np.add.at(counts, (owner, bins), sizes)
    counts[at, MISSING] = n - counts[at].sum(axis=1)
    return found, sizes, bins == OTHER


def with_fewest_ranks(model: Model) -> Model:
    """With only the orders that its trees test, and only the ranks that they tell apart."""
    if not model.orders:
        return model
    trees, orders = coarsened(model.trees, model.orders, model.schema.n_columns)
    return replace(model, trees=trees, orders=orders)


def summarised(model: Model, training: TrainingSet, read: Callable[[Any, Any], NDArray[Any]]) -> Model:
    """A newly grown model with its baseline, and `trimmed`. `read` is `read_columns` of its table."""
    model = with_fewest_ranks(model)
    rows, baseline, columns = training.listed, blank_baseline(model), model.columns
    # The sample shrinks as the tested columns grow, so that it costs little beside finding them.
    most = max(int(MOST_SAMPLED / math.sqrt(len(columns) or 1)), FEWEST_SAMPLED)
    sample = rows[sample_rows(len(rows), most)]
    n, is_ordered, counts = len(sample), model.schema.is_ordered[columns], np.zeros(baseline.shares.shape)
    for part in pieces(len(columns), BLOCK_CELLS // n):
        cells, at = read(sample, columns[part]), np.arange(part.start, part.stop)
        if len(ordered := at[is_ordered[part]]):
            baseline.deciles[ordered], counts[ordered] = find_deciles(cells[is_ordered[part]])
        if len(unordered := at[~is_ordered[part]]):
            values, known = cells[~is_ordered[part]], baseline.categories
            found, sizes, is_other = count_categories(values, unordered, known, counts)
            owner, is_single = found.real.astype(np.intp), sizes == 1
            n_single = np.bincount(owner, is_single, len(columns))[unordered]
            baseline.novelty[unordered] = (n_single + 1) / (n + 1)
            # A value that the sample has once stands for others that it lacks.
            np.add.at(baseline.n_others, owner, is_other * np.where(is_single, len(rows) // n, 1))
    baseline.shares[:] = counts / n
    if len(dates := columns[model.schema.kinds[columns] == Kind.DATE]):
        latest = np.nanmax(read(training.rows, dates), axis=1)
        baseline.latest.update(zip(dates.tolist(), latest.tolist(), strict=True))
    return trimmed(model, replace(baseline, n_sampled=n))


def trimmed(model: Model, baseline: Baseline | None = None) -> Model:
    """The model with a baseline, and with only the words and other facts that prediction needs."""
    schema, trees, columns = model.schema.only(model.columns), model.trees, model.columns
    baseline = baseline or model.baseline or blank_baseline(model)
    categories, n_others = baseline.categories.copy(), baseline.n_others.copy()
    first, renumbered = baseline.first_category, {}
    for column, words in schema.vocabularies.items():
        if words:
            at = columns.searchsorted(column)
            codes = categories.imag[first[at] : first[at + 1]]
            if len(kept := Matcher(words).with_twins(codes.astype(np.intp))) < len(words):
                renumbered[column] = np.bincount(kept, minlength=len(words)).cumsum() - 1.0
                schema.vocabularies[column] = [words[code] for code in kept.tolist()]
                codes[:], n_others[at] = kept.searchsorted(codes), len(words) - len(codes)
    orders = dict(model.orders)
    for column in orders.keys() & renumbered.keys():
        codes = orders[column].values.astype(np.intp)
        orders[column] = orders[column]._replace(values=renumbered.pop(column)[codes])
    if renumbered:
        low, high, owner = trees.branches.low.copy(), trees.branches.high.copy(), trees.branch_columns
        for column, new_codes in renumbered.items():
            (chosen,) = ((owner == column) & (low == high)).nonzero()
            low[chosen] = high[chosen] = new_codes[low[chosen].astype(np.intp)]
        trees = replace(trees, branches=trees.branches._replace(low=low, high=high))
    baseline = replace(baseline, categories=categories, n_others=n_others)
    return replace(model, schema=schema, trees=trees, baseline=baseline, orders=orders)
