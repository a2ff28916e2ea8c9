"""VCF and BCF, read by cyvcf2. Each alternative allele is a column that counts its copies."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import cyvcf2
import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import Column
from gpuami.data.genotypes import FAILED_CALL, UNKNOWN_SEX, PackedGenotypes, pack
from gpuami.data.phrases import counted, quote
from gpuami.data.schema import Kind, Schema
from gpuami.files.formats.genotypes import NO_ID, Variant, name_variants, of_genotypes
from gpuami.files.guards import DamagedFileError, check_memory, check_width, parsing
from gpuami.files.options import ReadOptions
from gpuami.files.table import DataFile
from gpuami.files.text.lines import batched

_BATCH_CALLS = 1 << 20  # held as bytes before they are packed
_UNCALLED, _ABSENT = -1, -2  # the library's codes for "." and for the second allele of a haploid call


def open_vcf(path: Path, options: ReadOptions, schema: Schema | None) -> DataFile:
    cyvcf2.cyvcf2.set_htslib_log_level(0)  # it warns of every contig and field that the header omits
    variants: list[Variant] = []
    stores = []
    with parsing("VCF"), closing(_open(path)) as file:
        if not (n_people := len(ids := np.array(file.samples, object))):
            raise DamagedFileError("this VCF file lists sites, but has no samples")
        for batch in batched(_columns(file), lambda _: n_people, _BATCH_CALLS):
            variants += [variant for variant, _ in batch]
            stores.append(pack(np.array([counts for _, counts in batch])))
            check_memory(len(variants) * n_people / 4, f"the first {len(variants):,} variants")
    if not variants:
        raise ValueError("this VCF file has no variants")
    check_width(len(variants))
    people = {"id": Column.of(ids), "family": Column.of(["0"] * n_people)}
    people["sex"] = Column(np.full(n_people, UNKNOWN_SEX, np.int8), kind=Kind.NUMBER)
    n_split = sum(count > 1 for count in Counter(variant[:3] for variant in variants).values())
    return of_genotypes(
        PackedGenotypes.of(np.concatenate(stores), n_people, len(variants)),
        people,
        name_variants(variants, schema),
        notes=[f"gave each allele of {counted(n_split, 'multi-allelic site')} a column"] * bool(n_split),
        alleles=np.array([(variant.counted, variant.reference) for variant in variants], object),
        chromosomes=np.array([variant.chromosome for variant in variants], object),
        positions=np.array([variant.position for variant in variants], np.int64),
    )


def _open(path: Path) -> Any:
    """The library passes a damaged record on if its chromosome is not in the header, and then crashes.

    So a first pass, which skips the samples, finds all chromosomes.
    """
    with path.open("rb") as raw:
        if not raw.read(2).startswith((b"##", b"BC", b"\x1f\x8b")):  # the library crashes on xz
            raise DamagedFileError("a VCF file must be plain or gzipped, and start with ##; unpack it")
    name = str(path.absolute())  # htslib would fetch a relative path that looks like a URL
    with closing(cyvcf2.VCF(name, samples=[], lazy=True)) as sites:
        chromosomes = {record.CHROM for record in _records(sites)}
    file = cyvcf2.VCF(name)
    for chromosome in chromosomes:
        file.add_to_header(f"##contig=<ID={chromosome}>")
    return file


def _records(file: Any) -> Iterator[Any]:
    last = None
    try:
        for record in file:
            if record.CHROM:  # else the line is blank
                yield (last := record)
    except Exception as error:  # the library raises nothing narrower, and does not give the cause
        place = "the header" if last is None else _place(last)
        raise DamagedFileError(f"the line after {place} is blank, damaged or cut off") from error


def _place(record: Any) -> str:
    return quote(f"{record.CHROM}:{record.POS}")


def _columns(file: Any) -> Iterator[tuple[Variant, NDArray[np.int8]]]:
    """As in PLINK, phase is ignored, a haploid call counts twice, and a half call has failed."""
    for record in _records(file):
        place = _place(record)
        if "GT" not in record.FORMAT:
            raise DamagedFileError(f"{place} has no GT field; gpuami reads called genotypes, not dosages")
        calls, alternatives = record.genotype.array()[:, :-1], record.ALT  # the last column is the phase
        if calls.shape[1] > 2:
            raise DamagedFileError(f"{place} has a polyploid call; gpuami reads up to two alleles a person")
        if calls.max() > len(alternatives):
            raise DamagedFileError(f"{place} has a call of allele {calls.max()}, which its ALT does not list")
        first = calls[:, 0]
        second = np.where(calls[:, -1] == _ABSENT, first, calls[:, -1])
        failed = np.minimum(first, second) <= _UNCALLED
        for number, allele in enumerate(alternatives or ["."], 1):
            counts = (first == number).view(np.int8) + (second == number)
            counts[failed] = FAILED_CALL
            end = record.INFO.get("END") or record.INFO.get("SVLEN") if allele.startswith("<") else None
            site = record.CHROM, record.POS, record.ID or NO_ID
            yield Variant(*site, allele, record.REF, f":{end}" if end else ""), counts
