"""A tree's tests as every export reads them, and its values and labels as exact text that is safe to show."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.labels import label_text
from gpuami.data.phrases import counted
from gpuami.data.schema import Kind, Schema
from gpuami.devices.trees import Trees
from gpuami.rules.common import LEAF, Branches
from gpuami.tree.model import Model
from gpuami.tree.orders import Order

Interval = tuple[float, float]
ANY_VALUE = [(-math.inf, math.inf)]
# Controls, line separators, overrides of the writing direction, and what XML or UTF-8 cannot hold.
_UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# Categories that could be mistaken for the syntax around them.
_AMBIGUOUS = re.compile(r'^$|^[\s"]|\s$|[,{}]|\bmissing$| (or|AND|THEN|->) ')
_MAX_SECONDS = 1e15  # far beyond any calendar, and well within datetime64


def printable(text: str, width: int | None = None) -> str:
    r"""The text with control characters spelled out (`\n`, `\x1b`), and its middle cut to fit `width`."""
    if not text.isprintable():
        text = _UNSHOWABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    if width is None or len(text) <= width:
        return text
    return f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"


def number_text(value: float) -> str:
    """The shortest text that reads back as the same double."""
    return repr(value + 0.0).removesuffix(".0")  # adding 0 clears the sign of -0


def date_text(seconds: float) -> str:
    """ISO 8601 in UTC, with no time at midnight and the fewest decimals that read back the same."""
    if abs(seconds) > _MAX_SECONDS:
        return number_text(seconds)
    whole = math.floor(seconds)
    fraction = f"{Decimal(repr(seconds)) - whole:f}"[1:] if seconds != whole else ""
    return f"{np.datetime64(whole, 's')}{fraction}".replace("T", " ").removesuffix(" 00:00:00")


def value_text(schema: Schema, column: int, value: float, width: int | None = None) -> str:
    """What a number that a tree tests stands for in its column."""
    kind = int(schema.kinds[column])
    if kind == Kind.TEXT:
        text = printable(schema.vocabularies[column][int(value)], width)
        return '"' + text.replace('"', '""') + '"' if _AMBIGUOUS.search(text) else text
    if kind == Kind.BOOLEAN:
        return str(bool(value))
    return date_text(value) if kind == Kind.DATE else number_text(value)


def class_texts(model: Model) -> list[str]:
    """Each class as the training data wrote it; not yet `printable`."""
    return model.spellings or list(map(label_text, model.classes))


def with_names(model: Model, names: Iterable[Any] | None) -> Model:
    """The model with its columns renamed, unless `names` is None."""
    if names is None:
        return model
    texts = [names] if isinstance(names, str) else list(map(label_text, names))
    if len(texts) != model.schema.n_columns:
        n_columns = counted(model.schema.n_columns, "column")
        raise ValueError(f"feature_names has {counted(len(texts), 'name')}, but the model has {n_columns}")
    return replace(model, schema=replace(model.schema, names=texts))


def with_ranks(model: Model, names: dict[int, str]) -> Model:
    """The model of a table in which the columns that have orders hold their ranks, under these `names`."""
    schema, kinds = model.schema, model.schema.kinds.copy()
    kinds[list(model.orders)] = Kind.NUMBER
    renamed = [names.get(j) or schema.name(j) for j in range(schema.n_columns)] if names else schema.names
    return replace(model, schema=replace(schema, names=renamed, kinds=kinds))


class Condition(NamedTuple):
    """A column's value lies in one of some closed, ascending intervals or, if `missing`, is missing.

    Where the model has an order for the column, the intervals are of ranks.
    """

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

    def categories(self, order: Order, reaching: "Condition | None" = None) -> tuple["Condition", bool]:
        """The categories whose ranks pass, and False; or if unseen ones pass, those that fail, and True.

        Only those count that passed the tests above, which are merged in `reaching`.
        """
        ranks = np.append(order.ranks, order.others)
        passes, reaches = (
            sum(((low <= ranks) & (ranks <= high) for low, high in intervals), np.zeros(len(ranks))) > 0
            for intervals in (self.intervals, reaching.intervals if reaching else ANY_VALUE)
        )
        is_negated = bool(passes[-1] and reaches[-1])
        values = order.values[(reaches & (passes != is_negated))[:-1]].tolist()
        return self._replace(intervals=list(zip(values, values, strict=True))), is_negated

    def describe(
        self, schema: Schema, max_values: int | None = None, width: int | None = None, negated: bool = False
    ) -> str:
        """In words, listing at most `max_values` values and cutting users' text to `width` characters."""
        name = printable(schema.name(self.column), width)
        if self.intervals == ([] if negated else ANY_VALUE):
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
            parts.append(f"{name} {'!' * negated}= {show(points[0])}")
        elif points or not parts:
            listed = [show(point) for point in points[:max_values]]
            if len(listed) < len(points):
                listed.append(f"... {len(points) - len(listed):,} more")
            parts.append(f"{name} {'not ' * negated}in {{{', '.join(listed)}}}")
        return " or ".join(parts) + (" or missing" if self.missing else "")


