"""Each algorithm's hyperparameters, for both the estimators and the command line.

An estimator inherits its constructor from one of these classes, and `gpuami train`, `evaluate` and `batch`
get an option for each field. Nothing here imports scikit-learn, which would slow every command.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

# What each field means, in the estimators' docstrings and in `--help`.
MEANINGS = {
    "criterion": "What scores a split: ami, gain (also called entropy or log_loss), gain_ratio or gini.",
    "average_method": "What AMI is divided by: min, geometric, arithmetic or max. A tree's auto is "
    "arithmetic, leaning towards the class entropy in nodes where one class dominates.",
    "max_depth": "The most tests on the way to a leaf; no limit by default.",
    "max_leaf_nodes": "The most leaves in a tree; no limit by default.",
    "min_samples_split": "The fewest rows in a node that is split: a count or a share. A forest's default, "
    "auto, is the size that does best on out-of-bag rows.",
    "monotonic_cst": "For each column, or by name: 1 if the second of two classes may only grow likelier "
    "with it, -1 if only rarer, and 0 if either.",
    "min_samples_leaf": "The fewest rows in a leaf: a count or a share.",
    "lookahead": "Choose each split by the subtree that follows it. The default, auto, does so in a pruned "
    "AMI tree whose size is limited, and wherever only a pair of columns pays.",
    "prune": "Keep only the subtrees that beat chance and are expected to make fewer errors.",
    "max_bins": "The most bins that an ordered column is cut into; by default 255 for threshold splits, "
    "whose winner is then made exact, and a few otherwise.",
    "class_weight": "balanced, a forest's balanced_subsample, or a weight for each label. It acts as a "
    "sample weight for that label's rows.",
    "n_estimators": "The number of trees.",
    "max_features": "The columns that a node draws: sqrt, log2, a count, a share, or None for all.",
    "max_samples": "The rows that a tree draws: a count or a share; 0.8 by default.",
    "oob_score": "Find the accuracy on each training row of the trees that did not draw it.",
    "random_state": "A whole number, a `RandomState` or None. One seed gives one forest on every device. A "
    "single tree draws nothing, so every seed gives the same one.",
    "categorical_features": "auto, all, or the names, positions or mask of further unordered columns.",
    "device": "auto, cuda, cuda:N, cpu or numpy. It never changes the result.",
    "n_jobs": "Host threads; all cores by default.",
    "memory_limit": "The bytes that a job may take above its input, or a size such as 2GB.",
}


@dataclass(eq=False, repr=False, kw_only=True)
class Shared:
    categorical_features: Any = "auto"
    max_bins: int | None = None
    device: str = "auto"
    n_jobs: int | None = None
    memory_limit: int | str | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class SingleTree(Shared):
    random_state: Any = None


@dataclass(eq=False, repr=False)
class AMITree(SingleTree):
    criterion: str = "ami"
    max_depth: int | None = None
    min_samples_leaf: float = 1
    prune: bool = True
    _: KW_ONLY
    max_leaf_nodes: int | None = None
    min_samples_split: float = 2
    lookahead: bool | str = "auto"
    average_method: str = "auto"
    class_weight: Any = None
    monotonic_cst: Any = None


@dataclass(eq=False, repr=False)
class AID3(SingleTree):
    criterion: str = "ami"
    average_method: str = "max"
    max_depth: int | None = None


@dataclass(eq=False, repr=False)
class ID3(SingleTree):
    max_depth: int | None = None


@dataclass(eq=False, repr=False)
class C45(SingleTree):
    max_depth: int | None = None
    min_samples_leaf: float = 2
    prune: bool = True
    _: KW_ONLY
    class_weight: Any = None


@dataclass(eq=False, repr=False)
class CART(SingleTree):
    max_depth: int | None = None
    min_samples_leaf: float = 1
    _: KW_ONLY
    criterion: str = "gini"
    min_samples_split: float = 2


@dataclass(eq=False, repr=False)
class AMIForest(Shared):
    n_estimators: int = 100
    random_state: Any = None
    _: KW_ONLY
    max_features: Any = "sqrt"
    max_samples: float | None = None
    oob_score: bool = True
    criterion: str = "ami"
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_split: float | str = "auto"
    min_samples_leaf: float = 1
    class_weight: Any = None
    monotonic_cst: Any = None


ALGORITHMS: dict[str, type[Shared]] = {
    "ami": AMITree,
    "aid3": AID3,
    "id3": ID3,
    "c45": C45,
    "cart": CART,
    "forest": AMIForest,
}
