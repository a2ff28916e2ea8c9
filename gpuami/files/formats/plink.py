"""PLINK's .bed, with the .bim and .fam files beside it."""

import csv
from pathlib import Path
from typing import Any

import bed_reader
import numpy as np
import pandas as pd

from gpuami.data.columns import Column
from gpuami.data.genotypes import FAILED_CALL, FEMALE, MALE, UNKNOWN_SEX, PackedGenotypes
from gpuami.data.schema import Schema
from gpuami.files.genotypes import UNKNOWN_WORDS, Calls, Genotypes, blank_unknown
from gpuami.files.libraries import reading
from gpuami.files.options import ReadOptions
from gpuami.files.table import Source
from gpuami.files.variants import NO_ID, Variant, name_variants

_SEX_CODES = {"1": MALE, "m": MALE, "male": MALE, "2": FEMALE, "f": FEMALE, "female": FEMALE}


def open_bed(path: Path, options: ReadOptions, schema: Schema | None) -> Source:
    for companion in (path.with_suffix(".fam"), path.with_suffix(".bim")):
        if not companion.is_file():
            raise ValueError(f"a PLINK .bed file needs {companion.name} beside it")

    def counts(people: slice, variants: Any) -> Any:
        with reading("PLINK"):
            found = bed.read(np.s_[people, variants], dtype="int8")
        return np.maximum(found, FAILED_CALL, out=found)  # the library's code is -127

    bim = _read_fields(path.with_suffix(".bim"), {0: object, 1: object, 3: float, 4: object})
    fam = _read_fields(path.with_suffix(".fam"), {0: object, 1: object, 4: object})
    sex = np.array([_SEX_CODES.get(text.lower(), UNKNOWN_SEX) for text in fam[4]], np.int8)
    phenotypes = blank_unknown(Column.of(fam[5]), UNKNOWN_WORDS + options.missing)
    people = fam[1].to_numpy(), fam[0].to_numpy(), sex, phenotypes
    with reading("PLINK"):
        bed = bed_reader.open_bed(path.absolute(), len(fam), len(bim))  # a Path is never taken for a URL
        packed = PackedGenotypes.of(path.absolute(), *bed.shape)
        calls = Calls(counts, len(bim), *people, packed if packed.fills_file() else None)
    chromosomes, positions, alleles = bim[0].to_numpy(), bim[3].to_numpy(np.int64), bim[[4, 5]].to_numpy()
    names, trained = bim[1].tolist(), set(schema.names or () if schema else ())
    if len(distinct := set(names)) < len(names) or NO_ID in distinct or not trained <= distinct:
        names = name_variants(list(map(Variant, chromosomes, positions.tolist(), names, *alleles.T)), schema)
    facts = {"alleles": alleles, "chromosomes": chromosomes, "positions": positions}
    return Genotypes(names, calls.width, calls.read, True, calls=calls, **facts)


def _read_fields(path: Path, types: dict[int, Any]) -> pd.DataFrame:
    """Those fields of a .bim or .fam file, and the sixth as text.

    bed-reader would take three times as long, cut a line at `#`, and refuse a sex that is no number.
    """
    types = types | {5: object}
    settings: dict[str, Any] = {"header": None, "na_filter": False, "quoting": csv.QUOTE_NONE}
    with reading("PLINK", path.name):
        fields = pd.read_csv(path, sep=r"\s+", usecols=list(types), dtype=types, **settings)
    if (short := np.asarray(fields.get(5, "")) == "").any():
        raise ValueError(f"row {short.argmax() + 1:,} of {path.name} has fewer than six fields")
    return fields
