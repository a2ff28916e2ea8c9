"""The size of the pretended machine, and an account of what was asked of it."""

import collections
import dataclasses
import threading

# Re-entrant, because the garbage collector can free an array in the middle of an update.
lock = threading.RLock()


@dataclasses.dataclass
class Machine:
    """Change these with `monkeypatch.setattr`."""

    device_count: int = 1
    memory_bytes: int = 8 << 30  # of each device


@dataclasses.dataclass
class Counters:
    """Totals over all devices and threads."""

    launches: int = 0  # of `cupyx.jit` kernels
    operations: int = 0  # array functions that do work on the device; views and `empty` do none
    waits: int = 0  # times the host had to wait for the device
    uploads: int = 0  # copies from the host
    bytes_to_device: int = 0
    bytes_to_host: int = 0
    peak_bytes: int = 0
    live_by_device: collections.Counter = dataclasses.field(default_factory=collections.Counter)

    @property
    def live_bytes(self) -> int:
        return self.live_by_device.total()

    def add(self, **amounts: int) -> None:
        with lock:
            for name, amount in amounts.items():
                setattr(self, name, getattr(self, name) + amount)

    def reset(self) -> None:
        """Start counting afresh. Arrays that are still alive stay counted, in the peak too."""
        with lock:
            self.launches = self.operations = self.waits = self.uploads = 0
            self.bytes_to_device = self.bytes_to_host = 0
            self.peak_bytes = self.live_bytes


machine = Machine()
counters = Counters()