def below(value: float) -> float:
    """The next double down: the threshold that an interval starting at `value` lies above."""
    return math.nextafter(value, -math.inf)


def child_conditions(tree: Trees, schema: Schema, node: int) -> dict[int, Condition]:
    """The condition that leads to each child of a node, in the children's order. Empty for a leaf."""
    children = range(*tree.first_child[node : node + 2].tolist())
    if not children:
        return {}
    column = int(tree.column[node])
    is_boolean = int(schema.kinds[column]) == Kind.BOOLEAN
    intervals: dict[int, list[Interval]] = {child: [] for child in children}
    first, *arrays, missing = tree.branches
    own = (each[first[node] : first[node + 1]].tolist() for each in arrays)
    for low, high, child in zip(*own, strict=True):
        if is_boolean and [(low, high)] != ANY_VALUE:  # "= True" says more than "> 0.5"
            intervals[child] += [(value, value) for value in (0.0, 1.0) if low <= value <= high]
        else:
            intervals[child].append((low, high))
    return {child: Condition(column, intervals[child], child == int(missing[node])) for child in children}


def child_texts(model: Model, node: int, max_values: int | None, width: int | None = None) -> dict[int, str]:
    """The same in words, for a single tree. Ranks are spelled out as the categories that reach the node."""
    tree, schema = model.tree, model.schema
    tests, column, texts = child_conditions(tree, schema, node), int(tree.column[node]), {}
    if column not in model.orders:
        return {child: test.describe(schema, max_values, width) for child, test in tests.items()}
    reaching = Condition(column, ANY_VALUE, True)
    while (parent := tree.parent[node]) >= 0:
        if tree.column[parent] == column:
            reaching = reaching.intersect(child_conditions(tree, schema, parent)[node])
        node = parent
    for child, test in tests.items():
        listed, is_negated = test.categories(model.orders[column], reaching)
        texts[child] = listed.describe(schema, max_values, width, is_negated)
    return texts


def leaves_below(tree: Trees) -> list[int]:
    """The number of leaves at or below each node."""
    leaves, parent = (tree.column == LEAF).astype(int).tolist(), tree.parent.tolist()
    for node in range(tree.n_nodes - 1, 0, -1):
        leaves[parent[node]] += leaves[node]
    return leaves


def lookup_tree(column: int, order: Order) -> tuple[Trees, NDArray[np.float64]]:
    """One split with a child for each rank, and the rank at each node. It matches values as any split does.

    With it, SQL and ONNX look a value's rank up once, and the trees test that. Rare and unseen values stop at
    the root, and missing ones go to the last node, whose rank is NaN.
    """
    ranks, child = np.unique(order.ranks, return_inverse=True)
    n = len(ranks) + 2
    below, first = np.arange(n) > 0, np.r_[0, np.full(n, len(child))]
    branches = Branches(first, order.values, order.values, child + 1, np.where(below, LEAF, n - 1))
    no_counts = np.zeros(n + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.int64), np.zeros(n)
    tree = Trees(below.astype(np.int32) - 1, np.where(below, LEAF, column), branches, *no_counts)
    return tree, np.r_[order.others, ranks, np.nan]
