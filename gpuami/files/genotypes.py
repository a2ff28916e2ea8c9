"""What the formats of genotypes share: counts of an allele, failed calls, and PLINK's phenotype codes."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import Column
from gpuami.data.genotypes import FAILED_CALL, PackedGenotypes, mask_failed
from gpuami.data.phrases import listed
from gpuami.data.schema import Schema
from gpuami.files.numerals import NO_LABEL, to_number
from gpuami.files.table import Source, Table, quote

UNKNOWN_WORDS = ("NONE", "NA", "na", "NaN", "nan", "NAN")  # PLINK 2 reads these as no value, also among words
_UNKNOWN_ALLELES = ("0", ".")  # PLINK 1 and 2 write these for an allele that nobody in the file has
_FREQUENCY_GAP = 0.4  # the least change that counts as a flip
_SAMPLED_PEOPLE = 2000  # enough for a frequency
_CHUNKS_AT_ONCE = 32  # the file is stored by variant, so each chunk of people is a pass over it


@dataclass(frozen=True, eq=False)
class Calls:
    """A file's people, and their genotypes.

    Attributes:
        counts: `counts(people, variants)` gives the copies of each first allele as int8, or `FAILED_CALL`.
        ids, families, sex, phenotypes: Each person's.
        packed: The same calls at two bits, if they are stored so.
    """

    counts: Callable[[slice, Any], NDArray[np.int8]]
    width: int
    ids: NDArray[Any]
    families: NDArray[Any]
    sex: NDArray[np.int8]
    phenotypes: Column
    packed: PackedGenotypes | None = None

    def read(self, as_text: Collection[int], chunk_cells: int | None, matrix: Any = None) -> Iterator[Table]:
        """As `Source.read`. `matrix(people)` gives a table's body; by default all variants."""

        def rows(run: slice) -> Table:
            body = matrix(run) if matrix else mask_failed(self.counts(run, slice(None)))
            labels, families = self.phenotypes.take(run), self.families[run]
            return Table(body, {}, labels, self.ids[run], families=families, sex=self.sex[run])

        source = Source.of_rows((len(self.ids), self.width), rows, None)
        return source.read(as_text, chunk_cells and _CHUNKS_AT_ONCE * chunk_cells)


@dataclass(frozen=True, eq=False, kw_only=True)
class Genotypes(Source):
    """Its tables hold counts of each variant's first allele as int8, masked where a call failed.

    `alleles` has each variant's counted and other allele, shape (width, 2).
    """

    calls: Calls
    alleles: NDArray[np.object_]
    chromosomes: NDArray[np.object_]
    positions: NDArray[np.int64]
    rows_are_samples: bool = True
    id_name: str = "IID"
    label_name: str = ".fam"

    def kept_packed(self) -> "Genotypes":
        """With tables that hold `PackedGenotypes`, if the calls are stored so."""
        if (packed := self.calls.packed) is None:
            return self
        return replace(self, read=partial(self.calls.read, matrix=packed.__getitem__))


def match_variants(file: Source, schema: Schema, tested: dict[int, int]) -> Source:
    """`file` with only the variants that a model tests, counting the allele that it was trained on.

    `tested` maps positions in the file to the model's columns. Other variants read as 0, and files
    of other formats come back as they are.
    """
    if not isinstance(file, Genotypes):
        return file
    assert file.names is not None
    variants = np.array(sorted(tested), np.intp)
    swapped = np.zeros(len(variants), bool)
    if schema.alleles is not None:
        pairs = [(schema.alleles[tested[j]], file.alleles[j]) for j in variants.tolist()]
        swaps = [is_swapped(*pair) for pair in pairs]
        if others := [
            f"{quote(file.names[j])} ({quote('/'.join(found))}, not {quote('/'.join(trained))})"
            for j, (trained, found), swap in zip(variants, pairs, swaps, strict=True)
            if swap is None
        ]:
            raise ValueError(
                f"the alleles differ from those in training for {listed(others, 3, str)}; "
                "put both files on the same strand and genome build"
            )
        swapped = np.array(swaps, bool)
    if known := schema.notation.allele_frequencies:
        frequencies = np.array([known.get(tested[j], np.nan) for j in variants.tolist()])
        _refuse_flips(file, variants, np.where(swapped, 1 - frequencies, frequencies))

    def genotypes(people: slice) -> Any:
        counts = file.calls.counts(people, variants)
        counts = np.where(swapped & (counts != FAILED_CALL), 2 - counts, counts)
        body = np.zeros((len(counts), file.width), np.int8, order="F")  # untouched pages take no memory
        body[:, variants] = counts
        if not schema.masks_failed_calls or (counts != FAILED_CALL).all():
            return body
        mask = np.zeros(body.shape, bool, order="F")
        mask[:, variants] = counts == FAILED_CALL
        return np.ma.MaskedArray(body, mask, fill_value=FAILED_CALL)

    return replace(file, read=partial(file.calls.read, matrix=genotypes))


