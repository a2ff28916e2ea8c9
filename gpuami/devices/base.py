"""What a device must do. Growing trees is its engine's part: see `engine.py`."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.blocks import Block, DenseBlock
from gpuami.devices.level import Level
from gpuami.devices.memory import BYTES_PER_CELL, Budget, Memory, pieces
from gpuami.devices.planes import Planes, ScoredPairs, Tiles
from gpuami.devices.splits import Records
from gpuami.devices.trees import Trees
from gpuami.devices.votes import Votes
from gpuami.rules.common import Array, BinEdges, Branches, Csr, Histograms, Objective
from gpuami.rules.pairs import Shape
from gpuami.rules.probabilities import Smoothing
from gpuami.rules.shap import PathTables

Matrix = Any  # a 2-D NumPy or CuPy array, or a SciPy CSR array with sorted indices and no duplicates
ReadColumns = Callable[[slice, NDArray[np.intp]], NDArray[np.float64]]  # of some rows, shape (columns, rows)
T = TypeVar("T")
R = TypeVar("R")


def is_sparse(X: Any) -> bool:
    """Asks SciPy only if it is already loaded."""
    return (
        type(X) is not np.ndarray
        and "scipy.sparse" in sys.modules
        and sys.modules["scipy.sparse"].issparse(X)
    )


def stored(matrix: Matrix) -> Csr:
    """A sparse matrix as the rules read it."""
    if matrix.nnz == 0:
        return Csr(matrix.indptr, np.zeros(1, matrix.indices.dtype), np.zeros(1, matrix.dtype))
    return Csr(matrix.indptr, matrix.indices, matrix.data)


def holds(device: Memory, matrix: Matrix) -> bool:
    """Whether `hold` left a matrix where the device's kernels can read it."""
    return device.xp is np or isinstance(matrix, device.xp.ndarray)


class ExplainedTree(NamedTuple):
    """What SHAP values need of a tree. `columns` are those that it tests, among those of its model."""

    paths: PathTables
    branches: Branches
    columns: NDArray[np.intp]


