"""A tree as plain text: indented, as rules, or as the path of a row. Pictures show the same outline."""

import heapq
import math
from collections.abc import Iterable, Iterator
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuami.data.labels import find_class
from gpuami.data.phrases import counted
from gpuami.devices.trees import Trees
from gpuami.exports.wording import (
    Condition,
    child_conditions,
    child_texts,
    class_texts,
    leaves_below,
    printable,
    with_names,
    with_ranks,
)
from gpuami.rules.common import LEAF
from gpuami.tree.model import Model

Limit = int | None
Heading = tuple[int | None, int, int, str]
_FEW_CHILDREN = 8  # if not all of a node's children fit, at most this many of the largest are shown
_MAX_INDENT = 32  # deeper lines state their depth instead, so that the text does not grow quadratically
_TOP_COLUMNS = 10
MOST_LISTED = 20  # values of a set


def outline(model: Model, max_depth: Limit, max_nodes: Limit, *cut: Limit) -> Iterator[Heading]:
    """Each line's node, the line of its parent, its depth, and the test that leads to it; depth first.

    The largest nodes open first. A line with no node has a note on those that are left out. `cut` has the
    limits of `Condition.describe`.
    """
    for name, limit, least in (("max_depth", max_depth, 0), ("max_nodes", max_nodes, 1)):
        if limit is not None and not (isinstance(limit, Integral) and limit >= least):
            raise ValueError(f"{name} must be None or a whole number of at least {least}, not {limit!r}")
    shown, leaves = _shown(model.tree, max_depth, max_nodes), leaves_below(model.tree)
    pending, position = list[Heading]([(0, -1, 0, "all rows")]), 0
    while pending:
        yield pending[-1]
        node, _, depth, _ = pending.pop()
        tests = {} if node is None else child_texts(model, node, *cut)
        if hidden := sum(leaves[child] for child in tests if child not in shown):
            pending.append((None, position, depth + 1, f"... {counted(hidden, 'more leaf', 'more leaves')}"))
        pending += [(child, position, depth + 1, tests[child]) for child in reversed(tests) if child in shown]
        position += 1


def _shown(tree: Trees, max_depth: Limit, max_nodes: Limit) -> range | set[int]:
    n_shallow = tree.n_nodes if max_depth is None else tree.levels[min(max_depth, tree.depth)].stop
    if max_nodes is None or n_shallow <= max_nodes:
        return range(n_shallow)
    shown, frontier = {0}, [(0, 0)]
    while frontier and (room := max_nodes - len(shown)) >= 2:
        _, node = heapq.heappop(frontier)
        children = range(tree.first_child[node], min(tree.first_child[node + 1], n_shallow))
        largest = sorted((-int(tree.sizes[child]), child) for child in children)
        for rows, child in largest if len(largest) <= room else largest[: min(room, _FEW_CHILDREN)]:
            shown.add(child)
            heapq.heappush(frontier, (rows, child))
    return shown


def percent(share: float) -> str:
    """It reads 0% or 100% only if it is exactly that, so next to those it has more decimals."""
    decimals = max(-math.floor(math.log10(100 * min(share, 1 - share))), 1) if 0 < share < 1 else 1
    return f"{100 * share:.{decimals}f}".removesuffix(".0") + "%"


class NodeTexts:
    """What each node of a single tree predicts, and from how many training rows.

    Attributes:
        labels: Each node's predicted class, as printable text.
        positive: The class whose rate every node gives, likewise; None if each gives its own class's.
        support: Each node's training rows.
        correct: Those of them that have the predicted class.
        confidence: The probability of that class.
    """

    def __init__(self, model: Model, width: int | None = None, positive: Any = None) -> None:
        tree, classes = model.tree, [printable(label, width) for label in class_texts(model)]

        def rows_of(wanted: Any) -> NDArray[np.int64]:
            return np.add.reduceat(tree.count * (tree.count_class == wanted), tree.count_first[:-1])

        correct = rows_of(model.node_classes.repeat(np.diff(tree.count_first)))
        position = 1 if len(classes) == 2 else None
        if positive is not None:
            position = find_class(positive, model.classes, "positive")
        self.labels = [classes[predicted] for predicted in model.node_classes.tolist()]
        self.positive = None if position is None else classes[position]
        self.support: list[int] = tree.sizes.tolist()
        self.correct: list[int] = correct.tolist()
        self._shown: list[int] = self.correct if position is None else rows_of(position).tolist()
        self.confidence = self._rate = model.node_shares(model.node_classes)
        if position is not None:
            self._rate = model.node_shares(np.full(tree.n_nodes, position))
        is_minority = correct < np.maximum.reduceat(tree.count, tree.count_first[:-1])
        is_weighted = tree.is_weighted or (model.class_weight != 1).any()
        self._by_weights = is_minority & (tree.column == LEAF) & is_weighted

    def weights_note(self, node: int) -> str:
        """Empty unless weights made a leaf predict a class that has fewer rows than another."""
        return ", decided by weights" if self._by_weights[node] else ""

    def summary(self, node: int) -> str:
        """The probability, after the `positive` class if there is one, and then the training rows.

        It is "72% of 50 rows" if that is also the share of those rows, and else "71.6%; 36 of 50 rows".
        """
        rate, shown, support = percent(self._rate[node]), self._shown[node], self.support[node]
        rate += "" if rate == percent(shown / support) else f"; {shown:,}"
        rate += f" of {counted(support, 'row')}"
        return (rate if self.positive is None else f"{self.positive}: {rate}") + self.weights_note(node)


