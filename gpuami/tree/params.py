"""The algorithms, as settings of one builder."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuami.data.weights import MOST_ROWS
from gpuami.devices.engine import Plan
from gpuami.rules.common import MULTIWAY, ONE_VS_REST, THRESHOLD
from gpuami.rules.draws import ColumnDraws
from gpuami.rules.pruning import Limits
from gpuami.scoring.evaluator import AVERAGES, CRITERIA, check_choice

DEFAULT_SHARE = 0.8  # of the rows, that a forest's tree draws
SMALL_LEAVES = 64  # the most that a tree's limits may allow, for it to count as small
LOWEST_ODDS = 4
SKLEARN_CRITERIA = {"entropy": "gain", "log_loss": "gain"}


@dataclass(frozen=True)
class TreeParams:
    """How to grow and prune a tree.

    Attributes:
        criterion: What scores a split.
        average_method: AMI's normaliser. "auto" is `LEANING`.
        numeric_split: How an ordered column splits a node.
        categorical_split: How a categorical one does. `ONE_VS_REST` winners are widened to subsets.
        max_depth: None for no limit.
        max_leaf_nodes: None for no limit.
        min_samples_split: The rows that a node needs to be split. `for_table` turns a share into a count.
        min_samples_leaf: Likewise, the rows that at least two children of a split must hold.
        lookahead: True, False or "auto". See `tree.growing.lookahead`.
        max_bins: None for the default.
        fills_missing: Whether a missing value takes its column's commonest code.
        is_penalised: Whether a column's gain is lowered by ln(the splits that it offers).
        by_gain_ratio: Whether C4.5's rule picks among the columns' best splits.
        needs_min_gain: Whether splits must earn more than the best of many columns does by chance.
        confidence: Of C4.5's pruning by estimated errors; None for none.
        shrinkage: The pseudo-rows, with its parent's probabilities, that are added to each node.
        orders_categories: Whether a column of many categories competes by thresholds, in one order.
        sizes_itself: Whether a forest chooses its own `min_samples_split`.
        n_estimators: A forest's trees.
        max_features: The columns that each of its nodes draws.
        max_samples: The rows that each of its trees draws.
        oob_score: Whether its out-of-bag accuracy is found.
        balances_each_tree: Whether each of its trees weighs the classes by the rows that it drew.
        n_columns: The table's, including any that are empty or on other workers. `for_table` sets it.
        n_telling: Those of them that are known to tell something, if the table is wide.
    """

    criterion: str
    average_method: str = "auto"
    numeric_split: int = THRESHOLD
    categorical_split: int = ONE_VS_REST
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_split: Any = 2
    min_samples_leaf: Any = 1
    lookahead: bool | str = False
    max_bins: int | None = None
    fills_missing: bool = False
    is_penalised: bool = False
    by_gain_ratio: bool = False
    needs_min_gain: bool = False
    confidence: float | None = None
    shrinkage: float = 0.0
    orders_categories: bool = False
    sizes_itself: bool = False
    n_estimators: int = 100
    max_features: Any = "sqrt"
    max_samples: float | None = None
    oob_score: bool = True
    balances_each_tree: bool = False
    n_columns: int = 1
    n_telling: int = 0

    def for_table(self, n_rows: int, n_columns: int) -> "TreeParams":
        return replace(
            self,
            min_samples_split=least_rows("min_samples_split", self.min_samples_split, 2, n_rows),
            min_samples_leaf=least_rows("min_samples_leaf", self.min_samples_leaf, 1, n_rows),
            n_columns=n_columns,
        )

    def plan(self, draws: ColumnDraws) -> Plan:
        searches_subsets = self.categorical_split == ONE_VS_REST and self.min_samples_leaf > 1
        return Plan(self.limits, draws, searches_subsets, self.by_gain_ratio)

    @property
    def most_leaves(self) -> int:
        return min(2 ** min(self.limits.max_depth, 31), self.max_leaf_nodes or MOST_ROWS)

    @property
    def is_small(self) -> bool:
        return self.most_leaves <= SMALL_LEAVES

    @property
    def looks_ahead(self) -> bool:
        return self.needs_min_gain if self.lookahead == "auto" else bool(self.lookahead)

    @property
    def tries_singles(self) -> bool:
        """Whether every node looks ahead, and not only those in which no single column pays."""
        return self.looks_ahead and (self.is_small or self.lookahead != "auto")

    @property
    def suits_gpu(self) -> bool:
        """Whether the host has little to do for a tree. It has much for C4.5's rule and looking ahead."""
        return not (self.by_gain_ratio or self.tries_singles or self.balances_each_tree)

    @property
    def min_gain(self) -> float:
        """The adjusted gain, in nats, that the best of the columns reaches by chance if all are useless.

        That is the log of the odds against a column's being useful, which are lower if many are.
        """
        odds = max(self.n_columns / max(self.n_telling, 1), min(self.n_columns, LOWEST_ODDS))
        return math.log(odds) if self.needs_min_gain else -math.inf

    @cached_property
    def limits(self) -> Limits:
        depths = self.max_depth, self.max_leaf_nodes and self.max_leaf_nodes - 1, MOST_ROWS
        max_depth = min(int(depth) for depth in depths if depth is not None)
        return Limits(max_depth, max(self.min_samples_split, 2 * self.min_samples_leaf), self.min_gain)


