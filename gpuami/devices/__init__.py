"""The three devices, and the choice among them. Only `cpu` imports Numba, and only `cuda` CuPy."""

import re
from dataclasses import dataclass
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from gpuami.devices import auto
from gpuami.devices.auto import DeviceError
from gpuami.devices.base import Device, Host, Matrix
from gpuami.devices.cuda.jit.cache import prepare_cache
from gpuami.devices.memory import parse_size
from gpuami.devices.threads import thread_count

BYTES_SHARE = 0.1  # of a cell's time, in a wide table of bytes, which mostly holds few values


def open_cpu(threads: int, memory_limit: int | None) -> Host:
    try:
        from gpuami.devices.cpu.device import CpuDevice
    except Exception as error:  # a Numba that does not suit can raise anything on import
        raise DeviceError(
            f"device 'cpu' needs Numba 0.61 to 0.68: pip install numba'>=0.61,<0.69' ({error!r})"
        ) from error
    return CpuDevice(threads, memory_limit)


def open_numpy(threads: int, memory_limit: int | None, meter: auto.Meter | None = None) -> Host:
    from gpuami.devices.numpy.device import NumpyDevice

    return NumpyDevice(threads, memory_limit, meter)


def open_host(threads: int, memory_limit: int | None, numpy_seconds: float) -> Host:
    """`cpu` if it pays for a job that would take NumPy so long."""
    if auto.account.pays_for_cpu(numpy_seconds):
        if attempt := auto.attempt.get():
            attempt.has_cpu = True
        try:
            return open_cpu(threads, memory_limit)
        except DeviceError as error:
            auto.account.give_up(error)
    return open_numpy(threads, memory_limit, auto.Meter())


def import_cupy() -> ModuleType:
    if find_spec("cupy"):  # else no folder should be made for it
        prepare_cache()
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            "device 'cuda' needs CuPy, which could not be imported: pip install 'cupy-cuda13x[ctk]', "
            "or 'cupy-cuda12x[ctk]' for a CUDA 12 driver"
        ) from error
    return cupy


def open_cuda(threads: int, memory_limit: int | None, index: int | None) -> Device:
    cupy = import_cupy()
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(
            f"device 'cuda' found CuPy but no usable GPU: install or update the NVIDIA driver, and the "
            f"CuPy that matches it (pip install 'cupy-cuda13x[ctk]' or 'cupy-cuda12x[ctk]'). "
            f"CUDA said: {error}"
        ) from error
    if (index or 0) >= count:
        raise DeviceError(f"device 'cuda:{index or 0}' does not exist: this machine has {count} GPUs")
    from gpuami.devices.cuda.device import CudaDevice

    # Loading CuPy dwarfs loading `cpu`.
    return CudaDevice(lambda: open_host(threads, None, auto.CUDA_LOADING_SECONDS), memory_limit, index)


@dataclass(frozen=True)
class Hardware:
    """Where a user asked for work to run. It never changes a result."""

    device: str = "auto"
    n_jobs: int | None = None
    memory_limit: int | str | None = None

    def open(self, cells: float, matrix: Matrix = None, may_copy: bool = False) -> Device:
        """The device for a job that visits about so many cells of `matrix`.

        "auto" runs it where the matrix is, or with `may_copy` on a GPU if it is long enough. A job at which
        a GPU is slower than the host gives no matrix.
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
        if name == "cuda":
            return open_cuda(*settings, int(index) if index else home)
        if name != "auto":
            return (open_cpu if name == "cpu" else open_numpy)(*settings)
        if isinstance(matrix, np.ndarray) and matrix.itemsize == 1 and matrix.shape[1] >= 64:
            cells *= BYTES_SHARE
        seconds = cells * auto.NUMPY_SECONDS_PER_CELL
        if home is not None or (may_copy and auto.repays_gpu(seconds, settings[0]) and find_spec("cupy")):
            try:
                return open_cuda(*settings, home)
            except DeviceError as error:
                auto.note_fallback("on the CPU", str(error))
        return open_host(*settings, seconds)
