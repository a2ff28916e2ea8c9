"""Exact adjusted mutual information, and the decision trees built on it.

Names are imported on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuami.api.pairs import interactions, pairwise_ami
    from gpuami.api.ranking import rank_features
    from gpuami.api.scoring import score_features
    from gpuami.estimators.forest import AMIForestClassifier
    from gpuami.estimators.loading import load
    from gpuami.estimators.selector import AMISelector
    from gpuami.estimators.trees import AID3Classifier, AMITreeClassifier, C45Classifier, CARTClassifier
    from gpuami.scoring.labelings import adjusted_mutual_info_score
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
    "AID3Classifier": "estimators.trees",
    "AMIForestClassifier": "estimators.forest",
    "AMISelector": "estimators.selector",
    "AMITreeClassifier": "estimators.trees",
    "C45Classifier": "estimators.trees",
    "CARTClassifier": "estimators.trees",
    "DriftWarning": "tree.drift",
    "adjusted_mutual_info_score": "scoring.labelings",
    "contingency_tables": "scoring.tables",
    "interactions": "api.pairs",
    "load": "estimators.loading",
    "rank_features": "api.ranking",
    "pairwise_ami": "api.pairs",
    "score_features": "api.scoring",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuami' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"gpuami.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
