"""What every job sets up before it scores: the objective, and the first level of nodes."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import factorize_sorted
from gpuami.data.weights import Weighting
from gpuami.devices.arrays.histogram import plan_histograms
from gpuami.devices.base import Device, Matrix, is_sparse
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.idioms import bincount
from gpuami.devices.level import Level
from gpuami.devices.memory import BYTES_PER_ROW
from gpuami.rules.common import ARITHMETIC, GEOMETRIC, MAX, MIN, PER_ROW, PER_SPLIT_INFO, Objective, Weights
from gpuami.rules.expectation import SMALL_NODE, SUMMED_ROWS

BYTES_PER_WEIGHT = 64  # a row's `Weights`, and the temporaries of summing them
CRITERIA = {"ami": ARITHMETIC, "gain": PER_ROW, "gain_ratio": PER_SPLIT_INFO, "gini": PER_ROW}
AVERAGES = {"min": MIN, "geometric": GEOMETRIC, "arithmetic": ARITHMETIC, "max": MAX}


def check_choice(name: str, value: Any, choices: Any) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def cells_of(matrix: Matrix) -> int:
    """The values that one pass over a matrix visits."""
    return int(matrix.nnz + sum(matrix.shape) if is_sparse(matrix) else matrix.size)


def make_objective(
    device: Device,
    criterion: str,
    average_method: str,
    n_rows: int,
    n_columns: int,
    weighting: Weighting | None = None,
) -> Objective:
    """The objective for nodes of up to `n_rows`, with no penalty and with ties going to the first column."""
    check_choice("criterion", criterion, CRITERIA)
    check_choice("average_method", average_method, AVERAGES)
    device.budget.reserve("the rows", (BYTES_PER_ROW + BYTES_PER_WEIGHT * (weighting is not None)) * n_rows)
    # The finest unit at which sums of a few x ln x still fit in 63 bits.
    size = n_rows if weighting is None else weighting.total
    unit = 2.0 ** min(61 - math.ceil(math.log2(size * math.log(size + 1) + 1)), 48)
    longest = n_rows if weighting is None else max(n_rows, min(size, SUMMED_ROWS))
    x_log_x, small_nodes = device.score_tables(longest, unit)
    is_gini, is_adjusted = criterion == "gini", criterion == "ami"
    terms = device.xp.arange(n_rows + 1, dtype=np.int64) ** 2 if is_gini else x_log_x
    return Objective(
        x_log_x,
        terms,
        small_nodes=x_log_x if small_nodes is None else small_nodes,
        n_small=0 if small_nodes is None else SMALL_NODE,
        priority=device.xp.arange(n_columns, dtype=np.int32),
        unit=unit,
        normaliser=AVERAGES[average_method] if is_adjusted else CRITERIA[criterion],
        is_adjusted=is_adjusted,
        is_gini=is_gini,
        is_penalised=False,
        min_samples_leaf=1,
        is_weighted=weighting is not None,
        weight_shift=0,
        direction=device.xp.empty(0, np.int8),
    )


def first_level(
    device: Device,
    objective: Objective,
    rows: NDArray[np.int32],
    classes: NDArray[np.int32],
    nodes: NDArray[Any] | None = None,
    weighting: Weighting | None = None,
) -> Level:
    """A level from each element of `rows`' class and node. Nodes are numbered from 0 with no gaps."""
    if nodes is None:
        is_sent = not isinstance(classes, np.ndarray)  # by `encode_on_gpu`, for every row
        payload, bucket = (
            (device.xp.arange(len(rows), dtype=np.int32), classes) if is_sent else device.send(rows, classes)
        )
        counts = device.fetch(bincount(bucket, int(classes.max()) + 1)).astype(np.int64)
        segments = np.flatnonzero(counts).astype(np.int32)
        first_class = np.array([0, len(segments)])
    else:
        n_classes = int(classes.max()) + 1
        keys, segment = factorize_sorted(nodes.astype(np.int64) * n_classes + classes)
        node, segments = np.divmod(keys, n_classes)
        first_class = np.searchsorted(node, np.arange(node[-1] + 2))
        (payload, bucket), counts = device.send(rows, segment), np.bincount(segment)
    ordered = device.partition(payload, bucket, counts, counts > 0)
    weights = Weights(*device.send(*weighting.arrays(objective.weight_shift))) if weighting else None
    return Level(device, objective, ordered, segments, counts[counts > 0], first_class, weights)


def filled_cells(binned: BinnedMatrix, level: Level) -> Iterator[tuple[NDArray[Any], ...]]:
    """Batches of (column, node, code, class, count) for the cells that have rows, in no fixed order.

    A pair of a sparse block that stores nothing has no cells here: all its rows hold 0.
    """
    device = binned.device
    for block in binned.reached():
        for job in plan_histograms(device, block, level, device.budget.cells()):
            histograms = job()
            node, first, value, label, count, column = map(device.fetch, histograms[:6])
            at = np.flatnonzero(count)
            cell, lane = np.divmod(at, histograms.lanes)
            group = np.arange(len(node)).repeat(np.diff(first))[cell]
            classes = level.classes[level.first_class[node[group]] + label[cell]]
            yield column[group * histograms.lanes + lane], node[group], value[cell], classes, count[at]
