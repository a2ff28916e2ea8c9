import gzip
import io
import json
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpuami
from gpuami.files import reading


@pytest.mark.parametrize("options", ["--class-weight no=2", "--algorithm forest --trees 3"])
def test_chunks_give_the_estimators_answers(run, loans, monkeypatch, options):
    run(f"train loans.csv -o m {options}")
    new = loans[["noise", "home", "income"]].assign(key=[f"{i:04}" for i in range(300)])
    new.loc[5, "home"], new.loc[6, "income"] = "boat", np.nan
    monkeypatch.setattr(reading, "read_for_model", partial(reading.read_for_model, chunk_cells=400))
    monkeypatch.setattr("gpuami.cli.predict.MOST_CELLS", 70)
    text = run("predict m - --proba --id key", input=new.to_csv(index=False)).stdout
    found = pd.read_csv(io.StringIO(text), dtype={"key": str})
    model = gpuami.load("m")
    assert list(found) == ["key", "prediction", "proba_no", "proba_yes"]
    assert found.key.tolist() == new.key.tolist()
    assert found.prediction.tolist() == model.predict(new).tolist()
    np.testing.assert_allclose(found.iloc[:, 2:], model.predict_proba(new), rtol=1e-12)


def test_reasons_are_the_tests_that_each_row_passed(run, loans):
    run("train loans.csv -o m")
    found = pd.read_csv(io.StringIO(run("predict m loans.csv --explain").stdout))
    assert found.reason.tolist() == [" AND ".join(tests) for tests in gpuami.load("m").explain(loans)]


def test_text_stays_text(run):
    labels = ["007", "1.50", "-3", "+", "=1+1", "@SUM(A1)", "-x", "a,b", "é"]
    pd.DataFrame({"=id": labels, "x": range(9), "y": labels}).to_csv("odd.csv", index=False)
    run("train odd.csv --id =id --algorithm cart -o m")
    cells = ["007", "1.50", "-3", "+", "'=1+1", "'@SUM(A1)", "'-x", '"a,b"', "é"]
    lines = run("predict m odd.csv --id =id").stdout.splitlines()
    assert lines == ["'=id,prediction", *(f"{cell},{cell}" for cell in cells)]
    assert "\n'=id," in run("rank odd.csv --format csv").stdout


def test_a_gz_name_is_compressed(run):
    run("train loans.csv -o m")
    run("predict m loans.csv -o out.csv.gz")
    assert gzip.decompress(Path("out.csv.gz").read_bytes()).decode() == run("predict m loans.csv").stdout


def test_a_bad_row_in_a_late_chunk_leaves_the_old_output(run, refusal, monkeypatch):
    run("train loans.csv -o m")
    monkeypatch.setattr(reading, "read_for_model", partial(reading.read_for_model, chunk_cells=400))
    Path("bad.csv").write_text(Path("loans.csv").read_text() + "much,own,1,no\n")
    Path("out.csv").write_text("old")
    assert "'much'" in refusal("predict m bad.csv -o out.csv")
    assert Path("out.csv").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["bad.csv", "loans.csv", "m", "out.csv"]


@pytest.fixture
def plans(run):
    """The model `m`, which tests `plan` alone, and `drifted.csv`, in which a third of the plans are new."""
    Path("plans.csv").write_text("plan,k,y\n" + "monthly,1,leave\nyearly,2,stay\nyearly,1,stay\n" * 100)
    Path("drifted.csv").write_text(Path("plans.csv").read_text().replace("monthly", "by month"))
    run("train plans.csv -o m")


@pytest.mark.parametrize("line", ["predict m drifted.csv", "evaluate drifted.csv --model m"])
def test_drift_is_refused_unless_allowed(plans, run, refusal, line):
    error = refusal(line)
    assert "'plan' has values that training never saw in 33% of 300 rows" in error
    refusal(f"{line} -o out")
    assert not Path("out").exists()
    assert (
        "100 of 300 rows stopped before a leaf, at 'plan' (100 unseen)" in run(f"{line} --allow-drift").stderr
    )


