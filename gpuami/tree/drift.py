"""How new rows differ from those of training, and whether they are plainly broken."""

import inspect
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.matching import Rows
from gpuami.data.phrases import counted, listed
from gpuami.data.spelling import UNSEEN, matcher
from gpuami.devices.base import is_sparse
from gpuami.devices.memory import pieces
from gpuami.rules.common import LEAF
from gpuami.tree.baseline import (
    BLOCK_CELLS,
    CATEGORY_BINS,
    MISSING,
    MOST_SAMPLED,
    N_BINS,
    OTHER,
    Categories,
    Floats,
    blank_baseline,
    count_categories,
    count_numbers,
    find_deciles,
    read_columns,
    sample_rows,
)
from gpuami.tree.model import Baseline, Model
from gpuami.tree.orders import read_cells
from gpuami.tree.routing import NARROW

HANDFUL = 10  # rows
FEW, RARELY = 0.05, 0.01  # shares of the rows
ROWS_PER_IDENTIFIER = 4  # a column with no more training rows to a value, and many values, is an identifier
LARGE_INDEX = 0.25  # the usual mark of a population that has changed
WATCHED_TREES = 10
SAMPLED_ROWS = 2048
GLANCE_CELLS, FEWEST_GLANCED, MOST_GLANCED = 4096, 16, 256  # and rows
MOST_STRANGERS = 1000  # new values of a column that are told apart


class DriftWarning(UserWarning):
    """A column of new rows is plainly broken: emptied, or full of values that training never saw."""


def read_values(table: Rows, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
    """Each of some rows' value in its own one of the model's tested columns."""
    return read_cells(table.matrix, rows, table.places(columns)).ravel()


@dataclass
class Tally:
    """Counts of new rows, for one model. Columns are positions in `Model.columns`.

    Attributes:
        glances: Whether to count only what `Drift.faults` needs, on a sample, which takes next to no time.
        counts: Shape (columns, N_BINS): the rows in each bin of the baseline. 0 until there are some.
        strangers: For each unordered column, the rows of each value that no branch uses.
        ends: The rows that end at each node of the first `WATCHED_TREES` trees. Likewise 0 at first.
        stops: Shape (2, columns): those that end short of a leaf at a missing value, and at an unseen one.
        late: For each column of `Baseline.latest`, about how many rows have a later date.
    """

    glances: bool = False
    rows: int = 0
    counts: Any = 0
    strangers: defaultdict[int, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))
    ends: Any = 0
    stops: Any = 0
    late: Counter[int] = field(default_factory=Counter)

    def merge(self, other: "Tally") -> None:
        self.rows += other.rows
        self.counts, self.ends = self.counts + other.counts, self.ends + other.ends
        self.stops = self.stops + other.stops
        self.late.update(other.late)
        for at, values in other.strangers.items():
            self.strangers[at].update(values)

    def count_values(self, model: Model, table: Rows) -> None:
        matrix, n = table.matrix, table.matrix.shape[0]
        self.rows += n
        if not n or not len(model.columns):
            return
        for column, last in model.baseline.latest.items() if model.baseline else ():
            dates = read_columns(matrix, sample_rows(n, SAMPLED_ROWS), table.places(np.array([column])))
            self.late[column] += round(n * (dates > last).mean())
        if not len(wanted := _suspects(model, table) if self.glances else np.arange(len(model.columns))):
            return
        # The zeros of a sparse table are too many to count them all.
        rows = sample_rows(n, SAMPLED_ROWS) if self.glances or is_sparse(matrix) else np.arange(n)
        is_ordered, places = model.schema.is_ordered[model.columns[wanted]], table.places(model.columns)
        ordered, unordered = wanted[is_ordered], wanted[~is_ordered]
        baseline = model.baseline or blank_baseline(model)
        counts, step = np.zeros((len(places), N_BINS)), BLOCK_CELLS // len(rows)
        for at in (ordered[part] for part in pieces(len(ordered), step)):
            counts[at] = count_numbers(read_columns(matrix, rows, places[at]), baseline.deciles[at])
        known, rounded = _rounded(model, table, baseline.categories), partial(_rounded, model, table)
        for at in (unordered[part] for part in pieces(len(unordered), step)):
            cells = read_columns(matrix, rows, places[at])
            values, sizes, is_other = count_categories(cells, at, known, counts, rounded)
            for value, size in zip(values[is_other].tolist(), sizes[is_other].tolist(), strict=True):
                place, found = int(value.real), {value.imag: size}
                if len(self.strangers[place]) < baseline.n_others[place] + MOST_STRANGERS:
                    # Words that match no category all have one code, so they are looked up.
                    if value.imag == UNSEEN and model.columns[place] in model.schema.vocabularies:
                        found = table.unseen_words(model.columns[place], rows) or found
                    self.strangers[place].update({key: size * (n / len(rows)) for key, size in found.items()})
        self.counts = self.counts + counts * (n / len(rows))

    def count_ends(self, model: Model, table: Rows, ends: NDArray[np.int32]) -> None:
        """`ends` is as in `Routed`."""
        first, k = model.trees.first_node, len(model.columns)
        nodes = ends.ravel()
        self.ends = self.ends + np.bincount(nodes, minlength=first[len(ends)])
        columns, stops = model.trees.column.take(nodes), np.zeros(2 * k)
        if len(stopped := (columns != LEAF).nonzero()[0]):
            is_present = ~np.isnan(read_values(table, stopped % ends.shape[1], columns[stopped]))
            stops += np.bincount(k * is_present + model.columns.searchsorted(columns[stopped]), None, 2 * k)
        self.stops = self.stops + stops.reshape(2, k) / len(ends)