def allele_frequencies(counts: Any, tested: NDArray[np.intp]) -> dict[int, float]:
    """`Notation.allele_frequencies`, from the training table."""
    frequencies, _ = _frequencies(np.asarray(counts[_sample(len(counts))][:, tested]))
    return dict(zip(tested.tolist(), frequencies.round(2).tolist(), strict=True))


def _refuse_flips(file: Genotypes, variants: NDArray[np.intp], trained: NDArray[np.float64]) -> None:
    """Refuses an A/T or C/G variant whose frequency is far from training's, and near the other strand's.

    The other variants show how far ancestry alone has moved a frequency. Three standard errors are
    added to that, so that a few people can never be refused.
    """
    found, n_alleles = _frequencies(file.calls.counts(_sample(len(file.calls.ids)), variants))
    gap, margin = np.abs(found - trained), 1.5 / np.sqrt(n_alleles)
    ambiguous = np.array(
        ["".join(pair).upper() in ("AT", "TA", "CG", "GC") for pair in file.alleles[variants]]
    )
    usual = np.nanmax(gap, where=~ambiguous & (margin < 1), initial=_FREQUENCY_GAP)
    flipped = np.flatnonzero(ambiguous & (gap > usual + margin) & (np.abs(1 - found - trained) < gap / 3))
    names = np.array(file.names, object)[variants]
    if shown := [f"{quote(names[i])} ({found[i]:.2f}, not {trained[i]:.2f})" for i in flipped]:
        raise ValueError(
            f"the allele frequency shows a flipped A/T or C/G variant: {listed(shown, 3, str)}; put it on "
            "the strand of training, as plink --flip does, or give --allow-drift if the people differ so much"
        )


def _sample(n_people: int) -> slice:
    return slice(None, None, n_people // _SAMPLED_PEOPLE + 1)


def _frequencies(counts: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Each variant's allele frequency, and the number of alleles that were called, at least 1."""
    n_alleles = np.maximum(2 * (called := counts >= 0).sum(axis=0), 1)
    return counts.sum(axis=0, where=called) / n_alleles, n_alleles


def blank_unknown(
    values: Column, words: Collection[str] = (), classes: Sequence[Any] = (), codes: bool = True
) -> Column:
    """The values, with an empty cell for those `words` and wherever PLINK's code means "unknown".

    Args:
        classes: A model's, since the people that it is tested on need not show all codes.
        codes: Whether 0 is unknown beside 1 for controls and 2 for cases. -9 always is.
    """
    texts = ["" if text in words or to_number(text) == -9 else text for text in map(str.strip, values.words)]
    found = {to_number(text) for text in (*texts, *map(str, classes)) if text.lower() not in NO_LABEL}
    if codes and 2 in found and found <= {0, 1, 2}:
        texts = ["" if to_number(text) == 0 else text for text in texts]
    return Column(values.cells, texts)


def is_swapped(trained: Sequence[str], found: Sequence[str]) -> bool | None:
    """Whether a variant's two alleles have changed places. None if they are other alleles."""

    def agreement(pair: Sequence[str]) -> int:
        known = [(a, b) for a, b in zip(trained, pair, strict=True) if {a, b}.isdisjoint(_UNKNOWN_ALLELES)]
        return len(known) if all(a.upper() == b.upper() for a, b in known) else -1

    same, swapped = agreement(found), agreement(found[::-1])
    return None if max(same, swapped) < 0 else swapped > same
