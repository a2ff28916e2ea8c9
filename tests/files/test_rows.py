from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from gpuami.files.options import ReadOptions
from gpuami.files.reading import read_for_model

TRAINING = "town,mass,length,class\nOslo,1,2,x\nRome,3,4,y\n"


@pytest.fixture(params=[1, 12, 1000])
def chunks(files, request):
    schema, _ = files.train(TRAINING).learn()

    def chunks(content, used=None, classes=None, **options):
        settings = {"target": "class", "used": used, "classes": classes, "chunk_cells": request.param}
        return list(read_for_model(files.write(content), schema, ReadOptions(**options), **settings))

    return chunks


def test_empty_rows_are_kept_inside_a_file_and_dropped_at_its_end(chunks):
    rows = ",,,,\na,Oslo,1,2,\n" + ",,,,\n" * 5 + "b,Rome,3,4,x\n,,NA,NA,\n" + ",,,,\n" * 7
    found = chunks("id,town,mass,length,class\n" + rows, id="id")
    assert np.concatenate([chunk.ids for chunk in found]).tolist() == [None, "a", *[None] * 5, "b", None]
    assert sum(chunk.X.shape[0] for chunk in found) == 9 and sum(chunk.n_empty for chunk in found) >= 6
    scored = chunks("id,town,mass,length,class\n" + rows, classes=["x", "y"], id="id")
    assert [sum(len(chunk.y) for chunk in scored), sum(chunk.n_empty for chunk in scored)] == [1, 0]


@pytest.mark.parametrize("used", [None, np.array([0])])
def test_a_row_of_totals(files, chunks, used):
    table = "town,mass,length,class\n" + "Oslo,1,2,x\nRome,,4,y\n" * 6
    for end in ("", ",,,\n"):
        with pytest.raises(ValueError, match="line 14 is a row of totals"):
            chunks(table + "Total,6,,\n" + end, used)
    assert sum(chunk.X.shape[0] for chunk in chunks(table + "Total,5,5,\n", used)) == 13
    assert sum(len(chunk.y) for chunk in chunks(table + "Total,6,36,\n", used, ["x", "y"])) == 12
    assert "row of totals" in files.refusal(table + "Oslo,1,1,\nTotal,7,37,12\n")


def test_a_row_of_units(files):
    schema, _ = files.train(TRAINING).learn()
    path = files.write("town,mass,length\n,kg,cm\nOslo,1,2\nRome,3,4\n")
    for used in (None, np.array([0])):
        with pytest.raises(ValueError, match="line 2 is a row of units, such as 'kg'"):
            list(read_for_model(path, schema, used=used))
    path = files.write("town,mass,length\nOslo,heavy,2\nRome,3,4\n")
    assert next(read_for_model(path, schema, used=np.array([0]))).X.shape[0] == 2


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (pa.array([2**62 + 1, None, -3]), [str(2**62 + 1), "None", "-3"]),
        (pa.array([2**64 - 1, 1, None], pa.uint64()), [str(2**64 - 1), "1", "None"]),
        (pa.array([2**62 + 1, None, 5]).dictionary_encode(), [str(2**62 + 1), "None", "5"]),
        (pa.array([Decimal(10**30 + 1), None, Decimal(7)]), [str(10**30 + 1), "None", "7"]),
        (pa.array([Decimal("1.10"), Decimal("1.11"), None]), ["1.10", "1.11", "None"]),
        (pa.array(["007", "1e3", None]), ["007", "1e3", "None"]),
    ],
)
def test_ids_of_typed_files_are_exact(files, chunks, ids, expected):
    table = pa.table({"id": ids, "town": ["Oslo"] * 3, "mass": [1] * 3, "length": [2] * 3})
    parquet.write_table(table, path := files.folder / "new.parquet")
    assert [str(value) for chunk in chunks(path, id="id") for value in chunk.ids.tolist()] == expected


def test_ids_in_text_are_exact(chunks):
    ids = ["007", "1.50", str(2**64 + 1), "1e3", "NA", "e\u0301"]
    found = chunks("id,town,mass,length\n" + "".join(f"{each},Oslo,1,2\n" for each in ids), id="id")
    assert np.concatenate([chunk.ids for chunk in found]).tolist() == ids


def test_a_remark_beside_the_table_is_not_taken_for_the_target(files):
    text = "x,y,\n1,p,ask Ann\n2,q,done\n" + "1,p,\n2,q,\n" * 10
    assert "column 3 has no name and is mostly empty" in files.refusal(text)
    assert set(files.train(text, target="y").y) == {"p", "q"}


def test_a_final_full_stop_makes_no_new_category(files):
    assert "--similar" in files.refusal("city,y\nOslo,p\nOslo.,q\n")
    trained = files.train("city,y\nOslo,p\nRome,q\n")
    assert files.apply(trained, "city\nRome.\n", similar="merge") == [[1]]