ID3 = TreeParams("gain", "max", MULTIWAY, MULTIWAY, fills_missing=True)
ALGORITHM_PARAMS = {
    "ami": TreeParams(
        "ami",
        lookahead="auto",
        is_penalised=True,
        needs_min_gain=True,
        confidence=0.15,
        shrinkage=1.0,
        orders_categories=True,
    ),
    "aid3": replace(ID3, criterion="ami"),
    "id3": ID3,
    "c45": TreeParams(
        "gain",
        categorical_split=MULTIWAY,
        min_samples_leaf=2,
        is_penalised=True,
        by_gain_ratio=True,
        confidence=0.25,
    ),
    "cart": TreeParams("gini"),
    "forest": TreeParams("ami", is_penalised=True, shrinkage=1.0, orders_categories=True, sizes_itself=True),
}


def check_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")


def check_flag(name: str, value: Any, also: str | None = None) -> None:
    if not isinstance(value, bool | np.bool_) and not (isinstance(value, str) and value == also):
        raise ValueError(f"{name} must be {f'{also!r}, ' * bool(also)}True or False, not {value!r}")


def least_rows(name: str, value: Any, least: int, n_rows: int) -> int:
    if isinstance(value, Real) and not isinstance(value, Integral) and 0 < float(value) <= 1:
        return max(math.ceil(float(value) * n_rows), least)
    if not isinstance(value, Integral) or isinstance(value, bool) or value < least:
        raise ValueError(
            f"{name} must be a whole number from {least} up or a share of the rows, not {value!r}"
        )
    return min(int(value), n_rows + 1)


def columns_per_node(max_features: Any, d: int) -> int:
    if isinstance(max_features, str) and max_features in ("sqrt", "log2"):
        return max(math.ceil(math.sqrt(d) if max_features == "sqrt" else math.log2(d)), 1)
    if max_features is None:
        return d
    if isinstance(max_features, Integral) and int(max_features) >= 1:
        return min(int(max_features), d)
    if isinstance(max_features, Real) and 0 < float(max_features) <= 1:
        return max(int(float(max_features) * d), 1)
    raise ValueError(f"max_features must be 'sqrt', 'log2', None, a count or a share, not {max_features!r}")


def sample_size(max_samples: Any, n_rows: int) -> int:
    if max_samples is None:
        max_samples = DEFAULT_SHARE
    if isinstance(max_samples, Integral) and int(max_samples) >= 1:
        return min(int(max_samples), n_rows)
    if isinstance(max_samples, Real) and 0 < float(max_samples) <= 1:
        return math.ceil(float(max_samples) * n_rows)
    raise ValueError(f"max_samples must be a count of rows or a share of them, not {max_samples!r}")


def make_params(algorithm: str, *, prune: bool = True, **settings: Any) -> TreeParams:
    """An algorithm's parameters, with a user's settings checked and applied."""
    check_choice("algorithm", algorithm, ALGORITHM_PARAMS)
    # Arithmetic with one of NumPy's small integers would overflow.
    settings = {
        name: int(value) if isinstance(value, np.integer) else value for name, value in settings.items()
    }
    params = replace(ALGORITHM_PARAMS[algorithm], **settings)
    if params.sizes_itself and "min_samples_split" in settings:
        is_auto = isinstance(params.min_samples_split, str) and params.min_samples_split == "auto"
        params = replace(params, min_samples_split=2) if is_auto else replace(params, sizes_itself=False)
    check_choice("criterion", params.criterion, [*CRITERIA, *SKLEARN_CRITERIA])
    if params.criterion in SKLEARN_CRITERIA:
        params = replace(params, criterion=SKLEARN_CRITERIA[params.criterion])
    check_choice("average_method", params.average_method, ["auto", *AVERAGES])
    least_rows("min_samples_split", params.min_samples_split, 2, 1)
    least_rows("min_samples_leaf", params.min_samples_leaf, 1, 1)
    check_count("n_estimators", params.n_estimators, 1)
    if params.max_depth is not None:
        check_count("max_depth", params.max_depth, 0)
    if params.max_leaf_nodes is not None:
        check_count("max_leaf_nodes", params.max_leaf_nodes, 2)
    if params.max_bins is not None:
        check_count("max_bins", params.max_bins, 2)
    columns_per_node(params.max_features, 1)
    sample_size(params.max_samples, 1)
    check_flag("prune", prune)
    check_flag("oob_score", params.oob_score)
    check_flag("lookahead", params.lookahead, "auto")
    if params.criterion != "ami" and not params.by_gain_ratio:
        params = replace(params, is_penalised=False, needs_min_gain=False)
    return params if prune else replace(params, needs_min_gain=False, confidence=None)


def draw_seed(random_state: Any) -> int:
    """A seed from what scikit-learn accepts as `random_state`, or from a NumPy `Generator`."""
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**63:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31 - 1))
    raise ValueError(
        f"random_state must be None, a whole number from 0 up or a generator, not {random_state!r}"
    )
