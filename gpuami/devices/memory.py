"""How much memory a job may take, and how large a batch that allows."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Protocol, Self

import numpy as np
import proclimits
import psutil
from numpy.typing import NDArray

BYTES_PER_ROW = 64  # row numbers, buckets, gathered values, and the tables of x ln x and of expected MI
BYTES_PER_CELL = 160  # the temporaries of scanning one table cell with array operations
SMALLEST_BATCH = 256  # cells
BEST_HOST_BATCH = 1 << 17  # cells; the temporaries of a larger batch fall out of the cache
SMALL_TABLE, PRESUMED_MEMORY = 1 << 20, 1 << 28  # cells, and bytes
ROWS = "the rows"
UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


def available_memory() -> int:
    """The bytes that this process can still take, within its container and its address space."""
    room = [psutil.virtual_memory().available]
    if container := proclimits.get_memory_budget():
        room.append(container.available)
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            room.append(limit - process.memory_info().vms)
    return max(min(room), 0)


def parse_size(size: int | str) -> int:
    """Bytes, from a number or from text such as "512MB" or "1.5 GiB". A kilobyte is 1,024 bytes."""
    found = re.fullmatch(r"\s*(\d+\.?\d*(?:E\+?\d+)?)\s*([KMGT]?)(?:I?B)?\s*", str(size).upper())
    if not found or not 0 < float(found[1]) < 1e100:
        raise ValueError(f"memory_limit must be a number of bytes or a size such as '2GB', not {size!r}")
    return int(float(found[1]) * UNITS[found[2]])


def format_size(n_bytes: int) -> str:
    """A size, rounded up so that it is never less than what is needed."""
    prefix = max((p for p in UNITS if UNITS[p] <= max(n_bytes, 1)), key=UNITS.__getitem__)
    return f"{-(-n_bytes * 10 // UNITS[prefix]) / 10:g} {prefix}B"


class NotEnoughMemoryError(MemoryError, ValueError):
    """A job was refused before it began."""


@dataclass
class Budget:
    """The bytes that a job may take in one memory, above its input.

    Attributes:
        limit: All that it may take.
        source: What set the limit, for messages.
        best_batch: The cells in a batch beyond which the device gains nothing.
        reserved: What is set aside for each purpose. Batches share the rest.
        presumed: Whether `limit` stands in for the free memory, which is measured once half of it is taken.
    """

    limit: int
    source: str
    best_batch: int
    reserved: dict[str, int] = field(default_factory=dict)
    presumed: bool = False

    @classmethod
    def of_host(cls, memory_limit: int | str | None, table: Any = None) -> Self:
        if memory_limit is None:
            # Measuring takes longer than fitting a small table.
            small = math.prod(getattr(table, "shape", [math.inf])) <= SMALL_TABLE
            limit = PRESUMED_MEMORY if small else available_memory()
            return cls(limit, "the free memory", BEST_HOST_BATCH, presumed=small)
        return cls(parse_size(memory_limit), "memory_limit", BEST_HOST_BATCH)

    @property
    def free(self) -> int:
        return self.limit - sum(self.reserved.values())

    def reserve(self, purpose: str, n_bytes: int) -> None:
        """Sets memory aside, in place of any that the purpose had, or refuses the job."""
        self.reserved[purpose] = n_bytes
        if self.presumed and self.free < self.limit // 2:
            self.limit, self.presumed = available_memory(), False
        if (short := SMALLEST_BATCH * BYTES_PER_CELL - self.free) > 0:
            raise NotEnoughMemoryError(
                f"this job needs at least {format_size(self.limit + short)} of memory for "
                f"{' and '.join(self.reserved)}, but {self.source} is {format_size(self.limit)}"
            )

    def keep_as(self, purpose: str) -> None:
        """Merges one table's reservations under this name, so that another table can make its own."""
        self.reserved.pop(ROWS, None)  # the tables share them
        self.reserved = {purpose: sum(self.reserved.values())}

    def cells(self, shares: int = 1) -> int:
        """The size of a batch, when `shares` of them are in memory at once."""
        return max(min(self.free // (BYTES_PER_CELL * shares), self.best_batch), SMALLEST_BATCH)


class Memory(Protocol):
    """The part of a `Device` that holds arrays."""

    xp: ModuleType
    threads: int
    budget: Budget

    def send(self, *arrays: NDArray[Any]) -> Sequence[Any]: ...

    def fetch(self, array: Any) -> NDArray[Any]: ...


def batches(costs: NDArray[Any], limit: int) -> Iterator[slice]:
    """Consecutive items that together cost at most `limit`, or one item that alone costs more."""
    ends = np.cumsum(costs)
    start = 0
    while start < len(ends):
        stop = max(int(np.searchsorted(ends, ends[start] - costs[start] + limit, side="right")), start + 1)
        yield slice(start, stop)
        start = stop


def pieces(length: int, most: int) -> list[slice]:
    """`range(length)` in nearly equal slices of at most `most`."""
    count = -(-length // max(most, 1))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]
