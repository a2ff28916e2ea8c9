"""Labels that are kept in a second file, and which of the data's rows each belongs to."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import Column
from gpuami.data.phrases import quote, quote_some
from gpuami.data.spelling import tidy
from gpuami.files import ids
from gpuami.files.formats.genotypes import UNKNOWN_WORDS, blank_unknown
from gpuami.files.ids import Keys, to_keys
from gpuami.files.options import ReadOptions
from gpuami.files.roles import Roles, column_number, count_index_columns, find_name, is_column, look_up
from gpuami.files.sources import open_file
from gpuami.files.table import DataFile, FileTable
from gpuami.files.text.numerals import NO_LABEL, is_number

_PERSON, _FAMILY = ("IID", "#IID"), ("FID", "#FID")  # as PLINK heads its columns
_ADVICE_FOR_DATA = re.compile(r"; [^;]*--(header|delimiter|skip-rows|sheet|input-format|index-base).*")


class LabelFile:
    """The file of `options.labels`. Its rows are matched by id if both files have ids, else in order.

    Making one sets aside, in `roles`, a column of ids that both files have under one name. Then call
    `match` for each of the data's tables in turn, and `finish` after the last.

    Args:
        classes, trained: The classes and the target's name of the model that is evaluated; None in training.

    Attributes:
        name: The label column's name, if it has one.
        titles: By role, what to call each column that it gives.
    """

    def __init__(
        self, options: ReadOptions, data: DataFile, roles: Roles, classes: Any, trained: str | None
    ) -> None:
        self._path, self._options, self._data, self._roles = str(options.labels), options, data, roles
        self._classes, self._trained, self._n_rows = classes or (), trained, 0
        self._by_id: ids.IdMatch | None = None
        self._load(header=None)

    def _load(self, header: bool | None) -> None:
        options, data = self._options, self._data
        file, self._table = _read_labels(self._path, options, header)
        self._file, self._names = file, file.names or [""] * file.width
        self._first = count_index_columns(file)  # the first column after the row numbers
        self._keys = cache(lambda j: to_keys(self._table.column(j)))
        self._may_be_ids = cache(lambda j: ids.may_be_ids(self._table.column(j)))

        sides = {role: name for role, name in options.sides.items() if role not in self._roles.aside}
        self._given = given = {role: self._find(name, role.split()[0]) for role, name in sides.items()}
        is_trained = options.target is None and look_up(self._trained, file.names)
        name = self._trained if is_trained else options.target
        keeps_own = data.has_labels and name == data.label_name and name not in self._names
        self._target, self._is_chosen, self._family = None, name is not None, _position(_FAMILY, self._names)
        if name is not None and not keeps_own and (file.width > 1 or file.names):
            self._target = find_name(name, file.names, file.width, "--target")
        self._id = self._named_id()
        if self._target is None and not keeps_own:
            self._target = max(self._unused(), default=None)
            if (j := self._target) in (0, 1) and given and data.people and self._may_be_ids(j):
                self._target = None if ids.overlap(to_keys(data.people["id"]), self._keys(j)) > 0.5 else j
        if self._target in given.values() or (self._target is None and not (given and data.has_labels)):
            raise ValueError(f"{self._path} has no column of labels beside those of ids, groups and weights")
        self.name: str | None = None
        if self._target is not None:
            given["target"], self.name = self._target, self._names[self._target] or None
        self.titles = {role: f"{file.describe(j)} of {self._path}" for role, j in given.items()}

    def _find(self, name: str | int, role: str) -> int:
        if not look_up(name, self._file.names) and column_number(name) < 0:
            raise ValueError(f"--{role} {quote(str(name))} is no column of this file or of {self._path}")
        return find_name(name, self._file.names, self._file.width, f"--{role}", f"column of {self._path}")

    def _unused(self) -> list[int]:
        taken = self._id, self._family, *self._given.values()
        return [j for j in range(self._first, self._file.width) if j not in taken]

    def _holds_ids(self, j: int) -> bool:
        return self._may_be_ids(j) and ids.are_ids(self._keys(j), self._names[j], j <= self._first)

    def _named_id(self) -> int | None:
        """This file's column of ids, if a name shows which it is."""
        aside, names, asked = self._roles.aside, self._data.names or [], self._options.id
        if asked is not None and not is_column(asked, self._data):
            return self._find(asked, "id")
        person = _position(_PERSON, self._names)
        if self._data.people:
            return person
        same = _position([names[aside["id"]]], self._names) if names and "id" in aside else None
        if same not in (None, self._target) or asked is not None:
            return None if same == self._target else same
        if person is not None and (shared := _position(_PERSON, names)) is not None:
            aside["id"] = shared
            if (family := _position(_FAMILY, names)) is not None:
                aside["family"] = family
            return person
        for j in range(self._first, self._file.width):
            shared = _position([self._names[j]], names)
            if shared is not None and j != self._target and self._holds_ids(j):
                aside["id"] = shared
                return j
        return None

    def match(self, table: FileTable, own: dict[str, Column], empty: NDArray[np.bool_]) -> dict[str, Column]:
        """By role, the columns that this file gives for a table's rows, whose `own` may hold their ids."""
        keys, families = (to_keys(own[role]) if role in own else None for role in ("id", "family"))
        if not self._n_rows:
            self._start(table, keys, families)
        rows, n_labels = np.arange(self._n_rows, self._n_rows + len(table)), len(self._table)
        self._n_rows += len(table)
        if self._by_id is not None and keys is not None:
            rows = self._by_id.find(keys, families)
        elif (~empty & (rows >= n_labels)).any():
            raise ValueError(f"there are more rows than the {n_labels:,} labels in {self._path}")
        rows[rows >= n_labels] = -1
        return {role: self._table.column(j).take_or_gap(rows) for role, j in self._given.items()}

    def finish(self) -> None:
        if self._by_id is not None:
            self._roles.remarks += self._by_id.finish()
        elif self._n_rows < (n_labels := len(self._table)):
            raise ValueError(f"{self._n_rows:,} rows are too few for the {n_labels:,} labels in {self._path}")
        elif self._file.width > 1:
            self._roles.remarks.append("paired the labels with the rows in order")

    def _start(self, table: FileTable, keys: Keys | None, families: Keys | None) -> None:
        """Settle from the data's first table how rows are matched."""
        self._suggest_transposing(table, keys)
        is_named, asked, in_order = self._id is not None, self._options.id, self._options.labels_in_order
        if keys is None and asked is not None:
            raise ValueError(f"--id {quote(str(asked))} is a column of {self._path} alone; leave it out")
        if keys is not None and not is_named:
            self._id = self._id_by_values(keys, families)
            if self._id is not None and self._names[self._id] in set(keys) - {""}:  # that was no header
                self._load(header=False)
                self._id = self._id_by_values(keys, families)
        if keys is not None and self._id is not None and not in_order:
            own_families = None if self._family is None or asked is not None else self._keys(self._family)
            own = self._keys(self._id)
            self._by_id = ids.IdMatch(self._path, own, own_families, keys, families, is_named)
        self._refuse_other_targets(self._id if self._by_id or in_order else self._ids_in_order(table))
        self._blank_unknown_phenotypes()

    def _suggest_transposing(self, table: FileTable, keys: Keys | None) -> None:
        """Refuse data whose header, rather than any of its columns, has this file's ids."""
        if self._data.rows_are_samples or not (header := self._data.names):
            return
        for own in (self._keys(j) for j in range(self._file.width) if j != self._target):
            shared = set(own).intersection(header) - {""}
            if len(shared) > max(len(own) / 2, 1) and not ids.counts_rows(own):
                if ids.overlap(own, to_keys(table.column(0)) if keys is None else keys) > 0.5:
                    return  # a square table of samples, such as their distances
                raise ValueError(
                    f"the ids in {self._path} ({ids.shown_ids(sorted(shared))}) are in its header; "
                    "give --transpose if each column is a sample"
                )

    def _id_by_values(self, keys: Keys, families: Keys | None) -> int | None:
        """The column that has the data's ids under another name, or else one of other ids, to be refused."""
        shares, data_counts = dict[int, float](), ids.counts_rows(keys)
        for j in range(self._first + 1 if data_counts else self._file.width):
            if j != self._target and (self._may_be_ids(j) or ids.are_distinct(self._keys(j))):
                own, share = self._keys(j), ids.overlap(keys, self._keys(j))
                # Row numbers are ids only if both files have them. pandas counts from 0, and R from 1.
                n_counting = data_counts + ids.counts_rows(own)
                is_likely = share > 0.5 or (not n_counting and self._holds_ids(j))
                if keys[0] == own[0] if n_counting == 2 else is_likely:
                    shares[j] = share
        best = max(shares, key=shares.__getitem__, default=None)
        if families is not None and self._file.width > 2 and self._target not in (0, 1):  # PLINK's layout
            has_both = ids.overlap(families, self._keys(0)) and ids.overlap(keys, self._keys(1))
            if has_both or (best == 1 and not self._file.names):
                self._family, best = 0, 1
        return best

    def _ids_in_order(self, table: FileTable) -> int | None:
        """A column of ids that line up with some of the data's. Ids in another order are refused."""
        data, first, doubts = self._data, count_index_columns(self._data), []
        named = (j for j, name in enumerate(data.names or ()) if ids.is_id_name(name))
        suspects, taken = {first, *table.columns, *named}, {self._roles.aside.get("id")}
        for j in () if data.people else range(self._first, self._file.width):
            if j == self._target or not (self._holds_ids(j) or ids.are_distinct(self._keys(j))):
                continue
            own, holds_ids = self._keys(j), self._holds_ids(j)
            for i in sorted(suspects.union(ids.columns_among(table.matrix, own)) - taken):
                keys, name = to_keys(column := table.column(i)), data.name(i)
                both_hold_ids = holds_ids and ids.may_be_ids(column)
                n_counting = ids.counts_rows(keys) + ids.counts_rows(own)
                if not (both_hold_ids or ids.are_distinct(keys)) or n_counting == 2:
                    continue
                if np.array_equal(keys, own[: len(keys)]):
                    return j
                evident = not n_counting and (ids.is_id_name(name) or (i == first and ids.is_text(keys)))
                # Dates and numbers show themselves as ids only by being in both files, once each.
                alike = ids.are_distinct(keys) or ids.are_ids(keys, name, i == first)
                if (both_hold_ids and evident) or (alike and ids.overlap(keys, own) > 0.5):
                    doubts.append(
                        f"{data.describe(i)} ({quote_some(keys.tolist(), 2)}) seems to hold ids, and they do "
                        f"not line up with those of {self._path} ({quote_some(own.tolist(), 2)}); "
                        f"give --id {name!r} to match by them, or {ids.IN_ORDER}"
                    )
        if doubts:
            raise ValueError(doubts[0])
        return None

    def _refuse_other_targets(self, id_column: int | None) -> None:
        """Refuse to choose among columns that could be the labels, or that one position could mean."""
        data, file = self._data, self._file
        families = 0 if id_column == 1 and not file.names else None  # as PLINK lays a file out
        others = [j for j in self._unused() if j not in (id_column, families) and not self._holds_ids(j)]
        if not self._is_chosen and self._target is not None:
            rivals = [] if self._path.lower().endswith(".fam") else others
            names = list(map(file.name, sorted([*rivals, self._target])))
            # It may only bring strata. A .fam file with no phenotypes has one code throughout.
            has_own = data.has_labels and (not data.people or len({*data.people["target"].words} - {""}) > 1)
            if len(names := [data.label_name] * (len(self._given) > 1 and has_own) + names) > 1:
                raise ValueError(
                    f"with {self._path} the labels could be any of {quote_some(names, 8)}; "
                    f"choose one, as in --target {names[0]!r}"
                )
        for role, name in self._options.sides.items():
            j = self._roles.aside.get(role, -1)
            if j in others and data.names and not look_up(name, data.names):
                raise ValueError(
                    f"--{role.split()[0]} {name} could be {data.describe(j)} of this file or "
                    f"{file.describe(j)} of {self._path}; give its name in a header"
                )

    def _blank_unknown_phenotypes(self) -> None:
        has_people = self._family is not None or _position(_PERSON, self._names) is not None
        is_plink, missing = has_people or self._path.lower().endswith(".fam"), self._options.missing
        for role, j in self._given.items() if is_plink or self._data.people else ():
            column, noun = self._table.column(j), "phenotype" if role == "target" else role.split()[0]
            words = column if column.kind is None else Column.of(to_keys(column))
            unknown = UNKNOWN_WORDS * is_plink + missing
            known = blank_unknown(words, unknown, self._classes, is_plink and role == "target")
            if codes := sorted(set(map(str.strip, words.words)) - {"", *known.words, *missing}):
                self._table.columns[j] = known
                self._roles.remarks.append(f"took the {noun} {' and '.join(codes)} as unknown, as PLINK does")


