"""A tree as DOT, as SVG with no outside program, or on Matplotlib axes.

Each picture takes `max_depth` and `max_nodes`: nodes below that depth, and the smallest beyond that number,
are only counted. Its further `options` are `feature_names` and `positive`, as for `to_text`.
"""

import re
import unicodedata
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.exports.charts import INK, LINE, LITERAL, MAX_TEXT, MUTED, PALETTE, PAPER
from gpuami.exports.text import Limit, NodeTexts, outline
from gpuami.exports.wording import class_texts, printable, with_names
from gpuami.rules.common import LEAF
from gpuami.tree.model import Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_INCHES, MAX_NODES, MAX_VALUES = 60, 63, 4
# Lengths are in points, from the top left corner.
_POINTS_PER_INCH, _FONT_SIZE = 72, 11
_MARGIN, _PADDING, _GAP = 12, 8, 26
_CARD_HEIGHT, _ROW_HEIGHT, _LEGEND_HEIGHT = 46, 54, 20
_FONTS = "'DejaVu Sans Mono', Menlo, 'Liberation Mono', Consolas, monospace"


class Card(NamedTuple):
    """A node's box or, if it has no `shares`, a note on the nodes that are left out.

    Attributes:
        parent: The position of its parent's card; -1 for the root.
        title: The test that leads to the node, or the note.
        label: The predicted class, which pictures set in bold. It may be empty.
        summary: What follows on that line: the node's training rows, and one class's rate.
        shares: The colour and the share of rows of each class.
    """

    parent: int
    depth: int
    title: str
    label: str = ""
    summary: str = ""
    fill: str = PAPER
    border: str = LINE
    shares: tuple[tuple[str, float], ...] = ()

    @property
    def caption(self) -> str:
        return f"{self.label} {self.summary}" if self.label else self.summary


