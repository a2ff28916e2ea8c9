"""Writing predictions as CSV, JSON Lines or Parquet, a batch of rows at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from importlib.util import find_spec
from itertools import chain
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.cli.outputs import open_binary_output, open_output
from gpuami.cli.tables import csv_cell, csv_column, to_json
from gpuami.data.labels import label_text
from gpuami.exports.wording import class_texts
from gpuami.tree.model import Model


class Batch(NamedTuple):
    """Some rows' predictions. Rows that end at one node share an outcome, so it is formatted only once.

    Attributes:
        ids: The columns that name the rows.
        outcome: Each row's position in the arrays below; -1 for a rejected row, whose cells are empty.
        classes: Each outcome's position in `Model.classes`.
        shares: Its probabilities, if they are wanted.
        reasons: The tests that lead to it, if they are wanted.
        contributions: The name and values of each column of SHAP values, if they are wanted.
    """

    ids: dict[str, NDArray[Any]]
    outcome: NDArray[np.intp]
    classes: NDArray[np.intp]
    shares: NDArray[np.float64] | None = None
    reasons: list[str] | None = None
    contributions: tuple[tuple[str, NDArray[np.float64]], ...] = ()

    def by_rows(self) -> "Batch":
        """The same, with an outcome for each row."""
        at = self.outcome
        shares = None if self.shares is None else self.shares[at]
        reasons = self.reasons and [self.reasons[i] for i in at.tolist()]
        return Batch(self.ids, np.arange(len(at)), self.classes[at], shares, reasons)

    def header(self, model: Model, distinct: bool = True) -> list[str]:
        names = ["prediction", *(f"proba_{text}" for text in class_texts(model) if self.shares is not None)]
        names += ["reason"] * (self.reasons is not None)
        names += [name for name, _ in self.contributions]
        if distinct and (repeated := [name for name, n in Counter(names).items() if n > 1]):
            raise ValueError(f"the output would have two columns named {repeated[0]!r}; write it as CSV")
        if distinct and (clash := self.ids.keys() & names):
            raise ValueError(f"the ids are named {min(clash)!r}, as a column of the output is; rename them")
        return [*self.ids, *names]

    def lines(
        self, labels: list[str], reason: Callable[[str], str], ids: list[list[str]], keys: list[str]
    ) -> list[str]:
        """Each row's cells with commas between them, and each cell after its column's key."""
        columns = [[labels[position] for position in self.classes.tolist()]]
        columns += [] if self.shares is None else [list(map(repr, c)) for c in self.shares.T.tolist()]
        columns += [] if self.reasons is None else [list(map(reason, self.reasons))]
        columns += [list(map(repr, values.tolist())) for _, values in self.contributions]
        # The last outcome is a rejected row's. A line of one empty cell would be skipped as blank.
        empty = "null" if keys else '""' * (len(ids + columns) == 1)
        columns = [[*cells, empty] for cells in columns]
        if keys:
            keyed = [[key + cell for cell in cells] for key, cells in zip(keys, ids + columns, strict=True)]
            ids, columns = keyed[: len(ids)], keyed[len(ids) :]
        lines = np.array(list(map(",".join, zip(*columns, strict=True))), object).take(self.outcome).tolist()
        return list(map(",".join, zip(*ids, lines, strict=True))) if ids else lines


def write_csv(batches: Iterator[Batch], model: Model, path: str | None) -> None:
    labels = list(map(csv_cell, class_texts(model)))
    with open_output(path) as file:
        for number, batch in enumerate(batches):
            if not number:  # only now, so that a file that cannot be read gives no output at all
                file.write(",".join(map(csv_cell, batch.header(model, distinct=False))) + "\n")
            ids = list(map(_csv_ids, batch.ids.values()))
            file.write("\n".join([*batch.lines(labels, csv_cell, ids, []), ""]))


def write_json_lines(batches: Iterator[Batch], model: Model, path: str | None) -> None:
    labels = list(map(_json, _values(model.classes)))
    with open_output(path) as file:
        for batch in batches:
            keys = [to_json(name) + ":" for name in batch.header(model)]
            ids = [list(map(_json, _values(column))) for column in batch.ids.values()]
            if lines := batch.lines(labels, to_json, ids, keys):
                file.write("{" + "}\n{".join(lines) + "}\n")


def write_parquet(batches: Iterator[Batch], model: Model, path: str | None) -> None:
    if not find_spec("pyarrow"):
        raise ValueError("writing Parquet needs pyarrow: pip install pyarrow")
    import pyarrow as pa
    import pyarrow.parquet as pq

    labels = _arrow(model.classes)

    def table_of(batch: Batch) -> Any:
        columns = [
            labels.take(batch.classes),
            *([] if batch.shares is None else map(pa.array, batch.shares.T)),
        ]
        columns += [] if batch.reasons is None else [pa.array(batch.reasons, pa.string())]
        columns += [pa.array(values) for _, values in batch.contributions]
        outcome = pa.array(batch.outcome, mask=batch.outcome < 0)
        columns = [*map(_arrow, batch.ids.values()), *(column.take(outcome) for column in columns)]
        return pa.table(columns, names=batch.header(model))

    with open_binary_output(path) as file:
        tables, first = map(table_of, batches), []
        for table in tables:  # ids that are all missing do not tell their type yet
            first.append(table)
            if pa.null() not in table.schema.types:
                break
        if first:
            with pq.ParquetWriter(file, first[-1].schema) as writer:
                for table in chain(first, tables):
                    writer.write_table(table.cast(writer.schema))


def reject_lines(rows: Iterable[list[Any]]) -> str:
    """Rejected rows, or their header, as CSV."""
    return "".join(",".join(csv_column(list(map(_text, row)))) + "\n" for row in rows)


WRITERS = {"csv": write_csv, "jsonl": write_json_lines, "parquet": write_parquet}


def _values(column: NDArray[Any]) -> list[Any]:
    """Python's values, but for times, which would become numbers, and narrow floats, which gain digits."""
    return list(column) if column.dtype.kind in "mM" or column.dtype.char in "ef" else column.tolist()


def _text(value: Any) -> str:
    """A missing value is empty."""
    if value is None or value != value:
        return ""
    return f"{value:f}" if isinstance(value, Decimal) else label_text(value)


def _csv_ids(ids: NDArray[Any]) -> list[str]:
    if ids.dtype.kind in "iub":
        return list(map(str, ids.tolist()))
    return csv_column([value if type(value) is str else _text(value) for value in _values(ids)])


def _json(value: Any) -> str:
    if value is None or value != value:
        return "null"
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    is_number = isinstance(value, int | float | Decimal | np.number) and not isinstance(value, np.timedelta64)
    return _text(value) if is_number and isfinite(value) else to_json(_text(value))


def _arrow(column: NDArray[Any]) -> Any:
    """Labels or ids, in a type that their later values will fit too."""
    import pyarrow as pa

    try:
        array = pa.array(column.tolist() if column.dtype.kind in "UT" else column, from_pandas=True)
    except OverflowError:
        return pa.array(column, pa.uint64())
    except pa.ArrowException:  # values of several types
        return pa.array([_text(value) or None for value in _values(column)], pa.string())
    if pa.types.is_decimal(array.type):
        widest = (pa.decimal128, 38) if array.type.precision <= 38 else (pa.decimal256, 76)
        return array.cast(widest[0](widest[1], array.type.scale))
    return array
