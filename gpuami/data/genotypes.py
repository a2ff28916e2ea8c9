"""Genotypes at two bits a call, as a PLINK .bed file holds them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import as_index

FAILED_CALL = -1  # under the mask, and what models of format 1 were trained on
UNKNOWN_SEX, MALE, FEMALE = 0, 1, 2  # PLINK's codes
HEADER = b"\x6c\x1b\x01"  # of a .bed file that is stored by variant
COUNT_OF_BITS = np.array([2, FAILED_CALL, 1, 0], np.int8)  # the copies of the first allele
_BITS_OF_COUNT = np.array([3, 2, 0, 1], np.uint8)
_COUNTS_OF_BYTE = COUNT_OF_BITS[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3].view(np.uint32).ravel()


@dataclass(frozen=True, eq=False)
class PackedGenotypes:
    """A matrix of people by variants. `[people, variants]` chooses some of either, and reads nothing.

    Each variant is stored as a run of bytes, four people to a byte, with the first in the lowest bits.

    Attributes:
        store: A .bed file, or its bytes after the header with shape (stored variants, bytes).
        n_stored: The people in the store.
        people, variants: The positions in the store of the matrix's rows and columns.
    """

    store: Path | NDArray[np.uint8]
    n_stored: int
    people: NDArray[np.intp]
    variants: NDArray[np.intp]

    dtype = np.dtype(np.int8)

    @classmethod
    def of(cls, store: Path | NDArray[np.uint8], n_people: int, n_variants: int) -> "PackedGenotypes":
        return cls(store, n_people, np.arange(n_people), np.arange(n_variants))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.people), len(self.variants)

    @property
    def variant_bytes(self) -> int:
        return -(-self.n_stored // 4)

    def __getitem__(self, key: Any) -> "PackedGenotypes":
        people, variants = key if isinstance(key, tuple) else (key, slice(None))
        return replace(self, people=self.people[people], variants=self.variants[variants])

    def portable(self) -> "PackedGenotypes":
        """The same matrix, to be sent to another process: a file's path, or only these variants' bytes."""
        if isinstance(self.store, Path):
            return self
        return replace(self, store=self.packed(), variants=np.arange(len(self.variants)))

    def packed(self) -> NDArray[np.uint8]:
        """The variants' bytes, shape (variants, bytes). They hold all the stored people."""
        if not isinstance(self.store, Path):
            return self.store[self.variants]
        out = np.empty((len(self.variants), self.variant_bytes), np.uint8)
        starts = np.flatnonzero(np.diff(self.variants, prepend=-2) != 1)
        with self.store.open("rb") as file:
            for start, run in zip(starts, np.split(out, starts[1:]), strict=False):
                file.seek(len(HEADER) + int(self.variants[start]) * self.variant_bytes)
                if file.readinto(run.data) != run.size:
                    raise ValueError(f"{self.store} is shorter than its .bim and .fam files say")
        return out

    def unpack(self) -> Any:
        """Counts of each variant's first allele as int8, masked where a call failed."""
        first, last = self.people.min(initial=self.n_stored) // 4, self.people.max(initial=0) // 4
        stored = _COUNTS_OF_BYTE[self.packed()[:, first : last + 1]].view(np.int8)
        counts = np.asfortranarray(stored[:, as_index(self.people - 4 * first)].T)
        if counts.min(initial=0) != FAILED_CALL:
            return counts
        return np.ma.MaskedArray(counts, counts == FAILED_CALL, fill_value=FAILED_CALL)


def pack(counts: NDArray[np.int8]) -> NDArray[np.uint8]:
    """A store for counts of shape (variants, people), in which a failed call is `FAILED_CALL`."""
    bits: Any = np.pad(_BITS_OF_COUNT[counts], ((0, 0), (0, -counts.shape[1] % 4)))
    return bits[:, 0::4] | bits[:, 1::4] << 2 | bits[:, 2::4] << 4 | bits[:, 3::4] << 6
