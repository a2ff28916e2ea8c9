"""Ranking columns by the evidence that they tell about the target."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpuami.cluster import is_distributed
from gpuami.data.annotated import from_obs, with_layer
from gpuami.data.labels import warn_if_misaligned
from gpuami.devices import Hardware
from gpuami.scoring.findings import Request, examine
from gpuami.scoring.ranking import Ranking
from gpuami.scoring.targets import with_weights

if TYPE_CHECKING:
    import pandas as pd


def rank_columns(
    X: Any,
    y: Any,
    strata: Any,
    request: Request,
    categorical_features: Any,
    hardware: Hardware,
    on_cluster: bool = False,
) -> Ranking:
    """Runs on the cluster if the table is there already or `on_cluster` is set, and otherwise here."""
    warn_if_misaligned(X, strata=strata)
    if on_cluster or is_distributed(X):
        from gpuami.cluster.scoring import examine_distributed

        found = examine_distributed(X, y, strata, request, categorical_features, hardware)
    else:
        found = examine(X, y, strata, request, categorical_features, hardware)
    ranking = Ranking(*found, request, hardware)
    if strata is None:
        ranking.warn_if_inflated()
    return ranking


def rank_features(
    X: Any,
    y: Any,
    *,
    strata: Any = None,
    sample_weight: Any = None,
    frequency: Any = None,
    per_class: bool = False,
    missing: str = "value",
    random_state: Any = None,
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
        y: The class of each row. Floats with many values are a quantity, whose order is used.
        strata: A label for each row, such as its ancestry or batch. Only differences within strata count.
        per_class: Tests each class against the rest. Within a class, the columns that are raised in it
            come first.
        random_state: Has no effect, since nothing is drawn at random.

    The other arguments are those of `score_features`.

    Returns:
        A frame with `feature` (the name, or for an array the position), `score` (that of `score_features`),
        `p_value`, `q_value` (Benjamini and Hochberg's) and `direction`: +1 if higher values go with the
        later class, the row's `class` or a higher target, -1 if lower ones do, and else 0. With `per_class`
        its first column is `class`, and q-values hold within each class.
    """
    import pandas as pd

    y, strata, *weights = from_obs(X, y, strata, sample_weight, frequency)
    X, y = with_layer(X, layer), with_weights(X, y, *weights)
    request = Request(per_class=per_class, max_bins=max_bins, missing=missing)
    ranking = rank_columns(
        X, y, strata, request, categorical_features, Hardware(device, n_jobs, memory_limit)
    )
    table = ranking.table([ranking.by_evidence(i) for i in range(ranking.design.n_comparisons)])
    if ranking.schema.names is not None:
        table["feature"] = np.array(ranking.schema.names, object)[table["feature"]]
    return pd.DataFrame(table)
