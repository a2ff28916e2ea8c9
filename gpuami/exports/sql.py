"""A tree or a forest as one SELECT.

A CASE for each split would nest as deep as the tree, and SQLite's parser fails before 20 levels.
But the first true WHEN wins, so one child of each split needs no test: its WHENs follow in the same
CASE, after those of its siblings and of the rows that stop at the split.

    CASE
      WHEN x <= 1 THEN 'a'          -- the root's smaller child
      WHEN x IS NULL THEN 'b'       -- rows that stop at the root
      WHEN y <= 5 THEN 'b'          -- the larger child's split
      ...

That child is the one with the most leaves. Every other has at most half of them, so the recursion,
and the number of tests joined by AND, is at most log2(leaves) whatever the depth.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.trees import Trees
from gpuami.exports.dialects import Dialect, dialect_named
from gpuami.exports.predicates import chain, tested_columns
from gpuami.exports.wording import (
    child_conditions,
    class_texts,
    leaves_below,
    lookup_tree,
    with_names,
    with_ranks,
)
from gpuami.tree.model import Model
from gpuami.tree.routing import branches_for

# An inner CASE lets a row skip a whole subtree. Beyond this many, pending tests are joined by AND.
MAX_NESTING = 6
MAX_TERMS = 200  # of a sum without parentheses. Up to so many trees are added in the order of `predict`.

Line = tuple[str, int | None]  # of a CASE: its text, and the node whose result ends it, if any


def to_sql(
    model: Model,
    table: str | Sequence[str] = "t",
    dialect: str | None = None,
    keep: Sequence[str] = (),
    *,
    proba: bool = False,
    feature_names: Iterable[Any] | None = None,
) -> str:
    """A SELECT that gives a column `prediction`, with a row for each row of `table`.

    Args:
        model: A tree or a forest.
        table: A name, which dots split into schema and table; or a sequence of such parts.
        dialect: One of `DIALECTS`, or None for SQL that both SQLite and DuckDB run.
        keep: Columns of the table, such as a key, to select before the prediction.
        proba: Adds `proba_LABEL` for each class and, for one tree, `leaf`, which is what `apply` gives.
        feature_names: The table's name for each of the model's columns.
    """
    model, writer = with_names(model, feature_names), dialect_named(dialect)
    proba_names = [f"proba_{label}" for label in class_texts(model)] if proba else []
    _check_names(writer, model.schema.names or [], map(model.schema.name, model.columns.tolist()))
    _check_names(writer, proba_names, proba_names)
    source = ".".join(map(writer.name, table.split(".") if isinstance(table, str) else table))
    kept = [writer.name(str(name)) for name in ([keep] if isinstance(keep, str) else keep)]
    if model.orders:
        model, source = _look_up_ranks(model, writer, source, kept)
    select = _select_forest if model.algorithm == "forest" else _select_tree
    return select(model, writer, source, kept, list(map(writer.name, proba_names)))


def _check_names(dialect: Dialect, names: list[str], used: Iterable[str]) -> None:
    fold = str.lower if dialect.ignores_case else str
    counts = Counter(map(fold, names))
    for name in used:
        if counts[fold(name)] > 1:
            raise ValueError(f"SQL cannot tell column {name!r} from another that differs only in case")


def _look_up_ranks(model: Model, dialect: Dialect, source: str, kept: list[str]) -> tuple[Model, str]:
    """A subquery with ranks for the columns that have an order, and the model that tests its columns."""
    plain = (dialect.name(model.schema.name(j)) for j in model.columns.tolist() if j not in model.orders)
    passed, names = {name.lower() if dialect.ignores_case else name: name for name in [*kept, *plain]}, {}
    selected = [f"t.{name}" for name in passed.values()]
    for column, order in model.orders.items():
        names[column] = f"rank_{column}"
        while dialect.name(names[column]) in passed:
            names[column] += "_"
        tree, ranks = lookup_tree(column, order)
        cases = _Cases(replace(model, trees=tree, orders={}), dialect)
        literals = [*(f"{rank:.0f}" for rank in ranks[:-1]), "NULL"]
        selected.append(f"{cases.write(tree, literals)} AS {dialect.name(names[column])}")
    subquery = f"(SELECT {', '.join(selected)}\nFROM {source} AS t{dialect.no_inlining})"
    return with_ranks(model, names), subquery


def _select_tree(model: Model, dialect: Dialect, source: str, kept: list[str], proba: list[str]) -> str:
    cases, classes = _Cases(model, dialect), [dialect.label(label) for label in model.classes]
    selected = [f"t.{name}" for name in kept]
    selected.append(f"{cases.write(model.tree, [classes[i] for i in model.node_classes])} AS prediction")
    if proba:
        selected += map("{} AS {}".format, cases.probabilities(*next(model.tree_outputs())), proba)
        selected.append(f"{cases.write(model.tree, list(map(str, range(model.tree.n_nodes))))} AS leaf")
    return f"SELECT {', '.join(selected)}\nFROM {source} AS t"


def _select_forest(model: Model, dialect: Dialect, source: str, kept: list[str], proba: list[str]) -> str:
    """A subquery averages the trees as p0, p1 and so on; the outer query takes the first largest."""
    cases, means = _Cases(model, dialect), [f"p{i}" for i in range(len(model.classes))]
    inner = [f"t.{name} AS k{i}" for i, name in enumerate(kept)]
    by_tree = [cases.probabilities(*outputs) for outputs in model.tree_outputs()]
    for mean, terms in zip(means, zip(*by_tree, strict=True), strict=True):
        inner.append(f"({chain(' + ', list(terms), MAX_TERMS)}) / {len(terms)} AS {mean}")
    *firsts, last = map(dialect.label, model.classes)
    # The first class that no later one exceeds is the first largest.
    whens = [
        f"  WHEN {chain(' AND ', [f'{means[i]} >= {later}' for later in means[i + 1 :]])} THEN {label}\n"
        for i, label in enumerate(firsts)
    ]
    outer = [f"k{i} AS {name}" for i, name in enumerate(kept)]
    likeliest = f"CASE\n{''.join(whens)}  ELSE {last}\nEND" if whens else last
    outer += [f"{likeliest} AS prediction", *map("{} AS {}".format, means, proba)]
    subquery = f"SELECT {', '.join(inner)}\nFROM {source} AS t{dialect.no_inlining}"
    return f"SELECT {', '.join(outer)}\nFROM ({subquery}) AS means"


class _Cases:
    """Writes a model's trees as CASE expressions that differ only in what each node gives."""

    def __init__(self, model: Model, dialect: Dialect) -> None:
        self.model, self.dialect, self.columns = model, dialect, tested_columns(model, dialect)
        self.lines = dict[Trees, list[Line]]()
        # A WHEN that is never true, but raises an error for a row that `predict` would refuse.
        whens = [when for column in self.columns.values() for when in column.checks]
        first_error = dialect.fail.format("\n".join(["CASE", *whens, "  END"]))
        self.validation: list[Line] = [(f"  WHEN {first_error} IS NOT NULL THEN NULL", None)] * bool(whens)

    def write(self, tree: Trees, results: list[str]) -> str:
        """The expression that gives `results[node]` for a row that ends at that node."""
        if tree.n_nodes == 1:
            return results[0]
        if tree not in self.lines:
            # A caller may select any one column of the query, so each has the validation, in its first CASE.
            self.lines[tree] = [*(() if self.lines else self.validation), *self._clauses(tree)]
        lines = (text if node is None else f"{text} {results[node]}" for text, node in self.lines[tree])
        return "\n".join(["CASE", *lines, "END"])

    def probabilities(self, tree: Trees, shares: NDArray[np.float64]) -> list[str]:
        """An expression for each class."""
        literals = (list(map(self.dialect.number, p)) for p in shares.T.tolist())
        return [self.dialect.as_double.format(self.write(tree, results)) for results in literals]

    def _clauses(self, tree: Trees) -> Iterator[Line]:
        schema, leaves = self.model.schema, leaves_below(tree)
        for_doubles = replace(tree, branches=branches_for(tree, schema))

        def clauses(node: int, nesting: int, tests: list[str]) -> Iterator[Line]:
            """The lines for rows that pass `tests` and reach `node`."""
            indent = "  " * nesting

            def when(*more: str) -> str:
                pending = [*tests, *more]
                joined = pending[0] if len(pending) == 1 else " AND ".join(f"({test})" for test in pending)
                return f"{indent}WHEN {joined} THEN"

            while children := child_conditions(for_doubles, schema, node):
                column = self.columns[int(tree.column[node])]
                largest = max(reversed(children), key=leaves.__getitem__)
                for child in (child for child in children if child != largest):
                    test = column.test(children[child])
                    if leaves[child] == 1:
                        yield when(test), child
                    elif nesting < MAX_NESTING:
                        yield f"{when(test)} CASE", None
                        yield from clauses(child, nesting + 1, [])
                        yield f"{indent}END", None
                    else:
                        yield from clauses(child, nesting, [*tests, test])
                if stops := column.stop_test(list(children.values()), children[largest]):
                    yield when(stops), node
                node = largest
            yield when() if tests else f"{indent}ELSE", node

        return clauses(0, 1, [])
