"""The one way to score every pair of columns of two bands on a device, and to keep the best."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from threading import Lock

import numpy as np

from gpuami.devices.base import Device
from gpuami.devices.planes import Measure, Planes, ScoredPairs, Tiles, tile_bytes
from gpuami.rules.common import Array
from gpuami.rules.pairs import Shape
from gpuami.scoring.pairs.planes import Band, Segments

BYTES_PER_BATCH_CELL = 1024  # cells of `Budget.best_batch`; a device keeps few tables in its cache at once


class Scan:
    """Scores pairs of bands. Each band is sent once, while they fit in half of the device's free memory."""

    def __init__(self, device: Device, segments: Segments) -> None:
        self.device, self.segments = device, segments
        self.shared = device.send(segments.first_word, segments.weights.ravel())
        self.sent: dict[Band, Sequence[Array]] = {}
        self.room = device.budget.free // 2

    def send(self, band: Band) -> Sequence[Array]:
        if band in self.sent:
            return self.sent[band]
        arrays = self.device.send(*band.arrays)
        self.room -= sum(array.nbytes for array in arrays)
        return self.sent.setdefault(band, arrays) if self.room >= 0 else arrays

    def shape(self, first: Band, second: Band) -> Shape:
        n_sums, n_segments = self.segments.weights.shape
        sides = chain.from_iterable(zip(first.kind, second.kind, strict=True))
        return Shape._make([n_sums or n_segments, n_segments, n_sums, *sides, 1])

    def run(
        self,
        first: Band,
        second: Band,
        measure: Measure,
        keep: Callable[[ScoredPairs], None],
        floor: Callable[[], float] = lambda: -math.inf,
    ) -> None:
        """Gives `keep` the pairs that reach the floor, from several threads and in no fixed order.

        The floor may rise meanwhile. The arrays of `measure` are on the device.
        """
        device, budget, shape = self.device, self.device.budget, self.shape(first, second)
        sent = self.send(first)
        planes = Planes(*sent, *(sent if first is second else self.send(second)), *self.shared)
        wanted = np.ones((len(first.bits), len(second.bits)), bool)
        panels = np.array(np.nonzero(np.triu(wanted) if first is second else wanted), np.int32, order="C")
        n_tiles, fitting = panels.shape[1], max(budget.free // (4 * tile_bytes(shape)), 1)
        threads, best = min(device.threads, fitting, n_tiles), BYTES_PER_BATCH_CELL * budget.best_batch
        most = max(min(fitting // threads, best // tile_bytes(shape), -(-n_tiles // (2 * threads - 1))), 1)
        # Until there is a floor every pair is kept, so the first batches are short.
        short = [1 << power for power in range((most - 1).bit_length())] if floor() == -math.inf else []
        batches = pairwise(chain([0], short, range(most, n_tiles + most, most)))

        def score_batches(_: int) -> None:
            for start, stop in batches:
                tiles = Tiles(panels[0, start:stop], panels[1, start:stop], first is second)
                keep(device.score_pairs(planes, shape, tiles, measure, floor()))

        device.map(score_batches, range(threads))


@dataclass(eq=False)
class Shortlist:
    """The pairs with the highest scores so far, whatever their order of arrival. Threads may share it.

    Attributes:
        length: The pairs to keep.
        longest: The pairs to keep if they all reach `promising`.
        floor: No pair with a lower score can enter.
        pairs: The best first, each with its lower column first.
    """

    length: int
    longest: int
    promising: float = math.inf
    floor: float = -math.inf
    pairs: ScoredPairs = ScoredPairs(*np.empty((3, 0), np.int32))  # noqa: RUF009 (it is never changed)
    lock: Lock = field(default_factory=Lock)

    def add(self, found: ScoredPairs) -> None:
        if not len(found.scores):
            return
        with self.lock:
            one, other, scores = map(np.concatenate, zip(self.pairs, found, strict=True))
            first, second = np.minimum(one, other), np.maximum(one, other)
            n_kept = np.clip(np.count_nonzero(scores >= self.promising), self.length, self.longest)
            kept = np.lexsort((second, first, -scores))[:n_kept]
            self.pairs = ScoredPairs(first[kept], second[kept], scores[kept])
            if len(kept) >= self.length:
                last = float(scores[kept[-1]])
                self.floor = max(self.floor, last if len(kept) == self.longest else min(last, self.promising))