class Drift:
    """What a `Tally` of new rows tells.

    Attributes:
        then, now: Shape (columns, N_BINS): each bin's share of the rows, in training and now.
        unseen: Each column's share of values that training never saw.
        is_sure: Whether it has any for sure. Of the values that no branch uses, the model has only the number
            and the share. So that many strangers may be those, even in every row, as in a segment of the
            training table. Among known values, they must also not have become far more common.
    """

    def __init__(self, model: Model, tally: Tally) -> None:
        self.model, self.tally, self.rows = model, tally, tally.rows
        self.baseline = baseline = model.baseline or blank_baseline(model)
        self.is_varied, self.is_identifier = _varieties(model, baseline)
        self.then = then = baseline.shares.astype(np.float64)
        self.now = now = np.zeros_like(then) + tally.counts / (self.rows or np.nan)
        surely = now[:, OTHER].copy()
        for at, values in tally.strangers.items():
            surely[at] -= sum(size for _, size in values.most_common(baseline.n_others[at])) / self.rows
        is_odd = (surely * self.rows > 0.5) | (FEW * now[:, OTHER] > then[:, OTHER])
        self.is_sure = surely * self.rows > max(HANDFUL, RARELY * self.rows)
        self.is_sure |= is_odd & now[:, :OTHER].any(axis=1)
        # Among many values, new ones displace the known ones and the other old ones alike.
        excess = (now[:, OTHER] - then[:, OTHER]) / (1 - then[:, OTHER] * self.is_varied).clip(min=FEW)
        self.unseen = np.fmax(surely, excess * (self.is_sure | self.is_varied)).clip(min=0).round(9)

    def name(self, at: Any) -> str:
        return self.model.schema.name(self.model.columns[at])

    def stopped(self) -> tuple[int, dict[str, dict[str, int]]]:
        """The rows that stop in the average tree, in all and by column and cause, the most first."""
        stops = self.tally.stops + np.zeros((2, len(self.model.columns)))
        missing, unseen = np.ceil(stops.round(6)).astype(int)
        return int(np.ceil(stops.sum().round(6))), {
            self.name(at): {"missing": int(missing[at]), "unseen": int(unseen[at])}
            for at in np.argsort(-(missing + unseen), kind="stable")[: np.count_nonzero(missing + unseen)]
        }

    def faults(self) -> dict[str, str]:
        """For each column that is plainly broken, what is wrong with it."""
        if self.rows <= HANDFUL:
            return {}
        then, now, unseen, faults = self.then, self.now, self.unseen, {}
        is_emptied = (now[:, MISSING] > 0.5) & (then[:, MISSING] < RARELY)
        # Of many values some are always new, and of an identifier's all may be.
        known_then, known_now = (1 - shares[:, OTHER] - shares[:, MISSING] for shares in (then, now))
        is_replaced = (known_now < FEW * known_then) & (known_now < FEW * now[:, OTHER])
        is_renamed = self.is_sure & (unseen * self.rows > HANDFUL + 0.5) & ~np.isnan(then[:, OTHER])
        is_common = unseen > FEW + 2 * self.baseline.novelty  # a small table shows only some of the values
        is_renamed &= np.where(self.is_varied, is_replaced & ~self.is_identifier, is_common)
        for at in np.flatnonzero(is_emptied | is_renamed).tolist():
            what = f"is missing in {now[at, MISSING]:.0%}"
            if not is_emptied[at]:
                what = f"has values that training never saw in {unseen[at]:.0%}"
            faults[self.name(at)] = f"{self.name(at)!r} {what} of {counted(self.rows, 'row')}"
        return faults

    def late_dates(self) -> str:
        """A note on tested dates that lie past training, or "". Among rows drawn at random, a few will."""
        late = {j: size / self.rows for j, size in self.tally.late.items() if size > FEW * self.rows}
        found = [f"{self.model.schema.name(j)!r} in {share:.0%}" for j, share in late.items()]
        return bool(found) * (
            f"The model tests dates that are later than any in training: {listed(found, 3, str)} of "
            f"{counted(self.rows, 'row')}. It takes them for the last that it saw; consider retraining."
        )

    def warn(self) -> None:
        faults = listed(list(self.faults().values()), 3, str)
        notes = faults and f"{faults}. Prepare the data as for training.", self.late_dates()
        for message, kind in compress(zip(notes, (DriftWarning, UserWarning), strict=True), notes):
            # scikit-learn's inspection tools make up rows, such as with one value all down a column.
            callers = [each.frame.f_globals.get("__name__", "") for each in inspect.stack(0)]
            if not any(name.startswith("sklearn.inspection") for name in callers):
                n_own = len(list(takewhile(lambda name: name.startswith("gpuami."), callers)))
                warnings.warn(message, kind, stacklevel=n_own + 1)

    def odd_spellings(self) -> dict[str, list[str]]:
        """Each unseen word that is like some categories, described, with those categories."""
        schema, columns = self.model.schema, self.model.columns
        return {
            f"{word!r} in {self.name(at)!r} ({counted(round(size), 'row')})": alike
            for at, strangers in sorted(self.tally.strangers.items())
            for word, size in strangers.most_common(MOST_STRANGERS)
            if isinstance(word, str) and (alike := matcher(schema, columns[at]).resembling(word))
        }

    @property
    def report(self) -> dict[str, Any]:
        """A row for each tested column, and a last for the probabilities. All but `feature` may be NaN."""
        names = [*map(self.name, range(len(self.now))), "probabilities"]
        missing, unseen = np.append(self.now[:, MISSING], 0), np.append(self.unseen, 0)
        return {"feature": names, "psi": self._indices[0], "missing": missing, "unseen": unseen}

    def large_shifts(self) -> list[tuple[str, float]]:
        """The features whose index is large, even allowing for chance, with that index. The largest first."""
        (psi, chance), names = self._indices, self.report["feature"]
        large = np.flatnonzero(psi > LARGE_INDEX + 3 * chance)
        return [(names[at], psi[at]) for at in sorted(large, key=lambda at: -psi[at])]

    @cached_property
    def _indices(self) -> Floats:
        """The probabilities go by decile of the later class's, or among more classes by the likeliest.

        A forest's trees are pooled and not averaged, since its mean flatters the rows that it was fitted on.
        """
        model, n_rows = self.model, self.rows or 1
        watched = replace(model, trees=model.trees[:WATCHED_TREES])
        sizes = watched.trees.sizes * (watched.trees.column == LEAF)
        if len(model.classes) == 2:
            scores = model.weigh(watched.node_probabilities())[:, 1]
            sample = sizes.cumsum().searchsorted(sample_rows(sizes.sum(), MOST_SAMPLED), "right")
            bins = find_deciles(scores[None, sample])[0][0].searchsorted(scores)
        else:
            bins = watched.node_classes % CATEGORY_BINS
        then, now = (np.bincount(bins, rows + 0 * sizes)[None] for rows in (sizes, self.tally.ends))
        by_score = stability_index(then / then.sum(), now / (now.sum() or np.nan), model.n_rows, n_rows)
        return np.hstack([stability_index(self.then, self.now, self.baseline.n_sampled, n_rows), by_score])