def test_drift_is_judged_on_the_whole_file(plans, run, refusal, monkeypatch):
    monkeypatch.setattr(reading, "read_for_model", partial(reading.read_for_model, chunk_cells=100))
    Path("burst.csv").write_text("plan,k\n" + "new,1\n" * 40 + "yearly,1\n" * 960)
    assert "40 of 1,000 rows stopped" in run("predict m burst.csv").stderr
    Path("thin.csv").write_text("plan,k\n" + ("new,1\n" + "yearly,1\n" * 9) * 100)
    assert "in 10% of" in refusal("predict m thin.csv -o out.csv")


def test_a_handful_of_stops_gets_a_note_and_a_reason(plans, run):
    result = run("predict m - --explain", input="plan,k\nnew,1\n,1\nyearly,1\n")
    assert "2 of 3 rows stopped before a leaf, at 'plan' (1 missing, 1 unseen)" in result.stderr
    reasons = [line.split(",")[1] for line in result.stdout.splitlines()[1:]]
    assert reasons == ["stopped: plan has an unseen value", "stopped: plan is missing", "plan = yearly"]


def test_a_format_1_model_gets_only_the_note(run):
    model = Path(__file__).parents[1] / "tree/saved/format1/ami.gpuami"
    names = gpuami.load(model).feature_names_in_
    result = run(
        f"predict {model} -", input=",".join([*names, "k"]) + "\n" + ("," * len(names) + "1\n") * 200
    )
    assert "200 of 200 rows stopped" in result.stderr and "Drift" not in result.stderr


def test_batch_results_count_the_stops(plans, run):
    Path("jobs.toml").write_text(
        "[[job]]\ncommand = 'predict'\nmodel = 'm'\ndata = 'drifted.csv'\n"
        "grid = { allow_drift = [false, true] }\noutput = '{allow_drift}.csv'"
    )
    result = run("batch jobs.toml", 1)
    refused, allowed = map(json.loads, result.stdout.splitlines())
    assert "'plan'" in refused["error"] and not Path("false.csv").exists()
    stopped = {"plan": {"missing": 0, "unseen": 100}}
    assert allowed["result"] == {"rows": 300, "stopped_rows": 100, "stopped": stopped, "drift": True}
    assert "stopped 100, drift" in result.stderr


@pytest.mark.parametrize("chunk_cells", [4, 1000])
@pytest.mark.parametrize(
    ("text", "n_rows"),
    [
        ("plan,k\nmonthly,1\n,\n,\nyearly,1\n,\n,\n,\n\n", 4),
        ("plan,k\n,\nmonthly,1\n", 2),
        ("plan;k\r\nmonthly;1\r\n ; \r\nyearly;1\r\n;\r\n", 3),
        ('plan\nmonthly\n""\nyearly\n', 3),
        ("plan\nmonthly\n\nyearly\n\n\n", 3),
    ],
)
def test_empty_rows_are_predicted_except_at_the_end(plans, run, monkeypatch, text, n_rows, chunk_cells):
    monkeypatch.setattr(reading, "read_for_model", partial(reading.read_for_model, chunk_cells=chunk_cells))
    result = run("predict m -", input=text)
    assert len(result.stdout.splitlines()) == 1 + n_rows and "cells are all empty" in result.stderr


@pytest.mark.parametrize(
    ("rows", "words"),
    [("monthly,2\nyearly,3\nyearly,4\nTotal,9\n", "totals"), ("name,kg\nmonthly,2\nyearly,3\n", "units")],
)
def test_rows_of_totals_and_units_are_refused(plans, refusal, rows, words):
    Path("new.csv").write_text("plan,k\n" + rows)
    assert words in refusal("predict m new.csv")


