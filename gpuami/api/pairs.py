"""Scoring pairs of columns: with each other, and together against a target."""

import os
import warnings
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuami.cluster import is_distributed
from gpuami.data.foreign import from_obs, with_layer
from gpuami.data.genotypes import PackedGenotypes
from gpuami.data.inputs import positions_of
from gpuami.data.labels import warn_if_misaligned
from gpuami.data.phrases import counted, listed
from gpuami.data.schema import Schema
from gpuami.devices import Hardware
from gpuami.devices.memory import Budget
from gpuami.scoring.columns import learn_packed
from gpuami.scoring.pairs.interactions import LocalColumns, Progress, Query, find_interactions
from gpuami.scoring.pairs.pairwise import score_here, warn_of_binned_labels
from gpuami.scoring.pairs.screen import MOST_VALUES
from gpuami.scoring.targets import Target

if TYPE_CHECKING:
    import pandas as pd


def pairwise_ami(
    X: Any,
    Y: Any = None,
    *,
    average_method: str = "arithmetic",
    categorical_features: Any = "auto",
    max_bins: int | None = None,
    device: str = "auto",
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
) -> NDArray[np.float64]:
    """The exact `adjusted_mutual_info_score` of every pair of columns. Missing is one more value.

    For clusterings, one in each column, pass `categorical_features="all"`. Otherwise numbers are
    quantities, and a column with many is cut into bins; if they are whole, a warning says so.

    Args:
        X: An array, sparse matrix or frame, shape (n, d_X). Dask arrays are scored on their cluster.
        Y: Another with the same rows, shape (n, d_Y). None pairs `X` with itself.
        average_method: The normaliser: "min", "geometric", "arithmetic" or "max".
        categorical_features: "auto", "all", or the names, positions or mask of further unordered
            columns. It applies to both tables; a dict such as {"X": [0, 3], "Y": "all"} sets each.
        max_bins: An ordered column with more values is cut into this many bins of equal frequency.
            None is about the fourth root of the rows, at least 6, and keeps up to 32 whole numbers.
        device: "auto", "cuda", "cuda:N", "cpu" or "numpy". It never changes the result.
        n_jobs: Host threads; None is all cores.
        memory_limit: The bytes that the device may take above the input and the result.

    Returns:
        Shape (d_X, d_Y); without `Y`, shape (d_X, d_X) and exactly symmetric.
    """
    warn_if_misaligned(X, Y=Y)
    given = {"X": X} if Y is None else {"X": X, "Y": Y}
    if not (isinstance(categorical_features, dict) and categorical_features.keys() <= given.keys()):
        categorical_features = dict.fromkeys(given, categorical_features)
    tables = {name: (table, categorical_features.get(name, "auto")) for name, table in given.items()}
    return score_all_pairs(tables, Hardware(device, n_jobs, memory_limit), False, average_method, max_bins)


def score_all_pairs(
    tables: dict[str, tuple[Any, Any]],
    hardware: Hardware,
    on_cluster: bool,
    average_method: str = "arithmetic",
    max_bins: int | None = None,
) -> NDArray[np.float64]:
    """Runs on the cluster if a table is there already or `on_cluster` is set, and otherwise here."""
    score = score_here
    if on_cluster or any(is_distributed(table) for table, _ in tables.values()):
        from gpuami.cluster.scoring import pairwise_distributed as score
    warn_of_binned_labels(found := score(list(tables.values()), hardware, average_method, max_bins))
    return found.scores


