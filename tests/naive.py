"""The reference: textbook formulas and a recursive tree, sharing no code with the package."""

import math
from collections import Counter
from functools import cache

import numpy as np

MEANS = {
    "min": min,
    "max": max,
    "arithmetic": lambda a, b: (a + b) / 2,
    "geometric": lambda a, b: (a * b) ** 0.5,
}


def entropy(counts):
    n = sum(counts)
    return -sum(k / n * math.log(k / n) for k in counts if k)


def gini(counts):
    return 1 - sum((k / sum(counts)) ** 2 for k in counts)


@cache
def expected_cell(n, a, b):
    ways = math.comb(n, a)
    return sum(
        math.comb(b, x) * math.comb(n - b, a - x) / ways * x / n * math.log(n * x / (a * b))
        for x in range(max(1, a + b - n), min(a, b) + 1)
    )


def score(parts, criterion="ami", average_method="arithmetic", charge=0.0):
    """The score of dividing rows into `parts`, each a list of their classes."""
    sizes, totals = [len(part) for part in parts], list(Counter(y for part in parts for y in part).values())
    n, impurity = sum(sizes), gini if criterion == "gini" else entropy
    gain = impurity(totals) - sum(len(part) / n * impurity(list(Counter(part).values())) for part in parts)
    if len(parts) == 1 or len(totals) == 1:
        return 0.0
    if criterion != "ami":
        return (gain - charge / n) / (entropy(sizes) if criterion == "gain_ratio" else 1)
    expected = sum(expected_cell(n, a, b) for a in sizes for b in totals)
    full = MEANS[average_method](entropy(sizes), entropy(totals))
    return (gain - expected - charge / n) / (full - expected if full - expected > 1e-12 else full)


def key(value):
    return round(value * 2**32)


def values_of(x):
    """The distinct values in order, and a mask of the rows of each. Missing comes last."""
    values = [*np.unique(x[~np.isnan(x)]), *[np.nan] * bool(np.isnan(x).any())]
    return values, [np.isnan(x) if np.isnan(value) else x == value for value in values]


def column_score(x, y, **how):
    return score([y[mask].tolist() for mask in values_of(x)[1]], **how)


def best_of(lefts, y, charge, min_leaf, how):
    """The first of the highest-scoring two-way splits, as (key, the children's masks)."""
    charge = charge if how["criterion"] == "ami" else 0
    options = [
        (key(score([y[left].tolist(), y[~left].tolist()], charge=charge, **how)), [left, ~left])
        for left in lefts
        if min(left.sum(), (~left).sum()) >= min_leaf
    ]
    return max(options, key=lambda option: option[0], default=None)


def best_split(x, y, categorical, min_leaf, how):
    values, masks = values_of(x)
    if len(values) < 2:
        return None
    if categorical:
        return best_of(masks, y, math.log(len(values) if len(values) > 2 else 1), min_leaf, how)
    lefts = [x <= value for value in values[:-1]]
    if np.isnan(values[-1]):
        lefts += [left | masks[-1] for left in lefts[:-1]]
    return best_of(lefts, y, math.log(len(values) - 1), min_leaf, how)


def best_subset(x, y, min_leaf, how):
    """For two classes: the best cut of the values in order of their share of the second."""
    masks = sorted(values_of(x)[1], key=lambda mask: (y[mask] == y.max()).mean())
    lefts = [np.any(masks[:k], axis=0) for k in range(1, len(masks))]
    return best_of(lefts, y, math.log(2 ** (len(masks) - 1) - 1), min_leaf, how) if len(masks) > 3 else None


def binary_tree(X, y, categorical, max_depth, min_leaf=1, **how):
    """An unpruned `AMITreeClassifier`, as nested (column, class counts, children)."""
    leaf = (-1, dict(Counter(y.tolist())), [])
    if len(leaf[1]) == 1 or max_depth == 0:
        return leaf
    splits = [best_split(x, y, kind, min_leaf, how) for x, kind in zip(X.T, categorical, strict=True)]
    keys = [-math.inf if split is None else split[0] for split in splits]
    if min_leaf > 1:
        varied = [j for j in np.flatnonzero(categorical) if len(values_of(X[:, j])[0]) > 1]
        j = max(varied, key=lambda j: key(column_score(X[:, j], y, **how)), default=None)
        if j is not None and (subset := best_subset(X[:, j], y, min_leaf, how)) and subset[0] > keys[j]:
            splits[j], keys[j] = subset, subset[0]
    column = max(range(len(keys)), key=keys.__getitem__)
    if splits[column] is None:
        return leaf
    best, masks = splits[column]
    if categorical[column] and (subset := best_subset(X[:, column], y, min_leaf, how)) and subset[0] > best:
        masks = subset[1]
    children = [binary_tree(X[m], y[m], categorical, max_depth - 1, min_leaf, **how) for m in masks]
    return column, leaf[1], children


def id3_tree(X, y, max_depth, **how):
    """The paper's algorithm on columns with no missing values."""
    leaf = (-1, dict(Counter(y.tolist())), [])
    columns = [j for j in range(X.shape[1]) if len(set(X[:, j])) > 1]
    if len(leaf[1]) == 1 or max_depth == 0 or not columns:
        return leaf
    column = max(columns, key=lambda j: key(column_score(X[:, j], y, **how)))
    return column, leaf[1], [id3_tree(X[m], y[m], max_depth - 1, **how) for m in values_of(X[:, column])[1]]


def nested(model, node=0):
    """A fitted tree in the same form."""
    tree = model.tree
    at = slice(tree.count_first[node], tree.count_first[node + 1])
    counts = dict(zip(model.classes[tree.count_class[at]].tolist(), tree.count[at].tolist(), strict=True))
    return (
        int(tree.column[node]),
        counts,
        [nested(model, child) for child in np.flatnonzero(tree.parent == node)],
    )
