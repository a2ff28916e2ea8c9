"""The feature selector."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import narwhals
import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuami.api.scoring import examine_anywhere
from gpuami.data.columns import is_instance
from gpuami.data.foreign import from_obs, from_tensor, is_anndata, matrix_of, on_host, with_layer
from gpuami.data.frames import as_frame
from gpuami.data.inputs import is_row_list, open_table
from gpuami.data.matching import require_same_columns
from gpuami.data.sparse import check_sparse
from gpuami.devices.base import is_sparse
from gpuami.estimators.base import TableEstimator
from gpuami.estimators.hyperparameters import Shared
from gpuami.scoring.selection import select_features
from gpuami.scoring.targets import with_weights

SELECTING = "k", "fdr", "method", "test", "missing", "average_method", "categorical_features", "max_bins"


@dataclass(eq=False, repr=False)
class AMISelector(Shared, SelectorMixin, TableEstimator):
    """Keeps the columns that tell about the target: all that beat chance, the best few, or a panel.

    Args:
        k: Keep this many columns, or "all". None keeps the discoveries at `fdr`.
        fdr: The false discovery rate: the share of kept columns that may, on average, be noise.
            With `k`, None skips the p-values.
        method: How `k` columns are chosen. "marginal" takes those with the highest AMI, or within strata
            those with the smallest p-values. "cmim", "jmi" and "mrmr" choose one column after another,
            each for what it adds to the earlier ones.
        test: "any" finds a shift, a difference in spread or any other pattern; "shift" the first alone.
        missing: "value" counts missing as one more value; "omit" scores and tests each column on the
            rows that have it.
        average_method: AMI's normaliser: "min", "geometric", "arithmetic" or "max".
        categorical_features: "auto", "all", or the names, positions or mask of further unordered columns.
        max_bins: An ordered column with more values is cut into this many bins of equal frequency.
            None is about the fourth root of the rows, at least 6, and keeps up to 32 whole numbers.
        layer: For AnnData, the layer to read in place of its `X`, or "raw".
        device: "auto", "cuda", "cuda:N", "cpu" or "numpy". It never changes the result.
        n_jobs: Host threads; None is all cores.
        memory_limit: The bytes that the job may take above the input, or a size such as "2GB".

    Attributes:
        scores_: Each column's AMI with the target, shape (d,).
        pvalues_, qvalues_, directions_: As `rank_features` gives them, in the columns' own order. They
            are None if `fdr` is None, and for a panel.
        support_: Whether each column is kept, shape (d,).
        order_: The kept columns' positions, the first choice first.
    """

    k: int | str | None = None
    fdr: float | None = 0.05
    _: KW_ONLY
    method: str = "marginal"
    test: str = "any"
    missing: str = "value"
    average_method: str = "arithmetic"
    layer: str | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(
        self, X: Any, y: Any, strata: Any = None, sample_weight: Any = None, frequency: Any = None
    ) -> Self:
        """Scores, tests and chooses the columns. The arguments are those of `rank_features`."""
        y, strata, *weights = from_obs(X, y, strata, sample_weight, frequency)
        self._warn_of_column(y)
        X, y = with_layer(X, self.layer), with_weights(X, y, *weights)
        settings = {name: getattr(self, name) for name in SELECTING}
        settings |= {"strata": strata, "hardware": self._hardware(), "examiner": examine_anywhere}
        found = select_features(X, y, **settings)
        self.scores_, self.support_, self.order_ = found.scores, found.support, found.order
        self.pvalues_, self.qvalues_, self.directions_ = found.pvalues, found.qvalues, found.directions
        self._note_columns(found.schema)
        self._schema = found.schema.only(np.zeros(0))  # `transform` needs only the names
        return self

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self.support_

    def transform(self, X: Any) -> Any:
        """The kept columns. A frame gives an array unless `set_output` asks for a frame."""
        kept, frame = self.get_support(indices=True), as_frame(X)
        if is_anndata(X := from_tensor(with_layer(X, self.layer))):
            require_same_columns(X, self._schema)
            if X.shape[1] != self.n_features_in_:
                raise ValueError(f"X has {X.shape[1]} features, but {self.n_features_in_} were fitted.")
            return matrix_of(X)[:, kept]
        if frame is not None and not self._schema.text_names:  # scikit-learn checks only names that are text
            require_same_columns(X, self._schema)
        if is_sparse(X):
            check_sparse(X)
        elif frame is None and not hasattr(X, "__cuda_array_interface__"):
            X = self._as_array(X)
        if frame is None and not (hasattr(X, "__cuda_array_interface__") or np.ma.isMaskedArray(X)):
            return super().transform(X)
        # scikit-learn would first make one host array of all the columns, and so lose their types and masks.
        validate_data(self, X, reset=False, skip_check_array=True)
        if not len(kept):
            warnings.warn(f"No features were selected at fdr={self.fdr}.", stacklevel=2)
        config = getattr(self, "_sklearn_output_config", {})
        output = config.get("transform", get_config()["transform_output"])
        if frame is None:
            return X[:, kept.tolist()]
        if not len(kept):
            return np.empty((len(frame), 0))
        chosen = narwhals.from_native(frame, eager_only=True)[:, kept.tolist()]
        if output == "default":
            return chosen.to_numpy()
        return chosen.to_polars() if output == "polars" else chosen.to_pandas()

    @staticmethod
    def _as_array(X: Any) -> Any:
        """Keeps what NumPy would lose: the masks of Dask chunks and of rows, and the numbers beside text."""
        if is_instance(X, "dask.array", "Array"):
            return open_table(X).data
        if not is_row_list(X):
            return X
        if any(map(np.ma.isMaskedArray, X)):
            return np.ma.stack(X)
        return np.array(X, object) if np.asarray(X).dtype.kind in "US" else X

    def inverse_transform(self, X: Any) -> Any:
        """`X` with columns of zeros in place of those that were not kept."""
        if is_sparse(X):
            check_sparse(X)
        return super().inverse_transform(on_host(X))
