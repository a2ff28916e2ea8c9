"""What the reader of every format hands over: an open file, and tables of its rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import Column
from gpuami.data.genotypes import PackedGenotypes
from gpuami.data.labels import read_column
from gpuami.data.phrases import quote
from gpuami.data.schema import Kind
from gpuami.data.spelling import spelled
from gpuami.devices.base import is_sparse
from gpuami.devices.memory import pieces
from gpuami.files.guards import check_memory

GLANCE = 100  # how many of a column's first values are used to guess what it holds
_GENOTYPE_CHUNKS = 32  # are read at once: the file is stored by variant, so each read is a pass over it


def counted_from(start: int) -> Callable[[int], str]:
    """`FileTable.locate` for a table that comes after so many rows."""
    return lambda row: f"row {start + row + 1}"


@dataclass(frozen=True, eq=False)
class FileTable:
    """Consecutive rows of a file. `[rows]` takes some of them.

    Attributes:
        matrix: A NumPy array, CSR matrix or `PackedGenotypes`, with a place for each of the file's columns.
        columns: By position, the columns that stand in for those of `matrix`.
        own: What the format keeps apart from the columns: "target", "id", "sex", "row weight" and so on.
        locate: Says where a row is in the file, for messages.
        written: For a table that was typed as text, gives a row's cells as they were written.
    """

    matrix: Any
    columns: dict[int, Column] = field(default_factory=dict)
    own: dict[str, Column] = field(default_factory=dict)
    locate: Callable[[int], str] = field(default=counted_from(0))
    written: Callable[[int], list[str]] | None = None

    @classmethod
    def of(cls, shape: tuple[int, int], columns: dict[int, Column], **others: Any) -> "FileTable":
        """The columns with the commonest type of number go into the matrix, where each costs far less."""
        plain = {j: c.cells for j, c in columns.items() if c.cells.dtype.kind in "iuf" and c.is_plain}
        dtype = mode([cells.dtype for cells in plain.values()] or [np.dtype("u1")])
        matrix, rest = np.zeros(shape, dtype, order="F"), dict(columns)  # untouched pages take no memory
        for j in (j for j, cells in plain.items() if cells.dtype == dtype):
            matrix[:, j] = rest.pop(j).cells
        return cls(matrix, rest, **others)

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def __getitem__(self, rows: Any) -> "FileTable":
        def taken(columns: dict[Any, Column]) -> dict[Any, Column]:
            return {key: column.take(rows) for key, column in columns.items()}

        def moved(function: Any) -> Any:
            at = range(len(self))[rows] if isinstance(rows, slice) else rows
            return function and (lambda row: function(at[row]))

        places = moved(self.locate), moved(self.written)
        return FileTable(self.matrix[rows], taken(self.columns), taken(self.own), *places)

    @property
    def texts(self) -> dict[int, Column]:
        """The columns of text whose kind is still to be decided."""
        return {j: column for j, column in self.columns.items() if column.kind is None}

    def column(self, j: int) -> Column:
        return self.columns[j] if j in self.columns else read_column(dense(self.matrix[:, j : j + 1]), "")


class Wanted(NamedTuple):
    """How to read a file's rows.

    Attributes:
        as_text: The columns that must keep every digit and their spelling.
        chunk_cells: About how many cells a table holds. None gives one table.
        needed: The only columns that anybody will look at, unless it is None.
        rejects: Whether a row of the wrong width comes as an empty one with a "fault", or is refused.
    """

    as_text: Collection[int] = ()
    chunk_cells: int | None = None
    needed: Collection[int] | None = None
    rejects: bool = False

    def n_rows(self, width: int) -> int | None:
        return self.chunk_cells and max(self.chunk_cells // max(width, 1), 1)


@dataclass(frozen=True, eq=False)
class DataFile:
    """An open file whose columns are known.

    Attributes:
        names: The header, or None. A column without a name has "".
        width: The number of columns.
        rows: One table that holds or maps them all, or else a function that reads them.
        has_labels: Whether the tables have their own "target".
        categorical: The columns of `FileTable.matrix` that the format declares unordered.
        decimal: The decimal mark in its text; None if the file's start showed none.
        missing: `ReadOptions.missing`, if that applies to its columns.
        notes: What was detected, for the user.
        n_index: How many of the first columns hold a frame's stored index, and so are no features.
        unreadable: By position, the type of each column that cannot be read, such as a list. It comes
            as missing.
        n_annotations: How many of the last columns describe the rows, and so are no features. They are
            in each table's `columns`, and have no place in its `matrix`.
        rows_are_samples: Whether the format says that each row is a sample. There is then no default target.
        id_name, label_name: What to call the tables' own "id" and "target".
        variants: For a genotype file, the `alleles`, `chromosomes` and `positions` of `Dataset`.
        people: For a genotype file, `FileTable.own` of all its rows.
    """

    names: list[str] | None
    width: int
    rows: FileTable | Callable[[Wanted], Iterator[FileTable]]
    has_labels: bool = False
    categorical: Collection[int] = ()
    decimal: str | None = None
    missing: Sequence[str] = ()
    notes: Sequence[str] = ()
    n_index: int = 0
    unreadable: dict[int, str] = field(default_factory=dict)
    n_annotations: int = 0
    rows_are_samples: bool = False
    id_name: str = "id"
    label_name: str = "y"
    variants: dict[str, Any] = field(default_factory=dict)
    people: dict[str, Column] = field(default_factory=dict)

    @classmethod
    def of(cls, table: FileTable, names: list[str] | None, **facts: Any) -> "DataFile":
        width = len(names) if names else table.matrix.shape[1]
        return cls(names, width, table, "target" in table.own, **facts)

    def read(self, wanted: Wanted) -> Iterator[FileTable]:
        if not isinstance(table := self.rows, FileTable):
            return table(wanted)
        step = wanted.n_rows(self.width // (_GENOTYPE_CHUNKS if self.variants else 1))
        if step is None or is_sparse(table.matrix):
            return iter([table] if len(table) else [])
        return (table[part] for part in pieces(len(table), step))

    def read_whole(self, as_text: Collection[int] = ()) -> FileTable:
        if (table := next(self.read(Wanted(as_text)), None)) is None:
            raise ValueError("the file has no data rows")
        return table

    def name(self, position: int) -> str:
        return (self.names and self.names[position]) or f"column {position + 1}"

    def describe(self, position: int) -> str:
        """A column as messages call it."""
        name = self.names and self.names[position]
        return f"column {quote(name) if name else position + 1}"

    def refuse_unreadable(self, needed: Iterable[int]) -> None:
        if found := sorted(self.unreadable.keys() & needed):
            names = ",".join(str(j + 1) if "," in self.name(j) else self.name(j) for j in found)
            raise ValueError(
                f"{self.describe(found[0])} holds {self.unreadable[found[0]]}, not one value a row; "
                f"give --ignore {names!r}"
            )


def dense(matrix: Any) -> NDArray[Any]:
    if isinstance(matrix, PackedGenotypes):
        n, d = matrix.shape
        check_memory(2 * n * d, f"{n:,} x {d:,} genotypes")
        return matrix.unpack()
    return matrix.toarray() if is_sparse(matrix) else matrix


def numbered(names: list[str], mark: str, second: int) -> list[str]:
    """The names with their repeats numbered. With "." and 2, the second `a` is `a.2`."""
    taken, repeats, distinct = {*names}, dict[str, int](), []
    for name in names:
        if name and name in repeats:
            while (new := f"{name}{mark}{repeats[name]}") in taken:
                repeats[name] += 1
            taken.add(name := new)
        repeats[name] = second
        distinct.append(name)
    return distinct


def exact_values(column: Column) -> NDArray[Any]:
    """A column with nothing rounded. Text, and whole numbers with gaps, are objects with None for a gap."""
    if column.kind in (None, Kind.TEXT):
        words = [spelled(word) if column.kind else word.strip() or None for word in column.words]
        return np.array([*words, None], object)[column.cells]
    if column.missing is None or not column.missing.any():
        return column.cells
    return np.where(column.missing, np.array(None), column.cells.astype(object))
