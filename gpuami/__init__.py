"""Exact adjusted mutual information, and the decision trees built on it.

Names are imported on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuami.api.pairs import interactions, pairwise_ami
    from gpuami.api.scoring import rank_features, score_features
    from gpuami.estimators.classifiers import (
        AID3Classifier,
        AMIForestClassifier,
        AMITreeClassifier,
        C45Classifier,
        CARTClassifier,
        load,
    )
    from gpuami.estimators.selector import AMISelector
    from gpuami.scoring.features import adjusted_mutual_info_score
    from gpuami.scoring.tables import contingency_tables
    from gpuami.tree.drift import DriftWarning

__version__ = "0.3.0"
__all__ = [
    "AID3Classifier",
    "AMIForestClassifier",
    "AMISelector",
    "AMITreeClassifier",
    "C45Classifier",
    "CARTClassifier",
    "DriftWarning",
    "adjusted_mutual_info_score",
    "contingency_tables",
    "interactions",
    "load",
    "pairwise_ami",
    "rank_features",
    "score_features",
]

_HOMES = {
    "api.pairs": ("interactions", "pairwise_ami"),
    "api.scoring": ("rank_features", "score_features"),
    "estimators.classifiers": ("load", *(name for name in __all__ if name.endswith("Classifier"))),
    "estimators.selector": ("AMISelector",),
    "scoring.features": ("adjusted_mutual_info_score",),
    "scoring.tables": ("contingency_tables",),
    "tree.drift": ("DriftWarning",),
}


def __getattr__(name: str) -> Any:
    for home in (home for home, names in _HOMES.items() if name in names):
        return globals().setdefault(name, getattr(import_module(f"gpuami.{home}"), name))
    raise AttributeError(f"module 'gpuami' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
