"""What `device="auto"` weighs: the time that a job will take on each device, and the time to start one.

NumPy starts at once, so small jobs run on it. The time that they take is measured, and once it would have
paid for starting `cpu`, the job in hand starts again there. Estimates only spare a large job that wait.
"""

import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from gpuami.devices.cpu import store

P = ParamSpec("P")
R = TypeVar("R")

logger = logging.getLogger("gpuami.devices")

NUMPY_SECONDS_PER_CELL = 3e-8
CPU_SPEEDUP = 12  # of each thread, over NumPy
LOADING_SECONDS = 0.15  # of NumPy, after which `cpu` is loaded; that takes about twice as long
COMPILING_SECONDS = 12.0
CHECK_SECONDS = 0.02  # between looks at the account
# These two are cautious guesses.
CUDA_RUNNING_SECONDS = 0.1  # the launches and copies of a job
CUDA_LOADING_SECONDS = 3.0  # importing CuPy, starting the driver and reading the cache


class DeviceError(RuntimeError, ValueError):
    """A device was asked for that cannot be used here."""


class RestartError(Exception):
    """NumPy has taken long enough to pay for `cpu`."""


class KernelError(RuntimeError):
    """Numba could not build a kernel."""


class Account:
    """The time spent on NumPy for want of `cpu`.

    While there are no kernels on disk, it is also kept between processes, as the length of a file that
    gains a byte for each millisecond. Processes can then add to it at once, with no lock.

    Attributes:
        seconds: This process's.
        n_saved: How many of its milliseconds are in the file.
        lacks_kernels: Whether they were looked for in vain.
        has_failed: Whether `cpu` has failed here, so that it is not tried again.
    """

    def __init__(self) -> None:
        self.seconds, self.n_saved, self.lacks_kernels, self.has_failed = 0.0, 0, False, False

    @property
    def path(self) -> Path:
        return store.STORES[-1] / f"{store.source_name()}.spent"

    def add(self, seconds: float) -> None:
        self.seconds += seconds
        n_new = int(1000 * self.seconds) - self.n_saved
        if self.lacks_kernels and not self.has_failed and n_new > 0:
            self.n_saved += n_new
            with suppress(OSError):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with self.path.open("ab") as file:
                    file.write(bytes(n_new))

    def has_kernels(self) -> bool:
        try:
            self.lacks_kernels = not store.builds()
        except Exception as error:  # a Numba that does not suit can raise anything on import
            self.give_up(error)
        return not (self.lacks_kernels or self.has_failed)

    def give_up(self, error: Exception) -> None:
        self.has_failed = True
        note_fallback("with NumPy", f"device 'cpu' does not work here ({' '.join(str(error).split())[:200]})")

    def pays_for_cpu(self, more_seconds: float) -> bool:
        """Whether to use `cpu`, if NumPy would otherwise take so much longer still."""
        seconds = self.seconds + more_seconds
        if self.has_failed or is_loaded("cpu") or seconds <= LOADING_SECONDS:
            return is_loaded("cpu") and not self.has_failed
        with suppress(OSError):
            seconds += max(self.path.stat().st_size - self.n_saved, 0) / 1000
        return self.has_kernels() or (seconds > COMPILING_SECONDS and not self.has_failed)


account = Account()


@dataclass
class Attempt:
    """One run of a `restartable` job, and whether "auto" gave it `cpu`."""

    has_cpu: bool = False


attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


class Meter:
    """Charges a NumPy device's time to the account. Time in which the process had no core does not count."""

    def __init__(self) -> None:
        self.may_restart, self.since = attempt.get() is not None, (time.perf_counter(), time.process_time())

    def charge(self) -> None:
        before, self.since = self.since, (time.perf_counter(), time.process_time())
        account.add(min(self.since[0] - before[0], self.since[1] - before[1]))

    def check(self) -> None:
        """Called between a job's steps."""
        if time.perf_counter() - self.since[0] > CHECK_SECONDS:
            self.charge()
            if self.may_restart and account.pays_for_cpu(0):
                raise RestartError


def restartable(job: Callable[P, R]) -> Callable[P, R]:
    """Lets "auto" start a job again on another device. All give the same result."""

    @wraps(job)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        while True:
            token = attempt.set(own := Attempt())
            try:
                with suppress(RestartError):
                    return job(*args, **kwargs)
            except KernelError as error:
                if not own.has_cpu:
                    raise
                account.give_up(error)
            finally:
                attempt.reset(token)

    return run


@cache
def note_fallback(place: str, reason: str) -> None:
    logger.warning("Running %s, since %s", place, reason)


def is_loaded(name: str) -> bool:
    return f"gpuami.devices.{name}.device" in sys.modules


def repays_gpu(numpy_seconds: float, threads: int) -> bool:
    """Whether the host would still be at a job that takes NumPy so long when the GPU had done it."""
    start = CUDA_RUNNING_SECONDS if is_loaded("cuda") else CUDA_LOADING_SECONDS
    if numpy_seconds < start:
        return False
    cpu_start = 0 if is_loaded("cpu") or account.has_kernels() else COMPILING_SECONDS
    return min(numpy_seconds, cpu_start + numpy_seconds / (CPU_SPEEDUP * threads)) > start
