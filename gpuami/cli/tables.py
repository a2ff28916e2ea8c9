"""Results as aligned text, CSV or JSON; and predictions, part by part, as CSV, JSON Lines or Parquet."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from importlib.util import find_spec
from itertools import chain
from json.encoder import encode_basestring
from math import isfinite
from numbers import Real
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.cells import cell_len

from gpuami.cli.outputs import open_binary_output, open_output
from gpuami.data.labels import label_text
from gpuami.exports.wording import class_texts, printable
from gpuami.tree.model import Model

TABLE_FORMATS = ("table", "csv", "json")
_FORMULA = re.compile(r"\s*[=+\-@]")
_HARMLESS = re.compile(r"[=+\-@]|[+-]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'[,;"\t\r\n]')  # spreadsheets may split at semicolons and tabs too
to_json = json.JSONEncoder(ensure_ascii=False).encode


def _cells(column: Any) -> list[Any]:
    """Python's values or None, but for times, which would become numbers, and floats that gain digits."""
    array = column if isinstance(column, np.ndarray) else np.fromiter(column, object)
    cells = list(array) if array.dtype.kind in "mM" or array.dtype.char in "ef" else array.tolist()
    for row in np.flatnonzero(array != array).tolist():
        cells[row] = None
    return cells


def _text(cell: Any) -> str:
    return "" if cell is None else f"{cell:f}" if isinstance(cell, Decimal) else label_text(cell)


def csv_cell(text: str) -> str:
    """An apostrophe goes in front of text that a spreadsheet would run as a formula."""
    if _FORMULA.match(text) and not _HARMLESS.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def csv_cells(column: Any) -> list[str]:
    """There may be millions, so a column of numbers is converted in one go."""
    if set(map(type, cells := _cells(column))) <= {int, float, bool}:
        return list(map(repr, cells))
    return [csv_cell(cell if type(cell) is str else _text(cell)) for cell in cells]


def _json_cells(column: Any) -> list[str]:
    def spell(cell: Any) -> str:
        if cell is None or isinstance(cell, bool | np.bool_):
            return "null" if cell is None else str(cell).lower()
        is_number = isinstance(cell, Real | Decimal) and not isinstance(cell, np.timedelta64)
        return _text(cell) if is_number and isfinite(cell) else to_json(_text(cell))

    if column.dtype.char in "dlq" and np.isfinite(column).all():
        return list(map(repr, column.tolist()))
    return [encode_basestring(cell) if type(cell) is str else spell(cell) for cell in _cells(column)]


class Listing(NamedTuple):
    """A table of results. Cells are text or numbers, and None or NaN where they are missing.

    Attributes:
        n_labels: The columns after so many are set to the right. By default, those that hold numbers are.
        decimals: Of floats, except in CSV and JSON, which do not round.
        formats: By header, the format of a column's numbers in place of the usual one.
    """

    header: Sequence[Any]
    columns: Sequence[Any]
    title: str = ""
    n_labels: int | None = None
    decimals: int = 4
    formats: Mapping[str, str] = MappingProxyType({})

    @classmethod
    def of_rows(cls, header: Sequence[Any], rows: Iterable[Any], *title: Any, **style: Any) -> "Listing":
        return cls(header, list(zip(*rows, strict=True)) or [()] * len(header), *title, **style)

    def render(self, format: str = "table") -> str:
        """As one of `TABLE_FORMATS`, with no final line end."""
        if format == "json":
            rows = zip(*map(_cells, self.columns), strict=True)
            return "[" + ",\n ".join(to_json(dict(zip(self.header, row, strict=True))) for row in rows) + "]"
        if format == "csv":
            header = [name or '""' for name in csv_cells(self.header)]
            rows = zip(*map(csv_cells, self.columns), strict=True)
            return "\n".join(map(",".join, chain([header], rows)))
        rows = zip(*map(self.padded, range(len(self.header))), strict=True)
        return f"{self.title}\n" * bool(self.title) + "\n".join(map(str.rstrip, map("  ".join, rows)))

    def padded(self, column: int) -> list[str]:
        """Its header and cells. Rich's own `Table` would take seconds over a ranking of thousands of rows."""
        name, cells = self.header[column], _cells(self.columns[column])
        whole, real = (self.formats.get(name, usual) for usual in (",", f"z,.{self.decimals}f"))

        def spell(cell: Any) -> str:
            if isinstance(cell, str):
                return printable(cell)
            return "-" if cell is None else format(cell, real if isinstance(cell, float) else whole)

        texts = [spell(name), *map(spell, cells)]
        has_numbers = any(issubclass(kind, Real) for kind in set(map(type, cells)))
        pad = str.rjust if (has_numbers if self.n_labels is None else column >= self.n_labels) else str.ljust
        widths = list(map(len if "".join(texts).isascii() else cell_len, texts))
        widest = max(widths)
        return [pad(text, len(text) + widest - width) for text, width in zip(texts, widths, strict=True)]


