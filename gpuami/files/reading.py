"""Reading a data file: whole to learn from it, or in chunks to apply a model to it.

    data = read_training("loans.csv", ReadOptions(target="repaid"))
    schema, matrix = data.learn()

    for chunk in read_for_model("new.csv", model.schema, target=model.target):
        rows = match_table(chunk.features, model.schema, "the model", model.columns)

Bad or ambiguous input raises ValueError or OSError. A ValueError is one line that starts with the
file's name and names the command-line option that settles the matter.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import Column
from gpuami.data.labels import MOST_PLAIN_CLASSES
from gpuami.data.phrases import counted, quote, quote_some
from gpuami.data.schema import PERCENT, Kind, Notation, Schema
from gpuami.data.spelling import NULLS
from gpuami.devices.base import is_sparse
from gpuami.files.dataset import Dataset, Features
from gpuami.files.formats.genotypes import match_variants
from gpuami.files.guards import check_memory
from gpuami.files.options import ReadOptions
from gpuami.files.roles import Roles, find_name, roles_for_model, roles_for_training
from gpuami.files.rows import RowReader
from gpuami.files.sources import SAMPLES, display_name, open_file
from gpuami.files.table import DataFile, FileTable, Wanted, dense, exact_values
from gpuami.files.text.cells import ColumnReader, ModelColumnReader
from gpuami.files.text.numerals import NO_LABEL, is_number, to_number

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
    return read_part(source, options, labelled, lambda n_features: slice(None))


def read_part(source: Any, options: ReadOptions, labelled: bool, choose: Callable[[int], slice]) -> Dataset:
    """`read_training` of only the features that `choose` gives, once it is told how many there are."""
    with open_file(source, options) as file:
        roles = roles_for_training(file, options, labelled)
        labelled = labelled or options.target is not None or options.labels is not None
        everything = options.categorical == ("all",) and "all" not in (file.names or ())
        given = () if everything else [name for name in options.categorical if name not in options.covariates]
        named = {find_name(name, file.names, file.width, "--categorical") for name in given}
        rows = RowReader(file, roles, options, labelled, None, None)
        aside = set(roles.aside.values())  # a file of labels may have shown a feature to hold ids
        if not (candidates := [j for j in roles.features if j not in aside]):
            raise ValueError("no column is left to learn from, beside the ids")
        features = candidates[choose(len(candidates))]
        file.refuse_unreadable([*features, *aside])
        needed = set(range(file.width)).difference(candidates).union(features) if options.labels else features
        [(table, data)] = rows.read(Wanted(named, None, needed))
        data = _with_target(data, file, rows.titles, options) if labelled else data
        is_default, title = "target" in roles.aside and options.target is None, rows.titles["target"]
        if is_default and file.names and not file.names[-1] and data.n_unlabelled > len(table):
            raise ValueError(f"{title} has no name and is mostly empty; name the labels in --target")
        categorical = np.isin(features, [*named, *file.categorical]) | everything
        data = _with_features(replace(data, categorical=categorical), file, table, features, options, roles)
    return replace(data, summary=summarise(data, display_name(source), options, [*file.notes, *roles.notes]))


def _with_target(data: Dataset, file: DataFile, titles: dict[str, str], options: ReadOptions) -> Dataset:
    """Judges whether the target holds classes or a quantity, and refuses what the options do not allow."""
    assert data.classes is not None
    (_, texts, codes), title, quantity = data.classes, titles["target"], None
    if not texts and data.n_weightless:
        raise ValueError("every row has a weight or a frequency of 0")
    if not texts:
        raise ValueError(f"no row has a label in {title}; choose another --target, or give --labels")
    looks = "continuous" if options.numeric_target else _looks_unlike_classes(texts, len(codes), file.decimal)
    if looks and not options.many_classes:
        if looks != "continuous" or not options.discovery:
            first = quote(texts[codes[0]])
            raise ValueError(
                f"the target, {title}, looks {looks} ({len(texts):,} values in {len(codes):,} rows, such as "
                f"{first}); choose another --target, or give --many-classes if they are classes"
            )
        if None in (numbers := [to_number(text, file.decimal) for text in texts]):
            word = quote(texts[numbers.index(None)])
            raise ValueError(f"the target, {title}, has {word}, which is no number")
        quantity = np.array(numbers, np.float64)[codes]
    note = f"{counted(len(texts), 'class', 'classes') if quantity is None else 'a quantity'} in {title}"
    if data.strata is not None:
        columns = " and ".join(titles[f"strata {name}"] for name in options.strata)
        note += f"; {counted(int(data.strata.max()) + 1, 'stratum', 'strata')} by {columns}"
    return replace(data, quantity=quantity, target_note=note)


def _looks_unlike_classes(distinct: list[str], n_rows: int, decimal: str | None) -> str | None:
    numbers = [to_number(text, decimal) for text in distinct[:: len(distinct) // 1000 + 1]]
    # Words and whole numbers are often classes, so they need far fewer rows to a value to be suspect.
    if None in numbers:
        looks, most = "like an identifier", min(max(20, n_rows // 2), max(1000, n_rows // 5))
    elif any(number % 1 for number in numbers if number):
        looks, most = "continuous", min(20, n_rows // 2)
    else:
        looks, most = "continuous", min(max(20, n_rows // 2), max(100, n_rows // 5))
    return looks if len(distinct) > max(most, MOST_PLAIN_CLASSES) else None


def _with_features(
    data: Dataset, file: DataFile, table: FileTable, features: list[int], options: ReadOptions, roles: Roles
) -> Dataset:
    """Decides the kind of each column of text, and records how it was written."""
    typed, units, categorical = {}, {}, data.categorical | (table.matrix.dtype.kind == "b")
    layer, nulls = None if options.layer == "X" else options.layer, set[str]()
    notation = Notation(file.decimal, markers=list(file.missing), layer=layer)
    for i, j in enumerate(features):
        if (column := table.columns.get(j)) is None:
            continue
        if column.kind is None:
            reader = ColumnReader(file.describe(j), options, file.decimal)
            column = reader.infer(column, table.locate, bool(categorical[i]))
            if reader.unit:
                units[i] = reader.unit
            if column.kind == Kind.TEXT:
                nulls |= NULLS.intersection(reader.missing_words).difference(options.missing)
            if reader.unit == PERCENT:
                notation.largest_shares[i] = float(np.nanmax(np.abs(column.cells)))
            if column.kind == Kind.DATE and reader.dates.order:
                notation.date_orders[i] = reader.dates.order
            if column.kind == Kind.DATE and reader.dates.short_years:
                notation.first_years[i] = options.first_year
        categorical[i] |= column.categorical or column.kind in (Kind.TEXT, Kind.BOOLEAN)
        typed[j] = column
    if typed and is_sparse(table.matrix):
        check_memory(16 * len(table) * len(features), "made dense for its text, which you may --ignore, it")
    if words := quote_some(sorted(nulls)):
        roles.remarks.append(f"took {words} among words as missing (--not-missing keeps such a word)")
    names = list(map(file.name, features))
    X: Any = Features(FileTable(table.matrix, typed), names, places=np.array(features, np.intp))
    if not typed:
        X = dense(X.numbers()) if file.variants and not options.discovery else X.numbers()
    data = replace(data, **{name: values[features] for name, values in file.variants.items()})
    return replace(data, features=X, names=names, categorical=categorical, units=units, notation=notation)


def summarise(data: Dataset, origin: str, options: ReadOptions, detected: list[str]) -> str:
    """`Dataset.summary`, with the notes of what was `detected`."""
    names, (n_rows, width) = data.names or [], data.features.shape
    kinds = {"categorical": list(compress(names, data.categorical))}
    kinds["of dates"] = data.features.names_of(Kind.DATE) if isinstance(data.features, Features) else []
    notes = [f"{len(shown):,} {noun}: {quote_some(shown)}" for noun, shown in kinds.items() if shown]
    notes += detected
    lacked = "label or stratum" if options.strata else "label"
    notes += [f"left out {data.n_unlabelled:,} with no {lacked}"] * bool(data.n_unlabelled)
    notes += [f"the rows stand for {data.n_rows:,}"] * (data.frequencies is not None)
    notes += ["the rows are weighted"] * (data.weights is not None)
    notes += [f"left out {data.n_weightless:,} with a weight or frequency of 0"] * bool(data.n_weightless)
    classes = data.classes.texts if data.classes and data.quantity is None else []
    if options.discovery and len(classes) > MOST_PLAIN_CLASSES and all(map(is_number, classes)):
        notes += ["give --numeric-target if the target is a quantity"] * (not options.many_classes)
    notes += [
        f"took {quote(label)} as a class (give --missing {quote(label)} if it means no label)"
        for label in classes
        if label.lower() in NO_LABEL and label not in ("-", *options.not_missing)
    ]
    first = f"Read {counted(n_rows, 'row')} x {counted(width, 'column')} from {origin}"
    return first + f"; {data.target_note}" * bool(data.classes) + ("\n" + "; ".join(notes) if notes else "")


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
            need not be in the file and are not converted. A dense chunk with names lacks them.
        chunk_cells: About how many cells a chunk holds.
        rejects: Set aside each row that has a cell which cannot be read, in place of refusing the file.
    """
    with open_file(source, options, schema) as file:
        needed = range(schema.n_columns) if used is None else used.tolist()
        roles, labelled = roles_for_model(file, schema, options, target, needed), classes is not None
        if labelled and not ("target" in roles.aside or options.labels or file.has_labels):
            column = f"column {quote(target)}" if target else "label column"
            raise ValueError(f"there is no {column} to evaluate against; give --target or --labels")
        tested = {roles.features[i]: i for i in needed}
        file.refuse_unreadable([*tested, *roles.aside.values()])
        rows = RowReader(file, roles, options, labelled, [] if classes is None else list(classes), target)
        notes = "; ".join([*[f"the target is {rows.titles['target']}"] * labelled, *file.notes, *roles.notes])
        summary = notes and f"{display_name(source)}: {notes}"
        recount, readers = match_variants(file, schema, tested), dict[int, ModelColumnReader]()
        as_text = {j for j, i in tested.items() if schema.kinds[i] != Kind.NUMBER or i in schema.units}
        wanted = Wanted(as_text, chunk_cells, None if rejects or options.labels else tested, rejects)
        known: dict[str, Any] = {
            "reject_names": ["line", "reason", *map(file.name, range(file.width * rejects))]
        }
        for table, data in rows.read(wanted, tested if rejects else ()):
            kept = list(needed if schema.names and not is_sparse(table.matrix) else range(schema.n_columns))
            names, places = (
                schema.names and [schema.names[i] for i in kept],
                np.take(roles.features, kept).clip(0),
            )
            known |= {"names": names, "categorical": schema.categorical[kept]}
            for j in tested.keys() & table.columns.keys() - readers.keys():
                readers[j] = ModelColumnReader(file.describe(j), options, file.decimal, schema, tested[j])
            typed, reasons = _read_tested(table, readers, strict=not rejects)
            if reasons:
                data = replace(data, rejects=_rejects(table, reasons, file.width))
                table = table[np.setdiff1d(range(len(table)), list(reasons))]
                typed, _ = _read_tested(table, readers, strict=True)
            signed = [tested[j] for j in readers if readers[j].unit == PERCENT]
            X = Features(FileTable(recount(table.matrix), typed), names or kept, signed=signed, places=places)
            yield replace(data, features=X, summary=summary, **known)
            summary = ""


