import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from gpuami import AMISelector, AMITreeClassifier, rank_features, score_features
from gpuami.scoring.selection import select_features
from tests.estimators.test_conventions import expected_failures
from tests.tables import real_table

Y = np.arange(120) % 4
COLUMNS = {
    "noise": (np.arange(120) // 4 % 3).tolist(),
    "colour": ["red" if label < 2 else "blue" for label in Y],
    "size": [None if label % 2 else 1.5 for label in Y],
}


@pytest.mark.filterwarnings("ignore:No features were selected")
@estimator_checks.parametrize_with_checks(
    [AMISelector(), AMISelector(k=1, fdr=None), AMISelector(k=2, method="cmim")],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_scikit_learns_checks_of_frames(check):
    getattr(estimator_checks, check)("AMISelector", AMISelector(k=2, fdr=None))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_a_pipeline_on_text_and_missing_values(frame, output):
    X, selector = frame(COLUMNS), AMISelector().set_output(transform=output)
    assert make_pipeline(selector, AMITreeClassifier()).fit(X, Y).predict(X).tolist() == Y.tolist()
    assert selector.get_feature_names_out().tolist() == ["colour", "size"]
    assert np.asarray(selector.transform(X))[0].tolist() == ["red", 1.5]


def test_a_frame_keeps_its_types_and_index():
    X = pd.DataFrame(COLUMNS, index=np.arange(120) * 2).astype({"colour": "category"})
    kept = AMISelector().set_output(transform="pandas").fit_transform(X, Y)
    pd.testing.assert_frame_equal(kept, X[["colour", "size"]])


def test_lists_keep_their_numbers():
    rows = [list(row) for row in zip(COLUMNS["noise"], COLUMNS["colour"], Y.tolist(), strict=True)]
    assert AMISelector().fit_transform(rows, Y).tolist() == [row[1:] for row in rows]


def test_sparse_input_stays_sparse(device):
    X = sparse.csr_array(np.stack([COLUMNS["noise"], Y, 0 * Y], axis=1))
    selector = AMISelector(device=device).fit(X, Y)
    assert selector.transform(X).toarray().ravel().tolist() == Y.tolist()
    assert selector.scores_[1:].tolist() == pytest.approx([1, 0])
    assert selector.pvalues_.tolist() == pytest.approx([1, 0, 1])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_keeping_nothing_warns(frame):
    with pytest.warns(UserWarning, match="No features were selected"):
        assert AMISelector().fit_transform(frame(COLUMNS), 0 * Y).shape == (120, 0)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_device_array_stays_on_the_device(device):
    import cupy

    X = cupy.asarray(np.stack([COLUMNS["noise"], Y], axis=1))
    kept = AMISelector().fit_transform(X, Y)
    assert isinstance(kept, cupy.ndarray)
    assert kept.get().ravel().tolist() == Y.tolist()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_keeping_nothing_of_columns_that_share_no_dtype(frame, output):
    X = frame({**COLUMNS, "day": np.arange(120).astype("M8[D]").astype("M8[ms]")})
    with pytest.warns(UserWarning, match="No features were selected"):
        kept = AMISelector().set_output(transform=output).fit_transform(X, 0 * Y)
    assert kept.shape[1] == 0 and (len(kept) == 120 or output == "polars")


def test_missing_values_can_be_left_out():
    X = pd.DataFrame(COLUMNS)
    assert AMISelector().fit(X, Y).support_.tolist() == [False, True, True]
    assert AMISelector(missing="omit").fit(X, Y).support_.tolist() == [False, True, False]


@pytest.mark.parametrize("fdr", [0.05, None])
def test_k_keeps_the_best_scores_and_ties_go_to_the_first(fdr):
    y = np.arange(40) % 2
    X = np.stack([0 * y, y * (np.arange(40) > 9), y, y * (np.arange(40) > 9)], axis=1)
    found = AMISelector(2, fdr).fit(X, y)
    np.testing.assert_array_equal(found.scores_, score_features(X, y))
    assert (found.support_.tolist(), found.order_.tolist()) == ([False, True, True, False], [2, 1])
    assert (found.pvalues_ is None) == (fdr is None)
    assert AMISelector(9, fdr).fit(X, y).support_.all() and AMISelector("all", fdr).fit(X, y).support_.all()


def test_the_discoveries_are_those_of_rank_features():
    y = Y % 2
    X = np.random.default_rng(0).standard_normal((120, 40)) + np.outer(y, np.linspace(-1, 1, 40))
    found, ranked = AMISelector(fdr=0.1).fit(X, y), rank_features(X, y, test="any")
    assert found.order_.tolist() == ranked.feature[ranked.q_value <= 0.1].tolist() != []
    figures = np.c_[found.pvalues_, found.qvalues_, found.directions_][ranked.feature]
    np.testing.assert_array_equal(figures, ranked[["p_value", "q_value", "direction"]])


@pytest.mark.parametrize(
    ("options", "name"),
    [
        *(({"k": k}, "k") for k in (0, 1.5, True, "some")),
        *(({"fdr": fdr}, "fdr") for fdr in (0, 1.5, None)),
        ({"test": None}, "test"),
        ({"method": "best"}, "method"),
        ({"method": "cmim"}, "k"),
    ],
    ids=str,
)
def test_bad_parameters_are_named(options, name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        AMISelector(**options).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("settings", [{}, {"k": 2, "fdr": None, "max_bins": 3}])
def test_select_features_is_the_selector(settings):
    X, y = real_table(0, 300, 8)
    selector, found = AMISelector(**settings).fit(X, y), select_features(X, y, **settings)
    np.testing.assert_equal(found[:3], (selector.scores_, selector.pvalues_, selector.support_))
    assert 0 < found.support.sum() < 8
