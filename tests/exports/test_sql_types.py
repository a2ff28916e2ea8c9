"""The query gives what `predict` gives, whatever SQL type holds a column's values."""

from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest

from gpuami import AID3Classifier, AMITreeClassifier
from gpuami.api.predict import predict
from gpuami.data.schema import Kind, Notation
from gpuami.exports import to_onnx, to_sql
from tests.exports.databases import ERRORS
from tests.exports.handmade import DAY, model_of, points, threshold
from tests.exports.test_onnx import run as run_onnx

STOPS = -1


def on_literals(database, model, kind, literals):
    database.declare(kind, literals)
    return database.first_column(to_sql(model, dialect=database.dialect))


def in_python(model, values):
    return predict(model, pd.DataFrame({"x": values})).tolist()


def quoted(words):
    return [f"'{word}'" for word in words]


def position_model(values, kind=None):
    """Predicts the position of a value in `values`, which are words unless given a `kind`; or `STOPS`."""
    words = None if kind is not None else sorted(values)
    codes = [words.index(value) for value in values] if words else values
    leaves = [{0: 3, position + 1: 4} for position in range(len(values))]
    root = points(0, {code: position for position, code in enumerate(codes)}, leaves)
    return model_of(root, columns={"x": words or kind}, classes=[STOPS, *range(len(values))])


def split_at(cut, kind=Kind.NUMBER):
    """Predicts 0 up to `cut`, 1 above it, and `STOPS` for a missing value."""
    return model_of(threshold(0, cut, {0: 3, 1: 4}, {0: 3, 2: 4}), columns={"x": kind}, classes=[STOPS, 0, 1])


@pytest.mark.parametrize(
    ("kind", "cut", "literals"),
    [
        ("REAL", 0.25 - 1e-12, ["0.125", "0.25"]),  # as a float32, the cut would be 0.25
        ("BIGINT", 16777216.5, ["16777216", "16777217"]),
        ("BIGINT", 2.0**53, [str(2**53 + 1), str(2**53 + 2)]),  # the first is 2^53 as a double
        ("NUMERIC(9, 2)", 0.1, ["0.10", "0.11"]),
        ("TEXT", 9.5, ["'9'", "'10'"]),
    ],
)
def test_any_type_of_number_is_compared_as_a_double(database, kind, cut, literals):
    assert on_literals(database, split_at(cut), kind, [*literals, "NULL"]) == [0, 1, STOPS]


@pytest.mark.parametrize("database", ["duckdb-default", "duckdb", "postgres"], indirect=True)
def test_nan_is_missing_and_infinity_is_not(database):
    for kind in ["REAL", "DOUBLE PRECISION"] + ["NUMERIC"] * (database.engine == "postgres"):
        for model in (split_at(0.5), split_at(7.1)):
            assert on_literals(database, model, kind, quoted(["-inf", "inf", "NaN"])) == [0, 1, STOPS]
        assert on_literals(database, split_at(0.5, Kind.BOOLEAN), kind, ["'NaN'"]) == [STOPS]


@pytest.mark.parametrize("estimator", [AMITreeClassifier, AID3Classifier])
@pytest.mark.parametrize("dtype", [bool, int, np.float32])
def test_flags_of_any_type(database, estimator, dtype):
    flags = np.repeat([0, 1], [30, 20])
    model = estimator(device="numpy").fit(pd.DataFrame({"x": flags.astype(dtype)}), flags).model_
    expected = in_python(model, [1, 0, np.nan])
    assert expected[:2] == [1, 0]
    assert on_literals(database, model, "BOOLEAN", ["TRUE", "FALSE", "NULL"]) == expected
    for kind in ("SMALLINT", "BIGINT", "REAL", "NUMERIC(3, 2)"):
        assert on_literals(database, model, kind, ["1", "0", "NULL"]) == expected
    if dtype is bool:
        assert on_literals(database, model, "TEXT", ["'TRUE'", "'False'", "NULL"]) == expected


