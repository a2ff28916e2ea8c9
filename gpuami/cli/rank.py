"""`gpuami rank`."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuami.api.ranking import rank_columns
from gpuami.cli.command import option
from gpuami.cli.discovery import DiscoveryJob
from gpuami.cli.job import Result, WeightedJob
from gpuami.cli.learner import scoring_options
from gpuami.cli.options import choice_option, count_option, format_of, format_option, plot_option
from gpuami.cli.tables import TABLE_FORMATS, Table
from gpuami.data.phrases import counted
from gpuami.exports import association_chart, ranking_chart, save_figure
from gpuami.scoring.findings import Request
from gpuami.scoring.multiplicity import inflation
from gpuami.scoring.ranking import Ranking
from gpuami.scoring.selection import METHODS, Choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gpuami.files.dataset import Dataset

SCORE_NAMES = {"ami": "AMI", "gain": "Gain (nats)", "gain_ratio": "Gain ratio", "gini": "Gini gain"}
BEST_NAMED = 5  # in the facts
MOST_BARS = 30
DRAWN_FDR = 0.05  # unless --fdr gives another


class Rank(WeightedJob, DiscoveryJob):
    """Order the columns of DATA by what they tell about the target.

    Alone it lists scores. With --fdr, --select, --strata or --per-class it tests each column, and lists the
    strongest evidence first.
    """

    top: int | None = count_option("--top", "List only the K best, of each class.", metavar="K")
    format: str = format_option(TABLE_FORMATS)
    plot = plot_option("Draw the best columns as bars; for genotypes, a Manhattan and a QQ plot.")
    fdr: float | None = option(
        "--fdr", "List the discoveries at this false discovery rate.", type=float, metavar="Q"
    )
    select: int | None = count_option("--select", "List the K that --method chooses.", metavar="K")
    method: str = choice_option(
        "--method",
        "The best columns, or a panel whose columns do not repeat each other.",
        METHODS,
        default=METHODS[0],
    )
    per_class: bool = option(
        "--per-class", "Test each class against the rest, raised columns first.", is_flag=True
    )
    seed: int | None = option("--seed", "Has no effect: nothing is drawn at random.", type=int, hidden=True)
    scoring: dict[str, Any] = scoring_options("criterion", "average_method", "max_bins")

    @property
    def is_tested(self) -> bool:
        return self.per_class or bool(self.strata) or self.fdr is not None or self.select is not None

    def check(self) -> None:
        super().check()
        self.format = self.format or format_of(self.output, TABLE_FORMATS)
        if self.fdr is not None and self.select is not None:
            raise ValueError("give --fdr or --select, not both")
        if self.fdr is not None and not 0 < self.fdr < 1:
            raise ValueError("--fdr must be a number between 0 and 1")
        if self.method != "marginal" and (self.select is None or self.per_class):
            raise ValueError(f"--method {self.method} chooses one panel: give --select K, and no --per-class")
        if self.is_tested and self.scoring.get("criterion", "ami") != "ami":
            raise ValueError(f"p-values go with AMI, not with --criterion {self.scoring['criterion']}")

    def work(self) -> Result:
        data = self.read()
        self.progress("Scoring", None)
        is_manhattan = self.plot is not None and data.positions is not None and not self.per_class
        request = Request(
            p_values=self.is_tested or is_manhattan,
            information=self.method != "marginal",
            per_class=self.per_class,
            missing=self.missing_of(data),
            **self.scoring,
        )
        given = data.features, self.target_of(data), self.strata_of(data), request, data.categorical
        ranking = rank_columns(*given, self.hardware, on_cluster=self.scheduler is not None)
        kept = [self._kept(ranking, i) for i in range(ranking.design.n_comparisons)]
        listed, names = [columns[: self.top] for columns in kept], np.array(data.names, object)
        facts = {"rows": data.n_rows, "columns": len(names)}
        facts["best"] = names[np.concatenate(listed)[:BEST_NAMED]].tolist()
        if self.fdr is not None or self.select is not None:
            facts["selected"] = len(np.unique(np.concatenate(kept)))
            self.note(f"Selected {facts['selected']:,} of {counted(len(names), 'column')}")
        if self.plot is not None:
            chart = self._manhattan(ranking, data) if is_manhattan else self._bars(ranking, listed, names)
            save_figure(chart, self.plot)
        return self.deliver(facts, self._table(ranking, listed, data).render(self.format))

    def _kept(self, ranking: Ranking, comparison: int) -> NDArray[np.intp]:
        if not self.is_tested:
            return Choice("all", None, "marginal").columns(ranking)
        order = ranking.by_evidence(comparison)
        if self.fdr is None and self.select is None:
            return order
        chosen = Choice(self.select, self.fdr, self.method).columns(ranking, comparison)
        return order[np.isin(order, chosen)] if self.method == "marginal" else chosen

    def _table(self, ranking: Ranking, listed: list[NDArray[np.intp]], data: "Dataset") -> Table:
        if self.is_tested:
            table = ranking.table(listed)
        else:
            table = {"feature": listed[0], "score": ranking.findings.scores[0, listed[0]]}
        columns = table["feature"]
        table["feature"] = np.array(data.names, object)[columns]
        if data.alleles is not None and data.chromosomes is not None and data.positions is not None:
            table |= {"chromosome": data.chromosomes[columns], "position": data.positions[columns]}
            table |= {"allele": data.alleles[columns, 0], "other_allele": data.alleles[columns, 1]}
        formats = {"p_value": ".2g", "q_value": ".2g", "position": "d"}
        return Table(list(table), formats=formats, columns=[cells.tolist() for cells in table.values()])

    def _manhattan(self, ranking: Ranking, data: "Dataset") -> "Figure":
        p_values, is_hit = ranking.p_values[0], ranking.q_values[0] <= (self.fdr or DRAWN_FDR)
        places = data.names, data.chromosomes, data.positions
        return association_chart(*places, p_values, is_hit, inflation(ranking.findings.mid_p))

    def _bars(self, ranking: Ranking, listed: list[NDArray[np.intp]], names: NDArray[Any]) -> "Figure":
        bars, scores = [], []
        for i, columns in enumerate(listed):
            shown = columns[: max(MOST_BARS // len(listed), 1) if self.per_class else None]
            label = f"{ranking.design.target.classes[i]}: " if self.per_class else ""
            bars += [label + name for name in names[shown]]
            scores += ranking.findings.scores[i, shown].tolist()
        score_name = SCORE_NAMES[self.scoring.get("criterion", "ami")]
        return ranking_chart(bars or ["none was selected"], scores or [0], score_name, MOST_BARS)
