"""Counting a level into dense tables.

Each segment is cut into *tasks* of a few rows, so a large node is spread over many blocks, which add
their counts to the tables with atomics. Three kernels differ in where a task counts first: in
registers, in shared memory, or nowhere. A weighted row adds its `Weights.count`.
"""

from typing import Any, NamedTuple

import cupy
import numpy as np
from cupyx import jit
from numpy import uint32, uint64
from numpy.typing import NDArray

from gpuami.devices.blocks import DenseBlock
from gpuami.devices.cuda.binding import Kernel
from gpuami.devices.cuda.entries import Entries, count_of, entries_of
from gpuami.devices.cuda.grids import THREADS, over_tiles, owner, tile_place
from gpuami.devices.cuda.intrinsics import unsigned
from gpuami.devices.idioms import offsets
from gpuami.devices.level import Level
from gpuami.rules.common import Array, Objective
from gpuami.rules.lanes import Lane, int64

FEW_CODES = 4
FEW_CODES_ROWS = 128  # a byte must hold a task's count
HISTOGRAM_ROWS = 4096
DIRECT_ROWS = 8

BANKS = 32  # of shared memory, and so the columns of a block's histogram
ROWS_AT_ONCE = THREADS * 8 // BANKS
LOW_BITS = uint64(0x0101010101010101)
BYTE = uint64(255)


def count_type(objective: Objective) -> Any:
    return np.int64 if objective.weight_shift else np.int32


class Tasks(NamedTuple):
    """A level's segments, and their places in the tables.

    Attributes:
        rows: The row of the codes for each entry of the level.
        first_task: Segment i's tasks are `first_task[i]:first_task[i + 1]`.
        entries: The level's.
        first_cell: Its cell for code 0.
        step: The cells from one of its codes to the next.
        n_tasks: In all.
        length: The most rows of a task.
    """

    rows: Array
    entries: Entries
    first_task: Array
    first_cell: Array
    step: Array
    n_tasks: int
    length: int


class PackedCodes(NamedTuple):
    """Byte codes, to be read eight at a time whatever their alignment.

    Attributes:
        codes: uint8, flat.
        words: uint64, the aligned words that lie wholly within `codes`.
        skew: The bytes before the first of those.
        stride: The bytes of a row.
        first_position: Where in a row the first lane is.
        first_row, last_row: Reads from these rows and those between stay within `words`.
        aligned: Whether every read is one of `words`.
    """

    codes: Array
    words: Array
    skew: int
    stride: int
    first_position: int
    first_row: np.int32
    last_row: np.int32
    aligned: bool