@pytest.mark.parametrize("trained", [np.float32, np.float64])
def test_categories_match_in_either_precision(database, trained):
    values, unseen = np.array([0.1, 1 / 3, 0.7, 20000.1, 1e-7]), 0.5
    X, y = pd.DataFrame({"x": values.repeat(20).astype(trained)}), np.arange(5).repeat(20)
    model = AID3Classifier(device="numpy", categorical_features=["x"]).fit(X, y).model_
    for kind, dtype in (("REAL", np.float32), ("DOUBLE PRECISION", np.float64)):
        given = np.array([*values, unseen], dtype)
        expected = in_python(model, given)
        assert expected[:5] == [0, 1, 2, 3, 4]
        assert on_literals(database, model, kind, [f"{value:.17e}" for value in given.tolist()]) == expected


@pytest.mark.parametrize("database", ["duckdb-default", "duckdb", "postgres"], indirect=True)
@pytest.mark.parametrize("cut", [0.3, 0.7, 0.1 + 1e-10, 0.7 - 1e-10, -0.3, 123456790.0])
def test_values_beside_a_threshold_in_either_precision(database, cut):
    nearest = np.float32(cut)
    singles = np.array([np.nextafter(nearest, -np.inf), nearest, np.nextafter(nearest, np.inf)], np.float32)
    doubles = np.array([*singles, cut, np.nextafter(cut, np.inf)], np.float64)
    wide = split_at(cut)
    for model in (wide, replace(wide, schema=replace(wide.schema, float_bits=np.array([32], np.uint8)))):
        for kind, given in (("REAL", singles), ("DOUBLE PRECISION", doubles)):
            assert on_literals(database, model, kind, quoted(given.tolist())) == in_python(model, given)


def test_a_float32_is_no_other_whole_number(database):
    model = position_model([5.0, 123456789.0], Kind.NUMBER)  # 123456792 as a float32
    assert on_literals(database, model, "BIGINT", ["123456789", "123456792"]) == [1, STOPS]
    if database.engine != "sqlite":
        assert on_literals(database, model, "REAL", ["123456789"]) == [1]
        model = position_model([123456789.0, 123456790.0], Kind.NUMBER)
        assert on_literals(database, model, "BIGINT", ["123456789", "123456790"]) == [0, 1]
        with pytest.raises(ERRORS, match="x holds a float32 that could be either"):
            on_literals(database, model, "REAL", ["123456789"])


def test_text_is_exact_under_a_collation_that_ignores_case(database):
    kind = "TEXT COLLATE NOCASE"
    if database.engine == "postgres":
        database.execute(
            "CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
        )
    for words in (["gold", "Gold", "7"], ["gold", "Gold", "7", "gold "]):
        given = [*words, "GOLD", "7.0"]
        assert on_literals(database, position_model(words), kind, quoted(given))[:-2] == [*range(len(words))]
        assert on_literals(database, position_model(words), kind, quoted(given))[-2:] == [STOPS, 2]
    assert database.first_column("SELECT COUNT(*) FROM t WHERE x = 'gold'") == [3]  # it does ignore case


@pytest.mark.parametrize("words", [["NY", "Ohio"], ["NY    ", "Ohio  "], ["NY    ", "Ohio", "NY"]])
def test_padded_text(database, words):
    model = position_model(words)
    given = ["NY    ", "Ohio  ", "Utah  "]
    assert on_literals(database, model, "CHAR(6)", [*quoted(given), "NULL"]) == [0, 1, STOPS, STOPS]
    assert in_python(model, given) == [0, 1, STOPS]


@pytest.mark.parametrize("database", ["duckdb-default", "duckdb", "postgres"], indirect=True)
def test_an_enum_need_not_hold_every_category(database):
    database.execute("CREATE TYPE plan AS ENUM ('trial', 'gold', 'Gold')")
    model = position_model(["gold", "basic", "trial"])
    assert on_literals(database, model, "plan", quoted(["trial", "gold", "Gold"])) == [2, 0, STOPS]


