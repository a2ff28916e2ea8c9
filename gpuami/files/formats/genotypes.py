"""PLINK's files, and what VCF shares with them: the names of variants, and matching those to a model's."""

import csv
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuami.data.columns import Column
from gpuami.data.genotypes import FAILED_CALL, FEMALE, HEADER, MALE, UNKNOWN_SEX, PackedGenotypes, pack
from gpuami.data.phrases import listed, quote
from gpuami.data.schema import Kind, Schema
from gpuami.files.guards import check_memory, parsing
from gpuami.files.options import ReadOptions
from gpuami.files.table import DataFile, FileTable, dense
from gpuami.files.text.numerals import NO_LABEL, to_number

UNKNOWN_WORDS = ("NONE", "NA", "na", "NaN", "nan", "NAN")  # PLINK 2 reads these as no value, also among words
_UNKNOWN_ALLELES = ("0", ".")  # PLINK 1 and 2 write these for an allele that nobody in the file has
_OWN_COMPLEMENTS = "AT", "TA", "CG", "GC"  # the other strand has the same two alleles
_FREQUENCY_GAP = 0.4  # the least change that counts as a flip
_SAMPLED_PEOPLE = 2000  # enough for a frequency
_SEX_CODES = {"1": MALE, "m": MALE, "male": MALE, "2": FEMALE, "f": FEMALE, "female": FEMALE}
NO_ID = "."
# PLINK 1 numbers these, and counts the ends of X as a chromosome of their own.
_CHROMOSOMES = {"23": "X", "24": "Y", "25": "X", "XY": "X", "PAR1": "X", "PAR2": "X", "26": "MT", "M": "MT"}


class Variant(NamedTuple):
    chromosome: str
    position: int
    id: str
    counted: str  # an alternative allele, or "." if the site has none
    reference: str
    end: str = ""  # such as ":2500", where the allele is a symbol such as <DEL>

    def names(self) -> list[str]:
        """What it could be called, from the plainest to the most exact."""
        place = f"{self.chromosome.removeprefix('chr')}:{self.position}:{self.reference}:{self.counted}"
        return [self.id, f"{self.id}:{self.counted}"] * (self.id != NO_ID) + [place + self.end]


def name_variants(variants: Sequence[Variant], schema: Schema | None) -> list[str]:
    """Each variant's plainest name that no other could have, unless a model knows it by another."""
    rivals = Counter(name for variant in variants for name in variant.names())
    names, seen = [], Counter[str]()
    for choices in map(Variant.names, variants):
        if rivals[name := next((name for name in choices if rivals[name] == 1), choices[-1])] > 1:
            seen[name] += 1
            name = f"{name} ({seen[name]} of {rivals[name]})"  # only their order tells these apart
        names.append(name)
    if not (schema and schema.names):
        return names

    # Since training, a site may have gained or lost an allele, swapped its two, or respelled its chromosome.
    pairs = [(".", ".")] * schema.n_columns if schema.alleles is None else schema.alleles.tolist()
    trained, near = dict(zip(schema.names, pairs, strict=True)), defaultdict(list)
    for j, variant in enumerate(variants):
        if names[j] not in trained:
            near[variant.id].append(j)
            near[_site(variant.chromosome, variant.position)].append(j)
    for name in sorted(trained.keys() - set(names)):
        counted, other = alleles = trained[name]
        found = near.get(name) or near.get(name.removesuffix(f":{counted}"), [])
        if not found and name.count(":") > 2:
            chromosome, position, rest = name.split(":", 2)
            end = rest.removeprefix(f"{other}:{counted}").removeprefix(f"{counted}:{other}")
            found = [j for j in near.get(_site(chromosome, position), ()) if end in ("", variants[j].end)]
        swaps = {j: _is_swapped(alleles, (variants[j].counted, variants[j].reference)) for j in found}
        same = [j for j in found if swaps[j] is False]
        if f"{name}.2" in trained:  # as --number-repeats named them in models before format 3
            for number, j in enumerate(found if name in near else same, 1):
                names[j] = f"{name}.{number}" if number > 1 else name
        elif len(fits := same or [j for j in found if swaps[j] and names[j] not in trained]) == 1:
            names[fits[0]] = name
    return names


