"""The rows that each tree of a forest draws, and what the others tell: its accuracy, and importances."""

from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.matching import Rows
from gpuami.data.weights import Weighting
from gpuami.devices.base import Device, Host, Matrix, is_sparse
from gpuami.devices.idioms import offsets
from gpuami.devices.memory import pieces
from gpuami.devices.trees import Trees
from gpuami.devices.votes import bags_of
from gpuami.rules.draws import STRATUM, drawn_before
from gpuami.rules.out_of_bag import Unseen, count_unseen, earn
from gpuami.tree.growing.training_set import TrainingSet
from gpuami.tree.model import Model
from gpuami.tree.params import sample_size
from gpuami.tree.routing import (
    BYTES_PER_END,
    BYTES_PER_PROBABILITY,
    MOST_BATCH_BYTES,
    MOST_TABLED_CLASSES,
    route,
)

SMALLEST_SHARE = 1 << 15  # rows and nodes; waking a thread costs about as much
BYTES_PER_ENTRY = 12  # that slicing a sparse matrix copies
STANDARD_ERRORS = 2.0  # by which the votes must agree with the classes, for the forest to explain anything


def as_flags(bits: NDArray[np.uint64]) -> NDArray[np.bool_]:
    return np.unpackbits(bits.view(np.uint8), axis=-1, bitorder="little").view(bool)


