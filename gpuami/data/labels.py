"""Labels from any container or file: their classes and codes, and matching them to a model's classes."""

import re
import reprlib
import warnings
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import (
    Column,
    UnreadableValueError,
    factorize_sorted,
    is_instance,
    kind_of,
    read_array,
)
from gpuami.data.foreign import from_tensor, is_anndata, on_host
from gpuami.data.frames import as_frame, header_of, is_pandas, read_series
from gpuami.data.phrases import listed
from gpuami.data.schema import Kind
from gpuami.data.spelling import TRUTHS, UNSEEN, Matcher, spelled
from gpuami.devices import Hardware
from gpuami.devices.base import Matrix
from gpuami.devices.idioms import bincount
from gpuami.rules.common import Array

MOST_PLAIN_CLASSES = 10  # more may be the values of a measurement or an identifier
MOST_LONE_CLASSES = 10_000  # with under two rows to a class
MOST_CLASSES = 100_000
_PLAIN_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,18})(\.[0-9]+)?(e[+-][0-9]+)?")


def read_column(y: Any, name: str) -> Column:
    """One value a row, from any container. `name` is what error messages call it."""
    if isinstance(y, Column):
        return y
    if is_instance(y := on_host(y), "cudf", "Series"):
        y = y.to_arrow()
    elif hasattr(type(y), "toarray"):
        raise ValueError(f"{name} must be dense: sparse input is supported for X alone.")
    elif (frame := as_frame(y)) is not None:
        _require_one_column(frame.shape, name)
        y = frame.iloc[:, 0] if is_pandas(frame) else frame[header_of(frame)[0]]
    try:
        is_series = not isinstance(y, np.ndarray) and hasattr(y, "__len__") and len(y)
        if not is_series or (column := read_series(y)) is None:
            _require_one_column((y := _as_array(y)).shape, name)
            stacks = read_array(np.zeros(1, np.intp), y.reshape(1, len(y))) if len(y) else []
            column = stacks[0].unstacked() if stacks else Column(y.ravel(), kind=Kind.NUMBER)
    except UnreadableValueError as error:
        raise ValueError(
            f"Unknown label type: {name} has {reprlib.repr(error.args[0])} in row {error.args[2]}, "
            "which is no text, number, boolean or date."
        ) from None
    if column.cells.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {column.cells.dtype}.")
    return column


def encode_labels(y: Any, *, name: str = "y") -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The sorted distinct labels, in the type they came in, and each row's position among them."""
    column = read_column(y, name)
    if not len(column):
        return column.cells, np.empty(0, np.int32)
    if not (present := column.present()).all():
        raise ValueError(f"{name} has a missing label (None or NaN) in row {present.argmin()}.")
    if column.kind != Kind.TEXT and column.cells.dtype.kind != "O":
        return factorize_sorted(column.cells)

    column = column.as_text()
    used, codes = factorize_sorted(column.cells)
    words = [column.words[code] for code in used.tolist()]
    try:
        ordered = sorted(set(words))
    except TypeError:
        first = words[codes[0]]
        row = np.array([kind_of(type(word)) != kind_of(type(first)) for word in words])[codes].argmax()
        row = row or np.array([type(word) is not type(first) for word in words])[codes].argmax()
        raise ValueError(
            f"{name} mixes labels that cannot be sorted: "
            f"{first!r} in row 0 and {words[codes[row]]!r} in row {row}."
        ) from None
    rank = {word: position for position, word in enumerate(ordered)}
    classes = np.array(ordered)
    # NumPy rounds huge integers and drops trailing NULs; text that came as objects stays so.
    as_strings = isinstance(y, list | tuple) or (isinstance(y, np.ndarray) and y.dtype.kind in "US")
    as_objects = classes.dtype.kind in "US" and not as_strings
    as_objects |= classes.dtype.kind == "f" and all(isinstance(word, int) for word in ordered)
    if as_objects or (classes.dtype.kind not in "mM" and classes.tolist() != ordered):
        classes = np.array(ordered, object)
    return classes, np.array([rank[word] for word in words], np.int32).take(codes)


def encode_target(y: Any, n_rows: int) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """`encode_labels` for the classes of `n_rows` rows. Measurements are refused."""
    if y is None:
        raise ValueError("This requires y to be passed, but the target y is None.")
    classes, codes = encode_labels(y)
    if len(codes) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows, and y has {len(codes)}."
        )
    real = classes.dtype.kind == "f" or (classes.dtype == object and isinstance(classes[0], Real | Decimal))
    if real and not (whole := is_whole(classes.astype(np.float64))).all():
        row = whole[codes].argmin()
        raise ValueError(
            f"Unknown label type: continuous. y has {classes[codes[row]]} in row {row}, "
            "but classes must be whole numbers, text or booleans."
        )
    return classes, codes