def read_back(path):
    """The rows of a file of predictions, as dicts."""
    if path.endswith("parquet"):
        return pq.read_table(path).to_pylist()
    return [json.loads(line, parse_float=Decimal) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize("output", ["out.jsonl", "out.parquet"])
def test_json_lines_and_parquet_alter_no_text(run, monkeypatch, output):
    labels = ["007", "1.50", "=1+1", "@SUM(A1)", "-x", 'a,"b"', "é\x1b[2J", "two\nlines"]
    pd.DataFrame({"=id": labels, "x": range(8), "y": labels}).to_csv("odd.csv", index=False)
    run("train odd.csv --id =id --algorithm cart -o m")
    monkeypatch.setattr("gpuami.cli.predict.MOST_CELLS", 24)
    run(f"predict m odd.csv --id =id --proba --explain -o {output}")
    rows = read_back(output)
    assert [row["=id"] for row in rows] == [row["prediction"] for row in rows] == labels
    assert all(row[f"proba_{label}"] == 1 for row, label in zip(rows, labels, strict=True))
    assert rows[0]["reason"].endswith("x <= 0.5")


@pytest.mark.parametrize("output", ["out.jsonl", "out.parquet"])
@pytest.mark.parametrize(("texts", "labels"), [(["-1", "+1"], [-1, 1]), (["FALSE", "TRUE"], [False, True])])
def test_plain_labels_keep_their_type_and_in_csv_their_spelling(run, output, texts, labels):
    Path("a.csv").write_text(f"x,y\n1,{texts[0]}\n2,{texts[1]}\n")
    run("train a.csv --algorithm cart -o m")
    run(f"predict m a.csv -o {output}")
    assert repr([row["prediction"] for row in read_back(output)]) == repr(labels)
    assert run("predict m a.csv").stdout.split() == ["prediction", *texts]


@pytest.mark.parametrize(
    ("ids", "kind"),
    [
        ([None, None, 2**60 + 1, -5], pa.int64()),
        ([2**64 - 1, None, 1, 3], pa.uint64()),
        ([Decimal("1.50"), None, Decimal("12345678901234567890.01"), Decimal("0.00")], pa.decimal128(30, 2)),
        (["007", None, "NA", "1e5"], pa.string()),
        ([" a ", "b", "", "c "], pa.string()),
    ],
)
def test_ids_come_back_exactly(plans, run, monkeypatch, ids, kind):
    pq.write_table(pa.table({"key": pa.array(ids, kind), "plan": ["yearly"] * 4}), "new.parquet")
    monkeypatch.setattr(reading, "read_for_model", partial(reading.read_for_model, chunk_cells=4))
    for output in ("out.jsonl", "out.parquet"):
        run(f"predict m new.parquet --id key -o {output}")
        assert [row["key"] for row in read_back(output)] == [str(k) if type(k) is Decimal else k for k in ids]
    lines = run("predict m new.parquet --id key").stdout.splitlines()[1:]
    assert lines == [f"{'' if key is None else key},stay" for key in ids]


def test_ids_in_text_keep_their_spelling(plans, run):
    ids = ["007", "1.50", "1e5", "NA", "TRUE", "12345678901234567890123", "2024-01-02"]
    lines = run("predict m - --id key", input="key,plan\n" + "".join(f"{key},yearly\n" for key in ids))
    assert lines.stdout.splitlines()[1:] == [f"{key},stay" for key in ids]


@pytest.mark.parametrize(
    "line",
    [
        "predict m odd.csv --id 1 --proba --explain",
        "predict m odd.csv --id 1 --format jsonl -o /dev/stdout",
        "rank odd.csv --format csv",
        "show m --format sql",
    ],
)
def test_no_escape_code_reaches_a_terminal(run, on_terminal, line):
    rows = "".join(f"\x1b]0;{i}\x07,\x9b{i % 2},\x1b[3{i % 2}m\n" for i in range(20))
    Path("odd.csv").write_text("i\x1b[1md,x\x1b[2J,y\n" + rows)
    run("train odd.csv --id 1 -o m")
    shown = on_terminal(line, "stdout")
    assert "[3" in shown or "[2J" in shown
    assert not set(shown) & set("\x1b\x9b\x07")


def test_parquet_never_reaches_a_terminal(plans, on_terminal):
    assert on_terminal("predict m plans.csv --format parquet", "stdout", code=1) == ""
