"""Charts of scores, errors and p-values, as Matplotlib figures made without pyplot."""

import io
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuami.data.labels import label_text
from gpuami.exports.wording import printable
from gpuami.files.atomic import atomic_write

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PALETTE = (
    *("#2f6fb0", "#e07b1a", "#2e9464", "#c9404d", "#8460b8"),
    *("#8c6247", "#d365ac", "#1aa3b8", "#9aa01f", "#4d5866"),
)
INK, MUTED, LINE, PAPER = "#1f2630", "#5b6573", "#aab2bd", "#ffffff"
MAX_TEXT = 48  # characters of a name, a value or a label
# Without these, Matplotlib reads text between dollar signs as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
# Each format, with the metadata that would make its bytes depend on the time.
FIGURE_FORMATS: dict[str, Any] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_MAX_TICKS = 50  # beyond these, only every few rows and columns are named
_MAX_ANNOTATED = 20  # beyond these rows or columns, cells have no room for their numbers
_INCHES_PER_CHARACTER = 0.085
GRID = 1500  # of points that share a cell of so fine a grid, one is drawn
GAP = 0.004  # between chromosomes, as a share of them all
LEAST_NAMED_SHARE = 0.012  # a shorter chromosome has no room for its name
MOST_NAMED_HITS = 5
HEIGHT = "-log10 p"


def new_axes(size: tuple[float, float], *grid: int, layout: Any = "constrained", **options: Any) -> Any:
    """`subplots` on a new figure of so many inches, each with a line only at its left and its foot."""
    from matplotlib.figure import Figure

    axes = (figure := Figure(size, layout=layout)).subplots(*grid, **options)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def set_title(ax: "Axes", text: str, size: int = 11, **style: Any) -> None:
    ax.set_title(printable(text, 2 * MAX_TEXT), loc="left", size=size, **style, **LITERAL)


def ranking_chart(
    names: Iterable[Any], scores: ArrayLike, score_name: str = "AMI", max_bars: int = 30
) -> "Figure":
    """Bars for the highest scores, the best at the top."""
    texts, values = _texts(names), np.asarray(scores, float)
    if values.shape != (len(texts),) or not texts:
        raise ValueError(f"expected a score for each of {len(texts)} names, but got shape {values.shape}")
    best = np.argsort(-values, kind="stable")[:max_bars]
    shown = [texts[position] for position in best]
    ax = new_axes((5.5 + _inches(shown), 1.1 + 0.26 * len(best)), layout="compressed")
    bars = ax.barh(range(len(best)), values[best], height=0.72, color=PALETTE[0])
    ax.bar_label(bars, fmt="%.3g", padding=3, color=MUTED, size=9)
    ax.set_yticks(range(len(best)), shown, **LITERAL)
    ax.set_ylim(len(best) - 0.4, -0.6)
    ax.margins(x=0.14)
    ax.set_xlabel(printable(score_name), **LITERAL)
    if len(best) < len(texts):
        set_title(ax, f"The best {len(best):,} of {len(texts):,} columns")
    ax.spines["left"].set_visible(False)
    ax.tick_params(left=False)
    return ax.figure


def confusion_chart(labels: Iterable[Any], counts: ArrayLike) -> "Figure":
    """`counts[i, j]` rows of class i were predicted as j. Shading by row keeps rare classes visible."""
    names, cells = list(labels), np.asarray(counts)
    shares = cells / np.maximum(cells.sum(axis=-1, keepdims=True), 1)
    ax = _grid(names, names, shares, "Share of the true class", (0, 1), lambda at: f"{cells[at]:,}")
    ax.set(xlabel="Predicted class", ylabel="True class")
    return ax.figure


