"""Seeded tables, and comparison of fitted models."""

import numpy as np

from gpuami.data.matching import match_table
from gpuami.devices.trees import stored_fields


def random_table(seed, n=120, d=6, n_classes=3, most_values=12, missing=0.1):
    """Whole-number columns of assorted widths, half of them with holes, and classes that depend on two."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, rng.integers(2, most_values + 1, d), (n, d)).astype(float)
    y = np.where(rng.random(n) < 0.3, rng.integers(0, n_classes, n), (X[:, 0] // 2 + X[:, -1]) % n_classes)
    X[(rng.random((n, d)) < missing) & (rng.random(d) < 0.5)] = np.nan
    return X, y.astype(int)


def real_table(seed, n, d, n_classes=2):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d), np.float32)
    signal = X[:, 0] + X[:, -1] * X[:, d // 2] + 0.5 * rng.standard_normal(n)
    return X, np.argsort(np.argsort(signal)) * n_classes // n


def assert_same_model(a, b):
    """Every array of every tree is equal, bit for bit, and so are the baseline and the orders."""
    first, second = (
        (model.baseline and vars(model.baseline), stored_fields(model.trees), model.orders)
        for model in (a.model_, b.model_)
    )
    np.testing.assert_equal(first, second)


def conform_table(X, schema, owner="the model"):
    """New rows as the numbers that `learn_table` would have given them."""
    return match_table(X, schema, owner, np.arange(schema.n_columns)).matrix
