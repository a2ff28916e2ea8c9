"""Dividing rows into folds for cross-validation."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.labels import encode_labels


def make_folds(
    classes: NDArray[Any], n_folds: int, seed: int, groups: NDArray[Any] | None = None
) -> list[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Each fold's training and test rows, with the classes spread evenly and no group divided."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    if (largest := np.bincount(classes).max()) < n_folds:
        raise ValueError(f"--cv {n_folds} needs a class of that many rows, but the largest has {largest}")
    if groups is not None:
        names, groups = encode_labels(groups, name="the column of --groups")
        if len(names) < n_folds:
            raise ValueError(f"--cv {n_folds} needs that many groups, but there are {len(names)}")
    splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        folds = splitter(n_folds, shuffle=True, random_state=seed).split(classes, classes, groups)
        return [(train, test) for train, test in folds if len(test)]  # uneven groups can leave one empty
