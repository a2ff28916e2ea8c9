import gzip
import io
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuami
from gpuami.files import reading


@pytest.mark.parametrize("options", ["--class-weight no=2", "--algorithm forest --trees 3"])
def test_chunks_give_the_estimators_answers(run, loans, monkeypatch, options):
    run(f"train loans.csv -o m {options}")
    new = loans[["noise", "home", "income"]].assign(key=[f"{i:04}" for i in range(300)])
    new.loc[5, "home"], new.loc[6, "income"] = "boat", np.nan
    monkeypatch.setattr(reading, "read_for_model", partial(reading.read_for_model, chunk_cells=400))
    monkeypatch.setattr("gpuami.jobs.predict.MOST_CELLS", 70)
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
