"""A column means at prediction what it meant in training."""

import datetime as dt
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import gpuami
from gpuami import AID3Classifier, AMIForestClassifier, AMISelector, AMITreeClassifier, CARTClassifier, load
from gpuami.data.matching import match_table
from gpuami.data.schema import Kind, Schema
from gpuami.rules.common import Branches
from gpuami.tree.routing import branches_for
from tests.exports.handmade import route

VALUES = np.array([[0, 7, 1], [1, 7, 0], [0, 7, 0], [1, 7, 1]] * 10)
Y = VALUES[:, 0]
NAMES = [
    [30, 10, 20],
    [0, 1, 2],
    [2, 1, 0],
    ["a", 1, 2.5],
    [("pay", np.int64(1)), ("pay", 2), ("age", 1)],
    pd.date_range("2024-01-01", periods=3),
]


def fitted(X, y=Y, kind=CARTClassifier, **settings):
    return kind(device="numpy", **settings).fit(X, y)


@pytest.mark.parametrize("names", NAMES, ids=str)
def test_names_of_any_type_place_the_columns(names, tmp_path):
    X = pd.DataFrame(VALUES, columns=pd.Index(names))
    fitted(X).save(tmp_path / "m")
    for model in fitted(X), load(tmp_path / "m"):
        assert not hasattr(model, "feature_names_in_")
        with warnings.catch_warnings(action="error"):
            for order in [0, 1, 2], [2, 1, 0], [1, 2, 0], [2, 0]:
                assert_array_equal(model.predict(X.iloc[:, order]), Y)
        with pytest.raises(ValueError, match=r"no column|expecting 3"):
            model.predict(X.iloc[:, 1:])


def test_names_that_pandas_takes_as_equal_are_equal():
    model = fitted(pd.DataFrame(VALUES, columns=[5, 6, 7]))
    assert_array_equal(model.predict(pd.DataFrame(VALUES[:, ::-1], columns=[7.0, 6.0, 5.0])), Y)
    with pytest.raises(ValueError, match="repeats '1'"):
        fitted(pd.DataFrame(VALUES, columns=[1, "1", 2]))


def test_numbers_that_name_nothing():
    stacked = pd.concat([pd.DataFrame(VALUES[:, :2]), pd.DataFrame(VALUES[:, 2:])], axis=1)
    assert_array_equal(fitted(stacked).predict(stacked), Y)
    with pytest.raises(ValueError, match="no column '0'"):
        fitted(pd.DataFrame(VALUES), VALUES[:, 2]).predict(pd.DataFrame(VALUES, columns=[1, 2, 3]))


def test_the_selector_refuses_names_in_another_order():
    for names in [30, 10, 20], [0, 1, 2]:
        X = pd.DataFrame(VALUES, columns=names)
        selector = fitted(X, kind=AMISelector, k=1, fdr=None)
        assert_array_equal(selector.transform(X), VALUES[:, :1])
        with pytest.raises(ValueError, match="same order"):
            selector.transform(X.iloc[:, ::-1])


@pytest.mark.parametrize("method", ["predict", "predict_proba", "apply", "explain"])
def test_names_on_one_side_only_give_a_warning(method):
    named, numbered = pd.DataFrame(VALUES, columns=list("abc")), pd.DataFrame(VALUES, columns=[1, 2, 3])
    for frame in named, numbered:
        for nameless in VALUES, VALUES.tolist(), pd.DataFrame(VALUES):
            with pytest.warns(UserWarning, match="X does not have valid feature names") as said:
                getattr(fitted(frame), method)(nameless)
            assert [warning.filename for warning in said] == [__file__]
        with pytest.warns(UserWarning, match="fitted without feature names"):
            getattr(fitted(VALUES), method)(frame)
    with warnings.catch_warnings(action="error"):
        getattr(fitted(pd.DataFrame(VALUES)), method)(VALUES)
        getattr(fitted(VALUES), method)(pd.DataFrame(VALUES))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("kind", [AMITreeClassifier, AMIForestClassifier])
def test_only_tested_columns_are_needed_or_read(make, kind):
    model = fitted(pd.DataFrame({"day": pd.Timestamp(0), "note": "x", "b": Y, "c": 1}), kind=kind)
    assert model.predict(make({"b": [1, 0]})).tolist() == [1, 0]
    assert model.predict(make({"c": ["no", "number"], "day": [[1], [2]], "b": [1, 0]})).tolist() == [1, 0]
    with pytest.raises(ValueError, match="no column 'b'"):
        model.predict(make({"c": [1]}))


