"""A fitted model: trees, with what is needed to read rows and name classes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.schema import Schema
from gpuami.devices.base import Host
from gpuami.devices.memory import pieces
from gpuami.devices.numpy.predict import node_probabilities, probabilities
from gpuami.devices.trees import Trees, stored_fields
from gpuami.rules.common import LEAF
from gpuami.rules.probabilities import Smoothing
from gpuami.tree.orders import Order

EVERY = slice(None)
FEW_CLASSES = 32  # up to so many, a probability for each node and class takes about as much as the trees do


def reweighted(shares: NDArray[np.float64], factors: NDArray[np.float64]) -> NDArray[np.float64]:
    """Probabilities times a factor for each class, and rescaled. A row that comes to 0 is left as it is."""
    weighted = shares * factors
    total = weighted.sum(axis=1, keepdims=True)
    return np.divide(weighted, total, out=shares.copy(), where=total > 0)


class NoImportancesError(AttributeError, ValueError):
    """To scikit-learn's `hasattr`, a forest without importances simply has none."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """The k columns that a model tests, as a sample of the training rows had them.

    Attributes:
        n_sampled: The rows of the sample.
        shares: Shape (k, N_BINS): the share of them in each bin, or NaN if that is not known. A column's
            categories take its first bins in turn. `OTHER` has the values that no branch uses.
        deciles: Shape (k, DECILES - 1): the upper ends of an ordered column's bins. Like thresholds, they
            lie midway between two values.
        categories: Those that some branch uses, ascending. The real part is a position in `Model.columns`,
            and the imaginary part a value. NumPy sorts and searches in that order, so one call serves all.
        n_others: Shape (k,): how many more each column had. For numbers it is an estimate.
        novelty: Shape (k,): Good and Turing's estimate of the share of later rows that will have a new value.
        latest: By position in the table, the last date of all the training rows, in each such column.
    """

    n_sampled: int
    shares: NDArray[np.float16]
    deciles: NDArray[np.float64]
    categories: NDArray[np.complex128]
    n_others: NDArray[np.int64]
    novelty: NDArray[np.float64]
    latest: dict[int, float] = field(default_factory=dict)

    @property
    def first_category(self) -> NDArray[np.intp]:
        """Column i's categories are `first_category[i]:first_category[i + 1]`."""
        return self.categories.real.searchsorted(np.arange(len(self.shares) + 1))


