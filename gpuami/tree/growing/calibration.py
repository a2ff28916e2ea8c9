"""How far a pruned tree's probabilities lean to its parents', and how they are kept true to the classes."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Host
from gpuami.rules.common import LEAF
from gpuami.tree.model import FEW_CLASSES, Model, reweighted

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
