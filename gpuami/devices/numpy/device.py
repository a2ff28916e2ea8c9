"""The device that needs nothing but NumPy."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.arrays.histogram import plan_histograms
from gpuami.devices.auto import Meter
from gpuami.devices.base import Host, Matrix, R, T
from gpuami.devices.blocks import Block, DenseBlock
from gpuami.devices.level import Level
from gpuami.devices.memory import BEST_HOST_BATCH, Budget, pieces
from gpuami.devices.numpy import binning, pairs, partition, predict
from gpuami.devices.numpy.arrays import by_lanes
from gpuami.devices.numpy.histogram import count_tables
from gpuami.devices.numpy.splitting import own_expected_mi, scan
from gpuami.devices.splits import Records, best_records, no_splits
from gpuami.devices.threads import run_tasks
from gpuami.devices.trees import Trees
from gpuami.rules.common import COLUMN, Array, Histograms
from gpuami.rules.draws import drawn_rows
from gpuami.rules.expectation import x_log_x


class NumpyDevice(Host):
    name = "numpy"
    xp = np

    sample, bin_matrix, bin_values = binning.sample, binning.bin_matrix, binning.bin_values
    bin_entries = binning.bin_entries
    take, assign, partition = partition.take, partition.assign, staticmethod(partition.partition)
    probabilities, route = staticmethod(predict.probabilities), predict.route
    expected_mi = staticmethod(own_expected_mi)
    shap_values = predict.shap_values
    score_pairs = pairs.score_pairs

    def __init__(self, threads: int, memory_limit: int | None = None, meter: Meter | None = None) -> None:
        """It has a `meter` if "auto" chose it."""
        self.threads, self.memory_limit, self.meter = threads, memory_limit, meter

    @property
    def host(self) -> Host:  # type: ignore[override]
        return self

    @contextmanager
    def active(self) -> Iterator[None]:
        yield
        if self.meter:
            self.meter.charge()

    @cached_property
    def budget(self) -> Budget:  # type: ignore[override]
        """Made when first needed: finding the free memory takes longer than predicting a row."""
        return Budget.of_host(self.memory_limit)

    def map(self, function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
        def metered(task: T) -> R:
            if self.meter:
                self.meter.check()
            return function(task)

        return run_tasks(metered, tasks, self.threads)

    def send(self, *arrays: NDArray[Any]) -> Sequence[Array]:
        return arrays

    def fetch(self, array: Array) -> NDArray[Any]:
        return array

    def hold(self, matrix: Matrix) -> Matrix:
        return matrix.get() if hasattr(matrix, "__cuda_array_interface__") else matrix

    def run(self, rule: Callable[..., None], *arguments: Any) -> None:
        rule(*arguments)

    def drawn_rows(self, keys: Array, strata: Array, n_rows: int, n_drawn: int) -> NDArray[np.uint64]:
        parts = pieces(len(keys), BEST_HOST_BATCH // len(strata))
        return np.concatenate([drawn_rows(keys[part, None], strata, n_rows, n_drawn) for part in parts])

    def pack(self, trees: Trees, probabilities: NDArray[np.float64]) -> Any:
        return trees, probabilities

    def score_tables(self, size: int, unit: float) -> tuple[Array, Array | None]:
        return by_lanes(
            self, lambda part: x_log_x(np.arange(part.start, part.stop), unit), size + 1, np.int64
        ), None

    def count_tables(self, block: DenseBlock, level: Level, rows: Array, positions: slice) -> Array:
        return count_tables(block, level, rows, positions, 2 * self.budget.cells(self.threads)).ravel()

    def scan_blocks(
        self, blocks: Iterable[Block], level: Level, use: Callable[[Histograms], R], cost: int = 1
    ) -> list[R]:
        """Counts every pair, and hands each batch of histograms to `use`. A higher `cost` shrinks batches."""
        results = []
        for block in blocks:
            jobs = plan_histograms(self, block, level, self.budget.cells(cost * self.threads))
            while wave := list(islice(jobs, 16 * self.threads)):
                results += self.map(lambda job: use(job()), wave)
        return results

    def search(self, blocks: Iterable[Block], level: Level, out: Records | None = None) -> Records:
        nodes = level.nodes  # made once, before threads share it

        def write(histograms: Histograms) -> None:
            pair, records = scan(level.objective, nodes, histograms, per_node=False)
            node, column = histograms.node[pair // histograms.lanes], records[:, COLUMN].astype(np.intp)
            every[node, column] = records[:, : every.shape[2]]

        def leaders(histograms: Histograms) -> tuple[NDArray[Any], Records]:
            pair, records = scan(level.objective, nodes, histograms, per_node=True)
            return histograms.node[pair // histograms.lanes], records

        if out is not None:
            every = out
            self.scan_blocks(blocks, level, write, cost=4)  # no leader rules cuts out, so most are scored
            return out
        found = self.scan_blocks(blocks, level, leaders)
        if not found:
            return no_splits(len(level))
        node, records = map(np.concatenate, zip(*found, strict=True))
        return best_records(len(level), node, records, level.objective.priority)

    def scan_histograms(self, histograms: Histograms, level: Level) -> Records:
        best = no_splits(len(histograms.node))
        group, records = scan(level.objective, level.nodes, histograms, per_node=False)
        best[group] = records
        return best
