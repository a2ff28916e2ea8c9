"""Many small jobs on worker processes. Such jobs are mostly Python, so threads would only take turns."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_function: Callable[[Any], Any]  # in a worker, what it runs


def in_processes(function: Callable[[T], R], tasks: Sequence[T], processes: int) -> Iterator[R]:
    """The results, in order. `function`, with whatever data it holds, goes to each process once."""
    if processes == 1:
        yield from map(function, tasks)
        return
    # A forked child would inherit the locks of threads that it does not have, and cannot use CUDA.
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _start, (function,))
    try:
        with _interrupts_held():
            results = pool.map(_run, tasks)
        yield from results
    except BrokenExecutor:
        raise ChildProcessError("a worker process died, perhaps for lack of memory; use fewer") from None
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Puts off Ctrl-C until the workers have started, so that it stops the parent alone, with one message.

    They inherit the mask, and never see it. The handler is for the parent, whose other threads do.
    """
    if not hasattr(signal, "pthread_sigmask") or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        signal.signal(signal.SIGINT, handler)
    if held:
        signal.raise_signal(signal.SIGINT)


def _start(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A killed parent cannot tell its workers to stop."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(task: Any) -> Any:
    return _function(task)
