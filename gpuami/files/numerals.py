"""How numbers, and gaps among numbers, are spelled."""

import re
from collections.abc import Iterable
from typing import Any

from gpuami.files.table import quote

ALWAYS_MISSING = frozenset({"", "?"})
# In lower case. Beside other text these are categories: NA is Namibia.
NO_LABEL = ALWAYS_MISSING | {"na", "n/a", "#n/a", "<na>", "nan", "null", "-", "."}
NO_NUMBER = NO_LABEL | {"-nan", "+nan", "none", "nat", "\\n"}

_SPACES = " \u00a0\u202f'"


def _number(point: str, thousands: str) -> re.Pattern[str]:
    point = re.escape(point)
    plain = rf"(?:\d+(?:{point}\d*)?|{point}\d+)(?:e[+-]?\d+)?|inf|infinity"
    grouped = rf"|[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+(?:{point}\d*)?" if thousands else ""
    return re.compile(rf"[+\-\u2212]?(?:{plain}{grouped})", re.IGNORECASE | re.ASCII)


# By decimal mark. While that is unknown, 1,234 could be either of two numbers, so it is neither.
_NUMBER = {None: _number(".", ""), ".": _number(".", "," + _SPACES), ",": _number(",", "." + _SPACES)}
_TO_PYTHON: dict[str | None, Any] = {
    None: str.maketrans("\u2212", "-"),
    ".": str.maketrans("\u2212", "-", "," + _SPACES),
    ",": str.maketrans("\u2212,", "-.", "." + _SPACES),
}


def to_number(text: str, decimal: str | None = None) -> float | None:
    return float(text.translate(_TO_PYTHON[decimal])) if _NUMBER[decimal].fullmatch(text) else None


def is_number(text: str) -> bool:
    """Whether `text` is a number under either decimal mark."""
    return bool(_NUMBER["."].fullmatch(text) or _NUMBER[","].fullmatch(text))


def find_decimal(cells: Iterable[str], delimiter: str) -> str | None:
    """The decimal mark that more of the cells need; None if none needs either."""
    points, commas, unclear = 0, 0, []
    for cell in cells:
        if "," in cell or "." in cell:
            point, comma = _NUMBER["."].fullmatch(cell), _NUMBER[","].fullmatch(cell)
            if point and not comma:
                points += 1
            elif comma and not point:
                commas += "," in cell  # 192.168.100.200 is no evidence
            elif point and ("," in cell or delimiter == ";"):
                unclear.append(cell)
    if points or commas:
        return "." if points >= commas else ","
    if unclear:
        raise ValueError(
            f"the mark in {quote(min(unclear))} could be a decimal mark or a thousands separator; "
            "give --decimal . or --decimal ,"
        )
    return None
