"""Launching a `cupyx.jit` kernel on the host."""

import ctypes
import functools
import math
import operator
import threading

import numpy as np
from cupyx.jit import _compile, _cuda_typerules, _cuda_types

from .array import ndarray, on_device
from .host_build import HostKernel, KernelFault
from .ledger import counters
from .record import Launched, launched
from .runtime import MAX_BLOCK, MAX_GRID, MAX_SHARED_BYTES, MAX_THREADS

_one_launch_at_a_time = threading.Lock()
_stacks = np.empty((MAX_THREADS, 64 << 10), np.uint8)  # one for each fiber of threads.h


def launch(kernel, grid, block, args, shared_mem=0, stream=None):
    """Takes the place of a `jit.rawkernel`'s `__call__`."""
    extents = (*_extent("grid", grid, MAX_GRID), *_extent("block", block, MAX_BLOCK))
    if math.prod(block) > MAX_THREADS:
        raise KernelFault(f"block {block} has more than {MAX_THREADS} threads")
    described = [_describe(argument, kernel._mode) for argument in args]
    pointers = (ctypes.c_void_p * len(args))(*(packed.ctypes.data for _, packed in described))
    with _one_launch_at_a_time:
        built = _build(kernel, tuple(kind for kind, _ in described))
        shared_bytes = built.shared_bytes + operator.index(shared_mem)
        if shared_mem < 0 or shared_bytes > MAX_SHARED_BYTES:
            raise KernelFault(f"{built.name} asks for {shared_bytes} bytes of shared memory")
        counters.add(launches=1)
        fault = built.run((ctypes.c_uint * 6)(*extents), pointers, shared_bytes, _stacks.ctypes)
    if fault:
        raise KernelFault(f"{built.name}: {fault.decode()}")


def _extent(name, given, limits):
    if not isinstance(given, tuple):
        raise TypeError(f"the {name} must be a tuple, not {type(given).__name__}")
    extent = tuple(map(operator.index, (*given, 1, 1)[:3]))
    # CuPy would round an empty grid up to one block, and run it.
    if not 1 <= len(given) <= 3 or not all(1 <= n <= most for n, most in zip(extent, limits, strict=True)):
        raise KernelFault(f"{name} {given} is not between (1, 1, 1) and {limits}")
    return extent


def _describe(argument, mode):
    """The arguments that make its `cupyx.jit` type, and its bytes as the kernel reads them."""
    if isinstance(argument, ndarray):
        host = on_device(argument)
        if not host.flags.aligned:
            raise KernelFault(f"misaligned address: an array of {host.dtype}")
        low, high = np.lib.array_utils.byte_bounds(host)
        kind = (host.dtype, host.ndim, host.flags.c_contiguous, high - low <= 1 << 31)
        return kind, np.array([host.ctypes.data, *host.shape, *host.strides], np.int64)
    if not np.isscalar(argument):
        raise TypeError(f"{type(argument)} is not supported for RawKernel")
    dtype = _cuda_typerules.get_ctype_from_scalar(mode, argument).dtype
    return (dtype,), np.array(argument, dtype)


@functools.cache
def _build(kernel, kinds):
    types = tuple((_cuda_types.Scalar if len(kind) == 1 else _cuda_types.CArray)(*kind) for kind in kinds)
    result = _compile.transpile(
        kernel._func, ['extern "C"', "__global__"], kernel._mode, types, _cuda_types.void
    )
    name = f"{kernel.__module__}.{kernel.__name__}"
    entry = Launched(kernel, name, tuple(map(str, types)), result.code, result.options)
    built = HostKernel(entry, result.func_name)
    launched.append(entry)
    return built
