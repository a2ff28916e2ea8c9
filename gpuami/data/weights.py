"""How much each row matters, and how many identical rows it stands for."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.labels import is_whole, read_column
from gpuami.data.schema import Kind
from gpuami.rules.common import Weights

MOST_ROWS = 2**31 - 1  # counts are int32
TOTAL_WEIGHT = 2**30  # real weights become whole numbers that add up to about this
MOST_WEIGHTED_ROWS = TOTAL_WEIGHT // 4
MOST_LISTED = 1 << 18  # repeated rows beyond the table's own


@dataclass(frozen=True, eq=False)
class Weighting:
    """Each row's weight as a whole number, and its frequency. Both are 0 if the row is left out."""

    weight: NDArray[np.int64]
    frequency: NDArray[np.int64]

    @cached_property
    def total(self) -> int:
        return int(self.weight @ self.frequency)

    @cached_property
    def n_rows(self) -> int:
        return int(self.frequency.sum())

    @property
    def is_even(self) -> bool:
        """Whether all the rows have the same weight."""
        return self.total == self.n_rows

    @property
    def has_repeats(self) -> bool:
        return bool(self.frequency.max() > 1)

    @cached_property
    def rows(self) -> NDArray[np.int32]:
        """The rows that are not left out."""
        return np.flatnonzero(self.frequency).astype(np.int32)

    @property
    def listed(self) -> Any:
        """The rows from which to find bin edges: each as often as its frequency."""
        return RepeatedRows(self.frequency) if self.has_repeats else self.rows

    def arrays(self, weight_shift: int) -> Weights:
        count = self.weight * self.frequency
        return Weights(
            count << weight_shift | self.frequency if weight_shift else count,
            self.frequency,
            count * self.weight,
        )


