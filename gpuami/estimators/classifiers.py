"""The trees and the forest, and how a model file becomes one of them."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, hstack

from gpuami import exports
from gpuami.api import predict
from gpuami.devices.trees import Trees
from gpuami.estimators import hyperparameters
from gpuami.estimators.base import HARDWARE, Classifier
from gpuami.tree.baseline import trimmed, with_fewest_ranks
from gpuami.tree.file import load_model
from gpuami.tree.routing import MOST_TABLED_CLASSES

NOTEBOOK_NODES = 31


def path_matrix(tree: Trees, ends: NDArray[Any]) -> csr_matrix:
    """Shape (rows, nodes): 1 for the node at which each row ends, and for all its ancestors."""
    nodes, positions = np.unique(ends, return_inverse=True)
    paths, shape = np.arange(len(nodes)), (len(nodes), tree.n_nodes)
    steps = [[paths, nodes]]
    while len(nodes):
        paths, nodes = paths[nodes > 0], tree.parent[nodes[nodes > 0]]
        steps.append([paths, nodes])
    cells = np.hstack(steps)
    return csr_matrix((np.ones(cells.shape[1], np.int64), tuple(cells)), shape)[positions]


class TreeClassifier(Classifier):
    """A classifier of one tree, which can be read, drawn and deployed."""

    def apply(self, X: Any) -> NDArray[np.int32]:
        """The node at which each row ends: a leaf, or a node that never saw the row's value."""
        return self._apply(predict.apply, X)[:, 0]

    def decision_path(self, X: Any) -> csr_matrix:
        """Shape (rows, nodes): 1 for each node that a row passes, from the root to where it ends."""
        return path_matrix(self._model.tree, self._apply(predict.apply, X)[:, 0])

    def explain(self, X: Any, **options: Any) -> list[list[str]]:
        """For each row, the tests that it passed and, if it reached no leaf, why it stopped."""
        return exports.explain(self._model, *self._apply(predict.stops, X).T, **options)

    def get_depth(self) -> int:
        return self._model.tree.depth

    def get_n_leaves(self) -> int:
        return self._model.tree.n_leaves

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if "model_" not in vars(self):
            return dict(super()._repr_mimebundle_(**options))
        return {"image/svg+xml": self.to_svg(max_nodes=NOTEBOOK_NODES)}


class AMITreeClassifier(hyperparameters.AMITree, TreeClassifier):
    """A decision tree that keeps only what beats chance.

    Splits are binary: a threshold, or two sets of categories. Missing values go wherever they score
    best, and a value that a node never saw stops there.
    """

    algorithm = "ami"


class AID3Classifier(hyperparameters.AID3, TreeClassifier):
    """AID3: ID3 with adjusted mutual information in place of gain. `criterion="gain"` is ID3.

    Ordered columns are first cut into bins, and missing values take their column's mode. A node
    splits on its best column, a branch for each value, until it is pure. Nothing is pruned.
    """

    algorithm = "aid3"


class C45Classifier(hyperparameters.C45, TreeClassifier):
    """C4.5: the best gain ratio among columns of at least average gain, pruned by estimated errors.

    Ordered columns split at a threshold, and categorical ones with a branch for each value. At least
    two branches must hold `min_samples_leaf` rows.
    """

    algorithm = "c45"


class CARTClassifier(hyperparameters.CART, TreeClassifier):
    """CART: binary splits by Gini's index, unpruned."""

    algorithm = "cart"


class AMIForestClassifier(hyperparameters.AMIForest, Classifier):
    """A forest of unpruned AMI trees, each on a sample of the rows drawn without replacement."""

    algorithm = "forest"

    @property
    def oob_score_(self) -> float:
        """The accuracy on each training row of the trees that did not draw it; NaN if all drew all."""
        if not self._model.params.get("oob_score", True):
            raise AttributeError("There is no oob_score_: the forest was fitted with oob_score=False.")
        accuracy = self._model.out_of_bag_accuracy
        return float("nan") if accuracy is None else accuracy

    @property
    def oob_decision_function_(self) -> NDArray[np.float64]:
        """Each training row's probabilities, from the trees that did not draw it; NaN if all did."""
        if (votes := self._model.out_of_bag_votes) is None:
            raise AttributeError(
                "There is no oob_decision_function_: it needs oob_score=True and at most "
                f"{MOST_TABLED_CLASSES} classes, and a model file does not keep it."
            )
        return votes

    @property
    def min_samples_split_(self) -> int | None:
        """The rows that a node needed to be split."""
        return self._model.least_split

    @property
    def estimators_(self) -> list[AMITreeClassifier]:
        """Each tree as a fitted estimator, with the forest's classes and columns."""
        forest, own = self._model, AMITreeClassifier.parameters
        params = {name: value for name, value in forest.params.items() if name in own} | {"prune": False}
        settings = {name: getattr(self, name) for name in (*own, *HARDWARE) if hasattr(self, name)}
        params["min_samples_split"] = settings["min_samples_split"] = forest.least_split or 2
        if self.class_weight == "balanced_subsample":  # to a tree, its sample is all the rows
            params["class_weight"] = settings["class_weight"] = "balanced"
        of_forests: Any = dict.fromkeys(["out_of_bag_accuracy", "out_of_bag_votes", "earned", "least_split"])
        single = replace(forest, algorithm="ami", params=params, baseline=None, **of_forests)
        trees = (trimmed(with_fewest_ranks(replace(single, trees=tree))) for tree in forest.trees)
        return [AMITreeClassifier(**settings, prune=False)._adopt(tree) for tree in trees]

    def apply(self, X: Any) -> NDArray[np.int32]:
        """The node at which each row ends in each tree, shape (rows, trees)."""
        return self._apply(predict.apply, X)

    def decision_path(self, X: Any) -> tuple[csr_matrix, NDArray[np.int64]]:
        """The trees' `decision_path` side by side, and where each one starts, shape (trees + 1,)."""
        trees = self._model.trees
        paths = list(map(path_matrix, trees, self._apply(predict.apply, X).T))
        return hstack(paths, format="csr"), trees.first_node.copy()


def load(path: str | os.PathLike[str], *, device: str = "auto", n_jobs: int | None = None) -> Classifier:
    """Reads a file written by `save` or by `gpuami train`. No code in it is ever run."""
    model = load_model(path)
    kinds = AMITreeClassifier, AID3Classifier, C45Classifier, CARTClassifier, AMIForestClassifier
    kind: Any = next((kind for kind in kinds if kind.algorithm == model.algorithm), AID3Classifier)
    settings = {name: value for name, value in model.params.items() if name in kind.parameters}
    if model.algorithm == "id3":
        settings.setdefault("criterion", "gain")
    if isinstance(settings.get("class_weight"), list):
        settings["class_weight"] = dict(zip(model.classes.tolist(), settings["class_weight"], strict=True))
    return kind(**settings, device=device, n_jobs=n_jobs)._adopt(model)
