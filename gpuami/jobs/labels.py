"""Matching labels whose types may differ: those of a file or an option, and those of a model."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from gpuami.exports.wording import label_text, printable


def match_labels(labels: Iterable[Any], classes: Iterable[Any]) -> list[int]:
    """Each label's position in `classes`, or -1.

    Text matches only the same text, since `007` is not `7`. If either side is a number or a truth
    value, its spelling has been lost, so `1` also matches "1.0", "+1" and "TRUE".
    """
    classes = list(classes)
    by_text = {label_text(label): position for position, label in enumerate(classes)}
    meanings = list(map(_meaning, classes))
    times = Counter(meanings)
    by_meaning = {meaning: position for position, meaning in enumerate(meanings) if times[meaning] == 1}

    def find(label: Any) -> int:
        if (position := by_text.get(label_text(label))) is not None:
            return position
        position = by_meaning.get(_meaning(label), -1)
        return -1 if isinstance(label, str) and isinstance(classes[position], str) else position

    return list(map(find, labels))


def find_class(label: str, classes: Iterable[Any], option: str) -> int:
    """The position of the class that an option names."""
    [position] = match_labels([label], classes)
    if position < 0:
        raise ValueError(f"{option} {label!r} is not one of the classes ({some(classes)})")
    return position


def some(labels: Iterable[Any], most: int = 5) -> str:
    texts = [f"'{printable(label_text(label), 40)}'" for label in labels]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def _meaning(label: Any) -> Decimal | str:
    text = label_text(label)
    with suppress(ArithmeticError):
        number = Decimal({"true": "1", "false": "0"}.get(text.lower(), text))
        if not number.is_nan():
            return number
    return text
