"""Predicting with a model, with no scikit-learn. Each function takes the arguments of `_run` but `method`."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.cluster import is_distributed
from gpuami.devices import Hardware
from gpuami.tree.drift import Drift, Tally
from gpuami.tree.model import Model
from gpuami.tree.predict import (
    Method,
    all_end_nodes,
    class_probabilities,
    end_nodes,
    end_nodes_and_causes,
    likeliest_classes,
    run_here,
)
from gpuami.tree.shap import contributions


def _run(
    method: Method,
    model: Model,
    X: Any,
    hardware: Hardware | None = None,
    owner: str = "the model",
    drift: Tally | bool = True,
) -> NDArray[Any]:
    """Runs a method here, or on the workers if the rows are on a cluster.

    Messages call the model `owner`. `drift` says whether to warn of drift, or is a `Tally` for the rows.
    """
    warns = drift is True and model.baseline is not None
    tally = drift if isinstance(drift, Tally) else Tally(glances=True) if warns else None
    if is_distributed(X):
        from gpuami.cluster.columns import by_rows

        result = by_rows(method, model, X, hardware or Hardware(), owner, tally)
    else:
        result = run_here(method, model, X, hardware or Hardware(), owner, tally, alone=warns)
    if warns and tally and (np.any(tally.counts) or tally.late.total()):
        Drift(model, tally).warn()
    return result


# The node at which each row ends in each tree, shape (n, n_trees): a leaf, or one that never saw its value.
apply = partial(_run, all_end_nodes, drift=False)
# Shape (n, 2): that node in the only tree, and 1 if the row stopped there because its value was missing.
stops = partial(_run, end_nodes_and_causes)
predict_proba = partial(_run, class_probabilities)


def predict(model: Model, *rows: Any, **options: Any) -> NDArray[Any]:
    """The label of each row."""
    if model.algorithm == "forest":
        return model.classes[_run(likeliest_classes, model, *rows, **options)]
    return model.classes[model.node_classes].take(_run(end_nodes, model, *rows, **options))


def shap_values(model: Model, X: Any, hardware: Hardware | None = None, **options: Any) -> NDArray[Any]:
    """Shape (n, len(model.columns), n_classes): the columns that are not tested would hold only zeros."""
    return _run(partial(contributions, hardware or Hardware()), model, X, hardware, **options)
