"""A simulated GPU under the real CuPy, so that the `cuda` device runs unchanged on the host.

CuPy keeps its own pools, streams and generated kernels, and NVRTC compiles them to PTX as usual. Then:

- `ptx/` translates the PTX to C++, which `builds` compiles and keeps on disk;
- `native/` is a stub of the CUDA driver and runtime, which runs those kernels and can check or count them;
- `driver` puts the stub under CuPy, and is what tests use to watch it;
- `libraries` replaces CuPy's calls to Thrust and CUB, which come as machine code, with NumPy's;
- `assembler` asks NVIDIA's assembler what a kernel would take on a real card.
"""

import importlib.util
import os
import platform
import shutil
import sys


def available() -> bool:
    """Whether this is x86-64 Linux with CuPy and g++. Imports nothing."""
    suitable = (sys.platform, platform.machine()) == ("linux", "x86_64")
    return suitable and bool(shutil.which("g++") and importlib.util.find_spec("cupy"))


def installed() -> bool:
    return f"{__name__}.libraries" in sys.modules


def install(compute_capability: int = 90) -> None:
    """Gives this process two simulated GPUs, by default H100s. Call it before CuPy is imported."""
    if installed():
        return
    if "cupy" in sys.modules:
        raise RuntimeError("the simulator must be installed before CuPy is imported")
    from . import builds, driver

    os.environ["CUPY_CACHE_DIR"] = str(builds.CACHE / "cupy")
    driver.connect(compute_capability)
    from . import assembler, libraries

    assembler.record_builds()
    libraries.replace_thrust_and_cub()