def _cards(
    model: Model, max_depth: Limit, max_nodes: Limit, feature_names: Any = None, positive: Any = None
) -> list[Card]:
    model = with_names(model, feature_names)
    tree, texts, made = model.tree, NodeTexts(model, MAX_TEXT, positive), []
    for node, parent, depth, title in outline(model, max_depth, max_nodes, MAX_VALUES, MAX_TEXT):
        if node is None:
            made.append(Card(parent, depth, title))
            continue
        colour = PALETTE[model.node_classes[node] % len(PALETTE)]
        if len(model.classes) <= len(PALETTE):
            own = slice(*tree.count_first[node : node + 2])
            rows = [(PALETTE[c], n) for c, n in zip(tree.count_class[own], tree.count[own], strict=True)]
        else:  # colours repeat, so they could not tell the classes apart
            rows = [(colour, texts.correct[node]), (LINE, texts.support[node] - texts.correct[node])]
        is_leaf = tree.column[node] == LEAF
        tint = "#" + bytes(255 - (255 - channel) // 7 for channel in bytes.fromhex(colour[1:])).hex()
        fill, border = (tint, colour) if is_leaf else (PAPER, LINE)
        shares = tuple((paint, int(n) / texts.support[node]) for paint, n in rows if n)
        label, summary = f"{texts.labels[node]}:", texts.summary(node)
        if texts.positive is not None:
            label, summary = (texts.labels[node], f"({summary})") if is_leaf else ("", summary)
        made.append(Card(parent, depth, title, label, summary, fill, border, shares))
    return made


def to_dot(model: Model, max_depth: Limit = None, max_nodes: Limit = None, **options: Any) -> str:
    """A digraph in Graphviz's language."""
    lines = [
        "digraph tree {",
        "  graph [rankdir=LR, ordering=out, nodesep=0.12, ranksep=0.4];",
        f'  node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11, fontcolor="{INK}"];',
        f'  edge [color="{LINE}", arrowsize=0.6, tailport=e, headport=w];',
    ]
    for position, card in enumerate(_cards(model, max_depth, max_nodes, **options)):
        box = f'{_quote(card.title, card.caption)}, color="{card.border}", fillcolor="{card.fill}"'
        note = f'{_quote(card.title)}, shape=none, style="", fontcolor="{MUTED}"'
        lines.append(f"  {position} [label={box if card.shares else note}];")
        if card.depth:
            lines.append(f"  {card.parent} -> {position};")
    return "\n".join([*lines, "}"])


def _quote(*lines: str) -> str:
    """Graphviz expands backslash sequences, and entities such as `&lt;`, even in plain labels."""
    escaped = (re.sub(r"&(?=#?\w*;)", "&amp;", re.sub(r'["\\]', r"\\\g<0>", line)) for line in lines)
    return '"' + r"\n".join(escaped) + '"'


class Drawing:
    """A tree laid out from left to right, so that long tests widen each level rather than each leaf.

    Attributes:
        lines: The points of each. They are painted first, and the texts last.
        boxes: Each one's left, top, width, height, fill, border and corner radius.
        texts: Each one's left, baseline, text, colour and weight.
    """

    def __init__(self, model: Model, max_depth: Limit, max_nodes: Limit, **options: Any) -> None:
        self.lines, self.boxes, self.texts = list[Any](), list[Any](), list[Any]()
        cards = _cards(model, max_depth, max_nodes, **options)
        widths = np.zeros(max(card.depth for card in cards) + 1)
        for card in cards:
            text = max(_width(card.title), _width(card.caption))
            widths[card.depth] = max(widths[card.depth], text + 2 * _PADDING)
        lefts = _MARGIN + np.cumsum([0, *(widths + _GAP)])
        self.width, self.height = lefts[-1] - _GAP + _MARGIN, _MARGIN
        if len(model.classes) <= len(PALETTE):
            self._add_legend(printable(label, MAX_TEXT) for label in class_texts(model))
        tops = self.height + _ROW_HEIGHT * tidy_rows([card.parent for card in cards])
        self.height = tops.max() + _CARD_HEIGHT + _MARGIN
        self.inches = np.array([self.width, self.height]) / _POINTS_PER_INCH
        self.inches *= min(1, MAX_INCHES / self.inches.max())
        for card, top in zip(cards, tops.tolist(), strict=True):
            left = float(lefts[card.depth])
            self._add_card(card, left, top, float(widths[card.depth]))
            if card.depth:
                start, end = tops[card.parent] + _CARD_HEIGHT / 2, top + _CARD_HEIGHT / 2
                bend = left - _GAP / 2
                self.lines.append([(left - _GAP, start), (bend, start), (bend, end), (left, end)])

    def _add_legend(self, labels: Iterable[str]) -> None:
        x: float = _MARGIN
        for label, colour in zip(labels, PALETTE, strict=False):
            width = 14 + _width(label)
            self.width = max(self.width, width + 2 * _MARGIN)
            if x > _MARGIN and x + width > self.width - _MARGIN:
                x, self.height = _MARGIN, self.height + _LEGEND_HEIGHT
            self.boxes.append((x, self.height, 10, 10, colour, "none", 2))
            self.texts.append((x + 14, self.height + 9, label, MUTED, "normal"))
            x += width + 16
        self.height += _LEGEND_HEIGHT

    def _add_card(self, card: Card, left: float, top: float, width: float) -> None:
        x = left + _PADDING
        if not card.shares:
            self.texts.append((x, top + _CARD_HEIGHT / 2 + 3, card.title, MUTED, "normal"))
            return
        self.boxes.append((left, top, width, _CARD_HEIGHT, card.fill, card.border, 5))
        self.texts += [
            (x, top + 16, card.title, INK, "normal"),
            (x, top + 31, card.label, INK, "bold"),
            (x + _width(card.caption.removesuffix(card.summary)), top + 31, card.summary, MUTED, "normal"),
        ]
        for colour, share in card.shares:
            self.boxes.append((x, top + 37, length := share * (width - 2 * _PADDING), 4, colour, "none", 0))
            x += length

    def paint(self, ax: "Axes") -> "Axes":
        from matplotlib.collections import LineCollection, PatchCollection
        from matplotlib.patches import FancyBboxPatch

        ax.set(xlim=(0, self.width), ylim=(self.height, 0), aspect="equal")
        ax.set_axis_off()
        ax.apply_aspect()
        scale = ax.bbox.width / ax.figure.dpi * _POINTS_PER_INCH / self.width

        ax.add_collection(LineCollection(self.lines, colors=LINE, linewidths=scale, zorder=1))
        boxes = [
            FancyBboxPatch((x, y), width, height, f"round,pad=0,rounding_size={radius}", fc=fill, ec=border)
            for x, y, width, height, fill, border, radius in self.boxes
        ]
        patches = PatchCollection(boxes, match_original=True, zorder=2)
        patches.set_linewidth(scale)
        ax.add_collection(patches)
        # Font hinting can widen each character by half a pixel, so the font is made that much smaller.
        size = max(_FONT_SIZE * scale - 0.83 * _POINTS_PER_INCH / ax.figure.dpi, 1)
        for x, y, text, colour, weight in self.texts:
            ax.text(x, y, text, c=colour, weight=weight, size=size, family="monospace", **LITERAL)
        return ax


def tidy_rows(parent: list[int]) -> NDArray[np.float64]:
    """A row for each node, given depth first. Each leaf has its own, and a parent lies amid its children."""
    last_child = {above: node for node, above in enumerate(parent) if node}
    rows = np.cumsum([node not in last_child for node in range(len(parent))]) - 1.0
    for node in sorted(last_child, reverse=True):
        rows[node] = (rows[node + 1] + rows[last_child[node]]) / 2
    return rows


def _width(text: str) -> float:
    """The font is monospaced, so that this is known without measuring."""
    return 0.605 * _FONT_SIZE * sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def to_svg(model: Model, max_depth: Limit = None, max_nodes: Limit = None, **options: Any) -> str:
    """An SVG document."""
    drawing = Drawing(model, max_depth, max_nodes, **options)
    right, bottom = round(drawing.width), round(drawing.height)
    size = f'width="{right}" height="{bottom}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {right} {bottom}"'
        f' font-family="{_FONTS}" font-size="{_FONT_SIZE}" xml:space="preserve" style="white-space: pre">',
        f'<rect {size} fill="{PAPER}"/>',
    ]
    for line in drawing.lines:
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in line)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{LINE}"/>')
    parts += [
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="{radius}"'
        f' fill="{fill}" stroke="{border}"/>'
        for x, y, width, height, fill, border, radius in drawing.boxes
    ]
    parts += [
        f'<text x="{x:.1f}" y="{y:.1f}" fill="{colour}" font-weight="{weight}">{escape(text, False)}</text>'
        for x, y, text, colour, weight in drawing.texts
    ]
    return "\n".join([*parts, "</svg>"])


def plot(
    model: Model, ax: Any = None, max_depth: Limit = None, max_nodes: Limit = MAX_NODES, **options: Any
) -> "Axes":
    """Draw a tree, scaled to fit `ax` or on a new pyplot figure of its own size, and return the axes."""
    drawing = Drawing(model, max_depth, max_nodes, **options)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=tuple(drawing.inches)).add_axes((0, 0, 1, 1))
    return drawing.paint(ax)


def tree_figure(
    model: Model, max_depth: Limit = None, max_nodes: Limit = MAX_NODES, **options: Any
) -> "Figure":
    """The same picture on a figure of its own size, made without pyplot, for `save_figure`."""
    from matplotlib.figure import Figure

    drawing = Drawing(model, max_depth, max_nodes, **options)
    drawing.paint((figure := Figure(tuple(drawing.inches))).add_axes((0, 0, 1, 1)))
    return figure
