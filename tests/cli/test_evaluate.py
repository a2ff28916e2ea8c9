import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

import gpuami
from gpuami.cli.validation import Scorecard


def assert_report(report, y, shares, folds=(slice(None),)):
    predicted = np.array(["no", "yes"])[shares.argmax(axis=1)]
    assert report["rows"] == len(y)
    assert report["confusion"] == metrics.confusion_matrix(y, predicted).tolist()
    assert report["accuracy"] == pytest.approx(metrics.accuracy_score(y, predicted))
    areas = [metrics.roc_auc_score(y[rows], shares[rows, 1]) for rows in folds]
    assert report["roc_auc"] == pytest.approx(np.mean(areas))
    assert report["log_loss"] == pytest.approx(metrics.log_loss(y, shares))


def test_a_saved_model(run, loans):
    run("train loans.csv -o m")
    shares = gpuami.load("m").predict_proba(loans)
    report = json.loads(run("evaluate loans.csv --model m --json --positive no").stdout)
    assert_report(report, loans.repaid, shares)
    precision = metrics.average_precision_score(loans.repaid == "no", shares[:, 0])
    assert report["average_precision"] == pytest.approx(precision)
    lines = [line.split() for line in run("evaluate loans.csv --model m --plot c.svg").stdout.splitlines()]
    assert ["Accuracy", f"{report['accuracy']:.4f}"] in lines
    assert lines[-1] == ["yes", *map(str, report["confusion"][1])]
    assert f">{report['confusion'][1][1]}<" in Path("c.svg").read_text()


def test_cross_validation_is_scikit_learns(run, loans):
    loans.loc[0, "home"] = "boat"  # one fold never sees it
    loans.to_csv("loans.csv", index=False)
    run("evaluate loans.csv --cv 3 --seed 7 --max-depth 3 --class-weight yes=2 -o report.json")
    tree = gpuami.AMITreeClassifier(max_depth=3, class_weight={1: 2})
    folds = StratifiedKFold(3, shuffle=True, random_state=7)
    shares = cross_val_predict(tree, loans.iloc[:, :3], loans.repaid, cv=folds, method="predict_proba")
    tests = [test for _, test in folds.split(loans, loans.repaid)]
    assert_report(json.loads(Path("report.json").read_text()), loans.repaid, shares, tests)


def test_groups_stop_repeated_rows_from_leaking(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"who": range(60), "x": rng.random(60), "y": rng.choice(["a", "b"], 60)})
    pd.concat([frame] * 6).to_csv("twins.csv", index=False)
    line = "evaluate twins.csv --algorithm cart --cv 3 --json"
    assert json.loads(run(f"{line} --ignore who").stdout)["accuracy"] > 0.95
    assert json.loads(run(f"{line} --groups who").stdout)["accuracy"] < 0.7


def test_a_class_that_a_fold_never_trains_on(run):
    Path("rare.csv").write_text("x,y\n" + "1,b\n2,c\n" * 20 + "1,a\n")
    result = run("evaluate rare.csv --json")
    assert json.loads(result.stdout)["confusion"] == [[0, 1, 0], [0, 20, 0], [0, 0, 20]]
    assert "every fold: 'a'" in result.stderr


@pytest.mark.parametrize(
    ("classes", "texts"),
    [
        ([-7, 40], ["-7", "40"]),
        ([-1, 1], ["-1.0", "+1"]),
        ([False, True], ["FALSE", "true"]),
        ([0.0, 1.0], "01"),
    ],
)
def test_labels_from_python_match_text(run, classes, texts):
    gpuami.CARTClassifier().fit(pd.DataFrame({"x": [1, 2]}), classes).save("m")
    table = f"x,y\n1,{texts[0]}\n2,{texts[1]}\n2,{texts[0]}\n2,{texts[1]}\n"
    report = json.loads(run("evaluate - --model m --json", input=table).stdout)
    assert (report["accuracy"], report["confusion"]) == (0.75, [[1, 1], [0, 2]])


def test_labels_in_another_form_are_merged_on_request(run, refusal, loans):
    run("train loans.csv -o m")
    loans.assign(repaid=loans.repaid + ".").to_csv("all.csv", index=False)
    loans.replace({"repaid": {"yes": "Yes"}}).to_csv("some.csv", index=False)
    clean = run("evaluate loans.csv --model m --json").stdout
    for name in ("all.csv", "some.csv"):
        assert "give --similar merge" in refusal(f"evaluate {name} --model m")
        assert run(f"evaluate {name} --model m --json --similar merge").stdout == clean
    kept = json.loads(run("evaluate some.csv --model m --json --similar keep").stdout)
    assert kept["unknown_label_rows"] == (loans.repaid == "yes").sum()


def test_labels_that_the_model_lacks(run, refusal, loans):
    run("train loans.csv -o m")
    loans.assign(repaid=loans.repaid + ".").to_csv("dotted.csv", index=False)
    assert "('no.', 'yes.') match none of the model's ('no', 'yes')" in refusal(
        "evaluate dotted.csv --model m"
    )
    table = "income,home,noise,repaid\n80,own,1,yes\n80,own,1,maybe\n80,own,1,\n"
    result = run("evaluate - --model m --json", input=table)
    report = json.loads(result.stdout)
    assert [report[key] for key in ("rows", "accuracy", "unknown_label_rows", "unlabelled_rows")] == [
        2,
        0.5,
        1,
        1,
    ]
    assert report["labels"] == ["no", "yes", "maybe"] and "'maybe'" in result.stderr


