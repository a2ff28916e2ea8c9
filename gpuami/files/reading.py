"""Reading a data file: whole to learn from it, or in chunks to apply a model to it.

    data = read_training("loans.csv", ReadOptions(target="repaid"))
    schema, matrix = learn_table(data.X, data.categorical)
    schema = dataclasses.replace(schema, names=data.names)

    for chunk in read_for_model("new.csv", model.schema, target=model.target):
        matrix = conform_table(chunk.X, model.schema)

Bad or ambiguous input raises ValueError or OSError. A ValueError is one line that starts with the
file's name and names the command-line option that settles the matter.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuami.data.schema import Kind, Schema
from gpuami.files.cells import ColumnReader
from gpuami.files.labels import LabelFile, as_array, refuse_continuous, to_labels
from gpuami.files.options import ReadOptions
from gpuami.files.roles import (
    Roles,
    column_name,
    feature_names,
    find_name,
    roles_for_model,
    roles_for_training,
)
from gpuami.files.sources import SAMPLES, display_name, open_source
from gpuami.files.table import Source, Table, Words, quote, quote_some

__all__ = ["SAMPLES", "Dataset", "ReadOptions", "read_for_model", "read_training"]

CHUNK_CELLS = 1 << 22
_DEFAULTS = ReadOptions()


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows of a file, with n rows and d feature columns.

    Attributes:
        X: A DataFrame whose dtypes are the columns' kinds; a NumPy array if all are numbers (perhaps
            a view or a memory map); or a CSR matrix.
        names: The d names, which an array cannot carry; None if the file has no header.
        categorical: Shape (d,). True for text and truth values too, so it is the whole mask.
        y: Shape (n,), or None. From text files, `str` objects as written; else of the file's type.
        target: The label column's name. Keep it with the model, for `read_for_model`.
        ids, groups: Shape (n,), or None.
        id_name: The name of the column of ids.
        n_unlabelled: The rows that were left out because they have no label.
        summary: A line or two on what was read. Of a file's chunks only the first has one, and only
            if something was assumed; else it is "".
    """

    X: Any
    names: list[str] | None
    categorical: NDArray[np.bool_]
    y: NDArray[Any] | None = None
    target: str | None = None
    ids: NDArray[Any] | None = None
    id_name: str | None = None
    groups: NDArray[Any] | None = None
    n_unlabelled: int = 0
    summary: str = ""


def read_training(
    source: str | os.PathLike[str], options: ReadOptions = _DEFAULTS, *, labelled: bool = True
) -> Dataset:
    """Read a whole file, deciding each column's kind from its values.

    Args:
        source: A path, "-" for standard input, or one of `SAMPLES`.
        labelled: If False, there is no target unless `options` give one.
    """
    with open_source(source, options) as file:
        roles = roles_for_training(file, options, labelled)
        labelled = labelled or options.target is not None or options.labels is not None
        everything = options.categorical == ("all",) and "all" not in (file.names or ())
        named = {
            find_name(c, file.names, file.width, "--categorical")
            for c in options.categorical
            if not everything
        }
        rows = _Rows(file, roles, options, labelled, None)
        [(table, data)] = rows.read(named, None)
        if data.y is not None and not len(data.y):
            raise ValueError(f"no row has a label in {rows.title}; choose another --target, or give --labels")
        if data.y is not None and not options.many_classes:
            refuse_continuous(data.y, rows.title, file.decimal)

        declared = set(roles.features) if everything else named.union(file.categorical)
        typed = {j: table.columns[j] for j in roles.features if j in table.columns}
        for j, column in typed.items():
            if isinstance(column, Words):
                reader = ColumnReader(file.describe(j), options, file.decimal)
                typed[j] = reader.infer(column, table.locate, j in declared)
        names = feature_names(file, roles)
        X = table.select(roles.features, typed, names)
    dtypes = X.dtypes if isinstance(X, pd.DataFrame) else [X.dtype] * X.shape[1]
    kinds = np.array([dtype.kind for dtype in dtypes])
    categorical = np.isin(kinds, ["O", "U", "b"]) | np.isin(roles.features, list(declared))
    data = replace(data, X=X, names=names, categorical=categorical)

    def listed(noun: str, chosen: NDArray[np.bool_]) -> list[str]:
        shown = [column_name(file, roles.features[j]) for j in np.flatnonzero(chosen)]
        return [f"{len(shown):,} {noun}: {quote_some(shown)}"] if shown else []

    first = f"Read {X.shape[0]:,} rows x {X.shape[1]:,} columns from {display_name(source)}"
    if data.y is not None:
        first += f"; {len(pd.unique(data.y)):,} classes in {rows.title}"
    notes = [
        *listed("categorical", categorical),
        *listed("of dates", kinds == "M"),
        *file.notes,
        *roles.notes,
    ]
    notes += [f"left out {data.n_unlabelled:,} with no label"] * bool(data.n_unlabelled)
    return replace(data, summary=first + ("\n" + "; ".join(notes) if notes else ""))


