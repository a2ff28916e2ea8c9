"""Scoring columns against the classes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.cluster import is_distributed
from gpuami.data.annotated import from_obs, with_layer
from gpuami.devices import Hardware
from gpuami.devices.auto import restartable
from gpuami.scoring.features import prepare_dataset
from gpuami.scoring.targets import with_weights


@restartable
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
    settings: dict[str, Any] = {
        "criterion": criterion,
        "average_method": average_method,
        "max_bins": max_bins,
        "missing": missing,
    }
    if is_distributed(X):
        from gpuami.cluster.scoring import score_distributed

        scores = score_distributed(X, y, groups, hardware, categorical_features, **settings)
    else:
        with prepare_dataset(
            X, y, groups, hardware, categorical_features=categorical_features, **settings
        ) as dataset:
            scores = dataset.all_scores()
    return scores[0] if groups is None else scores
