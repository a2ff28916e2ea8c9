"""The `cpu` device's part in binning. It shares the kernels of `coding` among threads."""

from functools import reduce
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device, Matrix
from gpuami.devices.blocks import FEW_VALUES
from gpuami.devices.cpu import coding
from gpuami.devices.cpu.matrix import raw_matrix
from gpuami.devices.idioms import read_only
from gpuami.devices.numpy import binning as with_numpy
from gpuami.devices.threads import shares
from gpuami.rules.common import Array, BinEdges

SMALLEST_SHARE = 1 << 17  # cells; fewer are coded sooner than a thread wakes
SMALLEST_ALIKE_SHARE = 1 << 19


def sample(device: Device, matrix: Matrix, rows: NDArray[np.int32], columns: NDArray[np.int32]) -> Array:
    if not isinstance(matrix, np.ndarray):
        return with_numpy.sample(device, matrix, rows, columns)
    out = np.empty((len(columns), len(rows)), np.promote_types(matrix.dtype, np.float32))
    coding.sample(raw_matrix(matrix), rows, columns, out)
    return out


def bin_alike(device: Device, matrix: Matrix, bins: BinEdges) -> tuple[Array, bool] | None:
    """The codes and whether any is missing, if all the columns have the same few edges and no other value."""
    edges = bins.edges
    if len(edges) > FEW_VALUES or (bins.missing != len(edges)).any() or not matrix.flags.c_contiguous:
        return None
    values, codes = read_only(matrix).ravel(), np.empty(matrix.size, np.uint8)
    found = device.map(
        lambda part: coding.bin_alike(values[part], edges, codes[part]),
        shares(device.threads, len(values), SMALLEST_ALIKE_SHARE),
    )
    exact, absent = zip(*found, strict=True)
    return (codes.reshape(matrix.shape), any(absent)) if all(exact) else None


def bin_matrix(
    device: Device, matrix: Matrix, columns: NDArray[np.int32], bins: BinEdges, dtype: Any
) -> tuple[Array, NDArray[np.bool_], NDArray[np.bool_]]:
    raw, n_rows, n_columns = raw_matrix(matrix), len(matrix), len(columns)
    if n_columns == matrix.shape[1] and (alike := bin_alike(device, matrix, bins)):
        return alike[0], np.zeros(n_columns, bool), np.full(n_columns, alike[1])
    codes = np.empty((n_rows, n_columns), dtype)

    def bin_part(part: slice) -> Array:
        flags = np.zeros((2, n_columns), bool)
        span = (
            (part.start, part.stop, 0, n_columns)
            if n_rows >= n_columns
            else (0, n_rows, part.start, part.stop)
        )
        coding.bin_matrix(raw, columns, bins, codes, flags, coding.make_tile(), span)
        return flags

    flags = reduce(
        or_,
        device.map(bin_part, shares(device.threads, max(codes.shape), SMALLEST_SHARE // min(codes.shape))),
    )
    return codes, flags[0], flags[1]


def bin_values(device: Device, values: Array, columns: Array, bins: BinEdges) -> Array:
    codes = np.empty(len(values), np.int32)
    device.map(
        lambda part: coding.bin_values(values[part], columns[part], bins, codes[part]),
        shares(device.threads, len(codes), SMALLEST_SHARE // 2),
    )
    return codes


def bin_entries(
    device: Device,
    values: NDArray[Any],
    positions: NDArray[Any],
    bins: BinEdges,
    first_bin: NDArray[np.int32],
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    entry_bins, inexact = np.empty(len(values), np.int32), np.zeros(len(bins.size), bool)

    def bin_part(part: slice) -> None:
        own = raw_matrix(values[part, None]), read_only(positions[part], np.int32)
        coding.bin_entries(*own, bins, first_bin, entry_bins[part], inexact)

    device.map(bin_part, shares(device.threads, len(values), SMALLEST_SHARE // 2))
    return entry_bins, inexact
