import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from gpuami import exports
from gpuami.data.labels import label_text
from gpuami.data.schema import Kind
from gpuami.exports import explain, to_rules, to_text
from gpuami.exports.text import percent
from gpuami.exports.wording import child_conditions, date_text
from tests.exports import handmade
from tests.exports.handmade import INF, above, every_form, model_of, points, threshold

TEXT = r"""all rows  (1.50: 41.3% of 46 rows)
|-- size <= 2.5 or missing  (1.50: 59.1% of 22 rows)
|   |-- 5" <pipe> & co\ in {NA, "x,y"}  (007: 41.7% of 12 rows)
|   |   |-- day <= 2020-01-01 -> 007  (100% of 5 rows)
|   |   `-- day > 2020-01-01  (1.50: 57.1% of 7 rows)
|   |       |-- size is not missing -> 1.50  (100% of 4 rows)
|   |       `-- size is missing -> it's  (100% of 3 rows)
|   `-- 5" <pipe> & co\ = O'Neil or missing -> 1.50  (90% of 10 rows)
`-- size > 2.5  (007: 37.5% of 24 rows)
    |-- size <= 3 -> it's  (100% of 8 rows)
    |-- 4 < size <= 7.25  (1.50: 66.7% of 9 rows)
    |   |-- member = False -> 007  (100% of 2 rows)
    |   |-- member = True -> 1.50  (100% of 6 rows)
    |   `-- member is missing -> it's  (100% of 1 row)
    `-- size > 7.25 -> 007  (100% of 7 rows)"""

RULES = r"""
IF (size <= 2.5 or missing) AND P in {NA, "x,y"} AND day <= 2020-01-01 THEN 007  (support 5, confidence 100%)
IF size <= 2.5 AND P in {NA, "x,y"} AND day > 2020-01-01 THEN 1.50  (support 4, confidence 100%)
IF size is missing AND P in {NA, "x,y"} AND day > 2020-01-01 THEN it's  (support 3, confidence 100%)
IF (size <= 2.5 or missing) AND (P = O'Neil or missing) THEN 1.50  (support 10, confidence 90%)
IF 2.5 < size <= 3 THEN it's  (support 8, confidence 100%)
IF 4 < size <= 7.25 AND member = False THEN 007  (support 2, confidence 100%)
IF 4 < size <= 7.25 AND member = True THEN 1.50  (support 6, confidence 100%)
IF 4 < size <= 7.25 AND member is missing THEN it's  (support 1, confidence 100%)
IF size > 7.25 THEN 007  (support 7, confidence 100%)
""".strip().replace("P", handmade.ODD_NAME)


def unshrunk(model):
    """Its probabilities are the shares of its rows."""
    return replace(model, shrinkage=0.0)


def test_every_form_of_split():
    assert to_text(unshrunk(every_form())) == TEXT
    assert to_rules(unshrunk(every_form())) == RULES


def test_the_first_rate_is_the_probability_that_is_predicted():
    model = model_of(threshold(0, 1, {0: 3}, {0: 1, 1: 4}))
    assert model.probabilities[1:, 1].tolist() == [0.5 / 4, 4.5 / 6]
    assert to_text(model).splitlines()[1:] == [
        "|-- x <= 1 -> 0  (1: 12.5%; 0 of 3 rows)",
        "`-- x > 1 -> 1  (1: 75%; 4 of 5 rows)",
    ]
    assert to_rules(model).splitlines()[0] == "IF x <= 1 THEN 0  (support 3, confidence 87.5%)"


def test_a_single_leaf():
    model = model_of({0: 1, 1: 3})
    assert to_text(model) == "all rows -> 1  (1: 75% of 4 rows)"
    assert to_rules(model) == "IF anything THEN 1  (support 4, confidence 75%)"
    assert explain(model, [0]) == [[]]


def test_confidence_is_that_of_the_weighted_prediction():
    model = replace(model_of({0: 1, 1: 3}), class_weight=np.array([9.0, 1.0]))
    assert to_rules(model) == "IF anything THEN 0  (support 4, confidence 75%, decided by weights)"


def test_two_classes_show_one_rate_throughout_and_where_weights_decided():
    root = threshold(0, 1, {0: 18, 1: 2}, threshold(0, 2, {0: 7, 1: 3}, {1: 10}))
    model = replace(unshrunk(model_of(root, classes=["fair", "fraud"])), class_weight=np.array([1.0, 4.0]))
    assert to_text(model).splitlines() == [
        "all rows  (fraud: 70.6%; 15 of 40 rows)",
        "|-- x <= 1 -> fair  (fraud: 30.8%; 2 of 20 rows)",
        "`-- x > 1  (fraud: 88.1%; 13 of 20 rows)",
        "    |-- x <= 2 -> fraud  (fraud: 63.2%; 3 of 10 rows, decided by weights)",
        "    `-- x > 2 -> fraud  (fraud: 100% of 10 rows)",
    ]
    for export in (to_text, exports.to_dot, exports.to_svg):
        assert re.findall(r"(fair|fraud): (\d+)", export(model, positive="fair")) == [
            ("fair", rate) for rate in ("29", "69", "11", "36", "0")
        ]
        assert export(model).count("decided by weights") == 1
    assert to_text(every_form(), 0, positive="it's").startswith("all rows  (it's: 28.3% of 46 rows)")
    with pytest.raises(ValueError, match="positive 1 is not one of the classes"):
        to_text(model, positive=1)


@pytest.mark.parametrize("export", [to_text, to_rules, exports.to_dot, exports.to_svg, exports.to_sql])
def test_feature_names_replace_the_models(export):
    model = handmade.chain(2, 2)
    renamed = export(model, feature_names=np.array(["ab", "cd"]))
    assert renamed == export(model).replace("x0", "ab").replace("x1", "cd") != export(model)
    with pytest.raises(ValueError, match="has 1 name, but the model has 2 columns"):
        export(model, feature_names="ab")


