"""Labels that are kept in a second file, and which of the data's rows each belongs to."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuami.data.columns import Column
from gpuami.data.phrases import counted, listed
from gpuami.data.spelling import tidy
from gpuami.files.genotypes import UNKNOWN_WORDS, Genotypes, blank_unknown
from gpuami.files.ids import (
    Keys,
    are_distinct,
    are_ids,
    columns_among,
    counts_rows,
    is_id_name,
    is_text,
    loose_id,
    may_be_ids,
    overlap,
    to_keys,
)
from gpuami.files.numerals import NO_LABEL, is_number
from gpuami.files.options import ReadOptions, Side
from gpuami.files.roles import (
    Roles,
    column_name,
    column_number,
    count_index_columns,
    find_name,
    is_column,
    look_up,
)
from gpuami.files.sources import open_source
from gpuami.files.table import Source, Table, quote, quote_some

_PERSON, _FAMILY = ("IID", "#IID"), ("FID", "#FID")  # as PLINK heads its columns
_ADVICE_FOR_DATA = re.compile(r"; [^;]*--(header|delimiter|skip-rows|sheet|input-format|index-base).*")
TARGET: Side = "target", ""
_IN_ORDER = "--labels-in-order if the rows of both files are in one order"


class LabelFile:
    """The file of `options.labels`. Its rows are matched by id if both files have ids, else in order.

    Making one sets aside, in `roles`, a column of ids that both files have under one name. Then call
    `match` for each of the data's tables in turn, and `finish` after the last.

    Args:
        classes, trained: The classes and the target's name of the model that is evaluated; None in training.

    Attributes:
        name: The label column's name, if it has one.
        titles: What to call each column that it gives.
    """

    def __init__(
        self,
        options: ReadOptions,
        data: Source,
        roles: Roles,
        classes: Sequence[Any] | None,
        trained: str | None = None,
    ) -> None:
        self._path, self._options, self._data, self._roles = str(options.labels), options, data, roles
        self._classes, self._trained = classes or (), trained
        self._by_id: _IdMatch | None = None
        self._n_rows = 0
        self._load(header=None)
        if classes is None:
            roles.features[:] = [j for j in roles.features if j not in (roles.id, roles.family)]
            if not roles.features:
                raise ValueError("no column is left to learn from, beside the ids")

    def _load(self, header: bool | None) -> None:
        options, roles = self._options, self._roles
        self._file, self._columns = _read_columns(self._path, options, header)
        self._names = self._file.names or [""] * self._file.width
        self._first = count_index_columns(self._file)  # the first column after the row numbers
        self._keys = cache(lambda position: to_keys(self._columns[position]))

        self._sides = {
            side: self._find(side[1], f"--{side[0]}") for side in options.sides if side not in roles.sides
        }
        target, self._family = options.target, _position(_FAMILY, self._names)
        if target is None and look_up(self._trained, self._file.names):
            target = self._trained
        keeps_own = self._data.has_labels and target == self._data.label_name and target not in self._names
        self._target, self._is_chosen = None, target is not None
        if target is not None and not keeps_own and (self._file.width > 1 or self._file.names):
            self._target = find_name(target, self._file.names, self._file.width, "--target")
        self._id = self._named_id(self._target)
        if self._target is None and not keeps_own:
            self._target = max(self._unused(), default=None)
            if self._target in (0, 1) and self._sides and self._lists_people(self._target):
                self._target = None
        if self._target in self._sides.values() or (
            self._target is None and not (self._sides and self._data.has_labels)
        ):
            raise ValueError(f"{self._path} has no column of labels beside those of ids, groups and weights")
        self.name = None
        if self._target is not None:
            self._sides[TARGET], self.name = self._target, self._names[self._target] or None
        self.titles = {side: f"{self._file.describe(j)} of {self._path}" for side, j in self._sides.items()}

    def _unused(self) -> list[int]:
        taken = self._id, self._family, *self._sides.values()
        return [j for j in range(self._first, self._file.width) if j not in taken]

    def _lists_people(self, j: int) -> bool:
        people = self._data.calls.ids if isinstance(self._data, Genotypes) else np.zeros(0, object)
        return may_be_ids(self._columns[j]) and overlap(people, self._keys(j)) > 0.5

    def _refuse_other_targets(self, ids: int | None) -> None:
        """Refuse to choose among columns that could be the labels, or that one position could mean."""
        families = 0 if ids == 1 and not self._file.names else None  # as PLINK lays a file out
        others = [j for j in self._unused() if j not in (ids, families) and not self._holds_ids(j)]
        if not self._is_chosen and self._target is not None:
            rivals = [] if self._path.lower().endswith(".fam") else others
            names = [column_name(self._file, j) for j in sorted([*rivals, self._target])]
            if len(self._sides) > 1 and _has_own_labels(self._data):  # it may only bring strata
                names.insert(0, self._data.label_name)
            if len(names) > 1:
                raise ValueError(
                    f"with {self._path} the labels could be any of {quote_some(names, 8)}; "
                    f"choose one, as in --target {names[0]!r}"
                )
        for (role, given), j in self._roles.sides.items():
            if self._data.names and not look_up(given, self._data.names) and j in others:
                raise ValueError(
                    f"--{role} {given} could be {self._data.describe(j)} of this file or "
                    f"{self._file.describe(j)} of {self._path}; give its name in a header"
                )

    def __len__(self) -> int:
        return len(self._columns[0])

    def match(self, table: Table, ids: Any, families: Any, empty: NDArray[np.bool_]) -> dict[Side, Any]:
        """For a table's rows, what this file gives of `TARGET` and of `ReadOptions.sides`."""
        keys, family_keys = (None if column is None else to_keys(column) for column in (ids, families))
        if not self._n_rows:
            self._start(table, keys, family_keys)
        if self._by_id is None:
            rows = np.arange(self._n_rows, self._n_rows + table.n_rows)
            if (~empty & (rows >= len(self))).any():
                raise ValueError(f"there are more rows than the {len(self):,} labels in {self._path}")
            rows[rows >= len(self)] = -1
        else:
            assert keys is not None
            rows = self._by_id.find(keys, family_keys)
        self._n_rows += table.n_rows
        return {side: _take(self._columns[j], rows) for side, j in self._sides.items()}

    def finish(self) -> None:
        if self._by_id is not None:
            self._roles.remarks += self._by_id.finish()
        elif self._n_rows < len(self):
            raise ValueError(f"there are {self._n_rows:,} rows, but {len(self):,} labels in {self._path}")
        elif self._file.width > 1:
            self._roles.remarks.append("paired the labels with the rows in order")

    def _find(self, name: str | int, option: str) -> int:
        if not look_up(name, self._file.names) and column_number(name) < 0:
            raise ValueError(f"{option} {quote(str(name))} is no column of this file or of {self._path}")
        return find_name(name, self._file.names, self._file.width, option, f"column of {self._path}")

    def _named_id(self, target: int | None) -> int | None:
        """This file's column of ids, if a name shows which it is."""
        roles, names = self._roles, self._data.names or []
        if self._options.id is not None and not is_column(self._options.id, self._data):
            return self._find(self._options.id, "--id")
        person = _position(_PERSON, self._names)
        if isinstance(self._data, Genotypes):
            return person
        if names and roles.id is not None and names[roles.id]:
            same = _position([names[roles.id]], self._names)
            if same is not None and same != target:
                return same
        if self._options.id is not None:
            return None
        if person is not None and (shared := _position(_PERSON, names)) is not None:
            roles.id, roles.family = shared, _position(_FAMILY, names)
            return person
        for j, name in enumerate(self._names):
            shared = _position([name], names) if j >= self._first and name and j != target else None
            if shared is not None and self._holds_ids(j):
                roles.id = shared
                return j
        return None

    def _holds_ids(self, j: int) -> bool:
        return may_be_ids(self._columns[j]) and are_ids(self._keys(j), self._names[j], j <= self._first)

    def _start(self, table: Table, keys: Keys | None, families: Keys | None) -> None:
        """Settle from the data's first table how rows are matched."""
        self._suggest_transposing(table, keys)
        is_named = self._id is not None
        if keys is not None and not is_named:
            self._id = self._id_by_values(keys, families)
            if self._id is not None and self._names[self._id] in set(keys) - {""}:  # that was no header
                self._load(header=False)
                self._id = self._id_by_values(keys, families)
        if keys is None and self._options.id is not None:
            raise ValueError(
                f"--id {quote(str(self._options.id))} is a column of {self._path} alone; leave it out"
            )
        is_sure = self._options.labels_in_order or not (keys is None or self._id is None)
        self._refuse_other_targets(self._id if is_sure else self._ids_in_order(table))
        self._blank_unknown_phenotypes()
        if keys is None or self._id is None or self._options.labels_in_order:
            return
        own_families = None if self._family is None else self._keys(self._family)
        # PLINK writes 0 where there are no families.
        no_families = any(f is None or (f == "0").all() for f in (families, own_families))
        if self._options.id is not None or no_families:
            own_families = None
        by_number = counts_rows(keys) or counts_rows(self._keys(self._id))
        self._by_id = _IdMatch(self._path, self._keys(self._id), own_families, is_named, by_number)

    def _suggest_transposing(self, table: Table, keys: Keys | None) -> None:
        """Refuse data whose header, rather than any of its columns, has this file's ids."""
        if self._data.rows_are_samples or not self._data.names:
            return
        header = np.array(self._data.names, object)
        for ids in (self._keys(j) for j in range(self._file.width) if j != self._target):
            shared = set(ids).intersection(header) - {""}
            if len(shared) > max(len(ids) / 2, 1) and not counts_rows(ids):
                if overlap(ids, to_keys(table.column(0)) if keys is None else keys) > 0.5:
                    return  # a square table of samples, such as their distances
                raise ValueError(
                    f"the ids in {self._path} ({_shown(sorted(shared))}) are in its header; "
                    "give --transpose if each column is a sample"
                )

    def _id_by_values(self, keys: Keys, families: Keys | None) -> int | None:
        """The column that has the data's ids under another name, or else one of other ids, to be refused."""
        may_be_plink = families is not None and self._file.width > 2 and self._target not in (0, 1)
        has_families = families is not None and may_be_plink and overlap(families, self._keys(0))
        if has_families and overlap(keys, self._keys(1)):
            self._family = 0
            return 1
        shares: dict[int, float] = {}
        data_counts = counts_rows(keys)
        for j in range(self._first + 1 if data_counts else self._file.width):
            if j == self._target or not (may_be_ids(self._columns[j]) or are_distinct(self._keys(j))):
                continue
            own, share = self._keys(j), overlap(keys, self._keys(j))
            if data_counts and counts_rows(own):
                fits = keys[0] == own[0]  # pandas counts from 0, and R from 1
            elif data_counts or counts_rows(own):
                fits = share > 0.5  # so both files have row numbers
            else:
                fits = share > 0.5 or self._holds_ids(j)
            if fits:
                shares[j] = share
        best = max(shares, key=shares.__getitem__, default=None)
        if may_be_plink and best == 1 and not self._file.names:
            self._family = 0
        return best

    def _ids_in_order(self, table: Table) -> int | None:
        """A column of ids that line up with some of the data's. Ids in another order are refused."""
        if isinstance(self._data, Genotypes):
            return None
        first, names, doubts = count_index_columns(self._data), self._data.names or [], []
        suspects = {first, *table.columns, *(j for j, name in enumerate(names) if is_id_name(name))}
        for j in range(self._first, self._file.width):
            if j == self._target or not (self._holds_ids(j) or are_distinct(self._keys(j))):
                continue
            ids, holds_ids = self._keys(j), self._holds_ids(j)
            for position in sorted(suspects.union(columns_among(table.body, ids)) - {self._roles.id}):
                keys, name = to_keys(table.column(position)), column_name(self._data, position)
                both_hold_ids = holds_ids and may_be_ids(table.column(position))
                if not (both_hold_ids or are_distinct(keys)) or (counts_rows(keys) and counts_rows(ids)):
                    continue
                if np.array_equal(keys, ids[: len(keys)]):
                    return j
                plain = counts_rows(keys) or counts_rows(ids)
                evident = not plain and (is_id_name(name) or (position == first and is_text(keys)))
                # Dates and numbers show themselves as ids only by being in both files, once each.
                alike = are_distinct(keys) or (both_hold_ids and are_ids(keys, name, position == first))
                if (both_hold_ids and evident) or (alike and overlap(keys, ids) > 0.5):
                    doubts.append(
                        f"{self._data.describe(position)} ({quote_some(keys.tolist(), 2)}) seems to hold "
                        f"ids, and they do not line up with those of {self._path} "
                        f"({quote_some(ids.tolist(), 2)}); give --id {name!r} to match by them, "
                        f"or {_IN_ORDER}"
                    )
        if doubts:
            raise ValueError(doubts[0])
        return None

    def _blank_unknown_phenotypes(self) -> None:
        is_plink = (
            self._family is not None
            or _position(_PERSON, self._names) is not None
            or self._path.lower().endswith(".fam")
        )
        unknown = UNKNOWN_WORDS * is_plink + self._options.missing
        for (role, _), j in self._sides.items() if is_plink or isinstance(self._data, Genotypes) else ():
            column, is_target = self._columns[j], role == "target"
            words = column if isinstance(column, Column) else Column.of(to_keys(column))
            known = blank_unknown(words, unknown, self._classes, is_plink and is_target)
            if codes := sorted(
                {text.strip() for text in words.words} - {"", *known.words, *self._options.missing}
            ):
                self._columns[j], noun = known, "phenotype" if is_target else role
                self._roles.remarks.append(f"took the {noun} {' and '.join(codes)} as unknown, as PLINK does")


