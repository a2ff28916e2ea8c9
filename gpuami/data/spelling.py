"""Matching a new value to a category of a training column. Python, files, SQL and ONNX all go by this."""

import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gpuami.data.schema import DURATION, Kind, Schema

UNSEEN = -1
ALWAYS_MISSING = frozenset({"", "?"})
_SHEET_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"}
# What programs write for no value, even among words. The letter case counts: Null and Nan are names.
NULLS = frozenset({"NULL", "null", "\\N", "(null)", "[NULL]", "<null>", "NaN", "nan", "<NA>", *_SHEET_ERRORS})
_NUMERAL = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?|inf|infinity)", re.ASCII | re.I)
TRUTHS = {"false": False, "true": True}
DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_MIDNIGHT = re.compile(rf"({DAY.pattern})[T ]00:00(?::00(?:\.0+)?)?", re.ASCII)


def spelled(word: Any) -> str:
    """A cell as the text by which a vocabulary holds it."""
    return word.decode(errors="backslashreplace") if isinstance(word, bytes) else str(word)


def tidy(text: str) -> str:
    """Without outer spaces, and with accents composed, since neither shows on a screen."""
    return unicodedata.normalize("NFC", text.strip())


def tidy_all(texts: Sequence[str]) -> list[str]:
    """`tidy` of each. Most columns are ASCII, which has no accents to compose."""
    return list(map(str.strip if "".join(texts).isascii() else tidy, texts))


def name_key(name: str) -> str:
    """What the spellings of one column's name share."""
    return tidy(name).casefold()


def meaning(text: str) -> Decimal | str:
    """What the spellings of one value share.

    Programs rewrite values as they pass through: 1, 1.0, 01, true and TRUE all mean the number 1.
    Other text means itself, without outer spaces and with its accents composed. Its case counts.
    """
    text = tidy(text)
    if text[:1] not in "+-.0123456789IiTtFf":  # most words, at a third of the time
        return text
    if _NUMERAL.fullmatch(text):
        return Decimal(text)
    if day := _MIDNIGHT.fullmatch(text):
        return day[1]
    return Decimal(TRUTHS[text.lower()]) if text.lower() in TRUTHS else text


def fold(text: str) -> str:
    """What values that look alike share, though they may mean two things: `New York` and `newyork.`."""
    key = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    if key.strip("."):
        key = key.removesuffix(".")
    return key[:-2] if key.endswith(".0") and key[:-2].lstrip("-").isdigit() else key


def _positions_by(keys: Iterable[Hashable]) -> dict[Any, list[int]]:
    positions: dict[Any, list[int]] = {}
    for position, key in enumerate(keys):
        positions.setdefault(key, []).append(position)
    return positions


