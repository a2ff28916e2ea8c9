"""Tables of results, as aligned text, CSV or JSON."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from gpuami.exports.wording import printable

TABLE_FORMATS = ("table", "csv", "json")
_FORMULA = re.compile(r"\s*[=+\-@]")
_HARMLESS = re.compile(r"[=+\-@]|[+-]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'[,;"\t\r\n]')  # spreadsheets may split at semicolons and tabs too


def csv_cell(value: Any) -> str:
    """One cell. An apostrophe goes in front of text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    if _FORMULA.match(value) and not _HARMLESS.fullmatch(value):
        value = "'" + value
    return '"' + value.replace('"', '""') + '"' if not value or _NEEDS_QUOTES.search(value) else value


def csv_column(texts: list[str]) -> list[str]:
    """`csv_cell` of each text, but with none quoted for being empty. Plain columns take a few scans."""
    joined = "\0" + "\0".join(texts)
    if _NEEDS_QUOTES.search(joined) or re.search(r"\0\s*[=+\-@]", joined):
        return [text and csv_cell(text) for text in texts]
    return texts


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], style: str = "table", decimals: int = 4
) -> str:
    """The text, with no final line end. Cells are text, Python numbers or None; only "table" rounds."""
    if style == "csv":
        return "\n".join(",".join(map(csv_cell, row)) for row in (header, *rows))
    if style == "json":
        return "[" + ",\n ".join(to_json(dict(zip(header, row, strict=True))) for row in rows) + "]"
    return "\n".join(
        "  ".join(line).rstrip()
        for line in zip(
            *(_aligned(cells, decimals) for cells in zip(header, *rows, strict=True)), strict=True
        )
    )


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _aligned(cells: Sequence[Any], decimals: int) -> list[str]:
    """A column, with its title first. One that holds numbers is set to the right."""
    texts = [_shown(cell, decimals) for cell in cells]
    widths = [len(text) if text.isascii() else sum(map(_width, text)) for text in texts]
    widest, right = max(widths), any(isinstance(cell, int | float) for cell in cells)
    gaps = (" " * (widest - width) for width in widths)
    return [gap + text if right else text + gap for gap, text in zip(gaps, texts, strict=True)]


def _shown(cell: Any, decimals: int) -> str:
    if isinstance(cell, float):
        return f"{cell:z.{decimals}f}"
    return f"{cell:,}" if isinstance(cell, int) else "-" if cell is None else printable(cell)


def _width(character: str) -> int:
    return 0 if unicodedata.combining(character) else 1 + (unicodedata.east_asian_width(character) in "WF")