def heat_map(
    row_names: Iterable[Any], column_names: Iterable[Any], values: ArrayLike, score_name: str = "AMI"
) -> "Figure":
    """A matrix of scores, shape (rows, columns)."""
    cells = np.asarray(values, float)
    finite = cells[np.isfinite(cells)]
    limits = finite.min(initial=0), finite.max(initial=0) or 1
    return _grid(row_names, column_names, cells, score_name, limits, lambda at: f"{cells[at]:z.2f}").figure


def rates_chart(axes: dict[str, list[str]], rates: NDArray[Any], counts: NDArray[Any], name: str) -> "Figure":
    """A rate or a mean for each cell of two columns' table, with its rows. `axes` has each one's groups."""
    (first, rows), (second, columns) = axes.items()
    known = rates[counts > 0] if counts.any() else np.zeros(1)
    texts = [f"{rate:z.3g}\nn={n:,}" if n else "-" for rate, n in zip(rates.flat, counts.flat, strict=True)]
    ax = _grid(rows, columns, rates, name, (known.min(), known.max()), np.reshape(texts, rates.shape).item)
    ax.set_ylabel(printable(first, MAX_TEXT), **LITERAL)
    ax.set_xlabel(printable(second, MAX_TEXT), **LITERAL)
    return ax.figure


def save_figure(figure: "Figure", path: str | os.PathLike[str]) -> None:
    """Write a figure atomically, in the format that the path's extension names."""
    extension = Path(path).suffix[1:].lower()
    if extension not in FIGURE_FORMATS:
        raise ValueError(f"{path}: a picture's name must end in one of .{', .'.join(FIGURE_FORMATS)}")
    with atomic_write(path, "wb") as file:
        file.write(figure_bytes(figure, extension))


def figure_bytes(figure: "Figure", format: str) -> bytes:
    """A figure as a file in one of `FIGURE_FORMATS`."""
    import matplotlib

    # Text stays text in SVG, and its element names do not vary from run to run.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "gpuami"}
    with matplotlib.rc_context(settings), io.BytesIO() as file:
        figure.savefig(file, format=format, dpi=150, metadata=FIGURE_FORMATS[format])
        return file.getvalue()


def _texts(names: Iterable[Any]) -> list[str]:
    return [printable(label_text(name), MAX_TEXT) for name in names]


def _inches(texts: list[str]) -> float:
    return _INCHES_PER_CHARACTER * max(map(len, texts))


def _grid(rows: Any, columns: Any, shades: NDArray[Any], shade_name: str, limits: Any, text_at: Any) -> Any:
    """Axes of named rows and columns, whose cells show `text_at((row, column))` if there is room."""
    rows, columns = _texts(rows), _texts(columns)
    if shades.shape != (len(rows), len(columns)) or not shades.size:
        raise ValueError(f"expected a matrix of shape {len(rows), len(columns)}, but got {shades.shape}")
    height, width = (min(max(0.55 * length, 2.6), 10) for length in shades.shape)
    upright = _inches(columns) < width / min(len(columns), _MAX_TICKS)
    size = width + 1.8 + _inches(rows), height + 0.8 + (0 if upright else _inches(columns))
    ax = new_axes(size, layout="compressed")
    image = ax.imshow(shades, cmap="Blues", vmin=limits[0], vmax=limits[1], aspect="auto")
    bar = ax.figure.colorbar(image, aspect=8 * height)
    bar.set_label(printable(shade_name), **LITERAL)
    for axis, names in ((ax.xaxis, columns), (ax.yaxis, rows)):
        step = math.ceil(len(names) / _MAX_TICKS)
        axis.set_ticks(range(0, len(names), step), names[::step], **LITERAL)
    ax.tick_params("x", rotation=0 if upright else 90)
    ax.tick_params(length=0)
    ax.spines[:].set(color=LINE, visible=True)
    bar.ax.spines[:].set_color(LINE)
    if max(shades.shape) <= _MAX_ANNOTATED:
        for (row, column), is_dark in np.ndenumerate(np.ma.filled(image.norm(image.get_array()), 0) > 0.55):
            text, colour = text_at((row, column)), PAPER if is_dark else INK
            points = min(9, 54 / max(map(len, text.splitlines())))
            ax.text(column, row, text, ha="center", va="center", size=points, color=colour, in_layout=False)
    return ax


