import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuami
from gpuami import AID3Classifier, AMIForestClassifier, AMITreeClassifier, C45Classifier, CARTClassifier
from tests.tables import assert_same_model, real_table

ESTIMATORS = [
    AMITreeClassifier(),
    AID3Classifier(),
    C45Classifier(),
    CARTClassifier(),
    AMIForestClassifier(5),
]


def expected_failures(estimator):
    reason = "a weight adds no evidence; repeated rows are `frequency`, which has this test"
    names = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
    return dict.fromkeys(names, reason)


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [AMITreeClassifier, AID3Classifier])
def test_grid_search_over_a_pipeline_on_text_columns(kind):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"colour": rng.choice(["red", "blue", "green"], 300), "size": rng.integers(0, 4, 300)}
    )
    y = np.where((frame["colour"] == "red") & (frame["size"] > 1), "yes", "no")
    pipeline = make_pipeline(FunctionTransformer(), kind())
    search = GridSearchCV(pipeline, {f"{kind.__name__.lower()}__max_depth": [1, 2]}, cv=3).fit(frame, y)
    assert (list(search.best_params_.values()), search.best_score_) == ([2], 1)


@pytest.mark.parametrize(
    "estimator",
    [
        AMITreeClassifier(max_depth=np.int64(3), class_weight={0: 1.0, 1: 3.0}, categorical_features=[]),
        AID3Classifier("gain", max_bins=3),
        C45Classifier(prune=False, class_weight="balanced"),
        CARTClassifier(2),
        AMIForestClassifier(3, 7),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_saved_or_pickled_model_comes_back_whole(estimator, tmp_path):
    X, y = real_table(1, 300, 4)
    estimator.fit(X, y).save(tmp_path / "model")
    for copy in gpuami.load(tmp_path / "model"), pickle.loads(pickle.dumps(estimator)):
        assert (type(copy), copy.get_params()) == (type(estimator), estimator.get_params())
        assert_same_model(copy, estimator)
        np.testing.assert_array_equal(copy.predict_proba(X), estimator.predict_proba(X))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_depth": -1}, "max_depth"),
        ({"min_samples_leaf": 1.5}, "min_samples_leaf"),
        ({"min_samples_split": 1}, "min_samples_split"),
        ({"max_leaf_nodes": 1}, "max_leaf_nodes"),
        ({"lookahead": "yes"}, "lookahead"),
        ({"prune": "no"}, "prune"),
    ],
)
def test_bad_parameters_are_named(params, message):
    with pytest.raises(ValueError, match=f"{message} must be"):
        AMITreeClassifier(**params).fit([[0], [1]], [0, 1])


def run(script):
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.splitlines()


def test_importing_and_scoring_load_nothing_heavy():
    script = """
import sys, gpuami
gpuami.score_features([[0], [1]], [0, 1])
print([name for name in ("cupy", "numba", "sklearn") if name in sys.modules])
"""
    assert run(script) == ["[]"]


def test_without_numba_and_cupy_numpy_serves_and_the_others_say_what_to_install():
    script = """
import sys
sys.modules.update(numba=None, cupy=None)
import gpuami, gpuami.devices
gpuami.devices.auto.COMPILING_SECONDS = gpuami.devices.auto.LOADING_SECONDS = 0
for device in "auto", "numpy", "cpu", "cuda":
    try:
        print(gpuami.AID3Classifier(device=device).fit([[0], [1]], [0, 1]).predict([[1]]))
    except ValueError as error:
        print(error)
"""
    auto, numpy, cpu, cuda = run(script)
    assert auto == numpy == "[1]"
    assert "pip install numba" in cpu
    assert "pip install 'cupy-cuda13x[ctk]'" in cuda


def test_a_subclass_may_have_parameters_of_its_own():
    class Tagged(AMITreeClassifier):
        def __init__(self, tag=None):
            super().__init__(prune=False)
            self.tag = tag

    assert Tagged("mine").fit([[0], [1]], [0, 1]).predict([[1]]) == [1]


def test_a_forest_says_which_exports_need_a_single_tree():
    with pytest.raises(ValueError, match="needs a single tree"):
        AMIForestClassifier(2).fit([[0], [1]], [0, 1]).to_rules()
