"""A table as one device sees it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device, Matrix
from gpuami.devices.blocks import Block
from gpuami.devices.level import Level
from gpuami.rules.common import Array, BinEdges


@dataclass(frozen=True, eq=False)
class BinnedMatrix:
    """A matrix of numbers, with its bins and its codes.

    Attributes:
        matrix: The raw values, from which winning splits are refined and rows routed.
        bins: On the host.
        exact: Whether each column's codes tell all its values apart.
        split_types: How each column may divide a node.
    """

    device: Device
    matrix: Matrix
    bins: BinEdges
    exact: NDArray[np.bool_]
    split_types: NDArray[np.int64]
    blocks: list[Block]

    @cached_property
    def device_bins(self) -> BinEdges:
        return BinEdges(*self.device.send(*self.bins))

    @cached_property
    def homes(self) -> NDArray[np.int32]:
        """Each column's block, and its position there. Shape (2, d)."""
        homes = np.empty((2, len(self.exact)), np.int32)
        for index, block in enumerate(self.blocks):
            homes[0, block.columns], homes[1, block.columns] = index, np.arange(len(block.columns))
        return homes

    @property
    def is_lazy(self) -> bool:
        """Whether `matrix` is no array, but works its numbers out as they are needed."""
        return hasattr(self.matrix, "take_by_node")

    def reached(self) -> Iterator[Block]:
        """Each block in turn, on the device."""
        return self.device.store.reach(self.blocks)

    def take(self, level: Level, columns: NDArray[Any]) -> Array:
        """For each element of `level.rows`, its raw value in its node's column, as float64."""
        device = self.device
        if self.is_lazy:
            return device.send(self.matrix.take_by_node(device.fetch(level.rows), level.sizes, columns))[0]
        return device.take(self.matrix, level, columns)
