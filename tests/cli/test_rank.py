import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_mutual_info_score

import gpuami


def test_formats_agree_with_score_features(run, loans):
    X = loans.iloc[:, :3]
    scores = gpuami.score_features(X, loans.repaid, criterion="gain", max_bins=5)
    best = sorted(zip(X, scores.tolist(), strict=True), key=lambda pair: -pair[1])[:2]
    line = "rank loans.csv --criterion gain --max-bins 5 --top 2"
    assert json.loads(run(f"{line} --format json").stdout) == [{"feature": f, "score": s} for f, s in best]
    assert run(line).stdout.split() == ["feature", "score", *(t for f, s in best for t in (f, f"{s:.4f}"))]
    run(f"{line} -o out.csv --plot out.svg")
    assert Path("out.csv").read_text().splitlines() == ["feature,score", *(f"{f},{s}" for f, s in best)]
    assert ">home<" in Path("out.svg").read_text() and ">noise<" not in Path("out.svg").read_text()


def test_entropy_is_gain(run):
    assert run("rank loans.csv --criterion entropy").stdout == run("rank loans.csv --criterion gain").stdout


def test_selection_lists_the_true_columns(run):
    found = json.loads(run("rank loans.csv --fdr 0.01 --format json").stdout)
    assert {row["feature"] for row in found} == {"home", "income"}
    assert all(0 <= row["p_value"] <= 0.01 for row in found)
    header, row = map(str.split, run("rank loans.csv --select 1").stdout.splitlines())
    best = max(found, key=lambda row: row["score"])
    assert header == list(best) and row[:3:2] == [best["feature"], f"{best['p_value']:.2g}"]


def test_selecting_nothing_is_no_failure(run):
    result = run("rank loans.csv --ignore home,income --fdr 0.001 --format csv --plot none.svg")
    assert (
        result.stdout == "feature,score,p_value,q_value,direction,n,auc\n"
        and "Selected 0 of 1 column" in result.stderr
    )


def test_pairs_come_once_and_best_first(run, loans):
    found = json.loads(run("pairs loans.csv --categorical all --format json --plot map.svg").stdout)
    assert len({frozenset((pair["first"], pair["second"])) for pair in found}) == len(found) == 6
    expected = [
        adjusted_mutual_info_score(*(loans[p[side]].astype(str) for side in ("first", "second")))
        for p in found
    ]
    assert [pair["score"] for pair in found] == pytest.approx(sorted(expected, reverse=True))
    assert ">repaid<" in Path("map.svg").read_text()


def test_pairs_of_two_files(run, refusal, loans):
    loans[["repaid", "home"]].to_csv("other.csv", index=False)
    found = pd.read_csv(
        io.StringIO(run("pairs loans.csv other.csv --matrix --format csv").stdout), index_col=0
    )
    assert (list(found.index), list(found)) == (list(loans), ["repaid", "home"])
    np.testing.assert_allclose(found, gpuami.pairwise_ami(loans, loans[["repaid", "home"]]))
    loans[:200].to_csv("short.csv", index=False)
    assert "300 rows, but short.csv has 200" in refusal("pairs loans.csv short.csv")


def test_many_classes_lets_fractions_be_ranked_against(run, loans):
    loans.to_parquet("loans.parquet")
    lines = (f"rank loans.{kind} --target income --many-classes" for kind in ("csv", "parquet"))
    assert len({run(line).stdout for line in lines}) == 1


@pytest.mark.parametrize("ids", [[f"cell{i}" for i in range(300)], range(1000, 1300)])
def test_pairs_meets_the_rows_of_two_files_by_id(run, refusal, loans, ids):
    frame = loans[["home"]].assign(sample_id=ids)
    frame.to_csv("a.csv", index=False)
    frame[::-1].to_csv("b.csv", index=False)
    assert "give --id 'sample_id'" in refusal("pairs a.csv b.csv")
    assert run("pairs a.csv b.csv --id sample_id").stdout.split()[-1] == "1.0000"
    assert float(run("pairs a.csv b.csv --ignore sample_id").stdout.split()[-1]) < 0.1
    frame.replace({ids[7]: 5}).to_csv("b.csv", index=False)
    assert f"ids: '{ids[7]}' against '5'" in refusal("pairs a.csv b.csv --id sample_id")
