"""What the boxes of a tree's picture say, and their colours."""

from typing import NamedTuple

from gpuami.exports.outline import outline
from gpuami.exports.wording import Outcomes
from gpuami.tree.model import Model
from gpuami.tree.tree import LEAF

PALETTE = (
    *("#2f6fb0", "#e07b1a", "#2e9464", "#c9404d", "#8460b8"),
    *("#8c6247", "#d365ac", "#1aa3b8", "#9aa01f", "#4d5866"),
)
INK, MUTED, LINE, PAPER = "#1f2630", "#5b6573", "#aab2bd", "#ffffff"
MAX_TEXT = 48  # characters of a name, a value or a label
_MAX_VALUES = 4


class Card(NamedTuple):
    """A node's box or, if it has no `shares`, a note on what is left out.

    Attributes:
        parent: The position of the card above it; -1 for the root.
        depth: 0 for the root.
        title: The test that leads to the node, or the note.
        label: The class that it predicts.
        evidence: Its training rows, and the share that have that class.
        fill: Leaves are tinted by their class.
        border: Likewise.
        shares: The colour and the share of rows of each class.
    """

    parent: int
    depth: int
    title: str
    label: str = ""
    evidence: str = ""
    fill: str = PAPER
    border: str = LINE
    shares: tuple[tuple[str, float], ...] = ()


def cards(model: Model, max_depth: int | None, max_nodes: int | None) -> list[Card]:
    """The cards in depth-first order."""
    tree, outcomes, made = model.tree, Outcomes(model, MAX_TEXT), []
    for node, parent, depth, condition, note in outline(model, max_depth, max_nodes):
        if note:
            made.append(Card(parent, depth, note))
            continue
        colour = PALETTE[outcomes.predicted[node] % len(PALETTE)]
        if len(model.classes) <= len(PALETTE):
            own = slice(*tree.count_first[node : node + 2])
            rows = [(PALETTE[c], n) for c, n in zip(tree.count_class[own], tree.count[own], strict=True)]
        else:  # colours repeat, so they could not tell the classes apart
            rows = [(colour, outcomes.right[node]), (LINE, outcomes.rows[node] - outcomes.right[node])]
        is_leaf = tree.column[node] == LEAF
        made.append(
            Card(
                parent,
                depth,
                condition.describe(model.schema, _MAX_VALUES, MAX_TEXT) if condition else "all rows",
                outcomes.label(node),
                outcomes.evidence(node),
                _tint(colour) if is_leaf else PAPER,
                colour if is_leaf else LINE,
                tuple((paint, int(n) / outcomes.rows[node]) for paint, n in rows if n),
            )
        )
    return made


def _tint(colour: str) -> str:
    return "#" + bytes(255 - (255 - channel) // 7 for channel in bytes.fromhex(colour[1:])).hex()
