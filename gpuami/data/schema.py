"""What a model knows about its input columns."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

PERCENT = "%"  # 5% is held as 0.05
UNIT_SIGNS = "$€£¥₹%"  # the signs that a number may carry in a file
DURATION = "duration"  # held in seconds, as are times of day
# The fields of `Schema` that say how new rows are read. Training sets them all, and format 1 none.
RULES = "matches_meanings", "matches_precision", "matches_any_names", "checks_units", "masks_failed_calls"


class Kind(IntEnum):
    """How a column's values become the numbers that trees test. Missing is always NaN."""

    NUMBER = 0  # as it is
    DATE = 1  # seconds since 1970-01-01 00:00 UTC
    TEXT = 2  # position in the column's vocabulary; -1 for text that is not in it
    BOOLEAN = 3  # 0 or 1


@dataclass(frozen=True)
class Notation:
    """How a training file wrote its values. It settles what a later file leaves ambiguous.

    Attributes:
        decimal: The decimal mark, if the file showed one.
        date_orders: "dmy", "mdy" or "ymd", for each column with dates such as 01/02/03.
        first_years: For each column with two-digit years, the first of the hundred years that they were
            said to lie in; None if their century was assumed.
        largest_shares: For each column of percentages, its largest absolute value, as a fraction.
        markers: The words and numbers that were said to mean no value, such as `-999`.
        allele_frequencies: For each tested variant, that of its counted allele.
        layer: The layer of an AnnData file, if one was chosen.
    """

    decimal: str | None = None
    date_orders: dict[int, str] = field(default_factory=dict)
    first_years: dict[int, int | None] = field(default_factory=dict)
    largest_shares: dict[int, float] = field(default_factory=dict)
    markers: list[str] = field(default_factory=list)
    allele_frequencies: dict[int, float] = field(default_factory=dict)
    layer: str | None = None


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns of a training table. Every dict is keyed by a column's position.

    Attributes:
        kinds: A `Kind` for each column, shape (d,).
        categorical: Whether each column is unordered, shape (d,). Text always is.
        names: The columns' names as text, or None if the table had none.
        vocabularies: For each text column, its distinct values in code point order. A model keeps only
            those that it needs.
        units: For each column of numbers that has one: `PERCENT`, `DURATION` or a currency sign.
        alleles: For a genotype file, each column's counted and other allele, as `str` objects, shape (d, 2).
        text_names: False for a frame with names that are not text, such as 2024 or ("pay", "mean").
            If those were 0 to d - 1 in order, which is pandas' default, `names` is None.
        float_bits: 16 or 32 for each column of floats that narrow, else 64, shape (d,). None if all are 64.
        years: For each column of dates, its first and last year.
        notation: How the training file wrote its values.
        matches_meanings: Whether text finds a category that is spelled otherwise, as "7" does "007".
        matches_precision: Whether floats are compared at `float_bits`, or else as they come.
        matches_any_names: Whether a new frame's names count even if they are not text.
        checks_units: Whether `units` are known, so that a number is refused for a date or another unit.
        masks_failed_calls: Whether a failed genotype call is missing, or else -1.
        reads_nulls: Whether `NULL` or the like is missing among words, unless it is a category.
    """

    kinds: NDArray[np.uint8]
    categorical: NDArray[np.bool_]
    names: list[str] | None = None
    vocabularies: dict[int, list[str]] = field(default_factory=dict)
    units: dict[int, str] = field(default_factory=dict)
    alleles: NDArray[np.object_] | None = None
    text_names: bool = True
    float_bits: NDArray[np.uint8] | None = None
    years: dict[int, tuple[int, int]] = field(default_factory=dict)
    notation: Notation = field(default_factory=Notation)
    matches_meanings: bool = True
    matches_precision: bool = True
    matches_any_names: bool = True
    checks_units: bool = True
    masks_failed_calls: bool = True
    reads_nulls: bool = True

    @property
    def n_columns(self) -> int:
        return len(self.kinds)

    @property
    def bits(self) -> NDArray[np.uint8]:
        """`float_bits`, never None."""
        return np.broadcast_to(np.uint8(64), self.n_columns) if self.float_bits is None else self.float_bits

    def columns_in(self, *units: str) -> list[int]:
        return [column for column, unit in self.units.items() if unit in units]

    @property
    def is_ordered(self) -> NDArray[np.bool_]:
        """Whether each column has higher and lower values. True is above False."""
        return ~self.categorical | (self.kinds == Kind.BOOLEAN)

    def only(self, columns: NDArray[Any]) -> "Schema":
        """With nothing on what the other columns held but their kinds. The dicts are new."""
        kept = set(columns.tolist())

        def facts(part: Any) -> dict[str, Any]:
            return {name: {j: own[j] for j in own if j in kept} for name, own in _by_column(part).items()}

        words = {j: own if j in kept else [] for j, own in self.vocabularies.items()}
        changes: Any = facts(self) | {"vocabularies": words}
        return replace(self, **changes, notation=replace(self.notation, **facts(self.notation)))

    def name(self, column: int) -> str:
        """The column's name; `x0`, `x1` and so on if the table had none."""
        return f"x{column}" if self.names is None else self.names[column]


def _by_column(part: Schema | Notation) -> dict[str, dict[int, Any]]:
    """The fields that are keyed by a column's position."""
    return {name: value for name, value in vars(part).items() if isinstance(value, dict)}


def join_schemas(schemas: list[Schema]) -> Schema:
    """The schema of one table's parts, side by side."""
    starts = list(accumulate((schema.n_columns for schema in schemas), initial=0))

    def joined(parts: list[Any], **others: Any) -> Any:
        for name in _by_column(parts[0]):
            pairs = zip(starts, parts, strict=False)
            others[name] = {start + j: own for start, part in pairs for j, own in getattr(part, name).items()}
        return replace(parts[0], **others)

    bits = np.concatenate([schema.bits for schema in schemas])
    return joined(
        schemas,
        kinds=np.concatenate([schema.kinds for schema in schemas]),
        categorical=np.concatenate([schema.categorical for schema in schemas]),
        names=schemas[0].names and [name for schema in schemas for name in schema.names or ()],
        float_bits=bits if (bits < 64).any() else None,
        notation=joined([schema.notation for schema in schemas]),
    )
