"""Matching a new value to a category of a training column. Python, files and SQL all go by this."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gpuami.data.schema import Schema

UNSEEN = -1
_NUMERAL = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?|inf|infinity)", re.ASCII | re.I)
TRUTHS = {"false": False, "true": True}
_MIDNIGHT = re.compile(r"(\d{4}-\d\d-\d\d)[T ]00:00(?::00(?:\.0+)?)?", re.ASCII)


class AmbiguousValueError(ValueError):
    """A value that is another spelling of several categories. Callers know what its column is called."""

    def __init__(self, value: str, rivals: list[str]) -> None:
        super().__init__(f"{value!r} could be {rivals[0]!r} or {rivals[1]!r}, which training kept apart")
        self.rivals = rivals


def spelled(word: Any) -> str:
    """A cell as the text by which a vocabulary holds it."""
    return word.decode(errors="backslashreplace") if isinstance(word, bytes) else str(word)


def tidy(text: str) -> str:
    """Without outer spaces, and with accents composed, since neither shows on a screen."""
    return unicodedata.normalize("NFC", text.strip())


def tidy_all(texts: Sequence[str]) -> list[str]:
    """`tidy` of each. Most columns are ASCII, which has no accents to compose."""
    return list(map(str.strip if "".join(texts).isascii() else tidy, texts))


def meaning(text: str) -> Decimal | str:
    """What the spellings of one value share.

    Programs rewrite values as they pass through: 1, 1.0, 01, true and TRUE all mean the number 1.
    Other text means itself, without outer spaces and with its accents composed. Its case counts.
    """
    text = tidy(text)
    if _NUMERAL.fullmatch(text):
        return Decimal(text)
    if day := _MIDNIGHT.fullmatch(text):
        return day[1]
    return Decimal(TRUTHS[text.lower()]) if text.lower() in TRUTHS else text


@dataclass
class Matcher:
    """Finds values in one column's sorted vocabulary: by their spelling, or failing that their `meaning`."""

    vocabulary: list[str]

    @cached_property
    def by_meaning(self) -> dict[Decimal | str, list[int]]:
        """The positions that have each meaning. Where there are several, only a spelling tells them apart."""
        positions: dict[Decimal | str, list[int]] = {}
        for position, word in enumerate(self.vocabulary):
            positions.setdefault(meaning(word), []).append(position)
        return positions

    def find_spelling(self, text: str) -> int:
        position = bisect_left(self.vocabulary, text)
        return position if self.vocabulary[position : position + 1] == [text] else UNSEEN

    def find(self, word: Any, parsed: bool = False) -> int:
        """The position of a text, number or truth value, or `UNSEEN`. Raises `AmbiguousValueError`.

        A `parsed` value has lost its spelling: 7 may have been read from "007" as well as from "7".
        """
        text = word if type(word) is str else spelled(word)
        position = self.find_spelling(text)
        if position != UNSEEN and not parsed:
            return position
        found = self.by_meaning.get(meaning(text), [])
        if len(found) > 1 and position != UNSEEN and self._is_mixed(found):
            return position
        if not found and isinstance(word, np.float32 | np.float16):
            found = self._rounding_to(word)
        if len(found) > 1:
            raise AmbiguousValueError(text, [self.vocabulary[position] for position in found])
        return found[0] if found else UNSEEN

    def _is_mixed(self, positions: list[int]) -> bool:
        """Whether these are as Python prints values of different types, such as 1, 1.0 and True."""
        words = (self.vocabulary[position] for position in positions)
        return all(re.fullmatch(r"True|False|-?(0|[1-9]\d*)(\.0)?", word) for word in words)

    def _rounding_to(self, number: np.floating[Any]) -> list[int]:
        """The positions of the numerals that this narrow float may have been rounded from."""
        with np.errstate(over="ignore"):
            return np.flatnonzero(self._numbers.astype(number.dtype) == number).tolist()

    @cached_property
    def _numbers(self) -> Any:
        meanings = map(meaning, self.vocabulary)
        return np.array([m if isinstance(m, Decimal) else np.nan for m in meanings], float)


class Format1Matcher(Matcher):
    """Format 1 matched text only as it is spelled. Other values took their shortest spelling."""

    @staticmethod
    def _key(text: str) -> Decimal | str:
        with suppress(ArithmeticError):
            if not (number := Decimal(text)).is_nan():
                return number
        return text.lower()

    @cached_property
    def _shortest(self) -> dict[Decimal | str, int]:
        entries = sorted(enumerate(self.vocabulary), key=lambda entry: -len(entry[1]))
        return {self._key(entry): position for position, entry in entries}

    def find(self, word: Any, parsed: bool = False) -> int:
        position = self.find_spelling(spelled(word))
        if position != UNSEEN or isinstance(word, str | bytes):
            return position
        return self._shortest.get(self._key(spelled(word)), UNSEEN)


# Indexing a large vocabulary by meaning takes far longer than predicting a few rows.
_MATCHERS: WeakKeyDictionary[Schema, dict[int, Matcher]] = WeakKeyDictionary()


def matcher(schema: Schema, column: int) -> Matcher:
    """The matcher of a text column."""
    if column not in (known := _MATCHERS.setdefault(schema, {})):
        known[column] = (Matcher if schema.matches_meanings else Format1Matcher)(schema.vocabularies[column])
    return known[column]