class _IdMatch:
    """Finds the data's ids among those of a file of labels, and judges at the end whether they matched.

    Args:
        families: Given if a person is the pair of family and id.
        is_named: Whether a name showed that the two columns belong together.
        by_number: Whether either file's ids are plain row numbers, which overlap whatever they count.
    """

    def __init__(self, path: str, keys: Keys, families: Keys | None, is_named: bool, by_number: bool) -> None:
        self._path, self._is_named, self._by_number = path, is_named, by_number
        self._by_family = families is not None
        self._keys = self._joined(keys, families)
        self._rows = np.flatnonzero(self._keys != "")
        self._index = pd.Index(self._keys[self._rows], dtype=object)
        self._found = np.zeros(len(keys), bool)
        self._unmatched: dict[str, None] = {}  # the data's ids that have no row here
        self._family_of: dict[str, str] = {}
        self._n_rows = 0

    def find(self, keys: Keys, families: Keys | None) -> NDArray[np.intp]:
        """Each id's row, or -1."""
        if families is not None and not self._by_family:
            self._refuse_shared_ids(keys, families)
        keys, start = self._joined(keys, families), self._n_rows
        self._n_rows += len(keys)
        if self._index.is_unique:
            rows = np.append(self._rows, -1)[self._index.get_indexer(pd.Index(keys, dtype=object))]
        elif np.array_equal(keys, self._keys[start : self._n_rows]):  # both files repeat them alike
            rows = np.arange(start, self._n_rows)
        else:
            twice = self._index[self._index.duplicated()][:1].tolist()
            raise ValueError(f"{self._path} has the id {_shown(twice)} twice")
        self._found[rows[rows >= 0]] = True
        self._unmatched |= dict.fromkeys(keys[(rows < 0) & (keys != "")])
        return rows

    def finish(self) -> list[str]:
        """Notes for the user. Either file may have extra rows, but ids that look misspelled are refused."""
        unmatched, spare = list(self._unmatched), self._keys[~self._found & (self._keys != "")].tolist()
        n_found = int(self._found.sum())
        if unmatched and spare:
            loose = {loose_id(key): key for key in spare}
            if alike := [key for key in unmatched if loose_id(key) in loose]:
                unmatched, spare = alike, [loose[loose_id(key)] for key in alike]
            too_few = n_found < (1 if self._is_named else min(len(unmatched), len(spare)))
            if alike or too_few or (self._by_number and not self._is_named):
                raise ValueError(
                    f"the ids do not match those of {self._path}: it lacks {_shown(unmatched)}, and has "
                    f"{_shown(spare)}; correct them, or give "
                    f"{'--id IID to leave the families out, or ' * self._by_family}{_IN_ORDER}"
                )
        notes = [f"matched the labels by {'FID and IID' if self._by_family else 'id'}"]
        notes += [f"found no label for {_shown(unmatched)}"] * bool(unmatched)
        return notes + [f"{counted(len(spare), 'label has', 'labels have')} no row"] * bool(spare)

    def _joined(self, keys: Keys, families: Keys | None) -> Keys:
        if not self._by_family or families is None:
            return keys
        return np.where(keys == "", keys, families + "\t" + keys)

    def _refuse_shared_ids(self, keys: Keys, families: Keys) -> None:
        for key, family in zip(keys, families, strict=True):
            if self._family_of.setdefault(key, family) != family and key in self._index:
                raise ValueError(
                    f"the families {quote(self._family_of[key])} and {quote(family)} both have a person "
                    f"{quote(key)}, so {self._path} must give each person's FID and IID"
                )


