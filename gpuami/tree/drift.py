"""How new rows differ from those of training, and whether they are plainly broken."""

import inspect
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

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
    category_bins,
    count_numbers,
    distinct_values,
    find_deciles,
    read_cells,
    read_columns,
    sample_rows,
)
from gpuami.tree.model import Model
from gpuami.tree.precision import NARROW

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


class Report(NamedTuple):
    """A row for each tested column, and a last for the probabilities. All but `feature` may be NaN."""

    feature: list[str]
    psi: Floats
    missing: Floats
    unseen: Floats


def read_values(table: Rows, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
    """Each of some rows' value in its own one of the model's tested columns."""
    return read_cells(table.matrix, rows, table.places(columns)).ravel()


def stability_index(then: Floats, now: Floats, n_then: int, n_now: int) -> tuple[Floats, Floats]:
    """The population stability index of each row of shares, and the mean that chance alone would give it.

    A share counts as at least half a row of the smaller sample, so that an empty bin is not infinite.
    """
    chance = (np.count_nonzero(then + now, axis=1) - 1) * (1 / n_then + 1 / n_now)
    then, now = (np.maximum(shares, 0.5 / min(n_then, n_now)) for shares in (then, now))
    return ((now - then) * np.log(now / then)).sum(axis=1), chance


@dataclass
class Tally:
    """Counts of new rows, for one model. Columns are positions in `Model.columns`.

    Attributes:
        glances: Whether to count only what `faults` needs, on a sample, which takes next to no time.
        counts: Shape (columns, N_BINS): the rows in each bin of the baseline. 0 until there are some.
        strangers: For each unordered column, the rows of each value that no branch uses.
        ends: The rows that end at each node of the first `WATCHED_TREES` trees. Likewise 0 at first.
        stops: Shape (2, columns): those that end short of a leaf at a missing value, and at an unseen one.
    """

    glances: bool = False
    rows: int = 0
    counts: Any = 0
    strangers: defaultdict[int, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))
    ends: Any = 0
    stops: Any = 0

    def merge(self, other: "Tally") -> None:
        self.rows += other.rows
        self.counts, self.ends = self.counts + other.counts, self.ends + other.ends
        self.stops = self.stops + other.stops
        for at, values in other.strangers.items():
            self.strangers[at].update(values)

    def count_values(self, model: Model, table: Rows) -> None:
        matrix, baseline, n = table.matrix, model.known_baseline, table.matrix.shape[0]
        self.rows += n
        if not n or not len(model.columns):
            return
        is_wanted: Any = _suspects(model, table) if self.glances else np.True_
        if not is_wanted.any():
            return
        # The zeros of a sparse table are too many to count them all.
        rows = sample_rows(n, SAMPLED_ROWS if self.glances or is_sparse(matrix) else n)
        is_ordered, places = model.schema.is_ordered[model.columns], table.places(model.columns)
        ordered, unordered = (np.flatnonzero(is_wanted & kind) for kind in (is_ordered, ~is_ordered))
        counts, step = np.zeros((len(places), N_BINS)), BLOCK_CELLS // len(rows)
        for at in (ordered[part] for part in pieces(len(ordered), step)):
            counts[at] = count_numbers(read_columns(matrix, rows, places[at]), baseline.deciles[at])
        known = _rounded(baseline.categories, model, table)
        for at in (unordered[part] for part in pieces(len(unordered), step)):
            values, sizes = distinct_values(read_columns(matrix, rows, places[at]), at)
            owner, bins = values.real.astype(np.intp), category_bins(_rounded(values, model, table), known)
            np.add.at(counts, (owner, bins), sizes)
            counts[at, MISSING] = len(rows) - counts[at].sum(axis=1)
            self._count_strangers(model, table, rows, values[bins == OTHER], sizes[bins == OTHER])
        self.counts = self.counts + counts * (n / len(rows))

    def _count_strangers(self, model: Model, table: Rows, rows: Any, values: Categories, sizes: Any) -> None:
        """Words that match no category all have one code, so they are looked up."""
        weight = table.matrix.shape[0] / len(rows)
        for value, size in zip(values.tolist(), sizes.tolist(), strict=True):
            at, found = int(value.real), {value.imag: size}
            if len(self.strangers[at]) < model.known_baseline.n_others[at] + MOST_STRANGERS:
                if value.imag == UNSEEN and model.columns[at] in model.schema.vocabularies:
                    found = table.unseen_words(model.columns[at], rows) or found
                self.strangers[at].update({key: n * weight for key, n in found.items()})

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

    def stopped(self, model: Model) -> tuple[int, dict[str, dict[str, int]]]:
        """The rows that stop in the average tree, in all and by column and cause, the most first."""
        stops = self.stops + np.zeros((2, len(model.columns)))
        missing, unseen = np.ceil(stops.round(6)).astype(int)
        return int(np.ceil(stops.sum().round(6))), {
            model.schema.name(model.columns[at]): {"missing": int(missing[at]), "unseen": int(unseen[at])}
            for at in np.argsort(-(missing + unseen), kind="stable")[: np.count_nonzero(missing + unseen)]
        }

    def _shares(self, model: Model) -> tuple[Floats, Floats]:
        """Each bin's share of the rows, in training and now."""
        then = model.known_baseline.shares.astype(np.float64)
        return then, np.zeros_like(then) + self.counts / (self.rows or np.nan)

    def _unseen(self, model: Model, then: Floats, now: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """Each column's share of values that training never saw, and whether it has any for sure.

        Of the values that no branch uses, the model has only the number and the share. So that many strangers
        may be those, even in every row, as in a segment of the training table. Among known values, they
        must also not have become far more common.
        """
        n_others, surely = model.known_baseline.n_others, now[:, OTHER].copy()
        for at, values in self.strangers.items():
            surely[at] -= sum(size for _, size in values.most_common(n_others[at])) / self.rows
        is_odd = (surely * self.rows > 0.5) | (FEW * now[:, OTHER] > then[:, OTHER])
        is_sure = surely * self.rows > max(HANDFUL, RARELY * self.rows)
        is_sure |= is_odd & now[:, :OTHER].any(axis=1)
        excess = (now[:, OTHER] - then[:, OTHER]) * (is_sure | (_n_values(model) > CATEGORY_BINS))
        return np.fmax(surely, excess).clip(min=0).round(9), is_sure

    def faults(self, model: Model) -> dict[str, str]:
        """For each column that is plainly broken, what is wrong with it."""
        if self.rows <= HANDFUL or not np.any(self.counts):
            return {}
        (then, now), n_values = self._shares(model), _n_values(model)
        unseen, is_sure = self._unseen(model, then, now)
        is_emptied = (now[:, MISSING] > 0.5) & (then[:, MISSING] < RARELY)
        # Of many values some are always new, and of an identifier's all may be.
        known_then, known_now = (1 - shares[:, OTHER] - shares[:, MISSING] for shares in (then, now))
        is_replaced = (known_now < FEW * known_then) & (known_now < FEW * now[:, OTHER])
        is_renamed = is_sure & (unseen * self.rows > HANDFUL + 0.5) & ~np.isnan(then[:, OTHER])
        is_renamed &= np.where(
            n_values <= CATEGORY_BINS,
            unseen > FEW + 2 * model.known_baseline.novelty,  # a small table shows only some of the values
            is_replaced & ~_is_identifier(model),
        )
        faults = {}
        for at in np.flatnonzero(is_emptied | is_renamed).tolist():
            what = f"is missing in {now[at, MISSING]:.0%}"
            if not is_emptied[at]:
                what = f"has values that training never saw in {unseen[at]:.0%}"
            name = model.schema.name(model.columns[at])
            faults[name] = f"{name!r} {what} of {counted(self.rows, 'row')}"
        return faults

    def warn_of_faults(self, model: Model) -> None:
        if faults := self.faults(model):
            # scikit-learn's inspection tools make up rows, such as with one value all down a column.
            callers = (frame.frame.f_globals.get("__name__", "") for frame in inspect.stack(0))
            if not any(name.startswith("sklearn.inspection") for name in callers):
                message = f"{listed(list(faults.values()), 3, str)}. Prepare the data as for training."
                warnings.warn(message, DriftWarning, stacklevel=6)

    def odd_spellings(self, model: Model) -> dict[str, list[str]]:
        """Each unseen word that is like some categories, described, with those categories."""
        return {
            f"{word!r} in {model.schema.name(model.columns[at])!r} ({counted(round(size), 'row')})": alike
            for at, strangers in sorted(self.strangers.items())
            for word, size in strangers.most_common(MOST_STRANGERS)
            if isinstance(word, str) and (alike := matcher(model.schema, model.columns[at]).resembling(word))
        }

    def report(self, model: Model) -> tuple[Report, NDArray[np.bool_]]:
        """Also whether each index is large, even allowing for chance."""
        (then, now), n_rows = self._shares(model), self.rows or 1
        by_column = stability_index(then, now, model.known_baseline.n_sampled, n_rows)
        by_score = stability_index(*self._score_shares(model), model.n_rows, n_rows)
        psi, chance = np.concatenate([by_column, by_score], axis=1)
        names = [*map(model.schema.name, model.columns.tolist()), "probabilities"]
        shares = (np.append(share, 0) for share in (now[:, MISSING], self._unseen(model, then, now)[0]))
        return Report(names, psi, *shares), psi > LARGE_INDEX + 3 * chance

    def _score_shares(self, model: Model) -> tuple[Floats, Floats]:
        """By decile of the later class's probability, or among more classes by the likeliest.

        A forest's trees are pooled and not averaged, since its mean flatters the rows that it was fitted on.
        """
        watched = replace(model, trees=model.trees[:WATCHED_TREES])
        sizes = watched.trees.sizes * (watched.trees.column == LEAF)
        if len(model.classes) == 2:
            scores = model.weigh(watched.node_probabilities())[:, 1]
            sample = sizes.cumsum().searchsorted(sample_rows(sizes.sum(), MOST_SAMPLED), "right")
            bins = find_deciles(scores[None, sample])[0][0].searchsorted(scores)
        else:
            bins = watched.node_classes % CATEGORY_BINS
        then, now = (np.bincount(bins, rows + 0 * sizes)[None] for rows in (sizes, self.ends))
        return then / then.sum(), now / (now.sum() or np.nan)


def _suspects(model: Model, table: Rows) -> NDArray[np.bool_]:
    """Which columns may be broken, by a glance at a few rows. Every prediction pays for this."""
    if "suspects" not in model.prepared:
        baseline = model.known_baseline
        # A hash table of the categories, and of NaN. Its rare mistakes only hide a suspect's rows.
        known, at = baseline.categories, np.flatnonzero(~model.schema.is_ordered[model.columns])
        is_new = np.ones(1 << max(16, (16 * len(known)).bit_length()), bool)
        for columns, values in (known.real.astype(np.intp), known.imag), (at, np.full(len(at), np.nan)):
            is_new[_hashed(columns, values, len(is_new))] = False
        usual = baseline.shares[at, OTHER].astype(np.float64)
        limits = np.where(_n_values(model)[at] > CATEGORY_BINS, (1 + usual) / 2, usual + FEW / 2)
        limits[_is_identifier(model)[at]] = np.inf
        model.prepared["suspects"] = at, is_new, limits, baseline.shares[:, MISSING] < RARELY
    (at, is_new, limits, was_full), matrix = model.prepared["suspects"], table.matrix
    suspects = np.zeros(len(was_full), bool)
    if len(at) or matrix.dtype.kind == "f":
        most = min(max(GLANCE_CELLS // len(suspects), FEWEST_GLANCED), MOST_GLANCED)
        rows = sample_rows(matrix.shape[0], most if len(at) else FEWEST_GLANCED)
        cells = read_columns(matrix, rows, table.places(model.columns))
        if np.isnan(cells.min()):
            suspects = was_full & (np.isnan(cells).sum(axis=1) > len(rows) / 4)
        if len(at):
            new = is_new.take(_hashed(at[:, None], cells[at], len(is_new)))
            suspects[at] |= new.sum(axis=1) > limits * len(rows)
    return suspects


@np.errstate(over="ignore")
def _hashed(columns: NDArray[np.intp], values: NDArray[Any], size: int) -> NDArray[np.uint32]:
    """Knuth's multiplicative hash, below a `size` that is a power of 2."""
    keys = values.astype(np.float32).view(np.uint32) + columns.astype(np.uint32)
    return keys * np.uint32(2654435761) >> np.uint32(33 - size.bit_length())


def _n_values(model: Model) -> NDArray[np.int64]:
    """The distinct values of each unordered column in training."""
    return np.diff(model.known_baseline.first_category) + model.known_baseline.n_others


def _is_identifier(model: Model) -> NDArray[np.bool_]:
    return _n_values(model) > max(CATEGORY_BINS, (model.n_rows - 1) // ROWS_PER_IDENTIFIER)


def _rounded(categories: Categories, model: Model, table: Rows) -> Categories:
    """To the precision that training and the new rows share."""
    if table.bits is None:
        return categories
    columns, categories = model.columns[categories.real.astype(np.intp)], categories.copy()
    bits = np.minimum(table.bits[columns], model.schema.bits[columns])
    with np.errstate(over="ignore"):
        for width, dtype in NARROW.items():
            categories.imag[bits == width] = categories.imag[bits == width].astype(dtype)
    return categories