class Bags:
    """Draws are made among *positions*: those of `TrainingSet.listed`.

    Attributes:
        keys: Each tree's.
        labels: The class of each row of the table; 0 for a row that is left out.
        weighting: Each one's weight and frequency, which are 0 if it is left out.
    """

    def __init__(self, host: Host, keys: NDArray[np.uint64], training: TrainingSet, n_rows: int) -> None:
        self.host, self.keys, self.training = host, keys, training
        self.labels, counts = np.zeros(n_rows, np.int32), np.bincount(training.rows, minlength=n_rows)
        self.labels[training.rows] = training.labels
        self.weighting = training.weighting or Weighting(counts, counts)
        self.n_positions = self.weighting.n_rows
        self.n_drawn = sample_size(training.params.max_samples, self.n_positions)
        self.has_repeats = self.n_positions > len(training.rows)

    def of_strata(self, trees: slice, strata: Any = None) -> NDArray[np.uint64]:
        """For some trees, a bit for each position that they draw, of some strata or of all."""
        strata = np.arange(-(-self.n_positions // STRATUM)) if strata is None else strata
        return self.host.drawn_rows(self.keys[trees], strata, self.n_positions, self.n_drawn)

    @cached_property
    def in_bag(self) -> NDArray[np.uint64]:
        """For each tree, a bit for each row of the table that it draws; of a repeated row, the first copy."""
        rows, copies, n = self.training.rows, self.training.copies, len(self.labels)
        if self.n_positions == len(rows) == n:
            return self.of_strata(slice(None))
        first = offsets(self.weighting.frequency)[rows]
        if copies is not None:
            first = np.unique(copies, return_index=True)[1]
        strata, at = np.unique(first // STRATUM, return_inverse=True)
        bits = np.empty((len(self.keys), -(-n // STRATUM)), np.uint64)
        drawn, at = np.zeros(bits.shape[1] * STRATUM, bool), at * STRATUM + first % STRATUM
        for tree, out in enumerate(bits):
            drawn[rows] = as_flags(self.of_strata(slice(tree, tree + 1), strata)[0])[at]
            out[:] = np.packbits(drawn, bitorder="little").view(np.uint64)
        return bits

    def drawn_copies(self, tree: int) -> NDArray[np.int64]:
        """How many of each row's a tree draws."""
        if (copies := self.training.copies) is not None:
            drawn = as_flags(self.of_strata(slice(tree, tree + 1))[0])
            return np.bincount(copies[drawn[: len(copies)]], minlength=len(self.labels))
        ends = offsets(self.weighting.frequency)  # only the strata that these fall in are visited
        stratum = np.maximum(ends - 1, 0) // STRATUM
        is_new = np.diff(stratum, prepend=-1) > 0
        bits = self.of_strata(slice(tree, tree + 1), stratum[is_new])[0, is_new.cumsum() - 1]
        earlier = bits << (STRATUM * (stratum + 1) - ends).astype(np.uint64)  # NumPy's shift by 64 gives 0
        before = drawn_before(self.keys[tree, None], stratum * STRATUM, self.n_positions, self.n_drawn)
        return np.diff(before + np.bitwise_count(earlier))


class Earnings:
    """The tally of some trees' unseen rows, from which `rules.out_of_bag` finds what their splits earn."""

    def __init__(self, host: Host, trees: Trees) -> None:
        self.host, self.trees = host, trees.class_counts
        self.unseen = Unseen(np.zeros(trees.n_nodes, np.int64), np.zeros(len(trees.count), np.int64))

    def add(self, ends: NDArray[np.int32], labels: NDArray[np.int32], weights: NDArray[np.int64]) -> None:
        self.host.run(
            count_unseen, self.trees, ends, labels, weights, np.empty(len(labels), np.int64), self.unseen
        )

    def of_splits(self) -> NDArray[np.float64]:
        earned = np.zeros(len(self.unseen.size))
        self.host.run(earn, self.trees, self.unseen, np.empty_like(self.unseen.count), earned)
        return earned


def judged(model: Model, device: Device, matrix: Matrix, bags: Bags) -> Model:
    """The forest with its `out_of_bag_accuracy` and `earned`, unless every tree drew every row."""
    is_scored, n_classes = model.params.get("oob_score", True), len(model.classes)
    votes = np.empty((matrix.shape[0], n_classes * (is_scored and n_classes <= MOST_TABLED_CLASSES)))
    (n_judged, n_right, agreement, squared), earned = vote(model, device, matrix, bags, votes)
    if (source := bags.training.source) is not None:
        votes = votes[np.diff(source, prepend=-1) > 0]
    model = replace(model, out_of_bag_votes=votes if votes.size else None)
    if not n_judged:
        return model
    explains, accuracy = agreement > STANDARD_ERRORS * np.sqrt(squared), float(n_right / n_judged)
    by_column = np.bincount(model.trees.column + 1, earned)[model.columns + 1] * explains
    return replace(model, out_of_bag_accuracy=accuracy if is_scored else None, earned=by_column)


def vote(
    model: Model, device: Device, matrix: Matrix, bags: Bags, votes: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Four totals over the rows that some tree did not draw, and what each split earns.

    They are of 1, of being right, of the *agreement* and of its square. That is the product of a row's votes
    and its class, each less the classes' shares. `votes` is filled, unless it is empty.
    """
    n_rows, n_trees, n_classes = matrix.shape[0], len(model.trees), len(model.classes)
    # Each compiled thread takes its own trees, since it is slow to read what another has just packed.
    threads = min((n_rows * n_trees // 4 + model.trees.n_nodes) // SMALLEST_SHARE + 1, device.threads)
    shares = pieces(n_trees, -(-n_trees // threads))
    forests = device.map(lambda own: replace(model, trees=model.trees[own]), shares)
    earnings = device.map(lambda own: Earnings(device.host, own.trees), forests)

    room = min(device.budget.free // 3, device.host.budget.free // 3, MOST_BATCH_BYTES) // len(shares)
    copied = BYTES_PER_ENTRY * matrix.nnz // n_rows if is_sparse(matrix) else 0
    step = 8 * max(
        room // (8 * (BYTES_PER_END + 4 * n_trees + BYTES_PER_PROBABILITY * n_classes + copied)), 1
    )
    weight, in_bag = bags.weighting.weight, bags.in_bag.view(np.uint8)
    prior = np.bincount(bags.labels, bags.weighting.frequency, n_classes) / bags.n_positions

    def vote_on(rows: slice) -> Any:
        table, labels = Rows(matrix if n_rows <= step else matrix[rows], None, None), bags.labels[rows]

        def of_share(number: int) -> NDArray[np.float64]:
            own, forest, tally = shares[number], forests[number], earnings[number]
            ends, sums = route(device, forest, table, room, n_trees, bags_of(in_bag[own], rows))
            if not bags.has_repeats:
                tally.add(ends, labels, weight[rows])
                return sums
            for tree, row in enumerate(route(device, forest, table, room, n_trees).ends, own.start):
                tally.add(
                    row[None], labels, (weight * (bags.weighting.frequency - bags.drawn_copies(tree)))[rows]
                )
            return sums

        sums = reduce(np.add, device.map(of_share, range(len(shares))))
        n_votes = np.einsum("ij->i", sums)
        if votes.size:
            np.divide(sums, np.where(n_votes > 0, n_votes, np.nan)[:, None], out=votes[rows])
        for_own = sums[np.arange(len(labels)), labels] - np.einsum("ij,j->i", sums, prior)
        agreement = for_own / np.where(n_votes > 0, n_votes, 1) - prior[labels] + np.sum(prior**2)
        copies = bags.weighting.frequency[rows] * (n_votes > 0)
        return [np.sum(copies * each) for each in (1, sums.argmax(axis=1) == labels, agreement, agreement**2)]

    totals = np.sum([vote_on(slice(start, start + step)) for start in range(0, n_rows, step)], axis=0)
    return totals, np.concatenate(device.map(Earnings.of_splits, earnings))
