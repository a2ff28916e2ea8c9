"""The stubs under CuPy before 14.3, which has CUDA's runtime linked in and opens the driver itself."""

import ctypes
import mmap
import re
import runpy
import subprocess
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

from packaging.version import Version

JUMP = b"\xff\x25\0\0\0\0"  # on x86-64, to the address in the next eight bytes


def is_installed() -> bool:
    """Does not import CuPy."""
    version = runpy.run_path(str(Path(find_spec("cupy").origin).with_name("_version.py")))["__version__"]
    return Version(version) < Version("14.3")


def address_of(function) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value


def connect(library: ctypes.CDLL) -> None:
    from cupy_backends.cuda.api import driver, runtime

    # The runtime's functions are not exported, so each is found by its offset and made to jump to its stub.
    symbols = subprocess.run(["nm", runtime.__file__], capture_output=True, text=True, check=True).stdout
    offsets = {name: int(offset, 16) for offset, name in re.findall(r"^(\w+) [tT] (\w+)$", symbols, re.M)}
    base = address_of(ctypes.CDLL(runtime.__file__).PyInit_runtime) - offsets["PyInit_runtime"]
    for name, offset in offsets.items():
        if stub := getattr(library, f"stub_{name}", None):
            overwrite(base + offset, JUMP + address_of(stub).to_bytes(8, "little"))

    class Library(ctypes.CDLL):
        """Any library as usual, and the stubs in place of the driver."""

        def __init__(self, name, *args, **kwargs):
            self.prefix = "stub_" * (name == "libcuda.so.1")
            super().__init__(library._name if self.prefix else name, *args, **kwargs)

        def __getitem__(self, name):
            return super().__getitem__(self.prefix + name)

    with mock.patch("ctypes.CDLL", Library):
        driver.ctxGetCurrent()  # the first call looks up every function


def overwrite(address: int, code: bytes) -> None:
    page = address - address % mmap.PAGESIZE
    access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    if ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), address + len(code) - page, access):
        raise OSError("the simulator needs CuPy 14.3 or later on this system")
    ctypes.memmove(address, code, len(code))
