"""Finding out what a name refers to, and opening it."""

import errno
import importlib.util
import io
import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuami.data.phrases import quote
from gpuami.data.schema import Schema
from gpuami.devices.memory import NotEnoughMemoryError
from gpuami.files.formats import FORMATS
from gpuami.files.formats.expression import transposed
from gpuami.files.formats.foreign import SIGNATURE_BYTES, refuse_foreign
from gpuami.files.guards import parsing
from gpuami.files.options import ReadOptions
from gpuami.files.table import DataFile, numbered
from gpuami.files.text.lines import Lines, decompress, refuse_cut_bgzip
from gpuami.files.text.numerals import is_number

SAMPLES = ("iris", "wine", "breast-cancer", "digits")
_SAMPLE_FOLDER = Path(__file__).with_name("samples")
_CONTAINERS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")  # zip, Excel 97 and gzip
_SVMLIGHT_ROW = re.compile(r"[+-]?[\d.][\d.e+-]*(?:\s+qid:\d+)?((?:\s+\d+:[\w.+-]+)*+)", re.IGNORECASE)


def display_name(name: str | os.PathLike[str]) -> str:
    return "standard input" if name == "-" else os.fspath(name)


@contextmanager
def open_file(
    name: str | os.PathLike[str], options: ReadOptions, schema: Schema | None = None
) -> Iterator[DataFile]:
    """Open a file, a folder, "-" or a sample.

    A ValueError raised while it is open gets the name in front.
    A model's `schema` helps to tell a header from data.
    """
    try:
        with ExitStack() as stack:
            yield _with_distinct_names(_open(name, options, schema, stack), options)
    except ValueError as error:
        raise ValueError(f"{display_name(name)}: {error}") from error
    except MemoryError as error:
        raise NotEnoughMemoryError(f"{display_name(name)}: there is not enough memory to read it") from error


def _open(
    name: str | os.PathLike[str], options: ReadOptions, schema: Schema | None, stack: ExitStack
) -> DataFile:
    path = Path(name)
    if name in SAMPLES and not path.is_file():
        # Importing scikit-learn for its copies would take longer than all the rest of a command.
        return _open(_SAMPLE_FOLDER / f"{name}.csv.gz", ReadOptions(header=True), schema, stack)
    if name != "-" and not path.exists():
        hint = "" if path.suffix else f" or sample ({', '.join(SAMPLES)})"
        raise FileNotFoundError(errno.ENOENT, f"No such file{hint}", os.fspath(name))
    file: Path | Lines
    if name == "-" or not path.is_dir():
        kind, file = _open_stream(None if name == "-" else path, options, stack)
    elif len(matrices := [*path.glob("*.mtx"), *path.glob("*.mtx.gz")]) == 1:  # as Cell Ranger leaves it
        kind, file = "mtx", matrices[0]
    else:
        kind, file = "parquet", path
    if options.layer is not None and kind != "h5ad":
        raise ValueError(f"--layer is for AnnData, not for the {kind} format")
    if (library := FORMATS[kind].library) and not importlib.util.find_spec(library):
        raise ValueError(f"the {kind} format needs a library: pip install {library.replace('_', '-')}")
    opener = pkgutil.resolve_name(f"gpuami.files.formats.{FORMATS[kind].opener}")
    # A model's columns are not those of a file that is still to be turned.
    is_turned = options.transpose and kind not in ("vcf", "bed", "h5ad")
    source = opener(file, options, None if is_turned else schema)
    source = transposed(source) if options.transpose and not source.rows_are_samples else source
    if kind in ("csv", "gct", "geo", "xlsx"):
        return replace(source, missing=options.missing)
    if options.missing and not source.variants:
        if options.labels is None and (schema is None or any(map(is_number, options.missing))):
            raise ValueError(f"--missing applies to text, workbooks and --labels, not to the {kind} format")
        note = f"--missing does not apply to this file's {'numbers' if schema else 'columns'}"
        source = replace(source, notes=[*source.notes, note])
    return source


def _open_stream(path: Path | None, options: ReadOptions, stack: ExitStack) -> tuple[str, Path | Lines]:
    """The format of a file, or of standard input, and what that format's reader takes."""
    stream: Any = sys.stdin.buffer
    if path:
        stream = stack.enter_context(io.FileIO(path))
        stream.name = ""  # so xopen goes by the first bytes: browsers unpack a .gz file and keep its name
    file, name = io.BufferedReader(stream), path or Path()
    stack.callback(file.detach)
    if not (start := file.peek(SIGNATURE_BYTES)):
        raise ValueError("the file is empty")
    if path and file.seekable():
        refuse_cut_bgzip(file)
    kind = options.input_format or _format_by_start(name, start)
    if kind is None or FORMATS[kind].is_text:
        raw = decompress(file, stack)
        with parsing("compressed"):
            start = raw.peek(SIGNATURE_BYTES)
        kind = kind or next((k for k, f in FORMATS.items() if f.unpacks and start.startswith(f.magic)), None)
        if kind is None:
            refuse_foreign(start, name)
    if kind and not FORMATS[kind].is_text:
        if path is None or not file.seekable():
            raise ValueError(f"the {kind} format cannot be read from a pipe; give the file's path")
        return kind, path
    text = io.TextIOWrapper(raw, options.encoding)
    stack.callback(text.detach)
    lines = Lines(text, options.skip_rows or 0, file if raw is not file and file.seekable() else None)
    return kind or _format_by_lines(lines.head, options), lines


def _format_by_start(path: Path, start: bytes) -> str | None:
    """None for text whose lines must tell, and for what we cannot read."""
    for kind, format in FORMATS.items():
        if start.startswith(format.magic):
            return kind
    named = next((kind for kind, format in FORMATS.items() if path.suffix.lower() in format.suffixes), None)
    if named == "bed" and not start.startswith(b"\x6c\x1b"):
        return None  # UCSC's intervals have the same suffix
    if named and not start.startswith(_CONTAINERS):
        refuse_foreign(start, Path())  # such as a web page that was saved as .xls
    return named


def _format_by_lines(head: list[str], options: ReadOptions) -> str:
    first = next((line for line in map(str.strip, head) if line and not line.startswith("%")), "@relation")
    if first.lower().startswith("@relation") and not options.delimiter:
        return "arff"
    if re.fullmatch(r'"?#1\.[23]"?[,;]*', first):
        return "gct"
    if first.lstrip('"').lower().startswith("!series_"):
        return "geo"
    rows = [row for line in head[:100] if (row := line.partition("#")[0].strip())]
    matches = [_SVMLIGHT_ROW.fullmatch(row) for row in rows[:-1] or rows]  # the last may be cut off
    is_sparse = all(matches) and any(match and match[1] for match in matches)
    return "svmlight" if is_sparse and not options.delimiter else "csv"


def _with_distinct_names(file: DataFile, options: ReadOptions) -> DataFile:
    if file.names is None or len(set(file.names)) == file.width:
        return file
    for j, (name, new) in enumerate(zip(file.names, names := numbered(file.names, ".", 2), strict=True)):
        if name != new and not options.number_repeats:
            raise ValueError(
                f"columns {file.names.index(name) + 1} and {j + 1} are both named {quote(name)}; "
                "rename one, or give --number-repeats"
            )
    return replace(file, names=names)