def read_for_model(
    source: str | os.PathLike[str],
    schema: Schema,
    options: ReadOptions = _DEFAULTS,
    *,
    target: str | None = None,
    classes: Sequence[Any] | NDArray[Any] | None = None,
    chunk_cells: int = CHUNK_CELLS,
) -> Iterator[Dataset]:
    """Read a file in chunks, each with the model's columns in the model's order and of its kinds.

    Args:
        target: The name of the model's label column, which the file may or may not have.
        classes: The model's classes. Give them to evaluate: labels are then required, and rows without
            one are left out, so a chunk may be empty. Otherwise every row is kept and `y` is None.
            Labels keep the file's type, which need not be that of the classes.
        chunk_cells: About how many cells a chunk holds.
    """
    with open_source(source, options, schema) as file:
        roles = roles_for_model(file, schema, options, target)
        if classes is not None and roles.target is None and not (options.labels or file.has_labels):
            wanted = f"column {quote(target)}" if target else "label column"
            raise ValueError(f"there is no {wanted} to evaluate against; give --target or --labels")
        places = {j: i for i, j in enumerate(roles.features)}
        not_numbers = {roles.features[i] for i in np.flatnonzero(schema.kinds != Kind.NUMBER)}
        readers: dict[int, ColumnReader] = {}
        notes = "; ".join([*file.notes, *roles.notes])
        summary = notes and f"{display_name(source)}: {notes}"
        rows = _Rows(file, roles, options, classes is not None, [] if classes is None else list(classes))
        for table, data in rows.read(not_numbers, chunk_cells):
            typed = {j: column for j, column in table.columns.items() if j in places}
            if isinstance(table.body, pd.DataFrame):
                typed |= {
                    j: table.column(j)
                    for j, t in enumerate(table.body.dtypes)
                    if t.kind == "O" and j in places
                }
            for j, column in typed.items():
                kind, vocabulary = schema.kinds[places[j]], schema.vocabularies.get(places[j], [])
                if not isinstance(column, Words):
                    if kind == Kind.TEXT or pd.api.types.infer_dtype(np.asarray(column)) != "string":
                        continue
                    column = Words.of(column)  # dates or numbers that a typed file holds as text
                if j not in readers:
                    readers[j] = ColumnReader(file.describe(j), options, file.decimal)
                typed[j] = readers[j].conform(column, table.locate, kind, vocabulary)
            X = table.select(roles.features, typed, schema.names)
            yield replace(data, X=X, names=schema.names, categorical=schema.categorical, summary=summary)
            summary = ""


class _Rows:
    """Sets labels, ids and groups aside, and leaves out the rows that are blank or unlabelled."""

    def __init__(
        self, file: Source, roles: Roles, options: ReadOptions, labelled: bool, classes: list[Any] | None
    ) -> None:
        self._file, self._roles, self._options = file, roles, options
        self._labelled, self._classes = labelled, classes
        self._id_name = "IID" if roles.id is None else column_name(file, roles.id)
        self._label_file = None
        if labelled and options.labels:
            self._label_file = LabelFile(options.labels, options, self._id_name)
            self.title, self._target = f"the labels of {options.labels}", self._label_file.name
        elif roles.target is not None:
            self.title, self._target = file.describe(roles.target), column_name(file, roles.target)
        else:
            self.title, self._target = "the file's labels", None

    def read(self, as_text: set[int], chunk_cells: int | None) -> Iterator[tuple[Table, Dataset]]:
        """Each table, with a `Dataset` that lacks only the features."""
        empty = True
        for table in self._file.read(as_text | self._roles.aside, chunk_cells):
            empty = False
            yield self._split(table)
        if empty:
            raise ValueError("the file has no data rows")
        if self._label_file is not None:
            self._label_file.finish()

    def _split(self, table: Table) -> tuple[Table, Dataset]:
        roles = self._roles
        ids = table.ids if roles.id is None else as_array(table.column(roles.id))
        groups = None if roles.groups is None else as_array(table.column(roles.groups))
        y, keep = None, ~self._blank(table)
        n_filled = int(keep.sum())
        if self._labelled:
            if self._label_file is not None:
                column = self._label_file.take(table.n_rows, ids)
            else:
                column = table.labels if roles.target is None else table.column(roles.target)
            y, keep = to_labels(column, self.title, table.locate, self._options, self._classes)
        if not keep.all():
            table = table.take(np.flatnonzero(keep))
            ids, groups = (None if values is None else values[keep] for values in (ids, groups))
        id_name = None if ids is None else self._id_name
        n_unlabelled = n_filled - table.n_rows
        return table, Dataset(
            None, None, np.zeros(0, bool), y, self._target, ids, id_name, groups, n_unlabelled
        )

    def _blank(self, table: Table) -> NDArray[np.bool_]:
        """Rows of bare delimiters. Only an empty label or id tells one from a row of missing values."""
        blank = np.zeros(table.n_rows, dtype=bool)
        texts = [column for column in table.columns.values() if isinstance(column, Words)]
        if self._label_file is None and any(
            isinstance(table.columns.get(j), Words) for j in self._roles.aside
        ):
            blank[:] = True
            for words in sorted(texts, key=lambda words: "" in words.values):
                blank &= np.array([not text.strip() for text in words.values])[words.codes]
                if not blank.any():
                    return blank
            numeric = [j for j in range(self._file.width) if j not in table.columns]
            blank[blank] = False if table.is_sparse else np.isnan(table.body[blank][:, numeric]).all(axis=1)
        return blank