@dataclass(frozen=True, eq=False)
class Model:
    """One tree, or a forest whose trees' probabilities are averaged.

    Attributes:
        algorithm: "ami", "aid3", "id3", "c45", "cart" or "forest".
        schema: The training columns.
        classes: The sorted labels, of the type that they were given in.
        trees: One for every algorithm but "forest".
        class_weight: Shape (n_classes,), by which probabilities are multiplied. Only format 1 models have
            other than ones: since then, weights are in the trees.
        shrinkage, rare_rows: As in `Smoothing`.
        params: The settings that it was trained with, as JSON values.
        target: The name of the label column, if it had one.
        out_of_bag_accuracy: Forests only.
        earned: A forest's: what the splits on each of `columns` earned out of bag, if that is known.
        calibration: A pruned tree's: a factor for each class, by which its leaves' probabilities are raked.
        spellings: How the training file wrote each class, if Python writes it otherwise (`+1`, `TRUE`).
        baseline: What drift is measured against, if training recorded it.
        orders: By position, the columns whose categories the trees test by their ranks.
        least_split: A forest's: the rows that a node needed to be split, if that is known.
        out_of_bag_votes: A new forest's: each training row's probabilities out of bag. It is not saved.
    """

    algorithm: str
    schema: Schema
    classes: NDArray[Any]
    trees: Trees
    class_weight: NDArray[np.float64]
    shrinkage: float
    params: dict[str, Any] = field(default_factory=dict)
    target: str | None = None
    out_of_bag_accuracy: float | None = None
    spellings: list[str] | None = None
    baseline: Baseline | None = None
    rare_rows: float = 0.0
    calibration: NDArray[np.float64] | None = None
    earned: NDArray[np.float64] | None = None
    orders: dict[int, Order] = field(default_factory=dict)
    least_split: int | None = None
    out_of_bag_votes: NDArray[np.float64] | None = None

    @property
    def tree(self) -> Trees:
        """The only tree."""
        if self.algorithm == "forest":
            raise ValueError("this needs a single tree, but the model is a forest")
        return self.trees

    @cached_property
    def prepared(self) -> dict[str, Any]:
        """What prediction has built from the trees, and can use again."""
        return {}

    @property
    def columns(self) -> NDArray[np.intp]:
        """The positions of the columns that some node tests, ascending."""
        return self.trees.tested

    @property
    def smoothing(self) -> Smoothing:
        return Smoothing(len(self.classes), float(self.shrinkage), float(self.rare_rows))

    @property
    def n_rows(self) -> int:
        """The training rows of a tree."""
        return int(self.trees.count[: self.trees.count_first[1]].sum())

    def node_probabilities(self, nodes: Any = EVERY, host: Host | None = None) -> NDArray[np.float64]:
        """Of all nodes or some distinct, ascending ones, before class weights. Shape (nodes, n_classes)."""
        if len(self.trees.rate):
            return np.column_stack([1 - self.trees.rate[nodes], self.trees.rate[nodes]])
        if nodes is EVERY:
            shares = (host.probabilities if host else probabilities)(self.trees, self.smoothing)
        else:
            shares = node_probabilities(self.trees, self.smoothing, nodes)
        if self.calibration is not None:
            is_leaf = self.trees.column[nodes] == LEAF
            shares[is_leaf] = reweighted(shares[is_leaf], self.calibration)
        return shares

    def probabilities_at(self, ends: NDArray[Any]) -> NDArray[np.float64]:
        """The same for any nodes, such as those at which rows end."""
        nodes, positions = np.unique(ends, return_inverse=True)
        return self.node_probabilities(nodes).take(positions, axis=0)

    def tree_outputs(self) -> Iterator[tuple[Trees, NDArray[np.float64]]]:
        """Each tree with its nodes' probabilities, such that `predict_proba` is their mean over the trees."""
        if len(self.trees) > 1 and (self.class_weight != 1).any():
            raise ValueError(
                "This forest applies its class weights after averaging its trees, so it cannot be "
                "explained or exported tree by tree: train it again."
            )
        return ((tree, self.weigh(replace(self, trees=tree).node_probabilities())) for tree in self.trees)

    @cached_property
    def node_classes(self) -> NDArray[np.intp]:
        """For each node, the position in `classes` of what it predicts."""
        return np.concatenate([shares.argmax(axis=1) for _, shares in self._by_parts()])

    def node_shares(self, classes: NDArray[np.intp]) -> NDArray[np.float64]:
        """The probability that each node gives one class, which is given for each."""
        return np.concatenate(
            [shares[np.arange(len(nodes)), classes[nodes]] for nodes, shares in self._by_parts()]
        )

    def _by_parts(self) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float64]]]:
        """Some nodes at a time, with their probabilities. All at once could be too many."""
        n_nodes = self.trees.n_nodes
        most = max(len(self.trees.count), FEW_CLASSES * n_nodes // 4) // len(self.classes)
        for nodes in (np.arange(part.start, part.stop) for part in pieces(n_nodes, most)):
            yield nodes, self.weigh(self.node_probabilities(nodes))

    @cached_property
    def probabilities(self) -> NDArray[np.float64]:
        """All the `node_probabilities`. They make prediction quick, but suit only `FEW_CLASSES`."""
        return self.node_probabilities()

    def weigh(self, shares: NDArray[np.float64]) -> NDArray[np.float64]:
        """Probabilities under the class weights."""
        return shares if (self.class_weight == 1).all() else reweighted(shares, self.class_weight)

    @cached_property
    def importances(self) -> NDArray[np.float64]:
        """Each column's share of a tree's adjusted gain, or of what a forest earned. None is below 0."""
        columns: NDArray[Any]
        columns, amounts = self.trees.column, self.trees.adjusted_gain
        if self.algorithm == "forest":
            if self.earned is None:
                raise NoImportancesError(
                    "This forest has no importances, which come from the rows that a tree does not draw. "
                    "Either its trees drew every row, or an earlier gpuami saved it. Train it again, with "
                    "max_samples below the number of rows."
                )
            columns, amounts = self.columns, self.earned
        earned = np.bincount(columns + 1, amounts, self.schema.n_columns + 1)[1:].clip(min=0)
        return earned / earned.sum() if earned.any() else earned

    def __getstate__(self) -> dict[str, Any]:
        return stored_fields(self)