def _has_own_labels(data: Source) -> bool:
    """A .fam file with no phenotypes has one code throughout."""
    return (
        len(set(data.calls.phenotypes.words) - {""}) > 1 if isinstance(data, Genotypes) else data.has_labels
    )


def _shown(keys: list[str]) -> str:
    return listed(keys, 3, lambda key: quote(key.replace("\t", " ")))


def _position(spellings: Sequence[str], names: list[str]) -> int | None:
    return next((j for name in spellings for j in look_up(name, names)), None)


def _take(column: Any, rows: NDArray[np.intp]) -> Any:
    """Those rows, with a gap for -1."""
    if isinstance(column, Column):
        return Column(np.append(column.cells, len(column.words)), [*column.words, ""]).take(rows)
    return pd.array(column).take(rows, allow_fill=True) if (rows < 0).any() else column.take(rows)


def _read_columns(path: str, options: ReadOptions, header: bool | None) -> tuple[Source, list[Any]]:
    # The names that the options give help to tell a header from data.
    given = options.id, *(column for _, column in options.sides), *_PERSON
    names = tuple(name for name in given if isinstance(name, str))
    # `labels` is not None, so that --missing is accepted whatever this file's format.
    own = ReadOptions(options.target, "", ignore=names, decimal=options.decimal or ".")
    own = replace(own, **{name: getattr(options, name) for name in ("encoding", "missing", "number_repeats")})
    file, columns = _read(path, replace(own, header=False, delimiter="\t"))
    if file.width > 1 or not isinstance(lines := columns[0], Column) or not _is_one_label_a_line(lines):
        return _read(path, replace(own, header=header))
    if _starts_with_name(lines):
        return replace(file, names=[tidy(lines.words[0])]), [lines.take(slice(1, None))]
    return file, columns


def _read(path: str, options: ReadOptions) -> tuple[Source, list[Any]]:
    try:
        with open_source(path, options) as file:
            table = file.read_whole(range(file.width))
            return file, [table.column(position) for position in range(file.width)]
    except ValueError as error:
        advice = f"; save it as plain {options.encoding} CSV with a header, and name its labels in --target"
        raise ValueError(_ADVICE_FOR_DATA.sub(advice, str(error))) from None


def _is_one_label_a_line(lines: Column) -> bool:
    """Lines with spaces count as single labels if some repeat, which lines with an id would not."""
    marks = set("".join(map(str.strip, lines.words)))
    return marks.isdisjoint(",;|") and (" " not in marks or len(lines.words) < len(lines.cells))


def _starts_with_name(words: Column) -> bool:
    """Whether the first line is a header. A wrong guess miscounts the labels, and so is refused later."""
    first = tidy(words.words[0])
    return not is_number(first) and first.lower() not in NO_LABEL and (words.cells == 0).sum() == 1
