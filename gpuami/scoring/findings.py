"""Every column's score, tests and information, for a table in one process.

No column's result depends on another's, so a table may be examined in parts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.genotypes import PackedGenotypes
from gpuami.devices import Hardware
from gpuami.devices.auto import restartable
from gpuami.devices.base import Host
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.memory import BYTES_PER_CELL, pieces
from gpuami.rules.common import Objective
from gpuami.scoring.columns import block_rows, learn_packed, read_block
from gpuami.scoring.counts import ColumnCounts, Counter, Groups, Mask, TableScorer, batch_cells, map_counts
from gpuami.scoring.evaluator import make_objective
from gpuami.scoring.features import BinnedDataset, Scoring, prepare_dataset
from gpuami.scoring.panels import Candidates, Information, rows_objective, target_cuts
from gpuami.scoring.ranking import Findings, Ranking
from gpuami.scoring.significance.views import Design
from gpuami.scoring.targets import Target, cross, encode_strata

if TYPE_CHECKING:
    from gpuami.scoring.significance.tester import Tester

CELLS_PER_CLASS, CELLS_PER_CALL = 32, 1 / 32  # what a variant is worth, in cells of a matrix
OF_EMPTY_COLUMN = {"is_genotype": True, "auc": 0.5, "correlation": np.nan}  # the other findings are 0
BLOCK_CALLS = 1 << 22  # a larger block falls out of the cache

Use = Callable[[ColumnCounts], None]


@dataclass(frozen=True, eq=False)
class Request(Scoring):
    """What to find out besides the scores.

    Attributes:
        test: One of `TESTS`, or None for no p-values.
        information: Whether to measure each column as panels do.
        sexes: A code for each row, with which the strata are crossed.
    """

    test: str | None = None
    information: bool = False
    per_class: bool = False
    sexes: NDArray[Any] | None = None

    def design(self, y: Any, strata: Any, n_rows: int) -> Design:
        target = Target.of(y, n_rows)
        if self.per_class and target.is_numeric:
            raise ValueError("Markers for each class need classes, but the target is a quantity.")
        codes = encode_strata(strata, target)
        codes = codes if self.sexes is None else cross(codes, self.sexes)
        return Design(target, codes, bool(self.per_class), self.missing == "omit")

    def tester(self, design: Design, is_ordered: Mask) -> "Tester | None":
        if self.test is None:
            return None
        from gpuami.scoring.significance.tester import Tester

        return Tester(design, self.test, is_ordered)


@restartable
def examine(
    X: Any, y: Any, strata: Any, request: Request, categorical_features: Any, hardware: Hardware
) -> Ranking:
    if isinstance(X, PackedGenotypes) and (request.max_bins or 3) >= 3 and request.groups is None:
        schema, design = learn_packed(X, categorical_features)[0], request.design(y, strata, X.shape[0])
        return Ranking(schema, design, examine_variants(X, ~schema.categorical, design, request, hardware), X)
    passes = 3 if request.test or request.information else 1
    with prepare_dataset(X, y, request, categorical_features, hardware, passes, request.information) as data:
        design = request.design(data.target, strata, len(data.target.codes))
        return Ranking(data.schema, design, examine_dataset(data, design, request), data.binned.matrix)


def holds_genotypes(binned: BinnedMatrix) -> NDArray[np.bool_]:
    bins = binned.bins
    others = np.append(0, np.cumsum(~np.isin(bins.edges, (0, 1, 2))))
    return binned.exact & (others[bins.first + bins.size] == others[bins.first])


def zero_lines(binned: BinnedMatrix) -> NDArray[np.intp]:
    """The code of each column's bin that ends at 0, or -1."""
    bins = binned.bins
    negative = np.append(0, np.cumsum(bins.edges < 0))
    line = negative[bins.first + bins.size] - negative[bins.first]
    return np.where(bins.edges[bins.first + line.clip(max=bins.size - 1)] == 0, line, -1)


def scoring(host: Host, objective: Objective, design: Design, out: NDArray[np.float64]) -> Use:
    """A function that writes the scores of tables of the target's classes to `out`."""
    scorer = TableScorer(host, objective, design.by_comparison(design.groups.sums[0, ..., None])[..., 0])
    lines = slice(-1 if design.omit_missing else None)

    def score(counts: ColumnCounts) -> None:
        out[:, counts.columns] = scorer.scores(counts.map(lambda tables: design.by_comparison(tables[lines])))

    return score


