"""Devices, their memory, streams and events: what `cupy.cuda` holds."""

import gc
import itertools
import operator
import threading
import weakref

from cupy.cuda.memory import OutOfMemoryError
from cupy_backends.cuda.api.runtime import CUDARuntimeError

from .ledger import counters, lock, machine

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
MAX_SHARED_BYTES = 48 << 10
_NO_DEVICE, _INVALID_DEVICE = 100, 101

_clock = itertools.count(1)


class _Current(threading.local):
    """As in CUDA, each host thread starts on device 0 and its null stream."""

    def __init__(self):
        self.devices = [0]
        self.streams = []


_current = _Current()


def get_device_id():
    return _existing(_current.devices[-1])


def get_device_count():
    if not machine.device_count:
        raise CUDARuntimeError(_NO_DEVICE)
    return machine.device_count


def _existing(device_id):
    if not 0 <= device_id < get_device_count():
        raise CUDARuntimeError(_INVALID_DEVICE)
    return device_id


def get_device_properties(device_id):
    _existing(device_id)
    return {
        "name": b"Stand-in GPU",
        "major": 9,
        "minor": 0,
        "totalGlobalMem": machine.memory_bytes,
        "multiProcessorCount": 4,
        "maxThreadsPerMultiProcessor": 2048,
        "maxThreadsPerBlock": MAX_THREADS,
        "maxThreadsDim": MAX_BLOCK,
        "maxGridSize": MAX_GRID,
        "sharedMemPerBlock": MAX_SHARED_BYTES,
        "warpSize": 32,
    }


def synchronize(_=None):
    counters.add(waits=1)


class Device:
    compute_capability = "90"
    synchronize = synchronize

    def __init__(self, device=None):
        self.id = get_device_id() if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        _current.devices.append(_existing(self.id))
        return self

    def __exit__(self, *_):
        _current.devices.pop()

    def use(self):
        _current.devices[-1] = _existing(self.id)
        return self

    @property
    def mem_info(self):
        live = counters.live_by_device[_existing(self.id)]
        return max(machine.memory_bytes - live, 0), machine.memory_bytes


class Allocation:
    """Memory on the current device, held for as long as any array refers to it."""

    size = device_id = 0

    def __init__(self, nbytes):
        self.device_id = get_device_id()
        # The pool hands out memory that kernels queued on the current stream may still be using.
        self.busy_until = get_current_stream(), next(_clock)
        self.copied_aside = False
        size = -(-operator.index(nbytes) // 512) * 512  # the unit of CuPy's pool
        if size > Device().mem_info[0]:
            gc.collect()  # as the pool does before it gives up
        with lock:
            if size > Device().mem_info[0]:
                raise OutOfMemoryError(size, counters.live_by_device[self.device_id], 0)
            self.size = size
            counters.live_by_device[self.device_id] += size
            counters.peak_bytes = max(counters.peak_bytes, counters.live_bytes)

    def copy_on(self, stream):
        """Notes a copy from the host on a stream other than the current one."""
        stream.require(*self.busy_until)
        self.busy_until, self.copied_aside = (stream, next(_clock)), True

    def use(self):
        if self.copied_aside:
            get_current_stream().require(*self.busy_until)

    def __del__(self, lock=lock, live=counters.live_by_device):  # globals may be gone at exit
        with lock:
            live[self.device_id] -= self.size


class MemoryPool:
    """A pool that gives freed memory straight back."""

    def used_bytes(self):
        return counters.live_by_device[get_device_id()]

    total_bytes = used_bytes

    def free_bytes(self):
        return 0

    def get_limit(self):
        return 0

    def free_all_blocks(self):
        pass


class Event:
    done = True
    synchronize = synchronize

    def __init__(self, block=False, disable_timing=False):
        self.mark = {}

    def record(self, stream=None):
        self.mark = {stream or get_current_stream(): next(_clock)}


class Stream:
    done = True
    synchronize = synchronize

    def __init__(self, null=False, non_blocking=False):
        self.device_id = -1 if null else get_device_id()
        self.waited_for = weakref.WeakKeyDictionary()

    def require(self, other, time):
        if other is not self and self.waited_for.get(other, 0) < time:
            raise RuntimeError("a race: this stream has not waited for another that uses the same memory")

    def __enter__(self):
        if self.device_id not in (-1, get_device_id()):
            raise RuntimeError(f"this stream is on device {self.device_id}, not {get_device_id()}")
        _current.streams.append(self)
        return self

    def __exit__(self, *_):
        _current.streams.pop()

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        if not isinstance(event, Event):
            raise TypeError(f"expected an Event, not {type(event).__name__}")
        self.waited_for.update(event.mark)


Stream.null = Stream(null=True)


def get_current_stream():
    usable = (-1, get_device_id())
    return next((stream for stream in reversed(_current.streams) if stream.device_id in usable), Stream.null)
