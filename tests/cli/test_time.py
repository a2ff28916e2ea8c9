"""Judging by time."""

import json
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

import gpuami
from gpuami.cli.validation import first_times
from tests.cli.test_evaluate import assert_report

DAYS = pd.date_range("2023-11-20", periods=300)
QUARTERS = [f"{2001 + i // 4}-Q{1 + i % 4}" for i in range(300)]


@pytest.fixture
def report(run):
    def report(frame, options="", name="t.csv"):
        (frame.to_csv if name.endswith("csv") else frame.to_parquet)(name, index=False)
        return json.loads(run(f"evaluate {name} --target repaid --time when --json {options}").stdout)

    return report


@pytest.mark.parametrize(
    ("times", "name", "start"),
    [
        (DAYS, "t.csv", "2024-02-03"),
        (DAYS.strftime("%d/%m/%Y"), "t.csv", "2024-02-03"),
        (DAYS.strftime("%d %b %Y"), "t.parquet", "2024-02-03"),
        (DAYS.tz_localize("UTC"), "t.parquet", "2024-02-03"),
        (DAYS.date, "t.parquet", "2024-02-03"),
        (np.arange(300) - 20, "t.csv", "55"),
        (np.arange(300) + 2**60, "t.parquet", str(2**60 + 75)),
        (QUARTERS, "t.csv", "2019-Q4"),
    ],
)
def test_folds_are_scikit_learns_whatever_the_files_order(report, loans, times, name, start):
    X, y, shares = loans.drop(columns="repaid"), loans.repaid, []
    for train, test in TimeSeriesSplit(3).split(X):
        shares.append(gpuami.AMITreeClassifier().fit(X.iloc[train], y[train]).predict_proba(X.iloc[test]))
    found = report(loans.assign(when=times).sample(frac=1, random_state=0), "--cv 3", name)
    assert_report(found, y[75:].to_numpy(), np.vstack(shares), [slice(i, i + 75) for i in (0, 75, 150)])
    assert found["fold_starts"][0] == start


@pytest.mark.parametrize("sizes", list(permutations([0, 1, 50, 1000])))
def test_every_fold_has_rows_to_train_on_and_to_test(sizes):
    times = np.flatnonzero(sizes := [*sizes, 2, 0, *sizes[:2]])
    for n_folds in range(1, len(times)):
        starts = first_times(np.arange(len(sizes)), np.array(sizes), n_folds)
        assert len(starts) == n_folds and set(starts) <= set(times[1:]) and (np.diff(starts) > 0).all()


def test_rows_of_one_time_stay_together(report, run, refusal, loans):
    found = report(loans.assign(when=np.repeat([2021, 2022, 2023], [170, 30, 100])))
    assert (found["rows"], found["fold_starts"]) == (130, ["2022", "2023"])
    assert "in 2 folds by time from 2022," in run("evaluate t.csv --target repaid --time when").stdout
    advice = refusal("evaluate t.csv --target repaid --time when --cv 3").split("; give ")[1]
    assert report(pd.read_csv("t.csv"), advice) == found
    assert report(pd.read_csv("t.csv"), "--cv 1")["fold_starts"] == ["2022"]


