"""Small files that stand for huge tables, read in a process whose memory is capped."""

import gzip
import json
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from gpuami.files.text import lines as text

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")

# With the libraries loaded, the process may take 300 MB more.
READ_EACH = """
import json, resource, sys
import psutil, pyarrow.parquet, python_calamine, sklearn.datasets
from gpuami.files.reading import read_training

cap = psutil.Process().memory_info().vms + (300 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
results = []
for path in sys.argv[1:]:
    try:
        results.append(read_training(path).summary)
    except ValueError as error:
        results.append(str(error))
print(json.dumps(results))
"""


def five_gigabytes(head, line):
    """Writes a gzip file. Its members are read as one text."""
    member = gzip.compress(line * ((1 << 20) // len(line)))
    return lambda path: path.write_bytes(gzip.compress(head) + member * 5000)


def stray_cell(place):
    def write(path):
        book = openpyxl.Workbook()
        for row in ["a", "y"], [1, "p"], [2, "q"]:
            book.active.append(row)
        book.active[place] = "stray"
        book.save(path)

    return write


def constant_columns(path):
    zeros = pa.chunked_array([np.zeros(1 << 20, np.int8)] * 12)
    parquet.write_table(pa.table({"a": zeros, "y": zeros}), path)


def claimed_array(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("X.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 9)}
        )


def sparse_matrix(shape):
    parts = {"data": np.ones(2), "row": [0, 1], "col": [0, 1], "y": [0, 1]}
    return lambda path: np.savez(path, format="coo", shape=shape, **parts)


CASES = {
    "rows.csv.gz": (five_gigabytes(b"a,y\n", b"1,p\n2,q\n"), "lines would take at least"),
    "blank.csv.gz": (five_gigabytes(b"a,y\n1,p\n", b"\n"), "lines would take at least"),
    "one-line.csv.gz": (five_gigabytes(b"", b"1,"), "memory"),
    "rows.arff.gz": (five_gigabytes(b"@relation r\n@attribute a real\n@data\n", b"1\n"), "lines would take"),
    "rows.svm.gz": (five_gigabytes(b"", b"1 1:1\n"), "lines would take at least"),
    "low.xlsx": (stray_cell("A1048576"), "row 1,048,576 is below"),
    "corner.xlsx": (stray_cell("XFD1048576"), "reaches to XFD1048576"),
    "constant.parquet": (constant_columns, "12,582,912 rows would take at least"),
    "claimed.npz": (claimed_array, "memory"),
    "tall.npz": (sparse_matrix((10**10, 2)), "10,000,000,000 rows would take at least"),
    "wide.npz": (sparse_matrix((2, 10**9)), "Read 2 rows"),
    "hashed.svm": (lambda path: path.write_text("1 1:1 2000000000:1\n0 2:1\n"), "Read 2 rows x 3 columns"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("limits") / name for name in CASES]
    for path in paths:
        CASES[path.name][0](path)
    done = subprocess.run([sys.executable, "-c", READ_EACH, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(zip(CASES, json.loads(done.stdout), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_an_answer_or_a_clear_refusal(results, name):
    assert CASES[name][1] in results[name]


def test_expansion_is_limited_however_much_memory_is_free(files, monkeypatch):
    monkeypatch.setattr(text, "EXPANSION_FROM", 1 << 20)
    assert "limit of 250 times its size" in files.refusal(gzip.compress(b"a,y\n" + b"1,p\n" * (1 << 20)))