def call_each(functions: list[Use], counts: ColumnCounts) -> None:
    for function in functions:
        function(counts)


def side_by_side(parts: Iterable[list[NDArray[Any]]]) -> list[NDArray[Any]]:
    return [np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)]


def examine_dataset(dataset: BinnedDataset, design: Design, request: Request) -> Findings:
    binned, tester = dataset.binned, request.tester(design, dataset.is_ordered)
    scores = np.zeros((design.n_comparisons, len(binned.exact))) if design.per_class else dataset.scores()
    found: Findings = {"score": scores}
    if request.information:
        measure = Candidates(dataset).information
        found["information"] = measure(design.target.codes, design.strata, target_cuts(design))[None]
    uses = defaultdict[tuple[BinnedMatrix, Groups], list[Use]](list)  # so that no table is counted twice
    if design.per_class:
        uses[binned, design.groups] += [scoring(binned.device.host, dataset.host_objective, design, scores)]
    if tester is not None:
        finer, found["is_genotype"] = dataset.finer(zero_apart=True), holds_genotypes(binned)[None]
        for view in tester.views:
            uses[finer, view.groups] += [partial(tester.test_ranks, view, zero_lines(finer))]
            if tester.tests_tables:
                uses[binned, view.groups] += [partial(tester.test_tables, view)]
    for (table, groups), functions in uses.items():
        map_counts(partial(call_each, functions), table, dataset.level.objective, groups)
    found |= tester.results() if tester else {}
    empty = OF_EMPTY_COLUMN | {"n": len(design.target.listed)}
    return {name: dataset.widen(values, empty.get(name, 0)) for name, values in found.items()}


def examine_variants(
    genotypes: PackedGenotypes, is_ordered: Mask, design: Design, request: Request, hardware: Hardware
) -> Findings:
    """What `examine_dataset` would give and each allele's effect, in one pass over the store.

    Copying the calls to a GPU would take longer than counting them, so the host's threads do it.
    """
    (n, d), target, tester = genotypes.shape, design.target, request.tester(design, is_ordered)
    scores, information = np.zeros((2, design.n_comparisons, d))
    uses, effects = defaultdict[Groups, list[Use]](list), None
    if tester is not None:
        from gpuami.scoring.significance.effects import AlleleEffects

        effects = AlleleEffects(design, tester.views[0], genotypes)
        for view in tester.views:
            uses[view.groups] += [partial(tester.test_ranks, view, np.zeros(d, np.intp))]
            uses[view.groups] += [partial(tester.test_tables, view)] * tester.tests_tables
    is_counted = design.groups in uses or request.information
    scored = design.groups if is_counted else Groups(target.codes, np.zeros(n, np.int32), target.weighting)
    host = hardware.open(d * (CELLS_PER_CLASS * len(target.classes) + CELLS_PER_CALL * n)).host
    objective = make_objective(host, request.criterion, request.average_method, n, 1, target.weighting)
    uses[scored] += [scoring(host, objective, design, scores)]
    if request.information:
        of_rows = rows_objective(host, target)
        tells = Information(host, of_rows, scored, target_cuts(design), design.omit_missing)
        uses[scored] += [lambda counts: information.put(counts.columns, tells(counts, is_ordered))]
    counters = [Counter(host, objective, groups, block_rows(genotypes)) for groups in uses]
    calls = min(BLOCK_CALLS, 4 * host.budget.free // (BYTES_PER_CELL * host.threads))

    def work(batch: slice) -> None:
        """Counts a block at a time, and then uses the whole batch's tables at once."""
        variants, columns, measured = genotypes[:, batch], np.arange(batch.start, batch.stop), []
        for part in pieces(len(columns), calls // genotypes.n_stored):
            block = read_block(variants[:, part])
            tables = [counter.dense(block, slice(0, len(block.columns))) for counter in counters]
            measured.append([*tables, effects.sums(block) if effects else []])
        *joined, sums = map(side_by_side, zip(*measured, strict=True))
        for functions, own in zip(uses.values(), joined, strict=True):
            call_each(functions, ColumnCounts(columns, *own))
        if effects is not None:
            effects.record(ColumnCounts(columns, *joined[0]), *sums)

    most = batch_cells(host) // max(4 * groups.size for groups in uses)
    host.map(work, pieces(d, min(most, -(-d // host.threads))))
    found = {"score": scores, "information": information, "is_genotype": np.ones((1, d), bool)}
    return found | (tester.results() | effects.figures if tester and effects else {})
