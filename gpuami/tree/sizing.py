"""Choosing a forest's `min_samples_split`. Pure leaves suit clean classes, and large ones noisy classes."""

import numpy as np

from gpuami.data.matching import Rows
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.votes import bags_of
from gpuami.rules.draws import STRATUM
from gpuami.rules.sizing import Trial, sum_errors
from gpuami.tree.bags import Bags
from gpuami.tree.baseline import sample_rows
from gpuami.tree.model import FEW_CLASSES, Model
from gpuami.tree.routing import MOST_BATCH_BYTES, route

N_TRIAL_TREES = 12
FEWEST_ROWS = 200  # with fewer, the choice is noise
TOLERANCE = 0.003  # of the best score, within which the smaller forest is taken
MOST_STRATA = 512  # of the rows that judge the trial trees, times the classes


def can_size(model: Model, bags: Bags) -> bool:
    has_unseen_rows = FEWEST_ROWS <= bags.n_positions > bags.n_drawn
    return bags.training.params.sizes_itself and has_unseen_rows and len(model.classes) <= FEW_CLASSES


def best_size(trial: Model, binned: BinnedMatrix, bags: Bags) -> int:
    """The limit under which the whole forest should have the least Brier score on unseen rows."""
    device, trees, params = binned.device, trial.trees, bags.training.params
    limits = 2 * 4 ** np.arange(max(bags.n_drawn.bit_length() - 2, 2) // 2)
    strata = sample_rows(-(-bags.n_positions // STRATUM), MOST_STRATA // len(trial.classes))
    positions = (STRATUM * strata[:, None] + np.arange(STRATUM)).ravel()
    rows = bags.training.listed[positions[positions < bags.n_positions]]
    labels, weights = bags.labels[rows], bags.weighting.weight[rows].astype(np.float64)
    if params.balances_each_tree:
        weights /= np.bincount(labels, weights)[labels]
    in_bag = bags.of_strata(slice(len(trees)), strata).view(np.uint8)
    room, ends = min(device.budget.free // 3, MOST_BATCH_BYTES), np.empty((len(trees), len(rows)), np.int32)
    step = 8 * max(room // (64 * binned.matrix.shape[1]), 1)
    for part in (slice(start, start + step) for start in range(0, len(rows), step)):
        table = Rows(binned.matrix[rows[part]], None, None)
        ends[:, part] = route(device, trial, table, room, len(trees), bags_of(in_bag, part)).ends
    (squares, products), errors = np.zeros((2, len(limits))), np.zeros((len(limits), len(trial.classes)))
    shares = device.host.probabilities(trees, trial.smoothing)
    judges = Trial(trees.parent, trees.sizes, shares, ends, labels, weights)
    device.host.run(sum_errors, judges, limits, errors, squares, products)
    n_votes = np.count_nonzero(ends >= 0, axis=0)
    if not (n_pairs := np.sum(weights * n_votes * (n_votes - 1))):
        return 2
    of_one, of_endless = squares / np.sum(weights * n_votes), (products - squares) / n_pairs
    scores = of_endless + (of_one - of_endless) / params.n_estimators
    return int(limits[scores <= scores.min() + TOLERANCE * abs(scores.min())][-1])
