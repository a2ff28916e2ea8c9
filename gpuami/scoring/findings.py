"""Every column's score, tests and information, for a table in one process.

No column's result depends on another's, so a table may be examined in parts.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.genotypes import PackedGenotypes
from gpuami.data.intake import categorical_mask
from gpuami.data.schema import Schema
from gpuami.devices import Hardware
from gpuami.devices.auto import restartable
from gpuami.devices.base import Host
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import DenseBlock
from gpuami.rules.common import Objective
from gpuami.scoring.counts import Counter, Counts, Groups, Mask, batch_cells, map_counts
from gpuami.scoring.design import Design
from gpuami.scoring.evaluator import check_choice, make_objective
from gpuami.scoring.features import BinnedDataset, prepare_dataset
from gpuami.scoring.panels import Candidates, Information, rows_objective, target_cuts
from gpuami.scoring.ranking import Findings, Ranking
from gpuami.scoring.table_scores import TableScorer
from gpuami.scoring.targets import Target, cross, encode_strata
from gpuami.scoring.variants import Measured, block_rows, map_variants

if TYPE_CHECKING:
    from gpuami.scoring.significance.tester import Tester

CELLS_PER_CLASS, CELLS_PER_CALL = 32, 1 / 32  # what a variant is worth, in cells of a matrix
OF_EMPTY_COLUMN = {"is_genotype": True, "auc": 0.5, "correlation": np.nan}  # the other findings are 0

Use = Callable[[Counts], None]


@dataclass(frozen=True, eq=False)
class Request:
    """What to find out besides the scores. The last fields are the arguments of `score_features`.

    Attributes:
        test: One of `TESTS`, or None for no p-values.
        information: Whether to measure each column as panels do.
        sexes: A code for each row, with which the strata are crossed.
    """

    test: str | None = None
    information: bool = False
    per_class: bool = False
    sexes: NDArray[Any] | None = None
    criterion: str = "ami"
    average_method: str = "arithmetic"
    max_bins: int | None = None
    missing: str = "value"

    def design(self, y: Any, strata: Any, n_rows: int) -> Design:
        check_choice("missing", self.missing, ("value", "omit"))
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


def schema_of_genotypes(genotypes: PackedGenotypes, categorical_features: Any) -> Schema:
    d = genotypes.shape[1]
    return Schema(np.zeros(d, np.uint8), categorical_mask(categorical_features, None, d))


@restartable
def examine(
    X: Any, y: Any, strata: Any, request: Request, categorical_features: Any, hardware: Hardware
) -> Ranking:
    if isinstance(X, PackedGenotypes) and (request.max_bins or 3) >= 3:
        schema, design = schema_of_genotypes(X, categorical_features), request.design(y, strata, X.shape[0])
        return Ranking(schema, design, examine_variants(X, ~schema.categorical, design, request, hardware), X)
    settings = {
        name: getattr(request, name) for name in ("criterion", "average_method", "max_bins", "missing")
    }
    with prepare_dataset(
        X,
        y,
        None,
        hardware,
        categorical_features=categorical_features,
        passes=1 + 2 * (request.test is not None or request.information),
        keep_empty=request.information,
        **settings,
    ) as dataset:
        design = request.design(dataset.target, strata, len(dataset.target.codes))
        return Ranking(
            dataset.schema, design, examine_dataset(dataset, design, request), dataset.binned.matrix
        )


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

    def score(counts: Counts) -> None:
        out[:, counts.columns] = scorer.scores(counts.map(lambda tables: design.by_comparison(tables[lines])))

    return score


def call_each(functions: list[Use], counts: Counts) -> None:
    for function in functions:
        function(counts)


def examine_dataset(dataset: BinnedDataset, design: Design, request: Request) -> Findings:
    binned, tester = dataset.binned, request.tester(design, dataset.is_ordered)
    scores = np.zeros((design.n_comparisons, len(binned.exact))) if design.per_class else dataset.scores()
    found: Findings = {"score": scores, "is_genotype": holds_genotypes(binned)[None]}
    if request.information:
        measure = Candidates(dataset, dataset.finer()).information
        found["information"] = measure(design.target.codes, design.strata, target_cuts(design))[None]
    uses = defaultdict[tuple[BinnedMatrix, Groups], list[Use]](list)  # so that no table is counted twice
    if design.per_class:
        uses[binned, design.groups] += [scoring(binned.device.host, dataset.host_objective, design, scores)]
    if tester is not None:
        finer = dataset.finer(zero_apart=True)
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
    """What `examine_dataset` would give and each allele's effect, in one pass over the store."""
    (n, d), target, tester = genotypes.shape, design.target, request.tester(design, is_ordered)
    scores, information = np.zeros((2, design.n_comparisons, d))
    uses, effects = defaultdict[Groups, list[Use]](list), None
    if tester is not None:
        effects = tester.allele_effects(genotypes)
        for view in tester.views:
            uses[view.groups] += [partial(tester.test_ranks, view, np.zeros(d, np.intp))]
            uses[view.groups] += [partial(tester.test_tables, view)] * tester.tests_tables
    is_counted = design.groups in uses or request.information
    scored = design.groups if is_counted else Groups(target.codes, np.zeros(n, np.int32), target.weighting)
    host = hardware.open(d * (CELLS_PER_CLASS * len(target.classes) + CELLS_PER_CALL * n)).host
    objective = make_objective(host, request.criterion, request.average_method, n, 1, target.weighting)
    uses[scored] += [scoring(host, objective, design, scores)]
    if request.information:
        tells = Information(
            host, rows_objective(host, target), scored, target_cuts(design), design.omit_missing
        )
        uses[scored] += [lambda counts: information.put(counts.columns, tells(counts, is_ordered))]
    counters = [Counter(host, objective, groups, block_rows(genotypes)) for groups in uses]

    def measure(block: DenseBlock) -> Measured:
        tables = [counter.dense(block, slice(0, len(block.columns))) for counter in counters]
        return [*tables, effects.sums(block) if effects else []]

    def use(columns: NDArray[np.intp], measured: Measured) -> None:
        for functions, tables in zip(uses.values(), measured, strict=False):
            call_each(functions, Counts(columns, *tables))
        if effects is not None:
            effects.record(Counts(columns, *measured[0]), *measured[-1])

    map_variants(measure, use, host, genotypes, batch_cells(host) // max(4 * groups.size for groups in uses))
    found = {"score": scores, "information": information, "is_genotype": np.ones((1, d), bool)}
    return found | (tester.results() | effects.figures if tester and effects else {})
