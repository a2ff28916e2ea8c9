"""The rows of a search for interactions, and the base model that every pair's regression starts from."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.labels import read_column
from gpuami.data.schema import Kind
from gpuami.devices.base import Device
from gpuami.devices.memory import pieces
from gpuami.devices.threads import run_tasks
from gpuami.scoring.columns import map_codes, pool_rare
from gpuami.scoring.pairs.confirmation import Confirmed, Tails, Variable, confirm, has_effect, standardised
from gpuami.scoring.pairs.regression import Floats, regress
from gpuami.scoring.pairs.screen import MOST_VALUES, Grouping, large_strata
from gpuami.scoring.targets import Target, encode_strata, strata_columns

Reader = Callable[[NDArray[np.intp]], NDArray[Any]]  # some ascending columns' values, shape (columns, rows)

STRONG_ERROR_RATE = 0.05  # over all columns
MOST_STRONG = 32  # columns
ROWS_PER_TERM = 20
BYTES_PER_READ_CELL, MOST_READ_BYTES = 32, 1 << 28
THREAD_BYTES = 1 << 23  # threads with smaller regressions than this only wait for each other
MISSING = 2 * MOST_VALUES  # above every code


def covariate_columns(covariates: Any, n: int) -> Iterator[tuple[Floats, bool]]:
    """Each one's values, with NaN where missing, and whether they are ordered."""
    for given in [] if covariates is None else strata_columns(covariates, n):
        column = read_column(given, "covariates")
        if len(column) != n:
            raise ValueError(f"covariates has {len(column)} values, but X has {n} rows")
        is_text = column.kind == Kind.TEXT
        values = np.where(column.present(), column.cells if is_text else column.numbers(), np.nan)
        yield values.astype(np.float64), not (is_text or column.categorical)


