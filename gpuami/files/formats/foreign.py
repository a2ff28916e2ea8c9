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


_JSON = rb'\{\s*("[^"\n]*"\s*:|\})|\[\s*(\{\s*"|\[\s*[-\d"\[]|\r?\n)|\[[-\d"][^\]\n]*,[^\]\n]*\]\s*(\n|\Z)'
_VCF = rb"\s*(##.*\n)*(##fileformat=VCF|#CHROM\tPOS\tID\tREF\tALT\tQUAL)"
# Any other binary file is refused as being no text.
_FORMATS = (
    Foreign("VCF that does not start with ##fileformat", _VCF, "", "put that first, with no byte-order mark"),
    Foreign("damaged Matrix Market", rb"(?i)%%?MatrixMarket", advice="start it with %%MatrixMarket"),
    Foreign("PLINK 2's .pgen, or BGEN", rb"\x6c\x1b[\x02-\x04\x10\x11\x20\x21]", ".pgen .bgen", _TO_BED),
    Foreign("PLINK's .ped text", None, ".ped .tped", "convert it with plink --make-bed"),
    Foreign("SAM, BAM or CRAM", rb"@HD\tVN:|@SQ\tSN:|BAM\x01|CRAM[\x01-\x04]", ".sam .bam .cram"),
    Foreign("FASTA or FASTQ", rb"[>@].*\n[ACGTUNacgtun]{20,}\r?\n", ".fasta .fa .fastq .fq"),
    Foreign("GFF or GTF", rb"##gff-version", ".gff .gff3 .gtf"),
    Foreign("UCSC's BED of genomic intervals (not PLINK's .bed)", None, ".bed"),
    Foreign("MATLAB", rb"MATLAB \d\.\d MAT-file"),
    Foreign("JSON or JSON Lines", rb"\s*(?:%b)" % _JSON, ".json .jsonl .ndjson .geojson"),
    Foreign("SQLite or another database", rb"SQLite format 3\0", ".duckdb .mdb .accdb .dbf .sql"),
    Foreign("pickle", rb"\x80([\x04\x05]\x95|[\x02\x03][c\]}(])", ".pkl .pickle .joblib .pt"),
    Foreign("Stata", rb"<stata_dta>|[\x6e-\x73][\x01\x02]\x01\0", ".dta"),
    Foreign("data of SAS, SPSS or R", None, ".sas7bdat .xpt .sav .zsav .por .rds .rdata .rda"),
    Foreign("ORC, Avro or NetCDF", None, ".orc .avro .nc"),
    Foreign("a document", rb"%PDF-\d|\{\\rtf", ".pdf .doc .docx .odt .numbers"),
    Foreign("HTML", rb"(?i)\s*<(!doctype html|!--|(html|head|body|table|meta)[\s>])", ".html .htm"),
    Foreign("XML or YAML", rb"\s*<\?xml\s", ".xml .xrff .yaml .yml"),
    Foreign("a Git LFS pointer", rb"version https://git-lfs", advice="fetch the data with git lfs pull"),
    Foreign("a tar archive", rb"(?s).{257}ustar(\0|  \0)", ".tar .tgz", _UNPACK),
    Foreign("LZ4, 7-Zip, RAR or .Z", rb"\x04\x22\x4d\x18|7z\xbc\xaf|Rar!\x1a|\x1f\x9d", advice=_UNPACK),
    # These are read, but not from inside a compressed file.
    Foreign("compressed Parquet, Arrow or NumPy data", rb"PAR1\x15|ARROW1\0|\x93NUMPY", advice=_UNPACK),
    Foreign("a compressed HDF5 or PLINK .bed file", rb"\x89HDF|\x6c\x1b\x01", advice=_UNPACK),
    Foreign("a compressed archive or workbook", rb"PK\x03\x04|\x1f\x8b|\xd0\xcf\x11\xe0", advice=_UNPACK),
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
