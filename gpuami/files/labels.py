"""Labels: which rows have one, whether they look like classes, and those kept in a second file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuami.files.cells import ColumnReader, tidy, tidy_all
from gpuami.files.numerals import ALWAYS_MISSING, NO_LABEL, is_number, to_number
from gpuami.files.options import ReadOptions
from gpuami.files.roles import find_name, look_up
from gpuami.files.sources import open_source
from gpuami.files.table import Source, Words, quote


def as_array(column: Any) -> NDArray[Any]:
    """Ids, groups or labels: text as objects, with None for an empty cell; other types as they are."""
    if isinstance(column, Words):
        texts = np.array(tidy_all(column.values), dtype=object)
        texts[texts == ""] = None
        return texts[column.codes]
    values = np.asarray(column)
    return np.char.decode(values) if values.dtype.kind == "S" else values


def to_labels(
    column: Any,
    title: str,
    locate: Callable[[int], str],
    options: ReadOptions,
    classes: Sequence[Any] | None,
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The labels of the rows that have one, and which rows those are.

    `NA` is a gap among numbers but a class among words. Which it is follows from a model's
    `classes`, so that all chunks agree, or in training (None) from the column itself.
    """
    if isinstance(column, Words):
        texts = tidy_all(column.values)
        known = texts if classes is None else list(map(str, classes))
        gaps = ALWAYS_MISSING.union(options.missing)
        if known and all(is_number(text) or text.lower() in NO_LABEL or text in gaps for text in known):
            texts = ["" if text.lower() in NO_LABEL else text for text in texts]
        reader = ColumnReader(title, options if classes is None else replace(options, similar="keep"), None)
        labels = reader.categories(Words(column.codes, texts), locate)
        present = labels.codes >= 0
        return np.asarray(labels.categories, dtype=object)[labels.codes[present]], present
    values = as_array(column)
    present = ~pd.isna(values)
    values = values[present]
    if values.dtype == object and pd.api.types.infer_dtype(values) == "boolean":
        values = values.astype(bool)
    if values.dtype.kind == "f" and (np.abs(values.astype(float)) < 2**53).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)  # only the matrix that held them, or a gap, made them floats
    return values, present


def refuse_continuous(y: NDArray[Any], title: str, decimal: str | None) -> None:
    distinct = pd.unique(y)
    if len(distinct) <= 10:
        return
    numbers = [to_number(str(label), decimal) for label in distinct[:1000]]
    if None in numbers:
        return
    # Whole numbers are often class codes, so they need far fewer rows to a value to be suspect.
    if any(number % 1 for number in numbers if number):
        suspect = len(distinct) > min(20, len(y) // 2)
    else:
        suspect = len(distinct) > min(max(20, len(y) // 2), max(100, len(y) // 5))
    if suspect:
        raise ValueError(
            f"the target, {title}, looks continuous ({len(distinct):,} values in {len(y):,} rows, such as "
            f"{quote(str(distinct[0]))}); choose another --target, or give --many-classes if they are classes"
        )


class LabelFile:
    """The labels of `options.labels`, handed out by id if both files have ids, else in row order.

    Attributes:
        name: The label column's name, if it has one.
    """

    def __init__(self, path: str, options: ReadOptions, id_name: str) -> None:
        self._path, self._used = path, 0
        own = ReadOptions(encoding=options.encoding, target=options.target, decimal=options.decimal or ".")
        file, columns = _read_columns(path, replace(own, header=False, delimiter="\t"))
        by_line = file.width == 1 and isinstance(columns[0], Words) and _is_one_label_a_line(columns[0])
        if not by_line:
            file, columns = _read_columns(path, own)
        chosen = options.target if file.width > 1 and options.target is not None else file.width
        target = find_name(chosen, file.names, file.width, "--target")
        self.name = file.names[target] if file.names else None
        self._column = columns[target]
        if by_line and _starts_with_name(self._column):
            self.name = tidy(self._column.values[0])
            self._column = self._column.take(np.arange(1, len(self._column.codes)))
        named = look_up(id_name, file.names)
        self._id_is_named = bool(named)
        self._id_candidates = [columns[j] for j in named or range(min(file.width, 2)) if j != target]
        self._ids: pd.Index | None = None

    def __len__(self) -> int:
        return len(self._column.codes if isinstance(self._column, Words) else self._column)

    def take(self, n_rows: int, ids: NDArray[Any] | None) -> Any:
        """The label column of the data's next `n_rows` rows."""
        if ids is not None and self._id_candidates:
            self._ids, self._id_candidates = self._find_ids(ids.astype(str)), []
        if self._ids is None or ids is None:
            rows = np.arange(self._used, self._used + n_rows)
            self._used += n_rows
            if self._used > len(self):
                raise ValueError(f"there are more rows than the {len(self):,} labels in {self._path}")
            return self._column.take(rows)
        rows = self._ids.get_indexer(ids.astype(str))
        if isinstance(self._column, Words):
            return Words.of(np.where(rows >= 0, as_array(self._column)[rows], None))
        return pd.Series(as_array(self._column)).reindex(rows).to_numpy()

    def finish(self) -> None:
        if 0 < self._used < len(self):
            raise ValueError(f"there are {self._used:,} rows, but {len(self):,} labels in {self._path}")

    def _find_ids(self, ids: NDArray[np.str_]) -> pd.Index | None:
        """The column with the ids' name, or else one of the first two that holds some of them."""
        for column in reversed(self._id_candidates):  # PLINK has the family first
            index = pd.Index(as_array(column).astype(str))
            if self._id_is_named or index.isin(ids).any():
                if not index.is_unique:
                    raise ValueError(f"{self._path} has the id {quote(index[index.duplicated()][0])} twice")
                return index
        return None


def _read_columns(path: str, options: ReadOptions) -> tuple[Source, list[Any]]:
    with open_source(path, options) as file:
        if (table := next(file.read(range(file.width), None), None)) is None:
            raise ValueError("the file has no data rows")
        return file, [table.column(position) for position in range(file.width)]


def _is_one_label_a_line(lines: Words) -> bool:
    """A label may have spaces in it. Lines that repeat cannot be an id and a label."""
    marks = set("".join(map(str.strip, lines.values)))
    return marks.isdisjoint(",;|") and (" " not in marks or len(lines.values) < len(lines.codes))


def _starts_with_name(words: Words) -> bool:
    """A wrong answer here makes the number of labels differ from that of rows, which is refused."""
    first = tidy(words.values[0])
    return not is_number(first) and first.lower() not in NO_LABEL and (words.codes == 0).sum() == 1
