"""Cutting a grown tree back, by its evidence or to a number of leaves, and calibrating its probabilities."""

import math
from dataclasses import replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Host
from gpuami.devices.trees import Trees, keep_splits
from gpuami.rules.common import LEAF, Array
from gpuami.rules.pruning import cut_back
from gpuami.rules.weights import bounded_scale, mixing
from gpuami.tree.model import FEW_CLASSES, Model, reweighted
from gpuami.tree.params import TreeParams

LEAST_GAIN = 0.5  # nats by weight, for a split that rests on its rows: what one fixed split gains by chance
Floats = NDArray[np.float64]
LOWEST_MIN_GAIN = math.log(2)  # nats; where the discount on the minimum gain stops
BEYOND_DOUBT = 10.0  # nats above the minimum gain at which a split stays even if it changes no prediction

SHORTLIST = 3  # splits that are considered, for each that may be kept


def search_scales(tree: Trees) -> Floats:
    """The weight of one effective row in each node, as growth took it, or for a pure node its parent."""
    starts, n_classes = tree.count_first[:-1], np.diff(tree.count_first)
    weight = tree.effective * tree.scale.repeat(n_classes)
    size = np.add.reduceat(weight, starts)
    mixed_weight = np.add.reduceat(mixing(size.repeat(n_classes), weight), starts)
    mixed_rows = np.add.reduceat(mixing(tree.sizes.repeat(n_classes), tree.count), starts)
    scale = bounded_scale(tree.scale, size, mixed_weight, tree.sizes, mixed_rows)
    return np.where(n_classes > 1, scale, np.minimum(tree.scale, scale[tree.parent]))


def gains(tree: Trees, amounts: NDArray[np.number]) -> Floats:
    """Each split's information gain in nats, with these amounts in place of its counts."""
    starts = tree.count_first[:-1]
    sizes = np.add.reduceat(amounts, starts)
    entropy = sizes * np.log(sizes) - np.add.reduceat(amounts * np.log(amounts), starts)
    return entropy - np.bincount(tree.parent[1:], entropy[1:], tree.n_nodes)


def evidence_of_splits(tree: Trees) -> Floats:
    """Each split's adjusted gain at its node's true effective rows, or unweighted if that is more.

    Weights add no evidence, but nor do they take it away: a split that the rows bear out stands, so long as
    it gains something by weight too.
    """
    if not tree.is_weighted:
        return tree.adjusted_gain
    gain = gains(tree, tree.effective * tree.scale.repeat(np.diff(tree.count_first)))
    searched = gain / search_scales(tree)
    chance = searched - tree.adjusted_gain
    best = np.maximum(gain / tree.scale, gains(tree, tree.count) * (searched > LEAST_GAIN))
    return np.where(tree.column == LEAF, 0.0, best - chance)


def estimated_errors(rows: NDArray[Any], errors: NDArray[Any], confidence: float) -> NDArray[np.float64]:
    """C4.5's estimate of a leaf's errors: the upper confidence limit of their binomial rate."""
    z = NormalDist().inv_cdf(1 - confidence)
    at_least_one = np.maximum(errors, 1)
    rate = np.minimum((at_least_one + 0.5) / rows, 1)
    margin = z * np.sqrt(rate * (1 - rate) / rows + (z / (2 * rows)) ** 2)
    limit = np.minimum(rows * (rate + z * z / (2 * rows) + margin) / (1 + z * z / rows), rows)
    # The normal approximation fails below one error, but with none the limit is known exactly.
    with_none = rows * (1 - confidence ** (1 / rows))
    return np.where(errors < 1, with_none + errors * (limit - with_none), limit)


def prune(tree: Trees, params: TreeParams, host: Host) -> Trees:
    """Keeps a subtree that is expected to make fewer errors and whose splits average the minimum gain."""
    if params.confidence is None or tree.n_nodes == 1:
        return tree
    starts, evidence, gain = tree.count_first[:-1], tree.evidence, evidence_of_splits(tree)
    if tree.is_weighted:
        evidence = evidence * (tree.scale / search_scales(tree)).repeat(np.diff(tree.count_first))
    rows = np.add.reduceat(evidence, starts, dtype=np.float64)
    row_weight = tree.weights / rows if tree.is_weighted else 1.0  # of an effective row
    errors = row_weight * estimated_errors(
        rows, rows - np.maximum.reduceat(evidence, starts), params.confidence
    )
    sure = BEYOND_DOUBT * tree.balance**2

    def kept(surplus: Array, errors: Array) -> Array:
        splits = tree.column != LEAF
        host.run(cut_back, tree.parent, surplus, errors, sure, np.zeros(3 * tree.n_nodes), splits)
        return splits

    if not params.needs_min_gain:
        return keep_splits(tree, kept(errors * np.nan, errors))
    min_gain = params.min_gain
    surplus = gain - min_gain
    surplus[0] -= min(min_gain / 2, 1.0)  # or one table of pure noise in five would still get a split
    splits = kept(surplus, errors)
    # Chance gains spread more widely with more classes (Laurent and Massart's bound on chi-squared).
    spread = math.sqrt((tree.n_classes[0] - 2) * (min_gain + math.log(tree.sizes[0])))
    splits &= params.n_telling > 0 or surplus.max() > spread
    if splits[0]:
        # The less noise the classes turn out to have, the likelier that a mixed leaf hides structure.
        unexplained = (tree.entropies @ (splits[tree.parent] > splits) + 1) / (tree.entropies[0] + 1)
        discounted = min_gain + math.log(min(2 * unexplained, 1.0))
        splits = kept(gain - max(discounted, min(min_gain, LOWEST_MIN_GAIN)), errors)
    return keep_splits(tree, splits)


