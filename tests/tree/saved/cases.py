"""Models that past releases saved, with the rows that they were asked about.

    python -m tests.tree.saved.cases

saves them, and their answers, in a new folder for the current model format. Run it once, when a format
is new. Nothing here may change afterwards: old answers belong to these very rows.
"""

import contextlib
import csv
import io
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

import gpuami
from gpuami.cli import main
from gpuami.tree.file import FORMAT

HERE = Path(__file__).parent


def people(seed, n):
    """A frame with every kind of column, and a label of three classes. RandomState never changes."""
    random = np.random.RandomState(seed)
    X = pd.DataFrame(
        {
            "age": np.where(random.rand(n) < 0.1, np.nan, random.randint(18, 80, n)),
            "dose": random.randint(1, 5, n) / 10,
            "ward": random.choice(["01", "2.0", "TRUE", "east"], n),
            "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.randint(0, 400, n), "D"),
            "wait": pd.to_timedelta(random.randint(0, 3, n), "h"),
            "insured": random.rand(n) < 0.5,
        }
    )
    points = (
        1 * (X.age > 50) + X.dose.isin([0.1, 0.3]) + X.ward.isin(["01", "TRUE"]) + (X.seen > "2020-08-01")
    )
    points += 1 * (X.wait > "90min") + (random.rand(n) < 0.2)
    return X, np.array(["low", "middle", "high"])[np.digitize(points, [2, 4])]


def rare(seed, n):
    random = np.random.RandomState(seed)
    X = random.randint(0, 20, (n, 3))
    return X, 1 * (random.rand(n) < np.where(X[:, 0] > 17, np.where(X[:, 1] > 9, 0.5, 0.1), 0.003))


def numbered(seed, n):
    X, y = rare(seed, n)
    return pd.DataFrame(X, columns=[2024, 2023, 2022]), y


def shops(seed, n):
    """Many categories, some of them rare, a number that raises the rate, and a date."""
    random = np.random.RandomState(seed)
    shop, amount, day = random.geometric(0.02, n), random.randint(1, 99, n), random.randint(0, 400, n)
    X = pd.DataFrame({"shop": [f"s{i}" for i in shop], "amount": amount})
    X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")
    X.loc[random.rand(n) < 0.05, "shop"] = None
    return X, random.rand(n) < 0.5 * (shop % 3 == 0) + amount / 400 + 0.2 * (day > 200)


PYTHON = {
    "ami": (people, lambda: gpuami.AMITreeClassifier()),
    "aid3": (people, lambda: gpuami.AID3Classifier(max_depth=3)),
    "id3": (people, lambda: gpuami.AID3Classifier(criterion="gain", max_depth=2)),
    "c45": (people, lambda: gpuami.C45Classifier(max_depth=4)),
    "cart": (people, lambda: gpuami.CARTClassifier(max_depth=5)),
    "forest": (people, lambda: gpuami.AMIForestClassifier(n_estimators=3, max_depth=4, random_state=0)),
    "rare": (rare, lambda: gpuami.AMITreeClassifier()),
    "rare-unpruned": (rare, lambda: gpuami.AMITreeClassifier(prune=False, max_depth=4)),
    "rare-balanced": (rare, lambda: gpuami.AMITreeClassifier(class_weight="balanced")),
    "rare-forest": (rare, lambda: gpuami.AMIForestClassifier(n_estimators=3, max_depth=3, random_state=0)),
    "weighted": (people, lambda: gpuami.AMITreeClassifier(class_weight={"low": 1, "middle": 0.5, "high": 4})),
    "weighted-c45": (people, lambda: gpuami.C45Classifier(max_depth=3, class_weight="balanced")),
    "weighted-forest": (
        people,
        lambda: gpuami.AMIForestClassifier(
            n_estimators=3, max_depth=3, class_weight="balanced", random_state=0
        ),
    ),
    "numbered": (numbered, lambda: gpuami.AMITreeClassifier()),
    "shops": (shops, lambda: gpuami.AMITreeClassifier()),
    "shops-forest": (shops, lambda: gpuami.AMIForestClassifier(3, 0)),
    "shops-monotone": (shops, lambda: gpuami.AMITreeClassifier(monotonic_cst={"amount": 1})),
    "shops-monotone-forest": (shops, lambda: gpuami.AMIForestClassifier(3, 0, monotonic_cst={"amount": 1})),
}
FIRST_FORMAT = {name: 3 for name in PYTHON if name.startswith("shops")}  # the others have every format


