"""Words such as NULL, which programs write for no value."""

import io
import json
import sqlite3
from dataclasses import replace

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import gpuami
from gpuami.tree.file import load_model, save_model

JOBS = pd.DataFrame({"job": ["cook", "NA", None, "None", "Null"] * 30, "y": [0, 0, 1, 0, 0] * 30})


def predicted(run, line):
    return pd.read_csv(io.StringIO(run(f"predict {line}").stdout)).prediction.tolist()


@pytest.mark.parametrize("null", ["NULL", "null", "\\N", "(null)", "nan", "<NA>", "#N/A", "?", ""])
def test_a_null_among_words_is_missing_wherever_the_model_runs(run, null):
    JOBS.to_csv("a.csv", index=False, na_rep=null)
    notes = run("train a.csv -o m").stderr
    assert ("--not-missing" in notes) == (len(null) > 1)
    model, expected = gpuami.load("m"), JOBS.y.tolist()
    assert predicted(run, "m a.csv") == expected
    JOBS.to_csv("b.csv", index=False, na_rep="[NULL]")
    assert predicted(run, "m b.csv") == expected
    for rows in JOBS[["job"]], JOBS[["job"]].fillna(null):  # loaded rightly, or as text
        assert model.predict(rows).tolist() == expected
        for database in sqlite3.connect(":memory:"), duckdb.connect():
            database.execute("CREATE TABLE t (job TEXT)")
            database.executemany(
                "INSERT INTO t VALUES (?)", rows[:5].to_numpy(object, na_value=None).tolist()
            )
            assert [row[0] for row in database.execute(model.to_sql("t")).fetchall()] == expected[:5]
            database.close()
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert session.run(None, {"job": np.array([[null], ["cook"]], object)})[0].tolist() == [1, 0]


def test_the_model_remembers_a_word_that_was_given(run):
    JOBS.to_csv("a.csv", index=False, na_rep="unknown")
    run("train a.csv --missing unknown -o m")
    assert predicted(run, "m a.csv") == JOBS.y.tolist()


def test_a_null_may_be_a_category(run):
    frame = pd.DataFrame({"gene": ["present", "null", None] * 30, "y": [0, 1, 0] * 30})
    frame.to_csv("a.csv", index=False)
    run("train a.csv --not-missing null -o m")
    assert predicted(run, "m a.csv") == frame.y.tolist()


def test_a_model_from_before_nulls_were_read_takes_one_for_a_word(run):
    JOBS.to_csv("a.csv", index=False)
    run("train a.csv -o m")
    model = load_model("m")
    save_model(replace(model, schema=replace(model.schema, reads_nulls=False)), "old")
    JOBS[:5].to_csv("b.csv", index=False, na_rep="nan")
    assert predicted(run, "m b.csv") == predicted(run, "old b.csv --missing nan") == [0, 0, 1, 0, 0]
    assert predicted(run, "old b.csv") == [0, 0, 0, 0, 0]


def test_null_as_a_label(loans, run, refusal):
    def rows(line):
        return json.loads(run(f"evaluate {line} --json").stdout)["rows"]

    gaps = loans.index < 30
    for labels, null in (loans.repaid, "\\N"), (loans.noise, "NULL"), (loans.noise, "\\N"):
        loans.assign(repaid=labels.map(str).mask(gaps)).to_csv("a.csv", index=False, na_rep=null)
        assert rows("a.csv") == 270
    loans.assign(repaid=loans.repaid.mask(gaps)).to_csv("a.csv", index=False, na_rep="NULL")
    assert "give --missing NULL if that means no value, or --not-missing NULL" in refusal("train a.csv")
    for option, n_rows in ("--missing", 270), ("--not-missing", 300):
        run(f"train a.csv {option} NULL -o m")
        assert rows("a.csv --model m") == n_rows


def test_a_number_for_no_label_in_any_spelling(loans, run):
    labels = ((loans.repaid == "yes") * 1.0).mask(loans.index < 30, -999)
    loans.assign(repaid=labels).to_csv("a.csv", index=False), labels.to_csv("labels.csv", index=False)
    for files in "a.csv", "loans.csv --ignore repaid --labels labels.csv":
        notes = run(f"train {files} --missing -999 -o m").stderr
        assert "2 classes" in notes and "left out 30 with no label" in notes
        assert json.loads(run(f"evaluate {files} --missing -999 --model m --json").stdout)["rows"] == 270


def everywhere(model, rows):
    """What Python, SQLite, DuckDB and ONNX predict for a frame of one column."""
    [(name, column)] = rows.items()
    found = [model.predict(rows).tolist()]
    for database in sqlite3.connect(":memory:"), duckdb.connect():
        database.execute(f"CREATE TABLE t ({name} {'DOUBLE' if column.dtype.kind == 'f' else 'TEXT'})")
        database.executemany("INSERT INTO t VALUES (?)", rows.to_numpy(object).tolist())
        found.append([row[0] for row in database.execute(model.to_sql("t")).fetchall()])
        database.close()
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    return [*found, session.run(None, {name: rows.to_numpy()})[0].tolist()]


def test_a_null_that_training_never_saw_is_missing_everywhere(run):
    model = gpuami.AMITreeClassifier().fit(JOBS[["job"]], JOBS.y)
    rows = pd.DataFrame({"job": ["NULL", "\\N", "?", "#N/A", "cook", "nULL"]})
    model.save("m")
    rows.to_csv("b.csv", index=False)
    assert [predicted(run, "m b.csv"), *everywhere(model, rows)] == [[1, 1, 1, 1, 0, 0]] * 5


def test_a_null_that_was_a_rare_category_does_not_become_missing():
    jobs = pd.DataFrame({"job": [None, "cook", "cook"] * 50 + ["NULL"]})
    model = gpuami.AMITreeClassifier().fit(jobs, [1, 0, 0] * 50 + [0])
    assert everywhere(model, jobs[-2:]) == [[0, 0]] * 4


def test_the_model_remembers_a_number_that_was_given(run):
    frame = pd.DataFrame({"age": [-999.0, 20, 30, 60] * 30, "y": [1, 0, 0, 1] * 30})
    frame.astype(str).replace({"age": {"60.0": "lost"}}).to_csv("a.csv", index=False)
    run("train a.csv --missing -999 --missing lost -o m")
    rows = pd.DataFrame({"age": [-999.0, -998, 25]})
    rows.to_csv("b.csv", index=False), rows.to_parquet("b.parquet")
    found = [predicted(run, "m b.csv"), predicted(run, "m b.parquet"), *everywhere(gpuami.load("m"), rows)]
    assert found == [[1, 0, 0]] * 6
    assert predicted(run, "m a.csv") == frame.y.tolist()
