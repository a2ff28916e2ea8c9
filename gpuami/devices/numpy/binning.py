"""From values to the codes of their bins."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device, Matrix
from gpuami.devices.memory import pieces
from gpuami.devices.numpy.arrays import LANES, as_slice, by_lanes
from gpuami.rules.common import Array, BinEdges
from gpuami.rules.routing import code_of


def sample(device: Device, matrix: Matrix, rows: NDArray[np.int32], columns: NDArray[np.int32]) -> Array:
    at = as_slice(columns)
    part = matrix[rows, at] if isinstance(at, slice) else matrix[rows[:, None], at]
    return part.T.astype(np.result_type(matrix.dtype, np.float32), order="C")


def bin_matrix(
    device: Device, matrix: Matrix, columns: NDArray[np.int32], bins: BinEdges, dtype: Any
) -> tuple[Array, NDArray[np.bool_], NDArray[np.bool_]]:
    codes = np.empty((len(matrix), len(columns)), dtype)
    inexact, absent = np.zeros((2, len(columns)), bool)

    def bin_tile(tile: tuple[slice, slice]) -> None:
        rows, positions = tile
        values = matrix[rows, as_slice(columns[positions])].astype(np.float64)
        codes[tile], exact = code_of(bins, columns[positions], values)
        inexact[positions][~exact.all(axis=0)] = True
        absent[positions][np.isnan(values).any(axis=0)] = True

    height = min(LANES, device.budget.cells(device.threads)) // min(len(columns), 256)
    device.map(bin_tile, [(r, c) for c in pieces(len(columns), 256) for r in pieces(len(matrix), height)])
    return codes, inexact, absent


def bin_values(device: Device, values: Array, columns: Array, bins: BinEdges) -> Array:
    return by_lanes(device, lambda part: code_of(bins, columns[part], values[part])[0], len(values), np.int32)


def bin_entries(
    device: Device,
    values: NDArray[Any],
    positions: NDArray[Any],
    bins: BinEdges,
    first_bin: NDArray[np.int32],
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    entry_bins, inexact = np.empty(len(values), np.int32), np.zeros(len(bins.size), bool)

    def bin_part(part: slice) -> None:
        codes, exact = code_of(bins, positions[part], values[part].astype(np.float64))
        entry_bins[part] = codes + first_bin[positions[part]]
        inexact[positions[part][~exact]] = True

    device.map(bin_part, pieces(len(values), min(LANES, 2 * device.budget.cells(device.threads))))
    return entry_bins, inexact
