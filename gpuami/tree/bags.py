"""The rows that each tree of a forest draws. A row with a frequency is drawn as its copies would be."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpuami.data.weights import Weighting
from gpuami.devices.base import Host
from gpuami.devices.idioms import offsets
from gpuami.rules.draws import STRATUM, drawn_before, drawn_rows
from gpuami.tree.params import sample_size
from gpuami.tree.training_set import TrainingSet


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

    def of_strata(self, trees: slice, strata: NDArray[np.int64]) -> NDArray[np.uint64]:
        """For some trees, a bit for each position of some strata that they draw."""
        if not self.has_repeats:
            return self.host.draw_rows(self.keys[trees], self.n_positions, self.n_drawn).take(strata, axis=1)
        return drawn_rows(self.keys[trees, None], strata, self.n_positions, self.n_drawn)

    @cached_property
    def in_bag(self) -> NDArray[np.uint64]:
        """For each tree, a bit for each row of the table that it draws; of a repeated row, the first copy."""
        rows, copies, n = self.training.rows, self.training.copies, len(self.labels)
        if self.n_positions == len(rows) == n:
            return self.host.draw_rows(self.keys, n, self.n_drawn)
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
        key, copies = self.keys[tree : tree + 1], self.training.copies
        if copies is not None:
            drawn = as_flags(self.host.draw_rows(key, self.n_positions, self.n_drawn)[0])
            return np.bincount(copies[drawn[: len(copies)]], minlength=len(self.labels))
        ends = offsets(self.weighting.frequency)  # only the strata that these fall in are visited
        stratum = np.maximum(ends - 1, 0) // STRATUM
        is_new = np.diff(stratum, prepend=-1) > 0
        bits = self.of_strata(slice(tree, tree + 1), stratum[is_new])[0, is_new.cumsum() - 1]
        earlier = bits << (STRATUM * (stratum + 1) - ends).astype(np.uint64)  # NumPy's shift by 64 gives 0
        before = drawn_before(key, stratum * STRATUM, self.n_positions, self.n_drawn)
        return np.diff(before + np.bitwise_count(earlier))
