"""The examples in the guides to the commands and exports run."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_iris

import gpuami

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def follow(run, page, **names):
    for language, content in blocks(page):
        if language == "python":
            exec(content, names)
        for line in re.findall(r"^gpuami (.*)", content, re.MULTILINE):
            run(line)
    return names


def test_a_risk_model(run, loans):
    Path("uci").mkdir()
    dropped = dict.fromkeys(["fnlwgt", "education", "race", "sex", "relationship"], 1)
    adult = loans.rename(columns={"income": "capital-gain", "noise": "education-num"})
    pd.concat([pd.DataFrame(dropped, adult.index), adult], axis=1).to_csv("uci/adult.csv", index=False)
    risks = follow(run, "risk.md")["risks"]
    assert list(risks) == ["day", "prediction", "proba_no", "proba_yes", "leaf"]
    assert risks.prediction.tolist() == pd.read_csv("predictions.csv").prediction.tolist()


def test_thresholds(run):
    follow(run, "cli.md")
    assert Path("pr.png").exists()


def test_exports(run):
    X, y = load_iris(return_X_y=True)
    model = gpuami.AMITreeClassifier().fit(X, y)
    assert np.array_equal(follow(run, "exports.md", model=model, X=X, np=np)["label"], model.predict(X))


def test_batch(run, loans):
    Path("data").mkdir()
    for name in "data/a.csv", "new.csv":
        loans.rename(columns={"repaid": "outcome"}).to_csv(name, index=False)
    Path("jobs.toml").write_text(blocks("batch.md")[0][1])
    run("batch jobs.toml")
    assert len(list(Path("predictions").iterdir())) == 4
