"""Choosing among ranked columns."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.lazy import LazyMatrix
from gpuami.data.schema import Schema
from gpuami.devices import Hardware
from gpuami.devices.auto import restartable
from gpuami.devices.base import is_sparse
from gpuami.devices.memory import Budget
from gpuami.scoring.evaluator import check_choice
from gpuami.scoring.features import prepare_dataset
from gpuami.scoring.findings import Request, examine
from gpuami.scoring.panels import Candidates, choose_panel
from gpuami.scoring.ranking import USUAL_FDR, Ranking
from gpuami.scoring.significance.views import TESTS

METHODS = ("marginal", "cmim", "jmi", "mrmr")
FEWEST_CANDIDATES = 1000
CANDIDATES_PER_CHOICE = 10
JMI_CELLS = 1 << 26


class Selection(NamedTuple):
    """`AMISelector`'s attributes without their last underscore, and the columns' names and kinds."""

    scores: NDArray[np.float64]
    pvalues: NDArray[np.float64] | None
    support: NDArray[np.bool_]
    schema: Schema
    order: NDArray[np.intp]
    qvalues: NDArray[np.float64] | None
    directions: NDArray[np.int64] | None


def check_selection(k: Any, fdr: Any, method: str) -> None:
    check_choice("method", method, METHODS)
    is_count = isinstance(k, Integral) and not isinstance(k, bool) and int(k) > 0
    if not (k is None or is_count or (isinstance(k, str) and k == "all")):
        raise ValueError(f"k must be None, 'all' or a whole number from 1 up, not {k!r}")
    if k is None and method != "marginal":
        raise ValueError(f"k must be given for method={method!r}, as the size of the panel")
    if not ((isinstance(fdr, Real) and 0 < float(fdr) <= 1) or (fdr is None and k is not None)):
        raise ValueError(f"fdr must be a number above 0 and up to 1, or None if k is given, not {fdr!r}")


def select_features(
    X: Any,
    y: Any,
    *,
    k: int | str | None = None,
    fdr: float | None = USUAL_FDR,
    method: str = "marginal",
    test: str = "any",
    strata: Any = None,
    missing: str = "value",
    average_method: str = "arithmetic",
    categorical_features: Any = "auto",
    max_bins: int | None = None,
    hardware: Hardware | None = None,
    examiner: Callable[..., Ranking] = examine,
) -> Selection:
    """What `AMISelector` finds with these arguments, without importing scikit-learn.

    `examiner` may run `examine` elsewhere than in this process.
    """
    check_selection(k, fdr, method)
    check_choice("test", test, TESTS)
    hardware, is_marginal = hardware or Hardware(), method == "marginal"
    request = Request(information=not is_marginal, average_method=average_method, max_bins=max_bins)
    is_tested = is_marginal and (fdr is not None or strata is not None)
    request = replace(request, test=test if is_tested else None, missing=missing)
    ranking = examiner(X, y, strata, request, categorical_features, hardware)
    scores, count = ranking.findings["score"][0], ranking.schema.n_columns if k in (None, "all") else int(k)
    if not is_marginal:
        order = panel(ranking, method, count, request, hardware)
    elif k is None or ranking.design.strata.any():  # scores know nothing of strata
        order = ranking.by_evidence()[:count]
    else:
        order = np.argsort(-scores, kind="stable")[:count]
    tested: Any = None, None, None
    if is_marginal and fdr is not None:
        tested = ranking.p_values[0], ranking.q_values[0], ranking.findings["direction"][0]
        ranking.warn_if_inflated()
        if k is None:
            order = order[ranking.q_values[0, order] <= fdr]
            ranking.warn_if_too_few_rows(fdr)
    support = np.zeros(len(scores), bool)
    support[order] = True
    return Selection(scores, tested[0], support, ranking.schema, order, *tested[1:])


@restartable
def panel(ranking: Ranking, method: str, k: int, request: Request, hardware: Hardware) -> NDArray[np.intp]:
    """Its candidates are the columns that tell most alone.

    Under CMIM and mRMR that bounds what a column can add. Under JMI it does not, so JMI gets more.
    """
    matrix, target = ranking.matrix, ranking.design.target
    affordable = JMI_CELLS // len(target.listed) if method == "jmi" else 0
    count = max(FEWEST_CANDIDATES, CANDIDATES_PER_CHOICE * k, affordable)
    columns = np.sort(np.argsort(-ranking.findings["information"][0], kind="stable")[:count])
    if len(columns) < matrix.shape[1] or isinstance(matrix, LazyMatrix):
        if hardware.memory_limit is not None and not is_sparse(matrix):
            budget = Budget.of_host(hardware.memory_limit)
            budget.reserve("the panel's candidates", matrix.shape[0] * len(columns) * matrix.dtype.itemsize)
            hardware = replace(hardware, memory_limit=budget.free)
        matrix = matrix.take(columns, axis=1) if type(matrix) is np.ndarray else matrix[:, columns]
    with prepare_dataset(matrix, target, request, ~ranking.schema.is_ordered[columns], hardware, k) as data:
        return columns[choose_panel(Candidates(data), ranking.design, method, k)]
