"""Making device arrays, and moving arrays between host and device."""

import operator

import numpy as np

from .array import ALLOWED, allocate, computed, ndarray, on_device, spoil
from .ledger import counters
from .runtime import get_device_id


def _allow(function):
    ALLOWED[function.__name__] = function
    return function


@_allow
def array(obj, dtype=None, copy=True, order="K", *, blocking=False):
    if isinstance(obj, ndarray):
        if obj.device.id != get_device_id():
            obj, copy = obj.copy(order), False
        return obj.astype(obj.dtype if dtype is None else dtype, order, copy=bool(copy))
    host = np.array(obj, dtype, order=order)
    if not host.flags.forc:
        host = np.ascontiguousarray(host)
    result = allocate(host.astype(host.dtype.newbyteorder("="), copy=False))
    counters.add(uploads=1, bytes_to_device=result.nbytes, waits=int(blocking))
    return result


@_allow
def asarray(a, dtype=None, order=None, *, blocking=False):
    return array(a, dtype, False, order or "K", blocking=blocking)


@_allow
def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    if isinstance(a, ndarray):
        return a.get(stream, order, out, blocking)
    if out is None:
        return np.asarray(a, order=order)
    out[...] = a
    return out


@_allow
def arange(start, stop=None, step=1, dtype=None):
    counters.add(operations=1)
    if dtype is None:  # unlike NumPy, CuPy ignores the bounds' widths
        dtype = float if any(isinstance(x, float | np.floating) for x in (start, stop, step)) else int
    return computed(np.arange(start, stop, step, dtype=dtype))


@_allow
def empty(shape, dtype=float, order="C"):
    result = allocate(np.empty(shape, dtype, order))
    spoil(result._host)
    return result


@_allow
def full(shape, fill_value, dtype=None, order="C"):
    if dtype is None:
        dtype = fill_value.dtype if isinstance(fill_value, ndarray) else np.array(fill_value).dtype
    result = allocate(np.empty(shape, dtype, order))
    result.fill(fill_value)
    return result


@_allow
def zeros(shape, dtype=float, order="C"):
    return full(shape, 0, np.dtype(dtype), order)


@_allow
def ones(shape, dtype=float, order="C"):
    return full(shape, 1, np.dtype(dtype), order)


@_allow
def empty_like(a, /, dtype=None, *, shape=None):
    result = allocate(np.empty_like(on_device(a), dtype, shape=shape))
    spoil(result._host)
    return result


@_allow
def full_like(a, fill_value, dtype=None, *, shape=None):
    result = empty_like(a, dtype, shape=shape)
    result.fill(fill_value)
    return result


@_allow
def zeros_like(a, dtype=None, *, shape=None):
    return full_like(a, 0, dtype, shape=shape)


@_allow
def ones_like(a, dtype=None, *, shape=None):
    return full_like(a, 1, dtype, shape=shape)


def empty_pinned(shape, dtype=float, order="C"):
    host = np.empty(shape, dtype, order)
    spoil(host)
    return host


def PinnedMemory(size):
    return empty_pinned(operator.index(size), np.uint8)


def PinnedMemoryPointer(mem, offset):
    return memoryview(mem)[offset:]
