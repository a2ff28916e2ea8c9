"""Adjusted mutual information between two labelings."""

from typing import Any

import numpy as np

from gpuami.data.labels import encode_labels, warn_if_misaligned
from gpuami.devices import Hardware
from gpuami.devices.arrays.histogram import listed_histograms, tally
from gpuami.devices.auto import restartable
from gpuami.devices.idioms import bits
from gpuami.devices.level import Level
from gpuami.rules.common import MULTIWAY, SCORE
from gpuami.scoring.evaluator import AVERAGES, check_choice, make_objective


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
