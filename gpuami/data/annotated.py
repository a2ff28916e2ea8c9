"""AnnData objects: a matrix `X`, its columns' names, and a frame `obs` that describes its rows."""

from typing import Any

import numpy as np

from gpuami.data.columns import is_instance
from gpuami.data.phrases import listed


def is_anndata(X: Any) -> bool:
    return is_instance(X, "anndata", "AnnData")


def with_layer(X: Any, layer: str | None) -> Any:
    """An AnnData object whose `X` is that layer, or "raw". The matrix is not copied."""
    if layer is None:
        return X
    if not is_anndata(X):
        raise ValueError("layer is for an AnnData object.")
    if layer in X.layers:
        return type(X)(X.layers[layer], X.obs, X.var)
    if layer == "raw" and X.raw is not None:
        return type(X)(matrix_of(X.raw), X.obs, X.raw.var)
    known = [*filter(None, X.layers), *["raw"] * (X.raw is not None)]
    raise ValueError(f"X has no layer {layer!r}; it has {listed(known) or 'none'}.")


def matrix_of(data: Any) -> Any:
    """Its `X`, loaded if it is backed by a file."""
    if (matrix := data.X) is None:
        raise ValueError("This AnnData has no X: set X to one of its layers.")
    if hasattr(matrix, "to_memory"):
        return matrix.to_memory()
    return np.asarray(matrix) if is_instance(matrix, "h5py", "Dataset") else matrix


def from_obs(X: Any, *arguments: Any) -> list[Any]:
    """The arguments that give values for each row. With AnnData, they may name columns of `obs`."""
    if not is_anndata(X):
        return list(arguments)

    def look_up(given: Any) -> Any:
        is_names = isinstance(given, list) and len(given) < len(X) and all(isinstance(n, str) for n in given)
        if not (is_names or isinstance(given, str)):
            return given
        for name in given if is_names else [given]:
            if name not in X.obs:
                raise ValueError(f"X.obs has no column {name!r}; it has {listed(list(X.obs)) or 'none'}.")
        return X.obs[given]

    return list(map(look_up, arguments))
