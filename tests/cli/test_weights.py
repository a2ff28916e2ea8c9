import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import gpuami
from gpuami.cli import validation

ON = "--target repaid --device numpy"


@pytest.fixture
def counted(loans):
    """`loans` with weights `w` and frequencies `n` in counted.csv, and its rows repeated in repeated.csv."""
    rng = np.random.default_rng(1)
    frame = loans.assign(w=rng.lognormal(size=300).round(2), n=rng.integers(4, size=300))
    frame.to_csv("counted.csv", index=False)
    frame.loc[frame.index.repeat(frame.n)].drop(columns="n").to_csv("repeated.csv", index=False)
    return frame


@pytest.mark.parametrize("weight", ["--ignore w", "--weight w"])
@pytest.mark.parametrize(
    "command", ["train", "rank", "rank --fdr 0.5", "evaluate", "evaluate --groups income"]
)
def test_a_frequency_means_repeated_rows(run, counted, command, weight):
    name, _, options = command.partition(" ")
    found = run(f"{name} counted.csv --frequency n {weight} {options} {ON}")
    assert found.stdout == run(f"{name} repeated.csv {weight} {options} {ON}").stdout
    assert f"the rows stand for {counted.n.sum()}" in found.stderr


def test_weights_reach_the_model_the_scores_and_the_metrics(run, counted):
    X, y, weights = counted[["income", "home", "noise"]], counted.repaid, counted.w
    options = f"counted.csv --weight w --ignore n {ON}"
    model = gpuami.AMITreeClassifier(device="numpy").fit(X, y, weights)
    run(f"train {options} -o m")
    assert (gpuami.load("m").predict_proba(X) == model.predict_proba(X)).all()
    scores = {row["feature"]: row["score"] for row in json.loads(run(f"rank {options} --format json").stdout)}
    assert [scores[name] for name in X] == pytest.approx(gpuami.score_features(X, y, sample_weight=weights))

    plots = "--roc-plot a.svg --pr-plot b.svg --calibration-plot c.svg"
    report = json.loads(run(f"evaluate {options} --model m --json {plots}").stdout)
    hits, risks, named = y == "yes", model.predict_proba(X)[:, 1], model.predict(X) == "yes"
    for key, metric, given in [
        ("accuracy", metrics.accuracy_score, named),
        ("balanced_accuracy", metrics.balanced_accuracy_score, named),
        ("precision", metrics.precision_score, named),
        ("recall", metrics.recall_score, named),
        ("roc_auc", metrics.roc_auc_score, risks),
        ("average_precision", metrics.average_precision_score, risks),
        ("brier_score", metrics.brier_score_loss, risks),
        ("log_loss", metrics.log_loss, risks),
    ]:
        assert report[key] == pytest.approx(metric(hits, given, sample_weight=weights)), key
    assert report["weighted"] and np.sum(report["confusion"]) == 300
    assert f"ROC-AUC {report['roc_auc']:.4f}" in Path("a.svg").read_text()


def test_weights_in_other_formats_in_the_labels_file_and_in_a_batch(run, counted):
    expected = run(f"train counted.csv --weight w --frequency n {ON}").stdout
    counted.to_parquet("c.parquet")
    counted.to_csv("german.csv", index=False, sep=";", decimal=",")
    named = counted.assign(id=[f"p{i}" for i in range(300)])
    named[["id", "income", "home", "noise"]].to_csv("data.csv", index=False)
    named[["id", "repaid", "w", "n"]][::-1].to_csv("labels.csv", index=False)
    for source in ("c.parquet", "german.csv", "data.csv --labels labels.csv"):
        assert run(f"train {source} --weight w --frequency n --device numpy").stdout == expected
    Path("jobs.toml").write_text(
        '[defaults]\ndata = "counted.csv"\nweight = "w"\nfrequency = "n"\ndevice = "numpy"\n'
        '[[job]]\ncommand = "train"\noutput = "m"\n'
        '[[job]]\ncommand = "predict"\nmodel = "m"\noutput = "p.csv"\n'
    )
    run("batch jobs.toml")
    assert run("show m").stdout == expected and len(pd.read_csv("p.csv")) == 300


def test_arff_row_weights_are_sample_weights(run, refusal):
    head = "@relation r\n@attribute x numeric\n@attribute c {a,b}\n@data\n"
    Path("dense.arff").write_text(head + "1,a\n" * 3 + "1,b,{4.5}\n1,a,{0}\n")
    Path("sparse.arff").write_text(head + "{0 1}\n" * 3 + "{0 1, 1 b}, {4.5}\n")
    for name in ("dense.arff", "sparse.arff"):
        assert (
            run(f"train {name} -o m").stdout == "all rows -> b  (b: 60%; 1 of 4 rows, decided by weights)\n"
        )
        assert json.loads(run(f"evaluate {name} --model m --json").stdout)["accuracy"] == pytest.approx(0.6)
    assert run("predict m dense.arff").stdout.count("b\n") == 5
    assert "line 8 has a row weight" in refusal("pairs dense.arff")


@pytest.mark.parametrize(
    ("cell", "option", "message"),
    [
        ("", "--weight", "line 3: the value for --weight is nothing"),
        ("-1", "--weight", "line 3: the value for --weight is -1"),
        ("inf", "--weight", "is inf"),
        ("1.5", "--frequency", "fractions belong in --weight"),
        ("3000000000", "--frequency", "adds up to 3,000,000,000 rows"),
        ("0", "--frequency", "every row has a weight or a frequency of 0"),
        ("1", "--weight n --frequency", "given to both"),
    ],
)
def test_bad_amounts_are_refused(refusal, cell, option, message):
    Path("bad.csv").write_text(f"x,n,y\n1,0,a\n2,{cell},b\n")
    assert message in refusal(f"train bad.csv {option} n")


@pytest.mark.parametrize("groups", [None, np.arange(40) // 2])
def test_each_repeat_is_tested_once_and_never_in_its_own_training(monkeypatch, groups):
    monkeypatch.setattr(validation, "MOST_LISTED", 1000)
    frequencies, tested = np.arange(1, 41) ** 4, np.zeros(40)
    for held_out in validation.divide_rows(np.arange(40) % 2, frequencies, 4, 0, groups):
        assert held_out[-1] / frequencies[-1] in (
            [pytest.approx(0.25, abs=0.01)] if groups is None else [0, 1]
        )
        tested += held_out
    assert (tested == frequencies).all()
