"""The algorithms, as settings of one builder."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from gpuami.rules.layout import EVERY_VALUE, ONE_VALUE, THRESHOLD
from gpuami.scoring.evaluator import AVERAGES, CRITERIA, check_choice


@dataclass(frozen=True)
class Recipe:
    """How to grow and prune a tree.

    Attributes:
        criterion: What scores a split.
        average_method: AMI's normaliser. "auto" is "arithmetic", but "min" for a pruned tree with rare
            classes, where the others favour slivers.
        ordered_style: How an ordered column divides a node.
        category_style: How a categorical one does. `ONE_VALUE` winners are widened to subsets.
        max_depth: None for no limit.
        min_samples_leaf: The rows that at least two children of a split must hold.
        max_bins: None for the default.
        fills_missing: Whether a missing value takes its column's commonest code.
        charged: Whether a column pays for the number of splits that it offers.
        by_gain_ratio: Whether C4.5's rule picks among the columns' best splits.
        prunes_chance: Whether splits must earn more than the best of many columns does by chance.
        confidence: Of C4.5's pruning by estimated errors; None for none.
        shrinkage: The pseudo-rows by which a node's probabilities lean to its parent's.
        n_estimators: A forest's trees.
        max_features: The columns that each of its nodes draws.
        max_samples: The rows that each of its trees draws.
    """

    criterion: str
    average_method: str = "auto"
    ordered_style: int = THRESHOLD
    category_style: int = ONE_VALUE
    max_depth: int | None = None
    min_samples_leaf: int = 1
    max_bins: int | None = None
    fills_missing: bool = False
    charged: bool = False
    by_gain_ratio: bool = False
    prunes_chance: bool = False
    confidence: float | None = None
    shrinkage: float = 0.0
    n_estimators: int = 100
    max_features: Any = "sqrt"
    max_samples: float = 0.8

    @property
    def challenges(self) -> list[bool]:
        """Whether the wide categorical columns (True) and the others (False) may each put up a subset.

        A least size of leaf can rule out every single value. Otherwise it is only worth it for wide
        columns, and only where a charge keeps identifiers from winning.
        """
        if self.category_style != ONE_VALUE:
            return []
        return [True, False] if self.min_samples_leaf > 1 else [True] * self.charged


ID3 = Recipe("gain", "max", EVERY_VALUE, EVERY_VALUE, fills_missing=True)
RECIPES = {
    "ami": Recipe("ami", charged=True, prunes_chance=True, confidence=0.15, shrinkage=1.0),
    "aid3": replace(ID3, criterion="ami"),
    "id3": ID3,
    "c45": Recipe(
        "gain",
        category_style=EVERY_VALUE,
        min_samples_leaf=2,
        charged=True,
        by_gain_ratio=True,
        confidence=0.25,
    ),
    "cart": Recipe("gini"),
    "forest": Recipe("ami", charged=True, shrinkage=1.0),
}


def check_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")


def make_recipe(algorithm: str, *, prune: bool = True, **settings: Any) -> Recipe:
    """An algorithm's recipe, with a user's settings checked and applied."""
    check_choice("algorithm", algorithm, RECIPES)
    recipe = replace(RECIPES[algorithm], **settings)
    check_choice("criterion", recipe.criterion, CRITERIA)
    check_choice("average_method", recipe.average_method, ["auto", *AVERAGES])
    check_count("min_samples_leaf", recipe.min_samples_leaf, 1)
    check_count("n_estimators", recipe.n_estimators, 1)
    if recipe.max_depth is not None:
        check_count("max_depth", recipe.max_depth, 0)
    if not isinstance(prune, bool | np.bool_):
        raise ValueError(f"prune must be True or False, not {prune!r}")
    if recipe.criterion != "ami" and not recipe.by_gain_ratio:
        recipe = replace(recipe, charged=False, prunes_chance=False)
    return recipe if prune else replace(recipe, prunes_chance=False, confidence=None)