def to_text(
    model: Model,
    max_depth: Limit = None,
    max_values: Limit = MOST_LISTED,
    *,
    feature_names: Iterable[Any] | None = None,
    positive: Any = None,
) -> str:
    """One line a node, indented by depth; for a forest, a summary.

    Nodes below `max_depth`, and a test's values after the first `max_values`, are only counted.
    Every node gives the probability and the training rows of the class `positive`, which of two classes is
    by default the later.
    """
    model = with_names(model, feature_names)
    if model.algorithm == "forest":
        return _forest_summary(model)
    headings, texts = list(outline(model, max_depth, None, max_values)), NodeTexts(model, positive=positive)
    last_child = {parent: position for position, (_, parent, _, _) in enumerate(headings)}
    lines, margins = [], list[str]()  # for each heading, what starts its children's lines
    for position, (node, parent, depth, title) in enumerate(headings):
        start = margin = ""
        if depth > _MAX_INDENT:
            start, margin = f"{margins[parent]}[depth {depth}] ", margins[parent]
        elif depth:
            marks = ("`-- ", "    ") if last_child[parent] == position else ("|-- ", "|   ")
            start, margin = (margins[parent] + mark for mark in marks)
        margins.append(margin)
        if node is None:
            lines.append(start + title)
        elif model.tree.column[node] == LEAF:
            lines.append(f"{start}{title} -> {texts.labels[node]}  ({texts.summary(node)})")
        else:
            label = f"{texts.labels[node]}: " * (texts.positive is None)
            lines.append(f"{start}{title}  ({label}{texts.summary(node)})")
    return "\n".join(lines)


def _forest_summary(model: Model) -> str:
    leaves = model.trees.n_leaves / len(model.trees)
    lines = [
        f"Forest of {counted(len(model.trees), 'tree')} on {counted(model.schema.n_columns, 'column')}"
        f" and {counted(len(model.classes), 'class', 'classes')}",
        f"Mean leaves: {leaves:,.1f}",
        f"Greatest depth: {max(tree.depth for tree in model.trees):,}",
    ]
    if model.out_of_bag_accuracy is not None:
        lines.append(f"Out-of-bag accuracy: {model.out_of_bag_accuracy:.1%}")
    shares = np.zeros(0) if model.earned is None else model.importances
    if top := [column for column in np.argsort(-shares, kind="stable")[:_TOP_COLUMNS] if shares[column] > 0]:
        lines.append("Most important columns:")
        lines += [f"{shares[column]:8.1%}  {printable(model.schema.name(column))}" for column in top]
    return "\n".join(lines)


def to_rules(model: Model, *, feature_names: Iterable[Any] | None = None) -> str:
    """One if-then rule a leaf, with the tests on each column merged into one.

    Support is the leaf's training rows, and confidence the probability that it gives its class. A long set
    from a column's order is given by its ranks, which are listed once, after the rules.
    """
    model = with_names(model, feature_names)
    ranked = with_ranks(model, {j: f"rank({model.schema.name(j)})" for j in model.orders}).schema
    texts, rules, by_rank = NodeTexts(model), [], set[int]()

    def describe(test: Condition) -> str:
        if test.column not in model.orders:
            return test.describe(model.schema)
        listed, is_negated = test.categories(model.orders[test.column])
        if len(listed.intervals) <= MOST_LISTED:
            return listed.describe(model.schema, negated=is_negated)
        by_rank.add(test.column)
        return test.describe(ranked)

    pending: list[tuple[int, dict[int, Condition], dict[int, str]]] = [(0, {}, {})]
    while pending:
        node, merged, words = pending.pop()
        children = child_conditions(model.tree, model.schema, node)
        for child, test in reversed(children.items()):
            if test.column in merged:
                test = test.intersect(merged[test.column])
            text = describe(test)
            if len(test.ranges) + bool(test.points) + test.missing > 1:
                text = f"({text})"
            pending.append((child, merged | {test.column: test}, words | {test.column: text}))
        if not children:
            rules.append(
                f"IF {' AND '.join(words.values()) or 'anything'} THEN {texts.labels[node]}"
                f"  (support {texts.support[node]:,}, confidence {percent(texts.confidence[node])}"
                f"{texts.weights_note(node)})"
            )
    for column in sorted(by_rank):
        order, name = model.orders[column], printable(ranked.name(column))
        for rank in np.unique(order.ranks).tolist():
            listed, _ = Condition(column, [(rank, rank)], False).categories(order)
            rules.append(f"{name} = {rank} for {listed.describe(model.schema)}")
        rules.append(f"{name} = {order.others} for any other value")
    return "\n".join(rules)


def explain(
    model: Model, nodes: ArrayLike, missing: Any = None, *, feature_names: Iterable[Any] | None = None
) -> list[list[str]]:
    """For each row, the tests that it passed from the root down, given the node where it ended.

    With `missing`, as `gpuami.api.predict.stops` gives it, a row that reached no leaf also gets the reason.
    """
    model = with_names(model, feature_names)
    parent, ends = model.tree.parent.tolist(), np.asarray(nodes)
    if ends.ndim != 1 or not all(type(end) is int and 0 <= end < len(parent) for end in set(ends.tolist())):
        raise ValueError(f"nodes must be a list of whole numbers from 0 to {len(parent) - 1}")

    @cache
    def tests(node: int) -> dict[int, str]:
        return child_texts(model, node, MOST_LISTED if model.tree.column[node] in model.orders else None)

    @cache
    def path(node: int) -> list[str]:
        passed = []
        while node:
            passed.append(tests(parent[node])[node])
            node = parent[node]
        return passed[::-1]

    paths = [path(end).copy() for end in ends.tolist()]
    if missing is not None and paths:
        columns, missing = model.tree.column[ends], np.asarray(missing)
        for row in np.flatnonzero(columns != LEAF):
            why = "is missing" if missing[row] else "has an unseen value"
            paths[row].append(f"stopped: {printable(model.schema.name(columns[row]))} {why}")
    return paths
