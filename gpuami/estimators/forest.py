"""The forest."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, hstack

from gpuami.api import predict
from gpuami.estimators import hyperparameters
from gpuami.estimators.base import HARDWARE, Classifier
from gpuami.estimators.trees import AMITreeClassifier
from gpuami.tree.baseline import trimmed
from gpuami.tree.paths import path_matrix


class AMIForestClassifier(hyperparameters.AMIForest, Classifier):
    """A forest of unpruned AMI trees, each on a sample of the rows drawn without replacement."""

    algorithm = "forest"

    @property
    def oob_score_(self) -> float:
        """The accuracy on each training row of the trees that did not draw it; NaN if all drew all."""
        if not self._model.params.get("oob_score", True):
            raise AttributeError(
                "There is no oob_score_, because the forest was fitted with oob_score=False."
            )
        accuracy = self._model.out_of_bag_accuracy
        return float("nan") if accuracy is None else accuracy

    @property
    def estimators_(self) -> list[AMITreeClassifier]:
        """Each tree as a fitted estimator, with the forest's classes and columns."""
        forest, own = self._model, AMITreeClassifier.parameters
        params = {name: value for name, value in forest.params.items() if name in own} | {"prune": False}
        settings = {name: getattr(self, name) for name in (*own, *HARDWARE) if hasattr(self, name)}
        if self.class_weight == "balanced_subsample":  # to a tree, its sample is all the rows
            params["class_weight"] = settings["class_weight"] = "balanced"
        single = replace(
            forest, algorithm="ami", params=params, out_of_bag_accuracy=None, earned=None, baseline=None
        )
        trees = (replace(single, trees=tree) for tree in forest.trees)
        return [
            AMITreeClassifier(**settings, prune=False)._adopt(trimmed(tree, tree.known_baseline))
            for tree in trees
        ]

    def apply(self, X: Any) -> NDArray[np.int32]:
        """The node at which each row ends in each tree, shape (rows, trees)."""
        return self._apply(predict.end_nodes_by_tree, X)

    def decision_path(self, X: Any) -> tuple[csr_matrix, NDArray[np.int64]]:
        """The trees' `decision_path` side by side, and where each one starts, shape (trees + 1,)."""
        trees = self._model.trees
        paths = list(map(path_matrix, trees, self._apply(predict.end_nodes_by_tree, X).T))
        return hstack(paths, format="csr"), trees.first_node.copy()