def interactions(
    X: Any,
    y: Any,
    *,
    top: int | None = None,
    strata: Any = None,
    covariates: Any = None,
    pairs: Any = None,
    clump: float | None = None,
    missing: str = "omit",
    categorical_features: Any = "auto",
    max_bins: int | None = None,
    device: str = "auto",
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
    layer: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> "pd.DataFrame":
    """The pairs of columns that tell most about `y` beyond what their separate effects explain.

    A scan screens every pair. The best are then tested by logistic or linear regression, with each column's
    own effect, the strata, the covariates and the strongest single columns.

    Args:
        X: An array, sparse matrix or frame, shape (n, d). A Dask array is scanned on its cluster.
        y: The class of each row. Floats with many values are a quantity.
        top: How many pairs to return. None is 100, or all of `pairs`.
        strata: A label for each row, such as ancestry or batch, or several columns of them. Only
            differences within strata count.
        covariates: Columns to adjust for: their values, or a list of names or positions in `X`, which are
            then in no pair. A row that lacks one is left out.
        pairs: Tests only these, as in a second cohort: an earlier result, or pairs of names or positions.
        clump: Keeps only the best of the pairs whose columns have squared correlations above this.
        missing: "omit" tests each pair on the rows that have both; "value" counts missing as one more value.
        categorical_features: "auto", "all", or the names, positions or mask of further unordered columns.
            One with more than 32 values keeps the 31 commonest, and the others count as one.
        max_bins: For a pair's table, an ordered column with more values is cut into this many bins of equal
            frequency, at most 32. None takes quartiles, and keeps up to 16 whole numbers.
        device: "auto", "cuda", "cuda:N", "cpu" or "numpy". It never changes the result.
        n_jobs: Host threads; None is all cores.
        memory_limit: The bytes that the device may take above the input, or a size such as "2GB".
        layer: For AnnData, the layer to read in place of its `X`, or "raw".
        checkpoint: A file in which the search saves its state as it goes. The same search resumes from it.
        progress: Called from time to time with the pairs that are done and the pairs in all.

    Returns:
        A frame with the lowest p-value first. `first` and `second` are the columns' names, or for an array
        their positions. `p_value` is for one pair, and `q_value` the false discovery rate among all.
        `score` is (-ln p - 1) / (the rows times the entropy of `y`). `beta` and `standard_error` are those of
        the product of two ordered columns, for two classes or a quantity. `n` is the rows used, and with
        `clump`, `clumped` counts the pairs that each stands for besides itself. `attrs["adjusted_for"]` lists
        the strongest single columns. Constant columns are in no pair.
    """
    import pandas as pd

    X = with_layer(X, layer)
    y, strata, covariates = from_obs(X, y, strata, covariates)
    warn_if_misaligned(X, y=y, strata=strata, covariates=covariates)
    search = Query(top, missing, max_bins, clump, None if checkpoint is None else Path(checkpoint), progress)
    hardware = Hardware(device, n_jobs, memory_limit)
    schema, columns = open_columns(X, categorical_features, search, hardware, is_scanned=pairs is None)
    covariates, named = [covariates] if isinstance(covariates, str) else covariates, np.empty(0, np.intp)
    is_short = isinstance(covariates, list | tuple) and len(covariates) < columns.shape[0]
    if is_short and all(isinstance(item, str | Integral) for item in covariates):  # columns, not values
        covariates, named = None, np.unique(find_columns(list(covariates), schema, "covariates"))
    pairs = None if pairs is None else find_pairs(pairs, schema)
    y = Target.of(y, columns.shape[0])
    if y.classes.dtype.kind in "iu" and len(y.classes) > MOST_VALUES:
        warnings.warn(f"y is taken as {len(y.classes)} classes. Pass a measurement as floats.", stacklevel=2)
    found = find_interactions(columns, schema, search, y, strata, covariates, pairs, named)
    names = np.arange(schema.n_columns) if schema.names is None else np.array(schema.names, object)
    frame = pd.DataFrame(found.table | {side: names[found.table[side]] for side in ("first", "second")})
    frame.attrs["adjusted_for"] = names[found.study.strong].tolist()
    return frame


def open_columns(
    X: Any, categorical: Any, search: Query, hardware: Hardware, is_scanned: bool, on_cluster: bool = False
) -> tuple[Schema, LocalColumns]:
    if isinstance(X, PackedGenotypes) and search.max_bins == 2:
        X = X.unpack()
    if on_cluster or is_distributed(X):
        from gpuami.cluster.columns import shard_table
        from gpuami.cluster.scoring import ShardedColumns

        schema, table = shard_table(X, categorical)
        return schema, ShardedColumns(table, hardware)
    schema, X = learn_packed(X, categorical, budget := Budget.of_host(hardware.memory_limit))
    return schema, LocalColumns(X, budget, hardware, is_scanned)


def find_columns(wanted: list[Any], schema: Schema, argument: str) -> NDArray[np.intp]:
    """The positions of columns that are all given by name, or all by position."""
    if all(isinstance(item, str) for item in wanted):
        return positions_of(wanted, schema.names or [], f"{argument} names")
    last = schema.n_columns - 1
    if wrong := [item for item in wanted if not (isinstance(item, Integral) and 0 <= int(item) <= last)]:
        raise ValueError(f"{argument} has {listed(wrong)}; give names, or positions from 0 to {last}.")
    return np.array(wanted, np.intp)


def find_pairs(pairs: Any, schema: Schema) -> NDArray[np.intp]:
    """The distinct pairs, shape (pairs, 2). A second cohort may well lack some names, so those only warn."""
    is_result = {"first", "second"} <= set(getattr(pairs, "columns", ()))
    pairs = pairs[["first", "second"]] if is_result else pairs
    given: Any = np.array(pairs if hasattr(pairs, "shape") else list(pairs), object)
    if given.shape[1:] != (2,) and given.size:
        raise ValueError("pairs must have the columns 'first' and 'second', or be a list of pairs.")
    given, known = given.reshape(-1, 2).tolist(), set(schema.names or ())
    absent = {name for pair in given for name in pair if isinstance(name, str)} - known
    if absent and (kept := [pair for pair in given if absent.isdisjoint(pair)]):
        lost, given = counted(len(given) - len(kept), "pair"), kept
        warnings.warn(f"Left out {lost}, since there is no column {listed(sorted(absent))}.", stacklevel=3)
    found = find_columns([column for pair in given for column in pair], schema, "pairs").reshape(-1, 2)
    if (same := found[:, 0] == found[:, 1]).any():
        raise ValueError(f"pairs has {given[same.argmax()][0]!r} paired with itself.")
    return found[np.unique(np.sort(found, axis=1), axis=0, return_index=True)[1]]
