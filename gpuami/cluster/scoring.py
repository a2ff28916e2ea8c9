"""Scoring a Dask array's columns. A column's score depends on no other, so each worker scores its own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.cluster.columns import learn_columns, shard_table
from gpuami.cluster.workers import own_share
from gpuami.data.labels import encode_labels
from gpuami.devices import Hardware
from gpuami.scoring.features import prepare_dataset
from gpuami.scoring.findings import Request, examine
from gpuami.scoring.ranking import Findings, Ranking
from gpuami.scoring.targets import Target, encode_strata


def score_shard(
    matrix: Any, rows: tuple[Any, Any], hardware: Hardware, **settings: Any
) -> NDArray[np.float64]:
    with prepare_dataset(matrix, *rows, own_share(hardware), **settings) as dataset:
        return dataset.all_scores()


def score_distributed(
    X: Any, y: Any, groups: Any, hardware: Hardware, categorical_features: Any, **settings: Any
) -> NDArray[np.float64]:
    """Shape (groups, d)."""
    schema, columns = learn_columns(X, categorical_features)
    workers, nodes = columns.workers, None if groups is None else encode_labels(groups, name="groups")[1]
    rows = workers.share((Target.of(y, columns.shape[0]), nodes))
    scores = [
        workers.submit(
            i, score_shard, matrix, rows, hardware, categorical_features=schema.categorical[part], **settings
        )
        for i, matrix, part in columns.shards
    ]
    return np.concatenate(workers.gather(scores), axis=1)


def examine_shard(
    matrix: Any, rows: tuple[Any, Any], request: Request, categorical: NDArray[np.bool_], hardware: Hardware
) -> Findings:
    return examine(matrix, *rows, request, categorical, own_share(hardware)).findings


def examine_distributed(
    X: Any, y: Any, strata: Any, request: Request, categorical_features: Any, hardware: Hardware
) -> Ranking:
    """`examine` for a Dask array, or for genotypes, of which each worker reads its own from their file."""
    schema, columns = shard_table(X, categorical_features)
    workers = columns.workers
    design = request.design(y, strata, X.shape[0])
    rows = workers.share((design.target, None if strata is None else encode_strata(strata, design.target)))
    unordered = ~schema.is_ordered
    found = [
        workers.submit(i, examine_shard, matrix, rows, request, unordered[part], hardware)
        for i, matrix, part in columns.shards
    ]
    parts = workers.gather(found)
    joined = {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}
    return Ranking(schema, design, joined, X)
