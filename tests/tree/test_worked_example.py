"""docs/design.md follows one table through a level. Each of its figures is computed here."""

import re
from pathlib import Path

import numpy as np
import pytest

from gpuami.devices import Hardware
from gpuami.devices.engines import open_engine
from gpuami.rules import criteria
from gpuami.rules.common import COLUMN, LOW, PENALTY, SCORE
from gpuami.rules.draws import ColumnDraws
from gpuami.rules.expectation import child_expected_mi
from gpuami.scoring.evaluator import filled_cells
from gpuami.tree.growing.training_set import TrainingSet
from gpuami.tree.params import make_params

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/design.md").read_text(encoding="utf-8")


def row_of(title):
    """The other cells of the first table row that has this title."""
    return re.search(rf"^\| {title} \| (.*) \|$", PAGE, re.MULTILINE)[1].split(" | ")


X = np.array([row_of("`age`"), row_of("`smoker`")], float).T
y = np.array(row_of("Class"), np.int32)


@pytest.fixture
def fit():
    params = make_params("ami", max_bins=4).for_table(*X.shape)
    rows, categorical = np.arange(len(y), dtype=np.int32), np.array([False, True])
    training = TrainingSet(params, rows, y, None, Hardware("numpy"), None, categorical, np.zeros(2, np.int8))
    binned, root = training.binned(training.open(X), X)
    return open_engine(binned, params.plan(ColumnDraws.every_column(X.shape[1]))), root


def test_the_bins_and_histograms(fit):
    engine, root = fit
    bins, ages = engine.binned.bins, engine.binned.blocks[0]
    edges = bins.edges[bins.first[0] :][: bins.size[0]]
    assert f"end at {', '.join(f'{edge:g}' for edge in edges)}," in PAGE
    assert ages.codes[:, 0].astype(str).tolist() == row_of("Its code")
    tables = {name: np.zeros((size, 2), int) for name, size in zip(("age", "smoker"), bins.size, strict=True)}
    for (name, table), cells in zip(tables.items(), filled_cells(engine.binned, root), strict=True):
        *_, code, label, count = cells
        table[code, label] = count
        assert f" {str(table.tolist())[1:-1]} for `{name}`" in PAGE


@pytest.mark.parametrize(("column", "threshold"), [(0, 29), (0, 44), (0, 57), (1, 0), (0, 41)])
def test_the_scores(fit, column, threshold):
    engine, root = fit
    objective, nodes, goes_left = root.objective, root.nodes, X[:, column] <= threshold
    sides = [np.bincount(y[rows], minlength=2) for rows in (goes_left, ~goes_left)]
    children = criteria.Children(goes_left.sum(), *(criteria.term(objective, side).sum() for side in sides))
    parent, penalty = criteria.parent_of(objective, nodes, 0), engine.every_split(root)[0, column, PENALTY]
    split = criteria.two_way_gain(objective, parent, children, penalty)
    expected_mi = sum(child_expected_mi(objective, nodes, 0, side.sum()) for side in sides)
    normaliser = criteria.full_gain(objective, parent, split.split_info)
    nats = np.array([split.gain + penalty, expected_mi, penalty, normaliser]) / objective.unit
    score, _ = criteria.score_split(objective, parent, split, penalty, expected_mi)
    figures = [*(str(side.tolist()) for side in sides), *(f"{figure:.3f}" for figure in (*nats, score))]
    assert row_of(f"`{('age', 'smoker')[column]}` <= {threshold}") == figures


def test_the_winner_is_refined_and_its_rows_partitioned(fit):
    engine, root = fit
    records = engine.choose(root)
    assert records[0, [COLUMN, LOW]].tolist() == [0, 1]
    assert f"{records[0, SCORE]:.3f}" == row_of("`age` <= 44")[-1]
    [(_, tree, children)] = engine.split(root, records)
    gain, expected_mi, penalty = map(float, row_of(f"`age` <= {tree.branches.high[0]:g}")[2:5])
    assert tree.adjusted_gain[0] == pytest.approx(gain - expected_mi - penalty, abs=0.002)
    for side, rows in zip(("left", "right"), np.split(children.rows, children.sizes[:1]), strict=True):
        assert re.search(rf"{re.escape(str(rows.tolist()))} go\s+{side}", PAGE)


def test_the_table_of_stages_names_real_files():
    folders = "", "devices/numpy", "devices/cpu", "devices/cuda"
    for stage in "Binning", "Histogram", "Splitting", "Refining", "Partition", "Predict":
        for folder, cell in zip(folders, row_of(stage), strict=True):
            for name in re.findall("`(.*?)`", cell):
                assert (ROOT / "gpuami" / folder / name).exists()