@dataclass
class Matcher:
    """Finds values in one column's sorted vocabulary: by their spelling, or failing that their `meaning`.

    A value that could be several of its words is unseen, and so is one that only looks like a word.
    `matches_meanings` and `reads_nulls` are as in `Schema`, and `markers` as in `Notation`.
    """

    vocabulary: list[str]
    matches_meanings: bool = True
    reads_nulls: bool = True
    markers: Collection[str] = ()

    @cached_property
    def gaps(self) -> frozenset[str]:
        """The texts that mean no value: `markers`, and any word such as `NULL` that is no category."""
        nulls = ALWAYS_MISSING | NULLS if self.reads_nulls else frozenset()
        return nulls.difference(map(str.strip, self.vocabulary)).union(self.markers)

    @cached_property
    def by_meaning(self) -> dict[Decimal | str, list[int]]:
        """The positions that have each meaning. Where there are several, only a spelling tells them apart."""
        return _positions_by(map(meaning, self.vocabulary))

    @cached_property
    def _by_spelling(self) -> dict[str, int]:
        return {word: position for position, word in enumerate(self.vocabulary)}

    @cached_property
    def _by_looks(self) -> dict[str, list[int]]:
        return _positions_by(map(fold, self.vocabulary))

    def code(self, word: Any, parsed: bool = False) -> float:
        """As `find`, but NaN for one of the `gaps`."""
        if not parsed and word in self._by_spelling:
            return self._by_spelling[word]
        return np.nan if spelled(word).strip() in self.gaps else self.find(word, parsed)

    def find(self, word: Any, parsed: bool = False) -> int:
        """The position of a text, number or truth value, or `UNSEEN`.

        A `parsed` value has lost its spelling: 7 may have been read from "007" as well as from "7".
        """
        position = self._by_spelling.get(text := spelled(word), UNSEEN)
        if position != UNSEEN and not (parsed and self.matches_meanings):
            return position
        found = self.by_meaning.get(meaning(text), [])
        if not self.matches_meanings:  # what is not text takes the shortest spelling of its own type
            typed = [p for p in found if (self.vocabulary[p].lower() in TRUTHS) == (text.lower() in TRUTHS)]
            found = sorted(typed, key=lambda p: -len(self.vocabulary[p]))[-1:]
            return found[0] if found and not isinstance(word, str | bytes) else UNSEEN
        if position != UNSEEN and self._is_mixed(found):
            return position
        if len(found) > 1 and not parsed:
            found = self.written_as(text)
        elif not found and isinstance(word, np.float32 | np.float16):
            found = self._rounding_to(word)
        return found[0] if len(found) == 1 else UNSEEN

    def written_as(self, text: str) -> list[int]:
        """The positions of the words that a screen would show as it shows `text`."""
        return [p for p in self.by_meaning.get(meaning(text), ()) if tidy(self.vocabulary[p]) == tidy(text)]

    def resembling(self, text: str) -> list[str]:
        """The words that an unseen text could be another spelling of."""
        found = self.by_meaning.get(meaning(text)) or self._by_looks.get(fold(text), [])
        return [self.vocabulary[position] for position in found]

    def with_twins(self, positions: NDArray[np.intp]) -> NDArray[np.intp]:
        """Those positions, and the words that if dropped would match one of them, or be missing."""
        if len(positions) == len(self.vocabulary):
            return positions
        keys = list(map(meaning, self.vocabulary))
        wanted = {keys[position] for position in positions.tolist()} | ALWAYS_MISSING | NULLS
        return np.flatnonzero([key in wanted for key in keys])

    def sole_meaning(self, position: int) -> Decimal | str | None:
        """A word's meaning, if every text that has it finds that word."""
        key = meaning(self.vocabulary[position])
        return key if self.matches_meanings and len(self.by_meaning[key]) == 1 else None

    def spellings(self, position: int) -> list[str]:
        """The usual texts that find a word, sorted and with no outer spaces. An export lists these.

        There are none if only the word itself finds it.
        """
        text = tidy(self.vocabulary[position])
        if not self.matches_meanings or len(self.written_as(text)) > 1:
            return []
        texts, key = {text, unicodedata.normalize("NFD", text)}, meaning(text)
        if isinstance(key, Decimal):
            shortest = repr(float(key) + 0.0)
            texts |= {shortest, shortest.removesuffix(".0"), shortest.replace("inf", "Infinity"), str(key)}
            texts |= {f"{int(key)}{end}" for end in ("", ".0") if key.is_finite()}
            texts |= {
                case(truth) for truth in TRUTHS for case in (str, str.title, str.upper) if key in (0, 1)
            }
        elif DAY.fullmatch(key):
            texts |= {key, f"{key} 00:00:00", f"{key}T00:00:00"}
        return sorted(text for text in texts if self.find(text) == position)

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
        return np.array(
            [m if isinstance(m, Decimal) else np.nan for m in map(meaning, self.vocabulary)], float
        )


# Indexing a large vocabulary by meaning takes far longer than predicting a few rows.
_MATCHERS: WeakKeyDictionary[Schema, dict[int, Matcher]] = WeakKeyDictionary()


def matcher(schema: Schema, column: int) -> Matcher:
    """The matcher of a text column."""
    if column not in (known := _MATCHERS.setdefault(schema, {})):
        rules = schema.matches_meanings, schema.reads_nulls, schema.notation.markers
        known[column] = Matcher(schema.vocabularies[column], *rules)
    return known[column]


def missing_numbers(schema: Schema, column: int) -> list[float]:
    """The numbers, such as -999, that meant no value in the training file, if the column holds numbers."""
    if schema.kinds[column] != Kind.NUMBER or schema.units.get(column) == DURATION:
        return []
    words = (word.replace(schema.notation.decimal or ".", ".") for word in schema.notation.markers)
    return [float(word) for word in words if _NUMERAL.fullmatch(word) and np.isfinite(float(word))]
