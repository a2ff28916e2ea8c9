import json
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuami

ESTIMATORS = {
    "ami": gpuami.AMITreeClassifier,
    "aid3": gpuami.AID3Classifier,
    "c45": gpuami.C45Classifier,
    "cart": gpuami.CARTClassifier,
    "forest": gpuami.AMIForestClassifier,
}


@pytest.mark.parametrize(
    ("options", "algorithm", "settings"),
    [
        ("", "ami", {}),
        (
            "--no-prune --min-leaf 9 --max-bins 8",
            "ami",
            {"prune": False, "min_samples_leaf": 9, "max_bins": 8},
        ),
        ("--normaliser min --max-depth 1", "ami", {"average_method": "min", "max_depth": 1}),
        ("--criterion gini --class-weight no=20", "ami", {"criterion": "gini", "class_weight": {"no": 20}}),
        ("--seed 1 --class-weight none", "ami", {}),
        ("--max-leaf-nodes 3 --no-lookahead", "ami", {"max_leaf_nodes": 3, "lookahead": False}),
        ("--lookahead --min-samples-split 0.3", "ami", {"lookahead": True, "min_samples_split": 0.3}),
        ("--algorithm aid3", "aid3", {}),
        ("--algorithm id3", "aid3", {"criterion": "gain"}),
        ("--algorithm c45 --class-weight balanced", "c45", {"class_weight": "balanced"}),
        ("--algorithm cart", "cart", {}),
        (
            "--algorithm forest --trees 4 --seed 3 --max-features 0.5 --max-samples 99",
            "forest",
            {"n_estimators": 4, "random_state": 3, "max_features": 0.5, "max_samples": 99},
        ),
    ],
)
def test_the_model_is_the_estimators(run, loans, options, algorithm, settings):
    result = run(f"train loans.csv -o m {options}")
    X = loans.drop(columns="repaid")
    expected = ESTIMATORS[algorithm](**settings).fit(X, loans.repaid)
    np.testing.assert_array_equal(gpuami.load("m").predict_proba(X), expected.predict_proba(X))
    assert result.stdout == run("show m").stdout
    assert result.stderr.startswith("Read 300 rows x 3 columns")


@pytest.mark.parametrize("algorithm", ESTIMATORS)
def test_each_hyperparameter_is_an_option_and_a_key_of_batch(run, algorithm):
    elsewhere = {"categorical_features", "random_state", "class_weight", "device", "n_jobs", "memory_limit"}
    elsewhere.add("monotonic_cst")  # --increasing and --decreasing
    defaults = {
        k: p.default for k, p in signature(ESTIMATORS[algorithm]).parameters.items() if k not in elsewhere
    }
    keys = "".join(
        f"{name} = {json.dumps('none' if value is None else value)}\n" for name, value in defaults.items()
    )
    job = f"[[job]]\ncommand = 'train'\ndata = 'iris'\nalgorithm = '{algorithm}'\noutput = 'm'\n"
    Path("jobs.toml").write_text(job + keys)
    run("batch jobs.toml")
    assert defaults.items() <= gpuami.load("m").model_.params.items()
    assert all(f"--{name.replace('_', '-')}" in run("evaluate -h").stdout for name in defaults)
    assert all(f"{name}: " in ESTIMATORS[algorithm].__doc__ for name in defaults)


@pytest.mark.parametrize(
    ("options", "words"),
    [("--ignore income,home", "--no-prune grows"), ("--min-leaf 0.6", "limits"), ("--max-depth 0", "limits")],
)
def test_a_single_leaf_is_explained(run, options, words):
    assert words in run(f"train loans.csv {options}").stderr


def test_columns_take_the_roles_that_options_give(run):
    table = 'y,"a,b",code,row\n' + "".join(
        f"{'pq'[i % 3 == 1]},{i % 3 == 1},{i % 3},{i}\n" for i in range(60)
    )
    tree = run(r"train - --target Y --ignore 'a\,b,4' --categorical code", input=table).stdout
    assert "code = 1 -> q" in tree and tree.count("->") == 2


def test_class_weights_name_labels_that_are_numbers(run):
    np.save("data.npy", np.array([[0, 1]] * 9 + [[0, 2]]))
    assert "-> 1 " in run("train data.npy").stdout
    assert "-> 2 " in run("train data.npy --class-weight 2=100").stdout


def test_every_device_predicts_the_same(run, device):
    run("train loans.csv -o a --device numpy")
    run(f"train loans.csv -o b --device {device} --n-jobs 1 --memory-limit 1GB")
    assert (
        run("predict a loans.csv --proba").stdout
        == run(f"predict b loans.csv --proba --device {device}").stdout
    )


def test_show_gives_each_export(run):
    run("train loans.csv -o m")
    model = gpuami.load("m")
    assert run("show m --format rules").stdout.strip() == model.to_rules().strip()
    assert run("show m --format dot").stdout.strip() == model.to_dot().strip()
    assert run("show m --format sql --table loans").stdout.strip() == model.to_sql(table="loans").strip()
    assert run("show m --format sql --keep home").stdout.startswith('SELECT t."home", ')
    assert run("show m -o m.svg").stdout == ""
    assert Path("m.svg").read_text().startswith("<svg")


def test_notes_warn_of_one_class(run):
    notes = run("train - --no-header", input="1,k\n2,k\n").stderr
    assert "is --target right?" in notes and "2 rows x 1 column from" in notes and "1 class in" in notes


def test_unnamed_columns_have_one_name_in_notes_trees_rankings_and_options(run):
    rows = "1,p,yes\n1,q,no\n" * 20
    trained = run("train -", input=rows)
    assert "1 categorical: 'column 2'" in trained.stderr and "column 2 = p -> yes" in trained.stdout
    assert run("rank - --format csv --ignore 1", input=rows).stdout.splitlines()[1].startswith("column 2,")


@pytest.mark.parametrize(
    ("texts", "classes"),
    [
        (["9", "10"], [9, 10]),
        (["-1", "+1"], [-1, 1]),
        (["2.5", "10"], [2.5, 10.0]),
        (["0.0", "1.0"], [0.0, 1.0]),
        (["false", "TRUE"], [False, True]),
        (["010", "9"], ["010", "9"]),
        (["1.50", "2"], ["1.50", "2"]),
        (["+1", "1"], ["+1", "1"]),
        (["1", "true"], ["1", "true"]),
        (["1", str(2**63)], ["1", str(2**63)]),
        (["0.5", str(2**53 + 1)], ["0.5", str(2**53 + 1)]),
    ],
)
def test_plain_labels_are_typed_and_keep_their_spelling(run, texts, classes):
    Path("plain.csv").write_text("x,y\n" + f"1,{texts[1]}\n0,{texts[0]}\n" * 15)
    assert texts[1] in run(f"train plain.csv -o m --class-weight {texts[1]}=2").stdout
    found = gpuami.load("m").classes_.tolist()
    assert (found, type(found[1])) == (classes, type(classes[1]))
    assert run("predict m plain.csv").stdout.splitlines()[1:3] == texts[::-1]
    for how in ("--model m", "--cv 2"):
        report = json.loads(run(f"evaluate plain.csv {how} --json").stdout)
        assert (report["labels"], report["positive"], report["accuracy"]) == (texts, texts[1], 1)


def test_labels_that_a_file_types_as_text_stay_text(run):
    pd.DataFrame({"x": [0, 1], "y": ["9", "10"]}).to_parquet("typed.parquet")
    run("train typed.parquet -o m")
    assert gpuami.load("m").classes_.tolist() == ["10", "9"]
