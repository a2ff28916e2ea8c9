"""Training on a file."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.labels import encode_labels
from gpuami.data.phrases import counted
from gpuami.devices import Hardware
from gpuami.exports import to_text
from gpuami.jobs.job import DataJob, Listener, Result
from gpuami.jobs.labels import find_class
from gpuami.tree.file import save_model
from gpuami.tree.model import Model
from gpuami.tree.training import train


@dataclass(frozen=True)
class Learner:
    """An algorithm with its settings.

    Attributes:
        settings: Those that were given, by their names in the algorithm's estimator.
        class_weight: None, "balanced", or a weight for the text of each label.
    """

    algorithm: str = "ami"
    settings: dict[str, Any] = field(default_factory=dict)
    class_weight: str | dict[str, float] | None = None

    def weights(self, y: NDArray[Any]) -> Any:
        """`class_weight` with keys of the labels' own type. A key that is no label is refused."""
        if not isinstance(self.class_weight, dict):
            return self.class_weight
        classes = encode_labels(y)[0]
        given = {find_class(text, classes, "--class-weight"): w for text, w in self.class_weight.items()}
        return {label: given.get(position, 1.0) for position, label in enumerate(classes)}

    def fit(
        self,
        X: Any,
        y: NDArray[Any],
        *,
        categorical: NDArray[np.bool_],
        weights: Any,
        seed: int,
        hardware: Hardware,
        progress: Callable[[int, float], None],
    ) -> Model:
        return train(
            X,
            y,
            self.algorithm,
            class_weight=weights,
            categorical_features=np.flatnonzero(categorical) if categorical.any() else "auto",
            hardware=hardware,
            progress=progress,
            random_state=seed,
            **self.settings,
        )


@dataclass(frozen=True, kw_only=True)
class Train(DataJob):
    """Fits a model, saves it to `output` if there is one, and gives it as text."""

    learner: Learner = field(default_factory=Learner)
    seed: int = 0

    def _work(self, listener: Listener) -> Result:
        data = self._read(listener)
        assert data.y is not None
        listener.progress("Binning", None)
        model = self.learner.fit(
            data.X,
            data.y,
            categorical=data.categorical,
            weights=self.learner.weights(data.y),
            seed=self.seed,
            hardware=self.hardware,
            progress=lambda depth, share: listener.progress(f"Growing, at depth {depth}", share),
        )
        # A cluster is given numbers alone, so there only the reader knows the words behind them.
        schema = replace(model.schema, names=data.names) if self.scheduler is None else data.learn()[0]
        model = replace(model, schema=schema, target=data.target)
        leaves, depth = sum(tree.n_leaves for tree in model.trees), max(tree.depth for tree in model.trees)
        facts: dict[str, Any] = {"rows": len(data.y), "columns": model.schema.n_columns}
        facts |= {"classes": len(model.classes), "leaves": leaves, "depth": depth}
        if model.out_of_bag_accuracy is not None:
            facts["out_of_bag_accuracy"] = model.out_of_bag_accuracy
        outcome = f"Grew {counted(leaves, 'leaf', 'leaves')}, to depth {depth:,}"
        if self.output is not None:
            save_model(model, self.output)
            outcome += f"; saved as {self.output}"
        if (
            leaves == 1
            and len(model.classes) > 1
            and model.algorithm == "ami"
            and model.params.get("prune", True)
        ):
            outcome += "\nNo split did better than chance; --no-prune grows the tree all the same"
        listener.note(outcome)
        return Result(facts, to_text(model))
