"""Putting a column's many categories in one order, so that it competes by thresholds as any number does.

The order is by class rate. A training row takes its rank from the other folds' rows: with its own among them,
an identifier would seem to tell everything. A new row takes its rank from all the training rows.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import factorize_sorted
from gpuami.data.weights import Weighting
from gpuami.devices.base import Device, Host, Matrix
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.idioms import run_starts
from gpuami.devices.level import Level
from gpuami.rules.draws import derived_key
from gpuami.rules.refining import Categories, place_each
from gpuami.scoring.evaluator import cells_of
from gpuami.tree.growing.training_set import TrainingSet
from gpuami.tree.orders import Order, positions_among, read_cells, with_columns

MOST_CATEGORIES = 32  # that are split by subsets
N_FOLDS = 4  # with more, a category's rank in a fold betrays that fold's own labels
PSEUDO_ROWS = 10  # with the classes' overall rates, that are added to each category
FEWEST_ROWS = 5  # a category with fewer counts as unseen, and is never stored
N_RANKS = 255  # so that they fit in a byte
MOST_DEALT = 1 << 22  # repeats that are dealt to the folds one by one

Floats = NDArray[np.float64]


class Prepared(NamedTuple):
    """What trees grow from. `binned.matrix` has ranks in the columns that have `orders`."""

    binned: BinnedMatrix
    root: Level
    training: TrainingSet
    orders: dict[int, Order]


def prepare(training: TrainingSet, device: Device, matrix: Matrix) -> Prepared:
    """Binning tells which columns have many categories. If some do, their ranks are binned in their place."""
    binned, root = training.binned(device, matrix)
    columns = np.flatnonzero(training.categorical & (binned.bins.size > MOST_CATEGORIES))
    if not len(columns) or not training.params.orders_categories:
        return Prepared(binned, root, training, {})
    bins, host = binned.bins, device.host
    training = replace(training, labels=host.hold(training.labels), rows=np.asarray(training.rows))
    del binned, root
    training, matrix = by_folds(training, matrix)
    n_bytes = 2 * matrix.dtype.itemsize * cells_of(matrix) + 16 * len(columns) * matrix.shape[0]
    host.budget.reserve("a copy of X with its categories in order", n_bytes)
    ranks, orders = np.empty((len(columns), matrix.shape[0]), np.float32), {}
    for column, out in zip(columns.tolist(), ranks, strict=True):
        values = bins.edges[bins.first[column] :][: bins.size[column]]
        cells = read_cells(matrix, slice(None), np.array([column]))[:, 0]
        codes = positions_among(values, cells)
        by_fold = category_ranks(host, training, codes[training.rows], len(values))
        out[:], out[training.rows] = by_fold[N_FOLDS, codes], by_fold[training.fold, codes[training.rows]]
        out[cells != cells] = np.nan
        orders[column] = Order(values, by_fold[N_FOLDS, :-1], int(by_fold[N_FOLDS, -1]))
    # Within one category, a higher rank means that the row's own fold has fewer of the second class.
    # No cut may learn that.
    direction = training.direction.copy()
    direction[columns] = training.labels.max() == 1
    training = replace(training, ranked=columns, direction=direction)
    return Prepared(*training.binned(device, with_columns(matrix, columns, ranks)), training, orders)


def fold_of(n_rows: int) -> NDArray[np.uint8]:
    """Each row's fold, by a fixed and irregular function of its position."""
    words = derived_key(np.zeros(1, np.uint64), np.arange(-(-n_rows // 8)))
    return words.astype("<u8").view(np.uint8)[:n_rows] % N_FOLDS


def by_folds(training: TrainingSet, matrix: Matrix) -> tuple[TrainingSet, Matrix]:
    """With each row's fold. A row with repeats becomes a row for each fold that has some of them."""
    weighting = training.weighting
    if training.fold is not None:
        return training, matrix
    if weighting is None or not weighting.has_repeats:
        return replace(training, fold=fold_of(len(training.rows))), matrix
    frequency, cells, n = weighting.frequency, None, len(weighting.frequency)
    if weighting.n_rows <= MOST_DEALT:
        cells = np.arange(0, N_FOLDS * n, N_FOLDS).repeat(frequency) + fold_of(weighting.n_rows)
        counts = np.bincount(cells, minlength=N_FOLDS * n)
    else:
        counts, random = frequency, np.random.RandomState(0)
        while len(counts) < N_FOLDS * n:
            half = random.binomial(counts, 0.5)
            counts = np.column_stack([half, counts - half]).ravel()
    is_row = counts > 0
    is_row[::N_FOLDS] |= frequency == 0  # a row that is left out stays so
    source, fold = np.divmod(is_row.nonzero()[0], N_FOLDS)
    parted = Weighting(weighting.weight[source], counts[is_row])
    return replace(
        training,
        rows=parted.rows,
        labels=training.labels[training.rows.searchsorted(source[parted.rows])],
        weighting=parted,
        fold=fold[parted.rows].astype(np.uint8),
        source=source,
        copies=None if cells is None else (is_row.cumsum(dtype=np.int32) - 1)[cells],
    ), matrix[source]


def category_ranks(
    host: Host, training: TrainingSet, category: NDArray[np.intp], n_values: int
) -> NDArray[np.int32]:
    """Without each fold and then with all of them, the rank of each category and then of an unseen one."""
    weighting, labels, fold = training.weighting, training.labels, np.asarray(training.fold, np.intp)
    n_classes, n_rows, frequency, amounts = int(labels.max()) + 1, len(labels), None, None
    if weighting is not None:
        frequency, n_rows = weighting.frequency[training.rows], weighting.n_rows
        amounts = weighting.weight[training.rows] * frequency
    cells, cell = factorize_sorted(category * n_classes + labels)

    def without_each_fold(owner: Any, size: int, added: Any) -> Floats:
        own = np.bincount(owner + size * fold, added, size * (N_FOLDS + 1)).reshape(-1, size)
        return own.sum(axis=0) - own

    rows, totals = without_each_fold(category, n_values + 1, frequency), np.bincount(labels, amounts)
    in_fold, rows[:, -1] = (rows[N_FOLDS, :-1] - rows[:N_FOLDS, :-1]).ravel(), 0
    value, label = np.divmod(cells, n_classes)
    weights = without_each_fold(cell, len(cells), amounts) * (rows[:, value] >= FEWEST_ROWS)
    places = class_places(host, value, label, weights[N_FOLDS], totals.astype(np.int64))
    prior = totals * np.float64(PSEUDO_ROWS / n_rows)
    fold, at = weights.nonzero()
    keys = sort_keys(
        fold * (n_values + 1) + value[at], label[at], weights[fold, at], prior, places, rows.size
    )
    keys = keys.reshape(rows.shape)
    return rank_edges(keys[:N_FOLDS, :-1].ravel(), in_fold, n_classes).searchsorted(keys).astype(np.int32)


def class_places(
    host: Host, value: NDArray[np.intp], label: NDArray[np.intp], weights: Floats, totals: NDArray[np.int64]
) -> Floats:
    """From 0 to 1, along the direction in which the categories differ most. The other arrays are by cell."""
    (at,), direction = weights.nonzero(), np.arange(len(totals) + 1.0)
    if len(totals) > 2 and len(at):
        first_cell = run_starts(np, value[at])
        space = Categories(first_cell, np.empty(len(first_cell)), np.empty(len(first_cell)), direction)
        one_node = np.array([0, len(first_cell) - 1])
        classes = (totals.clip(min=1), np.array([0, len(totals)]))
        host.run(place_each, space, label[at], weights[at].astype(np.int64), 0, one_node, classes)
    direction = direction[:-1] - direction[:-1].min()
    return direction / (direction.max() or 1)


def sort_keys(
    value: NDArray[np.intp],
    label: NDArray[np.intp],
    weights: Floats,
    prior: Floats,
    places: Floats,
    n_values: int,
) -> Floats:
    """Categories go by their likeliest class, and then by their mean place: with two classes, by rate.

    One direction alone could not keep many classes apart. The first three arrays are by cell.
    """
    placed, total = (np.bincount(value, weights * factor, n_values) for factor in (places[label], 1))
    mean_place = (placed + np.sum(prior * places)) / (total + prior.sum())
    position, first = places.argsort(kind="stable").argsort(), run_starts(np, value)[:-1]
    most, likeliest = np.full(n_values, prior.max()), np.full(n_values, position[prior.argmax()])
    most[value[first]] = np.maximum(np.maximum.reduceat(weights + prior[label], first), prior.max())
    wins = weights + prior[label] == most[value]
    likeliest[value[wins]] = position[label[wins]]
    return likeliest + mean_place / 2


def rank_edges(keys: Floats, rows: Floats, n_classes: int) -> Floats:
    """Ranks end at quantiles of the rows' keys, and where the likeliest class changes."""
    keys, at = np.unique(keys[rows > 0], return_inverse=True)
    n_ranks, so_far = max(N_RANKS - n_classes, N_RANKS // 2), np.bincount(at, rows[rows > 0]).cumsum()
    last = np.arange(len(keys) - 1)
    if len(keys) > n_ranks:
        last = so_far.searchsorted(so_far[-1] * np.arange(1, n_ranks) / n_ranks).clip(max=len(keys) - 2)
        last = np.union1d(last, np.flatnonzero(np.diff(np.floor(keys))))
    return (keys[last] + keys[last + 1]) / 2