def covariate_terms(values: Floats, is_ordered: bool) -> Floats:
    if np.isinf(values).any():
        raise ValueError("covariates has an infinite value.")
    if is_ordered:
        return standardised(values)[0][None]
    # In order of appearance, so that the way in which categories are coded changes no bit.
    levels = values[np.sort(np.unique(values, return_index=True)[1])]
    if len(levels) > max(len(values) // ROWS_PER_TERM, MOST_VALUES):
        raise ValueError(f"covariates has a column of {len(levels):,} categories; give it as strata.")
    return (values == levels[1:, None]).astype(np.float64)


class Study:
    """It must be made and used within `repeatable`. Columns that `grouping` leaves out are covariates too.

    Attributes:
        rows: The table's rows that have every covariate, in order of stratum.
        classes: The label of each row of the base model's outcome.
        origin, unit: The outcome of a quantity is that less its origin, in this unit.
        strong: The single columns that the base model has been given.
        spare_terms: How many more terms it may be given.
    """

    def __init__(
        self, host: Device, read: Reader, grouping: Grouping, target: Target, strata: Any, covariates: Any
    ) -> None:
        self.host, self.read, self.grouping, self.strong = host, read, grouping, list[int]()
        n, strata = len(target.codes), encode_strata(strata, target)
        columns, rows = list(covariate_columns(covariates, n)), np.argsort(strata, kind="stable")
        if len(named := grouping.left_out):
            columns += zip(read(named).astype(np.float64), grouping.is_ordered[named], strict=True)
        for values, _ in columns:
            rows = rows[~np.isnan(values[rows])]
        found, sizes = np.unique(codes := target.codes[rows], return_counts=True)
        if len(found) < 2:
            where = " in the rows that have every covariate" * (len(rows) < n)
            raise ValueError(f"y has only one value{where}, so nothing can interact to explain it.")
        if target.is_numeric and target.numbers is not None:
            scores, self.unit = standardised(y := target.numbers[rows])
            outcome, self.origin, evidence = scores[None], y.mean(), len(rows)
        elif len(found) > max(n // 2, 2):
            raise ValueError(f"y has {len(found):,} classes in {n:,} rows. Pass a measurement as floats.")
        else:
            # Of two classes the later is modelled, and of more the commonest is the reference.
            found = found[np.argsort(-sizes, kind="stable")] if len(found) > 2 else found
            outcome, self.origin, self.unit = codes == found[:, None], 0.0, 1.0
            evidence = 2 * (len(rows) - sizes.max()) // (len(found) - 1)
        self.rows, self.classes, self.spare_terms = rows, target.classes[found], evidence // ROWS_PER_TERM
        terms = [covariate_terms(values[rows], is_ordered) for values, is_ordered in columns]
        self.reserve(sum(map(len, terms)), len(outcome))
        self.base = regress(1.0 * outcome, strata[rows], np.concatenate([np.empty((0, len(rows))), *terms]))
        self.tails = Tails(self.base)
        if terms and self.base.n_free < 1:
            raise ValueError(f"The covariates and strata leave nothing to test in {len(rows):,} rows.")

    def reserve(self, n_terms: int, n_classes: int) -> int:
        """Sets aside the bytes of one regression, and returns them."""
        n_bytes = 8 * len(self.rows) * (3 * n_terms + 12 * n_classes)
        self.host.budget.reserve("a regression", n_bytes)
        return n_bytes

    @property
    def entropy(self) -> float:
        """Of the classes within strata, in nats, summed over the rows. A quantity counts 1 for each row."""
        if self.base.is_linear:
            return len(self.rows)
        sizes = np.add.reduceat(self.base.outcome, self.base.solver.starts, axis=1)
        return max(-(sizes * np.log(sizes.clip(min=1) / sizes.sum(axis=0))).sum(), 1.0)

    def batches(self, length: int) -> list[slice]:
        """Ranges of so many columns, or of pairs, whose values fit in the memory."""
        room = min(self.host.budget.free // 4, MOST_READ_BYTES)
        return pieces(length, room // (BYTES_PER_READ_CELL * len(self.rows)))

    def variables(self, columns: Any) -> dict[int, Variable]:
        columns, budget, grouping = np.unique(columns), self.host.budget, self.grouping
        values, before = self.read(columns), dict(budget.reserved)
        binned, found = grouping.bin(self.host, values.T, columns), {}
        for block in map_codes(lambda block: pool_rare(block, MOST_VALUES), binned):
            for i, codes in zip(block.columns, block.codes[self.rows].T, strict=True):
                codes = np.where(codes == block.missing, MISSING, codes)
                groups = (np.bincount(codes, minlength=MISSING + 1) > 0).cumsum(dtype=np.int16) - 1
                groups[MISSING] = -1 if grouping.omit_missing else groups[MISSING]
                kind = grouping.is_ordered[columns[i]], binned.exact[i]
                found[int(columns[i])] = Variable(values[i, self.rows], groups[codes], *kind)
        budget.reserved = before
        return found

    def add_strong(self, leads: list[tuple[float, int, bool]]) -> bool:
        """Gives the base model, in turn, each of `Outline.leads` that still has an effect. Says if any had.

        Two columns that are correlated with a third, or with the strata, would else seem to interact.
        """
        before = self.spare_terms
        for batch in self.batches(len(leads)):
            variables = self.variables([column for _, column, _ in leads[batch]])
            for _, column, by_stratum in leads[batch]:
                if len(self.strong) < MOST_STRONG and self.try_column(variables[column], by_stratum):
                    self.strong += [column] * (column not in self.strong)
        return self.spare_terms < before

    def try_column(self, variable: Variable, by_stratum: bool) -> bool:
        null, strata, n_layers = self.base, self.base.strata, len(self.base.linear)
        own = terms = variable.own_terms(n_layers)
        if by_stratum:
            slopes = standardised(variable.values)[0][None] if variable.is_ordered else own
            terms = np.concatenate([slopes * (strata == one) for one in large_strata(strata)])
        if (cost := len(terms) + by_stratum * len(own)) > self.spare_terms:
            return False
        full = (null := null.refit(own) if by_stratum else null).refit(terms)
        if not has_effect(null, full, self.tails, STRONG_ERROR_RATE / len(self.grouping.is_ordered)):
            return False
        if cost > 2 * n_layers:  # every pair would pay for so many, so they are joined into one a layer
            shapes = full.slopes[:, -cost:] @ full.solver.terms[-cost:]
            full = self.base.refit(np.array([standardised(shape)[0] for shape in shapes]))
        self.base, self.tails, self.spare_terms = full, Tails(full), self.spare_terms - cost
        return True

    def confirm(self, pairs: NDArray[np.intp]) -> Iterator[Confirmed]:
        """Tests each of some pairs, shape (pairs, 2)."""
        base, budget = self.base, self.host.budget
        for batch in self.batches(len(pairs)):
            variables = self.variables(pairs[batch])
            n_terms = len(base.solver.terms) + 2 * max(variable.most_terms for variable in variables.values())
            n_bytes = self.reserve(n_terms, len(base.outcome))
            threads = min(1 + budget.free // (2 * n_bytes), 1 + n_bytes // THREAD_BYTES, self.host.threads)
            tasks = [(variables[min(pair)], variables[max(pair)]) for pair in pairs[batch].tolist()]
            yield from run_tasks(lambda two: confirm(base, two[0], two[1], self.tails), tasks, threads)
