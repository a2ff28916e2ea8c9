"""What must hold of a model before it is saved or used.

Compiled routing checks no bounds, so everything that it and the exports rely on is checked here.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from gpuami.data.schema import DURATION, RULES, UNIT_SIGNS, Kind, Schema
from gpuami.devices.idioms import lengths
from gpuami.devices.trees import Trees
from gpuami.rules.common import LEAF, STOP
from gpuami.tree.model import Baseline, Model
from gpuami.tree.params import ALGORITHM_PARAMS

MOST_RANKS = 1 << 17  # a byte's worth, and one more for each class
MAX_ROWS = 2**53  # counts are exact as doubles up to here
UNEVEN = "the arrays' lengths disagree"


def require(holds: Any, fault: str) -> None:
    """Raise `ValueError(fault)` unless `holds` is true throughout."""
    if not np.all(holds):
        raise ValueError(fault)


def check_model(model: Model) -> None:
    """Raise a `ValueError` that names the first fault."""
    _check_lengths(model.trees)
    _check_settings(model)
    _check_schema(model.schema)
    _check_links(model.trees, model.schema.n_columns)
    _check_orders(model)
    _check_intervals(model.trees, model.schema, list(model.orders))
    _check_counts(model.trees, len(model.classes))
    if model.baseline:
        _check_baseline(model.baseline, len(model.columns))
        for j, last in model.baseline.latest.items():
            require(type(j) is int and j in model.columns and type(last) is float, "a last date is wrong")
    if (earned := model.earned) is not None:
        require(len(earned) == len(model.columns) and np.isfinite(earned).all(), "the importances are wrong")


def _check_orders(model: Model) -> None:
    for column, (values, ranks, others) in model.orders.items():
        is_tested = type(column) is int and column in model.columns
        require(is_tested and model.schema.categorical[column], "an order has no column")
        require(values.ndim == 1 and values.shape == ranks.shape, "an order's lengths disagree")
        require(values[:-1] < values[1:], "the categories are out of order")
        require(type(others) is int and 0 <= others < MOST_RANKS, "a rank is out of range")
        require((ranks >= 0) & (ranks < MOST_RANKS), "a rank is out of range")
        if (words := model.schema.vocabularies.get(column)) is not None:
            require(np.isin(values, range(len(words))), "a category is not in the vocabulary")


def _check_baseline(b: Baseline, n_tested: int) -> None:
    lengths = len(b.shares), len(b.deciles), len(b.n_others), len(b.novelty)
    require(lengths == (n_tested,) * 4, "the baseline does not match the tested columns")
    require(type(b.n_sampled) is int and 1 <= b.n_sampled <= MAX_ROWS, "the baseline has no rows")
    require(~((b.shares < 0) | (b.shares > 1)), "a share of the baseline is out of range")
    require((b.n_others >= 0) & (b.n_others <= MAX_ROWS), "a number of values is out of range")
    require(np.isin(b.categories.real, np.arange(n_tested)), "a category has no column")
    require(np.sort(b.categories) == b.categories, "the categories are out of order")


def _is_number(value: Any, most: float) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and 0 <= float(value) <= most


def is_texts(values: Any, length: int | None = None) -> bool:
    is_list = isinstance(values, list) and length in (None, len(values))
    return is_list and all(isinstance(value, str) for value in values)


def _check_settings(model: Model) -> None:
    is_forest, n_trees = model.algorithm == "forest", len(model.trees)
    require(model.algorithm in ALGORITHM_PARAMS, "the algorithm is unknown")
    require(n_trees == 1 or (n_trees > 1 and is_forest), "the number of trees is wrong")
    classes, weight = model.classes, model.class_weight
    require(classes.ndim == 1 and len(classes) > 0, "there are no classes")
    if classes.dtype.kind == "U":
        require(classes.astype(f"<{classes.dtype.str[1:]}").view("<u4") <= 0x10FFFF, "a label is not text")
    require(classes[:-1] < classes[1:], "the classes are not sorted and distinct")
    require(weight.shape == classes.shape, "the class weights do not match the classes")
    require(np.isfinite(weight) & (weight >= 0), "a class weight is negative or not finite")
    if (factors := model.calibration) is not None:
        require(not is_forest and factors.shape == classes.shape, "it cannot be calibrated")
        require(np.isfinite(factors) & (factors > 0), "a factor of calibration is out of range")
    require(_is_number(model.shrinkage, MAX_ROWS), "the shrinkage is out of range")
    require(_is_number(model.rare_rows, MAX_ROWS), "the rows for rare classes are out of range")
    rate = model.trees.rate
    require(not len(rate) or (len(rate), len(classes)) == (model.trees.n_nodes, 2), UNEVEN)
    require((rate >= 0) & (rate <= 1), "a rate is out of range")
    require(_is_number(model.least_split or 0, MAX_ROWS), "the size of a split is out of range")
    require(model.spellings is None or is_texts(model.spellings, len(classes)), "the spellings are wrong")
    require(isinstance(model.params, dict), "the parameters have no names")
    require(isinstance(model.target, str | None), "the target's name is not text")
    accuracy = model.out_of_bag_accuracy
    require(accuracy is None or math.isnan(accuracy) or _is_number(accuracy, 1), "accuracy is out of range")


def _check_schema(schema: Schema) -> None:
    require(schema.kinds <= max(Kind), "a column's kind is unknown")
    require(len(schema.categorical) == schema.n_columns, "the categorical flags do not match the columns")
    require(schema.names is None or is_texts(schema.names, schema.n_columns), "the names are wrong")
    text = np.flatnonzero(schema.kinds == Kind.TEXT)
    require([type(column) is int for column in schema.vocabularies], "a text column has no position")
    require(schema.categorical[text], "a text column is not categorical")
    require(set(schema.vocabularies) == set(text.tolist()), "the vocabularies do not match the text columns")
    for words in schema.vocabularies.values():
        require(is_texts(words) and all(a < b for a, b in pairwise(words)), "a vocabulary is not sorted text")
    d, notation = schema.n_columns, schema.notation
    flags = [getattr(schema, rule) for rule in (*RULES, "reads_nulls")]
    require([type(flag) is bool for flag in flags], "the rules for reading rows are unknown")
    require(isinstance(notation.layer, str | None), "the layer is not text")
    require(isinstance(schema.text_names, bool), "the names' type is unknown")
    require(len(schema.bits) == d, "the precisions do not match the columns")
    require(schema.float_bits is None or np.isin(schema.float_bits, (16, 32, 64)), "a precision is unknown")
    require(schema.alleles is None or schema.alleles.shape == (d, 2), "the alleles do not match the columns")
    require(schema.alleles is None or is_texts(schema.alleles.ravel().tolist()), "an allele is not text")
    require(notation.decimal in (None, ".", ","), "the decimal mark is unknown")
    require(is_texts(notation.markers), "the words for missing are not text")
    rules: list[tuple[str, dict[int, Any], Kind, Callable[[Any], bool]]] = [
        ("unit", schema.units, Kind.NUMBER, lambda unit: unit in (DURATION, *UNIT_SIGNS)),
        ("percentage", notation.largest_shares, Kind.NUMBER, lambda share: _is_number(share, math.inf)),
        ("frequency", notation.allele_frequencies, Kind.NUMBER, lambda share: _is_number(share, 1)),
        ("date order", notation.date_orders, Kind.DATE, lambda order: order in ("dmy", "mdy", "ymd")),
        ("first year", notation.first_years, Kind.DATE, lambda year: year is None or _is_year(year)),
        ("range of years", schema.years, Kind.DATE, lambda years: all(map(_is_year, years))),
    ]
    for noun, values, kind, is_right in rules:
        placed = all(type(j) is int and 0 <= j < d and schema.kinds[j] == kind for j in values)
        require(placed and all(map(is_right, values.values())), f"a column's {noun} is wrong")


def _is_year(value: Any) -> bool:
    return type(value) is int and abs(value) < 2**40


def _check_lengths(s: Trees) -> None:
    """This comes first: once lengths agree with the arrays, they are safe to allocate by."""
    first, low, high, child, missing = s.branches
    require([len(each) == s.n_nodes for each in (s.column, missing, s.adjusted_gain)], UNEVEN)
    for bounds, least, arrays in (first, 0, (low, high, child)), (s.count_first, 1, (s.count_class, s.count)):
        require(len(bounds) == s.n_nodes + 1 and bounds[0] == 0, UNEVEN)
        require((bounds[1:] >= least) & (lengths(bounds) >= least), "a node is empty")
        require([len(array) == bounds[-1] for array in arrays], UNEVEN)


def _check_links(s: Trees, n_columns: int) -> None:
    """Every step leads from a node to one of its own children, which come later: routing must end."""
    node, (first, _, _, child, missing), below = np.arange(s.n_nodes), s.branches, s.parent != -1
    root = np.maximum.accumulate(node * ~below)
    require(((root <= s.parent) & (s.parent < node))[below], "a node's parent is wrong")
    require(np.diff(s.parent[below]) >= 0, "the nodes are not in breadth-first order")
    require((s.column >= LEAF) & (s.column < n_columns), "a node tests a column that does not exist")
    n_children = np.bincount(s.parent[below], minlength=len(node))
    require(np.where(s.column == LEAF, n_children == 0, n_children >= 2), "a node has the wrong children")

    source = np.concatenate([node.repeat(lengths(first)), node[missing != STOP]])
    target = np.concatenate([child, missing[missing != STOP]])
    require((target > source) & (target < len(node)), "a branch leads out of its tree")
    require(s.parent[target] == source, "a branch leads to another node's child")
    require(np.bincount(target, minlength=len(node))[below], "no branch leads to a node")


def _check_intervals(s: Trees, schema: Schema, ranked: list[int]) -> None:
    (first, low, high, _, _), column = s.branches, s.branch_columns
    owner = np.arange(s.n_nodes).repeat(lengths(first))
    require(low <= high, "a branch's interval is empty")
    require((high[:-1] < low[1:]) | (owner[:-1] != owner[1:]), "a node's intervals are out of order")
    n_values = np.zeros(schema.n_columns, np.int64)
    for position, vocabulary in schema.vocabularies.items():
        n_values[position] = len(vocabulary)
    is_code = (low == high) & (low == np.floor(low)) & (low >= 0) & (low < n_values[column])
    is_any = (low == -np.inf) & (high == np.inf) | np.isin(column, ranked)
    require(is_code | is_any | (schema.kinds[column] != Kind.TEXT), "a branch is not in the vocabulary")


def _check_counts(s: Trees, n_classes: int) -> None:
    owner = np.arange(s.n_nodes).repeat(s.n_classes)
    require((s.count_class >= 0) & (s.count_class < n_classes), "a node counts a class that does not exist")
    require((np.diff(s.count_class) > 0) | (np.diff(owner) > 0), "a node's classes are out of order")
    require((len(s.effective), len(s.scale)) in ((0, 0), (len(s.count), s.n_nodes)), UNEVEN)
    for weights in s.effective, s.scale:
        require((weights > 1e-30) & (weights <= MAX_ROWS), "a weight is out of range")
    require(s.count >= 1, "a count is not positive")
    require(np.bincount(owner, s.count) <= MAX_ROWS, "a node has too many rows")
    require(np.isfinite(s.adjusted_gain), "a split's adjusted gain is not finite")