CATEGORIES = [
    "01234",
    "TRUE",
    "2.50",
    "-0.0",
    "1_2",
    "12",
    "caf\u00e9",
    "2024-05-06",
    str(2**62 + 1),
    "1e-05",
]


def test_other_spellings_of_a_category(database):
    positions = {
        **{word: position for position, word in enumerate(CATEGORIES)},
        **{"1234": 0, "+1234.00": 0, " 1234 ": 0, "True": 1, "1": 1, "1.0": 1, "2.5": 2, "false": 3, "0": 3},
        **{"cafe\u0301": 6, "2024-05-06T00:00:00": 7, f"{2**62 + 1}.0": 8, "0.00001": 9},
        **dict.fromkeys(
            ["", ".", "-", "12-34", "1.2.3", "CAF\u00c9", "2024-05-06 00:00:01", str(2**62)], STOPS
        ),
    }
    if database.dialect:
        positions |= {"1.234E3": 0, "\t12\r\n": 5, "1_2\xa0": 4}
    model, expected = position_model(CATEGORIES), list(positions.values())
    assert in_python(model, list(positions)) == expected
    assert on_literals(database, model, "TEXT", quoted(positions)) == expected


@pytest.mark.parametrize(
    ("kind", "literals", "expected"),
    [
        ("BIGINT", ["1234", "1", "0", str(2**62 + 1), str(2**62)], [0, 1, 3, 8, STOPS]),
        ("NUMERIC(9, 3)", ["1234", "2.5", "0", "2.51"], [0, 2, 3, STOPS]),
        ("REAL", ["1234", "2.5", "1"], [0, 2, 1]),
        ("BOOLEAN", ["TRUE", "FALSE"], [1, 3]),
        ("DATE", ["'2024-05-06'", "'2024-05-07'"], [7, STOPS]),
        ("TIMESTAMP", ["'2024-05-06 00:00:00'"], [7]),
    ],
)
def test_categories_that_the_table_holds_in_another_type(database, kind, literals, expected):
    assert on_literals(database, position_model(CATEGORIES), kind, literals) == expected


def test_odd_and_ambiguous_spellings_are_unseen_everywhere(database):
    words = ["007", "7", "0.2", "0.200", "1", "TRUE", "Shop", "a", "a ", "2024-05-06"]
    positions = {word: position for position, word in enumerate(words)} | {"2024-05-06 00:00:00": 9}
    positions |= dict.fromkeys(["7.0", "07", ".200", "true", "1.0", "shop", "Shop.", " a"], STOPS)
    model, expected = position_model(words), list(positions.values())
    assert in_python(model, list(positions)) == expected
    assert on_literals(database, model, "TEXT", quoted(positions)) == expected
    assert run_onnx(to_onnx(model), {"x": list(positions)})[0] == expected
    assert on_literals(database, model, "TEXT", ["'007 '"]) == in_python(model, ["007 "]) == [0]


def test_a_model_of_format_1_matches_text_only_as_it_was_spelled(database):
    model = position_model(["7", "a"])
    model, given = (
        replace(model, schema=replace(model.schema, matches_meanings=False)),
        ["7", "7.0", "a", " a"],
    )
    assert on_literals(database, model, "TEXT", quoted(given)) == in_python(model, given) == [0, -1, 1, -1]


def split_in_2020(seconds):
    return split_at(18262 * DAY + seconds, Kind.DATE)


def test_dates_of_any_type_and_spelling(database):
    days = [*quoted(["2019-12-31", "2020-01-01", "2020-01-02"]), "NULL"]
    assert on_literals(database, split_in_2020(DAY / 2), "DATE", days) == [0, 0, 1, STOPS]
    assert on_literals(database, split_in_2020(-1e-6), "DATE", days) == [0, 1, 1, STOPS]
    times = quoted(f"2020-01-01 00:00:{seconds}" for seconds in ("00", "00.5", "00.500001"))
    assert on_literals(database, split_in_2020(0.5), "TIMESTAMP", times) == [0, 0, 1]


