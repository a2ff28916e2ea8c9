"""Scoring whole columns against the classes: a table's, or one labeling against another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.bin_edges import BinRule, Edges, dense_edges, sparse_edges
from gpuami.data.binning import bin_blocks, bin_matrix, carry_over, join_edges
from gpuami.data.columns import factorize_sorted
from gpuami.data.genotypes import PackedGenotypes
from gpuami.data.intake import learn_table
from gpuami.data.labels import encode_labels, warn_if_misaligned
from gpuami.data.schema import Schema
from gpuami.data.sparse import drop_empty_columns
from gpuami.devices import Hardware
from gpuami.devices.arrays.histogram import listed_histograms, tally
from gpuami.devices.auto import restartable
from gpuami.devices.base import is_sparse
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import Block, DenseBlock
from gpuami.devices.idioms import bits, offsets, ranges
from gpuami.devices.level import Level
from gpuami.devices.memory import Budget
from gpuami.rules.common import MULTIWAY, SCORE, Objective
from gpuami.scoring.counts import ColumnCounts, Groups, TableScorer, map_counts
from gpuami.scoring.evaluator import AVERAGES, cells_of, check_choice, first_level, make_objective
from gpuami.scoring.targets import Target, encode_groups

RANK_BINS = 32  # they keep 99.9% of the variance of the ranks


@dataclass(frozen=True, eq=False, kw_only=True)
class Scoring:
    """How a table is binned and scored: the arguments of `score_features` that have these names."""

    criterion: str = "ami"
    average_method: str = "arithmetic"
    groups: Any = None
    max_bins: int | None = None
    missing: str = "value"

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("value", "omit"))


@dataclass(frozen=True)
class BinnedDataset:
    """A labelled table, binned for whole-table scores, with a node for each group of rows.

    Attributes:
        used: The positions of the binned columns, if a sparse matrix's empty ones were left out.
        nodes: Each row's group. One with no row that counts has no node in `level`.
    """

    schema: Schema
    binned: BinnedMatrix
    level: Level
    target: Target
    groups: NDArray[Any] | None
    omit_missing: bool
    used: NDArray[np.intp] | None
    finer_rule: BinRule
    nodes: NDArray[np.int32]

    @cached_property
    def is_ordered(self) -> NDArray[np.bool_]:
        """For each binned column."""
        return self.schema.is_ordered[slice(None) if self.used is None else self.used]

    @cached_property
    def host_objective(self) -> Objective:
        fetch, objective = self.binned.device.fetch, self.level.objective
        return Objective._make(fetch(part) if hasattr(part, "__len__") else part for part in objective)

    def finer(self, zero_apart: bool = False) -> BinnedMatrix:
        """The table with bins fine enough to stand for ranks, unless the user set their number.

        With `zero_apart`, the value 0 has a bin to itself.
        """
        binned, rule = self.binned, self.finer_rule
        if binned.exact.all():
            return binned
        device, matrix, bins = binned.device, binned.matrix, binned.bins
        device.budget.keep_as("the bins that are scored")
        exact, cut = (np.flatnonzero(mask).astype(np.int32) for mask in (binned.exact, ~binned.exact))
        find, finder = (sparse_edges, device.host) if is_sparse(matrix) else (dense_edges, device)
        found = find(finder, matrix, rule.sample(self.target.listed), cut, rule)
        kept = Edges(exact, bins.edges[ranges(bins.first[exact], bins.size[exact])], bins.size[exact], True)
        parts = chain([kept], (open_ended(edges, zero_apart) for edges in found))
        bins, is_exact = join_edges(parts, len(binned.exact), finder.budget)
        return bin_blocks(BinnedMatrix(device, matrix, bins, is_exact, binned.split_types, []))[0]

    def widen(self, values: NDArray[Any], empty: float) -> NDArray[Any]:
        """Values for the binned columns, along the last axis, as values for all. The others get `empty`."""
        if self.used is None:
            return values
        wide = np.full((*values.shape[:-1], self.schema.n_columns), empty, values.dtype)
        wide[..., self.used] = values
        return wide

    def scores(self) -> NDArray[np.float64]:
        """Shape (groups, binned columns). A column with no split to offer in a group scores 0 there."""
        binned, groups = self.binned, Groups(self.target.codes, self.nodes, self.target.weighting)
        complete, incomplete = list[Block](), list[Block]()
        for block in binned.blocks:
            (incomplete if self.omit_missing and has_missing(binned, block) else complete).append(block)
        of_nodes = np.zeros((len(self.level), len(binned.exact), 1))
        binned.device.search(complete if groups.is_even else binned.blocks, self.level, of_nodes)
        scores = np.zeros((groups.shape[1], len(binned.exact)))
        scores[groups.sums[0].any(axis=0)] = of_nodes[..., 0]
        if incomplete:
            scorer = TableScorer(binned.device.host, self.host_objective, groups.sums[0])

            def score(counts: ColumnCounts) -> None:
                # With uneven weights the host rounds otherwise, so complete columns keep their scores.
                is_new = counts.tables[-1].any(axis=0) | groups.is_even
                found = scorer.scores(counts.map(lambda tables: tables[:-1]))
                scores[:, counts.columns] = np.where(is_new, found, scores[:, counts.columns])

            map_counts(score, replace(binned, blocks=incomplete), self.level.objective, groups)
        return scores


def has_missing(binned: BinnedMatrix, block: Block) -> bool:
    return block.missing >= 0 if isinstance(block, DenseBlock) else bool(np.isnan(binned.matrix.data).any())


def open_ended(edges: Edges, zero_apart: bool) -> Edges:
    """With last bins that take what the sample missed, and perhaps with edges at and just below 0."""
    values, sizes, added = edges.values.copy(), edges.sizes, [np.nextafter(0, -1), 0.0] * zero_apart
    first = offsets(sizes)
    values[first[1:] - 1] = np.inf
    negative = first[:-1] + np.add.reduceat(values < 0, first[:-1], dtype=np.int64)
    values = np.insert(values, negative.repeat(len(added)), np.tile(added, len(sizes)))
    return Edges(edges.columns, values, sizes + len(added), False)


@contextmanager
def prepare_dataset(
    X: Any, y: Any, how: Scoring, categorical: Any, hardware: Hardware, passes: int, keep_empty: bool = True
) -> Iterator[BinnedDataset]:
    """Checks and bins the input, on a device that suits so many passes over it."""
    warn_if_misaligned(X, y=y, groups=how.groups)
    X = X.unpack() if isinstance(X, PackedGenotypes) else X
    budget = Budget.of_host(hardware.memory_limit, X)
    schema, matrix = learn_table(X, categorical, budget)
    matrix, used = (matrix, None) if keep_empty else drop_empty_columns(matrix, budget)
    n, d = matrix.shape
    target = Target.of(y, n)
    names, nodes = (None, None) if how.groups is None else encode_groups(how.groups, n, "groups")
    rows, weighting = target.listed, target.weighting
    categorical = schema.categorical[slice(None) if used is None else used]
    rule = BinRule.of(how.max_bins, categorical, len(rows), whole_tables=True)
    is_coarse = how.max_bins is None and rule.bins < RANK_BINS
    finer = BinRule(RANK_BINS, RANK_BINS, rule.categorical) if is_coarse else rule
    device = hardware.open(passes * cells_of(matrix), matrix)
    carry_over(budget, device)
    with device.active():
        objective = make_objective(device, how.criterion, how.average_method, n, d, weighting)
        binned = bin_matrix(device, matrix, rows, rule, np.full(d, MULTIWAY))
        counted = weighting.rows if weighting else rows
        of_counted = None if nodes is None else factorize_sorted(nodes[counted])[1]
        level = first_level(device, objective, counted, target.codes[counted], of_counted, weighting)
        nodes = np.zeros(n, np.int32) if nodes is None else nodes
        yield BinnedDataset(schema, binned, level, target, names, how.missing == "omit", used, finer, nodes)


@restartable
def adjusted_mutual_info_score(
    labels_true: Any,
    labels_pred: Any,
    *,
    average_method: str = "arithmetic",
    device: str = "auto",
    n_jobs: int | None = None,
) -> float:
    """The agreement of two labelings beyond chance: 1 if they match, and about 0 if they are unrelated.

    It is exact, and equals scikit-learn's function of this name. Only cells that have rows are
    counted, and the expectation is taken once for each distinct pair of cluster sizes.

    Args:
        labels_true: A label for each row.
        labels_pred: Another label for each row.
        average_method: The normaliser: "min", "geometric", "arithmetic" or "max".
        device: "auto", "cuda", "cuda:N", "cpu" or "numpy". It never changes the result.
        n_jobs: Host threads; None is all cores.
    """
    check_choice("average_method", average_method, AVERAGES)
    warn_if_misaligned(labels_true, labels_pred=labels_pred)
    classes, label = encode_labels(labels_true, name="labels_true")
    clusters, value = encode_labels(labels_pred, name="labels_pred")
    n = len(label)
    if len(value) != n:
        raise ValueError(f"labels_true has {n} values, but labels_pred has {len(value)}")
    executor = Hardware(device, n_jobs).open(2 * n)
    if len(classes) == len(clusters) and len(classes) in (0, 1, n):
        return 1.0  # they score 1, although every shuffle matches too
    with executor.active():
        xp, objective = executor.xp, make_objective(executor, "ami", average_method, n, 1)
        k, shift = len(classes), bits(len(classes))
        level = Level(executor, objective, None, np.arange(k), np.bincount(label), np.array([0, k]))
        dtype: Any = np.int32 if shift + bits(len(clusters)) < 32 else np.int64
        keys, count = tally(executor, *executor.send(value.astype(dtype) << shift | label))
        first, zero = executor.send(np.array([0, len(keys)]), np.zeros(1, np.int64))
        cells = keys >> shift, keys & (1 << shift) - 1, count
        histograms = listed_histograms(xp, first, (zero, zero), cells, MULTIWAY)
        score = executor.scan_histograms(histograms, level)[0, SCORE]
    return float(score) if np.isfinite(score) else 0.0
