"""Training a model from a user's table, with no scikit-learn."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.coding import Coded, code_blocks, encode
from gpuami.data.edges import BinRule
from gpuami.data.intake import learn_table
from gpuami.data.labels import class_weights, encode_target, repeated_rows
from gpuami.devices import Hardware
from gpuami.devices.base import Device, Matrix
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.level import Level
from gpuami.devices.records import first_of_each
from gpuami.rules.layout import EVERY_VALUE, MISSING
from gpuami.scoring.evaluator import cells_of, filled_cells, first_level, make_search
from gpuami.scoring.seeds import draw_seed
from gpuami.tree.forest import Draws, ForestSplitter, columns_per_node, grow_forest, out_of_bag
from gpuami.tree.grower import Progress, grow
from gpuami.tree.model import Model
from gpuami.tree.pruning import prune
from gpuami.tree.recipes import Recipe, make_recipe
from gpuami.tree.splitter import Splitter
from gpuami.tree.tree import is_lopsided


def train(
    X: Any,
    y: Any,
    algorithm: str = "ami",
    *,
    sample_weight: Any = None,
    class_weight: Any = None,
    categorical_features: Any = "auto",
    hardware: Hardware | None = None,
    progress: Progress | None = None,
    target: str | None = None,
    random_state: Any = None,
    **settings: Any,
) -> Model:
    """Fits a model. `settings` are those of the algorithm's estimator, such as `max_depth`."""
    recipe = make_recipe(algorithm, **settings)
    schema, matrix = learn_table(X, categorical_features)
    classes, labels = encode_target(y, matrix.shape[0])
    rows = repeated_rows(sample_weight, len(labels))
    if sample_weight is not None:
        labels = labels[rows]
    weights = np.ones(len(classes))
    if class_weight is not None:
        weights = class_weights(class_weight, classes, np.bincount(labels, minlength=len(classes)))
    depth = min(math.log2(len(rows)) + 1, math.inf if recipe.max_depth is None else recipe.max_depth + 1)
    cells = cells_of(matrix) * depth
    if algorithm == "forest":
        cells *= (
            recipe.n_estimators * columns_per_node(recipe.max_features, schema.n_columns) / schema.n_columns
        )
        settings["random_state"] = seed = draw_seed(random_state)
    params = {**settings, "categorical_features": categorical_features, "class_weight": class_weight}
    model = Model(algorithm, schema, classes, [], weights, recipe.shrinkage, plain(params, weights), target)
    device = (hardware or Hardware()).open(cells, matrix)
    with device.active():
        coded, level = prepare(device, matrix, schema.categorical, rows, labels, recipe)
        if algorithm != "forest":
            tree = grow(Splitter(coded, recipe), level, progress)
            return replace(model, trees=[prune(tree, recipe, schema.n_columns, weights)])
        draws = Draws(seed, schema.n_columns)
        splitter = ForestSplitter(coded, recipe, draws, np.arange(recipe.n_estimators))
        model = replace(model, trees=grow_forest(splitter, level, rows, labels, progress))
        votes = out_of_bag(model, splitter, rows)
    judged = (votes.sum(axis=1) > 0)[rows]
    right = model.weigh(votes).argmax(axis=1)[rows[judged]] == labels[judged]
    return replace(model, out_of_bag_accuracy=float(right.mean()) if len(right) else None)


def plain(params: dict[str, Any], weights: NDArray[np.float64]) -> dict[str, Any]:
    """The settings as JSON values. A dict of class weights becomes a list in the classes' order."""

    def convert(value: Any) -> Any:
        if isinstance(value, Mapping):
            return weights.tolist()
        if isinstance(value, Iterable) and not isinstance(value, str):
            return [convert(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    return {name: convert(value) for name, value in params.items()}


def prepare(
    device: Device,
    matrix: Matrix,
    categorical: NDArray[np.bool_],
    rows: NDArray[np.int32],
    labels: NDArray[np.int32],
    recipe: Recipe,
) -> tuple[Coded, Level]:
    """The coded table and its root. `labels` has a class for each element of `rows`."""
    average_method = recipe.average_method
    if average_method == "auto":
        average_method = "min" if recipe.prunes_chance and is_lopsided(np.bincount(labels)) else "arithmetic"
    search = make_search(device, recipe.criterion, average_method, len(rows), len(categorical))
    search = search._replace(charged=recipe.charged, min_leaf=int(recipe.min_samples_leaf))
    rule = BinRule.of(recipe.max_bins, categorical, len(rows), recipe.ordered_style == EVERY_VALUE)
    coded = encode(
        device, matrix, rows, rule, np.where(categorical, recipe.category_style, recipe.ordered_style)
    )
    level = first_level(device, search, rows, labels)
    return fill_missing(coded, level) if recipe.fills_missing else coded, level


def fill_missing(coded: Coded, root: Level) -> Coded:
    """Gives missing values their column's commonest code, the lowest on a tie."""
    keys, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for column, _, code, _, count in filled_cells(coded, root):
        keys.append((column.astype(np.int64) << 32 | code)[code != MISSING])
        counts.append(count[code != MISSING])
    values, at = np.unique(np.concatenate(keys), return_inverse=True)
    commonest = values[first_of_each(values >> 32, -np.bincount(at, np.concatenate(counts)))]
    modes = np.zeros(len(coded.exact), np.int64)
    modes[commonest >> 32] = commonest & MISSING
    if all(isinstance(block, DenseBlock) and block.missing < 0 for block in coded.blocks):
        return replace(coded, bins=coded.bins._replace(missing=modes))
    coded.blocks.clear()  # the budget has room for one set
    return code_blocks(coded, modes)[0]
