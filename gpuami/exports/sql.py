"""A tree as one SELECT.

A CASE for each split would nest as deep as the tree, and SQLite's parser gives out before 20 levels.
But the first WHEN that holds wins, so one child of each split needs no test: once its siblings and the
rows that stop are dealt with, its own WHENs follow in the same CASE.

    CASE
      WHEN x <= 1 THEN 'a'          -- the root's smaller child
      WHEN x IS NULL THEN 'b'       -- rows that stop at the root
      WHEN y <= 5 THEN 'b'          -- the larger child's split
      ...

That child is the one with the most leaves, so every other has at most half of them, and at most
log2(leaves) tests are ever pending, whatever the depth.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from gpuami.exports.conditions import ANY_VALUE, Condition, below, child_conditions
from gpuami.exports.dialects import Writer
from gpuami.exports.outline import leaves_below
from gpuami.tree.model import Model
from gpuami.tree.tree import LEAF

# An inner CASE lets a row skip a whole subtree. Beyond this many, pending tests are joined by AND.
MAX_NESTING = 6


def to_sql(
    model: Model, table: str | Sequence[str] = "t", dialect: str | None = None, keep: Sequence[str] = ()
) -> str:
    """A SELECT that gives a column `prediction`, with a row for each row of `table`.

    Args:
        model: A single tree.
        table: A name, which dots split into schema and table; or a sequence of such parts.
        dialect: One of `DIALECTS`, or None for SQL that both SQLite and DuckDB run.
        keep: Columns of the table, such as a key, to select before the prediction.
    """
    writer = Writer(model.schema, dialect)
    _check_names(model)
    source = ".".join(map(writer.name, table.split(".") if isinstance(table, str) else table))
    kept = "".join(f"t.{writer.name(name)}, " for name in ([keep] if isinstance(keep, str) else keep))
    return f"SELECT {kept}{_prediction(model, writer)} AS prediction\nFROM {source} AS t"


def _check_names(model: Model) -> None:
    spellings = Counter(name.lower() for name in model.schema.names or ())
    for column in np.setdiff1d(model.tree.column, LEAF):
        if spellings[(name := model.schema.name(column)).lower()] > 1:
            raise ValueError(f"SQL cannot tell column {name!r} from another that differs only in case")


def _prediction(model: Model, writer: Writer) -> str:
    classes = [writer.label(label) for label in model.classes]
    labels = [classes[predicted] for predicted in model.node_classes]
    leaves = leaves_below(model.tree)
    if leaves[0] == 1:
        return labels[0]

    def clauses(node: int, nesting: int, tests: list[str]) -> Iterator[str | tuple[int, int, list[str]]]:
        """The lines for rows that pass `tests` and reach `node`; a tuple stands for a subtree's lines."""
        indent = "  " * nesting

        def when(*more: str) -> str:
            pending = [*tests, *more]
            joined = pending[0] if len(pending) == 1 else " AND ".join(f"({test})" for test in pending)
            return f"{indent}WHEN {joined} THEN"

        while children := child_conditions(model, node):
            largest = max(reversed(children), key=leaves.__getitem__)
            for child, condition in children.items():
                if child == largest:
                    continue
                test = writer.test(condition)
                if leaves[child] == 1:
                    yield f"{when(test)} {labels[child]}"
                elif nesting < MAX_NESTING:
                    yield from (f"{when(test)} CASE", (child, nesting + 1, []), f"{indent}END")
                else:
                    yield child, nesting, [*tests, test]
            if stops := _stops(writer, list(children.values()), children[largest]):
                yield f"{when(stops)} {labels[node]}"
            node = largest
        yield f"{when()} {labels[node]}" if tests else f"{indent}ELSE {labels[node]}"

    lines, stack = ["CASE"], [clauses(0, 1, [])]
    while stack:
        item = next(stack[-1], None)
        if item is None:
            stack.pop()
        elif isinstance(item, str):
            lines.append(item)
        else:
            stack.append(clauses(*item))
    return "\n".join([*lines, "END"])


def _stops(writer: Writer, conditions: list[Condition], last: Condition) -> str | None:
    """The test for rows that stop at a split, among those that no child but `last` could still take."""
    lows, highs = zip(*sorted(pair for c in conditions for pair in c.intervals) or [(0.0, 0.0)], strict=True)
    has_gaps = [(lows[0], highs[-1])] != ANY_VALUE or tuple(map(below, lows[1:])) != highs[:-1]
    if has_gaps:
        return f"NOT COALESCE({writer.test(last)}, FALSE)"
    return None if any(c.missing for c in conditions) else f"{writer.value(last.column)} IS NULL"
