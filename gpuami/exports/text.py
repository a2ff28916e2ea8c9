"""A tree as plain text: indented, as rules, or as the path of a row."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuami.data.phrases import counted
from gpuami.exports.conditions import Condition, child_conditions
from gpuami.exports.outline import outline
from gpuami.exports.wording import NodeTexts, printable, with_names
from gpuami.rules.common import LEAF
from gpuami.tree.model import Model

# Deeper lines state their depth instead, so that the text does not grow quadratically.
_MAX_INDENT = 32
_TOP_COLUMNS = 10


def to_text(
    model: Model,
    max_depth: int | None = None,
    max_values: int | None = 20,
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
    entries, texts = outline(model, max_depth), NodeTexts(model, positive=positive)
    last_child = {entry.parent: position for position, entry in enumerate(entries)}
    lines = []
    margins: list[str] = []  # for each entry, what starts its children's lines
    for position, (node, parent, depth, condition, note) in enumerate(entries):
        start = margin = ""
        if depth > _MAX_INDENT:
            start, margin = f"{margins[parent]}[depth {depth}] ", margins[parent]
        elif depth:
            is_last = last_child[parent] == position
            start = margins[parent] + ("`-- " if is_last else "|-- ")
            margin = margins[parent] + ("    " if is_last else "|   ")
        margins.append(margin)
        test = condition.describe(model.schema, max_values) if condition else "all rows"
        if note:
            lines.append(start + note)
        elif model.tree.column[node] == LEAF:
            lines.append(f"{start}{test} -> {texts.labels[node]}  ({texts.summary(node)})")
        elif texts.positive is not None:
            lines.append(f"{start}{test}  ({texts.summary(node)})")
        else:
            lines.append(f"{start}{test}  ({texts.labels[node]}: {texts.summary(node)})")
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

    Support is the leaf's training rows, and confidence the probability that it gives its class.
    """
    model = with_names(model, feature_names)
    texts, rules = NodeTexts(model), []
    pending: list[tuple[int, dict[int, Condition], dict[int, str]]] = [(0, {}, {})]
    while pending:
        node, merged, words = pending.pop()
        children = child_conditions(model.tree, model.schema, node)
        for child, test in reversed(children.items()):
            if test.column in merged:
                test = test.intersect(merged[test.column])
            text = test.describe(model.schema)
            if len(test.ranges) + bool(test.points) + test.missing > 1:
                text = f"({text})"
            pending.append((child, merged | {test.column: test}, words | {test.column: text}))
        if not children:
            rules.append(
                f"IF {' AND '.join(words.values()) or 'anything'} THEN {texts.labels[node]}"
                f"  (support {texts.support[node]:,}, confidence {texts.confidence(node)}"
                f"{texts.weights_note(node)})"
            )
    return "\n".join(rules)


def explain(
    model: Model,
    nodes: ArrayLike,
    missing: ArrayLike | None = None,
    *,
    feature_names: Iterable[Any] | None = None,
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
        return {
            child: test.describe(model.schema)
            for child, test in child_conditions(model.tree, model.schema, node).items()
        }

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
