"""What columns are scored against: classes or a quantity, perhaps within strata."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.bin_edges import BinRule, edges_of
from gpuami.data.columns import factorize_sorted, is_instance
from gpuami.data.foreign import on_host
from gpuami.data.frames import as_frame, header_of, is_pandas
from gpuami.data.labels import MOST_PLAIN_CLASSES, encode_labels, encode_target, warn_if_misaligned
from gpuami.data.weights import Weighting, weighting_of
from gpuami.devices import open_numpy
from gpuami.devices.base import is_sparse


class Weighted(NamedTuple):
    """A `y` with the arguments that say how its rows count. Whatever takes a `y` takes this."""

    y: Any
    sample_weight: Any
    frequency: Any


def with_weights(X: Any, y: Any, sample_weight: Any, frequency: Any) -> Any:
    if sample_weight is None and frequency is None:
        return y
    warn_if_misaligned(X, y=y, sample_weight=sample_weight, frequency=frequency)
    return Weighted(y, sample_weight, frequency)


class Target(NamedTuple):
    """The target as codes from 0.

    Attributes:
        classes: The label of each code. Of a quantity, the highest value in each bin.
        codes: Shape (n,).
        is_numeric: Whether the codes are the ascending bins of a quantity.
        weighting: None if every row counts once, and all alike.
        numbers: Each row's value, if the target is a quantity or its classes may have an order.
    """

    classes: NDArray[Any]
    codes: NDArray[np.int32]
    is_numeric: bool
    weighting: Weighting | None = None
    numbers: NDArray[np.float64] | None = None

    @property
    def listed(self) -> Any:
        """As in `Weighting`."""
        return self.weighting.listed if self.weighting else np.arange(len(self.codes), dtype=np.int32)

    @classmethod
    def of(cls, y: Any, n_rows: int) -> "Target":
        """Floats are a quantity unless they are a few whole numbers. It is binned as a column would be."""
        if isinstance(y, Target):
            return y
        weighting = None
        if isinstance(y, Weighted):
            y, weighting = y.y, weighting_of(n_rows, y.sample_weight, y.frequency)
        values, codes = (np.empty(0), ()) if y is None else encode_labels(y)
        most = rule_for_target(None, n_rows, weighting).whole_numbers
        is_real = len(codes) == n_rows and values.dtype.kind == "f"
        if not is_real or (len(values) <= most and (values == np.floor(values)).all()):
            return cls.of_classes(*encode_target(y, n_rows), weighting, ordered_categories(y))
        return cls.of_quantity(values[codes], None, weighting)

    @classmethod
    def of_classes(
        cls, classes: NDArray[Any], codes: NDArray[np.int32], weighting: Weighting | None, order: Any = None
    ) -> "Target":
        """They have an order if they are many whole numbers, such as ages, or if `order` lists them."""
        numbers = None
        if order is not None:
            place = {label: i for i, label in enumerate(order)}
            ascending = np.argsort([place[label] for label in classes])
            classes, codes = classes[ascending], ascending.argsort().astype(np.int32)[codes]
            numbers = codes.astype(np.float64) if len(classes) > 2 else None
        elif classes.dtype.kind in "iuf" and len(classes) > MOST_PLAIN_CLASSES:
            numbers = classes.astype(np.float64)[codes]
        return cls(classes, codes, False, weighting, numbers)

    @classmethod
    def of_quantity(
        cls, y: NDArray[Any], max_bins: int | None = None, weighting: Weighting | None = None
    ) -> "Target":
        """From floats, shape (n,)."""
        values, codes = factorize_sorted(y)
        if not np.isfinite(values).all():
            raise ValueError(f"y is infinite in row {np.isinf(values)[codes].argmax()}.")
        rule = rule_for_target(max_bins, len(y), weighting)
        sample = y[np.asarray(weighting.listed)] if weighting else y.copy()
        found = edges_of(open_numpy(1, None), sample[None], np.zeros(1, np.int32), rule)
        bins = np.searchsorted(np.concatenate([edges.values for edges in found]), values)
        is_last = np.append(bins[1:] != bins[:-1], True)
        bin_of = (is_last.cumsum() - is_last).astype(np.int32)
        return cls(values[is_last], bin_of[codes], True, weighting, y.astype(np.float64))


def rule_for_target(max_bins: int | None, n_rows: int, weighting: Weighting | None) -> BinRule:
    n_rows = weighting.n_rows if weighting else n_rows
    return BinRule.of(max_bins, np.zeros(1, bool), n_rows, whole_tables=True)


def ordered_categories(y: Any) -> list[Any] | None:
    """The labels from the lowest up, if `y` is an ordered categorical or a Polars Enum."""
    y = y if (frame := as_frame(y)) is None else columns_of(frame)[0]
    if getattr(getattr(y, "type", None), "ordered", False):  # of Arrow
        y = y.to_pandas()
    kind: Any = getattr(y, "dtype", None)
    is_ordered = getattr(kind, "ordered", False) or is_instance(kind, "polars", "Enum")
    return list(kind.categories.to_numpy()) if is_ordered else None


def columns_of(frame: Any) -> list[Any]:
    return [frame.iloc[:, j] if is_pandas(frame) else frame[name] for j, name in enumerate(header_of(frame))]


def encode_groups(groups: Any, n_rows: int, name: str) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """`encode_labels` for the groups or strata of `n_rows` rows."""
    labels, codes = encode_labels(groups, name=name)
    if len(codes) != n_rows:
        raise ValueError(f"{name} has {len(codes)} values, but X has {n_rows} rows")
    return labels, codes


def strata_columns(strata: Any, n_rows: int) -> list[Any]:
    """The columns of a frame, of a 2-D array or of a list of columns; or the one column that is given."""
    if (frame := as_frame(strata := on_host(strata))) is not None:
        return columns_of(frame)
    if isinstance(strata, list | tuple) and len(strata) and np.ndim(strata[0]) == 1:
        return list(strata) if len(strata[0]) == n_rows else list(map(list, zip(*strata, strict=True)))
    return list(strata.T) if getattr(strata, "ndim", 1) == 2 and not is_sparse(strata) else [strata]


def cross(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.int32]:
    """A code from 0 for each combination of two codes that occurs."""
    return factorize_sorted(first.astype(np.int64) * (int(second.max()) + 1) + second)[1]


def encode_strata(strata: Any, target: Target) -> NDArray[np.int32]:
    """Each row's stratum, numbered from 0. Several columns are crossed, and with none all rows are in one."""
    codes = np.zeros(n_rows := len(target.codes), np.int32)
    if strata is None:
        return codes
    for column in strata_columns(strata, n_rows):
        codes = cross(codes, encode_groups(column, n_rows, "strata")[1])
    if len(target.classes) > 1 and cross(codes, target.codes).max() == codes.max():
        raise ValueError(
            f"The target is constant within each of the {codes.max() + 1:,} strata, so nothing can be "
            "compared. Strata are groups such as batches; cut a measurement into a few ranges first."
        )
    return codes
