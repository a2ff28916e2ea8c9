"""The one way to score every pair of two bands' columns, to keep the best, and to go on after a stop."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from statistics import NormalDist
from threading import Lock

import numpy as np

from gpuami.devices.base import Device
from gpuami.devices.memory import pieces
from gpuami.devices.planes import Planes, ScoredPairs, Tiles, tile_bytes
from gpuami.files.atomic import atomic_write
from gpuami.rules.common import Array
from gpuami.rules.pairs import Shape
from gpuami.scoring.pairs.planes import Band, RowSegments

BYTES_PER_BATCH_CELL = 1024  # cells of `Budget.best_batch`; a device keeps few tables in its cache at once
HEADER = b"gpuami interactions checkpoint 1\n"
PAIR = np.dtype([("first", "<i4"), ("second", "<i4"), ("score", "<f8")])


def score_by_chance(count: float, n_tests: int) -> float:
    """About the score, as `score_interaction` gives it, that so many of so many tests reach by chance."""
    return -NormalDist().inv_cdf(count / n_tests / 2) - 1 if count < n_tests else -math.inf


@dataclass(eq=False)
class BestPairs:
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
    pairs: ScoredPairs = field(default=ScoredPairs.empty(np, 0))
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


class PairScan:
    """Scores pairs of bands. Each band is sent once, while they fit in half of the device's free memory."""

    def __init__(self, device: Device, segments: RowSegments) -> None:
        self.device, self.segments, self.room = device, segments, device.budget.free // 2
        self.shared = device.send(segments.first_word, segments.weights.ravel(), segments.tails)
        self.sent: dict[Band, Sequence[Array]] = {}

    def send(self, band: Band) -> Sequence[Array]:
        if band in self.sent:
            return self.sent[band]
        arrays = self.device.send(*band.arrays)
        self.room -= sum(array.nbytes for array in arrays)
        return self.sent.setdefault(band, arrays) if self.room >= 0 else arrays

    def run(self, first: Band, second: Band, best: BestPairs, may_refuse: bool = True) -> None:
        """Adds the pairs to `best`. If not one tile fits in the memory, it `may_refuse`."""
        device, budget, segments, sent = self.device, self.device.budget, self.segments, self.send(first)
        sides = chain.from_iterable(zip(first.kind, second.kind, strict=True))
        n_bytes = tile_bytes(shape := Shape._make([*segments.weights.shape, *sides, segments.scale, 1]))
        if may_refuse:
            budget.reserve("a tile of pairs", n_bytes // 2)
        planes = Planes(*sent, *(sent if first is second else self.send(second)), *self.shared)
        wanted = np.ones((len(first.bits), len(second.bits)), bool)
        bundles = np.array(np.nonzero(np.triu(wanted) if first is second else wanted), np.int32, order="C")
        n_tiles, fitting = bundles.shape[1], max(budget.free // (4 * n_bytes), 1)
        threads, cached = device.threads, BYTES_PER_BATCH_CELL * budget.best_batch // n_bytes
        most = max(min(fitting // threads, cached, -(-n_tiles // (2 * threads - 1))), 1)
        # Until there is a floor every pair is kept, so the first batches are short.
        short = [1 << power for power in range((most - 1).bit_length())] if best.floor == -math.inf else []
        batches = list(pairwise(chain([0], short, range(most, n_tiles + most, most))))

        def score(batch: tuple[int, int]) -> None:
            tiles = Tiles(bundles[0, slice(*batch)], bundles[1, slice(*batch)], first is second)
            best.add(device.score_pairs(planes, shape, tiles, best.floor))

        for wave in pieces(len(batches), fitting if fitting < threads else len(batches)):
            device.map(score, batches[wave])


def is_checkpoint(path: Path) -> bool:
    """Only a regular file is opened to find out. A link may stand for anything, as /dev/stdout does."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(HEADER)) == HEADER


def check_replaceable(path: Path) -> None:
    """Refuses all but a checkpoint, a new name, or an empty file such as `mktemp` makes."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise ValueError(f"{path} is not a regular file, so it cannot hold a checkpoint; choose another")
    if path.exists() and path.stat().st_size and not is_checkpoint(path):
        raise ValueError(f"{path} is not the checkpoint of a scan, and would be overwritten")


@dataclass(frozen=True)
class Checkpoint:
    """A file with a search's best pairs so far. One that is damaged, or from another search, is ignored.

    Attributes:
        search: A digest of all that those depend on.
    """

    path: Path
    search: bytes

    def load(self, best: BestPairs) -> int:
        """Fills `best`, and returns the pairs of bands that are done."""
        check_replaceable(self.path)
        state = self.path.read_bytes()[len(HEADER) :] if is_checkpoint(self.path) else b""
        body = state[32:]
        if state[:32] != hashlib.sha256(self.search + body).digest():
            return 0
        pairs = np.frombuffer(body[8:], PAIR)
        best.add(ScoredPairs(pairs["first"], pairs["second"], pairs["score"]))
        return int.from_bytes(body[:8])

    def save(self, best: BestPairs, n_done: int) -> None:
        body = n_done.to_bytes(8) + np.rec.fromarrays(list(best.pairs), PAIR).tobytes()
        check_replaceable(self.path)
        with atomic_write(self.path, "wb") as file:
            file.write(HEADER + hashlib.sha256(self.search + body).digest() + body)
