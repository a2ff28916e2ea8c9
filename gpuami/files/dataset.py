"""The result of reading a file, and the choice of its rows, labels, ids, groups and weights."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuami.data.columns import EXACT, Column
from gpuami.data.intake import learn_table
from gpuami.data.labels import MOST_PLAIN_CLASSES, Classes, read_column
from gpuami.data.phrases import counted
from gpuami.data.schema import Notation, Schema
from gpuami.files.cells import ColumnReader
from gpuami.files.features import TypedTable, to_pandas
from gpuami.files.genotypes import Genotypes, blank_unknown
from gpuami.files.ids import are_distinct, exact_values, to_keys
from gpuami.files.label_file import TARGET, LabelFile
from gpuami.files.numerals import to_number
from gpuami.files.options import ReadOptions, Side
from gpuami.files.roles import Roles, column_name
from gpuami.files.stray_rows import Totals, empty_rows, refuse_units
from gpuami.files.table import Source, Table, quote
from gpuami.files.weights import read_weights


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows of a file, with n rows and d feature columns.

    Attributes:
        features: What gpuami's own functions take as `X`: a NumPy array if all are numbers (perhaps a view
            or a memory map, and masked where a genotype call failed), a CSR matrix, a frame, or with text a
            `TypedTable`.
        names: The d names, which an array cannot carry. Without a header they are `column 1` and so on,
            by position in the file. None only for a model whose columns have none.
        categorical: Shape (d,). True for text and truth values too, so it is the whole mask.
        classes: The distinct labels and each row's among them, if labels were read.
        target: The label column's name. Keep it with the model, for `read_for_model`.
        ids, groups: Shape (n,), or None. Nothing is rounded: text, decimals and whole numbers with gaps
            are objects, with None for a gap.
        strata: Each row's stratum, numbered from 0, or None.
        covariates: A frame with a column for each, or None.
        id_name: The name of the column of ids.
        n_unlabelled: The rows that were left out because they have no label.
        summary: A line or two on what was read. Of a file's chunks only the first has one, and only
            if something was assumed; else it is "".
        target_note: The part of it that says which columns are the target and the strata.
        alleles: For a genotype file, each column's counted and other allele, shape (d, 2).
        chromosomes, positions: For a genotype file, where each column's variant lies.
        sex: For a genotype file, each person's `MALE`, `FEMALE` or `UNKNOWN_SEX`. VCF knows nobody's.
        quantity: Under `ReadOptions.discovery`, each row's target if that is a measurement.
        untyped: Whether the labels come from text, which does not say if `1` is a number or a word.
        families: Each person's family, for a PLINK file whose `ids` are distinct only within families.
        n_empty: The rows of empty cells that were kept for prediction.
        units, notation: As in `Schema`.
        weights, frequencies: Each row's `sample_weight` and `frequency`, or None. All are above 0.
        rejects: By row, those that have a cell which cannot be read. They are in `ids`, but not in
            `features`. Each has its line, the reason, and then its cells, all of which `reject_names` names.
        n_weightless: The rows that were left out because one of those is 0.
    """

    features: Any = None
    names: list[str] | None = None
    categorical: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    classes: Classes | None = None
    target: str | None = None
    ids: NDArray[Any] | None = None
    id_name: str | None = None
    groups: NDArray[Any] | None = None
    strata: NDArray[np.int64] | None = None
    covariates: pd.DataFrame | None = None
    n_unlabelled: int = 0
    summary: str = ""
    target_note: str = ""
    alleles: NDArray[np.object_] | None = None
    chromosomes: NDArray[np.object_] | None = None
    positions: NDArray[np.int64] | None = None
    sex: NDArray[np.int8] | None = None
    quantity: NDArray[np.float64] | None = None
    untyped: bool = False
    families: NDArray[Any] | None = None
    n_empty: int = 0
    units: dict[int, str] = field(default_factory=dict)
    notation: Notation = field(default_factory=Notation)
    weights: NDArray[np.float64] | None = None
    frequencies: NDArray[np.int64] | None = None
    n_weightless: int = 0
    rejects: dict[int, list[Any]] = field(default_factory=dict)
    reject_names: list[str] = field(default_factory=list)

    @property
    def n_rows(self) -> int:
        """With each row as many times as its frequency."""
        return self.features.shape[0] if self.frequencies is None else int(self.frequencies.sum())

    @cached_property
    def X(self) -> Any:
        """`features` for other libraries: a `TypedTable` becomes a DataFrame."""
        return self.features.to_pandas() if isinstance(self.features, TypedTable) else self.features

    @property
    def y(self) -> Any:
        """Each row's label, or None. From text files, `str` objects as written; else of the file's type."""
        if (classes := self.classes) is None:
            return None
        return (np.array(classes.texts, object) if self.untyped else classes.values).take(classes.codes)

    def learn(self) -> tuple[Schema, Any]:
        """`learn_table` of the features, with the file's column names whatever type they have."""
        is_masked = np.ma.isMaskedArray(self.features)  # int8 genotypes; floats would take 4 times as much
        schema, matrix = learn_table(self.features[:1] if is_masked else self.features, self.categorical)
        return self.describe(schema), self.features if is_masked else matrix

    def describe(self, schema: Schema) -> Schema:
        """A schema of the features, with what only the file could tell."""
        return replace(
            schema,
            names=self.names,
            text_names=True,
            alleles=self.alleles,
            units=schema.units | self.units,
            notation=self.notation,
        )


