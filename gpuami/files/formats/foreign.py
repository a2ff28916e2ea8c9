"""Formats that we cannot read. They are named, because many would pass for delimited text."""

import re
from pathlib import PurePath
from typing import NamedTuple

SIGNATURE_BYTES = 512
_TO_BED = "convert it with plink2 --make-bed"
_UNPACK = "unpack it"
_WRAPPERS = (".gz", ".bgz", ".bz2", ".xz", ".zst", ".zip")


class Foreign(NamedTuple):
    name: str
    start: bytes | None  # a pattern for its first bytes
    suffixes: str = ""  # for files whose first bytes do not tell
    advice: str = "export the table as CSV or Parquet"


_JSON = (
    rb'\s*(\{\s*("[^"\n]*"\s*:|\})|\[\s*(\{\s*"|\[\s*[-\d"\[]|\r?\n)|\[[-\d"][^\]\n]*,[^\]\n]*\]\s*(\n|\Z))'
)
_FORMATS = (
    Foreign(
        "VCF that does not start with ##fileformat",
        rb"\s*(##.*\n)*(##fileformat=VCF|#CHROM\tPOS\tID\tREF\tALT\tQUAL)",
        advice="put that line first, with no byte-order mark",
    ),
    Foreign("PLINK 2's .pgen", rb"\x6c\x1b[\x02-\x04\x10\x11\x20\x21]", ".pgen", _TO_BED),
    Foreign("PLINK's .ped text", None, ".ped .tped", "convert it with plink --make-bed"),
    Foreign("BGEN", rb"(?s).{16}bgen(?<=\0bgen)", ".bgen", _TO_BED),
    Foreign("SAM, BAM or CRAM", rb"@HD\tVN:|@SQ\tSN:|BAM\x01|CRAM[\x01-\x04]", ".sam .bam .cram"),
    Foreign("FASTA or FASTQ", rb"[>@].*\n[ACGTUNacgtun]{20,}\r?\n", ".fasta .fa .fastq .fq"),
    Foreign("GFF or GTF", rb"##gff-version", ".gff .gff3 .gtf"),
    Foreign("NetCDF", rb"CDF[\x01\x02\x05]", ".nc"),
    Foreign("MATLAB", rb"MATLAB \d\.\d MAT-file"),
    Foreign(
        "Matrix Market with a damaged first line",
        rb"(?i)%%?MatrixMarket",
        advice="start it with %%MatrixMarket",
    ),
    Foreign("JSON or JSON Lines", _JSON, ".json .jsonl .ndjson .geojson"),
    Foreign("SQLite", rb"SQLite format 3\0"),
    Foreign("DuckDB", rb"(?s).{8}DUCK.\0"),
    Foreign("Access", rb"\0\x01\0\0Standard (Jet|ACE) DB"),
    Foreign("dBase", None, ".dbf"),
    Foreign("SQL", None, ".sql"),
    Foreign("pickle", rb"\x80([\x04\x05]\x95|[\x02\x03][c\]}(])", ".pkl .pickle .joblib .pt"),
    Foreign("SAS", rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB", ".sas7bdat .xpt"),
    Foreign("SPSS", rb"\$FL[23]@\(#\)", ".sav .zsav .por"),
    Foreign("Stata", rb"<stata_dta>|[\x6e-\x73][\x01\x02]\x01\0", ".dta"),
    Foreign("R data (RDS or RData)", rb"RD[XA][23]\n|X\n\0\0\0[\x02\x03]", ".rds .rdata .rda"),
    Foreign("ORC", rb"ORC[\0-\x08\x0b\x0c\x0e-\x1f]", ".orc"),
    Foreign("Avro", rb"Obj\x01", ".avro"),
    Foreign("Feather version 1", rb"FEA1\0"),
    Foreign("PDF", rb"%PDF-\d", ".pdf"),
    Foreign("a word processor's document", rb"\{\\rtf", ".doc .docx .odt"),
    Foreign("Apple Numbers", None, ".numbers"),
    Foreign("HTML", rb"(?i)\s*<(!doctype html|!--|(html|head|body|table|meta)[\s>])", ".html .htm"),
    Foreign("XML", rb"\s*<\?xml\s", ".xml .xrff"),
    Foreign("YAML", None, ".yaml .yml"),
    Foreign("an image", rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*"),
    Foreign("a Git LFS pointer", rb"version https://git-lfs", advice="fetch the data with git lfs pull"),
    Foreign("a tar archive", rb"(?s).{257}ustar(\0|  \0)", ".tar .tgz", _UNPACK),
    Foreign("LZ4", rb"\x04\x22\x4d\x18", advice=_UNPACK),
    Foreign("Unix compress (.Z)", rb"\x1f\x9d", advice=_UNPACK),
    Foreign("7-Zip", rb"7z\xbc\xaf", advice=_UNPACK),
    Foreign("RAR", rb"Rar!\x1a", advice=_UNPACK),
    # These are read, but not from inside a compressed file.
    Foreign(
        "compressed Parquet, Arrow, NumPy or HDF5 data",
        rb"PAR1\x15|ARROW1\0|\x93NUMPY|\x89HDF",
        advice=_UNPACK,
    ),
    Foreign("a compressed PLINK .bed file", rb"\x6c\x1b\x01", advice=_UNPACK),
    Foreign("a compressed archive or workbook", rb"PK\x03\x04|\x1f\x8b|\xd0\xcf\x11\xe0", advice=_UNPACK),
    Foreign("UCSC's BED of genomic intervals (not PLINK's .bed)", None, ".bed"),
)


def refuse_foreign(start: bytes, path: PurePath) -> None:
    """`start` is the first bytes of the file, after any decompression."""
    start = start[:SIGNATURE_BYTES].removeprefix(b"\xef\xbb\xbf")
    suffix = PurePath(path.stem if path.suffix.lower() in _WRAPPERS else path).suffix.lower()
    for each in (each for each in _FORMATS if each.start and re.match(each.start, start)):
        raise ValueError(f"this is {each.name}, which gpuami cannot read; {each.advice}")
    for each in (each for each in _FORMATS if suffix in each.suffixes.split()):
        raise ValueError(
            f"by its name this is {each.name}, which gpuami cannot read; {each.advice}, "
            "or give --input-format csv if it is delimited text"
        )
