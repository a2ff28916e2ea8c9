"""Reading a matrix, and running a rule on many lanes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device, Matrix, is_sparse, stored
from gpuami.devices.memory import pieces
from gpuami.rules.routing import stored_value

LANES, FEW_LANES = 1 << 15, 1 << 12  # a few take less time than finding the free memory


def as_slice(positions: NDArray[Any]) -> slice | NDArray[Any]:
    """Ascending positions as a slice if they have no gaps, since that indexes without a copy."""
    return (
        slice(positions[0], positions[-1] + 1)
        if positions[-1] - positions[0] == len(positions) - 1
        else positions
    )


def read(matrix: Matrix, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[np.float64]:
    if is_sparse(matrix):
        return stored_value(stored(matrix), rows, columns)
    return matrix[rows, columns].astype(np.float64)


def by_lanes(device: Device, rule: Callable[[slice], NDArray[Any]], length: int, dtype: Any) -> NDArray[Any]:
    """A rule's result for every lane, computed a cache-sized slice at a time."""
    out, most = np.empty(length, dtype), LANES if length < FEW_LANES else device.budget.cells(device.threads)
    device.map(lambda part: out.__setitem__(part, rule(part)), pieces(length, min(most, LANES)))
    return out


def count_indices(indices: NDArray[Any], length: int) -> NDArray[np.int64]:
    counts = np.zeros(length, np.int64)
    for part in pieces(len(indices), max(length, 1 << 14)):
        counts += np.bincount(indices[part], minlength=length)
    return counts
