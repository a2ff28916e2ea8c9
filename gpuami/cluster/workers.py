"""Giving tasks to a cluster's workers, and waiting for them without hanging."""

import asyncio
import logging
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from concurrent import futures as threads
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from operator import itemgetter
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, get_worker, wait

from gpuami.devices import Hardware

POLL_SECONDS = 0.5


class ClusterError(RuntimeError, ConnectionError):
    """The cluster cannot be reached, or has lost what a job needs."""


@contextmanager
def connection(address: str) -> Iterator["Workers"]:
    with ExitStack() as stack:
        # Dask logs a traceback for each failure that is reported here in one line.
        logger = logging.getLogger("distributed.client")
        stack.callback(setattr, logger, "disabled", logger.disabled)
        logger.disabled = True
        try:
            client = stack.enter_context(Client(address))
        except (OSError, ValueError) as error:
            raise ClusterError(f"no Dask scheduler answers at {address} ({error})") from error
        stack.enter_context(client.as_current())
        yield Workers()


def own_share(hardware: Hardware) -> Hardware:
    """A worker may share its machine, so by default it takes only the threads that it was given."""
    return replace(hardware, n_jobs=hardware.n_jobs or get_worker().state.nthreads)


class Workers:
    """The current client's workers, numbered as they stood when a job began.

    Every task is a pure function of its arguments, so Dask can run it again wherever it likes.
    """

    def __init__(self) -> None:
        self.client = Client.current()
        self.addresses: list[str] = []

        def any_joined(seconds: float) -> bool:
            self.addresses = sorted(self.client.nthreads())
            time.sleep(0 if self.addresses else seconds)
            return bool(self.addresses)

        self._watch(any_joined)

    def __len__(self) -> int:
        return len(self.addresses)

    def submit(self, worker: int | None, function: Callable[..., Any], *args: Any) -> Future:
        """A task for that worker while it lives, and then for any. None leaves the choice to Dask."""
        options = {} if worker is None else {"workers": [self.addresses[worker]], "allow_other_workers": True}
        # `pure` would only hash the arguments for a name, and the hash would cost as much as sending them.
        return self.client.submit(function, *args, pure=False, **options)

    def on_each(self, function: Callable[..., Any], held: list[Future], *args: Any) -> list[Future]:
        """`function(held[i], *args)` on worker i."""
        return [self.submit(i, function, own, *args) for i, own in enumerate(held)]

    def share(self, value: Any) -> Future:
        """A value for many tasks, sent once. Unlike scattered data, it outlives the workers that hold it."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.submit(None, lambda: value)

    def unzip(self, pairs: list[Future]) -> tuple[list[Future], list[Future]]:
        """The first and the second item of each worker's pair, as futures that stay on that worker."""
        return self.on_each(itemgetter(0), pairs), self.on_each(itemgetter(1), pairs)

    def gather(self, futures: list[Future]) -> list[Any]:
        # A timeout on the call itself would break off a long transfer again and again.
        results = asyncio.run_coroutine_threadsafe(
            self.client.gather(futures, asynchronous=True), self.client.loop.asyncio_loop
        )
        try:
            self._watch(lambda seconds: bool(threads.wait([results], seconds).done))
            return results.result()
        except KilledWorker as error:
            raise ClusterError(
                "the same task ended one Dask worker after another; they may be running out of memory"
            ) from error
        except threads.CancelledError as error:
            raise ClusterError(
                "the Dask cluster lost its scheduler, or a worker whose data cannot be made again"
            ) from error
        finally:
            results.cancel()

    def first_done(self, futures: Collection[Future]) -> Future:
        def any_done(seconds: float) -> bool:
            with suppress(TimeoutError, threads.CancelledError):
                wait(list(futures), seconds, "FIRST_COMPLETED")
            return any(future.done() for future in futures)

        self._watch(any_done)
        return next(future for future in futures if future.done())

    def _watch(self, ready: Callable[[float], bool]) -> None:
        """Calls `ready`, which may block for so many seconds, until it holds.

        Dask waits for ever when it has no workers. They get as long to come back as a connection gets.
        """
        patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        seen = time.monotonic()
        while not ready(POLL_SECONDS):
            try:
                if self.client.nthreads():
                    seen = time.monotonic()
            except OSError as error:
                raise ClusterError("the Dask cluster lost its scheduler") from error
            if time.monotonic() - seen > patience:
                raise ClusterError(f"the Dask cluster has had no workers for {patience:g} s")
