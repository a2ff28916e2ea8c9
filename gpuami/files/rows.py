"""Which of a file's rows are data, and their labels, ids, groups and weights."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuami.data.columns import EXACT, Column, Positions
from gpuami.data.labels import Classes, encode_labels, is_whole
from gpuami.data.phrases import quote_some
from gpuami.data.schema import Kind
from gpuami.data.weights import MOST_ROWS
from gpuami.files.dataset import Dataset, to_pandas
from gpuami.files.formats.genotypes import blank_unknown
from gpuami.files.ids import are_distinct, to_keys
from gpuami.files.label_file import LabelFile
from gpuami.files.options import ReadOptions
from gpuami.files.roles import Roles
from gpuami.files.stray_rows import Totals, empty_rows, refuse_units
from gpuami.files.table import DataFile, FileTable, Wanted, exact_values
from gpuami.files.text.cells import ColumnReader

Mask = NDArray[np.bool_]


class RowReader:
    """Sets labels, ids, groups and weights aside, and settles which rows are data.

    Args:
        labelled: Whether labels are wanted. Rows without one are then left out.
        classes: The model's when evaluating, an empty list when predicting, and None in training.
        trained: The name of the model's target.

    Attributes:
        titles: By role, what messages call the columns that are set aside.
    """

    def __init__(
        self, file: DataFile, roles: Roles, options: ReadOptions, labelled: bool, classes: Any, trained: Any
    ) -> None:
        self._file, self._roles, self._options = file, roles, options
        self._labelled, self._classes, self._label_file = labelled, classes, None
        self._target = file.name(roles.aside["target"]) if "target" in roles.aside else None
        self.titles = {"target": f"the file's own labels ({file.label_name})"}
        self.titles |= {role: file.describe(j) for role, j in roles.aside.items()}
        if labelled and options.labels:
            self._label_file = LabelFile(options, file, roles, classes, trained)
            self.titles, self._target = self.titles | self._label_file.titles, self._label_file.name

    def read(self, wanted: Wanted, checked: Collection[int] = ()) -> Iterator[tuple[FileTable, Dataset]]:
        """Each table, with a `Dataset` that lacks only the features.

        The caller deals with any words in the `checked` columns, so they are not taken for a row of units.
        """
        aside, totals, data = set(self._roles.aside.values()), Totals(), None
        as_text = aside.union(wanted.as_text)
        needed = None if wanted.needed is None else aside.union(wanted.needed)
        for table in self._file.read(wanted._replace(as_text=as_text, needed=needed)):
            is_first = data is None
            keep, data = self._split(table)
            if is_first and keep[0] and self._classes is not None:
                refuse_units(table, as_text.union(checked))
            if keep[-1]:
                totals.refuse_last_row(table)
            if wanted.chunk_cells:
                totals.add(table)
            yield table if keep.all() else table[np.flatnonzero(keep)], data
        if data is None:
            if self._labelled or self._classes is None:
                raise ValueError("the file has no data rows")
            own = {"id": Column.of([])} if self._file.rows_are_samples else {}
            yield (table := FileTable(np.zeros((0, self._file.width)), own=own)), self._split(table)[1]
        if self._label_file:
            self._label_file.finish()

    def _split(self, table: FileTable) -> tuple[Mask, Dataset]:
        """Which rows to keep, and their labels, ids, groups and weights."""
        file, options, aside, empty = self._file, self._options, self._roles.aside, empty_rows(table)
        given = table.own | {role: table.column(j) for role, j in aside.items()}
        only_predicts = not self._labelled and self._classes is not None
        if "row weight" in given and not (options.file_weights or only_predicts):
            where = table.locate(int((given["row weight"].cells != 1).argmax()))
            raise ValueError(f"{where} has a row weight, which only train, evaluate and rank can use")
        if self._label_file:
            given |= self._label_file.match(table, given, empty)
        elif self._classes and "target" in file.people and "target" not in aside:
            given["target"] = blank_unknown(given["target"], classes=self._classes)

        strata = [self._as_labels(given, f"strata {name}", table) for name in options.strata]
        keep = np.ones(len(table), bool)
        if self._labelled:
            labels, keep = self._as_labels(given, "target", table)
        elif self._classes is None and table.texts.keys() & aside.values():
            keep = ~empty  # a row that lacks even its id is no observation
        keep = np.logical_and.reduce([keep, *(present for _, present in strata)])
        roles = [role for role in ("weight", "row weight", "frequency") if role in given and self._labelled]
        amounts = {role: self._amounts(given[role], role, table, keep) for role in roles}
        weightless = keep & np.any([each == 0 for each in amounts.values()], axis=0)
        rows = np.flatnonzero(keep := keep & ~weightless)

        def kept(role: str) -> Any:
            return exact_values(given[role])[rows] if role in given else None

        weights = [each[rows] for role, each in amounts.items() if role != "frequency"]
        needs_families = not (file.people and are_distinct(file.people["id"].cells))
        untyped = "target" in given and given["target"].kind is None
        return keep, Dataset(
            classes=_classes(labels, keep, untyped) if self._labelled else None,
            target=self._target,
            ids=kept("id"),
            id_name=file.name(aside["id"]) if "id" in aside else file.id_name if "id" in given else None,
            groups=kept("groups"),
            times=self._times(given["time"], table)[rows] if "time" in given and not only_predicts else None,
            strata=_crossed([column.take(rows) for column, _ in strata]),
            covariates=self._covariates(given, table, rows),
            sex=kept("sex"),
            n_unlabelled=int((~keep & ~empty & ~weightless).sum()),
            untyped=untyped,
            families=kept("family") if needs_families else None,
            n_empty=int((keep & empty).sum()),
            weights=np.prod(weights, axis=0) if weights else None,
            frequencies=amounts["frequency"][rows].astype(np.int64) if "frequency" in amounts else None,
            n_weightless=int(weightless.sum()),
        )

    def _as_labels(self, given: dict[str, Column], role: str, table: FileTable) -> tuple[Column, Mask]:
        """The target or a column of strata, and which rows have a value in it."""
        column, title, missing = given[role], self.titles[role], self._options.missing
        if column.kind is None:
            classes = self._classes if role == "target" else None
            column, missing = ColumnReader(title, self._options).labels(column, table.locate, classes), ()
        present = column.present() & ~(np.isin(to_keys(column), missing) if missing else np.False_)
        if role != "target" and not present.any():
            raise ValueError(f"no row has a value in {title}, of --strata")
        return column, present

    def _amounts(self, column: Column, role: str, table: FileTable, wanted: Mask) -> NDArray[np.float64]:
        """Weights or frequencies. Those of the `wanted` rows must be valid."""
        title, is_count = f"the column of --{role}", role == "frequency"
        if column.kind is None:
            (reader := ColumnReader(title, self._options, self._file.decimal)).instead = ""
            column = reader.infer(column, table.locate)
        if column.kind in (Kind.TEXT, Kind.DATE):
            raise ValueError(f"{title} holds {'text' if column.kind == Kind.TEXT else 'dates'}, not numbers")
        numbers = np.asarray(column.numbers(), np.float64)
        if (invalid := wanted & ~((is_whole if is_count else np.isfinite)(numbers) & (numbers >= 0))).any():
            row = int(invalid.argmax())
            subject = "the row weight" if role == "row weight" else f"the value for --{role}"
            found = "nothing" if np.isnan(numbers[row]) else f"{numbers[row]:g}"
            rule = "whole number from 0 up; fractions belong in --weight" if is_count else "number from 0 up"
            raise ValueError(f"{table.locate(row)}: {subject} is {found}, and must be a {rule}")
        if is_count and (total := numbers[wanted].sum()) > MOST_ROWS:
            raise ValueError(f"--{role} adds up to {total:,.0f} rows, beyond the limit of {MOST_ROWS:,}")
        return numbers

    def _times(self, column: Column, table: FileTable) -> Any:
        """Text sorts by time only if it starts with the year and differs in digits alone, as 2024-Q1 does."""
        if column.kind in (None, Kind.TEXT):
            (reader := ColumnReader(self.titles["time"], self._options, self._file.decimal)).instead = ""
            column = reader.infer(Column.of(to_pandas(column)) if column.kind else column, table.locate)
        times = pd.Categorical(to_pandas(column))
        if column.kind == Kind.TEXT and len(words := list(times.categories)):
            forms = {re.sub(r"[0-9]", "0", word) for word in words}
            if len(forms) > 1 or not forms.pop().startswith("0000"):
                raise ValueError(
                    f"--time needs dates, numbers or periods such as 2024-Q1, but {self.titles['time']} "
                    f"has {quote_some(words, 3)}"
                )
        return times

    def _covariates(self, given: dict[str, Column], table: FileTable, rows: Positions) -> pd.DataFrame | None:
        columns = {}
        for name in self._options.covariates:
            column, is_categorical = given[role := f"covariates {name}"], name in self._options.categorical
            if column.kind is None:
                reader = ColumnReader(self.titles[role], self._options, self._file.decimal)
                column = reader.infer(column, table.locate, is_categorical)
            values = to_pandas(column.take(rows))
            columns[name] = pd.Categorical(values) if is_categorical else values
        return pd.DataFrame(columns) if columns else None


def _classes(labels: Column, keep: Mask, untyped: bool) -> Classes:
    labels = labels if keep.all() else labels.take(np.flatnonzero(keep))
    values = labels.cells
    if values.dtype.kind == "f" and (is_whole(values) & (np.abs(values) < EXACT)).all():
        labels = replace(labels, cells=values.astype(np.int64))  # only a matrix or a gap made them floats
    return Classes.of(labels, untyped)


def _crossed(columns: list[Column]) -> NDArray[np.int64] | None:
    """A number for each combination of the columns' values."""
    strata: Any = 0
    for values, codes in map(encode_labels, columns):
        strata = np.unique(strata * len(values) + codes.astype(np.int64), return_inverse=True)[1]
    return strata if columns else None