def as_words(codes: Array, first_position: int) -> PackedCodes:
    flat, stride = codes.reshape(-1), codes.shape[1]
    skew = min(-codes.data.ptr % 8, flat.size)
    end = flat.size - (flat.size - skew) % 8
    aligned = (stride | first_position | skew) % 8 == 0
    inner = np.int32(-(-skew // stride)), np.int32((end - 7) // stride - 1)
    return PackedCodes(flat, flat[skew:end].view(uint64), skew, stride, first_position, *inner, aligned)


def straddling_word(source: PackedCodes, at: int) -> Lane:
    at -= source.skew
    shift = uint64((at & 7) * 8)
    above = source.words[(at + 7) >> 3] << uint64(1)  # in two steps, since a shift by 64 is undefined
    return source.words[at >> 3] >> shift | above << (uint64(63) - shift)


def bytewise_word(source: PackedCodes, at: int) -> Lane:
    word = uint64(0)
    for byte in range(min(8, len(source.codes) - at)):
        word |= uint64(source.codes[at + byte]) << uint64(8 * byte)
    return word


def four_words(source: PackedCodes, rows: Array, entries: Lane, lane: int) -> Lane:
    """Eight lanes' codes in each of four rows, with all loads in flight before the first is used.

    `entries` is (first, step, last); steps past the last repeat it.
    """
    entry, step, last = entries
    a, b = rows[entry], rows[min(entry + step, last)]
    c, d = rows[min(entry + step + step, last)], rows[min(entry + step + step + step, last)]
    start = source.first_position + lane
    p, q = a * source.stride + start, b * source.stride + start
    r, s = c * source.stride + start, d * source.stride + start
    if source.aligned:
        return source.words[p >> 3], source.words[q >> 3], source.words[r >> 3], source.words[s >> 3]
    if min(a, b, c, d) >= source.first_row and max(a, b, c, d) <= source.last_row:
        return (
            straddling_word(source, p),
            straddling_word(source, q),
            straddling_word(source, r),
            straddling_word(source, s),
        )
    return (
        bytewise_word(source, p),
        bytewise_word(source, q),
        bytewise_word(source, r),
        bytewise_word(source, s),
    )


def task_span(tasks: Tasks, task: int) -> Lane:
    """A task's segment, and its first and last entries. Those are 32-bit, to keep the loops short."""
    segment = owner(tasks.first_task, task)
    start = tasks.entries.first_entry[segment] + (task - tasks.first_task[segment]) * tasks.length
    return (
        segment,
        uint32(start),
        uint32(min(start + tasks.length, tasks.entries.first_entry[segment + 1]) - 1),
    )


def add_count(tasks: Tasks, tables: Array, place: Lane, count: int) -> None:
    segment, code, lane = place
    if count > 0:
        cell = tasks.first_cell[segment] + code * tasks.step[segment]
        jit.atomic_add(unsigned(tables), cell * tables.shape[1] + lane, uint64(count))


def add_planes(sums: Lane, word: Lane, wanted: bool) -> Lane:
    """In each byte, counts the codes that have bit 0 set, bit 1, and both."""
    mask = LOW_BITS if wanted else uint64(0)
    low, high = word & mask, word >> uint64(1) & mask
    return sums[0] + low, sums[1] + high, sums[2] + (low & high)


@Kernel
def count_few_codes(source: PackedCodes, tasks: Tasks, tables: Array) -> None:
    """A thread counts eight columns at once, in the bytes of three registers."""
    planes = jit.shared_memory(uint64, 3 * THREADS)
    n_lanes = int64(tables.shape[1])
    task, word = tile_place((n_lanes + 7) >> 3)
    segment, start, last = task_span(tasks, min(task, tasks.n_tasks - 1))
    sums = (uint64(0), uint64(0), uint64(0))
    entry = start
    while task < tasks.n_tasks and 8 * word < n_lanes and entry <= last:
        a, b, c, d = four_words(source, tasks.rows, (entry, uint32(1), last), 8 * word)
        sums = add_planes(add_planes(sums, a, True), b, entry + uint32(1) <= last)
        sums = add_planes(add_planes(sums, c, entry + uint32(2) <= last), d, entry + uint32(3) <= last)
        entry += uint32(4)

    # Through shared memory, neighbouring threads come to hold neighbouring columns, and write together.
    tile = int64(jit.threadIdx.y) * jit.blockDim.x
    planes[tile + jit.threadIdx.x] = sums[0]
    planes[THREADS + tile + jit.threadIdx.x] = sums[1]
    planes[2 * THREADS + tile + jit.threadIdx.x] = sums[2]
    jit.syncthreads()
    for at in range(jit.threadIdx.x, 8 * jit.blockDim.x, jit.blockDim.x):
        lane = 8 * (word - jit.threadIdx.x) + at
        if task < tasks.n_tasks and lane < n_lanes:
            held, shift = tile + (at >> 3), uint64((at & 7) * 8)
            low = int64(planes[held] >> shift & BYTE)
            high = int64(planes[THREADS + held] >> shift & BYTE)
            both = int64(planes[2 * THREADS + held] >> shift & BYTE)
            add_count(tasks, tables, (segment, 0, lane), int64(last - start) + 1 - low - high + both)
            add_count(tasks, tables, (segment, 1, lane), low - both)
            add_count(tasks, tables, (segment, 2, lane), high - both)
            add_count(tasks, tables, (segment, 3, lane), both)


def add_bytes(histogram: Array, word: Lane, entries: Entries, entry: Lane, last: Lane) -> None:
    """Adds eight codes to `histogram[code][column]`, in which each column has a bank to itself.

    A warp holds eight rows of 32 columns. Each row starts from another byte of its words, so no two
    threads ever meet in a bank.
    """
    turn = int64(jit.threadIdx.x) >> 2 & 7
    turned = word >> uint64(8 * turn) | word << uint64(-8 * turn & 63)
    if entry <= last:
        count = count_of(entries, entry)
        for byte in jit.range(8, unroll=True):
            column = uint32((jit.threadIdx.x & 3) * 8 + (byte + turn & 7))
            jit.atomic_add(
                histogram, uint32(turned >> uint64(8 * byte) & BYTE) * uint32(BANKS) + column, count
            )


@Kernel
def count_in_shared(source: PackedCodes, tasks: Tasks, width: int, tables: Array) -> None:
    """A block counts one task's rows of 32 columns."""
    histogram = jit.shared_memory(np.int32, None)
    n_lanes = int64(tables.shape[1])
    across = (n_lanes + BANKS - 1) // BANKS
    task = int64(jit.blockIdx.x) // across
    first_lane = (jit.blockIdx.x - task * across) * BANKS
    segment, start, last = task_span(tasks, task)
    for at in range(jit.threadIdx.x, width * BANKS, THREADS):
        histogram[at] = 0
    jit.syncthreads()
    lane = first_lane + (jit.threadIdx.x & 3) * 8
    step = uint32(ROWS_AT_ONCE)
    entry = start + (jit.threadIdx.x >> uint32(2))
    while lane < n_lanes and entry <= last:
        a, b, c, d = four_words(source, tasks.rows, (entry, step, last), lane)
        add_bytes(histogram, a, tasks.entries, entry, last)
        add_bytes(histogram, b, tasks.entries, entry + step, last)
        add_bytes(histogram, c, tasks.entries, entry + uint32(2) * step, last)
        add_bytes(histogram, d, tasks.entries, entry + uint32(3) * step, last)
        entry += uint32(4) * step
    jit.syncthreads()
    lane = first_lane + (jit.threadIdx.x & BANKS - 1)
    if lane < n_lanes:
        for at in range(jit.threadIdx.x, width * BANKS, THREADS):
            add_count(tasks, tables, (segment, at // BANKS, lane), histogram[at])


@Kernel
def count_directly(codes: Array, first_position: int, tasks: Tasks, tables: Array) -> None:
    """For wide codes or counts, and for segments too small to repay clearing a histogram."""
    task, lane = tile_place(int64(tables.shape[1]))
    if task < tasks.n_tasks and lane < tables.shape[1]:
        segment, start, last = task_span(tasks, task)
        for entry in range(start, last + 1):
            code = codes[tasks.rows[entry], first_position + lane]
            add_count(tasks, tables, (segment, code, lane), count_of(tasks.entries, entry))


def segment_places(level: Level, origin: NDArray[np.int64]) -> NDArray[np.int64]:
    """Shape (2, segments): the cell for code 0, and the step to the next code's.

    `origin` is where each node's table begins. If it is -1, so are the node's cells.
    """
    first = origin[level.segment_node]
    return np.array(
        [np.where(first < 0, -1, first + level.segment_label), level.n_classes[level.segment_node]]
    )


def count_into(
    tables: Array,
    block: DenseBlock,
    level: Level,
    rows: Array,
    first_position: int,
    places: NDArray[np.int64],
) -> None:
    """Adds the segments that have `segment_places` to `tables`, of shape (cells, lanes)."""
    codes, n_lanes, totals = block.codes, tables.shape[1], level.totals * (places[0] >= 0)

    def cut(length: int) -> Tasks:
        first_task = offsets(-(-totals // length))
        sent = level.device.send(first_task, *places)
        return Tasks(rows, entries_of(level), *sent, int(first_task[-1]), length)  # type: ignore[call-arg]

    if (
        codes.dtype != np.uint8
        or tables.dtype != np.int32
        or 4 * totals.sum() < block.width * np.count_nonzero(totals)
    ):
        tasks = cut(DIRECT_ROWS)
        over_tiles(count_directly, (tasks.n_tasks, n_lanes), codes, first_position, tasks, tables)
    elif block.width <= FEW_CODES and level.weights is None:
        tasks, source = cut(FEW_CODES_ROWS), as_words(codes, first_position)
        over_tiles(count_few_codes, (tasks.n_tasks, -(-n_lanes // 8)), source, tasks, tables, widest=64)
    else:
        tasks, source = cut(HISTOGRAM_ROWS), as_words(codes, first_position)
        n_blocks, shared_bytes = tasks.n_tasks * -(-n_lanes // BANKS), 4 * BANKS * block.width
        count_in_shared.launch(
            n_blocks, (THREADS,), source, tasks, block.width, tables, shared_bytes=shared_bytes
        )


def count_tables(block: DenseBlock, level: Level, rows: Array, positions: slice) -> Array:
    """Shape (cells, lanes), where cells go by (node, code, label)."""
    first = offsets(block.width * level.n_classes)
    tables = cupy.zeros((int(first[-1]), positions.stop - positions.start), count_type(level.objective))
    count_into(tables, block, level, rows, positions.start, segment_places(level, first[:-1]))
    return tables