def python_answers(name, model):
    """The labels and probabilities for each form of new rows; None where that is refused."""
    X = PYTHON[name][0](1, 24)[0]
    forms = {"plain": X}
    if PYTHON[name][0] is people:
        forms |= {
            "float32": X.astype({"dose": "f4"}),
            "respelled": X.assign(ward=["1", "2", "True", "west"] * 6),
            "parsed": X.assign(ward=[1, 2] * 12),
            "seconds": X.assign(
                seen=(X.seen - pd.Timestamp(0)).dt.total_seconds(), wait=X.wait.dt.total_seconds()
            ),
        }
    elif PYTHON[name][0] is shops:
        forms["unseen"] = X.assign(shop=["new", "NULL", "s3", "s400"] * 6)
    else:
        rows = np.column_stack([np.tile([0, 17, 18, 19], 6), np.arange(24) * 5 % 20, np.arange(24) % 20])
        forms = {"plain": rows, "frame": pd.DataFrame(rows, columns=[2022, 2023, 2024])}
    answers = dict.fromkeys(forms)
    for form, rows in forms.items():
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            answers[form] = [model.predict(rows).tolist(), model.predict_proba(rows).tolist()]
    return answers


def write_files():
    """The commands' files, in the working folder."""
    from bed_reader import to_bed

    for name, seed, n in ("train", 0, 400), ("new", 1, 24):
        random = np.random.RandomState(seed)
        rate, year, code = random.randint(1, 99, n), random.randint(50, 99, n), random.randint(0, 3, n)
        y = 1 * (1 * (rate > 40) + (year > 80) + (code == 0) + (random.rand(n) < 0.2) > 1)
        frame = pd.DataFrame(
            {
                "rate": [f"{value}%" for value in rate],
                "opened": [f"25/03/19{value}" for value in year],
                "branch": np.array(["007", "A1", "NA"])[code],
                "y": y,
            }
        )
        frame.to_csv(f"{name}.csv", index=False)
        frame.assign(y=np.array(["9", "10"])[y]).to_csv(f"{name}-tens.csv", index=False)

        calls = random.randint(0, 3, (n, 2))
        failed = random.rand(n, 2) < 0.2
        sick = (calls[:, 0] == 2) | failed[:, 0] | (failed[:, 1] & (calls[:, 0] == 1))
        people = {"iid": [f"p{i}" for i in range(n)], "pheno": np.where(sick, "2", "1")}
        variants = {"sid": ["rs1", "rs2"], "allele_1": ["A", "C"], "allele_2": ["G", "T"]}
        to_bed(f"{name}.bed", np.where(failed, -127, calls).astype(np.int8), properties=people | variants)
    frame.assign(rate=rate / 100).to_csv("fractions.csv", index=False)
    frame.assign(opened=[f"25/03/{value}" for value in year]).to_csv("short-years.csv", index=False)
    frame.assign(branch=np.array(["7", "A1", "NA"])[code]).to_csv("unpadded.csv", index=False)


_TABLES = ["new.csv", "fractions.csv", "short-years.csv", "unpadded.csv"]
COMMANDS = {
    "cli-ami": ("train.csv", _TABLES),
    "cli-id3": ("train.csv --algorithm id3 --max-depth 2", _TABLES),
    "cli-tens": ("train-tens.csv --class-weight balanced", ["new-tens.csv"]),
    "cli-genotypes": ("train.bed", ["new.bed"]),
    "cli-genotypes-aid3": ("train.bed --algorithm aid3", ["new.bed"]),
}


def command_answers(name, path):
    """For each file, the predicted labels and each class's probabilities; None where it is refused."""
    answers = {}
    for file in COMMANDS[name][1]:
        result = CliRunner().invoke(main, ["predict", str(path), file, "--proba"], catch_exceptions=False)
        rows = list(csv.DictReader(io.StringIO(result.stdout)))
        shares = [[float(row[key]) for key in row if key.startswith("proba_")] for row in rows]
        answers[file] = None if result.exit_code else [[row["prediction"] for row in rows], shares]
    return answers


def answers_of(name, path):
    """What a saved model says today. For `COMMANDS`, call `write_files` first."""
    model = gpuami.load(path, device="numpy")
    rows = python_answers(name, model) if name in PYTHON else command_answers(name, path)
    return {"classes": model.classes_.tolist(), "rows": rows}


def save_all(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_files()
        for name, (table, make) in PYTHON.items():
            make().fit(*table(0, 600 if table is people else 3000)).save(folder / f"{name}.gpuami")
        for name, (line, _) in COMMANDS.items():
            result = CliRunner().invoke(main, ["train", *line.split(), "-o", str(folder / f"{name}.gpuami")])
            assert result.exit_code == 0, result.output
        lines = [
            f'"{name}": {json.dumps(answers_of(name, folder / f"{name}.gpuami"))}'
            for name in PYTHON | COMMANDS
        ]
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    save_all(HERE.absolute() / f"format{FORMAT}")