def test_untested_columns_of_an_array_are_not_read():
    model = fitted([["x", y, 1] for y in Y])
    assert model.predict([[{}, 1, "text"], [None, 0, "text"]]).tolist() == [1, 0]
    assert model.predict(sparse.csr_array([[5, 1, 0], [0, 0, 3]])).tolist() == [1, 0]
    rows = np.zeros((4, 3))
    assert np.shares_memory(match_table(rows, model.model_.schema, "it", model.model_.columns).matrix, rows)
    with pytest.raises(TypeError, match="'x1' holds"):
        model.predict([[0, {}, 0]])


def test_a_model_of_one_leaf_needs_no_column():
    model = fitted(pd.DataFrame({"a": [1] * 5}), [0, 1, 1, 1, 1])
    assert model.predict(pd.DataFrame({"other": ["x", "y"]})).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("seen", "new"),
    [
        (["3.0", "40.0"], ["3", "4e1"]),
        (["3", "40"], [3.0, 40.0]),
        (["no", "true"], ["no", "TRUE"]),
        (["False", "True"], [0, 1]),
        (["0", "1"], [False, True]),
        ([False, True], ["0", "TRUE"]),
        (["00501", "00601"], ["501", "601"]),
        (["501", "601"], ["00501", "00601"]),
        (["café", "tea"], ["cafe\u0301", " tea "]),
        (["2024-01-01", "2024-01-02"], ["2024-01-01 00:00:00", "2024-01-02T00:00"]),
        ([str(1 / 3), str(2 / 3)], np.float32([1 / 3, 2 / 3])),
        (["9007199254740992", "9007199254740993"], ["9007199254740992.0", "09007199254740993"]),
    ],
    ids=str,
)
def test_another_spelling_is_the_same_value(seen, new):
    model = fitted(pd.DataFrame({"c": seen * 20}), kind=AID3Classifier)
    assert model.predict_proba(pd.DataFrame({"c": new})).tolist() == [[1, 0], [0, 1]]


def test_spellings_that_training_kept_apart_stay_apart():
    model = fitted(pd.DataFrame({"c": ["1.1", "1.10"] * 20}), kind=AID3Classifier)
    assert model.predict(pd.DataFrame({"c": ["1.1", "1.10"]})).tolist() == [0, 1]
    assert model.predict(pd.DataFrame({"c": ["1.1 ", " 1.10"]})).tolist() == [0, 1]
    for value in "1.100", 1.1:
        assert model.predict_proba(pd.DataFrame({"c": [value]})).tolist() == [[0.5, 0.5]]
    mixed = pd.DataFrame({"c": [7, "007"] * 20})
    assert_array_equal(fitted(mixed).predict(mixed), Y)


@pytest.mark.parametrize(("trained", "given"), [("f8", "f4"), ("f4", "f8"), ("f8", "f2"), ("f2", "f4")])
@pytest.mark.parametrize("kind", [CARTClassifier, AID3Classifier, AMIForestClassifier])
def test_a_decimal_takes_one_branch_in_every_precision(kind, trained, given):
    """Training has the even tenths, so the odd ones lie on thresholds."""
    tenths = np.arange(-30, 31) / 10
    X = np.tile(tenths[::2], 8)[:, None]
    model = fitted(X.astype(trained), np.tile(np.arange(31) % 3, 8), kind)
    for make in np.asarray, pd.DataFrame, *[sparse.csr_array] * (given != "f2"):
        with warnings.catch_warnings(action="ignore"):  # AID3 has no branch for the odd ones
            expected = model.predict_proba(tenths[:, None].astype(trained))
            assert_array_equal(model.predict_proba(make(tenths[:, None].astype(given))), expected)


def test_each_column_has_its_own_precision():
    X = pd.DataFrame({"a": [1 / 3, 1 / 3, 2 / 3, 2 / 3] * 10, "b": np.float32([0.1, 0.7] * 20), "c": "x"})
    y = np.arange(40) % 4
    model = fitted(X, y, AID3Classifier)
    assert_array_equal(model.predict(X.assign(a=X.a.astype("f4"), b=[0.1, 0.7] * 20)), y)
    assert_array_equal(model.predict(X.assign(a=X.a.astype("f4").astype("category"))), y)
    assert_array_equal(model.predict(X), y)


