"""Models built without the grower, and a naive router to judge exports by."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from gpuami.data.schema import Kind, Schema
from gpuami.devices.trees import Trees, concatenate
from gpuami.rules.common import LEAF, STOP, Branches
from gpuami.tree.model import Model

INF = math.inf
DAY = 86400.0
ODD_NAME = '5" <pipe> & co\\'


@dataclass
class Split:
    """Branches are (low, high, position in `children`). A leaf is a dict from class to rows."""

    column: int
    branches: list
    children: list
    missing: int = STOP
    counts: Counter = field(init=False)

    def __post_init__(self):
        self.counts = sum(map(counts_of, self.children), Counter())


def counts_of(node):
    return node.counts if isinstance(node, Split) else Counter(node)


def above(value):
    return math.nextafter(value, INF)


def threshold(column, cut, left, right, missing=STOP):
    return Split(column, [(-INF, cut, 0), (above(cut), INF, 1)], [left, right], missing)


def is_missing(column, present, absent):
    return Split(column, [(-INF, INF, 0)], [present, absent], 1)


def points(column, child_of, children, missing=STOP):
    return Split(column, [(v, v, child) for v, child in sorted(child_of.items())], children, missing)


def flatten(root):
    nodes, parent, missing, branches, first = [root], [-1], [], [], [0]
    for number, node in enumerate(nodes):
        missing.append(STOP)
        if isinstance(node, Split):
            branches += [(low, high, len(nodes) + child) for low, high, child in node.branches]
            missing[-1] = STOP if node.missing == STOP else len(nodes) + node.missing
            parent += [number] * len(node.children)
            nodes += node.children  # the list is the queue
        first.append(len(branches))
    column = np.array([getattr(node, "column", LEAF) for node in nodes], np.int32)
    low, high, child = np.array(branches, float).reshape(-1, 3).T.copy()
    counts = [sorted(counts_of(node).items()) for node in nodes]
    count_class, count = np.concatenate(counts).T.copy()
    return Trees(
        np.array(parent, np.int32),
        column,
        Branches(np.array(first), low, high, child.astype(np.int32), np.array(missing, np.int32)),
        np.cumsum([0, *map(len, counts)]),
        count_class.astype(np.int32),
        count,
        np.where(column == LEAF, 0, 1.5),
    )


def schema_of(columns):
    """From a dict of name to `Kind` or vocabulary."""
    vocabularies = {i: kind for i, kind in enumerate(columns.values()) if isinstance(kind, list)}
    kinds = np.array([Kind.TEXT if isinstance(k, list) else k for k in columns.values()], np.uint8)
    return Schema(kinds, kinds >= Kind.TEXT, list(columns), vocabularies)


def model_of(*roots, columns=None, classes=(0, 1), **settings):
    return Model(
        "ami" if len(roots) == 1 else "forest",
        schema_of(columns or {"x": Kind.NUMBER}),
        np.asarray(classes),
        concatenate([flatten(root) for root in roots]),
        np.ones(len(classes)),
        1.0,
        **settings,
    )


COLUMNS = {
    "size": Kind.NUMBER,
    ODD_NAME: ["NA", "None", "O'Neil", "x,y"],
    "day": Kind.DATE,
    "member": Kind.BOOLEAN,
}
CLASSES = ["007", "1.50", "it's"]


def every_form():
    """A tree with every form of split."""
    day = threshold(2, 18262 * DAY, {0: 5}, is_missing(0, {1: 4}, {2: 3}))
    subset = points(1, {0: 0, 2: 1, 3: 0}, [day, {1: 9, 2: 1}], missing=1)
    multiway = points(3, {0: 0, 1: 1}, [{0: 2}, {1: 6}, {2: 1}], missing=2)
    bins = Split(
        0, [(-INF, 3.0, 0), (above(4.0), 7.25, 1), (above(7.25), INF, 2)], [{2: 8}, multiway, {0: 7}]
    )
    root = threshold(0, 2.5, subset, bins, missing=0)
    return model_of(root, columns=COLUMNS, classes=CLASSES, params={"max_depth": None}, target="kind")


def small_forest():
    roots = threshold(0, 0.1, {0: 3}, {1: 2}), {0: 1, 1: 4}
    return model_of(*roots, classes=[-7, 40], params={"n_estimators": 2}, out_of_bag_accuracy=0.75)


def chain(depth, n_columns=1):
    """Level i sends values up to i to a leaf of class i % 2, testing the columns in turn."""
    node = {depth % 2: 1}
    for level in reversed(range(depth)):
        node = threshold(level % n_columns, level, {level % 2: 1}, node)
    return model_of(node, columns={f"x{i}": Kind.NUMBER for i in range(n_columns)})


HARD_NUMBERS = [-INF, -1.7976931348623157e308, -5e-324, 0.0, 5e-324, 3e-310, 1e-9, 0.1, above(0.1)]
HARD_NUMBERS += [1 / 3, 2.0, 16777216.0, 16777217.0, 2.0**53, 1e22, 1.2e308, 1.7976931348623157e308, INF]
HARD_DATES = [-DAY, -0.5, 0.0, 18262 * DAY, 18262.5 * DAY, 1.6e9, 1600000000.000001, 1600000019.999999]
VALUES = [HARD_NUMBERS, [0.0, 1.0, 2.0, 3.0], HARD_DATES, [0.0, 1.0]]


def random_model(seed, depth=4):
    """Splits of random forms on `COLUMNS`, at `VALUES`."""
    rng = np.random.default_rng(seed)

    def grow(depth):
        if depth == 0:
            return {int(rng.integers(3)): int(rng.integers(1, 9))}
        column = int(rng.integers(4))
        values = VALUES[column]
        values = sorted(rng.choice(values, rng.integers(2, min(len(values), 5) + 1), replace=False).tolist())
        form = rng.choice(["missing", "subset", "multiway"] + ["threshold", "bins"] * 2 * (column != 1))
        if form == "missing":
            return is_missing(column, grow(depth - 1), grow(depth - 1))
        if form == "threshold":
            return threshold(column, values[0], grow(depth - 1), grow(depth - 1), int(rng.integers(-1, 2)))
        intervals = [(value, value) for value in values]
        if form == "bins":
            intervals = list(zip([-INF, *map(above, values[:-1])], values, strict=True))
            if len(intervals) > 2:
                del intervals[1]
        n = 2 if form == "subset" else len(intervals)
        missing = int(rng.integers(-1, n + 1))
        children = [grow(int(rng.integers(depth))) for _ in range(max(n, missing + 1))]
        return Split(column, [(*pair, i % n) for i, pair in enumerate(intervals)], children, missing)

    return model_of(grow(depth), columns=COLUMNS, classes=CLASSES)


def random_forest(seeds, depth=4):
    trees = [random_model(seed, depth).tree for seed in seeds]
    return replace(random_model(0, 0), algorithm="forest", trees=concatenate(trees))


def random_rows(seed, n_rows):
    """Coded rows for `random_model`, with missing values and unseen text (-1)."""
    rng = np.random.default_rng(seed)
    numbers, text, dates, flags = VALUES
    pools = [[*numbers, *map(above, numbers)], [*text, -1.0], [*dates, *(d + 1 for d in dates[::3])], flags]
    return np.column_stack([rng.choice([*pool, np.nan], n_rows) for pool in pools])


def step(tree, node, row):
    """The child to which a node sends a coded row, or `STOP`."""
    b = tree.branches
    value, own = row[tree.column[node]], slice(b.first[node], b.first[node + 1])
    found = b.child[own][(b.low[own] <= value) & (value <= b.high[own])]
    return int(b.missing[node] if math.isnan(value) else found[0] if len(found) else STOP)


def route(tree, row):
    """The node where a coded row ends."""
    node = 0
    while tree.column[node] != LEAF and (child := step(tree, node, row)) != STOP:
        node = child
    return node


def predict(model, rows):
    return model.classes[model.node_classes[[route(model.tree, row) for row in rows]]].tolist()


def predict_proba(model, rows):
    by_tree = (
        replace(model, trees=tree).node_probabilities()[[route(tree, row) for row in rows]]
        for tree in model.trees
    )
    return model.weigh(sum(by_tree) / len(model.trees))
