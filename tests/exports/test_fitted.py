"""The model file and the exports, on trees that the grower made from a frame."""

import numpy as np
import pandas as pd
import pytest

import gpuami
from gpuami import exports
from gpuami.api.predict import apply
from gpuami.tree.file import load_model, save_model
from tests.exports.handmade import ODD_NAME


def frame(seed, n_rows, words):
    rng = np.random.default_rng(seed)
    start = np.datetime64("2020-01-01", "ns")
    columns = {
        "real": rng.choice([*rng.normal(size=50), np.inf, -np.inf], n_rows),
        "single": rng.normal(size=n_rows).astype(np.float32),
        "rating": rng.integers(len(words), size=n_rows),
        ODD_NAME: rng.choice(words, n_rows),
        "day": start + rng.integers(9, size=n_rows).astype("m8[D]"),
        "time": start + rng.integers(200, size=n_rows).astype("m8[us]"),
        "member": pd.array(rng.random(n_rows) < 0.5, "boolean"),
    }
    table = pd.DataFrame(columns)
    return table.mask(rng.random(table.shape) < 0.05)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("AMITreeClassifier", {"prune": False}), ("AID3Classifier", {})],
    ids=["ami", "aid3"],
)
def test_a_saved_tree_and_its_exports_agree_with_predict(name, settings, database, tmp_path):
    words = ["NA", "None", "O'Neil", "x,y"]
    train = frame(0, 400, words)
    labels = np.random.default_rng(1).choice(["007", "1.50", "it's"], len(train))
    estimator = getattr(gpuami, name)(device="numpy", **settings).fit(train, labels)
    save_model(estimator.model_, tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model.tree.n_leaves > 20
    assert len(exports.to_rules(model).splitlines()) == model.tree.n_leaves

    rows = pd.concat([train, frame(2, 400, [*words, "unseen"])], ignore_index=True)
    cells = {name: [None if pd.isna(v) else v for v in column.tolist()] for name, column in rows.items()}
    for name in ("day", "time"):
        cells[name] = [v and v.to_pydatetime() for v in cells[name]]
    database.fill(cells)
    query = exports.to_sql(model, dialect=database.dialect)
    assert database.first_column(query) == estimator.predict(rows).tolist()

    nodes, text = apply(model, rows)[:, 0], exports.to_text(model)
    for node, path in zip(nodes, exports.explain(model, nodes), strict=True):
        assert model.tree.levels[len(path)].start <= node < model.tree.levels[len(path)].stop
        assert all(f"-- {test} " in text for test in path)


def test_a_leaf_says_when_weights_decided_it():
    X, y = np.repeat([[0], [1]], 100, axis=0), np.repeat([0, 1, 0], [70, 30, 100])
    weighted = gpuami.AMITreeClassifier(class_weight={1: 5}, device="numpy").fit(X, y)
    assert weighted.to_text().splitlines()[1:] == [
        "|-- x0 <= 0.5 -> 1  (1: 66.7%; 30 of 100 rows, decided by weights)",
        "`-- x0 > 0.5 -> 0  (1: 3.3%; 0 of 100 rows)",
    ]
