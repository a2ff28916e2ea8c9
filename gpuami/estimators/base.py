"""What every classifier shares."""

import os
import warnings
from collections.abc import Callable
from functools import wraps
from inspect import cleandoc, signature
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, ParamSpec, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils import Tags

from gpuami import exports
from gpuami.api import predict
from gpuami.api.training import train
from gpuami.data.foreign import from_obs, is_anndata, on_host, with_layer
from gpuami.data.labels import warn_if_misaligned
from gpuami.data.matching import unmatched_names
from gpuami.data.schema import Schema
from gpuami.devices import Hardware
from gpuami.estimators.hyperparameters import MEANINGS
from gpuami.tree.drift import Drift, Tally
from gpuami.tree.file import save_model
from gpuami.tree.model import Model
from gpuami.tree.shap import expected_value

if TYPE_CHECKING:
    import pandas as pd

HARDWARE = ("device", "n_jobs", "memory_limit")
P = ParamSpec("P")
T = TypeVar("T")


def _export(function: Callable[Concatenate[Model, P], T]) -> Callable[Concatenate["Classifier", P], T]:
    """A function of a `Model` as a method of its classifier."""

    @wraps(function)
    def method(self: "Classifier", /, *args: P.args, **options: P.kwargs) -> T:
        return function(self._model, *args, **options)

    return method


class TableEstimator(BaseEstimator):
    """An estimator that takes any table, on any device."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _hardware(self) -> Hardware:
        return Hardware(*(getattr(self, name) for name in HARDWARE))

    def _note_columns(self, schema: Schema) -> None:
        """As in scikit-learn, there are `feature_names_in_` only if all the names are text."""
        self.n_features_in_ = schema.n_columns
        self.__dict__.pop("feature_names_in_", None)
        if schema.names is not None and schema.text_names:
            self.feature_names_in_ = np.array(schema.names, object)

    @staticmethod
    def _warn_of_column(y: Any) -> None:
        if getattr(y, "shape", ())[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=3)


class Classifier(ClassifierMixin, TableEstimator):
    """A `Model` behind scikit-learn's interface. A subclass's parameters are those of `train`."""

    algorithm: ClassVar[str]
    parameters: ClassVar[list[str]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Reading a signature takes as long as a small fit, so it is done once.
        if "algorithm" in vars(cls):
            cls.parameters = [name for name in cls._get_param_names() if name not in HARDWARE]
            meanings = (f"    {name}: {MEANINGS[name]}" for name in signature(cls).parameters)
            cls.__doc__ = "\n".join([cleandoc(cls.__doc__ or ""), "", "Args:", *meanings])

    def fit(self, X: Any, y: Any, sample_weight: Any = None, frequency: Any = None) -> Self:
        """Grows the model.

        Args:
            X: An array, sparse matrix or frame, shape (n, d). NaN is missing.
                A Dask array is fitted on its cluster.
            y: The class of each row.
            sample_weight: How much each row matters, from 0 up. Only ratios count: weights add no evidence.
            frequency: Whole numbers: how many identical rows each one stands for.
        """
        y, sample_weight, frequency = from_obs(X, y, sample_weight, frequency)
        self._warn_of_column(y)
        settings = {parameter: getattr(self, parameter) for parameter in self.parameters}
        settings["target"] = name if isinstance(name := getattr(y, "name", None), str) else None
        settings |= {"sample_weight": sample_weight, "frequency": frequency, "hardware": self._hardware()}
        return self._adopt(train(X, y, self.algorithm, **settings))

    def _adopt(self, model: Model) -> Self:
        self.model_, self.classes_ = model, model.classes
        self._note_columns(model.schema)
        return self

    @property
    def _model(self) -> Model:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.")
        return self.model_

    def _apply(self, method: Callable[..., NDArray[Any]], X: Any, **options: Any) -> NDArray[Any]:
        """Calls a function of `gpuami.api.predict`, with a warning if names cannot place the columns."""
        model, owner = self._model, type(self).__name__
        X = with_layer(X, model.schema.notation.layer) if is_anndata(X) else X
        result = method(model, X, self._hardware(), owner=owner, **options)
        if reason := unmatched_names(X, model.schema, owner):
            warnings.warn(f"{reason}. Columns are matched by position.", stacklevel=3)
        return result

    def predict(self, X: Any) -> NDArray[Any]:
        """The class of each row. A frame needs only the tested columns, which are matched by name."""
        return self._apply(predict.predict, X)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each row's probability of each of `classes_`."""
        return self._apply(predict.predict_proba, X)

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """The natural logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self._apply(predict.predict_proba, X))

    def drift(self, X: Any) -> "pd.DataFrame":
        """How `X` differs from the training rows: a row for each tested column, then one for `probabilities`.

        The columns are `feature`; `psi`, the population stability index, of which over 0.25 is large; and
        the shares of rows that are `missing`, and that hold a value `unseen` in training.
        """
        import pandas as pd

        self._apply(predict.predict, X, drift=(tally := Tally()))
        return pd.DataFrame(Drift(self._model, tally).report)

    def shap_values(self, X: Any) -> NDArray[np.float64]:
        """Each column's exact contribution to each row's probabilities, shape (rows, columns, classes).

        Summed over the columns and added to `expected_value_`, they give `predict_proba`.
        """
        tested = self._apply(predict.shap_values, X)
        if tested.shape[1] == self.n_features_in_:
            return tested
        values = np.zeros((len(tested), self.n_features_in_, len(self.classes_)))
        values[:, self._model.columns] = tested
        return values

    @property
    def expected_value_(self) -> NDArray[np.float64]:
        """The mean probability of each class over the training rows: where `shap_values` start from."""
        return expected_value(self._model)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted rightly."""
        y, sample_weight = from_obs(X, y, sample_weight)
        warn_if_misaligned(X, y=y, sample_weight=sample_weight)
        return super().score(X, on_host(y), on_host(sample_weight))

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each column's share of what a tree's splits gain beyond chance, or a forest's earn out of bag."""
        return self._model.importances

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a model file, which `gpuami.load` reads on any machine."""
        save_model(self._model, path)

    to_text, to_rules = _export(exports.to_text), _export(exports.to_rules)
    to_dot, to_svg, plot = _export(exports.to_dot), _export(exports.to_svg), _export(exports.plot)
    to_sql, to_onnx = _export(exports.to_sql), _export(exports.to_onnx)