def association_chart(
    names: Any, chromosomes: Any, positions: Any, p_values: Any, is_hit: Any, inflation: float
) -> "Figure":
    """Each argument but `inflation` has a value for each variant. Hits are set off, and the best named."""
    manhattan, qq = new_axes((13, 4.2), 1, 2, width_ratios=(2.4, 1), sharey=True)
    places, is_shaded = _lay_out(manhattan, np.asarray(chromosomes, str), np.asarray(positions))
    heights = _draw_tests(manhattan, names, places, p_values, is_hit, is_shaded, "variants")
    expected = -np.log10(np.arange(1, len(heights) + 1) / (len(heights) + 1))
    qq.axline((0, 0), slope=1, color=LINE, linewidth=1)
    _points(qq, expected, np.sort(heights)[::-1], INK)
    qq.set(xlabel=f"{HEIGHT} by chance", xlim=(0, 1.05 * expected[0]))
    set_title(qq, f"Genomic inflation {inflation:.2f}" if np.isfinite(inflation) else "")
    return qq.figure


def volcano_chart(names: Any, auc: Any, p_values: Any, is_hit: Any, classes: Any) -> "Figure":
    """Each argument but the two `classes` has a value for each column. One with no AUC stands at a half."""
    ax = new_axes((6.5, 5))
    ax.axvline(0.5, color=LINE, linewidth=1)
    _draw_tests(ax, names, np.nan_to_num(auc, nan=0.5), p_values, is_hit, np.True_, "columns")
    ax.set_xlabel("AUC: 0 if always higher in {}, and 1 if in {}".format(*_texts(classes)), **LITERAL)
    ax.set(xlim=(-0.06, 1.06))
    return ax.figure


def _draw_tests(ax: Any, names: Any, places: Any, p_values: Any, is_hit: Any, is_grey: Any, noun: str) -> Any:
    """Returns the points' heights. The best hits are named, where their `places` from 0 to 1 leave room."""
    heights, named = -np.log10(p_values), list[float]()
    for chosen, colour in (~is_hit & is_grey, MUTED), (~is_hit & ~is_grey, PALETTE[0]), (is_hit, PALETTE[1]):
        _points(ax, places[chosen], heights[chosen], colour)
    for hit in np.flatnonzero(is_hit)[np.argsort(-heights[is_hit], kind="stable")][:GRID]:
        if len(named) < MOST_NAMED_HITS and all(abs(places[hit] - other) > 0.1 for other in named):
            named.append(places[hit])
            text, point = printable(names[hit], MAX_TEXT), (places[hit], heights[hit])
            ax.annotate(text, point, (0, 4), textcoords="offset points", ha="center", size=8, **LITERAL)
    ax.set(ylabel=HEIGHT, ylim=(0, 1.1 * max(heights.max(), 1)))
    set_title(ax, f"{is_hit.sum():,} of {len(is_hit):,} {noun} are discoveries")
    return heights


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
    ax.set_xticks((ends - lengths / 2)[is_named] / ends[-1], _texts(names[is_named]), size=8, **LITERAL)
    ax.set(xlabel="Chromosome", xlim=(-0.01, 1.01))
    return (ends[code] - last[code] + positions) / ends[-1], code % 2 == 1


def _points(ax: "Axes", x: NDArray[Any], y: NDArray[Any], colour: str) -> None:
    across, up = ((part * GRID / max(part.max(initial=0), 1)).astype(np.int64) for part in (x, y))
    drawn = np.unique(across * (GRID + 1) + up, return_index=True)[1]
    ax.plot(x[drawn], y[drawn], ".", markersize=4, color=colour, rasterized=True)
