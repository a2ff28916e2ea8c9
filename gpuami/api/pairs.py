"""Scoring pairs of columns: with each other, and together against a target."""

import os
import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuami.cluster import is_distributed
from gpuami.data.annotated import from_obs, with_layer
from gpuami.data.genotypes import PackedGenotypes
from gpuami.data.intake import learn_table
from gpuami.data.labels import warn_if_misaligned
from gpuami.devices import Hardware
from gpuami.devices.memory import Budget
from gpuami.scoring.findings import schema_of_genotypes
from gpuami.scoring.interactions import Progress, Search, best_pairs, search_here
from gpuami.scoring.pairwise import BinnedLabelsWarning, learn_tables, score_learnt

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
    hardware = Hardware(device, n_jobs, memory_limit)
    return score_all_pairs(tables, hardware, average_method=average_method, max_bins=max_bins)


def score_all_pairs(
    tables: dict[str, tuple[Any, Any]],
    hardware: Hardware,
    on_cluster: bool = False,
    average_method: str = "arithmetic",
    max_bins: int | None = None,
) -> NDArray[np.float64]:
    """Runs on the cluster if a table is there already or `on_cluster` is set, and otherwise here."""
    settings: dict[str, Any] = {"average_method": average_method, "max_bins": max_bins}
    if on_cluster or any(is_distributed(table) for table, _ in tables.values()):
        from gpuami.cluster.pairs import pairwise_distributed

        return pairwise_distributed(tables, hardware, **settings)
    budget, warn = (
        Budget.of_host(hardware.memory_limit),
        partial(warnings.warn, category=BinnedLabelsWarning, stacklevel=5),
    )
    return score_learnt(learn_tables(tables, budget), budget, hardware, warn, **settings)


def interactions(
    X: Any,
    y: Any,
    *,
    top: int = 100,
    strata: Any = None,
    missing: str = "value",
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

    Every pair is tested against the log-linear model with no three-way term. In it each column adds its
    own effect to the log odds of the classes, so neither strong effects nor correlation is an interaction.

    Args:
        X: An array, sparse matrix or frame, shape (n, d). A Dask array is searched on its cluster.
        y: The class of each row. Floats with many values are a quantity, whose order is used.
        top: How many pairs to return.
        strata: A label for each row, such as ancestry or batch. Only differences within strata count.
        missing: "value" counts missing as one more value; "omit" tests each pair on the rows that have both.
        categorical_features: "auto", "all", or the names, positions or mask of further unordered columns.
            One with more than 32 values keeps the 31 commonest, and the others count as one.
        max_bins: An ordered column with more values is cut into this many bins of equal frequency, at most
            32. None tests quartiles, allows for the column's own effect in finer bins, and keeps up to
            16 whole numbers.
        device: "auto", "cuda", "cuda:N", "cpu" or "numpy". It never changes the result.
        n_jobs: Host threads; None is all cores.
        memory_limit: The bytes that the device may take above the input, or a size such as "2GB".
        layer: For AnnData, the layer to read in place of its `X`, or "raw".
        checkpoint: A file in which the search saves its state as it goes. The same search resumes from it.
        progress: Called from time to time with the pairs that are done and the pairs in all.

    Returns:
        A frame with the lowest p-value first. `first` and `second` are the columns' names, or for an array
        their positions. `p_value` is for one pair: multiply it by the number of pairs to correct it.
        `score` is (-ln p - 1) / (the rows times the entropy of `y`), which averages 0 by chance.
        Constant columns are in no pair.
    """
    import pandas as pd

    X = with_layer(X, layer)
    y, strata = from_obs(X, y, strata)
    warn_if_misaligned(X, y=y, strata=strata)
    names, found = search_pairs(
        X,
        (y, strata),
        categorical_features,
        Hardware(device, n_jobs, memory_limit),
        {"top": top, "missing": missing, "max_bins": max_bins},
        checkpoint=None if checkpoint is None else Path(checkpoint),
        progress=progress,
    )
    if names is not None:
        found |= {side: np.array(names, object)[found[side]] for side in ("first", "second")}
    return pd.DataFrame(found)


def search_pairs(
    X: Any,
    rows: tuple[Any, Any],
    categorical_features: Any,
    hardware: Hardware,
    settings: dict[str, Any],
    on_cluster: bool = False,
    **run_options: Any,
) -> tuple[list[str] | None, dict[str, NDArray[Any]]]:
    """The columns' names, and `best_pairs`.

    `rows` is the target and the strata, `settings` is for `Search.of`, and `run_options` for `run_search`.
    """
    if isinstance(X, PackedGenotypes) and settings["max_bins"] == 2:
        X = X.unpack()
    if on_cluster or is_distributed(X):
        from gpuami.cluster.columns import shard_table
        from gpuami.cluster.pairs import search_distributed

        schema, table = shard_table(X, categorical_features)
        search = Search.of(table.shape[0], *rows, hardware, **settings)
        return schema.names, best_pairs(
            search, search_distributed(search, table, schema.categorical, **run_options)
        )
    budget = Budget.of_host(hardware.memory_limit)
    if isinstance(X, PackedGenotypes):
        schema = schema_of_genotypes(X, categorical_features)
    else:
        schema, X = learn_table(X, categorical_features, budget)
    search = Search.of(X.shape[0], *rows, hardware, **settings)
    return schema.names, best_pairs(search, search_here(search, X, schema.categorical, budget, **run_options))