def _read_tested(
    table: FileTable, readers: dict[int, ModelColumnReader], strict: bool
) -> tuple[dict[int, Column], dict[int, str]]:
    """The columns that have readers, and why any rows cannot be read. If `strict`, such a row is refused."""
    ragged = exact_values(table.own["fault"]) if "fault" in table.own else ()
    typed, reasons = {}, {row: fault for row, fault in enumerate(ragged) if fault}
    for j in sorted(readers.keys() & table.columns):
        typed[j], faults = readers[j].read(table.columns[j], table.locate)
        if faults and strict:
            raise ValueError(f"{table.locate(min(faults))}: {faults[min(faults)]}")
        reasons = faults | reasons
    # Training's order of day and month is not assumed if another column of the file has changed it.
    dates = {reader.title: reader.dates for reader in readers.values() if reader.dates.order}
    changed = [each.order for each in dates.values() if each.trained_order not in (None, each.order)]
    for title in (title for title in dates if dates[title].follows_training and changed and not reasons):
        raise ValueError(
            f"{title} does not show which is the day and which the month, and the file's other dates are not "
            f"in the order of training; give --date-order {changed[0]} or --date-order {dates[title].order}"
        )
    return typed, reasons


def _rejects(table: FileTable, reasons: dict[int, str], width: int) -> dict[int, list[Any]]:
    """`Dataset.rejects`."""
    part = table[np.array(rows := sorted(reasons))]
    typed = (exact_values(part.column(j)) for j in range(width))
    cells = zip(rows, map(table.written, rows) if table.written else zip(*typed, strict=True), strict=True)
    return {row: [table.locate(row).split()[-1], reasons[row], *own] for row, own in cells}
