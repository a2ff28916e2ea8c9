"""Where compiled kernels are kept on disk. Importing this module does not import Numba.

A *build* is a folder with a file for each kernel and signature. Its name is a digest of all that the machine
code depends on, so a build for another source, Python, Numba or processor is never opened.
"""

import hashlib
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

# The folders that may hold builds. Kernels are saved in the first that can be written.
STORES = [Path(__file__).with_name("compiled"), user_cache_path("gpuami", appauthor=False)]
if os.environ.get("NUMBA_CACHE_DIR"):
    STORES.insert(0, Path(os.environ["NUMBA_CACHE_DIR"], "gpuami"))


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@cache
def source_name() -> str:
    """The part of a build's name that is known without importing Numba."""
    devices, sources = Path(__file__).parents[1], hashlib.sha256()
    for pattern in "../rules/*.py", "*.py", "cpu/**/*.py":
        for path in sorted(devices.glob(pattern)):
            sources.update(path.read_bytes())
    return digest(sources.hexdigest(), sys.implementation.cache_tag, getattr(sys, "abiflags", ""))


@cache
def build_name() -> str:
    from gpuami.devices.cpu.jit.intrinsics import target

    return f"{source_name()}-{digest(target())}"


def builds() -> list[Path]:
    """The builds that fit. Numba is imported to tell them, but only if some are of this source."""
    found = [build for store in STORES for build in store.glob(f"{source_name()}-*")]
    return [build for build in found if build.name == build_name() and any(build.glob("*.nbc"))]


def copies(name: str) -> list[Path]:
    """Where a file of this build may be."""
    return [store / build_name() / name for store in STORES]


def save(name: str, content: bytes) -> bool:
    """Whether it could be written. A kernel that is written only in part fails its checksum when loaded."""
    for path in copies(name):
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            return True
    return False