def test_times_with_a_zone(database):
    if (database.engine, database.dialect) == ("duckdb", None) and duckdb.__version__.startswith("1."):
        pytest.skip("DuckDB 1 needs its own dialect for TIMESTAMPTZ")
    times = ["00:00:00Z", "02:00:00.5+02:00", "05:00:00+05:45", "00:00:00.51Z", "00:00:00-01:00"]
    times = quoted(f"2020-01-01T{time}" for time in times)
    assert on_literals(database, split_in_2020(0.5), "TIMESTAMPTZ", times) == [0, 0, 0, 1, 1]
    if database.engine == "sqlite":
        times = quoted(["2019-12-31T23:59", "2020-01-01", "2020-01-01T00:00", "2020-01-01 02:00+02:00"])
        assert on_literals(database, split_in_2020(-1e-6), "TEXT", times) == [0, 1, 1, 1]
    last = quoted(["2019-12-31 23:59:59.999999+00:00", "2020-01-01 01:59:59.999999+02:00"])
    assert on_literals(database, split_in_2020(-0.5e-6), "TIMESTAMPTZ", last) == [0, 0]


@pytest.mark.parametrize(
    ("model", "kind", "literal"),
    [
        (split_at(-1.0), "TEXT", "''"),
        (split_at(5.0), "TEXT", "'1,234'"),
        (split_at(0.5, Kind.BOOLEAN), "TEXT", "'maybe'"),
        (split_at(0.5, Kind.BOOLEAN), "INTEGER", "-1"),
        (split_at(0.0, Kind.DATE), "BIGINT", "1700000000"),
        (split_at(0.0, Kind.DATE), "INTEGER", "45000"),
        (split_at(0.0, Kind.DATE), "TEXT", "'01/02/2003'"),
    ],
)
def test_a_value_that_cannot_be_matched_is_an_error(database, model, kind, literal):
    database.declare(kind, [literal])
    with pytest.raises(ERRORS):
        database.first_column(to_sql(model, dialect=database.dialect))


def test_percentages_must_be_fractions(database):
    model = split_at(0.3)
    schema = replace(model.schema, units={0: "%"}, notation=Notation(largest_shares={0: 0.6}))
    model = replace(model, schema=schema)
    assert on_literals(database, model, "NUMERIC(5, 2)", ["0.05", "0.45", "1.5"]) == [0, 1, 1]
    with pytest.raises(ERRORS, match=r"Column x holds .* give 5% as 0\.05"):
        on_literals(database, model, "NUMERIC(5, 2)", ["5", "45"])


def test_durations(database):
    waits = pd.DataFrame({"x": pd.to_timedelta(np.repeat([60, 7200], 20), "s")})
    model = AMITreeClassifier(device="numpy").fit(waits, np.repeat([0, 1], 20)).model_
    assert on_literals(database, model, "DOUBLE PRECISION", ["90.5", "7000"]) == [0, 1]
    if database.dialect in ("duckdb", "postgres"):
        assert on_literals(database, model, "INTERVAL", ["'90 seconds'", "'1 day'"]) == [0, 1]
        assert on_literals(database, model, "TIME", ["'00:01:30'", "'02:00:00'"]) == [0, 1]


def test_only_tested_columns_are_needed_and_names_may_be_numbers(database):
    y = np.repeat([0, 1], 20)
    estimator = AMITreeClassifier(device="numpy").fit(pd.DataFrame({2023: 1.0, 2024: y * 10.0}), y)
    database.fill({"2024": [0.0, 10.0]})
    query = estimator.to_sql(dialect=database.dialect, keep=[2024])
    assert database.execute(query).fetchall() == [(0.0, 0), (10.0, 1)]
