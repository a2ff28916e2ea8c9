"""From a file's text to numbers, dates, durations, truth values, categories or labels.

All work is done on a column's distinct words, and then copied to its rows. A stray is a word
that is neither a value of the kind in question nor a spelling of "missing", such as `ten` among numbers.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import Column
from gpuami.data.phrases import quote
from gpuami.data.schema import DURATION, PERCENT, Kind, Schema
from gpuami.data.spelling import ALWAYS_MISSING, NULLS, TRUTHS, UNSEEN, fold, matcher, tidy, tidy_all
from gpuami.files.options import ReadOptions
from gpuami.files.table import GLANCE, exact_values
from gpuami.files.text.dates import DateReader, is_date, is_duration, to_durations
from gpuami.files.text.numerals import NO_LABEL, NO_NUMBER, is_number, to_number, units_of

FREE_TEXT_VALUES = 200  # with more distinct values than this, near-duplicates are to be expected
ALIKE_BY_CHANCE = 1 / 32  # the share of names or titles that may differ only in case or spaces
# Letters in front are a currency (R$ 5, USD 5.00) only in those forms: PC 17599 is a code.
_WITH_UNIT = re.compile(
    r"-?([A-Z]{1,2}\$|[A-Z]{3}(?= .*[.,]\d\d$)|) ?[+-]?\d(?:[\d.,]|\s\d{3})*\s?"
    r"(°?[^\W\d][^\W\d_]{0,7}(?:/\w{1,4})?|°|)"
)

Locate = Callable[[int], str]
Mask = NDArray[np.bool_]


class ColumnReader:
    """Decides the kind of a column of text from its values.

    Args:
        title: The column as messages call it.
        decimal: The file's decimal mark, if it is known.

    Attributes:
        unit: The currency or percent sign of the numbers read so far, or "".
        dates: What the dates read so far have settled.
        missing_words: Those of the last column that meant no value.
    """

    instead = ", or name the column in --categorical or --ignore"  # how a refusal of its cells ends

    def __init__(self, title: str, options: ReadOptions, decimal: str | None = None) -> None:
        self.title, self._options, self._decimal = title, options, decimal
        self._missing = (ALWAYS_MISSING | NULLS).difference(options.not_missing).union(options.missing)
        self.unit, self.dates = "", DateReader(options)

    def infer(self, column: Column, locate: Locate, categorical: bool = False) -> Column:
        """The column as the kind that its values show. A `categorical` one is numbers or text."""
        texts = self._load(column, locate)
        glance = [text for text in texts[:GLANCE] if text.lower() not in NO_NUMBER]
        if (not glance or any(map(is_number, glance))) and not (categorical and units_of(texts)):
            numbers, strays = self._numbers()
            if not strays.any() and not (categorical and _are_codes(texts, numbers)):
                if others := self._other_units(numbers, None):
                    first = quote(texts[units_of(texts).index(self.unit)])
                    where = self._point_at(min(others))
                    raise ValueError(f"{where} has another unit than {first}; correct it{self.instead}")
                return self._per_row(numbers, Kind.NUMBER)
            if not categorical:
                self._refuse_strays(~np.isnan(numbers), strays, Kind.NUMBER)
        if categorical:
            return self._categories(texts, self._options.similar)
        if any(map(is_date, glance)):
            dates, strays = self._dates()
            if not strays.any():
                return self._per_row(dates, Kind.DATE)
            self._refuse_strays(~np.isnat(dates), strays, Kind.DATE)
        if glance and all(map(is_duration, glance)):
            spans, strays = self._durations()
            if not strays.any():
                return self._per_row(spans, Kind.NUMBER)
        if glance and all(text.lower() in TRUTHS or text.lower() in NO_NUMBER for text in texts):
            return self._per_row(self._truths()[0], Kind.BOOLEAN)
        self._refuse_measurements(glance)
        return self._categories(texts, self._options.similar)

    def labels(self, column: Column, locate: Locate, classes: Sequence[Any] | None) -> Column:
        """The column as text. `NA` is missing among numbers and truth values, but a class among words.

        A model's `classes` decide which, so that all chunks agree. In training the column itself does.
        """
        known, given = list(map(str, classes or ())), self._options.missing
        kept = NULLS.intersection(known).union(self._options.not_missing).difference(given)
        self._missing -= kept
        texts, gaps = self._load(column, locate), NO_LABEL.union(TRUTHS)
        known = texts if classes is None else known
        if known and all(is_number(text) or text.lower() in gaps or text in self._missing for text in known):
            texts = ["" if text.lower() in NO_LABEL and text not in kept else text for text in texts]
            if marks := set(map(to_number, given)) - {None}:  # -999 may be written -999.0
                texts = ["" if to_number(text) in marks else text for text in texts]
        elif classes is None and (words := {"NULL", "null"}.intersection(self.missing_words) - {*given}):
            word = min(words)  # it is a usual name for a class too
            raise ValueError(
                f"{self.title} has {quote(word)}; give --missing {word} if that means no value, "
                f"or --not-missing {word} if it is one"
            )
        return self._categories(texts, self._options.similar if classes is None else "keep", 0)

    def _load(self, column: Column, locate: Locate) -> list[str]:
        """Makes `column` the current chunk. Returns its tidied words, with "" for missing."""
        self._column, self._locate = column, locate
        texts = tidy_all(column.words)
        self.missing_words = sorted(self._missing.intersection(texts))
        self._texts = ["" if text in self._missing else text for text in texts]
        return self._texts

    def _per_row(self, values: NDArray[Any], kind: Kind) -> Column:
        """A value for each word, as one for each row."""
        cells = values.take(self._column.cells)
        if kind == Kind.BOOLEAN:
            return Column(cells == 1, (), kind, np.isnan(cells))
        return Column(cells, (), kind)

    def _as_text(self, texts: list[str]) -> Column:
        codes = self._column.cells
        if "" in texts:
            codes = np.where(np.array(texts, object) == "", -1, np.arange(len(texts))).take(codes)
        return Column(codes, texts, Kind.TEXT)

    def _point_at(self, word: Any) -> str:
        """The start of a message about the word with that code: its first line, its text and its column."""
        row = int(np.argmax(self._column.cells == word))
        return f"{self._locate(row)}: {quote(self._column.words[word].strip())} in {self.title}"

    def _advice(self, text: str, kind: Kind) -> str:
        if kind == Kind.NUMBER and is_number(text) and to_number(text, self._decimal) is None:
            return "the file's --decimal mark"
        if kind == Kind.DATE and is_date(text):
            return "the file's --date-order (dmy, mdy or ymd)"
        return f"--missing {quote(text)} if it means no value"

    def _with_strays(self, values: NDArray[Any]) -> tuple[NDArray[Any], Mask]:
        """The words' values, and which of the words are strays."""
        strays = np.isnan(values)
        strays[strays] = [self._texts[i].lower() not in NO_NUMBER for i in np.flatnonzero(strays).tolist()]
        return values, strays

    def _numbers(self) -> tuple[NDArray[Any], Mask]:
        numbers = np.array([to_number(text, self._decimal) for text in self._texts], np.float64)
        _, strays = self._with_strays(numbers)
        for marker in self._options.missing:
            numbers[numbers == to_number(marker, self._decimal)] = np.nan
        return numbers, strays

    def _dates(self) -> tuple[NDArray[Any], Mask]:
        return self._with_strays(self.dates.read(self._texts, self._point_at))

    def _durations(self) -> tuple[NDArray[Any], Mask]:
        return self._with_strays(to_durations(self._texts))

    def _truths(self) -> tuple[NDArray[Any], Mask]:
        numbers, strays = self._numbers()
        values = np.where(strays, [TRUTHS.get(text.lower(), np.nan) for text in self._texts], numbers)
        return values, (strays | ~np.isnan(values)) & (values != 0) & (values != 1)

    def _refuse_strays(self, good: Mask, strays: Mask, kind: Kind) -> None:
        """Refuses a column that looks like numbers or dates with a few faults, and not like text.

        Categories such as 2, 3, 4, 5more pass, as does a mix of numeric and lettered ticket codes.
        """
        counts, texts = np.bincount(self._column.cells), self._texts
        n_good, n_strays = counts[good].sum(), counts[strays].sum()
        rare = n_strays < n_good and n_strays <= max(1, (n_good + n_strays) // 10)
        few_words = strays.sum() <= 3 and good.sum() > 10
        looks_right = is_date if kind == Kind.DATE else is_number
        if rare or few_words or all(looks_right(texts[i]) for i in np.flatnonzero(strays)):
            raise ValueError(
                f"{self._point_at(strays.argmax())} is not a {kind.name.lower()} like the rest; correct it, "
                f"or give {self._advice(texts[strays.argmax()], kind)}{self.instead}"
            )

    def _other_units(self, numbers: NDArray[Any], expected: str | None) -> dict[int, str]:
        """The sign of each word with another currency, or a % gained or lost. One currency may come or go.

        `unit` becomes the `expected` one, or else the first. So $5 does not go with €5, nor 5% with 7.
        """
        units = units_of(self._texts) or [""] * len(numbers) * (expected == PERCENT)
        self.unit = wanted = next(filter(None, units), "") if expected is None else expected
        is_mixed = len({wanted, *units} - {"", PERCENT}) > 1
        others = {unit for unit in {*units} - {wanted} if PERCENT in (unit, wanted) or (unit and is_mixed)}
        return {i: unit for i, unit in enumerate(units) if unit in others and abs(numbers[i]) > 0}

    def _refuse_measurements(self, glance: list[str]) -> None:
        """Refuses values such as `12.5 kg`, which as categories would lose their order."""
        if not glance or not _WITH_UNIT.fullmatch(glance[0]):
            return
        units = {match and match.groups() for match in map(_WITH_UNIT.fullmatch, glance)}
        # Codes such as 694xx and 101A have neither a fraction nor a space, and do not end in a usual unit.
        sign = r"\d[.,]\d+(?![\dx])" + r"|\d\s|\d(°|[kmc]?[gm]\b|[km]l|lb|[KMG]B)" * (len(glance) > 10)
        measured = any(re.search(sign, text) for text in glance)
        if len(units) == 1 and units != {("", "")} and measured:
            where = self._point_at(self._texts.index(glance[0]))
            raise ValueError(f"{where} is a number with a unit; remove the units{self.instead}")

    def _categories(self, texts: list[str], similar: str | None, alike: float = ALIKE_BY_CHANCE) -> Column:
        """Unless `similar` says what to do, refuses more than the share `alike` of look-alike words."""
        if similar == "merge" or (similar is None and len(texts) <= FREE_TEXT_VALUES):
            keys, n_words = list(map(fold, texts)), len(set(texts))
            if n_words - len(set(keys)) > (0 if similar else alike * n_words):
                commonest: dict[str, str] = {}
                for i in np.argsort(-np.bincount(self._column.cells), kind="stable").tolist():
                    if commonest.setdefault(keys[i], texts[i]) != texts[i] and similar is None:
                        raise ValueError(
                            f"{self._point_at(i)} differs from {quote(commonest[keys[i]])} only in case, "
                            "spaces or form; give --similar merge or --similar keep"
                        )
                texts = [commonest[key] for key in keys]
        return self._as_text(texts)


def _are_codes(texts: list[str], numbers: NDArray[Any]) -> bool:
    """Whether numerals say more than their values, as 007 does, or 1.1 beside 1.10."""
    filled = {text for text, number in zip(texts, numbers, strict=True) if number == number}
    has_leading_zero = any(re.match(r"0\d", text) for text in filled)
    return has_leading_zero or len(filled) > len(set(numbers[numbers == numbers]))


class ModelColumnReader(ColumnReader):
    """Reads a column, chunk after chunk, as the kind that a model has at `position`."""

    def __init__(
        self, title: str, options: ReadOptions, decimal: str | None, schema: Schema, position: int
    ) -> None:
        super().__init__(title, options, decimal)
        self._schema, self._position, self.dates = schema, position, DateReader(options, schema, position)
        if not schema.reads_nulls:
            self._missing -= NULLS.difference(options.missing)
        self._missing |= set(schema.notation.markers)

    def read(self, column: Column, locate: Locate) -> tuple[Column, dict[int, str]]:
        """The column, and by row the fault of each cell that the model cannot read."""
        schema, options = self._schema, self._options
        kind, unit = Kind(schema.kinds[self._position]), schema.units.get(self._position, "")
        if column.kind == Kind.TEXT and (kind != Kind.TEXT or options.missing or options.similar == "merge"):
            column = Column.of(exact_values(column))  # stored text may spell dates, numbers or gaps
        if column.kind is not None:
            return column, {}
        texts = self._load(column, locate)
        if kind == Kind.TEXT:
            return self._as_text([self._in_vocabulary(written) for written in column.words]), {}
        if kind != Kind.NUMBER:
            wanted, read = ("a date", self._dates) if kind == Kind.DATE else ("true or false", self._truths)
        elif unit == DURATION or (not schema.checks_units and any(map(is_duration, texts))):
            wanted, read = "a duration such as 1:30:00", self._durations
        else:
            wanted, read = "a number", self._numbers
        values, strays = read()
        faults = {
            i: f"is not {wanted}, as the model expects; give {self._advice(texts[i], kind)}"
            for i in np.flatnonzero(strays).tolist()
        }
        expected = unit if schema.checks_units else None
        for i, other in self._other_units(values, expected).items() if read == self._numbers else ():
            now, then = (f"the unit {sign}" if sign else "no unit" for sign in (other, self.unit))
            faults[i] = f"has {now}, but in training the column had {then}; write it as it was then"
        said = {i: f"{quote(column.words[i].strip())} in {self.title} {fault}" for i, fault in faults.items()}
        rows = np.flatnonzero(np.isin(column.cells, list(said))).tolist() if said else []
        return self._per_row(values, kind), {row: said[column.cells[row]] for row in rows}

    def _in_vocabulary(self, written: str) -> str:
        """A word in the model's spelling, if it has one; "" if it is a gap."""
        text, known = tidy(written), matcher(self._schema, self._position)
        if not text or text in self._options.missing:
            return ""
        # Outer spaces never count in a file, though training from Python keeps them.
        if (position := known.find(written)) != UNSEEN or (position := known.find(text)) != UNSEEN:
            return known.vocabulary[position]
        if alike := known.written_as(text):
            return known.vocabulary[alike[-1]]
        if text in self._missing:
            return ""
        similar = known.resembling(text) if self._options.similar == "merge" else []
        return similar[0] if len(similar) == 1 else text