@dataclass(frozen=True, eq=False)
class RepeatedRows:
    """Stands for the row numbers, each repeated by its frequency, without listing them."""

    frequency: NDArray[np.int64]

    def __len__(self) -> int:
        return int(self.frequency.sum())

    def __getitem__(self, positions: NDArray[Any]) -> NDArray[np.int32]:
        return self.frequency.cumsum().searchsorted(positions, side="right").astype(np.int32)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[np.int32]:
        """If they are very many, the repeats are thinned evenly. Every row is still there."""
        thinning = -(-len(self) // (MOST_LISTED + len(self.frequency)))
        return np.arange(len(self.frequency), dtype=np.int32).repeat(-(-self.frequency // thinning))


@dataclass(frozen=True)
class EveryRow:
    """Stands for all the row numbers, where the labels are on a GPU and the host need not list them."""

    n_rows: int

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, positions: NDArray[Any]) -> NDArray[np.int32]:
        return positions.astype(np.int32)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[np.int32]:
        return np.arange(self.n_rows, dtype=np.int32)


def weigh_rows(
    labels: NDArray[np.int32],
    classes: NDArray[Any],
    sample_weight: Any,
    frequency: Any,
    class_weight: Any = None,
) -> tuple[NDArray[np.int32], Weighting | None, NDArray[np.float64]]:
    """The rows with any weight, their `Weighting` (None if equal and unrepeated), and the class weights."""
    n, of_class = len(labels), np.ones(len(classes))
    if n > MOST_ROWS:
        raise ValueError(f"X has {n:,} rows, and at most {MOST_ROWS:,} are supported.")
    if sample_weight is None and frequency is None and class_weight is None:
        every_row: Any = np.arange(n, dtype=np.int32) if isinstance(labels, np.ndarray) else EveryRow(n)
        return every_row, None, of_class
    weight, repeats = read_amounts(sample_weight, "sample_weight", n), read_amounts(frequency, "frequency", n)
    if not (whole := is_whole(repeats)).all():
        row = whole.argmin()
        raise ValueError(
            f"frequency must be whole numbers, meaning identical rows; row {row} has "
            f"{repeats[row]}. Fractions belong in sample_weight."
        )
    with np.errstate(over="ignore"):
        if (total := repeats.sum()) > MOST_ROWS:
            raise ValueError(
                f"frequency adds up to {total:,.0f} rows, and at most {MOST_ROWS:,} are supported."
            )
    weight = weight / weight.max() * (repeats > 0)
    if weight.any():
        of_class = class_weights(class_weight, classes, np.bincount(labels, weight * repeats, len(classes)))
        weight = weight * (of_class / of_class.max())[labels]
    if not len(rows := np.flatnonzero(weight).astype(np.int32)):
        raise ValueError("Every row has a sample_weight or a frequency of zero; at least one row must count.")
    copies = np.where(weight > 0, repeats, 0).astype(np.int64)
    weighting = Weighting(whole_weights(weight, copies), copies)
    return rows, weighting if weighting.total > len(rows) else None, of_class


def weighting_of(n_rows: int, sample_weight: Any, frequency: Any) -> Weighting | None:
    """None only if all the rows have the same weight and a frequency of 1."""
    rows, weighting, _ = weigh_rows(np.zeros(n_rows, np.int32), np.zeros(1), sample_weight, frequency)
    if weighting is None and len(rows) < n_rows:
        counts = np.bincount(rows, minlength=n_rows)
        return Weighting(counts, counts)
    return weighting


def whole_weights(weight: NDArray[np.float64], frequency: NDArray[np.int64]) -> NDArray[np.int64]:
    """Equal weights become 1. Others are scaled to `TOTAL_WEIGHT` and rounded, to at least 1."""
    counts, n_rows = weight > 0, int(frequency.sum())
    if np.ptp(weight[counts]) <= 1e-12 * weight.max():
        return counts.astype(np.int64)
    if n_rows > MOST_WEIGHTED_ROWS:
        raise ValueError(
            f"Unequal weights are supported for {MOST_WEIGHTED_ROWS:,} rows, and there are {n_rows:,}."
        )
    # Simple ratios can end in exactly a half, where the weights' scale would decide how they are rounded.
    return np.maximum(weight * (TOTAL_WEIGHT / (weight * frequency).sum()) + 0.4999, counts).astype(np.int64)


def read_amounts(amounts: Any, name: str, n_rows: int) -> NDArray[np.float64]:
    """A finite number from 0 up for each row; ones if `amounts` is None."""
    if amounts is None:
        return np.ones(n_rows)
    column = read_column(np.full(n_rows, amounts) if isinstance(amounts, Real) else amounts, name)
    if len(column) != n_rows:
        raise ValueError(f"{name} has {len(column)} values, but X has {n_rows} rows.")
    if column.kind in (Kind.TEXT, Kind.DATE):
        raise ValueError(f"{name} must hold numbers, not {column.kind.name.lower()} values.")
    numbers = np.asarray(column.numbers(), np.float64)
    for valid, rule in (
        (np.isfinite(numbers), "must be finite, and not NaN"),
        (numbers >= 0, "must not be negative"),
    ):
        if not valid.all():
            raise ValueError(f"{name} {rule}; row {valid.argmin()} has {numbers[valid.argmin()]}.")
    if not numbers.any():
        raise ValueError(f"{name} is zero for every row; at least one weight must be above zero.")
    return numbers


def class_weights(class_weight: Any, classes: NDArray[Any], counts: NDArray[Any]) -> NDArray[np.float64]:
    """A weight for each class, from None, "balanced" or a dict (in which absent classes weigh 1).

    `counts` is the weight of each class's rows. Balancing leaves out the classes that have none.
    """
    weights = np.ones(len(classes))
    if class_weight is None:
        return weights
    if isinstance(class_weight, str) and class_weight == "balanced":
        counts = np.asarray(counts, np.float64)
        return np.divide(counts.sum() / np.count_nonzero(counts), counts, out=weights, where=counts > 0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    positions = {label: position for position, label in enumerate(classes)}
    for label, weight in class_weight.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
            raise ValueError(
                f"class_weight for {label!r} must be a finite number, not negative; got {weight!r}."
            )
        if label in positions:
            weights[positions[label]] = weight
    # A fold of a cross-validation may lack a class, so a spare key is a mistake only if a class has no key.
    unknown = [label for label in class_weight if label not in positions]
    if unknown and len(class_weight) - len(unknown) < len(classes):
        raise ValueError(
            f"class_weight has the key {unknown[0]!r}, "
            f"which is not one of the classes {reprlib.repr(classes.tolist())}."
        )
    if not weights[np.asarray(counts) > 0].any():
        raise ValueError("class_weight is zero for every class; at least one weight must be above zero.")
    return weights
