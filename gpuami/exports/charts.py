"""Charts of scores and of errors, as Matplotlib figures made without pyplot."""

import io
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuami.data.labels import label_text
from gpuami.exports.cards import INK, LINE, MAX_TEXT, MUTED, PALETTE, PAPER
from gpuami.exports.plotting import LITERAL
from gpuami.exports.wording import printable
from gpuami.files.atomic import atomic_write

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Each format, with the metadata that would make its bytes depend on the time.
FIGURE_FORMATS: dict[str, Any] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_MAX_TICKS = 50  # beyond these, only every few rows and columns are named
_MAX_ANNOTATED = 20  # beyond these rows or columns, cells have no room for their numbers
_INCHES_PER_CHARACTER = 0.085


def ranking_chart(
    names: Iterable[Any], scores: ArrayLike, score_name: str = "AMI", max_bars: int = 30
) -> "Figure":
    """Bars for the highest scores, the best at the top."""
    texts, values = _texts(names), np.asarray(scores, float)
    if values.shape != (len(texts),) or not texts:
        raise ValueError(f"expected a score for each of {len(texts)} names, but got shape {values.shape}")
    best = np.argsort(-values, kind="stable")[:max_bars]
    shown = [texts[position] for position in best]
    ax = _axes(5.5 + _inches(shown), 1.1 + 0.26 * len(best))
    bars = ax.barh(range(len(best)), values[best], height=0.72, color=PALETTE[0])
    ax.bar_label(bars, fmt="%.3g", padding=3, color=MUTED, size=9)
    ax.set_yticks(range(len(best)), shown, **LITERAL)
    ax.set_ylim(len(best) - 0.4, -0.6)
    ax.margins(x=0.14)
    ax.set_xlabel(printable(score_name), **LITERAL)
    if len(best) < len(texts):
        ax.set_title(f"The best {len(best):,} of {len(texts):,} columns", loc="left", size=11)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.tick_params(left=False)
    return cast("Figure", ax.figure)


def confusion_chart(labels: Iterable[Any], counts: ArrayLike) -> "Figure":
    """`counts[i, j]` rows of class i were predicted as j. Shading by row keeps rare classes visible."""
    names, cells = _texts(labels), np.asarray(counts)
    shares = cells / np.maximum(cells.sum(axis=-1, keepdims=True), 1)
    ax = _grid(names, names, shares, "Share of the true class", (0, 1))
    _annotate(ax, cells, "{:,}")
    ax.set(xlabel="Predicted class", ylabel="True class")
    return cast("Figure", ax.figure)


def heat_map(
    row_names: Iterable[Any], column_names: Iterable[Any], values: ArrayLike, score_name: str = "AMI"
) -> "Figure":
    """A matrix of scores, shape (rows, columns)."""
    cells = np.asarray(values, float)
    finite = cells[np.isfinite(cells)]
    limits = finite.min(initial=0), finite.max(initial=0) or 1
    ax = _grid(_texts(row_names), _texts(column_names), cells, score_name, limits)
    _annotate(ax, cells, "{:z.2f}")
    return cast("Figure", ax.figure)


def rates_chart(axes: dict[str, list[str]], rates: NDArray[Any], counts: NDArray[Any], name: str) -> "Figure":
    """A rate or a mean for each cell of two columns' table, with its rows. `axes` has each one's groups."""
    (first, rows), (second, columns) = axes.items()
    known = rates[counts > 0] if counts.any() else np.zeros(1)
    ax = _grid(_texts(rows), _texts(columns), rates, name, (known.min(), known.max()))
    texts = [f"{rate:z.3g}\nn={n:,}" if n else "-" for rate, n in zip(rates.flat, counts.flat, strict=True)]
    _annotate(ax, np.reshape(texts, rates.shape), "{}")
    ax.set_ylabel(printable(first, MAX_TEXT), **LITERAL)
    ax.set_xlabel(printable(second, MAX_TEXT), **LITERAL)
    return cast("Figure", ax.figure)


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


def _axes(width: float, height: float) -> "Axes":
    from matplotlib.figure import Figure

    return Figure((width, height), layout="compressed").add_subplot()


def _grid(
    rows: list[str], columns: list[str], shades: NDArray[Any], shade_name: str, limits: tuple[float, float]
) -> "Axes":
    if shades.shape != (len(rows), len(columns)) or not shades.size:
        raise ValueError(f"expected a matrix of shape {len(rows), len(columns)}, but got {shades.shape}")
    height, width = (min(max(0.55 * length, 2.6), 10) for length in shades.shape)
    upright = _inches(columns) < width / min(len(columns), _MAX_TICKS)
    ax = _axes(width + 1.8 + _inches(rows), height + 0.8 + (0 if upright else _inches(columns)))
    image = ax.imshow(shades, cmap="Blues", vmin=limits[0], vmax=limits[1], aspect="auto")
    bar = ax.figure.colorbar(image, aspect=8 * height)
    bar.set_label(printable(shade_name), **LITERAL)
    for axis, names in ((ax.xaxis, columns), (ax.yaxis, rows)):
        step = math.ceil(len(names) / _MAX_TICKS)
        axis.set_ticks(range(0, len(names), step), names[::step], **LITERAL)
    ax.tick_params("x", rotation=0 if upright else 90)
    ax.tick_params(length=0)
    for axes in (ax, bar.ax):
        axes.spines[:].set_color(LINE)
    return ax


def _annotate(ax: "Axes", cells: NDArray[Any], pattern: str) -> None:
    if max(cells.shape) <= _MAX_ANNOTATED:
        image: Any = ax.images[0]
        is_dark = np.ma.filled(image.norm(image.get_array()), 0) > 0.55
        for (row, column), cell in np.ndenumerate(cells):
            text, colour = pattern.format(cell), PAPER if is_dark[row, column] else INK
            size = min(9, 54 / max(map(len, text.splitlines())))
            ax.text(column, row, text, ha="center", va="center", size=size, color=colour, in_layout=False)
