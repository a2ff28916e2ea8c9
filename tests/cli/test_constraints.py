"""`--increasing`, `--decreasing` and a forest's size."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import gpuami
from tests.cli.test_evaluate import assert_report

OPTIONS = "--no-prune --increasing Income,owns --decreasing noise"
DIRECTIONS = {"income": 1, "owns": 1, "noise": -1}


@pytest.fixture
def X(loans):
    loans.insert(0, "owns", loans.pop("home") == "own")
    loans.to_csv("loans.csv", index=False)
    return loans.drop(columns="repaid")


@pytest.fixture
def tree():
    return gpuami.AMITreeClassifier(prune=False, monotonic_cst=DIRECTIONS)


def test_training_is_pythons(run, loans, X, tree):
    expected = tree.fit(X, loans.repaid).to_text()
    assert run(f"train loans.csv {OPTIONS}").stdout.strip() == expected
    assert run("train loans.csv --no-prune").stdout.strip() != expected
    loans.to_csv("bare.csv", index=False, header=False)
    run("train bare.csv --no-header --no-prune --increasing 2,1 --decreasing 3 -o m")
    assert gpuami.load("m").to_text(feature_names=X.columns) == expected


def test_cross_validation_is_pythons(run, loans, X, tree):
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    shares = cross_val_predict(tree, X, loans.repaid, cv=folds, method="predict_proba")
    report = json.loads(run(f"evaluate loans.csv --cv 3 --json {OPTIONS}").stdout)
    assert_report(report, loans.repaid, shares, [test for _, test in folds.split(X, loans.repaid)])


def test_a_selected_column_keeps_its_direction(run, X):
    def area(option):
        line = f"evaluate loans.csv --ignore owns --select 1 --json --increasing noise {option} income"
        return json.loads(run(line).stdout)["roc_auc"]

    assert area("--increasing") > 0.6 and area("--decreasing") == 0.5


def test_in_a_batch(run, X):
    Path("j.toml").write_text(
        'defaults = {data = "loans.csv", algorithm = "forest", trees = 5, increasing = ["income", "owns"]}\n'
        'job = [{ command = "train", decreasing = "noise", min_samples_split = "auto", output = "m" },\n'
        '  { command = "evaluate", model = "m" }]'
    )
    run("batch j.toml")
    forest = gpuami.load("m")
    assert np.array_equal(forest.monotonic_cst, [1, 1, -1]) and forest.min_samples_split == "auto"


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("train loans.csv --increasing home", 1, "--decreasing constrains 'home', whose categories"),
        ("evaluate loans.csv --categorical noise --increasing noise", 1, "constrains 'noise'"),
        ("train loans.csv --decreasing incme", 1, "--decreasing 'incme' must name one of"),
        ("train loans.csv --increasing income --decreasing INCOME", 1, "both"),
        ("train loans.csv --target home --increasing income", 1, "--increasing or --decreasing needs two"),
        ("train loans.csv --algorithm cart --increasing income", 2, "has no --increasing"),
        ("evaluate loans.csv --model m --increasing income", 2, "already trained"),
        ("train loans.csv --min-samples-split auto", 2, "--min-samples-split must be"),
    ],
)
def test_refusals(refusal, line, code, cause):
    assert cause in refusal(line, code)