def test_the_time_is_no_feature(report, run, loans):
    frame = loans.assign(when=DAYS, repaid=np.where(np.arange(300) // 20 % 2, "yes", "no"))
    assert report(frame)["accuracy"] < 0.6
    assert "when" not in run("train t.csv --target repaid --time when").stdout
    result = run("evaluate t.csv --target repaid --json")
    assert json.loads(result.stdout)["accuracy"] > 0.8
    assert "test 'when'; to see how they do on later rows, give --time" in result.stderr


def test_frequencies_are_repeated_rows(report, loans):
    frame = loans.assign(when=np.arange(300) // 7, n=np.arange(300) % 4, w=1 + np.arange(300) % 3)
    repeated = report(frame.loc[frame.index.repeat(frame.n)], "--ignore n --weight w --select 2")
    found = report(frame, "--frequency n --weight w --select 2")
    assert found["weighted"] and sum(found["selected"].values()) == 10
    for key in "rows", "fold_starts", "confusion", "selected":
        assert found[key] == repeated[key]
    assert found["log_loss"] == pytest.approx(repeated["log_loss"])


@pytest.mark.parametrize("options", ["--class-weight yes=3", "--select 1", "--algorithm forest --trees 3"])
def test_a_class_that_comes_late(report, loans, options):
    found = report(loans.assign(when=DAYS, repaid=loans.repaid.where(loans.index > 120, "no")), options)
    assert found["rows"] == 250 and found["fold_leaves"][0] <= 3


def test_rows_with_no_time_are_left_out(report, run, loans):
    frame = loans.assign(when=DAYS.where(loans.index % 10 > 0))
    assert report(frame.dropna()) == report(frame)
    assert "Left out 30 rows with no time" in run("evaluate t.csv --target repaid --time when").stderr


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ("--time home", 1, "--time needs dates, numbers or periods"),
        ("--time quarter", 1, "but column 'quarter' has"),
        ("--time one", 1, "two different times"),
        ("--time none", 1, "two different times"),
        ("--time repaid", 1, "both --target and --time"),
        ("--time noise --groups home", 2, "not both"),
        ("--time noise --model m", 2, "already trained"),
        ("--cv 1", 2, "at least 2"),
    ],
)
def test_refusals(refusal, loans, options, code, cause):
    quarters = [text[-2:] + " " + text[:4] for text in QUARTERS]
    loans.assign(one=1, none=None, quarter=quarters).to_csv("t.csv", index=False)
    assert cause in refusal(f"evaluate t.csv --target repaid {options}", code)


def test_in_a_batch(report, run, loans):
    expected = report(loans.assign(when=DAYS))
    Path("j.toml").write_text(
        'defaults = { data = "t.csv", target = "repaid", time = "when" }\n'
        'job = [{ command = "evaluate" }, { command = "train", output = "m" },\n'
        '  { command = "evaluate", model = "m" },\n'
        '  { command = "predict", model = "m", data = "loans.csv", output = "p.csv" }]'
    )
    judged, trained, *_ = (json.loads(line)["result"] for line in run("batch j.toml").stdout.splitlines())
    assert judged.items() <= expected.items() and trained["columns"] == 3


@pytest.mark.parametrize("kind", [gpuami.AMITreeClassifier, gpuami.AMIForestClassifier])
@pytest.mark.filterwarnings("error")
def test_dates_past_training_get_a_note(run, loans, kind):
    X = loans.assign(when=DAYS.where(loans.index > 0), unused=DAYS[0]).drop(columns="repaid")
    model = kind().fit(X, loans.index > 200)
    model.save("m")

    def notes(new):
        new.to_csv("new.csv", index=False)
        return run("predict m new.csv").stderr

    for usual in X, X.assign(when=DAYS[-1], unused=DAYS[-1]), X.assign(when=X.when + pd.Timedelta(days=3)):
        model.predict(usual)
        assert "later" not in notes(usual)
    later, message = X.assign(when=X.when + pd.Timedelta(days=75)), "in training: 'when' in 25% of 300 rows"
    assert message in notes(later)
    for fitted in model, gpuami.load("m"):
        with pytest.warns(UserWarning, match=message) as caught:
            fitted.predict_proba(later)
        assert [(each.category, each.filename) for each in caught] == [(UserWarning, __file__)]


def test_the_last_date_is_among_the_rows_that_count():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"when": DAYS, "shop": rng.integers(40, size=300).astype(str)})
    frequency = np.where(X.index < 250, rng.integers(1, 9, 300), 0)
    model = gpuami.AMITreeClassifier().fit(X, X.index > 100, frequency=frequency)
    with pytest.warns(UserWarning, match="'when' in 17% of 300 rows"):
        model.predict(X)
