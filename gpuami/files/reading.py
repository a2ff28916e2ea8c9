"""Reading a data file: whole to learn from it, or in chunks to apply a model to it.

    data = read_training("loans.csv", ReadOptions(target="repaid"))
    schema, matrix = data.learn()

    for chunk in read_for_model("new.csv", model.schema, target=model.target):
        matrix = conform_table(chunk.features, model.schema)

Bad or ambiguous input raises ValueError or OSError. A ValueError is one line that starts with the
file's name and names the command-line option that settles the matter.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuami.data.columns import Column
from gpuami.data.labels import MOST_PLAIN_CLASSES, read_column
from gpuami.data.phrases import counted
from gpuami.data.schema import PERCENT, Kind, Notation, Schema
from gpuami.files.cells import ColumnReader, ModelColumnReader, UnreadableCellsError
from gpuami.files.dataset import Dataset, RowReader
from gpuami.files.date_columns import DateReader
from gpuami.files.features import feature_table
from gpuami.files.genotypes import Genotypes, match_variants
from gpuami.files.ids import exact_values
from gpuami.files.numerals import NO_LABEL, NULLS, is_number
from gpuami.files.options import ReadOptions
from gpuami.files.roles import column_name, find_name, roles_for_model, roles_for_training
from gpuami.files.sources import SAMPLES, display_name, open_source
from gpuami.files.table import Source, Table, quote, quote_some

__all__ = ["SAMPLES", "Dataset", "ReadOptions", "read_for_model", "read_training"]

CHUNK_CELLS = 1 << 22
_DEFAULTS = ReadOptions()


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
        given = () if everything else [name for name in options.categorical if name not in options.covariates]
        named = {find_name(name, file.names, file.width, "--categorical") for name in given}
        if options.discovery and isinstance(file, Genotypes) and not roles.aside:
            file = file.kept_packed()
        rows = RowReader(file, roles, options, labelled, None)
        file.refuse_unreadable([*roles.features, *roles.aside])
        [(table, data)] = rows.read(named, None)
        if data.n_weightless and not table.n_rows:
            raise ValueError("every row has a weight or a frequency of 0")
        if data.classes and not data.classes.texts:
            raise ValueError(f"no row has a label in {rows.title}; choose another --target, or give --labels")
        data = replace(data, quantity=data.classes and rows.quantity(data.classes))
        is_default = roles.target is not None and options.target is None
        if is_default and file.names and not file.names[-1] and data.n_unlabelled > table.n_rows:
            raise ValueError(f"{rows.title} has no name and is mostly empty; name the labels in --target")

        declared = set(roles.features) if everything else named.union(file.categorical)
        data, dates = _with_features(data, file, table, roles.features, declared, options)

    def listed(noun: str, chosen: NDArray[np.bool_]) -> list[str]:
        shown = list(compress(data.names or (), chosen))
        return [f"{len(shown):,} {noun}: {quote_some(shown)}"] if shown else []

    shape = f"{counted(table.n_rows, 'row')} x {counted(len(dates), 'column')}"
    first = f"Read {shape} from {display_name(source)}"
    classes = data.classes.texts if data.classes and data.quantity is None else []
    if data.classes:
        data = replace(data, target_note=rows.describe(data))
        first += f"; {data.target_note}"
    notes = [*listed("categorical", data.categorical), *listed("of dates", dates), *file.notes, *roles.notes]
    if words := sorted(
        set().union(*data.notation.missing_words.values()) & NULLS.difference(options.missing)
    ):
        notes.append(f"took {quote_some(words)} among words as missing (--not-missing keeps such a word)")
    lacked = "label or stratum" if options.strata else "label"
    notes += [f"left out {data.n_unlabelled:,} with no {lacked}"] * bool(data.n_unlabelled)
    notes += [f"the rows stand for {data.n_rows:,}"] * (data.frequencies is not None)
    notes += ["the rows are weighted"] * (data.weights is not None)
    notes += [f"left out {data.n_weightless:,} with a weight or frequency of 0"] * bool(data.n_weightless)
    if options.discovery and len(classes) > MOST_PLAIN_CLASSES and all(map(is_number, classes)):
        notes += ["give --numeric-target if the target is a quantity"] * (not options.many_classes)
    notes += [
        f"took {quote(label)} as a class (give --missing {quote(label)} if it means no label)"
        for label in classes
        if label.lower() in NO_LABEL and label not in ("-", *options.not_missing)
    ]
    return replace(data, summary=first + ("\n" + "; ".join(notes) if notes else ""))


def _with_features(
    data: Dataset, file: Source, table: Table, features: list[int], declared: set[int], options: ReadOptions
) -> tuple[Dataset, NDArray[np.bool_]]:
    """Decides the kind of each column of text. Also returns which columns hold dates."""
    typed, units, notation = (
        {},
        {},
        Notation(file.decimal, layer=None if options.layer == "X" else options.layer),
    )
    dtypes = table.body.dtypes if isinstance(table.body, pd.DataFrame) else [table.body.dtype] * file.width
    kinds = np.array([dtype.kind for dtype in dtypes])[features]
    for i, j in enumerate(features):
        if isinstance(column := table.columns.get(j), Column):
            reader = ColumnReader(file.describe(j), options, file.decimal)
            typed[j] = reader.infer(column, table.locate, j in declared)
            if reader.unit:
                units[i] = reader.unit
            if typed[j].kind == Kind.TEXT and reader.missing_words:
                notation.missing_words[i] = reader.missing_words
            if reader.unit == PERCENT:
                notation.largest_shares[i] = float(np.nanmax(np.abs(typed[j].cells)))
            if typed[j].kind == Kind.DATE and reader.dates.order:
                notation.date_orders[i] = reader.dates.order
            if typed[j].kind == Kind.DATE and reader.dates.short_years:
                notation.first_years[i] = options.first_year
        elif column is not None:
            typed[j] = read_column(column, file.describe(j))
        if j in typed:
            kinds[i] = "O" if typed[j].kind == Kind.TEXT else typed[j].cells.dtype.kind
    names = [column_name(file, position) for position in features]
    categorical = np.isin(kinds, ["O", "U", "b"]) | np.isin(features, list(declared))
    X = feature_table(table, features, typed, names)
    data = replace(data, features=X, names=names, categorical=categorical, units=units, notation=notation)
    if isinstance(file, Genotypes):
        variants = {name: getattr(file, name)[features] for name in ("alleles", "chromosomes", "positions")}
        data = replace(data, **variants)
    return data, kinds == "M"


def read_for_model(
    source: str | os.PathLike[str],
    schema: Schema,
    options: ReadOptions = _DEFAULTS,
    *,
    target: str | None = None,
    classes: Sequence[Any] | NDArray[Any] | None = None,
    used: NDArray[np.intp] | None = None,
    chunk_cells: int = CHUNK_CELLS,
    rejects: bool = False,
) -> Iterator[Dataset]:
    """Read a file in chunks, each with the model's columns in the model's order and of its kinds.

    Args:
        target: The name of the model's label column, which the file may or may not have.
        classes: The model's classes. Give them to evaluate: labels are then required, and rows without
            one are left out, so a chunk may be empty. Otherwise every row is kept and `y` is None.
            Labels keep the file's type, which need not be that of the classes.
        used: The positions of the columns that the model tests, ascending; by default all. The others
            need not be in the file and are not converted. A chunk is then a frame of those columns alone,
            unless it is sparse or the model has no names.
        chunk_cells: About how many cells a chunk holds.
        rejects: Set aside each row that has a cell which cannot be read, in place of refusing the file.
    """
    with open_source(source, options, schema) as file:
        needed = range(schema.n_columns) if used is None else used.tolist()
        roles = roles_for_model(file, schema, options, target, needed)
        if classes is not None and roles.target is None and not (options.labels or file.has_labels):
            wanted = f"column {quote(target)}" if target else "label column"
            raise ValueError(f"there is no {wanted} to evaluate against; give --target or --labels")
        places = {roles.features[i]: i for i in needed}
        file.refuse_unreadable([*places, *roles.aside])
        file = match_variants(file, schema, places)
        not_numbers = {j for j, i in places.items() if schema.kinds[i] != Kind.NUMBER or i in schema.units}
        readers: dict[int, ModelColumnReader] = {}
        labelled, merges = classes is not None, options.similar == "merge"
        rows = RowReader(file, roles, options, labelled, [] if classes is None else list(classes), target)
        notes = "; ".join([*[f"the target is {rows.title}"] * labelled, *file.notes, *roles.notes])
        summary = notes and f"{display_name(source)}: {notes}"

        def convert(table: Table, strict: bool) -> tuple[dict[int, Column], dict[int, str]]:
            """The tested columns that are not in `table.body`, and why any rows cannot be read."""
            typed, reasons, dtypes = {}, dict[int, str](), getattr(table.body, "dtypes", ())
            objects = (j for j, dtype in enumerate(dtypes) if dtype.kind == "O")
            for j in sorted(places.keys() & {*table.columns, *objects}):
                column = table.column(j)
                is_reread = schema.kinds[places[j]] != Kind.TEXT or options.missing or merges
                if is_reread and not isinstance(column, Column):
                    is_text = pd.api.types.infer_dtype(np.asarray(column)) == "string"
                    column = Column.of(column) if is_text else column  # dates or numbers, stored as text
                if isinstance(column, Column):
                    if j not in readers:
                        readers[j] = ModelColumnReader(
                            file.describe(j), options, file.decimal, schema, places[j]
                        )
                    try:
                        typed[j] = readers[j].read(column, table.locate)
                    except UnreadableCellsError as error:
                        if strict:
                            raise
                        reasons = error.reasons | reasons
                elif j in table.columns:
                    typed[j] = read_column(column, file.describe(j))
            return typed, reasons

        reject_names = ["line", "reason", *(column_name(file, j) for j in range(file.width * rejects))]
        for table, data in rows.read(not_numbers, chunk_cells, places if rejects else ()):
            typed, reasons = convert(table, strict=not rejects)
            data = replace(data, rejects=_rejects(table, reasons, file.width), reject_names=reject_names)
            if reasons:
                table = table.take(np.setdiff1d(np.arange(table.n_rows), list(reasons)))
                typed, _ = convert(table, strict=True)
            _refuse_mixed_orders({file.describe(j): reader.dates for j, reader in readers.items()})
            X, kept = _for_model(table, typed, schema, roles.features, places)
            if signed := [places[j] for j in typed.keys() & readers if readers[j].unit == PERCENT]:
                X = replace(X, signed=signed)
            names = schema.names and [schema.names[i] for i in kept]
            yield replace(
                data, features=X, names=names, categorical=schema.categorical[kept], summary=summary
            )
            summary = ""


def _rejects(table: Table, reasons: dict[int, str], width: int) -> dict[int, list[Any]]:
    """`Dataset.rejects`."""
    if not (rows := sorted(reasons)):
        return {}
    if table.written:
        cells: Any = (table.written(row)[:width] for row in rows)
    else:
        part = table.take(np.array(rows))
        cells = zip(*(exact_values(part.column(j)) for j in range(width)), strict=True)
    return {
        row: [table.locate(row).split()[-1], reasons[row], *own] for row, own in zip(rows, cells, strict=True)
    }


def _refuse_mixed_orders(readers: dict[str, DateReader]) -> None:
    """Refuses to assume training's order of day and month if another column of the file has changed it."""
    changed = [r.order for r in readers.values() if r.order and r.trained_order not in (None, r.order)]
    unsure = [(title, r.order) for title, r in readers.items() if r.follows_training]
    if changed and unsure:
        title, order = unsure[0]
        raise ValueError(
            f"{title} does not show which is the day and which the month, and the file's other dates are "
            f"not in the order of training; give --date-order {changed[0]} or --date-order {order}"
        )


def _for_model(
    table: Table, typed: dict[int, Column], schema: Schema, features: list[int], places: dict[int, int]
) -> tuple[Any, list[int]]:
    """A chunk's `X`, and which of the model's columns it has. `places` maps the file's to those in use."""
    everything = list(range(schema.n_columns))
    if schema.names is None or len(places) == schema.n_columns:
        return feature_table(table, features, typed, schema.names), everything
    used = list(places.values())
    names = [schema.names[i] for i in used]
    X = feature_table(table, list(places), typed, names)
    if hasattr(X, "indptr"):  # it cannot carry names, and empty columns cost it nothing
        shape = table.n_rows, schema.n_columns
        return type(X)((X.data, np.array(used, X.indices.dtype)[X.indices], X.indptr), shape), everything
    return pd.DataFrame(X, columns=names, copy=False) if isinstance(X, np.ndarray) else X, used
