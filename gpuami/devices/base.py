"""What a device must do, and the parts of that which are written once over NumPy and CuPy."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.blocks import Block, DenseBlock, SparseBlock, code_type
from gpuami.devices.flat import FlatTrees, Smoothing, Votes, join
from gpuami.devices.growth import GrowthPlan, LevelStep, NodeSteps
from gpuami.devices.level import Buckets, Level, offsets, ranges
from gpuami.devices.memory import BEST_HOST_BATCH, BYTES_PER_CELL, SMALLEST_BATCH, Budget, pieces
from gpuami.devices.planes import Planes, Tiles
from gpuami.devices.splits import Records
from gpuami.rules.common import Array, BinEdges, Branches, Csr, Histograms, Objective
from gpuami.rules.draws import STRATUM, drawn_rows
from gpuami.rules.pairs import CellChance, Shape, Survivors
from gpuami.rules.shap import PathTables

Matrix = Any  # a 2-D NumPy or CuPy array, or a SciPy CSR array with sorted indices and no duplicates
T = TypeVar("T")
R = TypeVar("R")

LONG_RANGE = 256  # from here, copying a slice beats listing its positions


def is_sparse(X: Any) -> bool:
    """Asks SciPy only if it is already loaded."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def stored(matrix: Matrix) -> Csr:
    """A sparse matrix as the rules read it."""
    if matrix.nnz == 0:
        return Csr(matrix.indptr, np.zeros(1, matrix.indices.dtype), np.zeros(1, matrix.dtype))
    return Csr(matrix.indptr, matrix.indices, matrix.data)


