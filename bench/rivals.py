"""The rivals' trees and forests, from the raw array, on all cores."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

CORES = os.cpu_count() or 1


def bins_for(X: Any) -> int:
    """Rivals are told when a table has few values, since that makes them quicker."""
    return 4 if X.dtype == np.uint8 or hasattr(X, "indptr") else 256


def xgboost_matrix(X: Any, y: Any) -> Any:
    import xgboost

    return xgboost.QuantileDMatrix(X, y, max_bin=bins_for(X), nthread=CORES)


def xgboost_round(matrix: Any, bins: int, depth: int, device: str = "cpu") -> Any:
    import xgboost

    settings = {"objective": "binary:logistic", "min_child_weight": 0, "reg_lambda": 0, "base_score": 0.5}
    return xgboost.train(
        {**settings, "max_depth": depth, "max_bin": bins, "device": device, "nthread": CORES}, matrix, 1
    )


def xgboost_nodes(booster: Any) -> int:
    return len(booster.get_dump()[0].splitlines())


def lightgbm_matrix(X: Any, y: Any) -> Any:
    import lightgbm
    from scipy.sparse import csr_matrix

    settings = {"max_bin": min(bins_for(X), 255), "min_data_in_leaf": 1, "verbose": -1, "num_threads": CORES}
    return lightgbm.Dataset(csr_matrix(X) if hasattr(X, "indptr") else X, y, params=settings).construct()


def lightgbm_round(matrix: Any, depth: int) -> Any:
    import lightgbm

    # Left to choose its layout, LightGBM would first time both.
    settings = {"objective": "binary", "min_sum_hessian_in_leaf": 0, "force_col_wise": True}
    size = {"max_depth": depth, "num_leaves": 2**depth}
    return lightgbm.train({**matrix.params, **settings, **size}, matrix, 1, keep_training_booster=True)


def lightgbm_nodes(booster: Any) -> int:
    return 2 * booster.dump_model()["tree_info"][0]["num_leaves"] - 1


def scikit_learn_tree(X: Any, y: Any, depth: int | None) -> Any:
    from sklearn.tree import DecisionTreeClassifier

    return DecisionTreeClassifier(max_depth=depth, random_state=0).fit(X, y)


def scikit_learn_forest(X: Any, y: Any) -> Any:
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(100, n_jobs=-1, random_state=0).fit(X, y)


def onedal_forest(X: Any, y: Any) -> Any:
    """`X` must be dense and have no NaN, or scikit-learn would be called in oneDAL's place."""
    from sklearnex.ensemble import RandomForestClassifier

    return RandomForestClassifier(100, n_jobs=-1, random_state=0).fit(X, y)


def fast_forest(X: Any, y: Any) -> Any:
    """At its defaults, but for the number of trees."""
    from fastforest import FastForestClassifier

    return FastForestClassifier(100, seed=0).fit(X, y)


# For each rival: a fit of (X, y, depth), and how to count its nodes afterwards.
FITS: dict[str, tuple[Callable[[Any, Any, Any], Any], Callable[[Any], int]]] = {
    "XGBoost": (lambda X, y, depth: xgboost_round(xgboost_matrix(X, y), bins_for(X), depth), xgboost_nodes),
    "LightGBM": (lambda X, y, depth: lightgbm_round(lightgbm_matrix(X, y), depth), lightgbm_nodes),
    "scikit-learn": (scikit_learn_tree, lambda model: int(model.tree_.node_count)),
}
