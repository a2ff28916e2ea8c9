"""The cpu kernels use bare pointers, so these run them in new processes with their indices checked."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone
from gpuami import AMIForestClassifier, AMITreeClassifier, interactions, pairwise_ami, score_features
from gpuami.api.predict import predict_proba
from gpuami.devices import Hardware
from tests.devices import test_cpu_growth as growth
from tests.tables import assert_same_model, real_table
from tests.tree.test_growth import shapes
from tests.tree.test_predict import category_forest
from tests.tree.test_sparse_growth import sparse_table

X, y = real_table(0, 1500, 70)
X[abs(X) < 1] = 0
for _, X, y, categorical in [*shapes(), ("", X, y, "auto"), ("", scipy.sparse.csr_array(X), y, "auto")]:
    settings = dict(max_depth=6, prune=False, categorical_features=categorical)
    assert_same_model(*(AMITreeClassifier(device=name, **settings).fit(X, y) for name in ("cpu", "numpy")))

X, y, _ = sparse_table(0, d=600)
assert_same_model(
    *(AMIForestClassifier(2, 0, device=name).fit(scipy.sparse.csr_array(X), y) for name in ("cpu", "numpy"))
)

for kind in "plain", "weights":
    growth.test_the_screen_never_changes_a_tree(0, kind)
    growth.test_forests_are_the_same(3, 2, 3, kind)
    with pytest.MonkeyPatch.context() as patch:
        growth.test_the_screen_of_columns_with_few_codes_never_changes_a_tree(patch, 0, kind)
    with pytest.MonkeyPatch.context() as patch:
        growth.test_threads_share_the_rows_of_large_nodes(patch, 8, 3, kind)
    with pytest.MonkeyPatch.context() as patch:
        growth.test_growth_goes_on_once_its_arrays_are_larger(patch, kind)
for n_values in 8703, 17_000:
    growth.test_each_way_of_counting_many_categories(n_values)

for n_classes in 2, 11:
    predict_proba(*category_forest(n_classes), Hardware("cpu"))

X, y = real_table(0, 20_000, 200)
score_features(X[:, :3], y, max_bins=256, device="cpu")
score_features(np.arange(len(y))[:, None] % 256, y, categorical_features="all", device="cpu")
forest = AMIForestClassifier(2, 0, max_depth=4, class_weight={0: 3}, device="cpu")
for table, limit in (X, "12MB"), (scipy.sparse.csr_array(X * (X > 0)), "36MB"):
    assert_same_model(clone(forest).fit(table, y), clone(forest).set_params(memory_limit=limit).fit(table, y))

X, y = real_table(0, 150, 35)
interactions(X, y, strata=y[::-1], device="cpu")
pairwise_ami(X, device="cpu")
"""


def run_checked(*arguments):
    settings = {**os.environ, "NUMBA_BOUNDSCHECK": "1"}
    done = subprocess.run(
        [sys.executable, *arguments],
        env=settings,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-200:] + done.stderr[-2000:]


def test_no_kernel_reads_or_writes_out_of_bounds():
    run_checked("-c", SCRIPT)


@pytest.mark.parametrize("first", [0, 36])
def test_cpu_equals_numpy_at_the_edges(first):
    run_checked("-m", "tests.devices.differential", str(first), str(first + 36))