def test_categories_that_float32_confuses_are_refused():
    X = pd.DataFrame({"shop": [2**24, 2**24 + 1] * 20})
    with pytest.raises(ValueError, match=r"'shop' is float32.*16777217"):
        fitted(X, kind=AID3Classifier, categorical_features="all").predict(X.astype("f4"))


@pytest.mark.parametrize(
    "limit", [0.3, 10000001.5, 1.7e9 + 100, -2.5e-46, 3.5e38, 1 + 2**-24, 1 + 3 * 2**-24]
)
def test_moved_thresholds_agree_with_converting_each_value(limit):
    tree = fitted([[0], [1]], [0, 1]).model_.tree
    ends = np.array([-np.inf, np.nextafter(limit, np.inf)]), np.array([limit, np.inf])
    tree = replace(tree, branches=Branches(tree.branches.first, *ends, *tree.branches[3:]))
    doubles = Schema(np.array([Kind.NUMBER], np.uint8), np.array([False]))
    singles = replace(doubles, float_bits=np.array([32], np.uint8))
    for_singles = replace(tree, branches=branches_for(tree, doubles, singles.bits))
    for_doubles = replace(tree, branches=branches_for(tree, singles))
    with np.errstate(over="ignore"):
        nearest = np.float32(limit)
        near = [np.nextafter(nearest, np.float32(end)) for end in (-np.inf, nearest, np.inf)]
        for single in near:
            assert route(for_singles, [float(single)]) == route(tree, [float(str(single))])
            middle = (float(single) + float(nearest)) / 2
            for double in np.nextafter(middle, [-np.inf, middle, np.inf]).tolist():
                assert route(for_doubles, [double]) == route(tree, [float(np.float32(double))])


DAYS = pd.Series(pd.to_datetime(["2024-01-01", "2024-06-01"]))
SPANS = pd.Series(pd.to_timedelta([1, 30], "h"))
FORMS = {
    "dates": [DAYS, DAYS.astype("M8[s]"), DAYS.dt.date, DAYS.dt.tz_localize("UTC")],
    "durations": [SPANS, SPANS.astype("m8[s]"), pd.Series([dt.time(1), dt.timedelta(hours=30)])],
    "numbers": [pd.Series([1, 30]), pd.Series([1.0, 30.0]), pd.Series([1, 30], dtype=object)],
}


@pytest.mark.parametrize("trained", FORMS)
@pytest.mark.parametrize("given", FORMS)
def test_dates_durations_and_numbers_do_not_stand_for_each_other(trained, given):
    for first in FORMS[trained]:
        model = fitted(first.to_frame("t"), [0, 1])
        for second in FORMS[given]:
            if trained == given:
                assert model.predict(second.to_frame("t")).tolist() == [0, 1]
            else:
                with pytest.raises(ValueError, match=f"'t' held {trained} in training"):
                    model.predict(second.to_frame("t"))
    with warnings.catch_warnings(action="ignore"):
        assert len(model.predict(pd.DataFrame({"t": [np.nan]}))) == 1


def test_a_number_among_dates_is_refused():
    model = fitted(np.array(DAYS)[:, None], [0, 1])
    assert model.predict([["2024-01-01"], [dt.date(2024, 6, 1)]]).tolist() == [0, 1]
    for rows in [["2024-01-01"], [20240601]], np.array([[1.7e9]]), sparse.csr_array([[1.7e9]]):
        with pytest.raises(ValueError, match="'x0' held"):
            model.predict(rows)


def test_none_names_no_categorical_features(tmp_path):
    fitted(VALUES, categorical_features=None).save(tmp_path / "m")
    assert not load(tmp_path / "m").model_.schema.categorical.any()
    selector = fitted(VALUES, kind=AMISelector, k=1, categorical_features=None)
    assert_array_equal(selector.transform(VALUES), VALUES[:, :1])
    calls = [(gpuami.score_features, Y), (gpuami.rank_features, Y), (gpuami.interactions, Y)]
    for function, other in [*calls, (gpuami.pairwise_ami, VALUES)]:
        assert repr(function(VALUES, other, categorical_features=None)) == repr(function(VALUES, other))
