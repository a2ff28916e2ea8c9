"""Predicting with a model, with no scikit-learn."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.cluster import is_distributed
from gpuami.devices import Hardware
from gpuami.tree.drift import Report, Tally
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


def apply(
    model: Model, X: Any, hardware: Hardware | None = None, owner: str = "the model"
) -> NDArray[np.int32]:
    """The node at which each row ends: a leaf, or a node that never saw the row's value."""
    model.tree  # noqa: B018 (refuses a forest)
    return _run(end_nodes, model, X, hardware, owner, False)


def stops(
    model: Model,
    X: Any,
    hardware: Hardware | None = None,
    owner: str = "the model",
    drift: Tally | bool = True,
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """`apply`, and whether each row stopped there because its value was missing."""
    model.tree  # noqa: B018
    nodes, missing = _run(end_nodes_and_causes, model, X, hardware, owner, drift).T
    return nodes, missing.astype(bool)


def predict_proba(
    model: Model,
    X: Any,
    hardware: Hardware | None = None,
    owner: str = "the model",
    drift: Tally | bool = True,
) -> NDArray[np.float64]:
    """Shape (n, n_classes). `drift` says whether to warn of drift, or is a `Tally` to add these rows to."""
    return _run(class_probabilities, model, X, hardware, owner, drift)


def predict(
    model: Model,
    X: Any,
    hardware: Hardware | None = None,
    owner: str = "the model",
    drift: Tally | bool = True,
) -> NDArray[Any]:
    """The label of each row. `drift` is as for `predict_proba`."""
    if model.algorithm == "forest":
        return model.classes[_run(likeliest_classes, model, X, hardware, owner, drift)]
    return model.classes[model.node_classes].take(_run(end_nodes, model, X, hardware, owner, drift))


def shap_values(
    model: Model,
    X: Any,
    hardware: Hardware | None = None,
    owner: str = "the model",
    drift: Tally | bool = True,
) -> NDArray[np.float64]:
    """Shape (n, len(model.columns), n_classes): the columns that are not tested would hold only zeros."""
    return _run(partial(contributions, hardware or Hardware()), model, X, hardware, owner, drift)


def end_nodes_by_tree(
    model: Model, X: Any, hardware: Hardware | None = None, owner: str = "the model"
) -> NDArray[np.int32]:
    """`apply` for each tree, shape (n, n_trees)."""
    return _run(all_end_nodes, model, X, hardware, owner, False)


def drift_report(model: Model, X: Any, hardware: Hardware | None = None, owner: str = "the model") -> Report:
    predict(model, X, hardware, owner, tally := Tally())
    return tally.report(model)[0]


def _run(
    method: Method, model: Model, X: Any, hardware: Hardware | None, owner: str, drift: Tally | bool
) -> NDArray[Any]:
    """Runs a method here, or on the workers if the rows are on a cluster."""
    warns = drift is True and model.baseline is not None
    tally = drift if isinstance(drift, Tally) else Tally(glances=True) if warns else None
    if is_distributed(X):
        from gpuami.cluster.predict import by_rows

        result = by_rows(method, model, X, hardware or Hardware(), owner, tally)
    else:
        result = run_here(method, model, X, hardware or Hardware(), owner, tally, alone=warns)
    if warns and tally:
        tally.warn_of_faults(model)
    return result
