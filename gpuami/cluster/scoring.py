"""Examining a Dask array's columns. No column's result depends on another, so each worker takes its own."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.cluster.columns import shard_table
from gpuami.cluster.workers import own_share
from gpuami.data.labels import encode_labels
from gpuami.devices import Hardware
from gpuami.scoring.findings import Request, examine
from gpuami.scoring.ranking import Findings, Ranking
from gpuami.scoring.targets import encode_strata


def examine_shard(matrix: Any, job: Any, categorical: NDArray[np.bool_], hardware: Hardware) -> Findings:
    target, strata, request = job
    return examine(matrix, target, strata, request, categorical, own_share(hardware)).findings


def examine_distributed(
    X: Any, y: Any, strata: Any, request: Request, categorical_features: Any, hardware: Hardware
) -> Ranking:
    """`examine` for a Dask array, or for genotypes, of which each worker reads its own from their file."""
    schema, columns = shard_table(X, categorical_features)
    workers, design, unordered = columns.workers, request.design(y, strata, X.shape[0]), ~schema.is_ordered
    if request.groups is not None:
        request = replace(request, groups=encode_labels(request.groups, name="groups")[1])
    strata = None if strata is None else encode_strata(strata, design.target)
    job = workers.share((design.target, strata, request))
    found = [
        workers.submit(i, examine_shard, matrix, job, unordered[part], hardware)
        for i, matrix, part in columns.shards
    ]
    parts = workers.gather(found)
    joined = {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}
    return Ranking(schema, design, joined, X)
