"""Copying host arrays to the device, and keeping binned blocks there or else in pinned host memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import cupy
import cupyx
import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Store
from gpuami.devices.blocks import Block, DenseBlock
from gpuami.devices.memory import Budget, NotEnoughMemoryError, available_memory, format_size, pieces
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


BEST_BATCH = 1 << 27  # cells; a batch this large hides the cost of its launches
USABLE_SHARE = 0.9  # the rest of the free memory is for compiled code and the pool's fragments
LARGEST_STREAMED_BLOCK = 1 << 30
BLOCKS_IN_FLIGHT = 2  # one in use, and the one before, which the caller still holds
RESIDENT, STREAMED = "the binned table", "streaming it"


def device_budget(memory_limit: int | None) -> Budget:
    """The current device's free memory, with what CuPy's pool holds unused, or a lower limit."""
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.Device().mem_info[0] + pool.free_bytes()
    if pool.get_limit():
        free = min(free, pool.get_limit() - pool.used_bytes())
    usable = int(free * USABLE_SHARE)
    if memory_limit is not None and memory_limit <= usable:
        return Budget(memory_limit, "memory_limit", BEST_BATCH)
    return Budget(usable, "the GPU's free memory", BEST_BATCH)


def arrays_of(block: Block) -> dict[str, Array]:
    """The fields of a block that kernels read."""
    sparse = "indptr", "bins", "bin_position", "first_bin", "zero_bin"
    return {name: getattr(block, name) for name in (("codes",) if isinstance(block, DenseBlock) else sparse)}


def moved(block: Block, move: Callable[[Array], Array]) -> Block:
    return replace(block, **{name: move(array) for name, array in arrays_of(block).items()})


def pin(array: Array) -> NDArray[Any]:
    """A copy in pinned memory. CuPy's pool would round it up to a power of two, and never free it."""
    memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(max(array.nbytes, 1)), 0)
    pinned: NDArray[Any] = np.ndarray(array.shape, array.dtype, memory)
    if isinstance(array, np.ndarray):
        pinned[...] = array
    else:
        array.get(out=pinned)
    return pinned


class StreamingStore(Store):
    """Decides for each block of one binned table where it stays.

    Attributes:
        room: The most bytes of blocks that may stay on the device.
        resident: The bytes that do.
    """

    room, resident = 0, 0

    def make_room(self, budget: Budget, n_bytes: int, column_bytes: int) -> int:
        for purpose in RESIDENT, STREAMED:
            budget.reserved.pop(purpose, None)
        self.room, self.resident = budget.free * 2 // 3, 0
        if n_bytes <= self.room:
            budget.reserve(RESIDENT, n_bytes)
            return n_bytes
        block_bytes = max(min(budget.free // (4 * BLOCKS_IN_FLIGHT), LARGEST_STREAMED_BLOCK), column_bytes)
        budget.reserve(STREAMED, BLOCKS_IN_FLIGHT * block_bytes)
        self.room = budget.free // 3
        if (spilled := n_bytes - self.room) > (available := available_memory()):
            raise NotEnoughMemoryError(
                f"this job needs at least {format_size(spilled)} of host memory for the codes that the GPU "
                f"cannot hold, but the free memory is {format_size(available)}"
            )
        return block_bytes

    def keep(self, budget: Budget, block: Block) -> Block:
        n_bytes = sum(array.nbytes for array in arrays_of(block).values())
        if self.resident + n_bytes > self.room:
            reserve_at_least(budget, STREAMED, BLOCKS_IN_FLIGHT * n_bytes)
            return moved(block, pin)
        self.resident += n_bytes
        reserve_at_least(budget, RESIDENT, self.resident)
        return moved(block, lambda array: send([array])[0] if isinstance(array, np.ndarray) else array)

    def reach(self, blocks: Iterable[Block]) -> Iterator[Block]:
        return (moved(block, cupy.asarray) for block in blocks)


def reserve_at_least(budget: Budget, purpose: str, n_bytes: int) -> None:
    budget.reserve(purpose, max(budget.reserved.get(purpose, 0), n_bytes))
