"""The stub driver as Python sees it: the machine's size, counters, checks and counts of work."""

import ctypes
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from pathlib import Path
from typing import NamedTuple, get_type_hints

from . import builds, older_cupy
from .ptx.kernels import kernel_names

# Kernels are linked against nothing, and find the driver's functions as they load.
library = ctypes.CDLL(str(builds.build_driver()), ctypes.RTLD_GLOBAL)


class Machine(ctypes.Structure):
    """The simulated hardware. Change it with `monkeypatch.setattr`."""

    _fields_ = (
        ("device_count", c_uint64),  # CuPy's pool asks only once
        ("compute_capability", c_uint64),  # CuPy asks only once, so give it to `install`
        ("memory_bytes", c_uint64),  # of each device
        ("eager_side_streams", c_uint64),  # whether created streams run at once, not as late as they can
    )


class Counters(ctypes.Structure):
    """What the host has asked of the driver, over all devices and threads."""

    _fields_ = (
        ("launches", c_uint64),  # of our kernels and CuPy's
        ("library_calls", c_uint64),  # to Thrust and CUB, each a few launches on a real GPU
        ("memsets", c_uint64),
        ("uploads", c_uint64),
        ("waits", c_uint64),  # for a stream, an event or the device
        ("bytes_to_device", c_uint64),
        ("bytes_to_host", c_uint64),
    )

    def reset(self) -> None:
        for name, _ in self._fields_:
            setattr(self, name, 0)


class Finding(NamedTuple):
    """A fault in a kernel. Lines are those of its PTX, in `programs`."""

    kernel: str
    kind: str
    argument: int  # the index of the one whose memory it is; -1 for shared memory and barriers
    line: int
    other_line: int  # of the other access in a race, or the other barrier


class Work(NamedTuple):
    """One launch. Instructions and loads are counted once for each warp that issues them."""

    kernel: str
    n_blocks: int
    n_threads: int  # in a block
    shared_bytes: int
    instructions: int
    fp64: int  # arithmetic on doubles, apart from...
    fp64_divisions: int  # ...divisions and square roots
    loads: int  # from global memory
    atomics: int  # on global memory, by each thread
    longest_warp: int  # in instructions
    most_loads: int  # by one warp
    bytes_read: int  # in distinct 32-byte sectors
    bytes_written: int


machine = Machine.in_dll(library, "sim_machine")
counters = Counters.in_dll(library, "sim_counters")
programs: dict[Path, list[str]] = {}  # the PTX file of each module loaded so far, and its kernels' names


@ctypes.CFUNCTYPE(c_void_p, c_char_p)
def load_module(ptx: bytes) -> int | None:
    try:
        path = builds.build_module(ptx)
        programs[path.with_suffix(".ptx")] = kernel_names(ptx.decode())
        return ctypes.CDLL(str(path))._handle
    except Exception:  # none can pass through the driver, which returns an error code instead
        traceback.print_exc()
        return None


def connect(compute_capability: int) -> None:
    """Puts the stubs in the Cython tables from which CuPy takes CUDA's functions as it is imported."""
    os.environ["CUPY_COMPILE_WITH_PTX"] = "1"
    machine.device_count, machine.compute_capability, machine.memory_bytes = 2, compute_capability, 8 << 30
    c_void_p.in_dll(library, "sim_load_module").value = ctypes.cast(load_module, c_void_p).value
    if older_cupy.is_installed():
        older_cupy.connect(library)
        return
    from cuda.bindings import cydriver, cyruntime

    signature_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))
    for table in cyruntime.__pyx_capi__, cydriver.__pyx_capi__:
        for name, original in table.items():
            if stub := getattr(library, f"stub_{name}", None):
                table[name] = capsule(ctypes.cast(stub, c_void_p), signature_of(original), None)


@contextmanager
def recording(start: Callable, stop: Callable, record: type, integer: type) -> Iterator[list]:
    """A list that `stop` fills with named tuples, from C structures that have the same fields."""

    class Structure(ctypes.Structure):
        _fields_ = tuple(
            (name, c_char_p if kind is str else integer) for name, kind in get_type_hints(record).items()
        )

    @ctypes.CFUNCTYPE(None, ctypes.POINTER(Structure))
    def collect(pointer) -> None:
        values = (getattr(pointer.contents, name) for name in record._fields)
        records.append(record(*(value.decode() if isinstance(value, bytes) else value for value in values)))

    records = []
    start()
    try:
        yield records
    finally:
        stop(collect)


@contextmanager
def checking() -> Iterator[list[Finding]]:
    """Checks the kernels that are launched inside. The list is filled on leaving.

    CuPy's pool is bypassed, since it would hide overruns and stale data inside its own blocks.
    """
    import cupy

    with (
        recording(library.sim_start_checking, library.sim_stop_checking, Finding, c_int) as findings,
        cupy.cuda.using_allocator(None),
    ):
        yield findings


@contextmanager
def counting() -> Iterator[list[Work]]:
    """Counts the work of each launch inside, in order. The list is filled on leaving."""
    with recording(library.sim_start_counting, library.sim_stop_counting, Work, c_uint64) as launches:
        yield launches
