"""Training a model from a user's table, with no scikit-learn."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpuami.cluster import is_distributed
from gpuami.data.intake import learn_table
from gpuami.data.labels import encode_on_gpu, encode_target, refuse_too_many_classes, warn_if_misaligned
from gpuami.data.weights import weigh_rows
from gpuami.devices import Hardware
from gpuami.devices.base import Matrix
from gpuami.devices.memory import Budget
from gpuami.devices.trees import empty_trees
from gpuami.tree.growing.grower import Progress
from gpuami.tree.growing.monotone import read_directions
from gpuami.tree.growing.training import grow_here
from gpuami.tree.growing.training_set import TrainingSet
from gpuami.tree.model import Model
from gpuami.tree.params import draw_seed, make_params


def train(
    X: Any,
    y: Any,
    algorithm: str = "ami",
    *,
    sample_weight: Any = None,
    frequency: Any = None,
    class_weight: Any = None,
    categorical_features: Any = "auto",
    hardware: Hardware | None = None,
    progress: Progress | None = None,
    target: str | None = None,
    random_state: Any = None,
    monotonic_cst: Any = None,
    **settings: Any,
) -> Model:
    """Fits a model. `settings` are those of the algorithm's estimator, such as `max_depth`."""
    params = make_params(algorithm, **settings)
    hardware = hardware or Hardware()
    budget = Budget.of_host(hardware.memory_limit, X)
    matrix: Matrix
    if distributed := is_distributed(X):
        from gpuami.cluster.columns import learn_columns
        from gpuami.cluster.training import grow_distributed

        schema, matrix = learn_columns(X, categorical_features, whole=algorithm == "forest")
    else:
        schema, matrix = learn_table(X, categorical_features, budget)
    warn_if_misaligned(X, y=y, sample_weight=sample_weight, frequency=frequency)
    is_plain = algorithm != "forest" and sample_weight is None and frequency is None and class_weight is None
    on_gpu = encode_on_gpu(y, matrix, hardware) if is_plain and params.suits_gpu else None
    classes, labels = on_gpu or encode_target(y, matrix.shape[0])
    if algorithm == "forest" and isinstance(class_weight, str) and class_weight == "balanced_subsample":
        params = replace(params, balances_each_tree=True)
    rows, weighting, weights = weigh_rows(
        labels, classes, sample_weight, frequency, None if params.balances_each_tree else class_weight
    )
    n_rows = len(rows) if weighting is None else weighting.n_rows
    refuse_too_many_classes(len(classes), n_rows)
    params, seed = params.for_table(n_rows, schema.n_columns), None
    if algorithm == "forest":
        settings["random_state"] = seed = draw_seed(random_state)
    direction = read_directions(monotonic_cst, schema, len(classes))
    if monotonic_cst is not None:
        schema = replace(schema, categorical=schema.categorical & (direction == 0))  # True is above False
        settings["monotonic_cst"] = direction
    settings["categorical_features"] = categorical_features
    settings["class_weight"] = weights if isinstance(class_weight, Mapping) else class_weight
    saved = {name: _as_json(value) for name, value in settings.items()}
    no_trees, ones = empty_trees(0, 0, 0), np.ones(len(classes))
    model = Model(algorithm, schema, classes, no_trees, ones, params.shrinkage, saved, target)
    labels = labels if len(rows) == len(labels) else labels[rows]
    training = TrainingSet(params, rows, labels, weighting, hardware, seed, schema.categorical, direction)
    if distributed:
        return grow_distributed(model, matrix, training, progress)
    return grow_here(model, matrix, training, budget, progress)


def _as_json(value: Any) -> Any:
    """A setting with NumPy's types, tuples and the like as Python's lists and numbers."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return value.tolist()
    return list(map(_as_json, value)) if isinstance(value, Iterable) and not isinstance(value, str) else value
