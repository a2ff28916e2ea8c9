"""The host's worker threads. NumPy and the compiled kernels both release the GIL."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cache, partial
from numbers import Integral
from typing import TypeVar

import numpy as np
import proclimits

from gpuami.devices.memory import pieces

T = TypeVar("T")
R = TypeVar("R")

LONGEST_SHARE = 512  # times the shortest; under a tenth of a second


@cache
def _container_cores() -> int:
    return math.ceil(proclimits.get_cpu_limit() or os.cpu_count() or 1)


def thread_count(n_jobs: int | None) -> int:
    """-1 is every core that the process may use, -2 all but one, and so on.

    None is the same as -1, but no more than OMP_NUM_THREADS.
    """
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a whole number other than 0, not {n_jobs!r}")
    cores = _container_cores()
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    if n_jobs is None:
        asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # one number a nesting level
        return min(int(asked) or cores, cores) if asked.isdecimal() else cores
    return int(n_jobs) if n_jobs > 0 else max(cores + 1 + int(n_jobs), 1)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed on the process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="gpuami")


class Task(threading.local):
    """`is_cancelled` has one element, which a long kernel watches. It is set if nobody waits any more."""

    is_cancelled = NEVER = np.zeros(1, bool)


current = Task()


def run_tasks(
    function: Callable[[T], R], tasks: Sequence[T], threads: int, are_long: bool = False
) -> list[R]:
    """Ctrl-C, or an error in one task, cancels the others. A task's own tasks run on its thread.

    Python cannot interrupt a kernel, so tasks that `are_long` never run on the caller's thread.
    """
    if current.is_cancelled is not Task.NEVER or (not are_long and (threads == 1 or len(tasks) <= 1)):
        return [_unless_cancelled(function, task) for task in tasks]
    pool, is_cancelled = _pool(threads, os.getpid()), np.zeros(1, bool)

    def run(task: T) -> R:
        current.is_cancelled = is_cancelled
        return _unless_cancelled(function, task)

    def start(task: T) -> Callable[[], R]:
        try:
            return pool.submit(run, task).result
        except RuntimeError:  # Python closes every pool when the main thread ends, though others go on
            return partial(function, task)

    try:
        return [result() for result in [start(task) for task in tasks]]
    finally:
        is_cancelled[0] = True


def _unless_cancelled(function: Callable[[T], R], task: T) -> R:
    if current.is_cancelled[0]:
        raise CancelledError
    return function(task)


def shares(threads: int, length: int, fewest: float) -> list[slice]:
    """`range(length)` in tasks, where `fewest` items take as long as waking a thread.

    Each thread gets one task if there is work enough, and several where one would delay an interrupt.
    """
    worth = int(length / max(fewest, 1e-9))
    count = min(min(worth, threads) * -(-worth // (LONGEST_SHARE * threads)), length)
    return pieces(length, -(-length // count)) if count > 1 else [slice(0, length)]
