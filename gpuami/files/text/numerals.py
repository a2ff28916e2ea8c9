"""How numbers, and gaps among numbers, are spelled."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from gpuami.data.phrases import quote
from gpuami.data.schema import UNIT_SIGNS
from gpuami.data.spelling import ALWAYS_MISSING, NULLS

# Spellings of a missing value, in lower case. Among words the rest are categories: NA is Namibia.
NO_LABEL = ALWAYS_MISSING | {word.lower() for word in NULLS} | {"na", "n/a", "-", "."}
NO_NUMBER = NO_LABEL | {"-nan", "+nan", "none", "nat"}

_SPACES = " \u00a0\u202f'\u2019"
_UNIT = re.compile(f"[{UNIT_SIGNS}]")
# A number in a spreadsheet's currency, accounting or percent format: -$5, $-5, ($5), 5 €, 1.50-, 5%.
_FORMATTED = re.compile(
    rf"([-+\u2212(]?)\s*([$€£¥₹]?)\s*([-\u2212(]?)([0-9.,][0-9.,{_SPACES}]*)([$€£¥₹%]?)([-)]?)"
)
_SIGNS = {"": "", "+": "", "-": "-", "\u2212": "-", "()": "-"}


def _number(point: str, thousands: str) -> re.Pattern[str]:
    point = re.escape(point)
    plain = rf"(?:\d+(?:{point}\d*)?|{point}\d+)(?:e[+-]?\d+)?|inf|infinity"
    groups = rf"[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+"
    if "," in thousands:
        groups += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # lakhs and crores
    grouped = rf"|(?:{groups})(?:{point}\d*)?" if thousands else ""
    return re.compile(rf"[+\-\u2212]?(?:{plain}{grouped})", re.IGNORECASE | re.ASCII)


# By decimal mark. While that is unknown, 1,234 is ambiguous and does not count as a number.
_NUMBER = {None: _number(".", ""), ".": _number(".", "," + _SPACES), ",": _number(",", "." + _SPACES)}
_TO_PYTHON: dict[str | None, Any] = {
    None: str.maketrans("\u2212", "-"),
    ".": str.maketrans("\u2212", "-", "," + _SPACES),
    ",": str.maketrans("\u2212,", "-.", "." + _SPACES),
}


def shapes(texts: Collection[str], digits: str = "23456789") -> list[str]:
    """The texts with those digits replaced by 1. A million numbers or dates have only a few such shapes."""
    return "\0".join(texts).translate(str.maketrans(digits, "1" * len(digits))).split("\0")


def _unformatted(text: str) -> tuple[str, str]:
    """`($1,200.50)` as `-1,200.50` and `$`. Other text comes back as it is, with no unit."""
    if not (match := _FORMATTED.fullmatch(text)):
        return text, ""
    outer, before, inner, digits, after, end = match.groups()
    sign, unit = _SIGNS.get(outer + inner + end), before + after
    # Bare (1), (2.1) and 4- are more often references and grades.
    if sign is None or len(unit) > 1 or not (unit or re.search(r"\d[.,]\d\d", digits)):
        return text, ""
    return sign + digits.rstrip(), unit


def to_number(text: str, decimal: str | None = None) -> float | None:
    """A currency sign is dropped, and 5% is 0.05, which is what a workbook holds for it."""
    unit = ""
    if not _NUMBER[decimal].fullmatch(text):
        text, unit = _unformatted(text)
        if not _NUMBER[decimal].fullmatch(text):
            return None
    return float(text.translate(_TO_PYTHON[decimal]) + ("e-2" if unit == "%" else ""))


def is_number(text: str) -> bool:
    """Whether `text` is a number under either decimal mark."""
    text, _ = _unformatted(text)
    return bool(_NUMBER["."].fullmatch(text) or _NUMBER[","].fullmatch(text))


def is_plain_number(text: str, decimal: str | None) -> bool:
    """Whether pandas' reader takes `text` for a number: it has no unit and no grouping."""
    if decimal == ",":
        return "." not in text and is_plain_number(text.replace(",", "."), None)
    return _NUMBER[None].fullmatch(text) is not None


def units_of(texts: list[str]) -> list[str]:
    """Each text's currency or percent sign, or "". Empty if none has one."""
    units = [_unformatted(text)[1] for text in texts] if _UNIT.search("".join(texts)) else []
    return units if any(units) else []


def find_decimal(cells: Collection[str], delimiter: str, trained: str | None = None) -> str | None:
    """The decimal mark that more of the cells need; None if none needs either.

    Where the cells do not tell, the mark that a model was `trained` with holds if it goes with the delimiter.
    """
    points, commas, unclear = 0, 0, set()
    for shape, count in Counter(all_shapes := shapes(cells)).items():
        number, _ = _unformatted(shape)
        point, comma = _NUMBER["."].fullmatch(number), _NUMBER[","].fullmatch(number)
        if point and not comma:
            points += count
        elif comma and not point:
            commas += count * ("," in number)  # 192.168.100.200 is no evidence
        elif point and ("," in number or ("." in number and (delimiter == ";" or trained == ","))):
            unclear.add(shape)
    if points or commas:
        return "." if points >= commas else ","
    if (trained, delimiter) in ((".", ","), (",", ";")):
        return trained
    if unclear:
        example = min(cell for cell, shape in zip(cells, all_shapes, strict=True) if shape in unclear)
        raise ValueError(
            f"the mark in {quote(example)} could be a decimal mark or a thousands separator; "
            "give --decimal . or --decimal ,"
        )
    return None
