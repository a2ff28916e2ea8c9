"""Scoring columns against the target, and ranking them by the evidence."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuami.cluster import is_distributed
from gpuami.data.foreign import from_obs, with_layer
from gpuami.data.labels import warn_if_misaligned
from gpuami.devices import Hardware
from gpuami.scoring.evaluator import check_choice
from gpuami.scoring.findings import Request, examine
from gpuami.scoring.ranking import USUAL_FDR, Ranking
from gpuami.scoring.significance.views import TESTS
from gpuami.scoring.targets import with_weights

if TYPE_CHECKING:
    import pandas as pd


def score_features(
    X: Any,
    y: Any,
    *,
    criterion: str = "ami",
    average_method: str = "arithmetic",
    groups: Any = None,
    sample_weight: Any = None,
    frequency: Any = None,
    categorical_features: Any = "auto",
    max_bins: int | None = None,
    missing: str = "value",
    layer: str | None = None,
    device: str = "auto",
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
) -> NDArray[np.float64]:
    """How much each column tells about the classes. It can serve as `SelectKBest`'s `score_func`.

    A column is scored by its whole contingency table. A column or a group that cannot inform, being
    constant or of one class, scores 0.

    Args:
        X: An array, sparse matrix or frame, shape (n, d). A Dask array is scored on its cluster.
        y: The class of each row. Floats with many values are a quantity, which is cut into bins.
        criterion: "ami", "gain" (mutual information in nats), "gain_ratio" or "gini".
        average_method: AMI's normaliser: "min", "geometric", "arithmetic" or "max".
        groups: A label for each row. Each group is scored apart, all in one pass.
        sample_weight: How much each row matters: any numbers from 0 up, whose scale has no effect.
        frequency: How many identical rows each row stands for.
        categorical_features: "auto", "all", or the names, positions or mask of further unordered columns.
        max_bins: An ordered column with more values is cut into this many bins of equal frequency.
            None is about the fourth root of the rows, at least 6, and keeps up to 32 whole numbers.
        missing: "value" counts missing as one more value; "omit" scores each column on the rows that have it.
        layer: For AnnData, the layer to read in place of its `X`, or "raw".
        device: "auto", "cuda", "cuda:N", "cpu" or "numpy". It never changes the result.
        n_jobs: Host threads; None is all cores.
        memory_limit: The bytes that the device may take above the input, or a size such as "2GB".

    Returns:
        Shape (d,); with `groups`, shape (n_groups, d), in the groups' sorted order.
    """
    y, groups, *weights = from_obs(X, y, groups, sample_weight, frequency)
    X, y = with_layer(X, layer), with_weights(X, y, *weights)
    hardware = Hardware(device, n_jobs, memory_limit)
    request = Request(
        criterion=criterion, average_method=average_method, max_bins=max_bins, missing=missing, groups=groups
    )
    scores = examine_anywhere(X, y, None, request, categorical_features, hardware).findings["score"]
    return scores[0] if groups is None else scores


def examine_anywhere(X: Any, y: Any, strata: Any, *settings: Any, on_cluster: bool = False) -> Ranking:
    """`examine`, on the cluster if the table is there already or `on_cluster` is set, and otherwise here."""
    warn_if_misaligned(X, strata=strata)
    if on_cluster or is_distributed(X):
        from gpuami.cluster.scoring import examine_distributed

        return examine_distributed(X, y, strata, *settings)
    return examine(X, y, strata, *settings)


def rank_features(
    X: Any,
    y: Any,
    *,
    strata: Any = None,
    sample_weight: Any = None,
    frequency: Any = None,
    per_class: bool = False,
    test: str = "shift",
    missing: str = "omit",
    categorical_features: Any = "auto",
    max_bins: int | None = None,
    layer: str | None = None,
    device: str = "auto",
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
) -> "pd.DataFrame":
    """Tests each column against the target, and lists them with the strongest evidence first.

    Args:
        X: An array, sparse matrix or frame, shape (n, d). A Dask array is tested on its cluster.
        y: The class of each row. Floats with many values are a quantity, whose order is used. Over ten
            whole numbers, and ordered categories, are tested both for a trend and as classes.
        strata: A label for each row, such as its ancestry or batch, or several columns of them, which are
            crossed. Only differences within strata count.
        per_class: Tests each class against the rest. Within a class, the columns that are raised in it
            come first.
        test: "shift" asks of an ordered column only whether its values are higher or lower. "any" also
            finds a difference in spread, and any other in its table.
        missing: "omit" scores and tests each column on the rows that have it; "value" counts missing as
            one more value.

    The other arguments are those of `score_features`.

    Returns:
        A frame with `feature` (the name, or for an array the position), `score` (that of `score_features`),
        `p_value`, `q_value` (Benjamini and Hochberg's), `direction` and `n`, the rows used. `direction` is +1
        if higher values go with the later class, the row's `class` or a higher target, -1 if lower ones do,
        and else 0. Two classes add `auc`, an ordered target `correlation`, and `test="any"` the strongest
        `pattern`. `per_class` adds `class`, `auc`, and the shares of values that are not zero, `share_in`
        and `share_out`; q-values then hold within each class.
    """
    import pandas as pd

    y, strata, *weights = from_obs(X, y, strata, sample_weight, frequency)
    X, y = with_layer(X, layer), with_weights(X, y, *weights)
    check_choice("test", test, TESTS)
    request = Request(test, per_class=per_class, max_bins=max_bins, missing=missing)
    hardware = Hardware(device, n_jobs, memory_limit)
    ranking = examine_anywhere(X, y, strata, request, categorical_features, hardware)
    ranking.warn_if_inflated()
    ranking.warn_if_too_few_rows(USUAL_FDR)
    table = ranking.table([ranking.by_evidence(i) for i in range(ranking.design.n_comparisons)])
    if ranking.schema.names is not None:
        table["feature"] = np.array(ranking.schema.names, object)[table["feature"]]
    return pd.DataFrame(table, copy=False)
