"""The formats. Each has a function that takes the file, the `ReadOptions` and the model's `Schema`
(None in training), and returns a `DataFile`. It is imported only when a file needs it.
"""

import re
from pathlib import Path
from typing import NamedTuple


class Format(NamedTuple):
    opener: str  # that function, as module:name
    suffixes: tuple[str, ...] = ()
    magic: bytes | tuple[bytes, ...] = ()  # the first bytes of such a file
    is_text: bool = False  # if so, the file comes as `Lines`; otherwise as a path
    unpacks: bool = False  # whether it reads a compressed file from its path
    library: str | None = None  # the optional package that reads it


FORMATS = {
    "csv": Format("delimited:open_delimited", is_text=True),
    "arff": Format("arff:open_arff", (".arff",), is_text=True),
    "svmlight": Format("matrices:open_svmlight", (".svm", ".svmlight", ".libsvm"), is_text=True),
    "gct": Format("expression:open_gct", is_text=True),
    "geo": Format("expression:open_series_matrix", is_text=True),
    "parquet": Format("arrow:open_parquet", (".parquet", ".pq"), b"PAR1\x15", library="pyarrow"),
    "arrow": Format(
        "arrow:open_arrow", (".arrow", ".arrows", ".feather", ".ipc"), b"ARROW1\0", library="pyarrow"
    ),
    "npy": Format("matrices:open_npy", (".npy",), b"\x93NUMPY"),
    "npz": Format("matrices:open_npz", (".npz",)),
    "xlsx": Format(
        "workbook:open_workbook", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), library="python_calamine"
    ),
    "bed": Format("genotypes:open_bed", (".bed",), b"\x6c\x1b\x01"),
    "vcf": Format(
        "vcf:open_vcf", (".vcf", ".bcf"), (b"##fileformat=VCF", b"BCF\x02"), unpacks=True, library="cyvcf2"
    ),
    "h5ad": Format("single_cells:open_h5ad", (".h5ad",), b"\x89HDF\r\n", library="anndata"),
    "mtx": Format("single_cells:open_matrix_market", (".mtx",), b"%%MatrixMarket", unpacks=True),
}
_SIDE_FILE = re.compile(
    r"(?P<before>.*)(?:(?P<barcodes>(?<!cell_)(cell_)?barcodes|cells|cell_?names|colnames|mtx_cols|mat_rows)"
    r"|features|genes|gene_?names|rownames|mtx_rows|mat_cols)"
    r"(?P<after>[^.]*)(\.tsv|\.txt|\.csv|(?<=cols|rows))(\.gz)?"
)


def side_files(path: Path) -> dict[str, Path]:
    """The files of "barcodes" and "features" beside a .mtx file.

    Each has that word, or a usual one like it, amid parts of the matrix's name: `GSM1_genes.txt` goes with
    `GSM1_counts.mtx`. The one that shares the most wins, and then the first in the alphabet.
    """
    stem, is_matrix, _ = path.name.lower().partition(".mtx")
    found = []
    for side in sorted(path.parent.glob("*")) if is_matrix else ():
        if parts := _SIDE_FILE.fullmatch(side.name.lower()):
            before, after = parts["before"].rstrip("._-"), parts["after"]
            shared = rf"{re.escape(before)}([._-].*|matrix.*)?" if before else ".*"
            if re.fullmatch(shared, stem) and stem.endswith(after) and side.is_file():
                found.append((-len(before + after), side, "barcodes" if parts["barcodes"] else "features"))
    return {role: side for _, side, role in sorted(found, reverse=True)}
