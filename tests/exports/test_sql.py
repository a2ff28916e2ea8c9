import math
import sqlite3
from dataclasses import replace
from datetime import datetime, timedelta

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import sqlglot

from gpuami.data.schema import Kind
from gpuami.exports import DIALECTS, sql, to_sql
from gpuami.exports.dialects import sqlite_double
from tests.exports import handmade
from tests.exports.handmade import DAY, INF, above, model_of, points, predict, threshold


@pytest.fixture(params=["sqlite", "duckdb"])
def engine(request):
    return request.param


def connect(engine):
    if engine == "sqlite":
        return sqlite3.connect(":memory:")
    return duckdb.connect(config={"threads": 1}).execute("SET TimeZone = 'UTC'")


def run(engine, query, columns):
    """The query's first column, on a table `t` made from a dict of name to values."""
    database = connect(engine)
    if engine == "sqlite":
        names = ", ".join('"' + name.replace('"', '""') + '"' for name in columns)
        rows = [
            [str(v) if isinstance(v, datetime) else v for v in row]
            for row in zip(*columns.values(), strict=True)
        ]
        database.execute(f"CREATE TABLE t ({names})")
        database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(columns))})", rows)
    else:
        database.from_arrow(pa.table(columns)).create("t")
    result = [row[0] for row in database.execute(query).fetchall()]
    database.close()
    return result


def decode(schema, rows):
    """Coded rows as a database holds them. Missing numbers are NULL and NaN in turn."""

    def cell(column, row, value):
        kind = schema.kinds[column]
        if math.isnan(value):
            return value if kind == Kind.NUMBER and row % 2 else None
        if kind == Kind.TEXT:
            return [*schema.vocabularies[column], "unseen"][int(value)]
        if kind == Kind.DATE:
            return datetime(1970, 1, 1) + timedelta(seconds=value)
        return bool(value) if kind == Kind.BOOLEAN else value

    columns = enumerate(np.transpose(rows).tolist())
    return {schema.name(c): [cell(c, *pair) for pair in enumerate(values)] for c, values in columns}


def assert_agrees(engine, model, rows, dialect=None):
    assert run(engine, to_sql(model, dialect=dialect), decode(model.schema, rows)) == predict(model, rows)


def on_literals(engine, model, kind, literals):
    database = connect(engine)
    database.execute(f"CREATE TABLE t (x {kind})")
    database.execute(f"INSERT INTO t VALUES ({'), ('.join(literals)})")
    return [row[0] for row in database.execute(to_sql(model)).fetchall()]


@pytest.mark.parametrize("seed", range(18))
def test_random_trees_agree_on_every_row(engine, seed, monkeypatch):
    if seed % 3 == 0:
        monkeypatch.setattr(sql, "MAX_NESTING", 1)
    model = handmade.random_model(seed, depth=5)
    assert_agrees(engine, model, handmade.random_rows(seed, 400), engine if seed % 2 else None)


def test_every_literal_is_read_as_its_double(engine):
    rng = np.random.default_rng(0)
    values = [*rng.integers(1, 2047 << 52, 1500).view(float).tolist(), *handmade.HARD_NUMBERS[1:-1]]
    values += rng.normal(size=1500).round(6).tolist()
    query = f"VALUES ({'), ('.join(map(sqlite_double, values))})"
    assert [row[0] for row in connect(engine).execute(query).fetchall()] == values


@pytest.mark.parametrize(
    ("kind", "cut", "literals"),
    [
        ("FLOAT", 0.25 - 1e-12, ["0.125", "0.25"]),  # as a float, the cut would be 0.25
        ("BIGINT", 16777216.5, ["16777216", "16777217"]),
        ("BIGINT", 2.0**53, [str(2**53 + 1), str(2**53 + 2)]),  # the first is 2^53 as a double
        ("DECIMAL(9, 2)", 0.1, ["0.10", "0.11"]),
        ("TEXT", 9.5, ["'9'", "'10'"]),
    ],
)
def test_any_type_of_number_is_compared_as_a_double(engine, kind, cut, literals):
    assert on_literals(engine, model_of(threshold(0, cut, {0: 1}, {1: 1})), kind, literals) == [0, 1]


def test_dates_of_any_type_and_spelling(engine):
    def split_at(seconds):
        return model_of(threshold(0, 18262 * DAY + seconds, {0: 1}, {1: 1}), columns={"x": Kind.DATE})

    days = ["'2019-12-31'", "'2020-01-01'", "'2020-01-02'"]
    assert on_literals(engine, split_at(DAY / 2), "DATE", days) == [0, 0, 1]
    assert on_literals(engine, split_at(-1e-6), "DATE", days) == [0, 1, 1]
    times = ["00:00", "00:00:00Z", "00:00:00.500", "02:00:00.5+02:00", "00:00:00.51Z", "00:00:00-01:00"]
    kind = "TEXT" if engine == "sqlite" else "TIMESTAMPTZ"
    assert on_literals(engine, split_at(0.5), kind, [f"'2020-01-01T{t}'" for t in times]) == [0] * 4 + [1] * 2