class Predictions(NamedTuple):
    """Some rows' predictions. Rows that end at one node share an outcome, so it is formatted only once.

    Attributes:
        ids: The columns that name the rows.
        outcome: Each row's position in the arrays below; -1 for a rejected row, whose cells are empty.
        classes: Each outcome's position in `Model.classes`.
        details: The name and values of each column after `prediction`.
    """

    ids: dict[str, NDArray[Any]]
    outcome: NDArray[np.intp]
    classes: NDArray[np.intp]
    details: list[tuple[str, NDArray[Any]]]

    def header(self, distinct: bool) -> list[str]:
        names = ["prediction", *(name for name, _ in self.details)]
        if distinct and (repeated := [name for name, n in Counter(names).items() if n > 1]):
            raise ValueError(f"the output would have two columns named {repeated[0]!r}; write it as CSV")
        if distinct and (clash := self.ids.keys() & names):
            raise ValueError(f"the ids are named {min(clash)!r}, as a column of the output is; rename them")
        return [*self.ids, *names]


def write_lines(parts: Iterator[Predictions], model: Model, path: str | None, as_json: bool) -> None:
    """As CSV or JSON Lines. The header comes late, so that a file that cannot be read gives no output."""
    spell, start, end = (_json_cells, "{", "}\n") if as_json else (csv_cells, "", "\n")
    labels = np.array(spell(model.classes if as_json else class_texts(model)), object)
    with open_output(path) as file:
        for number, part in enumerate(parts):
            header, n_ids = part.header(as_json), len(part.ids)
            if not number and not as_json:
                file.write(",".join(csv_cells(header)) + end)
            shared = [labels[part.classes].tolist(), *(spell(values) for _, values in part.details)]
            # The last outcome is a rejected row's.
            columns = [*map(spell, part.ids.values()), *([*cells, "null" * as_json] for cells in shared)]
            if as_json:
                keys = (to_json(name) + ":" for name in header)
                columns = [[key + cell for cell in cells] for key, cells in zip(keys, columns, strict=True)]
            # A line of one empty cell would be skipped as blank.
            outcomes = [",".join(cells) or '""' * (not n_ids) for cells in zip(*columns[n_ids:], strict=True)]
            lines = np.array(outcomes, object).take(part.outcome).tolist()
            if n_ids:
                lines = list(map(",".join, zip(*columns[:n_ids], lines, strict=True)))
            file.write(start + (end + start).join(lines) + end if lines else "")


def write_parquet(parts: Iterator[Predictions], model: Model, path: str | None) -> None:
    if not find_spec("pyarrow"):
        raise ValueError("writing Parquet needs pyarrow: pip install pyarrow")
    import pyarrow as pa
    import pyarrow.parquet as pq

    labels = _arrow(model.classes)

    def table_of(part: Predictions) -> Any:
        details = (pa.array(cells, "string" if cells.dtype == object else None) for _, cells in part.details)
        outcome = pa.array(part.outcome, mask=part.outcome < 0)
        columns = [column.take(outcome) for column in (labels.take(part.classes), *details)]
        return pa.table([*map(_arrow, part.ids.values()), *columns], names=part.header(True))

    with open_binary_output(path) as file:
        tables, first = map(table_of, parts), []
        for table in tables:  # ids that are all missing do not tell their type yet
            first.append(table)
            if pa.null() not in table.schema.types:
                break
        if first:
            with pq.ParquetWriter(file, first[-1].schema) as writer:
                for table in chain(first, tables):
                    writer.write_table(table.cast(writer.schema))


def _arrow(column: NDArray[Any]) -> Any:
    """Labels or ids, in a type that their later values will fit too."""
    import pyarrow as pa

    try:
        array = pa.array(column.tolist() if column.dtype.kind in "UT" else column, from_pandas=True)
    except OverflowError:
        return pa.array(column, pa.uint64())
    except pa.ArrowException:  # values of several types
        return pa.array([_text(value) or None for value in _cells(column)], pa.string())
    if pa.types.is_decimal(array.type):
        widest = (pa.decimal128, 38) if array.type.precision <= 38 else (pa.decimal256, 76)
        return array.cast(widest[0](widest[1], array.type.scale))
    return array