def refuse_too_many_classes(n_classes: int, n_rows: int) -> None:
    """A tree of k classes needs k leaves with k probabilities each, so its size grows with k squared."""
    if n_classes > MOST_CLASSES or n_classes > max(MOST_LONE_CLASSES, n_rows // 2):
        raise ValueError(
            f"The target has {n_classes:,} classes in {n_rows:,} rows; is it an identifier or a measurement? "
            f"A tree takes up to {MOST_CLASSES:,} classes, or {MOST_LONE_CLASSES:,} with under two rows each."
        )


def warn_if_misaligned(X: Any, **columns: Any) -> None:
    """Warns if one of `columns` has the pandas index of `X` in another order. Its keyword is its name."""
    for name, column in columns.items() if _has_index(X := X.obs if is_anndata(X) else X) else ():
        if not _has_index(column) or len(column) != len(X) or column.index.equals(X.index):
            continue
        if column.index.isin(X.index).all() and X.index.isin(column.index).all():
            warnings.warn(
                f"{name} has the same index labels as the other rows, but in another order. Rows are paired "
                "by position: use .loc to align them by index, or .to_numpy() if the order is right.",
                stacklevel=3,
            )


def label_text(label: Any) -> str:
    """A class label as it was given."""
    if isinstance(label, np.datetime64):
        return re.sub(r"( 00:00:00)?(\.0+)?$", "", str(label).replace("T", " "))
    return spelled(label)


class Classes(NamedTuple):
    """A file's distinct labels in sorted order, how it writes each, and each row's position among them."""

    values: NDArray[Any]
    texts: list[str]
    codes: NDArray[np.int32]

    @classmethod
    def of(cls, y: Any, untyped: bool) -> "Classes":
        """`untyped` labels are text, and become numbers or truth values if all are plainly so."""
        values, codes = encode_labels(y)
        texts = list(map(label_text, values))
        if not untyped or (typed := _plain_values(texts)) is None:
            return cls(values, texts, codes)
        order = np.argsort(typed)
        return cls(typed[order], [texts[i] for i in order], np.argsort(order).astype(np.int32)[codes])

    @property
    def spellings(self) -> list[str] | None:
        """For `Model.spellings`."""
        return None if self.texts == list(map(label_text, self.values)) else self.texts


def match_labels(labels: Iterable[Any], classes: Iterable[Any]) -> list[int]:
    """Each label's position in `classes`, or -1.

    Text matches only the same text, since `007` is not `7`. If either side is a number or a truth
    value, its spelling has been lost, so `1` also matches "1.0", "+1" and "TRUE".
    """
    classes = list(classes)
    by_text = {label_text(label): position for position, label in enumerate(classes)}
    known = Matcher(sorted(by_text))

    def find(label: Any) -> int:
        if (found := known.find(text := label_text(label))) == UNSEEN:
            return UNSEEN
        position = by_text[word := known.vocabulary[found]]
        return (
            UNSEEN
            if word != text and isinstance(label, str) and isinstance(classes[position], str)
            else position
        )

    return list(map(find, labels))


def find_class(label: str, classes: Iterable[Any], option: str) -> int:
    """The position of the class that an option names."""
    [position] = match_labels([label], classes)
    if position < 0:
        texts = list(map(label_text, classes))
        raise ValueError(f"{option} {label!r} is not one of the classes ({listed(texts)})")
    return position


def is_whole(values: NDArray[Any]) -> NDArray[np.bool_]:
    finite = np.isfinite(values)
    return finite & (np.rint(values) == values) if values.dtype.kind == "f" else finite


def _plain_values(texts: list[str]) -> NDArray[Any] | None:
    """The labels as truth values or numbers. None if that would lose a spelling, such as `007` or `1.50`."""
    plain: list[Any] = [TRUTHS.get(text.lower()) for text in texts]
    if None in plain:
        if not all(matches := list(map(_PLAIN_NUMBER.fullmatch, texts))):
            return None
        plain = [float(match[0]) if match[2] or match[3] else int(match[0]) for match in matches if match]
        if list(map(repr, plain)) != [text.removeprefix("+") for text in texts]:
            return None
    typed = np.array(plain)
    kinds = "f" if float in map(type, plain) else "bi"  # NumPy makes floats of integers that overflow
    is_exact = typed.dtype.kind in kinds and typed.tolist() == plain
    return typed if is_exact and len(set(plain)) == len(plain) else None


def _has_index(table: Any) -> bool:
    return is_pandas(table) or is_instance(table, "pandas", "Series")


def _as_array(y: Any) -> NDArray[Any]:
    """A list of mixed types becomes objects, since NumPy would convert its labels to one type."""
    if hasattr(y, "__array__"):
        return y if is_instance(y, "numpy.ma", "MaskedArray") else np.asarray(y)
    if isinstance(y, list | tuple) and set(map(type, y)) in ({int}, {float}, {bool}):
        with suppress(OverflowError):
            return np.array(y, type(y[0]))
    return np.array(y, dtype=object)


def _require_one_column(shape: tuple[int, ...], name: str) -> None:
    if not shape or shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} should be a 1d array, with one value a row; got shape {shape} instead.")


WIDEST_RANGE = 1 << 16  # of the labels, each of which gets a counter


def encode_on_gpu(y: Any, matrix: Matrix, hardware: Hardware) -> tuple[NDArray[Any], Array] | None:
    """As `encode_target`, with the codes on the GPU that holds the table and will grow the tree.

    None unless the labels are there too, and are booleans or integers in a narrow range.
    """
    if not (is_instance(matrix, "cupy", "ndarray") and is_instance(y := from_tensor(y), "cupy", "ndarray")):
        return None
    if y.shape != matrix.shape[:1] or y.dtype.kind not in "biu" or y.device != matrix.device:
        return None
    device = hardware.open(matrix.size, matrix)
    if device.index != y.device.id:
        return None
    with device.active():
        low, high = int(y.min()), int(y.max())
        if high - low >= WIDEST_RANGE or max(-low, high) >= 2**31:
            return None
        codes = y.astype(np.int32) - np.int32(low)
        is_used = device.fetch(bincount(codes, high - low + 1)) > 0
        if not is_used.all():
            codes = device.send(is_used.cumsum(dtype=np.int32) - np.int32(1))[0][codes]
    return (np.flatnonzero(is_used) + low).astype(y.dtype), codes
