"""Checks that kernels can be built for a GPU and loaded on it, and says what to install if not."""

from functools import cache

import cupy

from gpuami.devices.auto import DeviceError
from gpuami.devices.cuda.jit.compiler import compiling
from gpuami.devices.cuda.splitting.cuts import log_table

USE_CUDA_12 = "pip uninstall cupy-cuda13x, then pip install 'cupy-cuda12x[ctk]'"
USE_CUDA_13 = "pip uninstall cupy-cuda12x, then pip install --upgrade 'cupy-cuda13x[ctk]'"
MISSING_HEADERS = "Failed to find CUDA headers", "open source file"  # as CuPy and NVRTC put it
OLDEST_FOR_CUDA_12 = 50  # compute capability


@cache
def check_gpu(index: int) -> None:
    """Launches the kernel with which every fit begins, so the check compiles nothing extra."""
    try:
        with cupy.cuda.Device(index), compiling():
            log_table(0, 1.0)
    except Exception as error:  # CuPy's errors for a lacking or mismatched toolkit share no other base
        said = " ".join(str(error).split())[:200]
        raise DeviceError(
            f"device 'cuda' cannot run a kernel on GPU {index}: {remedy(index, error)}. CUDA said: {said}"
        ) from error


def remedy(index: int, error: Exception) -> str:
    if isinstance(error, MemoryError) or any(word in str(error) for word in ("Unavailable", "Allocation")):
        return "it is full or in use by another program"
    nvrtc, runtime = cupy.cuda.nvrtc, cupy.cuda.runtime
    package = f"cupy-cuda{runtime.runtimeGetVersion() // 1000}x[ctk]"
    install = f"it needs CUDA's compiler (NVRTC) and headers; pip install '{package}'"
    try:
        (major, minor), targets = nvrtc.getVersion(), nvrtc.getSupportedArchs()
    except (RuntimeError, OSError):
        return install
    card = int(cupy.cuda.Device(index).compute_capability)
    unfit = f"CUDA {major}.{minor} cannot build for its compute capability, {card / 10}"
    if card < OLDEST_FOR_CUDA_12:
        return f"{unfit}, and nor can any CUDA that CuPy 14 works with; use device 'cpu'"
    if card < min(targets):
        return f"{unfit}; {USE_CUDA_12}"
    if card > max(targets):
        return f"{unfit}; {USE_CUDA_13}"
    if runtime.driverGetVersion() // 1000 < major:
        return f"the NVIDIA driver is too old for CUDA {major}; update it, or {USE_CUDA_12}"
    if any(words in str(error) for words in MISSING_HEADERS):
        return install
    return f"it failed with {type(error).__name__}, for no cause that gpuami knows; use device 'cpu'"