class Device(ABC):
    """Moves and counts data, and runs the rules on it. The statistics themselves are all in `rules`.

    Arguments typed `Array` are on the device; those typed `NDArray` are on the host.

    Attributes:
        name: As users give it.
        xp: NumPy or CuPy.
        threads: The host threads that it may use.
        budget: The memory that it may use.
        host: A device for work on host arrays: itself, unless it is a GPU.
        spare_cells: A (node, column) is counted into a dense table if that has at most two cells for
            each row, plus this many. Otherwise its rows are sorted.
    """

    name: str
    xp: ModuleType
    threads: int
    budget: Budget
    spare_cells = 16

    @property
    def host(self) -> "Device":
        return self

    def active(self) -> AbstractContextManager[Any]:
        """A context in which to use the device."""
        return nullcontext()

    def map(self, function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
        """Runs independent pieces of array work."""
        return [function(task) for task in tasks]

    # Moving data

    @abstractmethod
    def send(self, *arrays: NDArray[Any]) -> Sequence[Array]:
        """Host arrays on the device."""

    @abstractmethod
    def fetch(self, array: Array) -> NDArray[Any]:
        """A device array on the host."""

    @abstractmethod
    def hold(self, matrix: Matrix) -> Matrix:
        """The user's matrix where the methods below can read it, copied only if it must be."""

    def holds(self, matrix: Matrix) -> bool:
        """Whether `hold` left a dense matrix on the device, so that kernels can read it."""
        return True

    def make_room(self, n_bytes: int, column_bytes: int) -> int:
        """Reserves memory for all the codes, and returns the most bytes that one block may have."""
        self.budget.reserve("the binned table", n_bytes)
        return n_bytes

    def most_entries(self) -> int:
        """The most entries that a sparse block may store, so that one batch can count them all."""
        return max(self.budget.free // (2 * BYTES_PER_CELL * self.threads), SMALLEST_BATCH)

    def keep(self, block: Block) -> Block:
        """A freshly binned block, in the memory where it will stay."""
        return block

    def reach(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Each kept block in turn, on the device."""
        return iter(blocks)

    # Binning

    @abstractmethod
    def log_table(self, size: int, unit: float) -> Array:
        """x ln x in fixed point for x from 0 to `size`."""

    @abstractmethod
    def sample(self, matrix: Matrix, rows: NDArray[np.int32], columns: NDArray[np.int32]) -> Array:
        """Part of a dense matrix as floats, shape (columns, rows), in C order."""

    def whole_values(self, samples: Array, most: int) -> tuple[NDArray[np.float64], NDArray[np.int64]] | None:
        """A short cut past sorting, for rows of `samples` that hold at most `most` values, all whole.

        Returns their ascending values, end to end, and each row's number of them: 0 if it was passed over.
        """
        return None

    def bin_alike(self, matrix: Matrix, edges: NDArray[np.float64]) -> tuple[Array, bool] | None:
        """A short cut past `bin_matrix`, for a matrix in C order whose values are all among a few edges.

        Returns the uint8 codes, with `len(edges)` for missing, and whether any value is missing.
        """
        return None

    @abstractmethod
    def bin_matrix(
        self, matrix: Matrix, columns: NDArray[np.int32], bins: BinEdges, dtype: Any
    ) -> tuple[Array, NDArray[np.bool_], NDArray[np.bool_]]:
        """The codes of a dense matrix's columns, and for each column whether it has a value that
        is not an edge, and whether it has a missing value."""

    @abstractmethod
    def bin_values(self, values: Array, columns: Array, bins: BinEdges) -> Array:
        """The int32 code of each value under its own column."""

    # Histograms

    @abstractmethod
    def count_tables(self, block: DenseBlock, level: Level, rows: Array, positions: slice) -> Array:
        """Dense tables for some of a block's columns, by (node, code, label, column), as flat int32.

        `rows` holds the row of `block.codes` for each element of `level.rows`.
        """

    def stored_bins(self, block: SparseBlock, rows: Array) -> tuple[Array, Array]:
        """The bins that these rows store, end to end, and how many each row has."""
        starts = block.indptr[rows]
        lengths = block.indptr[rows + 1] - starts
        ends = self.xp.cumsum(lengths)
        total = int(ends[-1])
        entries = self.xp.arange(total) + self.repeat(starts + lengths - ends, lengths, total)
        return block.bins[entries], lengths

    def gather(self, block: Block, level: Level, positions: NDArray[np.int32], width: int) -> Array:
        """For each element of `level.rows`, its codes at its node's ascending `positions` in the block.

        A position past the block's last gives 0. In a sparse block, missing becomes `width - 1`.
        """
        xp, n_columns, k = self.xp, len(block.columns), positions.shape[1]
        node = self.per_entry(level, level.segment_node)
        at, real = self.send(np.minimum(positions, n_columns - 1), positions < n_columns)
        if isinstance(block, DenseBlock):
            return block.codes[level.rows[:, None], at[node]] * real[node]
        codes = ((block.zero_bin[at] - block.first_bin[at]) * real).astype(code_type(width))[node]
        bins, lengths = self.stored_bins(block, level.rows)
        entry, position = self.repeat(xp.arange(len(node)), lengths, len(bins)), block.bin_position[bins]
        (wanted,) = self.send((np.arange(len(level))[:, None] << 32 | positions).ravel())
        key = node[entry] << 32 | position
        place = xp.minimum(xp.searchsorted(wanted, key), len(wanted) - 1)
        hit = xp.flatnonzero(wanted[place] == key)
        bins, position = bins[hit], position[hit]
        code = xp.where(
            bins + 1 == block.first_bin[position + 1], width - 1, bins - block.first_bin[position]
        )
        codes[entry[hit], place[hit] % k] = code.astype(codes.dtype)
        return codes

    # Splitting

    @abstractmethod
    def best_splits(self, blocks: Iterable[Block], level: Level) -> Records:
        """Each node's best split over all columns, shape (nodes, N_FIELDS)."""

    @abstractmethod
    def every_split(self, blocks: Iterable[Block], level: Level, out: Records) -> None:
        """Writes each pair's best split, if it has one, to `out`: shape (nodes, d, N_FIELDS), or
        (nodes, d, 1) for scores alone. `out` is in C order, and starts with the same record for all."""

    @abstractmethod
    def scan_histograms(self, histograms: Histograms, level: Level) -> Records:
        """The best split of each group of one lane, shape (groups, N_FIELDS)."""

    def expected_mi(
        self, objective: Objective, child: NDArray[np.int64], totals: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """What children of so many rows add to a split's expected MI, each in a node of its own.

        `totals` has shape (classes, children). All the arrays are on the host, those of `objective` too.
        """
        return self.host.expected_mi(objective, child, totals)

    def small_node_table(self, unit: float) -> Array | None:
        """`Objective.small_nodes`, if the device's scan reads it."""
        return None

    # Growing

    def node_steps(self, plan: GrowthPlan) -> NodeSteps | None:
        """The device's own way to split this table's nodes, if it has one."""
        return None

    def level_step(self, plan: GrowthPlan) -> LevelStep | None:
        """The device's own way to choose and split a level of this table at once, if it has one."""
        return None

    def draw_rows(self, keys: NDArray[np.uint64], n_rows: int, n_drawn: int) -> NDArray[np.uint64]:
        """For the tree of each key, a bit for each row that it draws. Shape (trees, strata)."""
        strata = np.arange(-(-n_rows // STRATUM))
        parts = pieces(len(keys), BEST_HOST_BATCH // len(strata))
        return np.concatenate([drawn_rows(keys[part, None], strata, n_rows, n_drawn) for part in parts])

    def run(self, rule: Callable[..., None], *arguments: Any) -> None:
        """Runs a rule that has no lanes, on host arrays."""
        rule(*arguments)

    # Partition

    @abstractmethod
    def take(self, matrix: Matrix, level: Level, columns: NDArray[Any]) -> Array:
        """For each element of `level.rows`, its value in its node's column, as float64."""

    @abstractmethod
    def assign(
        self, values: Array, level: Level, branches: Branches, first_bucket: NDArray[np.int64], n_buckets: int
    ) -> tuple[Array, NDArray[np.int64]]:
        """Each value's bucket, `first_bucket[segment] + child * (the node's classes)`, and their sizes."""

    def split(
        self, values: Array, level: Level, branches: Branches, n_children: NDArray[np.int64]
    ) -> Buckets:
        """Sends every row down its node's branches, whose children count from 0 within each node."""
        first_bucket = offsets(n_children * level.n_classes)
        segment_bucket = first_bucket[level.segment_node] + level.segment_label
        of_entry, counts = self.assign(values, level, branches, segment_bucket, int(first_bucket[-1]))
        child_classes = level.n_classes.repeat(n_children)
        child = np.arange(len(child_classes)).repeat(child_classes)
        return Buckets(
            of_entry, counts, child, ranges(level.first_class[:-1].repeat(n_children), child_classes)
        )

    def partition(
        self, payload: Array, bucket: Array, counts: NDArray[np.int64], kept: NDArray[np.bool_]
    ) -> Array:
        """The elements of `payload` whose buckets are kept, in bucket order. `counts` are their sizes."""
        n_kept = np.count_nonzero(kept)
        rank = np.where(kept, kept.cumsum() - 1, n_kept).astype(np.min_scalar_type(n_kept))
        order = self.xp.argsort(self.send(rank)[0][bucket], kind="stable")
        return payload[order[: int(counts[kept].sum())]]

    # Prediction

    def pack(self, trees: FlatTrees) -> Any:
        """The trees in the form that `route` takes, on the host."""
        return join(trees)

    def probabilities(self, trees: FlatTrees, smoothing: Smoothing) -> NDArray[np.float64]:
        """Each node's class probabilities, shape (nodes, n_classes), on the host."""
        return self.host.probabilities(trees, smoothing)

    @abstractmethod
    def route(self, matrix: Matrix, packed: Any, n_ends: int, votes: Votes) -> NDArray[np.int32]:
        """Sends each row of a matrix that the device `holds` down each tree, and adds to `votes.sums`.

        Of `votes`, only `sums` is on the device. Returns the node at which each row ends in each of the
        first `n_ends` trees, shape (n_ends, rows). It is -1 where the row is in the tree's bag.
        """

    @abstractmethod
    def shap_values(
        self, paths: PathTables, branches: Branches, values: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """A tree's SHAP values, shape (columns, outputs, rows), for `values` of shape (columns, rows)."""

    # Pairs of columns

    @abstractmethod
    def pack_planes(self, codes: Array, rows: NDArray[np.int32], width: int) -> NDArray[np.uint64]:
        """A plane for each code, shape (width, words, columns). `rows` has each bit's row, or -1 for none."""

    @abstractmethod
    def screen_pairs(
        self, planes: Planes, shape: Shape, tiles: Tiles, objective: Objective, chance: int, floor: int
    ) -> Survivors:
        """On the host and in no fixed order, the pairs whose `interaction_bound` reaches `floor`."""

    @abstractmethod
    def score_pairs(
        self, planes: Planes, shape: Shape, tiles: Tiles, objective: Objective, chance: CellChance
    ) -> NDArray[np.float64]:
        """Each pair's AMI, shape (tiles, PANEL, PANEL). The scores of padding columns mean nothing."""

    @abstractmethod
    def expected_cells(
        self, objective: Objective, size: int, first: NDArray[Any], second: NDArray[Any]
    ) -> Array:
        """A cell's expected MI for each two of these margins, flat. They ascend, and are below `size`."""

    # Array idioms that NumPy and CuPy spell differently

    @abstractmethod
    def repeat(self, values: Array, sizes: Array, total: int) -> Array:
        """Each value as many times as its size. The sizes sum to `total`."""

    @abstractmethod
    def range_sums(self, values: Array, first: Array) -> Array:
        """The sum of each range `first[i]:first[i + 1]`. None is empty, and they cover `values`."""

    def count_per_row(self, mask: Array) -> Array:
        """How many elements of each row of a boolean matrix are true."""
        return self.xp.count_nonzero(mask, axis=1)

    def bincount(self, values: Array, size: int, weights: Array | None = None) -> Array:
        """How often each number below `size` occurs in `values`, or the sum of its int32 `weights`."""
        return self.xp.bincount(values, weights, size)

    def sum_by(self, values: Array, size: int, amounts: Array) -> Array:
        """As `bincount`, but exact for int64 `amounts`."""
        sums = self.xp.zeros(size, np.uint64)
        self.xp.add.at(sums, values, amounts.view(np.uint64))
        return sums.view(np.int64)

    def sort_within(self, groups: Array, values: Array) -> Array:
        """The order that sorts `values` within each stretch of ascending `groups`, with NaN last."""
        by_value = self.xp.argsort(values)
        return by_value[self.xp.sort(groups[by_value] << 32 | self.xp.arange(len(values))) & 0xFFFFFFFF]

    def per_entry(self, level: Level, of_segment: NDArray[Any]) -> Array:
        """A value for each segment, repeated for each of its rows."""
        return self.repeat(*self.send(of_segment, level.totals), int(level.first_row[-1]))  # type: ignore[call-arg]

    def take_ranges(self, values: Array, starts: NDArray[Any], sizes: NDArray[Any]) -> Array:
        """Some ranges of `values`, end to end."""
        if self.xp is np and 0 < LONG_RANGE * len(sizes) <= sizes.sum():
            return np.concatenate(
                [values[start : start + size] for start, size in zip(starts, sizes, strict=True)]
            )
        return values[self.ranges(starts, sizes)]

    def ranges(self, starts: NDArray[Any], sizes: NDArray[Any]) -> Array:
        """Every position of each range in turn."""
        first = offsets(sizes)
        shifts, repeats = self.send(starts - first[:-1], sizes)
        return self.xp.arange(first[-1]) + self.repeat(shifts, repeats, int(first[-1]))