def _site(chromosome: str, position: int | str) -> str:
    plain = chromosome.upper().removeprefix("CHR")
    return f"{_CHROMOSOMES.get(plain, plain)} {position}"


def of_genotypes(
    calls: PackedGenotypes, people: dict[str, Column], names: list[str], notes: Any = (), **variants: Any
) -> DataFile:
    """The arguments are the fields of `DataFile`. Its matrix counts each variant's first allele."""
    facts = {"rows_are_samples": True, "id_name": "IID", "label_name": ".fam", "notes": notes}
    return DataFile.of(FileTable(calls, own=people), names, people=people, variants=variants, **facts)


def open_bed(path: Path, options: ReadOptions, schema: Schema | None) -> DataFile:
    fam = _read_fields(path.with_suffix(".fam"), {0: object, 1: object, 4: object})
    bim = _read_fields(path.with_suffix(".bim"), {0: object, 1: object, 3: float, 4: object})
    calls = PackedGenotypes.of(path.absolute(), len(fam), len(bim))
    with parsing("PLINK"), path.open("rb") as file:
        start, size = file.read(len(HEADER)), path.stat().st_size - len(HEADER)
        if start == HEADER[:2] + b"\0" and size == len(fam) * -(-len(bim) // 4):
            check_memory(16 * size, "turning a .bed file that is stored by person")
            turned = PackedGenotypes.of(np.fromfile(file, np.uint8).reshape(len(fam), -1), len(bim), len(fam))
            calls = PackedGenotypes.of(pack(np.ma.getdata(turned.unpack())), *calls.shape)
        elif start != HEADER or size != len(bim) * calls.variant_bytes:
            raise ValueError("its size does not fit its .bim and .fam files")
    sex = np.array([_SEX_CODES.get(text.lower(), UNKNOWN_SEX) for text in fam[4]], np.int8)
    people = {"id": Column.of(fam[1]), "family": Column.of(fam[0]), "sex": Column(sex, kind=Kind.NUMBER)}
    people["target"] = blank_unknown(Column.of(fam[5]), UNKNOWN_WORDS + options.missing)
    chromosomes, positions, alleles = bim[0].to_numpy(), bim[3].to_numpy(np.int64), bim[[4, 5]].to_numpy()
    names, trained = bim[1].tolist(), set(schema.names or () if schema else ())
    if len(distinct := set(names)) < len(names) or NO_ID in distinct or not trained <= distinct:
        names = name_variants(list(map(Variant, chromosomes, positions.tolist(), names, *alleles.T)), schema)
    return of_genotypes(calls, people, names, alleles=alleles, chromosomes=chromosomes, positions=positions)


def _read_fields(path: Path, types: dict[int, Any]) -> pd.DataFrame:
    """Those fields of a .bim or .fam file, and the sixth as text."""
    if not path.is_file():
        raise ValueError(f"a PLINK .bed file needs {path.name} beside it")
    types = types | {5: object}
    settings: dict[str, Any] = {"header": None, "na_filter": False, "quoting": csv.QUOTE_NONE}
    with parsing("PLINK", path.name):
        fields = pd.read_csv(path, sep=r"\s+", usecols=list(types), dtype=types, **settings)
    if (short := np.asarray(fields.get(5, "")) == "").any():
        raise ValueError(f"row {short.argmax() + 1:,} of {path.name} has fewer than six fields")
    return fields


def match_variants(file: DataFile, schema: Schema, tested: dict[int, int]) -> Callable[[Any], Any]:
    """A function that unpacks the variants that a model tests, counting the allele that it was trained on.

    `tested` maps positions in the file to the model's columns. Other variants read as 0, and the
    matrices of other formats come back as they are.
    """
    if not file.variants:
        return lambda matrix: matrix
    variants, found = np.array(sorted(tested), np.intp), file.variants["alleles"]
    trained = {j: found[j] if schema.alleles is None else schema.alleles[tested[j]] for j in sorted(tested)}
    swaps = {j: _is_swapped(alleles, found[j]) for j, alleles in trained.items()}
    if others := [
        f"{quote(file.name(j))} ({quote('/'.join(found[j]))}, not {quote('/'.join(trained[j]))})"
        for j in swaps
        if swaps[j] is None
    ]:
        raise ValueError(
            f"the alleles differ from those in training for {listed(others, 3, str)}; "
            "put both files on the same strand and genome build"
        )
    swapped = np.array([*swaps.values()], bool)
    if known := schema.notation.allele_frequencies:
        frequencies = np.array([known.get(tested[j], np.nan) for j in swaps])
        _refuse_flips(file, variants, np.where(swapped, 1 - frequencies, frequencies))

    def unpack(calls: PackedGenotypes) -> Any:
        counts = np.ma.getdata(dense(calls[:, variants]))
        # Untouched pages take no memory.
        matrix, mask = (np.zeros(calls.shape, dtype, order="F") for dtype in (np.int8, bool))
        mask[:, variants] = failed = counts == FAILED_CALL
        matrix[:, variants] = np.where(swapped & ~failed, 2 - counts, counts)
        is_masked = schema.masks_failed_calls and failed.any()
        return np.ma.MaskedArray(matrix, mask, fill_value=FAILED_CALL) if is_masked else matrix

    return unpack


def allele_frequencies(counts: Any, tested: NDArray[np.intp]) -> dict[int, float]:
    """`Notation.allele_frequencies`, from the training table."""
    frequencies, _ = _frequencies(counts, tested)
    return dict(zip(tested.tolist(), frequencies.round(2).tolist(), strict=True))


def _refuse_flips(file: DataFile, variants: NDArray[np.intp], trained: NDArray[np.float64]) -> None:
    """Refuses an A/T or C/G variant whose frequency is far from training's, and near the other strand's.

    The other variants show how far ancestry alone has moved a frequency. Three standard errors are
    added to that, so that a few people can never be refused.
    """
    found, n_alleles = _frequencies(file.read_whole().matrix, variants)
    gap, margin = np.abs(found - trained), 1.5 / np.sqrt(n_alleles)
    pairs = ["".join(pair).upper() for pair in file.variants["alleles"][variants]]
    ambiguous = np.isin(pairs, _OWN_COMPLEMENTS)
    usual = np.nanmax(gap, where=~ambiguous & (margin < 1), initial=_FREQUENCY_GAP)
    flipped = np.flatnonzero(ambiguous & (gap > usual + margin) & (np.abs(1 - found - trained) < gap / 3))
    if shown := [f"{quote(file.name(variants[i]))} ({found[i]:.2f}, not {trained[i]:.2f})" for i in flipped]:
        raise ValueError(
            f"the allele frequency shows a flipped A/T or C/G variant: {listed(shown, 3, str)}; put it on "
            "the strand of training, as plink --flip does, or give --allow-drift if the people differ so much"
        )


def _frequencies(calls: Any, variants: NDArray[np.intp]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Each variant's allele frequency, and the number of alleles that were called, at least 1."""
    counts = np.asarray(dense(calls[:: calls.shape[0] // _SAMPLED_PEOPLE + 1][:, variants]))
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


def _is_swapped(trained: Sequence[str], found: Sequence[str]) -> bool | None:
    """Whether a variant's two alleles have changed places. None if they are other alleles."""

    def agreement(pair: Sequence[str]) -> int:
        known = [(a, b) for a, b in zip(trained, pair, strict=True) if {a, b}.isdisjoint(_UNKNOWN_ALLELES)]
        return len(known) if all(a.upper() == b.upper() for a, b in known) else -1

    same, swapped = agreement(found), agreement(found[::-1])
    return None if max(same, swapped) < 0 else swapped > same
