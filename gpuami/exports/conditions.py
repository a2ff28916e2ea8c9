"""The test that leads to a node. Every export reads the tree's branches through this module."""

import math
from typing import NamedTuple

from gpuami.data.schema import Kind, Schema
from gpuami.devices.trees import Trees
from gpuami.exports.wording import printable, value_text

Interval = tuple[float, float]
ANY_VALUE = [(-math.inf, math.inf)]


class Condition(NamedTuple):
    """A column's value lies in one of some closed, ascending intervals or, if `missing`, is missing."""

    column: int
    intervals: list[Interval]
    missing: bool

    @property
    def points(self) -> list[float]:
        return [low for low, high in self.intervals if low == high]

    @property
    def ranges(self) -> list[Interval]:
        return [(low, high) for low, high in self.intervals if low < high]

    def intersect(self, other: "Condition") -> "Condition":
        """The condition that both hold. They must be on one column."""
        ours, theirs, shared = self.intervals, other.intervals, []
        i = j = 0
        while i < len(ours) and j < len(theirs):
            low, high = max(ours[i][0], theirs[j][0]), min(ours[i][1], theirs[j][1])
            if low <= high:
                shared.append((low, high))
            i, j = i + (ours[i][1] == high), j + (theirs[j][1] == high)
        return Condition(self.column, shared, self.missing and other.missing)

    def describe(self, schema: Schema, max_values: int | None = None, width: int | None = None) -> str:
        """In words, listing at most `max_values` values and cutting users' text to `width` characters."""
        name = printable(schema.name(self.column), width)
        if self.intervals == ANY_VALUE:
            return f"{name} is anything" if self.missing else f"{name} is not missing"
        if not self.intervals and self.missing:
            return f"{name} is missing"

        def show(value: float) -> str:
            return value_text(schema, self.column, value, width)

        parts = []
        for low, high in self.ranges:
            if low == -math.inf:
                parts.append(f"{name} <= {show(high)}")
            elif high == math.inf:
                parts.append(f"{name} > {show(below(low))}")
            else:
                parts.append(f"{show(below(low))} < {name} <= {show(high)}")
        points = self.points
        if len(points) == 1:
            parts.append(f"{name} = {show(points[0])}")
        elif points or not parts:
            listed = [show(point) for point in points[:max_values]]
            if len(listed) < len(points):
                listed.append(f"... {len(points) - len(listed):,} more")
            parts.append(f"{name} in {{{', '.join(listed)}}}")
        return " or ".join(parts) + (" or missing" if self.missing else "")


def below(value: float) -> float:
    """The next double down: the threshold that an interval starting at `value` lies above."""
    return math.nextafter(value, -math.inf)


def child_conditions(tree: Trees, schema: Schema, node: int) -> dict[int, Condition]:
    """The condition that leads to each child of a node, in the children's order. Empty for a leaf."""
    children = range(*tree.first_child[node : node + 2].tolist())
    if not children:
        return {}
    branches, column = tree.branches, int(tree.column[node])
    own = slice(branches.first[node], branches.first[node + 1])
    is_boolean = int(schema.kinds[column]) == Kind.BOOLEAN
    intervals: dict[int, list[Interval]] = {child: [] for child in children}
    for low, high, child in zip(
        branches.low[own].tolist(), branches.high[own].tolist(), branches.child[own].tolist(), strict=True
    ):
        if is_boolean and [(low, high)] != ANY_VALUE:  # "= True" says more than "> 0.5"
            intervals[child] += [(value, value) for value in (0.0, 1.0) if low <= value <= high]
        else:
            intervals[child].append((low, high))
    missing = int(branches.missing[node])
    return {child: Condition(column, intervals[child], child == missing) for child in children}
