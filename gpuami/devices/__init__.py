"""The three devices, and the choice among them. Only `cpu` imports Numba, and only `cuda` CuPy."""

import re
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from typing import ClassVar

import numpy as np

from gpuami.devices import cpu
from gpuami.devices.base import Device, Matrix
from gpuami.devices.memory import parse_size
from gpuami.devices.threads import thread_count

# What "auto" weighs, in seconds of the NumPy device's time.
NUMPY_SECONDS_PER_CELL = 3e-8
BYTES_SHARE = 0.1  # of that, for a wide table of bytes, which mostly holds few values
LOADING_SECONDS = 0.9  # importing Numba and reading its cache
COMPILING_SECONDS = 12.0
CUDA_STARTING_SECONDS = 100.0  # below this, the compiled host code is done before the kernels are built
CUDA_RUNNING_SECONDS = 2.0  # below this, launches and copies outweigh what a started GPU saves


class DeviceError(RuntimeError, ValueError):
    """A device was asked for that cannot be used here."""


def open_cpu(threads: int, memory_limit: int | None) -> Device:
    try:
        from gpuami.devices.cpu.device import CpuDevice
    except ImportError as error:
        raise DeviceError(f"device 'cpu' needs Numba: pip install numba ({error})") from error
    return CpuDevice(threads, memory_limit)


def open_numpy(threads: int, memory_limit: int | None) -> Device:
    from gpuami.devices.numpy.device import NumpyDevice

    return NumpyDevice(threads, memory_limit)


def open_cuda(threads: int, memory_limit: int | None, index: int | None) -> Device:
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            "device 'cuda' needs CuPy, which could not be imported: pip install 'cupy-cuda13x[ctk]', "
            "or 'cupy-cuda12x[ctk]' for a CUDA 12 driver"
        ) from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(
            f"device 'cuda' found CuPy but no usable GPU: install an NVIDIA driver, and the CuPy that "
            f"matches it (pip install 'cupy-cuda13x[ctk]' or 'cupy-cuda12x[ctk]'). CUDA said: {error}"
        ) from error
    if (index or 0) >= count:
        raise DeviceError(f"device 'cuda:{index or 0}' does not exist: this machine has {count} GPUs")
    from gpuami.devices.cuda.device import CudaDevice

    return CudaDevice(threads, memory_limit, index)


@dataclass(frozen=True)
class Hardware:
    """Where a user asked for work to run. It never changes a result."""

    device: str = "auto"
    n_jobs: int | None = None
    memory_limit: int | str | None = None

    # Once the time spent without a compiler would have paid for it, "auto" compiles.
    numpy_seconds: ClassVar[float] = 0.0

    def open(self, cells: float, matrix: Matrix = None, may_copy: bool = True) -> Device:
        """The device for a job that visits about so many cells of `matrix`.

        Without `may_copy` the job is too light to repay a copy, so "auto" runs it where the data is.
        """
        if not isinstance(self.device, str) or not re.fullmatch(r"auto|numpy|cpu|cuda(:\d+)?", self.device):
            raise ValueError(
                f"device must be 'auto', 'cuda', 'cuda:N', 'cpu' or 'numpy', not {self.device!r}"
            )
        settings = (
            thread_count(self.n_jobs),
            None if self.memory_limit is None else parse_size(self.memory_limit),
        )
        home = matrix.device.id if hasattr(matrix, "__cuda_array_interface__") else None
        name, _, index = self.device.partition(":")
        if name == "cuda" or (name == "auto" and home is not None):
            return open_cuda(*settings, int(index) if index else home)
        if name == "auto":
            if isinstance(matrix, np.ndarray) and matrix.itemsize == 1 and matrix.shape[1] >= 64:
                cells *= BYTES_SHARE
            return open_quickest(cells * NUMPY_SECONDS_PER_CELL, may_copy, *settings)
        return (open_cpu if name == "cpu" else open_numpy)(*settings)


def open_quickest(seconds: float, may_copy: bool, threads: int, memory_limit: int | None) -> Device:
    """The first device that works, of those whose start-up a job of this length would repay."""
    started = "gpuami.devices.cuda.device" in sys.modules
    try:
        if (
            may_copy
            and seconds > (CUDA_RUNNING_SECONDS if started else CUDA_STARTING_SECONDS)
            and find_spec("cupy")
        ):
            return open_cuda(threads, memory_limit, None)
    except DeviceError:
        pass
    owed = Hardware.numpy_seconds + seconds
    loaded = "gpuami.devices.cpu.device" in sys.modules
    try:
        if loaded or owed > COMPILING_SECONDS or (owed > LOADING_SECONDS and cpu.is_cached()):
            return open_cpu(threads, memory_limit)
    except DeviceError:
        pass
    Hardware.numpy_seconds = owed
    return open_numpy(threads, memory_limit)
