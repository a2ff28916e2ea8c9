"""Tables that have a row for each feature and a column for each sample, as expression data often does."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from gpuami.data.columns import Column
from gpuami.data.phrases import listed
from gpuami.files.ids import are_distinct, is_text, to_keys
from gpuami.files.limits import check_memory, check_width
from gpuami.files.numerals import NO_NUMBER, is_number
from gpuami.files.stray_rows import Totals, empty_rows
from gpuami.files.table import GLANCE, Source, Table

_BYTES_PER_TEXT_CELL = 100
_FEATURE_COUNTS = ("geneid", "chr", "start", "end", "strand", "length")  # its columns before the samples


def transposed(file: Source, facts: Collection[int] | None = None) -> Source:
    """The header gives the rows' ids, and a column of names gives the header.

    `facts` are the columns that describe the features, if the format says so. The first then has the names.
    """
    if file.has_labels:
        raise ValueError("--transpose is not for a file that has a label for each row")
    file.refuse_unreadable(range(file.width))
    table = file.read_whole({0} if file.names else ())
    if not table.is_sparse and (empty := empty_rows(table, file.width)).any():
        table = table.take(np.flatnonzero(~empty))
    check_width(table.n_rows)
    Totals().refuse_last_row(table)

    samples, names, notes = list(range(file.width)), None, ["transposed"]
    words = {j for j in samples if _holds_only_words(table, j)} if facts is None else set(facts)
    loci = {name.lower(): j for j, name in enumerate(file.names or ()) if name.lower() in _FEATURE_COUNTS}
    loci = loci if loci.keys() & {"strand", "length"} else {}  # samples may be called Start and End
    place = loci.get("geneid", _find_names(file, table, words, {*loci.values()})) if facts is None else 0
    words |= {*loci.values(), *([0] if _has_index(file) else [])}
    if place is not None:
        names, words = to_keys(table.column(samples.pop(place))).tolist(), words - {place}
        notes = [f"transposed, with the names in {file.describe(place)}"]
    if words and len(words) < len(samples):  # such as the genes' descriptions
        samples = [j for j in samples if j not in words]
        notes.append(f"left out {listed(sorted(words), 5, file.describe)}")
    if not samples:
        raise ValueError("there is no column beside the names; if there are more, give --delimiter")

    ids = np.array([file.names[j] for j in samples], object) if file.names else None
    known = {"decimal": file.decimal, "notes": [*file.notes, *notes], "rows_are_samples": True}
    return Source.of_table(Table(*_turned(table, samples), ids=ids), names, **known)


def _has_index(file: Source) -> bool:
    return bool(file.n_index or (file.names and not file.names[0]))


def _find_names(file: Source, table: Table, words: set[int], loci: set[int]) -> int | None:
    """The column of the features' names: an index, text, or distinct whole numbers such as Entrez ids."""
    if _has_index(file):
        return 0
    if not file.names or table.is_sparse or 0 in loci:
        return min(words - loci, default=None)
    keys = to_keys(table.column(0))
    if not all(is_number(key) or key.lower() in NO_NUMBER for key in keys):
        return 0
    return min(words - loci, default=0 if not is_text(keys) and are_distinct(keys) else None)


def _holds_only_words(table: Table, position: int) -> bool:
    if _is_numeric(table, position):
        return False
    keys = [key for key in to_keys(table.column(position))[:GLANCE] if key.lower() not in NO_NUMBER]
    return bool(keys) and not any(map(is_number, keys))


def _is_numeric(table: Table, position: int) -> bool:
    if position in table.columns:
        return False
    return not isinstance(table.body, pd.DataFrame) or table.column(position).dtype.kind in "iuf"


def _turned(table: Table, samples: list[int]) -> tuple[Any, dict[int, Column]]:
    """The `body` and `columns` of a table whose rows are those columns."""
    if table.is_sparse:
        return table.body[:, samples].T.tocsr(), {}
    if all(_is_numeric(table, j) for j in samples):
        numbers = table.cells[:, samples]
        return (numbers.to_numpy(np.float64) if isinstance(numbers, pd.DataFrame) else numbers).T, {}
    # A row of labels, say, has made every column text. Each new column then gets its own kind.
    check_memory(table.n_rows * len(samples) * _BYTES_PER_TEXT_CELL, "its cells as text")
    cells = np.array([to_keys(table.column(j)) for j in samples])
    return np.zeros(cells.shape), dict(enumerate(map(Column.of, cells.T)))
