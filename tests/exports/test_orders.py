"""Models that test columns of many categories by their ranks, in every export."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sqlglot

from gpuami import AMIForestClassifier, AMITreeClassifier, exports
from gpuami.api.predict import predict_proba
from gpuami.tree.file import load_model
from gpuami.tree.orders import Order
from tests.exports.handmade import is_missing, model_of, threshold
from tests.exports.test_onnx import run as run_onnx

RATES = np.random.default_rng(0).random((3, 130)) ** 2
SHOPS = np.array(["007", "7", "O'Neil", "2024-05-06", "1.50", *(f"shop {i}" for i in range(125))], object)


def table(seed, n_rows, n_values=120):
    """Later values are ever rarer, and those from 120 on are unseen in training."""
    rng = np.random.default_rng(seed)
    codes = (n_values * rng.random((3, n_rows)) ** 2).astype(int)
    columns = {"shop": SHOPS[codes[0]], "zip": codes[1] + 0.1, "rank_0": rng.normal(size=n_rows)}
    X = pd.DataFrame(columns | {"size": (codes[2] / 10).astype(np.float32)})
    risk = np.take_along_axis(RATES, codes, 1).mean(axis=0) + X["rank_0"] / 10
    return X.mask(rng.random(X.shape) < 0.05), np.digitize(risk + rng.normal(0, 0.05, n_rows), [0.3, 0.45])


NEW = table(1, 400, 130)[0]


@cache
def fitted(kind, n_classes=2):
    X, y = table(0, 2000)
    model = AMIForestClassifier(3, 0, max_depth=6) if kind == "forest" else AMITreeClassifier()
    model.set_params(device="numpy", categorical_features=["zip", "size"]).fit(X, y.clip(max=n_classes - 1))
    assert set(model.model_.orders) == {0, 1, 3}
    return model


def cells(frame):
    return {name: [None if pd.isna(v) else v for v in column.tolist()] for name, column in frame.items()}


def run_sql(database, model, frame):
    database.fill(cells(frame))
    return pd.DataFrame(
        database.execute(exports.to_sql(model, dialect=database.dialect, proba=True)).fetchall()
    )


@pytest.mark.parametrize(("kind", "n_classes"), [("tree", 2), ("forest", 3)])
def test_sql_agrees_with_predict(database, kind, n_classes):
    model = fitted(kind, n_classes)
    found = run_sql(database, model.model_, NEW)
    assert found[0].tolist() == model.predict(NEW).tolist()
    np.testing.assert_allclose(found.iloc[:, 1 : 1 + n_classes], model.predict_proba(NEW), rtol=0, atol=1e-15)


def test_sql_keeps_a_ranked_column_as_it_is(database):
    database.fill(cells(NEW.assign(rank_1=np.arange(len(NEW)))))
    for model in fitted("tree"), fitted("forest"):
        query = model.to_sql(dialect=database.dialect, keep=["shop", "rank_1", "rank_0"])
        shops, numbers, _, predicted = map(list, zip(*database.execute(query).fetchall(), strict=True))
        assert (shops, numbers) == (cells(NEW)["shop"], list(range(len(NEW))))
        assert predicted == model.predict(NEW).tolist()


@pytest.mark.parametrize("dialect", exports.DIALECTS)
def test_sql_names_each_category_once(dialect):
    query = fitted("forest").to_sql(dialect=dialect, proba=True)
    shops = re.findall(r"'shop \d+'", query)
    assert len(shops) == len(set(shops)) > 50
    assert sqlglot.parse_one(query, dialect).named_selects == ["prediction", "proba_0", "proba_1"]


@pytest.mark.parametrize(("kind", "n_classes"), [("tree", 2), ("forest", 3)])
def test_onnx_agrees_with_predict(kind, n_classes):
    model = fitted(kind, n_classes)
    labels, shares = run_onnx(model.to_onnx(), NEW.fillna({"shop": ""}))
    assert labels == model.predict(NEW).tolist()
    np.testing.assert_allclose(shares, model.predict_proba(NEW), rtol=0, atol=1e-15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_onnx_of_an_array(dtype):
    X, y = table(0, 2000)
    X, new = (frame.drop(columns="shop").to_numpy(dtype) for frame in (X, NEW))
    model = AMITreeClassifier(device="numpy", categorical_features=[0, 2]).fit(X, y)
    assert set(model.model_.orders) == {0, 2}
    assert (run_onnx(model.to_onnx(), {"X": new})[1] == model.predict_proba(new)).all()


@pytest.mark.parametrize("words", [[], None])
def test_an_order_that_keeps_no_category(database, words):
    model = model_of(is_missing(0, {0: 3}, {1: 4}), orders={0: Order(np.zeros(0), np.zeros(0, np.int32), 0)})
    schema = model.schema if words is None else model_of({0: 1}, columns={"x": words}).schema
    model = replace(model, schema=replace(schema, categorical=np.ones(1, bool)))
    rows = pd.DataFrame({"x": [7.0 if words is None else "a", None]})
    assert run_sql(database, model, rows)[0].tolist() == run_onnx(exports.to_onnx(model), rows)[0] == [0, 1]
    assert "x is not missing -> 0" in exports.to_text(model)


def test_text_lists_the_categories_that_reach_a_node():
    order = Order(np.arange(5.0), np.array([3, 0, 1, 0, 4], np.int32), 2)
    high = threshold(0, 2.5, {0: 1}, threshold(0, 3.5, {1: 2}, {1: 3}), missing=0)
    root = threshold(0, 1.5, threshold(0, 0.5, {0: 5}, {0: 2}), high, missing=1)
    model = model_of(root, columns={"x": list("abcde")}, orders={0: order})
    assert [re.split(r" ->|  \(", line)[0] for line in exports.to_text(model).splitlines()[1:]] == [
        "|-- x in {b, c, d}",
        "|   |-- x in {b, d}",
        "|   `-- x = c",
        "`-- x not in {b, c, d} or missing",
        "    |-- x not in {a, e} or missing",
        "    `-- x in {a, e}",
        "        |-- x = a",
        "        `-- x = e",
    ]
    assert "IF (x not in {a, b, c, d, e} or missing) THEN 0" in exports.to_rules(model)
    assert all("x not in {a, e} or missing" in draw(model) for draw in (exports.to_svg, exports.to_dot))


def passes(test, row):
    """Whether a row passes a test as it is printed."""
    test, is_open = test.removesuffix(" or missing"), test.endswith((" or missing", " is missing"))
    name = next(name for name in sorted(row, key=len, reverse=True) if name in test.split())
    if pd.isna(value := row[name]) or " is " in test:
        return is_open if pd.isna(value) else test.endswith("not missing")
    if found := re.fullmatch(r"\S+ (not in|in|!=|=) \{?(.*?)\}?", test):
        listed = [text if name == "shop" else float(text) for text in found[2].split(", ") if text]
        return (value in listed) == (found[1] in ("in", "="))
    return eval(test.replace(name, repr(value)))


def test_the_whole_text_and_the_rules_lead_where_predict_does():
    model, new = fitted("tree"), cells(NEW)
    headings = list(exports.text.outline(model.model_, None, None, None))
    lines = model.to_rules().splitlines()
    rules, ranks = (
        lines[: model.get_n_leaves()],
        [line.split(" ", 4) for line in lines[model.get_n_leaves() :]],
    )
    assert ranks and max(map(len, rules)) < 1000
    leaves = [node for node, *_ in headings if model.model_.tree.column[node] < 0]
    for i, end in enumerate(model.apply(NEW[:150])):
        row, at = {name: values[i] for name, values in new.items()}, 0
        for position, (_, parent, _, title) in enumerate(headings):
            at = position if parent == at and passes(title, row) else at
        assert headings[at][0] == end
        for name, _, rank, _, test in ranks:
            if row[name[5:-1]] is None or (name not in row and (test[:3] == "any" or passes(test, row))):
                row[name] = None if row[name[5:-1]] is None else int(rank)
        tests = (rule[3 : rule.index(" THEN ")].split(" AND ") for rule in rules)
        fits = [all(passes(test[1:-1] if test[0] == "(" else test, row) for test in own) for own in tests]
        assert np.array(leaves)[fits].tolist() == [end] * (end in leaves)


def test_a_long_set_is_summed_up():
    model = fitted("tree")
    text, tests = model.to_text(), {test for path in model.explain(NEW) for test in path}
    assert any(" more}" in test for test in tests)
    assert all(f"-- {test} " in text for test in tests if not test.startswith("stopped"))


def test_a_forests_trees_keep_their_own_orders(tmp_path):
    X, y = table(0, 2000)
    stumps = AMIForestClassifier(6, 0, max_depth=1, device="numpy", categorical_features=["zip"]).fit(X, y)
    for forest in stumps, fitted("forest"):
        shares = [tree.predict_proba(NEW) for tree in forest.estimators_]
        np.testing.assert_allclose(np.mean(shares, axis=0), forest.predict_proba(NEW))
        for tree, expected in zip(forest.estimators_, shares, strict=True):
            tree.save(tmp_path / "m")
            assert (predict_proba(load_model(tmp_path / "m"), NEW) == expected).all()
            assert (run_onnx(tree.to_onnx(), NEW.fillna({"shop": ""}))[1] == expected).all()
