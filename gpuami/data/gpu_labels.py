"""Labels that are on the GPU already. Encoding them on the host would take longer than growing a level."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import is_instance
from gpuami.data.tensors import from_tensor
from gpuami.devices import Hardware
from gpuami.devices.base import Matrix
from gpuami.devices.idioms import bincount
from gpuami.rules.common import Array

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
