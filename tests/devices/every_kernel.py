"""The `cuda` device's kernels, and small jobs that between them launch each one."""

import importlib
import pkgutil

import numpy as np
import scipy.sparse

from gpuami import AID3Classifier, AMIForestClassifier, AMITreeClassifier, interactions, pairwise_ami
from tests.tables import real_table

PACKAGE = "gpuami.devices.cuda"


def all_kernels():
    """By name."""
    from gpuami.devices.cuda.jit.binding import Kernel

    modules = pkgutil.walk_packages(importlib.import_module(PACKAGE).__path__, f"{PACKAGE}.")
    return {
        value.function.__name__: value
        for module in modules
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, Kernel)
    }


def run_every_kernel():
    X, y = real_table(0, 20_000, 3)
    X[::13, 1] = np.nan
    codes = np.floor(abs(X[:300, ::2]) * 5)
    AMITreeClassifier(max_depth=2, device="cuda").fit(X, y).predict(X)
    AMITreeClassifier(max_depth=2, device="numpy").fit(X, y).set_params(device="cuda").shap_values(X[:50])
    AMITreeClassifier(max_depth=1, device="cuda").fit(X[:100], y[:100], sample_weight=1 + y[:100])
    AMITreeClassifier(max_depth=4, prune=False, device="cuda").fit(X[:300], y[:300])
    AMITreeClassifier(max_depth=1, categorical_features="all", device="cuda").fit(
        codes, y[:300] + (codes[:, 0] > 8)
    )
    for algorithm in AMITreeClassifier(max_depth=1), AMIForestClassifier(1, 0, max_depth=1):
        algorithm.set_params(device="cuda").fit(scipy.sparse.csr_array(X[:100, ::2]), y[:100])
    AID3Classifier(max_depth=1, device="cuda").fit(X, y)
    AMIForestClassifier(2, 0, max_depth=2, device="cuda").fit((X[:300] > 0).astype(np.uint8), y[:300])
    AMITreeClassifier(max_depth=1, max_bins=256, device="cuda").fit(X[:2000].astype(float), y[:2000])
    pairwise_ami(X[:2000], device="cuda")
    flips = np.random.default_rng(0).integers(2, size=(2000, 8))
    AMITreeClassifier(max_depth=2, device="cuda").fit(flips, flips[:, 0] == flips[:, 1])
    interactions(X[:100], y[:100], device="cuda")
