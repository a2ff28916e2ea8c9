"""Values, labels and counts as text that is exact and safe to show."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.labels import label_text
from gpuami.data.phrases import counted
from gpuami.data.schema import Kind, Schema
from gpuami.rules.common import LEAF
from gpuami.tree.model import Model

# Controls, line separators, overrides of the writing direction, and what XML or UTF-8 cannot hold.
_UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# Categories that could be mistaken for the syntax around them.
_AMBIGUOUS = re.compile(r'^$|^[\s"]|\s$|[,{}]|\bmissing$| (or|AND|THEN|->) ')
_MAX_SECONDS = 1e15  # far beyond any calendar, and well within datetime64


def printable(text: str, width: int | None = None) -> str:
    r"""The text with control characters spelled out (`\n`, `\x1b`), and its middle cut to fit `width`."""
    text = _UNSHOWABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    if width is None or len(text) <= width:
        return text
    return f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"


def number_text(value: float) -> str:
    """The shortest text that reads back as the same double."""
    return repr(value + 0.0).removesuffix(".0")  # adding 0 clears the sign of -0


def date_text(seconds: float) -> str:
    """ISO 8601 in UTC, with no time at midnight and the fewest decimals that read back the same."""
    if abs(seconds) > _MAX_SECONDS:
        return number_text(seconds)
    whole = math.floor(seconds)
    fraction = f"{Decimal(repr(seconds)) - whole:f}"[1:] if seconds != whole else ""
    return f"{np.datetime64(whole, 's')}{fraction}".replace("T", " ").removesuffix(" 00:00:00")


def value_text(schema: Schema, column: int, value: float, width: int | None = None) -> str:
    """What a number that a tree tests stands for in its column."""
    kind = int(schema.kinds[column])
    if kind == Kind.TEXT:
        text = printable(schema.vocabularies[column][int(value)], width)
        return '"' + text.replace('"', '""') + '"' if _AMBIGUOUS.search(text) else text
    if kind == Kind.BOOLEAN:
        return str(bool(value))
    return date_text(value) if kind == Kind.DATE else number_text(value)


def class_texts(model: Model) -> list[str]:
    """Each class as the training data wrote it; not yet `printable`."""
    return model.spellings or list(map(label_text, model.classes))


def with_names(model: Model, names: Iterable[Any] | None) -> Model:
    """The model with its columns renamed, unless `names` is None."""
    if names is None:
        return model
    texts = [names] if isinstance(names, str) else list(map(label_text, names))
    if len(texts) != model.schema.n_columns:
        n_columns = counted(model.schema.n_columns, "column")
        raise ValueError(f"feature_names has {counted(len(texts), 'name')}, but the model has {n_columns}")
    return replace(model, schema=replace(model.schema, names=texts))


def percent(share: float) -> str:
    """It reads 0% or 100% only if it is exactly that, so next to those it has more decimals."""
    decimals = max(-math.floor(math.log10(100 * min(share, 1 - share))), 1) if 0 < share < 1 else 1
    return f"{100 * share:.{decimals}f}".removesuffix(".0") + "%"


def _positive_class(model: Model, positive: Any) -> int | None:
    """The position of the class whose rate every node gives; None if each gives its predicted class's."""
    if positive is None:
        return 1 if len(model.classes) == 2 else None
    for position, label in enumerate(model.classes):
        if isinstance(label, str) == isinstance(positive, str) and label == positive:
            return position
    if (text := label_text(positive)) in (texts := class_texts(model)):
        return texts.index(text)
    raise ValueError(f"positive must be one of the model's classes, not {positive!r}")


class NodeTexts:
    """What each node of a single tree predicts, and from how many training rows.

    Attributes:
        labels: Each node's predicted class, as printable text.
        positive: The class whose rate every node gives, likewise; None if each gives its own class's.
        support: Each node's training rows.
        correct: Those of them that have the predicted class.
    """

    def __init__(self, model: Model, width: int | None = None, positive: Any = None) -> None:
        tree, classes = model.tree, [printable(label, width) for label in class_texts(model)]

        def rows_of(wanted: Any) -> NDArray[np.int64]:
            return np.add.reduceat(tree.count * (tree.count_class == wanted), tree.count_first[:-1])

        correct = rows_of(model.node_classes.repeat(np.diff(tree.count_first)))
        position = _positive_class(model, positive)
        self.labels = [classes[predicted] for predicted in model.node_classes.tolist()]
        self.positive = None if position is None else classes[position]
        self.support: list[int] = tree.sizes.tolist()
        self.correct: list[int] = correct.tolist()
        self._shown: list[int] = self.correct if position is None else rows_of(position).tolist()
        self._confidence = self._rate = model.node_shares(model.node_classes)
        if position is not None:
            self._rate = model.node_shares(np.full(tree.n_nodes, position))
        is_minority = correct < np.maximum.reduceat(tree.count, tree.count_first[:-1])
        is_weighted = tree.is_weighted or (model.class_weight != 1).any()
        self._by_weights = is_minority & (tree.column == LEAF) & is_weighted

    def confidence(self, node: int) -> str:
        return percent(self._confidence[node])

    def weights_note(self, node: int) -> str:
        """Empty unless weights made a leaf predict a class that has fewer rows than another."""
        return ", decided by weights" if self._by_weights[node] else ""

    def summary(self, node: int) -> str:
        """The probability, after the `positive` class if there is one, and then the training rows.

        It is "72% of 50 rows" if that is also the share of those rows, and else "71.6%; 36 of 50 rows".
        """
        rate, shown, support = percent(self._rate[node]), self._shown[node], self.support[node]
        rate += "" if rate == percent(shown / support) else f"; {shown:,}"
        rate += f" of {counted(support, 'row')}"
        return (rate if self.positive is None else f"{self.positive}: {rate}") + self.weights_note(node)
