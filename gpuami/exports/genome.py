"""Pictures of p-values: a Manhattan and a QQ plot for variants, and a volcano plot for two classes."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuami.exports.cards import INK, LINE, MAX_TEXT, MUTED, PALETTE
from gpuami.exports.plotting import LITERAL
from gpuami.exports.wording import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

GRID = 1500  # of points that share a cell of so fine a grid, one is drawn
GAP = 0.004  # between chromosomes, as a share of them all
LEAST_NAMED_SHARE = 0.012  # a shorter chromosome has no room for its name
MOST_NAMED_HITS = 5
HEIGHT = "-log10 p"


def association_chart(
    names: Any, chromosomes: Any, positions: Any, p_values: Any, is_hit: Any, inflation: float
) -> "Figure":
    """Each argument but `inflation` has a value for each variant. Hits are set off, and the best named."""
    from matplotlib.figure import Figure

    figure, heights = Figure((13, 4.2), layout="constrained"), -np.log10(p_values)
    manhattan, qq = figure.subplots(1, 2, width_ratios=(2.4, 1), sharey=True)
    places, shade = _lay_out(manhattan, np.asarray(chromosomes, str), np.asarray(positions))
    for chosen, colour in (~is_hit & shade, MUTED), (~is_hit & ~shade, PALETTE[0]), (is_hit, PALETTE[1]):
        _points(manhattan, places[chosen], heights[chosen], colour)
    _name_hits(manhattan, names, places, heights, is_hit)
    manhattan.set(ylabel=HEIGHT, ylim=(0, 1.1 * max(heights.max(), 1)))
    manhattan.set_title(f"{is_hit.sum():,} of {len(is_hit):,} variants are discoveries", loc="left", size=11)

    expected = -np.log10(np.arange(1, len(heights) + 1) / (len(heights) + 1))
    qq.axline((0, 0), slope=1, color=LINE, linewidth=1)
    _points(qq, expected, np.sort(heights)[::-1], INK)
    qq.set(xlabel=f"{HEIGHT} by chance", xlim=(0, 1.05 * expected[0]))
    qq.set_title(f"Genomic inflation {inflation:.2f}" if np.isfinite(inflation) else "", loc="left", size=11)
    for ax in manhattan, qq:
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def volcano_chart(names: Any, auc: Any, p_values: Any, is_hit: Any, classes: Any) -> "Figure":
    """Each argument but the two `classes` has a value for each column. One with no AUC stands at a half."""
    from matplotlib.figure import Figure

    ax = (figure := Figure((6.5, 5), layout="constrained")).add_subplot()
    places, heights = np.nan_to_num(auc, nan=0.5), -np.log10(p_values)
    ax.axvline(0.5, color=LINE, linewidth=1)
    for chosen, colour in (~is_hit, MUTED), (is_hit, PALETTE[1]):
        _points(ax, places[chosen], heights[chosen], colour)
    _name_hits(ax, names, places, heights, is_hit)
    first, second = (printable(label, MAX_TEXT) for label in classes)
    ax.set_xlabel(f"AUC: 0 if always higher in {first}, and 1 if in {second}", **LITERAL)
    ax.set(ylabel=HEIGHT, xlim=(-0.06, 1.06), ylim=(0, 1.1 * max(heights.max(), 1)))
    ax.set_title(f"{is_hit.sum():,} of {len(is_hit):,} columns are discoveries", loc="left", size=11)
    ax.spines[["top", "right"]].set_visible(False)
    return figure


def _name_hits(ax: "Axes", names: Any, places: Any, heights: Any, is_hit: Any) -> None:
    """Names the highest, as far as there is room between their `places`, which run from 0 to 1."""
    named: list[float] = []
    for hit in np.flatnonzero(is_hit)[np.argsort(-heights[is_hit], kind="stable")][:GRID]:
        if len(named) < MOST_NAMED_HITS and all(abs(places[hit] - other) > 0.1 for other in named):
            named.append(places[hit])
            text, point = printable(names[hit], MAX_TEXT), (places[hit], heights[hit])
            ax.annotate(text, point, (0, 4), textcoords="offset points", ha="center", size=8, **LITERAL)


def _natural(name: str) -> tuple[Any, ...]:
    """Sorts 2 before 10, and both before X."""
    number = re.fullmatch(r"(?:chr)?([0-9]{1,9})", name, re.IGNORECASE)
    return (0, int(number[1]), name) if number else (1, 0, name)


def _lay_out(ax: "Axes", chromosomes: NDArray[Any], positions: NDArray[Any]) -> tuple[Any, Any]:
    """Labels the axis, and returns each variant's place from 0 to 1 and whether its chromosome is shaded."""
    names, code = np.unique(chromosomes, return_inverse=True)
    order = np.array(sorted(range(len(names)), key=lambda i: _natural(names[i])))
    names, code = names[order], order.argsort()[code]
    if positions.min() == positions.max():  # a file with no map
        positions = np.arange(len(positions))
    first, last = np.full(len(names), np.inf), np.full(len(names), -np.inf)
    np.minimum.at(first, code, positions)
    np.maximum.at(last, code, positions)
    lengths = last - first + 1
    gap = lengths.sum() * min(GAP, 0.1 / len(names))
    ends = np.cumsum(lengths + gap)
    is_named = lengths > LEAST_NAMED_SHARE * ends[-1]
    labels = [printable(name, MAX_TEXT) for name in names[is_named]]
    ax.set_xticks((ends - lengths / 2)[is_named] / ends[-1], labels, size=8, **LITERAL)
    ax.set(xlabel="Chromosome", xlim=(-0.01, 1.01))
    return (ends[code] - last[code] + positions) / ends[-1], code % 2 == 1


def _points(ax: "Axes", x: NDArray[Any], y: NDArray[Any], colour: str) -> None:
    across, up = ((part * GRID / max(part.max(initial=0), 1)).astype(np.int64) for part in (x, y))
    drawn = np.unique(across * (GRID + 1) + up, return_index=True)[1]
    ax.plot(x[drawn], y[drawn], ".", markersize=4, color=colour, rasterized=True)