def _position(spellings: Sequence[str], names: list[str]) -> int | None:
    return next((j for name in spellings if name for j in look_up(name, names)), None)


def _read_labels(path: str, options: ReadOptions, header: bool | None) -> tuple[DataFile, FileTable]:
    """The file as one label a line, if it looks so, and else as any table."""
    # The names that the options give help to tell a header from data.
    names = tuple(name for name in (options.id, *options.sides.values(), *_PERSON) if isinstance(name, str))
    kept = {name: getattr(options, name) for name in ("target", "encoding", "missing", "number_repeats")}
    # `labels` is not None, so that --missing is accepted whatever this file's format.
    own = ReadOptions(labels="", ignore=names, decimal=options.decimal or ".", **kept)

    def read(**layout: Any) -> tuple[DataFile, FileTable]:
        try:
            with open_file(path, replace(own, **layout)) as file:
                return file, file.read_whole(range(file.width))
        except ValueError as error:
            advice = f"; save it as plain {own.encoding} CSV with a header, and name its labels in --target"
            raise ValueError(_ADVICE_FOR_DATA.sub(advice, str(error))) from None

    file, table = read(header=False, delimiter="\t")
    lines = table.column(0)
    marks = set("".join(map(str.strip, lines.words)) if lines.kind is None else ",")
    # Lines with spaces count as single labels if some repeat, which lines with an id would not.
    if file.width > 1 or marks & set(",;|") or (" " in marks and len(lines.words) == len(lines)):
        return read(header=header)
    # A wrong guess of a header miscounts the labels, and so is refused later.
    if is_number(first := tidy(lines.words[0])) or first.lower() in NO_LABEL or (lines.cells == 0).sum() > 1:
        return file, table
    return replace(file, names=[first]), table[1:]
