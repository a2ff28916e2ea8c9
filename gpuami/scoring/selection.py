"""Choosing among ranked columns."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.lazy import LazyMatrix
from gpuami.data.schema import Schema
from gpuami.devices import Hardware
from gpuami.devices.base import is_sparse
from gpuami.devices.memory import Budget
from gpuami.scoring.evaluator import check_choice
from gpuami.scoring.features import prepare_dataset
from gpuami.scoring.findings import Request, examine
from gpuami.scoring.panels import Candidates, choose_panel
from gpuami.scoring.ranking import Ranking

METHODS = ("marginal", "cmim", "jmi", "mrmr")
FEWEST_CANDIDATES = 1000
CANDIDATES_PER_CHOICE = 10
JMI_CELLS = 1 << 26


@dataclass(frozen=True)
class Choice:
    """The arguments of `AMISelector` that say which columns to keep."""

    k: Any
    fdr: Any
    method: str

    def __post_init__(self) -> None:
        k, fdr = self.k, self.fdr
        check_choice("method", self.method, METHODS)
        is_count = isinstance(k, Integral) and not isinstance(k, bool) and int(k) > 0
        if not (k is None or is_count or (isinstance(k, str) and k == "all")):
            raise ValueError(f"k must be None, 'all' or a whole number from 1 up, not {k!r}")
        if k is None and self.method != "marginal":
            raise ValueError(f"k must be given for method={self.method!r}, as the size of the panel")
        if not ((isinstance(fdr, Real) and 0 < float(fdr) < 1) or (fdr is None and k is not None)):
            raise ValueError(f"fdr must be a number above 0 and below 1, or None if k is given, not {fdr!r}")

    def columns(self, ranking: Ranking, comparison: int = 0) -> NDArray[np.intp]:
        """The positions of the kept columns, the first choice first."""
        if self.k is None:
            order = ranking.by_evidence(comparison)
            return order[ranking.q_values[comparison, order] <= self.fdr]
        k = ranking.schema.n_columns if self.k == "all" else int(self.k)
        if self.method != "marginal":
            return panel(ranking, self.method, k)
        if ranking.design.per_class or ranking.design.strata.any():  # scores know nothing of either
            return ranking.by_evidence(comparison)[:k]
        return np.argsort(-ranking.findings.scores[0], kind="stable")[:k]


class Selection(NamedTuple):
    """`AMISelector`'s `scores_`, `pvalues_` and `support_`, and the columns' names and kinds."""

    scores: NDArray[np.float64]
    pvalues: NDArray[np.float64] | None
    support: NDArray[np.bool_]
    schema: Schema


def select_features(
    X: Any,
    y: Any,
    *,
    k: int | None = None,
    fdr: float | None = 0.05,
    random_state: Any = None,
    average_method: str = "arithmetic",
    categorical_features: Any = "auto",
    max_bins: int | None = None,
    hardware: Hardware | None = None,
) -> Selection:
    """What `AMISelector` finds with these arguments, in this process and without importing scikit-learn."""
    choice, hardware = Choice(k, fdr, "marginal"), hardware or Hardware()
    request = Request(p_values=fdr is not None, average_method=average_method, max_bins=max_bins)
    ranking = Ranking(*examine(X, y, None, request, categorical_features, hardware), request, hardware)
    ranking.warn_if_inflated()
    support = np.isin(np.arange(ranking.schema.n_columns), choice.columns(ranking))
    p_values = ranking.p_values[0] if request.p_values else None
    return Selection(ranking.findings.scores[0], p_values, support, ranking.schema)


def shortlist(ranking: Ranking, method: str, k: int) -> NDArray[np.intp]:
    """The ascending candidates for a panel: the columns that tell most alone.

    Under CMIM and mRMR that bounds what a column can add. Under JMI it does not, so JMI gets more.
    """
    affordable = JMI_CELLS // len(ranking.design.target.listed) if method == "jmi" else 0
    count = max(FEWEST_CANDIDATES, CANDIDATES_PER_CHOICE * k, affordable)
    return np.sort(np.argsort(-ranking.findings.information[0], kind="stable")[:count])


def panel(ranking: Ranking, method: str, k: int) -> NDArray[np.intp]:
    matrix, request, hardware = ranking.matrix, ranking.request, ranking.hardware
    columns = shortlist(ranking, method, k)
    if len(columns) < matrix.shape[1] or isinstance(matrix, LazyMatrix):
        if hardware.memory_limit is not None and not is_sparse(matrix):
            budget = Budget.of_host(hardware.memory_limit)
            budget.reserve("the panel's candidates", matrix.shape[0] * len(columns) * matrix.dtype.itemsize)
            hardware = replace(hardware, memory_limit=budget.free)
        matrix = matrix.take(columns, axis=1) if type(matrix) is np.ndarray else matrix[:, columns]
    with prepare_dataset(
        matrix,
        ranking.design.target,
        None,
        hardware,
        categorical_features=~ranking.schema.is_ordered[columns],
        max_bins=request.max_bins,
        missing=request.missing,
        passes=k,
        keep_empty=True,
    ) as dataset:
        return columns[choose_panel(Candidates(dataset, dataset.finer()), ranking.design, method, k)]
