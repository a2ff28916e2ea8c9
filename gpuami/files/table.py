"""What the reader of every format hands over."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.phrases import listed

GLANCE = 100  # how many of a column's first values are used to guess what it holds


@dataclass(frozen=True, eq=False)
class Table:
    """Consecutive rows of a file.

    Attributes:
        body: A DataFrame, NumPy array or CSR matrix with a place for each of the file's columns.
        columns: By position, columns that stand in for those of `body`: a `Column` of text where the
            kind is still to be decided, else pandas arrays.
        labels, ids, families, sex, weights: Where the format keeps them apart from the columns.
        locate: Says where a row is in the file, for messages.
        written: Gives a row's cells as delimited text wrote them.
    """

    body: Any
    columns: dict[int, Any] = field(default_factory=dict)
    labels: Any = None
    ids: Any = None
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"
    families: Any = None
    weights: NDArray[np.float64] | None = None
    sex: NDArray[np.int8] | None = None
    written: Callable[[int], list[str]] | None = None

    @property
    def n_rows(self) -> int:
        return self.body.shape[0]

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.body, "indptr")

    @property
    def cells(self) -> Any:
        """`body`, to be indexed by positions whatever its type."""
        return getattr(self.body, "iloc", self.body)

    def column(self, position: int) -> Any:
        if position in self.columns:
            return self.columns[position]
        if self.is_sparse:
            return self.body[:, [position]].toarray()[:, 0]
        return getattr(column := self.cells[:, position], "array", column)

    def take(self, rows: NDArray[np.intp]) -> "Table":
        """Those rows of the columns, without what the format keeps apart from them."""
        return Table(
            self.cells[rows],
            {position: column.take(rows) for position, column in self.columns.items()},
            locate=lambda row: self.locate(int(rows[row])),
        )

    def starting_at(self, first_row: int) -> "Table":
        return replace(self, locate=lambda row: f"row {first_row + row + 1}")


@dataclass(frozen=True, eq=False)
class Source:
    """An open file whose columns are known and whose rows are still to be read.

    Attributes:
        names: The header, or None. A column without a name has "".
        width: The number of columns.
        read: `read(as_text, chunk_cells)` gives the rows in tables of about `chunk_cells` cells, or
            in one if that is None. Text formats keep the columns `as_text` as text.
        has_labels: Whether the tables bring `labels`.
        categorical: The columns that the format declares unordered.
        decimal: The decimal mark in its text; None if the file's start showed none.
        notes: What was detected, for the user.
        n_index: How many of the first columns hold a frame's stored index, and so are no features.
        unreadable: By position, the type of each column that cannot be read, such as a list. It comes
            as missing.
        n_annotations: How many of the last columns describe the rows, and so are no features. They are
            in each table's `columns`, and have no place in its `body`.
        rows_are_samples: Whether the format says that each row is a sample. There is then no default target.
        id_name, label_name: What to call the tables' `ids` and `labels`.
    """

    names: list[str] | None
    width: int
    read: Callable[[Collection[int], int | None], Iterator[Table]]
    has_labels: bool = False
    categorical: Collection[int] = ()
    decimal: str | None = None
    notes: Sequence[str] = ()
    n_index: int = 0
    unreadable: dict[int, str] = field(default_factory=dict)
    n_annotations: int = 0
    rows_are_samples: bool = False
    id_name: str = "id"
    label_name: str = "y"

    @classmethod
    def of_rows(
        cls, shape: tuple[int, ...], rows: Callable[[slice], Table], names: list[str] | None, **facts: Any
    ) -> "Source":
        """From a function that reads any run of rows."""

        def read(as_text: Collection[int], chunk_cells: int | None) -> Iterator[Table]:
            step = chunk_rows(chunk_cells, shape[1]) or max(shape[0], 1)
            for start in range(0, shape[0], step):
                yield rows(slice(start, start + step)).starting_at(start)

        return cls(names, shape[1], read, **facts)

    @classmethod
    def of_table(cls, table: Table, names: list[str] | None, **facts: Any) -> "Source":
        """From a table that is in memory already."""
        tables = [table] if table.n_rows else []
        has_labels = table.labels is not None
        width = len(names) if names else table.body.shape[1]
        return cls(names, width, lambda *_: iter(tables), has_labels, **facts)

    def read_whole(self, as_text: Collection[int]) -> Table:
        if (table := next(self.read(as_text, None), None)) is None:
            raise ValueError("the file has no data rows")
        return table

    def describe(self, position: int) -> str:
        """A column as messages call it."""
        name = self.names[position] if self.names else ""
        return f"column {quote(name)}" if name else f"column {position + 1}"

    def refuse_unreadable(self, needed: Iterable[int]) -> None:
        if found := sorted(self.unreadable.keys() & needed):
            names = ",".join(
                name if (name := self.names and self.names[j]) and "," not in name else str(j + 1)
                for j in found
            )
            raise ValueError(
                f"{self.describe(found[0])} holds {self.unreadable[found[0]]}, not one value a row; "
                f"give --ignore {names!r}"
            )


def chunk_rows(chunk_cells: int | None, width: int) -> int | None:
    return None if chunk_cells is None else max(chunk_cells // max(width, 1), 1)


def quote(text: str) -> str:
    """Text from a file, made short and printable for a one-line message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def quote_some(texts: Sequence[str], limit: int = 5) -> str:
    return listed(texts, limit, quote)
