import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from gpuami import exports
from gpuami.exports.pictures import tidy_rows
from tests.exports import handmade
from tests.exports.handmade import every_form, model_of, points

ODD = [handmade.ODD_NAME, r"$\frac$ &lt; \N", "O'Neil\n\x1b"]
SHOWN = [*ODD[:2], r"O'Neil\n\x1b"]
TESTS = {f"{SHOWN[0]} = {SHOWN[1]}", f"{SHOWN[0]} = {SHOWN[2]}"}


def odd_model():
    return model_of(points(0, {0: 0, 1: 1}, [{0: 2}, {1: 1}]), columns={ODD[0]: ODD[1:]}, classes=ODD[1:])


def svg_texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")]


def saved_texts(figure, folder):
    exports.save_figure(figure, folder / "figure.svg")
    return svg_texts((folder / "figure.svg").read_bytes())


def test_svg_text_is_literal():
    assert {*TESTS, *SHOWN[1:], f"{SHOWN[2]}: 33.3% of 3 rows"} <= set(svg_texts(exports.to_svg(odd_model())))


def test_dot_is_escaped():
    dot = exports.to_dot(odd_model())
    assert r'1 [label="5\" <pipe> & co\\ = $\\frac$ &amp;lt; \\N\n' in dot
    assert [line for line in dot.splitlines() if "->" in line] == ["  0 -> 1;", "  0 -> 2;"]


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_shows_the_text_literally():
    dot = exports.to_dot(odd_model()).encode()
    assert set(svg_texts(subprocess.check_output(["dot", "-Tsvg"], input=dot))) >= TESTS


def test_plot_text_is_literal(tmp_path):
    ax = Figure().add_subplot()
    assert exports.plot(odd_model(), ax) is ax
    assert set(saved_texts(ax.figure, tmp_path)) >= TESTS


def test_plot_makes_a_figure_that_its_text_fits():
    pyplot.switch_backend("agg")
    ax = exports.plot(every_form())
    assert pyplot.gcf() is ax.figure
    boxes = [path.get_extents().transformed(ax.transData) for path in ax.collections[1].get_paths()]
    for text in ax.texts[3:]:  # after the legend
        assert any(box.count_contains(text.get_window_extent().corners()) == 4 for box in boxes)
    pyplot.close(ax.figure)


@pytest.mark.parametrize("seed", range(10))
def test_the_layout_is_tidy(seed):
    tree = (model := handmade.random_model(seed, depth=7)).tree
    nodes, parents, *_ = zip(*exports.text.outline(model, None, None, None), strict=True)
    rows = tidy_rows(list(parents))[np.argsort(nodes)]
    assert rows.min() == 0
    assert rows.max() <= tree.n_leaves - 1
    assert all((np.diff(rows[level]) >= 1).all() for level in tree.levels)
    inner = np.flatnonzero(tree.column >= 0)
    middle = (rows[tree.first_child[inner]] + rows[tree.first_child[inner + 1] - 1]) / 2
    np.testing.assert_allclose(rows[inner], middle)


@pytest.mark.parametrize("max_nodes", [1, 2, 7, 31])
def test_a_cut_tree_accounts_for_every_leaf(max_nodes):
    model = handmade.random_model(8, depth=8)
    dot = exports.to_dot(model, 5, max_nodes)
    hidden = sum(map(int, re.findall(r"\.\.\. (\d+) more lea", dot)))
    assert max_nodes - 1 <= dot.count("fillcolor") <= max_nodes
    assert hidden + len(re.findall('fillcolor="(?!#ffffff)', dot)) == model.tree.n_leaves


def test_a_cut_tree_shows_the_largest_branches_of_a_wide_split():
    root = points(0, {v: v for v in range(1000)}, [{v: v + 1} for v in range(1000)])
    texts = svg_texts(exports.to_svg(model_of(root, classes=range(1000)), max_nodes=31))
    assert [text for text in texts if text.startswith("x")] == [f"x = {v}" for v in range(992, 1000)]
    assert texts[-1] == "... 992 more leaves"


def test_a_tree_3000_levels_deep():
    model = handmade.chain(3000)
    assert "x0 > 2999" in svg_texts(exports.to_svg(model))
    assert exports.to_dot(model).count(" -> ") == 6000


def test_the_ranking_has_the_best_on_top(tmp_path):
    figure = exports.ranking_chart([*ODD, "last"], [0.2, 0.5, 0.1, -0.01], max_bars=3)
    (ax,) = figure.axes
    assert [bar.get_width() for bar in ax.patches] == [0.5, 0.2, 0.1]
    assert ax.yaxis_inverted()
    texts = saved_texts(figure, tmp_path)
    assert [text for text in texts if text in SHOWN] == [SHOWN[1], SHOWN[0], SHOWN[2]]
    assert "The best 3 of 4 columns" in texts
    assert not pyplot.get_fignums()


def test_confusion_is_shaded_by_row(tmp_path):
    figure = exports.confusion_chart(ODD, [[3000, 1000, 0], [0, 2, 0], [0, 0, 0]])
    ax = figure.axes[0]
    assert ax.images[0].get_array().tolist() == [[0.75, 0.25, 0], [0, 1, 0], [0, 0, 0]]
    assert {text.get_position(): text.get_text() for text in ax.texts}[1, 0] == "1,000"
    assert [text for text in saved_texts(figure, tmp_path) if text in SHOWN] == SHOWN * 2


def test_a_large_heat_map_names_every_few_rows():
    values = np.random.default_rng(0).random((300, 3))
    ax = exports.heat_map(range(300), ODD, values).axes[0]
    np.testing.assert_array_equal(ax.images[0].get_array(), values)
    assert [text.get_text() for text in ax.get_yticklabels()] == [str(row) for row in range(0, 300, 6)]
    assert [text.get_text() for text in ax.get_xticklabels()] == SHOWN


def test_names_must_match_the_numbers():
    with pytest.raises(ValueError, match="each of 3 names"):
        exports.ranking_chart(ODD, [1])
    with pytest.raises(ValueError, match=r"shape \(3, 3\)"):
        exports.confusion_chart(ODD, [[1]])


def test_the_extension_picks_the_format(tmp_path):
    for name, start in (("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF"), ("a.svg", b"<?xml")):
        exports.save_figure(Figure((1, 1)), tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    with pytest.raises(ValueError, match=r"\.png, \.svg, \.pdf"):
        exports.save_figure(Figure(), tmp_path / "a.txt")
    assert len(list(tmp_path.iterdir())) == 3
