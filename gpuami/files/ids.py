"""Ids: keeping them exact, telling them from other columns, and comparing those of two files."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuami.data.labels import read_column
from gpuami.data.phrases import counted, listed, quote
from gpuami.data.spelling import tidy_all
from gpuami.files.table import GLANCE, exact_values
from gpuami.files.text.dates import is_date

Keys = NDArray[np.object_]  # ids as the text that two files are matched by, with "" for none

IN_ORDER = "--labels-in-order if the rows of both files are in one order"
_ID_NAME = re.compile(
    r"(.*[\W_])?(?i:[iu]?id|key|name|barcode|(sample|subject|patient|person|customer|user)(id)?)|.*[a-z]I[dD]"
)
_WHOLE = re.compile(r"-?[0-9]+")
_FRACTION = re.compile(r"[+-]?[0-9]*[.,][0-9]+(e[+-]?[0-9]+)?", re.IGNORECASE)


def to_keys(column: Any) -> Keys:
    """The number 7 is the text `7`, even where a matrix held it as 7.0."""
    values = exact_values(read_column(column, "ids"))
    if values.dtype.kind == "M":
        return np.where(np.isnat(values), "", np.datetime_as_string(values, "auto")).astype(object)
    texts = [str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values.tolist()]
    keys = np.array(tidy_all(texts), object)
    keys[pd.isna(values)] = ""
    return keys


def counts_rows(keys: Keys) -> bool:
    """Whether these are plain row numbers: 0, 1, 2 or 1, 2, 3 and so on."""
    return keys[0] in ("0", "1") and all(key == str(row) for row, key in enumerate(keys, int(keys[0])))


def is_id_name(name: str) -> bool:
    return _ID_NAME.fullmatch(name) is not None


def is_text(keys: Keys) -> bool:
    return not all(_WHOLE.fullmatch(key) for key in keys[:GLANCE] if key)


def may_be_ids(column: Any) -> bool:
    """Whether most values are distinct, and are neither fractions nor dates."""
    column = read_column(column, "ids")
    distinct = pd.unique(exact_values(column)) if column.kind is not None else np.array(column.words, object)
    if 2 * len(distinct) <= len(column) or distinct.dtype.kind in "mMb":
        return False
    glance = [key for key in to_keys(distinct[:GLANCE]) if key]
    return not (all(map(is_date, glance)) or any(map(_FRACTION.fullmatch, glance)))


def are_ids(keys: Keys, name: str, is_first: bool) -> bool:
    """Whether a column that `may_be_ids` does hold them.

    Its name must say so, or two of these must be true: it comes first, it is text, it has no repeats.
    """
    return is_id_name(name) or is_first + is_text(keys) + pd.Index(keys[keys != ""]).is_unique >= 2


def are_distinct(keys: Keys) -> bool:
    return len(set(keys)) == len(keys)


def columns_among(matrix: Any, keys: Keys) -> list[int]:
    """The columns of an array whose first values are distinct, and mostly among `keys`."""
    if not isinstance(matrix, np.ndarray):
        return []
    head, numbers = np.sort(matrix[:GLANCE], axis=0), pd.to_numeric(keys, errors="coerce")
    distinct = np.flatnonzero((head[1:] != head[:-1]).all(axis=0))
    return distinct[np.isin(head[:, distinct], numbers).mean(axis=0) > 0.5].tolist()


def overlap(first: Keys, second: Keys) -> float:
    """The share of the smaller set of ids that is in the other."""
    smaller, larger = sorted((set(first) - {""}, set(second) - {""}), key=len)
    return len(smaller & larger) / max(len(smaller), 1)


def _loose_id(key: str) -> str:
    """An id without what programs tend to rewrite: R makes `X1.a` of `1-a`, and Excel `7` of `007`."""
    return re.sub(r"[^\w\t]|_", ".", re.sub(r"^x(?=\d)|\.0$", "", key.casefold())).lstrip("0")


class IdMatch:
    """Finds the data's ids among those of a file of labels, and judges at the end whether they matched.

    Args:
        keys, families: Those of that file. Where both files have families, a person is the pair.
        first, first_families: Those of the data's first table.
        is_named: Whether a name showed that the two columns belong together.
    """

    def __init__(
        self, path: str, keys: Keys, families: Any, first: Keys, first_families: Any, is_named: bool
    ) -> None:
        self._path, self._is_named = path, is_named
        self._by_number = counts_rows(keys) or counts_rows(first)  # those overlap whatever they count
        # PLINK writes 0 where there are no families.
        self._by_family = all(each is not None and (each != "0").any() for each in (families, first_families))
        self._keys = self._joined(keys, families)
        self._rows = np.flatnonzero(self._keys != "")
        self._index = pd.Index(self._keys[self._rows], dtype=object)
        self._found = np.zeros(len(keys), bool)
        self._unmatched: dict[str, None] = {}  # the data's ids that have no row here
        self._family_of: dict[str, str] = {}
        self._n_rows = 0

    def find(self, keys: Keys, families: Keys | None) -> NDArray[np.intp]:
        """Each id's row, or -1."""
        for key, family in () if families is None or self._by_family else zip(keys, families, strict=True):
            if self._family_of.setdefault(key, family) != family and key in self._index:
                raise ValueError(
                    f"the families {quote(self._family_of[key])} and {quote(family)} both have a person "
                    f"{quote(key)}, so {self._path} must give each person's FID and IID"
                )
        keys, start = self._joined(keys, families), self._n_rows
        self._n_rows += len(keys)
        if self._index.is_unique:
            rows = np.append(self._rows, -1)[self._index.get_indexer(pd.Index(keys, dtype=object))]
        elif np.array_equal(keys, self._keys[start : self._n_rows]):  # both files repeat them alike
            rows = np.arange(start, self._n_rows)
        else:
            twice = self._index[self._index.duplicated()][:1].tolist()
            raise ValueError(f"{self._path} has the id {shown_ids(twice)} twice")
        self._found[rows[rows >= 0]] = True
        self._unmatched |= dict.fromkeys(keys[(rows < 0) & (keys != "")])
        return rows

    def finish(self) -> list[str]:
        """Notes for the user. Either file may have extra rows, but ids that look misspelled are refused."""
        unmatched, spare = list(self._unmatched), self._keys[~self._found & (self._keys != "")].tolist()
        n_found = int(self._found.sum())
        if unmatched and spare:
            loose = {_loose_id(key): key for key in spare}
            if alike := [key for key in unmatched if _loose_id(key) in loose]:
                unmatched, spare = alike, [loose[_loose_id(key)] for key in alike]
            too_few = n_found < (1 if self._is_named else min(len(unmatched), len(spare)))
            if alike or too_few or (self._by_number and not self._is_named):
                raise ValueError(
                    f"the ids do not match those of {self._path}: it lacks {shown_ids(unmatched)}, and has "
                    f"{shown_ids(spare)}; correct them, or give "
                    f"{'--id IID to leave the families out, or ' * self._by_family}{IN_ORDER}"
                )
        notes = [f"matched the labels by {'FID and IID' if self._by_family else 'id'}"]
        notes += [f"found no label for {shown_ids(unmatched)}"] * bool(unmatched)
        return notes + [f"{counted(len(spare), 'label has', 'labels have')} no row"] * bool(spare)

    def _joined(self, keys: Keys, families: Any) -> Keys:
        return np.where(keys == "", keys, families + "\t" + keys) if self._by_family else keys


def shown_ids(keys: list[str]) -> str:
    return listed(keys, 3, lambda key: quote(key.replace("\t", " ")))
