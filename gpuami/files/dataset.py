"""The result of reading a file."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuami.data.columns import Column, Positions, as_index, read_array
from gpuami.data.inputs import SIGNED, InputTable
from gpuami.data.intake import learn_table
from gpuami.data.labels import Classes
from gpuami.data.schema import Kind, Notation, Schema
from gpuami.data.spelling import spelled
from gpuami.files.table import dense


@dataclass(frozen=True, eq=False, kw_only=True)
class Features(InputTable):
    """The columns of a `FileTable` that are at `places`. All of its `columns` have a kind."""

    places: Positions

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.data), len(self.places)

    def numbers(self, columns: Any = slice(None)) -> Any:
        """Their part of the file's matrix. A run of columns is a view, so a memory map stays on disk."""
        return self.data.matrix[:, as_index(self.places[columns])]

    def is_matrix(self) -> bool:
        return not self.data.columns and InputTable(self.data.matrix).is_matrix()

    def matrix(self, columns: Positions | None = None) -> Any:
        chosen = slice(None) if columns is None else columns
        return None if self.data.columns else InputTable(self.numbers(chosen)).matrix()

    def stacks(self, columns: Positions, positions: Positions) -> list[Column]:
        typed = list(map(self.data.columns.get, self.places[columns].tolist()))
        stacks = [c.stacked(at) for c, at in zip(typed, positions.tolist(), strict=True) if c is not None]
        if others := [i for i, column in enumerate(typed) if column is None]:
            stacks += read_array(positions[others], dense(self.numbers(columns[others])).T)
        return stacks

    def names_of(self, kind: Kind) -> list[str]:
        found = [j for j, column in self.data.columns.items() if column.kind == kind]
        return list(compress(self.header or (), np.isin(self.places, found)))

    def to_pandas(self) -> pd.DataFrame:
        typed = {j: to_pandas(column) for j, column in self.data.columns.items()}
        others = np.flatnonzero(~np.isin(self.places, list(typed)))
        numbers = pd.DataFrame(dense(self.numbers(others)), columns=self.places[others], copy=False)
        frame = pd.concat([numbers, pd.DataFrame(typed)], axis=1)[self.places].set_axis(self.header, axis=1)
        frame.attrs = {SIGNED: self.signed} if self.signed else {}
        return frame


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows of a file, with n rows and d feature columns.

    Attributes:
        features: What gpuami's own functions take as `X`: a NumPy array if all are numbers (perhaps a view
            or a memory map, and masked where a genotype call failed), a CSR matrix, or else `Features`.
        names: The d names, which an array cannot carry. Without a header they are `column 1` and so on,
            by position in the file. None only for a model whose columns have none.
        categorical: Shape (d,). True for text and truth values too, so it is the whole mask.
        classes: The distinct labels and each row's among them, if labels were read.
        target: The label column's name. Keep it with the model, for `read_for_model`.
        ids, groups: Shape (n,), or None. Nothing is rounded: text, decimals and whole numbers with gaps
            are objects, with None for a gap.
        times: Each row's date, number or period, as categories in the order of time; or None.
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
    times: Any = None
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
        """`features` for other libraries: one matrix, or else a DataFrame."""
        if not isinstance(features := self.features, Features):
            return features
        return features.to_pandas() if features.data.columns else features.numbers()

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


def to_pandas(column: Column) -> Any:
    if column.kind == Kind.TEXT:
        codes, categories = pd.factorize(np.array(list(map(spelled, column.words)), object), sort=True)
        cells = np.append(codes, -1)[column.cells]
        return pd.Categorical.from_codes(cells, categories).remove_unused_categories()
    if column.missing is None or not column.missing.any():
        return column.cells
    values = pd.array(column.cells)
    values[column.missing] = None
    return values
