"""A strict stand-in for CuPy and a GPU, so that the `cuda` device runs unchanged on the host.

Kernels go through the real `cupyx.jit` and are then built with g++. Arrays are NumPy's, behind a
face that refuses what CuPy refuses, and some things that CuPy gets wrong in silence.

Everything runs at once and one thread at a time, so a missing atomic goes unseen. Of the waits between
streams, only those around a copy to the device are checked. Warp functions, float16 and complex
numbers are absent from kernels.
"""

import functools
import importlib.util
import shutil
import sys

from .host_build import KernelFault
from .ledger import counters, machine
from .nvrtc import build_with_nvrtc, nvrtc_available
from .record import Launched, launched

__all__ = [
    "KernelFault",
    "Launched",
    "available",
    "build_with_nvrtc",
    "counters",
    "install",
    "installed",
    "launched",
    "machine",
    "nvrtc_available",
]


@functools.cache
def available() -> bool:
    """Whether CuPy and g++ are here. Imports nothing."""
    return sys.platform == "linux" and bool(shutil.which("g++") and importlib.util.find_spec("cupy"))


def installed() -> bool:
    return getattr(sys.modules.get("cupy"), "__stand_in__", False)


def install() -> None:
    """Make every later `import cupy` in this process get the stand-in.

    A module that has already imported CuPy keeps the real one, which is how the transpiler
    goes on working. So call this before importing the `cuda` device.
    """
    if not installed():
        from .namespace import replace_cupy

        replace_cupy()