def test_a_tree_3000_levels_deep(engine):
    n_columns = 1200  # more tests on a path than SQLite lets one expression hold
    rows = np.array([[value] * n_columns for value in (0, 1, 1500, 2998.5, 3000, np.nan)])
    assert_agrees(engine, handmade.chain(3000, n_columns), rows)


def test_thousands_of_leaves(engine):
    level = [{leaf % 3: 1} for leaf in range(2048)]
    for step in 2 ** np.arange(11):
        level = [threshold(0, (i + 1) * step - 0.5, *level[i : i + 2]) for i in range(0, len(level), 2)]
    rows = [[value] for value in (*range(0, 2048, 13), np.nan)]
    assert_agrees(engine, model_of(level[0], classes=[0, 1, 2]), rows)


@pytest.mark.parametrize("kind", [Kind.NUMBER, [f"v{i:04}" for i in range(2500)]])
def test_thousands_of_values_in_one_split(engine, kind):
    model = model_of(points(0, {v: v % 2 for v in range(2400)}, [{0: 9}, {1: 3}]), columns={"x": kind})
    assert_agrees(engine, model, [[0], [-0.0], [1], [2398], [2399], [2401], [np.nan]])


def test_more_intervals_to_one_child_than_sqlite_can_chain():
    root = handmade.Split(0, [(v, v + 0.5, v % 2) for v in range(2400)], [{0: 1}, {1: 3}])
    assert_agrees("sqlite", model_of(root), [[0], [0.75], [2398.5], [2399], [np.nan]])


def test_hundreds_of_splits_on_sets_of_values(engine):
    node = {0: 1}
    for start in range(0, 6000, 10):
        node = points(0, {v: int(v >= 10) for v in range(20)}, [{start % 3: 1}, node])
    assert_agrees(engine, model_of(node, classes=[0, 1, 2]), [[0], [11], [25], [np.nan]])


def test_text_stays_text(engine):
    values = sorted(["", " ", "NA", "O'Neil", "'); DROP TABLE t; --", "a\\", "a\nb", "{0}", "é😀", "A", "a"])
    name = handmade.ODD_NAME + "{0}\n'; --"
    root = points(0, {v: v for v in range(len(values))}, [{v: 2} for v in range(len(values))])
    model = model_of(root, columns={name: values}, classes=values)
    assert run(engine, to_sql(model), {name: values}) == values


@pytest.mark.parametrize("classes", [[-7, 40], [False, True], [0.1, above(0.1)], ["007", "1.50"]])
def test_labels_keep_their_values(engine, classes):
    assert_agrees(engine, model_of(threshold(0, 0, {0: 1}, {1: 1}), classes=classes), [[-INF], [INF]])


def test_a_single_leaf_gives_a_row_for_each_row(engine):
    model = model_of({1: 3}, classes=np.array(["2020-01-01", "2020-01-02"], "M8[ns]"))
    assert run(engine, to_sql(model), {"x": [1, None]}) == ["2020-01-02"] * 2


def test_an_absent_column_is_an_error(engine):
    with pytest.raises((sqlite3.OperationalError, duckdb.BinderException), match="x"):
        run(engine, to_sql(handmade.chain(2)), {"y": [1]})


def test_table_names_and_kept_columns(engine):
    database = connect(engine)
    database.execute('CREATE TABLE "my ""t" AS SELECT 7 AS id, 1 AS x0')
    for table in ('my "t', 'main.my "t', ["main", 'my "t']):
        result = database.execute(to_sql(handmade.chain(2), table, keep=["id"]))
        assert [column[0] for column in result.description] == ["id", "prediction"]
        assert result.fetchall() == [(7, 1)]


def test_what_sql_cannot_say_is_refused(engine):
    model = handmade.chain(2, 2)
    with pytest.raises(ValueError, match="dialect must be"):
        to_sql(model, dialect="cobol")
    for names, fault in ((["a", "A"], "only in case"), (["a\0", "b"], "NUL")):
        with pytest.raises(ValueError, match=fault):
            to_sql(replace(model, schema=replace(model.schema, names=names)), dialect=engine)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_parses_with_its_text_intact(dialect):
    query = sqlglot.parse_one(to_sql(handmade.every_form(), dialect=dialect), dialect)
    assert {column.name for column in query.find_all(sqlglot.exp.Column)} == set(handmade.COLUMNS)
    assert {"it's", "x,y"} <= {literal.this for literal in query.find_all(sqlglot.exp.Literal)}