def stability_index(then: Floats, now: Floats, n_then: int, n_now: int) -> tuple[Floats, Floats]:
    """The population stability index of each row of shares, and the mean that chance alone would give it.

    A share counts as at least half a row of the smaller sample, so that an empty bin is not infinite.
    """
    chance = (np.count_nonzero(then + now, axis=1) - 1) * (1 / n_then + 1 / n_now)
    then, now = (np.maximum(shares, 0.5 / min(n_then, n_now)) for shares in (then, now))
    return ((now - then) * np.log(now / then)).sum(axis=1), chance


def _varieties(model: Model, baseline: Baseline) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Whether each column had many categories in training, and whether so many that it is an identifier."""
    n_values = np.diff(baseline.first_category) + baseline.n_others
    return n_values > CATEGORY_BINS, n_values > max(CATEGORY_BINS, (model.n_rows - 1) // ROWS_PER_IDENTIFIER)


def _suspects(model: Model, table: Rows) -> NDArray[np.intp]:
    """The columns that may be broken. Every prediction pays for this, so a few rows clear most of them."""
    if "suspects" not in model.prepared:
        baseline = model.baseline or blank_baseline(model)
        # A hash table of the categories, and of NaN. Its rare mistakes only hide a suspect's rows.
        known, at = baseline.categories, np.arange(len(model.columns))
        is_new = np.ones(1 << max(16, (16 * len(known)).bit_length()), bool)
        for columns, values in (known.real.astype(np.intp), known.imag), (at, np.full(len(at), np.nan)):
            is_new[_hashed(columns, values, len(is_new))] = False
        usual, (is_varied, is_id) = baseline.shares[:, OTHER].astype(np.float64), _varieties(model, baseline)
        is_exempt = is_id | model.schema.is_ordered[model.columns]
        limits = np.select([is_exempt, is_varied], [np.inf, (1 + usual) / 2], usual + FEW / 2)
        model.prepared["suspects"] = at, is_new, limits, is_exempt.all(), baseline.shares[:, MISSING] < RARELY
    at, is_new, limits, all_exempt, was_full = model.prepared["suspects"]
    first = FEWEST_GLANCED if all_exempt else min(max(GLANCE_CELLS // len(at), FEWEST_GLANCED), MOST_GLANCED)
    for most in first, SAMPLED_ROWS:
        rows = sample_rows(table.matrix.shape[0], most)
        cells = read_columns(table.matrix, rows, table.places(model.columns[at]))
        is_odd = np.zeros(len(at), bool)
        if np.isnan(cells.min()):
            is_odd = was_full[at] & (np.isnan(cells).sum(axis=1) > len(rows) / 4)
        if not all_exempt:
            n_new = is_new.take(_hashed(at[:, None], cells, len(is_new))).sum(axis=1)
            is_odd |= n_new > limits[at] * len(rows)
        if not len(at := at[is_odd]):
            break
    return at


@np.errstate(over="ignore")
def _hashed(columns: NDArray[np.intp], values: NDArray[Any], size: int) -> NDArray[np.uint32]:
    """Knuth's multiplicative hash, below a `size` that is a power of 2."""
    keys = values.astype(np.float32).view(np.uint32) + columns.astype(np.uint32)
    return keys * np.uint32(2654435761) >> np.uint32(33 - size.bit_length())


def _rounded(model: Model, table: Rows, categories: Categories) -> Categories:
    """To the precision that training and the new rows share."""
    if table.bits is None:
        return categories
    columns, categories = model.columns[categories.real.astype(np.intp)], categories.copy()
    bits = np.minimum(table.bits[columns], model.schema.bits[columns])
    with np.errstate(over="ignore"):
        for width, dtype in NARROW.items():
            categories.imag[bits == width] = categories.imag[bits == width].astype(dtype)
    return categories
