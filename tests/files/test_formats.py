import datetime as dt
import sys
from decimal import Decimal

import bed_reader
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from gpuami.data.intake import learn_table
from gpuami.files.options import ReadOptions
from gpuami.files.reading import read_for_model, read_training

X = np.array([[0, 1.5], [2, 0], [0, 0]])
FRAME = pd.DataFrame(
    {
        "n": [Decimal("1.1"), None, Decimal(3)],
        "code": ["007", "12", None],
        "day": [dt.date(1970, 1, 2), None, dt.date(1970, 1, 1)],
        "ok": [True, None, False],
        "class": [7, 8, 7],
    },
    index=[5, 3, 9],
)


def write_arrow(path, new=pa.ipc.new_file):
    table = pa.Table.from_pandas(FRAME)
    with new(str(path), table.schema) as writer:
        writer.write(table)


def write_bed(path):
    genotypes = np.array([[0, 2], [1, np.nan], [2, 0], [0, 0]])
    facts = {"iid": list("pqrs"), "sid": ["rs1", "rs2"], "pheno": ["1", "2", "-9", "0"]}
    bed_reader.to_bed(path, genotypes, properties=facts)


WRITERS = {
    "a.parquet": FRAME.to_parquet,
    "a.feather": write_arrow,
    "a.arrows": lambda path: write_arrow(path, pa.ipc.new_stream),
    "a.npy": lambda path: np.save(path, X),
    "a.npz": lambda path: np.savez(path, X=X, y=[1, 2, 1]),
    "a.xlsx": pd.DataFrame({"a": [1], "c": ["x"]}).to_excel,
    "a.bed": write_bed,
}


def written(files, name):
    WRITERS[name](files.folder / name)
    return files.folder / name


@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "a.arrows"])
def test_columnar_files_keep_their_types(files, name):
    path = written(files, name)
    data = files.train(path)
    assert (data.names, data.y.tolist(), data.ids.tolist()) == (list(FRAME)[:4], [7, 8, 7], [5, 3, 9])
    assert data.categorical.tolist() == [False, True, False, True]
    expected = [[1.1, 0, 86400, 1], [-9, 1, -9, -9], [3, -9, 0, 0]]
    assert files.apply(data, path) == files.apply(data, path, chunk_cells=1) == expected
    assert files.apply(data, "n,code,day,ok\n1.1,007,2 Jan 1970,true\n") == expected[:1]


def test_a_path_is_never_a_url(files, monkeypatch):
    monkeypatch.chdir(files.folder)
    (files.folder / "file:").mkdir()
    written(files, "a.parquet").rename(files.folder / "file:" / "a.parquet")
    assert read_training("file://a.parquet").y.tolist() == [7, 8, 7]


@pytest.mark.parametrize("name", WRITERS)
def test_cut_off_files(files, name):
    path = written(files, name)
    whole = path.read_bytes()
    for size in (2, len(whole) // 2, len(whole) - (1 if name == "a.bed" else 30)):
        assert "not a readable" in files.refusal(files.write(whole[:size], name))


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [
        ("a.parquet", "pyarrow", "pyarrow"),
        ("a.xlsx", "python_calamine", "python-calamine"),
    ],
)
def test_a_missing_library_is_named(files, monkeypatch, name, module, package):
    path = written(files, name)
    monkeypatch.setitem(sys.modules, module, None)
    assert files.refusal(path).endswith(f"pip install {package}")


def test_npy_stays_on_disk(files):
    np.save(files.folder / "X.npy", X)
    np.save(files.folder / "y.npy", np.array(["p", "q", "p"]))
    data = files.train(files.folder / "X.npy", labels=str(files.folder / "y.npy"))
    assert isinstance(data.X, np.memmap)
    assert data.y.tolist() == ["p", "q", "p"]
    assert files.apply(data, files.folder / "X.npy", chunk_cells=1) == X.tolist()
    assert files.train(files.folder / "X.npy", target=1).y.tolist() == [0, 2, 0]


def test_npz(files):
    assert files.rows(written(files, "a.npz")) == [[0, 1.5, 1], [2, 0, 2], [0, 0, 1]]
    sparse.save_npz(files.folder / "s.npz", sparse.csc_matrix(X))
    data = files.train(files.folder / "s.npz", target=1)
    assert (data.X.format, data.X.toarray().tolist(), data.y.tolist()) == (
        "csr",
        [[1.5], [0], [0]],
        [0, 2, 0],
    )


def test_pickles_are_refused(files):
    np.save(files.folder / "o.npy", X.astype(object))
    np.savez(files.folder / "o.npz", X=X, y=np.array([1, None, 2]))
    assert "objects" in files.refusal(files.folder / "o.npy")
    assert "Object arrays" in files.refusal(files.folder / "o.npz")


def test_plink_needs_its_other_files(files):
    path = written(files, "a.bed")
    path.with_suffix(".bim").unlink()
    assert "needs a.bim" in files.refusal(path)


def test_svmlight_columns_keep_their_indices(files):
    from_one = files.train("+1 1:0.5 3:2 # note\n-1 2:1\n")
    assert (from_one.X.format, from_one.names, from_one.y.tolist()) == ("csr", ["f1", "f2", "f3"], [1, -1])
    assert files.apply(from_one, "1 2:7\n1 1:1 9:9\n", chunk_cells=1) == [[0, 7, 0], [1, 0, 0]]
    assert files.apply(files.train("1 0:1 2:2\n0 1:1\n"), "1 2:7\n") == [[0, 0, 7]]


def test_svmlight_for_a_model_without_names(files):
    schema, path = learn_table(X)[0], files.write("1 1:7\n")
    with pytest.raises(ValueError, match="--index-base"):
        next(read_for_model(path, schema))
    assert next(read_for_model(path, schema, ReadOptions(index_base=0))).X.toarray().tolist() == [[0, 7]]


def test_bad_svmlight(files):
    assert "line 3" in files.refusal("1 1:1\n0 2:1\n1 1:")
    assert "limit of" in files.refusal("1 3000000000:1\n")
