"""The host's worker threads. NumPy and the compiled kernels both release the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from numbers import Integral
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def thread_count(n_jobs: int | None) -> int:
    """None and -1 are every core that the process may use, -2 all but one, and so on."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if n_jobs is None:
        return cores
    return int(n_jobs) if n_jobs > 0 else max(cores + 1 + int(n_jobs), 1)


@cache
def pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed on the process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="gpuami")


def run_tasks(function: Callable[[T], R], tasks: Sequence[T], threads: int) -> list[R]:
    if threads == 1 or len(tasks) <= 1:
        return [function(task) for task in tasks]
    return list(pool(threads, os.getpid()).map(function, tasks))