def test_a_constant_ranks_no_better_or_worse_than_chance(run):
    wards = {"north": 2, "east": 8, "south": 14}
    rows = [f"{ward},0,{'yes' if i < sick else 'no'}\n" for ward, sick in wards.items() for i in range(20)]
    Path("wards.csv").write_text("ward,x,sick\n" + "".join(rows))
    report = json.loads(run("evaluate wards.csv --groups ward --cv 3 --json").stdout)
    assert (report["roc_auc"], report["average_precision"]) == pytest.approx((0.5, 24 / 60))
    assert "for yes, mean over the folds" in run("evaluate wards.csv --groups ward --cv 3").stdout


@pytest.mark.parametrize("options", ["", "--algorithm forest --trees 3", "--class-weight no=3"])
@pytest.mark.parametrize("positive", ["no", "yes"])
def test_a_threshold_decides_in_evaluate_and_predict_alike(run, loans, options, positive):
    run(f"train loans.csv -o m {options}")
    risks = gpuami.load("m").predict_proba(loans)[:, int(positive == "yes")]
    hits = loans.repaid == positive
    threshold = float(np.unique(risks)[1 if positive == "no" else -1])  # which some rows have exactly
    given = f"--threshold {threshold!r}" + " --positive no" * (positive == "no")
    flagged = np.array(run(f"predict m loans.csv {given}").stdout.split()[1:]) == positive
    assert (flagged == (risks >= threshold)).all() and (flagged != (risks > 0.5)).any()
    report = json.loads(run(f"evaluate loans.csv --model m --json {given}").stdout)
    expected = {
        "accuracy": np.mean(flagged == hits),
        "precision": metrics.precision_score(hits, flagged),
        "recall": metrics.recall_score(hits, flagged),
        "lift": hits[flagged].mean() / hits.mean(),
        "brier_score": metrics.brier_score_loss(hits, risks),
        "threshold": threshold,
    }
    assert {key: report[key] for key in expected} == pytest.approx(expected)
    assert np.sum(report["confusion"], axis=0)[int(positive == "yes")] == flagged.sum()


def test_among_many_classes_a_threshold_needs_one_named(run, refusal):
    for option in ("--threshold 0.1", "--roc-plot r.svg"):
        assert "among the 3; name it with --positive" in refusal(f"evaluate iris {option}")
    report = json.loads(run("evaluate iris --cv 3 --threshold 1 --positive virginica --json").stdout)
    assert report["confusion"] == [[50, 0, 0], [0, 50, 0], [0, 50, 0]]
    assert report["fold_accuracies"] == pytest.approx([2 / 3] * 3, abs=0.02)


def test_the_curves_are_drawn_with_the_reports_figures(run, refusal, loans):
    plots = "--roc-plot r.svg --pr-plot p.svg --calibration-plot c.png"
    report = json.loads(run(f"evaluate loans.csv --cv 3 --json {plots}").stdout)
    assert f"ROC-AUC {report['roc_auc']:.4f}, mean of 3 folds" in Path("r.svg").read_text()
    assert f"Average precision {report['average_precision']:.4f}" in Path("p.svg").read_text()
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")
    assert "the other output" in refusal("evaluate loans.csv --roc-plot r.svg --pr-plot r.svg")
    run("train loans.csv -o m")
    loans[loans.repaid == "no"].to_csv("no.csv", index=False)
    assert "both in the class and out of it" in refusal("evaluate no.csv --model m --roc-plot r.svg")


def test_the_points_of_each_curve():
    risks = np.repeat([0.01, 0.05, 0.8], [80, 16, 4])
    truth = 1 * np.isin(np.arange(100), [0, 80, 81, 97, 98, 99])
    trial = Scorecard(truth, truth, np.column_stack([1 - risks, risks]), np.ones(100), 1)
    [bins] = trial.curve("calibration", "yes").axes[0].collections
    np.testing.assert_allclose(bins.get_offsets(), [[0.01, 1 / 80], [0.05, 2 / 16], [0.8, 3 / 4]])
    roc, steps = (trial.curve(kind, "yes").axes[0].lines[0].get_xydata() for kind in ("roc", "pr"))
    np.testing.assert_allclose(roc, [[0, 0], [1 / 94, 3 / 6], [15 / 94, 5 / 6], [1, 1]])
    np.testing.assert_allclose(steps, [[1, 0.06], [5 / 6, 5 / 20], [3 / 6, 3 / 4], [0, 1]])


@pytest.mark.parametrize("method", ["marginal", "cmim"])
def test_columns_are_selected_within_each_fold(run, method):
    X, y = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 300))).add_prefix("g"), np.arange(60) % 2
    X["g7"] += 2 * y
    X.assign(y=np.array(["no", "yes"])[y]).to_csv("a.csv", index=False)
    line, folds = (
        f"evaluate a.csv --select 3 --method {method} --cv 3",
        StratifiedKFold(3, shuffle=True, random_state=0),
    )
    report = json.loads(run(f"{line} --json").stdout)
    selector = gpuami.AMISelector(3, None, method=method)
    shares = cross_val_predict(
        make_pipeline(selector, gpuami.AMITreeClassifier()), X, y, cv=folds, method="predict_proba"
    )
    assert_report(report, np.array(["no", "yes"])[y], shares, [test for _, test in folds.split(X, y)])
    chosen = [
        name
        for rows, _ in folds.split(X, y)
        for name in selector.fit(X.iloc[rows], y[rows]).get_feature_names_out()
    ]
    assert report["selected"] == Counter(chosen) and len(set(chosen)) > 3
    assert ["g7", "3"] in [line.split() for line in run(line).stdout.splitlines()]


def test_a_selection_needs_folds_and_a_size(refusal):
    assert "--select" in refusal("evaluate loans.csv --model m --select 2", 2)
    assert "give --select K" in refusal("evaluate loans.csv --method jmi", 2)
