"""Copying host arrays to the device. Only a copy from pinned memory lets the host run on."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import cupy
import cupyx
import numpy as np
from numpy.typing import NDArray

from gpuami.devices.memory import pieces
from gpuami.rules.common import Array

ALIGNMENT = 16
PIECE_BYTES = 4 << 20


def send(arrays: Sequence[NDArray[Any]]) -> list[Array]:
    """Small arrays travel together in one copy, and then share one allocation."""
    small = [array for array in arrays if array.nbytes <= PIECE_BYTES]
    packed = iter(send_packed(small) if small else ())
    return [next(packed) if array.nbytes <= PIECE_BYTES else upload(array) for array in arrays]


def send_packed(arrays: Sequence[NDArray[Any]]) -> list[Array]:
    starts = [0, *accumulate(-(-array.nbytes // ALIGNMENT) * ALIGNMENT for array in arrays)]
    stage = cupyx.empty_pinned(max(starts[-1], ALIGNMENT), np.uint8)
    for start, array in zip(starts, arrays, strict=False):
        np.ndarray(array.shape, array.dtype, stage, start)[...] = array
    memory = cupy.asarray(stage).data  # CuPy keeps `stage` alive until the copy is done
    return [
        cupy.ndarray(array.shape, array.dtype, memory + start)
        for start, array in zip(starts, arrays, strict=False)
    ]


def upload(array: NDArray[Any]) -> Array:
    """A large array, a piece at a time. `cupy.asarray` would pin a second copy of the whole."""
    if array.ndim == 2 and abs(array.strides[0]) < abs(array.strides[1]):
        return upload(array.T).T
    out = cupy.empty(array.shape, array.dtype)
    for part in pieces(len(array), PIECE_BYTES // array[:1].nbytes):
        out[part].set(np.ascontiguousarray(array[part]))
    return out