class RowReader:
    """Sets labels, ids, groups and weights aside, and settles which rows are data.

    Args:
        labelled: Whether labels are wanted. Rows without one are then left out.
        classes: The model's when evaluating, an empty list when predicting, and None in training.
        trained: The name of the model's target.

    Attributes:
        titles: What messages call the columns of `TARGET` and of `ReadOptions.sides`.
    """

    def __init__(
        self,
        file: Source,
        roles: Roles,
        options: ReadOptions,
        labelled: bool,
        classes: list[Any] | None,
        trained: str | None = None,
    ) -> None:
        self._file, self._roles, self._options = file, roles, options
        self._labelled, self._classes = labelled, classes
        self._label_file, self._target = None, None
        self.titles = {side: file.describe(j) for side, j in roles.sides.items()}
        self.titles[TARGET] = f"the file's own labels ({file.label_name})"
        if labelled and options.labels:
            self._label_file = LabelFile(options, file, roles, classes, trained)
            self.titles, self._target = self.titles | self._label_file.titles, self._label_file.name
        elif roles.target is not None:
            self.titles[TARGET], self._target = file.describe(roles.target), column_name(file, roles.target)
        self.title = self.titles[TARGET]

    def read(
        self, as_text: set[int], chunk_cells: int | None, checked: Collection[int] = ()
    ) -> Iterator[tuple[Table, Dataset]]:
        """Each table, with a `Dataset` that lacks only the features.

        The caller deals with any words in the `checked` columns, so they are not taken for a row of units.
        """
        as_text, totals, data = as_text | self._roles.aside, Totals(), None
        for table in self._file.read(as_text, chunk_cells):
            is_first = data is None
            keep, data = self._split(table)
            if is_first and keep[0] and self._classes is not None:
                refuse_units(table, as_text.union(checked))
            if keep[-1]:
                totals.refuse_last_row(table)
            if chunk_cells is not None and not isinstance(self._file, Genotypes):
                totals.add(table)
            yield table if keep.all() else table.take(np.flatnonzero(keep)), data
        if data is None:
            if self._labelled or self._classes is None:
                raise ValueError("the file has no data rows")
            nothing = np.zeros((0, self._file.width), object)
            table = Table(nothing, ids=nothing.ravel() if self._file.rows_are_samples else None)
            yield table, self._split(table)[1]
        if self._label_file is not None:
            self._label_file.finish()

    def _split(self, table: Table) -> tuple[NDArray[np.bool_], Dataset]:
        """Which rows to keep, and their labels, ids, groups and weights."""
        file, roles = self._file, self._roles

        def column(position: int | None, otherwise: Any) -> Any:
            return otherwise if position is None else table.column(position)

        ids, families = column(roles.id, table.ids), column(roles.family, table.families)
        only_predicts = not self._labelled and self._classes is not None
        if table.weights is not None and not (self._options.file_weights or only_predicts):
            where = table.locate(int((table.weights != 1).argmax()))
            raise ValueError(f"{where} has a row weight, which only train, evaluate and rank can use")
        sides = {side: table.column(j) for side, j in roles.sides.items()}
        sides[TARGET] = column(roles.target, table.labels)
        empty, classes = empty_rows(table, file.width), None
        weights = frequencies = None
        weightless = np.zeros(table.n_rows, bool)
        if self._label_file is not None:
            sides |= self._label_file.match(table, ids, families, empty)
        elif self._labelled and self._classes and isinstance(file, Genotypes) and roles.target is None:
            sides[TARGET] = blank_unknown(sides[TARGET], classes=self._classes)
        by_role, strata = {role: values for (role, _), values in sides.items()}, self._strata(sides, table)
        labels = sides[TARGET]
        if self._labelled:
            classes, keep = self._labels(labels, table, strata is None or strata >= 0)
            weights, frequencies = read_weights(by_role, table, keep, self._options, file.decimal)
            for amounts in (weights, frequencies):
                weightless |= False if amounts is None else keep & (amounts == 0)
            if weightless.any():
                classes, keep = self._labels(labels, table, keep & ~weightless)
        elif self._classes is None and any(isinstance(table.columns.get(j), Column) for j in roles.aside):
            keep = ~empty  # a row that lacks even its id is no observation
        else:
            keep = np.ones(table.n_rows, bool)

        def kept(values: Any) -> NDArray[Any] | None:
            return None if values is None else exact_values(values)[keep]

        needs_families = not (isinstance(file, Genotypes) and are_distinct(file.calls.ids))
        id_name = file.id_name if roles.id is None else column_name(file, roles.id)
        return keep, Dataset(
            classes=classes,
            target=self._target,
            ids=kept(ids),
            id_name=None if ids is None else id_name,
            groups=kept(by_role.get("groups")),
            strata=None if strata is None else np.unique(strata[keep], return_inverse=True)[1],
            covariates=self._covariates(sides, table, np.flatnonzero(keep)),
            sex=kept(table.sex),
            n_unlabelled=int((~keep & ~empty & ~weightless).sum()),
            untyped=isinstance(labels, Column),
            families=kept(families) if needs_families else None,
            n_empty=int((keep & empty).sum()),
            weights=None if weights is None else weights[keep],
            frequencies=None if frequencies is None else frequencies[keep].astype(np.int64),
            n_weightless=int(weightless.sum()),
        )

    def _strata(self, sides: dict[Side, Any], table: Table) -> NDArray[np.int64] | None:
        """A number for each combination of the columns' values, and -1 for a row that lacks one."""
        columns: list[Any] = []
        for side in (("strata", given) for given in self._options.strata):
            if isinstance(column := sides[side], Column):
                reader = ColumnReader(self.titles[side], self._options, None)
                columns.append(to_pandas(reader.labels(column, table.locate, None)))
            else:
                columns.append(pd.Series(values := exact_values(column)).where(self._present(values)))
            if pd.isna(columns[-1]).all():
                raise ValueError(f"no row has a value in {self.titles[side]}, of --strata")
        if not columns:
            return None
        strata = pd.Series(index=range(table.n_rows)).groupby(columns, observed=True).ngroup()
        return strata.fillna(-1).to_numpy(np.int64)

    def _covariates(
        self, sides: dict[Side, Any], table: Table, rows: NDArray[np.intp]
    ) -> pd.DataFrame | None:
        columns = {}
        for given in self._options.covariates:
            column, title = sides["covariates", given], self.titles["covariates", given]
            is_categorical = given in self._options.categorical
            if isinstance(column, Column):
                reader = ColumnReader(title, self._options, self._file.decimal)
                column = reader.infer(column, table.locate, is_categorical)
            values = to_pandas(read_column(column, title).take(rows))
            columns[given] = pd.Categorical(values) if is_categorical else values
        return pd.DataFrame(columns) if columns else None

    def _labels(self, column: Any, table: Table, wanted: Any) -> tuple[Classes, NDArray[np.bool_]]:
        """The classes of the `wanted` rows that have one, and which rows those are."""
        if isinstance(column, Column):
            text = ColumnReader(self.title, self._options, None).labels(column, table.locate, self._classes)
            present = text.present() & wanted
            return Classes.of(text if present.all() else text.take(np.flatnonzero(present)), True), present
        values = exact_values(column)
        values = values[present := self._present(values) & wanted]
        held = pd.api.types.infer_dtype(values)
        if held in ("boolean", "integer"):  # a gap may have made them objects
            values = pd.Series(values).infer_objects().to_numpy()
        elif held == "floating" and (np.abs(values.astype(float)) < EXACT).all() and (values % 1 == 0).all():
            values = values.astype(np.int64)  # only the matrix that held them, or a gap, made them floats
        return Classes.of(values, False), present

    def _present(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Which of a typed column's rows have a value."""
        missing = self._options.missing
        return ~pd.isna(values) & ~(np.isin(to_keys(values), missing) if missing else np.False_)

    def describe(self, data: Dataset) -> str:
        """`Dataset.target_note`."""
        assert data.classes is not None
        classes = counted(len(data.classes.texts), "class", "classes")
        note = f"{classes if data.quantity is None else 'a quantity'} in {self.title}"
        if data.strata is not None:
            columns = " and ".join(self.titles["strata", given] for given in self._options.strata)
            note += f"; {counted(int(data.strata.max()) + 1, 'stratum', 'strata')} by {columns}"
        return note

    def quantity(self, classes: Classes) -> NDArray[np.float64] | None:
        """The target's numbers, if it is a measurement that the options allow. None if it holds classes."""
        options = self._options
        looks = "continuous" if options.numeric_target else self._looks_unlike_classes(classes)
        if looks is None or options.many_classes:
            return None
        if looks == "continuous" and options.discovery:
            numbers = [to_number(text, self._file.decimal) for text in classes.texts]
            if None in numbers:
                text = classes.texts[numbers.index(None)]
                raise ValueError(f"the target, {self.title}, has {quote(text)}, which is no number")
            return np.array(numbers, np.float64)[classes.codes]
        raise ValueError(
            f"the target, {self.title}, looks {looks} ({len(classes.texts):,} values in "
            f"{len(classes.codes):,} rows, such as {quote(classes.texts[classes.codes[0]])}); choose another "
            "--target, or give --many-classes if they are classes"
        )

    def _looks_unlike_classes(self, classes: Classes) -> str | None:
        distinct, n_rows = classes.texts, len(classes.codes)
        if len(distinct) <= MOST_PLAIN_CLASSES:
            return None
        numbers = [to_number(text, self._file.decimal) for text in distinct[:: len(distinct) // 1000 + 1]]
        # Words and whole numbers are often classes, so they need far fewer rows to a value to be suspect.
        if None in numbers:
            looks, most = "like an identifier", min(max(20, n_rows // 2), max(1000, n_rows // 5))
        elif any(number % 1 for number in numbers if number):
            looks, most = "continuous", min(20, n_rows // 2)
        else:
            looks, most = "continuous", min(max(20, n_rows // 2), max(100, n_rows // 5))
        return looks if len(distinct) > most else None
