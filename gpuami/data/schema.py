"""What a model knows about its input columns."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Kind(IntEnum):
    """How a column's values become the numbers that trees test. Missing is always NaN."""

    NUMBER = 0  # as it is
    DATE = 1  # seconds since 1970-01-01 00:00 UTC
    TEXT = 2  # position in the column's vocabulary; -1 for text that is not in it
    BOOLEAN = 3  # 0 or 1


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns of a training table.

    Attributes:
        kinds: A `Kind` for each column, shape (d,).
        categorical: Whether each column is unordered, shape (d,). Text always is.
        names: The columns' names, or None if the table had none.
        vocabularies: For each text column's position, its distinct values in code point order.
    """

    kinds: NDArray[np.uint8]
    categorical: NDArray[np.bool_]
    names: list[str] | None = None
    vocabularies: dict[int, list[str]] = field(default_factory=dict)

    @property
    def n_columns(self) -> int:
        return len(self.kinds)

    def name(self, column: int) -> str:
        """The column's name; `x0`, `x1` and so on if the table had none."""
        return f"x{column}" if self.names is None else self.names[column]