class Store:
    """Where a device keeps binned blocks. The host keeps them all as they are."""

    def make_room(self, budget: Budget, n_bytes: int, column_bytes: int) -> int:
        """Reserves memory for all the codes, and returns the most bytes that one block may have."""
        budget.reserve("the binned table", n_bytes)
        return n_bytes

    def keep(self, budget: Budget, block: Block) -> Block:
        """A freshly binned block, in the memory where it will stay."""
        return block

    def reach(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Each kept block in turn, on the device."""
        return iter(blocks)


class Device(ABC):
    """Moves and counts data, and runs the rules on it. The statistics themselves are all in `rules`.

    Arguments typed `Array` are on the device; those typed `NDArray` are on the host.

    Attributes:
        name: As users give it.
        index: Which GPU it is; None on the host.
        xp: NumPy or CuPy.
        threads: The host threads that it may use.
        budget: The memory that it may use.
        host: For work on host arrays: itself, unless it is a GPU.
        entry_bytes: What a thread needs for each stored entry of a sparse block, to count it.
    """

    name: str
    xp: ModuleType
    threads: int
    budget: Budget
    host: "Host"
    index: int | None = None
    store = Store()
    entry_bytes = 2 * BYTES_PER_CELL

    @abstractmethod
    def active(self) -> AbstractContextManager[Any]:
        """A context in which to use the device."""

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

    # Binning

    @abstractmethod
    def sample(self, matrix: Matrix, rows: NDArray[np.int32], columns: NDArray[np.int32]) -> Array:
        """Part of a dense matrix as floats, shape (columns, rows), in C order."""

    @abstractmethod
    def bin_matrix(
        self, matrix: Matrix, columns: NDArray[np.int32], bins: BinEdges, dtype: Any
    ) -> tuple[Array, NDArray[np.bool_], NDArray[np.bool_]]:
        """The codes of a dense matrix's columns, and for each column whether it has a value that
        is not an edge, and whether it may have a missing value."""

    @abstractmethod
    def bin_values(self, values: Array, columns: Array, bins: BinEdges) -> Array:
        """The int32 code of each value under its own column."""

    # Histograms and splitting

    @abstractmethod
    def score_tables(self, size: int, unit: float) -> tuple[Array, Array | None]:
        """`Objective.x_log_x` up to `size`, and `Objective.small_nodes` if the device's scan reads that."""

    @abstractmethod
    def count_tables(self, block: DenseBlock, level: Level, rows: Array, positions: slice) -> Array:
        """Dense tables for some of a block's columns, by (node, code, label, column), as flat int32.

        `rows` holds the row of `block.codes` for each element of `level.rows`.
        """

    @abstractmethod
    def search(self, blocks: Iterable[Block], level: Level, out: Records | None = None) -> Records:
        """Each node's best split over all columns, shape (nodes, N_FIELDS).

        With `out`, each column's best split, if it has one, goes there instead: shape (nodes, d, N_FIELDS),
        or (nodes, d, 1) for scores alone. It is in C order, and starts with the same record for all.
        """

    @abstractmethod
    def scan_histograms(self, histograms: Histograms, level: Level) -> Records:
        """The best split of each group of one lane, shape (groups, N_FIELDS)."""

    # Partition

    @abstractmethod
    def take(self, matrix: Matrix, level: Level, columns: NDArray[Any]) -> Array:
        """For each element of `level.rows`, its value in its node's column, as float64."""

    @abstractmethod
    def assign(
        self, values: Array, level: Level, branches: Branches, first_bucket: NDArray[np.int64], n_buckets: int
    ) -> tuple[Array, NDArray[np.int64]]:
        """Each value's bucket, `first_bucket[segment] + child * (the node's classes)`, and their sizes."""

    @abstractmethod
    def partition(
        self, payload: Array, bucket: Array, counts: NDArray[np.int64], kept: NDArray[np.bool_]
    ) -> Array:
        """The elements of `payload` whose buckets are kept, in bucket order. `counts` are their sizes."""

    # Prediction

    @abstractmethod
    def pack(self, trees: Trees, probabilities: NDArray[np.float64]) -> Any:
        """The trees, and each node's probabilities if they are to vote, in the form that `route` takes."""

    @abstractmethod
    def route(self, matrix: Matrix, packed: Any, n_ends: int, votes: Votes) -> NDArray[np.int32]:
        """Sends each row of a matrix that the device `holds` down each tree, and adds to `votes.sums`.

        Of `votes`, only `sums` is on the device. Returns the node at which each row ends in each of the
        first `n_ends` trees, shape (n_ends, rows). It is -1 where the row is in the tree's bag.
        """

    @abstractmethod
    def explain(
        self, trees: Iterable[ExplainedTree], read: ReadColumns, sums: NDArray[Any], room: int
    ) -> None:
        """Adds each tree's SHAP values in turn to `sums`, of shape (rows, columns, outputs).

        `room` is the bytes that this may take on the host.
        """

    # Pairs of columns

    @abstractmethod
    def score_pairs(self, planes: Planes, shape: Shape, tiles: Tiles, floor: float) -> ScoredPairs:
        """On the host and in no fixed order, the pairs of some tiles whose scores reach `floor`."""


class Host(Device):
    """A device whose arrays are the host's. It also does the work that is not worth sending to a GPU."""

    @abstractmethod
    def run(self, rule: Callable[..., None], *arguments: Any) -> None:
        """Runs a rule that has no lanes."""

    @abstractmethod
    def shap_values(self, paths: PathTables, branches: Branches, values: Array) -> NDArray[np.float64]:
        """A tree's SHAP values, shape (columns, outputs, rows), for `values` of shape (columns, rows)."""

    def explain(
        self, trees: Iterable[ExplainedTree], read: ReadColumns, sums: NDArray[Any], room: int
    ) -> None:
        for paths, branches, columns in trees:
            n_cells = len(paths.factor) * (2 * len(paths.parent) + len(columns) * (len(paths.value) + 2))
            for rows in pieces(len(sums), room // (16 * n_cells)):
                sums[rows, columns] += self.shap_values(paths, branches, read(rows, columns)).transpose(
                    2, 0, 1
                )

    @abstractmethod
    def bin_entries(
        self, values: NDArray[Any], positions: NDArray[Any], bins: BinEdges, first_bin: NDArray[np.int32]
    ) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """`SparseBlock.bins` for stored values, and whether each position has a value that is no edge."""

    @abstractmethod
    def expected_mi(
        self, objective: Objective, child: NDArray[np.int64], totals: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """What children of so many rows add to a split's expected MI. `totals` is (classes, children)."""

    @abstractmethod
    def drawn_rows(self, keys: Array, strata: Array, n_rows: int, n_drawn: int) -> NDArray[np.uint64]:
        """For the tree of each key, a bit for each row that it draws. Shape (trees, strata)."""

    @abstractmethod
    def probabilities(self, trees: Trees, smoothing: Smoothing) -> NDArray[np.float64]:
        """Each node's class probabilities, shape (nodes, n_classes)."""
