"""`gpuami rank`, and what the other commands that list columns, or pairs of them, share with it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.api.scoring import examine_anywhere
from gpuami.cli.command import choice, count, flag, option
from gpuami.cli.job import DataJob, Dataset, Facts, WeightedJob
from gpuami.cli.options import SCHEDULER, columns_option, format_of, format_option, plot_option
from gpuami.cli.tables import TABLE_FORMATS, Listing
from gpuami.cli.train import scoring_options
from gpuami.data.genotypes import UNKNOWN_SEX
from gpuami.data.phrases import counted
from gpuami.data.weights import weighting_of
from gpuami.exports.charts import association_chart, ranking_chart, save_figure, volcano_chart
from gpuami.scoring.findings import Request
from gpuami.scoring.ranking import FIGURES, USUAL_FDR, Ranking, inflation
from gpuami.scoring.selection import METHODS, select_features
from gpuami.scoring.significance.views import TESTS
from gpuami.scoring.targets import Target

SCORE_NAMES = {"ami": "AMI", "gain": "Gain (nats)", "gain_ratio": "Gain ratio", "gini": "Gini gain"}
BEST_NAMED = 5  # in the facts
MOST_BARS = 30
X_NAMES = "X", "x", "chrX", "ChrX", "23", "chr23"
_METHOD_HELP = "The best columns, or a panel of columns that do not repeat each other."
METHOD = choice("--method", _METHOD_HELP, METHODS, default=METHODS[0])


class ListingJob(DataJob):
    format: str = format_option(TABLE_FORMATS)
    scheduler = SCHEDULER

    def check(self) -> None:
        super().check()
        self.format = self.format or format_of(self.output, TABLE_FORMATS)

    def deliver_table(self, table: dict[str, Any]) -> None:
        formats = {"p_value": ".2g", "q_value": ".2g", "beta": ".3g", "standard_error": ".3g"}
        formats |= {name: "d" for name in table if name.endswith("position")}
        self.deliver(Listing(list(table), list(table.values()), formats=formats).render(self.format))


class DiscoveryJob(ListingJob):
    """Its `read` keeps genotypes at two bits, takes a numeric target, and crosses the strata."""

    strata: tuple[str, ...] = columns_option(
        "--strata",
        "Count only differences within these columns' groups. They may be in --labels.",
        may_be_empty=False,
    )
    numeric_target: bool = flag(
        "--numeric-target", "Take the target as a quantity, though its numbers could be classes."
    )
    omit_missing: bool | None = option(
        "--omit-missing/--no-omit-missing",
        "Score each column on the rows that have it. [default: for p-values, and for genotype files]",
        default=None,
    )

    def check(self) -> None:
        super().check()
        if self.strata and self.reading.groups is not None:
            raise ValueError("give --strata or --groups, not both; --ignore leaves a column out")
        if self.numeric_target and self.reading.many_classes:
            raise ValueError("give --numeric-target or --many-classes, not both")
        roles: Any = {"strata": self.strata, "numeric_target": self.numeric_target}
        self.reading = replace(self.reading, discovery=True, **roles)

    def target_of(self, data: Dataset) -> Target:
        """Its classes are the labels as the file writes them."""
        assert data.classes is not None
        weighting = weighting_of(len(data.classes.codes), data.weights, data.frequencies)
        if data.quantity is not None:
            return Target.of_quantity(data.quantity, None, weighting)
        target = Target.of_classes(data.classes.values, data.classes.codes, weighting)
        return target._replace(classes=np.array(data.classes.texts, object))

    def missing_of(self, data: Dataset, is_tested: bool = True) -> str:
        omit = (is_tested or data.alleles is not None) if self.omit_missing is None else self.omit_missing
        return "omit" if omit else "value"


class RankCommand(WeightedJob, DiscoveryJob):
    """Order the columns of DATA by what they tell about the target.

    Alone it lists scores. With --fdr, --select, --strata, --per-class or --test it tests each column, and
    lists the strongest evidence first.
    """

    top: int | None = count("--top", "List only the K best, of each class.", "K")
    plot: str | None = plot_option(
        "Draw bars; for tests of two classes, a volcano; for genotypes, a Manhattan and a QQ plot."
    )
    fdr: float | None = option(
        "--fdr", "List the discoveries at this false discovery rate; 1 lists all.", "Q", float
    )
    select: int | None = count("--select", "List the K that --method chooses.", "K")
    method: str = METHOD
    per_class: bool = flag("--per-class", "Test each class against the rest, raised columns first.")
    test: str | None = choice(
        "--test", "Find higher or lower values, or any pattern. [default: shift]", TESTS
    )
    scoring: dict[str, Any] = scoring_options("criterion", "average_method", "max_bins")

    def check(self) -> None:
        super().check()
        self.is_tested = bool(self.per_class or self.strata or self.fdr or self.select or self.test)
        self.usual_fdr = USUAL_FDR if self.fdr in (None, 1) else self.fdr  # for pictures and warnings
        if self.fdr is not None and self.select is not None:
            raise ValueError("give --fdr or --select, not both")
        if self.fdr is not None and not 0 < self.fdr <= 1:
            raise ValueError("--fdr must be a number above 0 and up to 1")
        if self.method != "marginal" and (self.select is None or self.per_class):
            raise ValueError(f"--method {self.method} chooses one panel: give --select K, and no --per-class")
        if self.is_tested and self.scoring.get("criterion", "ami") != "ami":
            raise ValueError(f"p-values go with AMI, not with --criterion {self.scoring['criterion']}")

    def work(self) -> Facts:
        data = self.read()
        self.examiner = partial(examine_anywhere, on_cluster=self.scheduler is not None)
        self.progress("Scoring", None)
        is_manhattan = self.plot is not None and data.positions is not None and not self.per_class
        target, names = self.target_of(data), np.array(data.names, object)
        ranking = self._rank(data, target, (self.test or "shift") if self.is_tested or is_manhattan else None)
        if self.select is not None and not self.per_class:
            kept = [self._select(data, target, ranking)]
        else:
            kept = [self._kept(ranking, i) for i in range(ranking.design.n_comparisons)]
        listed = [columns[: self.top] for columns in kept]
        facts = {"rows": data.n_rows, "columns": len(names)}
        facts["best"] = names[np.concatenate(listed)[:BEST_NAMED]].tolist()
        if self.fdr is not None or self.select is not None:
            facts["selected"] = len(np.unique(np.concatenate(kept)))
            self.note(f"Selected {facts['selected']:,} of {counted(len(names), 'column')}")
        if self.plot is not None:
            save_figure(self._chart(ranking, data, listed, is_manhattan), self.plot)
        self.deliver_table(self._table(ranking, listed, data))
        return facts

    def _rank(self, data: Dataset, target: Target, test: str | None) -> Ranking:
        missing, examine = self.missing_of(data, test is not None), self.examiner
        request = Request(test, per_class=self.per_class, missing=missing, **self.scoring)
        ranking = examine(data.features, target, data.strata, request, data.categorical, self.hardware)
        if test is None:
            return ranking
        on_x = np.flatnonzero(np.isin([] if data.chromosomes is None else data.chromosomes, X_NAMES))
        if len(on_x) and (data.sex is None or (data.sex == UNKNOWN_SEX).all()):
            self.note(
                "The file gives no sexes; for chromosome X to be tested rightly, --strata must have them"
            )
        elif len(on_x):  # men have one copy, so the genotypes differ wherever the sexes do
            request, X = replace(request, sexes=data.sex), data.features[:, on_x]
            within = examine(X, target, data.strata, request, data.categorical[on_x], self.hardware)
            for name, values in within.findings.items():
                ranking.findings[name][:, on_x] = values
        ranking.warn_if_inflated()
        ranking.warn_if_too_few_rows(self.usual_fdr)
        return ranking

    def _select(self, data: Dataset, target: Target, ranking: Ranking) -> NDArray[np.intp]:
        """As `AMISelector` chooses, for prediction. The scores to list become those that it went by."""
        settings = {name: value for name, value in self.scoring.items() if name != "criterion"}
        settings |= {"k": self.select, "fdr": None, "method": self.method, "test": self.test or "any"}
        settings |= {"missing": self.missing_of(data, False), "categorical_features": data.categorical}
        settings |= {"strata": data.strata, "hardware": self.hardware, "examiner": self.examiner}
        found, order = select_features(data.features, target, **settings), ranking.by_evidence()
        ranking.findings["score"][0] = found.scores
        return order[found.support[order]] if self.method == "marginal" else found.order

    def _kept(self, ranking: Ranking, comparison: int) -> NDArray[np.intp]:
        if not self.is_tested:
            return np.argsort(-ranking.findings["score"][0], kind="stable")
        order = ranking.by_evidence(comparison)
        return order[ranking.q_values[comparison, order] <= (self.fdr or 1)][: self.select]

    def _table(self, ranking: Ranking, listed: list[NDArray[np.intp]], data: Dataset) -> dict[str, Any]:
        if self.is_tested:
            table = ranking.table(listed)
        else:
            table = {"feature": listed[0], "score": ranking.findings["score"][0, listed[0]]}
        columns = table["feature"]
        table["feature"] = np.array(data.names, object)[columns]
        if data.alleles is not None and data.chromosomes is not None and data.positions is not None:
            table |= {"chromosome": data.chromosomes[columns], "position": data.positions[columns]}
            table |= {"allele": data.alleles[columns, 0], "other_allele": data.alleles[columns, 1]}
        table |= {name: table.pop(name) for name in ("pattern", *FIGURES) if name in table}  # these go last
        return table

    def _chart(self, ranking: Ranking, data: Dataset, listed: list[Any], is_manhattan: bool) -> Any:
        names, auc, bars, scores = np.array(data.names, object), ranking.findings.get("auc"), [], []
        # A volcano is for two classes that were compared in ordered columns, with no selection to show.
        if is_manhattan or not (auc is None or self.per_class or self.select or np.isnan(auc).all()):
            tests = ranking.p_values[0], ranking.q_values[0] <= self.usual_fdr
            if is_manhattan:
                places = names, data.chromosomes, data.positions
                return association_chart(*places, *tests, inflation(ranking.smooth_p_values))
            return volcano_chart(names, ranking.findings["auc"][0], *tests, ranking.design.target.classes)
        for i, columns in enumerate(listed):
            shown = columns[: max(MOST_BARS // len(listed), 1) if self.per_class else None]
            label = f"{ranking.design.target.classes[i]}: " if self.per_class else ""
            bars += [label + name for name in names[shown]]
            scores += ranking.findings["score"][i, shown].tolist()
        score_name = SCORE_NAMES.get(self.scoring.get("criterion", "ami"), "Score")
        return ranking_chart(bars or ["none was selected"], scores or [0], score_name, MOST_BARS)
