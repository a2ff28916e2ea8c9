"""The file from which a scan that was stopped goes on."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuami.devices.planes import ScoredPairs
from gpuami.files.atomic import atomic_write
from gpuami.scoring.pairs.scan import BestPairs

HEADER = b"gpuami interactions checkpoint 1\n"
PAIR = np.dtype([("first", "<i4"), ("second", "<i4"), ("score", "<f8")])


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
