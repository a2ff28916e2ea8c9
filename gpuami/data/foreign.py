"""Viewing PyTorch, JAX and Numba arrays as NumPy's or CuPy's, and reading AnnData."""

from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np

from gpuami.data.columns import is_instance
from gpuami.data.phrases import listed
from gpuami.devices import import_cupy

ON_CUDA = 2, 13  # DLPack's numbers for a GPU's own and managed memory


def from_tensor(value: Any) -> Any:
    """A NumPy or CuPy array if `value` offers DLPack or the CUDA array interface, and else `value`.

    Numbers of a type that NumPy lacks, such as bfloat16, are copied to float32, which holds them all.
    """
    has_dlpack = hasattr(value, "__dlpack_device__")
    if hasattr(type(value), "to_pandas") or not (has_dlpack or hasattr(value, "__cuda_array_interface__")):
        return value  # Arrow's and cuDF's columns offer these too, but would lose their nulls
    if is_instance(value, "torch", "Tensor"):
        value = value.detach().resolve_neg()  # DLPack would drop a sign that is not applied yet
        if value.is_floating_point() and value.itemsize < 4 and str(value.dtype) != "torch.float16":
            value = value.float()
        value = value if value.is_cuda and find_spec("cupy") else value.cpu()
    if not (isinstance(value, np.ndarray) or is_instance(value, "cupy", "ndarray")):
        value = _view(value, has_dlpack)
    return value.astype(np.float32) if value.dtype.type.__module__ == "ml_dtypes" else value


def on_host(value: Any) -> Any:
    """`from_tensor`, copied to the host if it is on a GPU."""
    return value.get() if is_instance(value := from_tensor(value), "cupy", "ndarray") else value


def _view(value: Any, has_dlpack: bool) -> Any:
    """DLPack comes first, since only there does PyTorch make CuPy's stream wait for its own."""
    is_on_gpu, has_array = not has_dlpack, hasattr(value, "__array__")
    with suppress(BufferError):  # JAX's array is spread over several devices
        is_on_gpu = is_on_gpu or value.__dlpack_device__()[0] in ON_CUDA
    if is_on_gpu and (find_spec("cupy") or not has_array):
        return import_cupy().from_dlpack(value) if has_dlpack else import_cupy().asarray(value)
    return np.asarray(value) if has_array else np.from_dlpack(value)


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
