"""AnnData's .h5ad. The features are `X` or a layer, named by `var`. `obs` has labels and groups."""

import warnings
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from anndata.io import read_elem

from gpuami.data.schema import Schema
from gpuami.data.sparse import check_sparse
from gpuami.files.formats.matrix_market import unique_genes
from gpuami.files.libraries import DamagedFileError, reading
from gpuami.files.limits import check_memory
from gpuami.files.options import ReadOptions
from gpuami.files.table import Source, Table, quote, quote_some


def open_h5ad(path: Path, options: ReadOptions, schema: Schema | None) -> Source:
    """`anndata.read_h5ad` would also load all layers and embeddings, which can be several times as large."""
    with reading("AnnData"), h5py.File(path) as file, warnings.catch_warnings(action="ignore"):
        if not {"obs", "var"} <= set(file) or not isinstance(file["obs"], h5py.Group):
            raise DamagedFileError(
                "this HDF5 file is not AnnData as saved since 2020; load it with scanpy, and save it as .h5ad"
            )
        places = {"X": ("X", "var"), "raw": ("raw/X", "raw/var")}
        places |= {name: (f"layers/{name}", "var") for name in file.get("layers", ())}
        places = {name: keys for name, keys in places.items() if keys[0] in file}
        if (layer := options.layer or (schema and schema.notation.layer) or "X") not in places:
            advice = f"; give --layer with one of {quote_some(list(places), 8)}" * bool(places)
            raise DamagedFileError(f"this AnnData file has no matrix {quote(layer)}{advice}")
        check_memory(sum(_size(file[key]) for key in (*places[layer], "obs")), "its matrix")
        X, var, obs = (read_elem(file[key]) for key in (*places[layer], "obs"))
        if not isinstance(X, np.ndarray):
            check_sparse(X)
            X = X.tocsr()
        if X.shape != (len(obs), len(var)) or X.dtype.kind not in "biuf":
            raise ValueError(f"X should be numbers of shape {len(obs), len(var)}")
    genes, notes = unique_genes(list(map(str, var.index)))
    taken = set(genes)
    names = [*genes, *(f"obs.{name}" if name in taken else str(name) for name in obs)]
    annotations = {j: obs[name].array for j, name in enumerate(obs, len(genes))}
    table = Table(X, annotations, ids=obs.index.to_numpy(object))
    facts = {"n_annotations": len(annotations), "rows_are_samples": True, "id_name": obs.index.name or "id"}
    return Source.of_table(table, names, notes=notes, **facts)


def _size(element: Any) -> int:
    return sum(map(_size, element.values())) if isinstance(element, h5py.Group) else element.nbytes