def test_what_is_left_out_is_counted():
    assert to_text(every_form(), max_depth=0).splitlines()[1:] == ["`-- ... 9 more leaves"]
    assert all(to_text(unshrunk(every_form()), max_depth=depth) == TEXT for depth in (4, 99))
    model = model_of(points(0, {v: v % 2 for v in range(5000)}, [{0: 1}, {1: 1}]))
    assert "x in {0, 2, ... 2,498 more}" in to_text(model, max_values=2)
    assert "4996, 4998}" in to_rules(model)
    with pytest.raises(ValueError, match="max_depth"):
        to_text(model, max_depth=-1)


def test_explain_lists_the_tests_passed():
    paths = explain(every_form(), np.array([12, 2, 0, 2]))
    assert paths == [
        ["size > 2.5", "4 < size <= 7.25", "member is missing"],
        ["size > 2.5"],
        [],
        ["size > 2.5"],
    ]
    assert paths[1] is not paths[3]
    assert explain(every_form(), []) == []
    for nodes in ([15], [-1], [0.5], [[1]]):
        with pytest.raises(ValueError, match="from 0 to 14"):
            explain(every_form(), nodes)


@pytest.mark.parametrize("cut", [*handmade.HARD_NUMBERS[1:-2], 2.4499999999999997])
def test_thresholds_are_exact(cut):
    (left,), (right,) = explain(model_of(threshold(0, cut, {0: 1}, {1: 1})), [1, 2])
    assert float(left.removeprefix("x <= ")) == float(right.removeprefix("x > ")) == cut


def test_infinities_and_booleans():
    def tests(cut, kind):
        return explain(model_of(threshold(0, cut, {0: 1}, {1: 1}), columns={"x": kind}), [1, 2])

    assert tests(-INF, Kind.NUMBER) == [["x = -inf"], ["x > -inf"]]
    assert tests(sys.float_info.max, Kind.NUMBER) == [["x <= 1.7976931348623157e+308"], ["x = inf"]]
    assert tests(0.5, Kind.BOOLEAN) == [["x = False"], ["x = True"]]


def test_dates_and_shares():
    assert date_text(-0.25) == "1969-12-31 23:59:59.75"
    assert date_text(1.6e9) == "2020-09-13 12:26:40"
    assert date_text(above(1.6e9)) == "2020-09-13 12:26:40.0000002"
    assert date_text(-INF) == "-inf"
    assert label_text(np.datetime64("2020-01-10", "ns")) == "2020-01-10"
    assert [percent(share) for share in (0, 2e-6, 0.999_998, 1)] == ["0%", "0.0002%", "99.9998%", "100%"]


def test_controls_are_spelled_out_and_unclear_values_quoted():
    values = ["", " a", "a\nb", "missing", "é\x9b"]
    root = points(0, {0: 0, 1: 0, 2: 0, 3: 1, 4: 1}, [{0: 2}, {1: 1}])
    model = model_of(root, columns={"\x1b[2J": values}, classes=["\r", "\u202e"])
    assert to_text(unshrunk(model)).splitlines()[1:] == [
        r'|-- \x1b[2J in {"", " a", a\nb} -> \r  (\u202e: 0% of 2 rows)',
        r'`-- \x1b[2J in {"missing", é\x9b} -> \u202e  (\u202e: 100% of 1 row)',
    ]


@pytest.mark.parametrize("seed", range(10))
def test_merged_conditions_hold_for_just_the_rows_that_reach_a_node(seed):
    model, rows = handmade.random_model(seed), handmade.random_rows(seed, 300)
    tree, merged = model.tree, {0: {}}
    for node in range(tree.n_nodes):
        for child, test in child_conditions(tree, model.schema, node).items():
            merged[child] = merged[node] | {test.column: test.intersect(merged[node].get(test.column, test))}

    def holds(test, value):
        return test.missing if np.isnan(value) else any(a <= value <= b for a, b in test.intervals)

    for row in rows:
        met = [node for node, tests in merged.items() if all(holds(t, row[c]) for c, t in tests.items())]
        assert met[-1] == handmade.route(tree, row)
        assert [-1, *met[:-1]] == tree.parent[met].tolist()


def test_a_tree_3000_levels_deep():
    model = unshrunk(handmade.chain(3000))
    lines = to_text(model).splitlines()
    assert len(lines) == 6001
    assert lines[-1] == " " * 128 + "[depth 3000] x0 > 2999 -> 0  (1: 0% of 1 row)"
    assert to_rules(model).splitlines()[-2].startswith("IF 2998 < x0 <= 2999 THEN 1 ")
    assert explain(model, [6000]) == [[f"x0 > {level}" for level in range(3000)]]


def test_a_forest_has_only_a_summary():
    forest = replace(handmade.small_forest(), earned=np.array([0.2]))
    assert to_text(forest).splitlines() == [
        "Forest of 2 trees on 1 column and 2 classes",
        "Mean leaves: 1.5",
        "Greatest depth: 1",
        "Out-of-bag accuracy: 75.0%",
        "Most important columns:",
        "  100.0%  x",
    ]
    for export in (to_rules, exports.to_dot, exports.to_svg, exports.tree_figure, exports.plot):
        with pytest.raises(ValueError, match="forest"):
            export(forest)


def test_importing_is_light():
    code = "import sys, gpuami.exports, gpuami.tree.file; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"matplotlib", "numba", "onnx", "pandas", "sklearn", "sqlglot"} & set(loaded.split())