def strongest(tree: Trees, worth: Floats, count: int) -> NDArray[np.bool_]:
    """Up to `count` splits: those of most worth, and all that lead to them."""
    best_below = np.where(tree.column == LEAF, -np.inf, worth)
    for level in tree.levels[:0:-1]:
        np.maximum.at(best_below, tree.parent[level], best_below[level])
    splits = np.zeros(tree.n_nodes, bool)
    splits[np.argsort(-best_below, kind="stable")[:count]] = True
    return splits & (tree.column != LEAF)


class BestSubtrees(NamedTuple):
    """For each number of splits, the subtree of most worth.

    Attributes:
        totals: That worth, for no split, one split and so on.
        on_left: For each node, and each number of splits below it, how many of those its first child takes.
    """

    tree: Trees
    totals: Floats
    on_left: dict[int, NDArray[np.intp]]

    @classmethod
    def of(cls, tree: Trees, worth: Floats, most_splits: int) -> "BestSubtrees":
        totals, on_left, of_leaf = dict[int, Floats](), {}, np.zeros(1)
        for node in np.flatnonzero(strongest(tree, worth, SHORTLIST * most_splits))[::-1].tolist():
            left, right = (totals.pop(int(tree.first_child[node]) + side, of_leaf) for side in (0, 1))
            below, on_left[node] = best_sums(left, right, most_splits)
            totals[node] = np.append(0.0, below + worth[node])
        return cls(tree, totals.get(0, of_leaf), on_left)

    @property
    def marginal_worth(self) -> float:
        """The highest minimum worth of a split under which the largest subtree is still the best."""
        return float(((self.totals[-1] - self.totals[:-1]) / np.arange(len(self.totals) - 1, 0, -1)).min())

    def largest(self) -> Trees:
        splits, pending = np.zeros(self.tree.n_nodes, bool), [(0, len(self.totals) - 1)]
        for node, count in pending:
            if count:
                splits[node], child = True, int(self.tree.first_child[node])
                left = int(self.on_left[node][count - 1])
                pending += [(child, left), (child + 1, count - 1 - left)]
        return keep_splits(self.tree, splits)


def best_sums(left: Floats, right: Floats, most: int) -> tuple[Floats, NDArray[np.intp]]:
    """For each k below `most`, the largest `left[i] + right[k - i]`, and its i."""
    if len(left) > len(right):
        sums, on_right = best_sums(right, left, most)
        return sums, np.arange(len(sums)) - on_right
    sums = np.full(min(len(left) + len(right) - 1, most), -np.inf)
    on_left = np.zeros(len(sums), np.intp)
    for i in range(min(len(left), most)):
        offered = left[i] + right[: len(sums) - i]
        better = np.flatnonzero(offered > sums[i : i + len(offered)])
        sums[i + better], on_left[i + better] = offered[better], i
    return sums, on_left


NOISE_ROWS = 10.0  # the pseudo-rows that are added if a tree explains none of the classes' entropy
TELLING_ROWS = 16.0  # if a node expects fewer rows of a very rare class, having none is weak evidence
TOLERANCE, MOST_STEPS = 0.005, 30


def calibrated(model: Model, host: Host) -> Model:
    """The noisier the classes, the more of a small leaf's rate is luck, and the more it is shrunk."""
    tree = model.tree
    if tree.n_nodes == 1:
        return model
    is_leaf = tree.column == LEAF
    unexplained = round(float(tree.entropies[is_leaf].sum() / tree.entropies[0]), 6)
    rare_rows = TELLING_ROWS * max(1 - 2 * tree.balance, 0.0)
    model = replace(model, shrinkage=model.shrinkage + NOISE_ROWS * unexplained, rare_rows=rare_rows)
    if len(model.classes) > FEW_CLASSES:
        return model
    root = slice(tree.count_first[1])
    rates = np.bincount(tree.count_class[root], tree.evidence[root], len(model.classes))
    shares, weights = host.probabilities(tree, model.smoothing)[is_leaf], tree.weights[is_leaf]
    return replace(model, calibration=raking_weights(shares, weights / weights.sum(), rates / rates.sum()))


def raking_weights(
    shares: NDArray[np.float64], weights: NDArray[np.float64], rates: NDArray[np.float64]
) -> NDArray[np.float64]:
    """A factor for each class, under which the leaves' mean probability of it is its rate in training.

    Shrinking moves a rare class's mean. The factors leave the order of two classes' leaves as it was.
    """
    factors, least = np.ones(len(rates)), 1e-12
    for _ in range(MOST_STEPS):
        weighed = reweighted(shares, factors)
        mean = np.einsum("i,ij->j", weights, weighed) + least
        ratio = (rates + least) / mean
        if abs(ratio - 1).max() < TOLERANCE:
            break
        # A factor hardly moves a leaf that is nearly pure, so such classes take half of Newton's longer step.
        slope = np.einsum("i,ij,ij->j", weights, weighed, 1 - weighed) / mean
        factors *= ratio ** (1 / (2 * slope).clip(0.02, 1))
    return factors
