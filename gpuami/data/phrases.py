"""Counts, lists and quotations as messages give them."""

from collections.abc import Callable, Sequence
from typing import Any


def counted(count: int, one: str, many: str | None = None) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def listed(items: Sequence[Any], limit: int = 5, show: Callable[[Any], str] = repr) -> str:
    """`'a', 'b' and 3 more`."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(show, items[:limit])) + more


def quote(text: str) -> str:
    """Text from a file, made short and printable for a one-line message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def quote_some(texts: Sequence[str], limit: int = 5) -> str:
    return listed(texts, limit, quote)
