"""Which rows are compared with which."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.scoring.counts import Groups
from gpuami.scoring.targets import Target

TESTS = ("shift", "any")
PATTERNS = ("shift", "spread", "table")


@dataclass(frozen=True, eq=False)
class Design:
    """The comparisons to make in every column: one of all classes, or one for each against the rest.

    Attributes:
        strata: Each row's stratum, shape (n,).
    """

    target: Target
    strata: NDArray[np.int32]
    per_class: bool
    omit_missing: bool

    @property
    def n_comparisons(self) -> int:
        return len(self.target.classes) if self.per_class else 1

    @property
    def is_ordered(self) -> bool:
        """Whether the tests use the target's order."""
        return self.target.numbers is not None and not self.per_class

    @property
    def has_direction(self) -> bool:
        return self.per_class or self.is_ordered or len(self.target.classes) == 2

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.target.codes, self.strata, self.target.weighting)

    def by_comparison(self, tables: NDArray[Any]) -> NDArray[Any]:
        """Tables that end in (classes, strata, columns), with comparisons in place of the strata."""
        tables = tables.sum(axis=-2)
        if not self.per_class:
            return tables[..., None, :]
        return np.stack([tables.sum(axis=-2, keepdims=True) - tables, tables], axis=-3)
