"""What the boxes of a tree's picture say, and their colours."""

from typing import Any, NamedTuple

from gpuami.exports.outline import outline
from gpuami.exports.wording import NodeTexts
from gpuami.rules.common import LEAF
from gpuami.tree.model import Model

PALETTE = (
    *("#2f6fb0", "#e07b1a", "#2e9464", "#c9404d", "#8460b8"),
    *("#8c6247", "#d365ac", "#1aa3b8", "#9aa01f", "#4d5866"),
)
INK, MUTED, LINE, PAPER = "#1f2630", "#5b6573", "#aab2bd", "#ffffff"
MAX_TEXT = 48  # characters of a name, a value or a label
_MAX_VALUES = 4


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


def cards(model: Model, max_depth: int | None, max_nodes: int | None, positive: Any) -> list[Card]:
    """The cards in depth-first order."""
    tree, texts, made = model.tree, NodeTexts(model, MAX_TEXT, positive), []
    for node, parent, depth, condition, note in outline(model, max_depth, max_nodes):
        if note:
            made.append(Card(parent, depth, note))
            continue
        colour = PALETTE[model.node_classes[node] % len(PALETTE)]
        if len(model.classes) <= len(PALETTE):
            own = slice(*tree.count_first[node : node + 2])
            rows = [(PALETTE[c], n) for c, n in zip(tree.count_class[own], tree.count[own], strict=True)]
        else:  # colours repeat, so they could not tell the classes apart
            rows = [(colour, texts.correct[node]), (LINE, texts.support[node] - texts.correct[node])]
        title = condition.describe(model.schema, _MAX_VALUES, MAX_TEXT) if condition else "all rows"
        is_leaf = tree.column[node] == LEAF
        fill, border = (_tint(colour), colour) if is_leaf else (PAPER, LINE)
        shares = tuple((paint, int(n) / texts.support[node]) for paint, n in rows if n)
        label, summary = f"{texts.labels[node]}:", texts.summary(node)
        if texts.positive is not None:
            label, summary = (texts.labels[node], f"({summary})") if is_leaf else ("", summary)
        made.append(Card(parent, depth, title, label, summary, fill, border, shares))
    return made


def _tint(colour: str) -> str:
    return "#" + bytes(255 - (255 - channel) // 7 for channel in bytes.fromhex(colour[1:])).hex()
