"""Tables of every sort become the same numbers, in training and afterwards."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal
from types import SimpleNamespace

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuami.data.intake import learn_table
from gpuami.data.schema import Kind
from tests.tables import conform_table

nan = np.nan
COLUMNS = {
    "text": ["None", None, "", "NA"],
    "whole": [3, -1, None, 3],
    "real": [0.1, None, np.inf, 2.0],
    "flag": [True, False, None, True],
    "day": [dt.date(1970, 1, 2), None, dt.date(1969, 12, 31), dt.date(1970, 1, 1)],
    "moment": [None, *(dt.datetime(1970, 1, 1, 0, 0, s, 250_000, dt.UTC) for s in (1, 2, 3))],
    "wait": [dt.timedelta(seconds=-1.5), dt.timedelta(days=1), None, dt.timedelta(0)],
    "price": [Decimal("1.50"), None, Decimal("0.10"), Decimal("2.00")],
    "more": ["nan", "é", "Z", "nan"],
    "clock": [dt.time(0, 1), dt.time(1), None, dt.time(0)],
}
KINDS = [Kind.TEXT, 0, 0, Kind.BOOLEAN, Kind.DATE, Kind.DATE, 0, 0, Kind.TEXT, 0]
NUMBERS = np.array(
    [
        [2, 3, 0.1, 1, 86400, nan, -1.5, 1.5, 1, 60],
        [nan, -1, nan, 0, nan, 1.25, 86400, nan, 2, 3600],
        [0, nan, np.inf, nan, -86400, 2.25, nan, 0.1, 0, nan],
        [1, 3, 2, 1, 0, 3.25, 0, 2, 1, 0],
    ]
)
CONTAINERS = {
    "pandas": pd.DataFrame,
    "pandas objects": lambda data: pd.DataFrame(data, dtype=object),
    "pandas nullable": lambda data: pd.DataFrame({name: pd.array(cells) for name, cells in data.items()}),
    "pandas arrow": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "narwhals": lambda data: nw.from_native(pl.DataFrame(data)),
    "rows": lambda data: list(zip(*data.values(), strict=True)),
}
each_container = pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)


def column(*cells):
    return [[cell] for cell in cells]


@each_container
def test_every_kind_in_every_container(make):
    schema, matrix = learn_table(make(COLUMNS))
    assert_array_equal(matrix, NUMBERS)
    assert schema.kinds.tolist() == KINDS
    assert np.flatnonzero(schema.categorical).tolist() == [0, 3, 8]
    assert schema.vocabularies == {0: ["", "NA", "None"], 8: ["Z", "nan", "é"]}


@each_container
def test_one_row_conforms_like_the_batch(make):
    schema, _ = learn_table(pd.DataFrame(COLUMNS))
    assert_array_equal(conform_table(make(COLUMNS), schema), NUMBERS)
    for row in range(4):
        one = make({name: [cells[row]] for name, cells in COLUMNS.items()})
        assert_array_equal(conform_table(one, schema), NUMBERS[[row]])


@each_container
@pytest.mark.parametrize("batch_cells", [1, 150, 10**6])
def test_columns_read_together_keep_their_own_vocabularies(make, batch_cells, monkeypatch):
    monkeypatch.setattr("gpuami.data.columns.BATCH_CELLS", batch_cells)
    rng = np.random.default_rng(0)
    data = {f"c{j}": [f"w{v}" if v else None for v in rng.integers(0, 3 + j * j, 40)] for j in range(30)}
    schema, matrix = learn_table(make(data))
    for j, cells in enumerate(data.values()):
        vocabulary = sorted(set(cells) - {None})
        assert schema.vocabularies[j] == vocabulary
        assert_array_equal(matrix[:, j], [vocabulary.index(cell) if cell else nan for cell in cells])
    assert_array_equal(conform_table(make(data), schema), matrix)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "i4", "i8", "u4", "u8", "f4", "f8", "?"])
def test_numeric_arrays_and_frames_are_not_copied(dtype):
    base = np.arange(24).reshape(4, 6).astype(dtype)
    base.flags.writeable = False
    for X in base, base.T, base[::-2, ::2], pd.DataFrame(base, copy=False):
        schema, matrix = learn_table(X)
        assert np.shares_memory(matrix, base)
        assert np.shares_memory(conform_table(X, schema), base)
        assert matrix.dtype == ("u1" if dtype == "?" else dtype)
        assert_array_equal(matrix, X)
        assert schema.names is None
        assert (schema.categorical == (dtype == "?")).all()
        assert (schema.kinds == (Kind.BOOLEAN if dtype == "?" else Kind.NUMBER)).all()


@pytest.mark.parametrize(("given", "taken"), [("f2", "f4"), (">i4", "i4"), (">f8", "f8"), ("g", "f8")])
def test_other_numeric_dtypes_are_converted(given, taken):
    matrix = learn_table(np.array([[1, 2]], given))[1]
    assert (matrix.dtype, matrix.tolist()) == (taken, [[1, 2]])


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        ([0, 255.0], "u1"),
        ([-1, 127], "i1"),
        ([-1, 128], "i2"),
        ([0, 2**24 + 1], "i4"),
        ([0, 2**32 - 1], "u4"),
        ([0, 2**60 + 1], "i8"),
        ([0, 2**64 - 1], "u8"),
        ([0.5, np.inf], "f4"),
        ([1, np.inf], "f4"),
        ([0.5, 2**24 + 1], "f8"),
        ([1, 0.1], "f8"),
        ([1, 1e300], "f8"),
    ],
)
def test_the_narrowest_dtype_loses_nothing(cells, dtype):
    for X in column(*cells), pd.DataFrame({"a": np.array(cells, dtype), "b": True}):
        matrix = learn_table(X)[1]
        assert (matrix.dtype, matrix[:, 0].tolist()) == (dtype, cells)


def test_masked_string_and_structured_arrays():
    assert_array_equal(learn_table(np.ma.array([[1, 2]], mask=[[0, 1]]))[1], [[1, nan]])
    assert_array_equal(learn_table(np.ma.array(column("b", "a"), mask=[0, 1]))[1], column(0, nan))
    for dtype in "U", "S", "T":
        schema, matrix = learn_table(np.array(column("b", "10", "b"), dtype))
        assert (schema.vocabularies, matrix.tolist()) == ({0: ["10", "b"]}, column(1, 0, 1))
    records = np.array([(1.5, "y"), (2, "x")], [("a", "f8"), ("b", "U1")])
    schema, matrix = learn_table(records)
    assert (schema.names, matrix.tolist()) == (["a", "b"], [[1.5, 1], [2, 0]])
    assert_array_equal(conform_table(records[["b", "a"]], schema), matrix)


def test_mixed_objects_go_by_their_spelling():
    cells = column(1, "1", 1.0, True, "a", nan, pd.NA, pd.NaT, np.datetime64("NaT"))
    schema, matrix = learn_table(cells)
    assert schema.vocabularies == {0: ["1", "1.0", "True", "a"]}
    assert_array_equal(matrix, column(0, 0, 1, 2, 3, nan, nan, nan, nan))
    assert_array_equal([conform_table([row], schema)[0] for row in cells], matrix)


def test_a_moment_is_one_number_in_every_unit_and_zone():
    moment = pd.Timestamp("2024-05-06 07:08:09.123")
    series = pd.Series([moment])
    forms = [series.dt.as_unit(unit).to_frame() for unit in ("ms", "us", "ns")]
    forms += [series.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").to_frame()]
    forms += [pl.from_pandas(forms[-1].rename(columns=str)), [[moment]], [[moment.to_pydatetime()]]]
    assert {learn_table(X)[1].item() for X in forms} == {1714979289.123}
    assert conform_table([["2024-05-06T07:08:09.123"]], learn_table(forms[0])[0]).item() == 1714979289.123


def test_categories_go_by_value():
    frame = pd.DataFrame(
        {
            "a": pd.Categorical(["y", "x", None], ["unused", "y", "x"]),
            "b": pd.Categorical([30, None, 10], [30, 20, 10]),
            "c": pd.Categorical(["x", "z", "z"]),
        }
    )
    polars = pl.DataFrame(
        {
            "a": pl.Series(["y", "x", None], dtype=pl.Enum(["unused", "y", "x"])),
            "b": [30, None, 10],
            "c": pl.Series(["x", "z", "z"], dtype=pl.Categorical),
        }
    )
    for X, named in (frame, []), (pa.table(frame), []), (polars, ["b"]), (pa.table(polars), ["b"]):
        schema, matrix = learn_table(X, named)
        assert schema.vocabularies == {0: ["x", "y"], 2: ["x", "z"]}
        assert schema.categorical.all() and schema.kinds[1] == Kind.NUMBER
        assert_array_equal(matrix, [[1, 30, 0], [0, nan, 1], [nan, 10, 1]])
    assert learn_table(pd.DataFrame({"a": pd.cut([1, 7], [0, 5, 9])}))[0].vocabularies == {
        0: ["(0, 5]", "(5, 9]"]
    }
    assert learn_table(pd.DataFrame({"a": pd.Categorical([4], ["unused", 4])}))[1].item() == 4


@pytest.mark.parametrize(
    "make", [np.array, list, pd.DataFrame, lambda rows: pd.DataFrame(rows, dtype="Int64")]
)
def test_large_identifiers_stay_distinct(make):
    X = make([[2**53 + 1, 7], [2**53, 9]])
    schema, matrix = learn_table(X, "all")
    assert schema.vocabularies == {0: [str(2**53), str(2**53 + 1)]}
    assert matrix.tolist() == conform_table(X, schema).tolist() == [[1, 7], [0, 9]]


@pytest.mark.parametrize(
    "choice", [["b"], [1], np.array([1]), [False, True, False], ("b", 2), pd.Index(["b"])]
)
def test_categorical_features_add_to_the_automatic_ones(choice):
    schema, matrix = learn_table(pd.DataFrame({"a": [1], "b": [20], "c": ["x"]}), choice)
    assert (schema.categorical.tolist(), matrix.tolist()) == ([False, True, True], [[1, 20, 0]])


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("a", "must be"),
        (3, "must be"),
        ([0.5], "must be"),
        (["z"], "'z'"),
        ([2], "0 to 1"),
        ([True], "mask"),
    ],
)
def test_bad_categorical_features(choice, message):
    with pytest.raises(ValueError, match=message):
        learn_table(pd.DataFrame({"a": [1], "b": [2]}), choice)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_are_matched_by_name(make):
    schema, _ = learn_table(make({"a": [1], "b": [2]}))
    assert conform_table(make({"b": [4], "extra": [{"k": 1}], "a": [3]}), schema).tolist() == [[3, 4]]
    assert conform_table(make({"b": [], "a": []}), schema).shape == (0, 2)
    with pytest.raises(ValueError, match="no column 'a'"):
        conform_table(make({"b": [4]}), schema)
    with pytest.raises(ValueError, match="X has 1 features, but Tree is expecting 2 features as input"):
        conform_table([[4]], schema, "Tree")
    with pytest.raises(ValueError, match="0 sample"):
        conform_table(np.empty((0, 2)), schema)


def test_values_of_another_kind():
    schema, _ = learn_table(column("0", "01", "2.50", "x"))
    assert_array_equal(conform_table(np.array(column(1.0, 2.5, 3, nan)), schema), column(1, 2, -1, nan))
    assert conform_table(column(1, 1.0, False, "1.0", "new"), schema).tolist() == column(1, 1, 0, 1, -1)
    with pytest.raises(ValueError, match="sparse"):
        conform_table(sparse.csr_array([[1]]), schema)
    schema, _ = learn_table(pd.DataFrame({"age": [1]}))
    with pytest.raises(ValueError, match=r"'age'.*'old'"):
        conform_table(column(3, "old"), schema)
    with pytest.raises(ValueError, match=r"'age'.*2020-01-01"):
        conform_table(column(dt.date(2020, 1, 1)), schema)
    for dtype in "string", "category", "datetime64[s]", "boolean":
        assert np.isnan(conform_table(pd.DataFrame({"age": pd.Series([None], dtype=dtype)}), schema)).all()


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize("dtype", ["f4", "i8", "?"])
def test_sparse_formats(form, dtype):
    dense = np.array([[0, 2, 0], [1, 0, 3]], dtype)
    schema, matrix = learn_table(sparse.csr_matrix(dense).asformat(form))
    assert isinstance(matrix, sparse.csr_array) and matrix.nnz == 3 and matrix.dtype != bool
    assert_array_equal(matrix.toarray(), dense)
    assert schema.categorical.all() == (dtype == "?")


def test_untidy_sparse_input_is_tidied_in_a_copy():
    data, indices = [1.0, 2, 3, 0, 4, -4], [2, 0, 2, 1, 0, 0]
    X = sparse.csr_array((np.array(data), np.array(indices, np.int64), np.array([0, 3, 6], np.int64)), (2, 3))
    matrix = learn_table(X)[1]
    assert (matrix.data.tolist(), matrix.indices.tolist(), matrix.indptr.tolist()) == (
        [2, 4],
        [0, 2],
        [0, 2, 2],
    )
    assert (X.data.tolist(), X.indices.tolist()) == (data, indices)
    again = learn_table(matrix)[1]
    assert np.shares_memory(again.data, matrix.data) and np.shares_memory(again.indices, matrix.indices)


def test_sparse_frames():
    frame = pd.DataFrame(
        {"a": pd.arrays.SparseArray([0, 1.5], fill_value=0), "b": pd.arrays.SparseArray([True, False])}
    )
    schema, matrix = learn_table(frame)
    assert schema.kinds.tolist() == [Kind.NUMBER, Kind.BOOLEAN]
    assert matrix.toarray().tolist() == conform_table(frame[["b", "a"]], schema).toarray().tolist()
    assert matrix.toarray().tolist() == [[0, 1], [1.5, 0]]
    assert_array_equal(learn_table(pd.DataFrame({"a": pd.arrays.SparseArray([nan, 2])}))[1], column(nan, 2))


def test_device_arrays_are_left_alone(monkeypatch):
    class DeviceArray:
        shape, ndim, dtype = (3, 2), 2, np.dtype("i4")

    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=DeviceArray))
    X = DeviceArray()
    schema, matrix = learn_table(X, "all")
    assert matrix is X and conform_table(X, schema) is X


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.ones(3), ValueError, "Reshape your data"),
        (pd.Series([1]), ValueError, "Reshape your data"),
        (np.ones((2, 2, 2)), ValueError, "3D"),
        (np.ones((0, 3)), ValueError, r"0 sample\(s\)"),
        (
            np.ones((12, 0)),
            ValueError,
            r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required",
        ),
        ([[1, 2], [3]], ValueError, "row 1 has 1 values"),
        (np.array([[1j]]), ValueError, "Complex data not supported"),
        ([[1j]], ValueError, "Complex data not supported"),
        (sparse.csr_array([[1j]]), ValueError, "Complex data not supported"),
        ([[1, {"a": 1}]], TypeError, "'x1'.*argument must be .* string.* number"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "repeats 'a'"),
        (pl.LazyFrame({"a": [1]}), TypeError, "collect"),
        ("table.csv", TypeError, "not str"),
    ],
)
def test_refusals(X, error, message):
    with pytest.raises(error, match=message):
        learn_table(X)


def test_plain_input_imports_no_other_library():
    code = (
        "import sys; from gpuami.data import intake, labels;"
        "intake.learn_table([[1, 'a']]); labels.encode_target(['a'], 1);"
        "assert not {'pandas', 'scipy', 'narwhals', 'sklearn', 'cupy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
