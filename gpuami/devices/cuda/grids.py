"""Two ways to lay threads over work. Grids have one axis, since the others stop at 65,535 blocks."""

from typing import Any

from cupyx import jit
from numpy import uint32

from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.idioms import bits
from gpuami.rules.common import Array
from gpuami.rules.lanes import int64
from gpuami.rules.routing import first_at_least

THREADS = 256


def over_items(kernel: Kernel, n_items: int, *arguments: Any, threads: int = THREADS) -> None:
    """Launches a thread for each item. The last block may have threads to spare."""
    kernel.launch(-(-n_items // threads), (threads,), *arguments)


def item() -> int:
    return int64(jit.blockIdx.x) * jit.blockDim.x + jit.threadIdx.x


def over_tiles(kernel: Kernel, shape: tuple[int, int], *arguments: Any, widest: int = THREADS) -> None:
    """Launches a thread for each (row, column). Blocks are tiles, which may overhang both edges."""
    width = min(1 << bits(shape[1]), widest)
    height = THREADS // width
    kernel.launch(-(-shape[0] // height) * -(-shape[1] // width), (width, height), *arguments)


def tile_place(n_columns: int) -> tuple[int, int]:
    """This thread's row and column under `over_tiles`."""
    across = quotient(n_columns + jit.blockDim.x - 1, jit.blockDim.x)
    down = quotient(jit.blockIdx.x, across)
    return (
        down * jit.blockDim.y + jit.threadIdx.y,
        (jit.blockIdx.x - down * across) * jit.blockDim.x + jit.threadIdx.x,
    )


def quotient(dividend: int, divisor: int) -> int:
    """For numbers from 0 to 2**32. A GPU takes several times as long to divide wider ones."""
    return int64(uint32(dividend) // uint32(divisor))


def owner(first: Array, position: int) -> int:
    """The i for which `first[i] <= position < first[i + 1]`."""
    return first_at_least(first, 1, len(first) - 1, position + 1) - 1
