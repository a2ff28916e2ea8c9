"""Options that several commands share."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import click

from gpuami.cli.command import INPUT, bundle, choice, flag, option, output_file
from gpuami.data.phrases import listed
from gpuami.devices import Hardware
from gpuami.devices.memory import parse_size
from gpuami.devices.threads import thread_count
from gpuami.estimators.hyperparameters import MEANINGS
from gpuami.exports.charts import FIGURE_FORMATS
from gpuami.files.options import CHOICES, ReadOptions

_NOT_TEXT = re.compile(r"xlsx?|ods|parquet|pq|arrow|feather|np[yz]|zip|bz2|xz|zst|png|pdf|onnx")


def plot_option(help: str, name: str = "--plot") -> Any:
    """An option for a picture's name, whose extension is checked before any work is done."""

    def check(ctx: click.Context, param: click.Parameter, path: str | None) -> str | None:
        if path is not None and Path(path).suffix[1:].lower() not in FIGURE_FORMATS:
            raise click.BadParameter(f"a picture's name must end in one of .{', .'.join(FIGURE_FORMATS)}")
        return path

    return output_file(name, f"{help} PNG, SVG or PDF.", callback=check)


def format_option(formats: Collection[str]) -> Any:
    return choice("--format", f"[default: by -o's extension, or {next(iter(formats))}]", formats)


def format_of(path: str | None, formats: Collection[str], name: str = "-o") -> str:
    """The format that an output's extension names, or else the first."""
    extension = Path((path or "").lower().removesuffix(".gz")).suffix[1:]
    if extension not in formats and _NOT_TEXT.fullmatch(extension):
        raise ValueError(f"{name} cannot be a .{extension} file here; the formats are {', '.join(formats)}")
    return extension if extension in formats else next(iter(formats))


def split_list(text: str) -> list[str]:
    """The items between commas. A backslash keeps a comma that belongs to an item."""
    return [item.replace("\\,", ",") for item in re.split(r"(?<!\\),", text) if item]


def columns_option(name: str, help: str, may_be_empty: bool = True) -> Any:
    """An option that can be repeated, and whose value is the tuple of all the columns that it names."""

    def split(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
        if not (may_be_empty or all(map(split_list, texts))):
            raise click.BadParameter("the name is empty")
        return tuple(dict.fromkeys(column for text in texts for column in split_list(text)))

    return option(name, help, metavar="COL,...", multiple=True, callback=split)


def find_columns(name: str, given: Collection[str], names: list[str]) -> list[int]:
    """Where an option's columns are among a model's. Those of a file with no header may go by number."""
    from gpuami.files.roles import look_up

    found = {text: look_up(text, names) or look_up(f"column {text}", names) for text in given}
    for text in (text for text in given if len(found[text]) != 1):
        raise ValueError(f"{name} {text!r} must name one of the model's columns: {listed(names)}")
    return [position for [position] in found.values()]


def _hardware(device: str, n_jobs: int | None, memory_limit: str | None) -> Hardware:
    if not re.fullmatch(r"auto|numpy|cpu|cuda(:\d+)?", device):
        raise ValueError(f"--device must be auto, cuda, cuda:N, cpu or numpy, not {device!r}")
    thread_count(n_jobs)
    return Hardware(device, n_jobs, None if memory_limit is None else parse_size(memory_limit))


READING = bundle(
    ReadOptions,
    option("--target", "The label column, by name or 1-based position. [default: the last]", "COL"),
    option("--labels", "Take the labels from a second file.", "FILE", INPUT),
    flag("--labels-in-order", "Pair the rows of both files in order, not by id."),
    option("--id", "A column that names the rows, and is no feature.", "COL"),
    option("--groups", "A column that groups the rows, and is no feature.", "COL"),
    option("--time", "A column that says when each row was seen, and is no feature.", "COL"),
    columns_option("--ignore", "Columns to leave out."),
    columns_option("--categorical", "Columns that are unordered, or all."),
    choice("--input-format", "[default: by the first bytes or the extension]", CHOICES["input_format"]),
    option("--encoding", "The encoding of a text file.", "NAME", default="utf-8"),
    option("--delimiter", "One character, tab, or space for runs of spaces.", "CHAR"),
    choice("--decimal", "The decimal mark.", CHOICES["decimal"]),
    option("--header/--no-header", "Whether the first row names the columns.", default=None),
    option("--skip-rows", "The lines above the table.", "N", int),
    option("--sheet", "A workbook's sheet, by name or 1-based position.", "NAME"),
    option("--layer", "An AnnData file's layer, or raw. [default: X]", "NAME"),
    flag("--transpose", "Each row is a feature, such as a gene, and each column a sample."),
    choice("--date-order", "How to read a date such as 01/02/03.", CHOICES["date_order"]),
    option("--first-year", "Two-digit years lie in the 100 years from it.", "YEAR", int),
    option("--missing", "One more spelling of a missing value. Repeatable.", "WORD", multiple=True),
    option("--not-missing", "A word such as NULL that is a value. Repeatable.", "WORD", multiple=True),
    choice("--similar", "For categories or labels that differ only in case or spaces.", CHOICES["similar"]),
    flag("--number-repeats", "Rename repeated column names a, a.2, a.3."),
    flag("--many-classes", "Accept a target that looks continuous, or like an identifier."),
    choice("--index-base", "The index of an svmlight file's first column.", CHOICES["index_base"]),
)
HARDWARE = bundle(
    _hardware,
    option("--device", MEANINGS["device"], "NAME", default="auto"),
    option("--n-jobs", MEANINGS["n_jobs"], type=click.IntRange(max=1 << 16), metavar="N"),
    option("--memory-limit", MEANINGS["memory_limit"], metavar="SIZE"),
)
AS_JSON = flag("--json", "Write one JSON object.")
SCHEDULER = option("--scheduler", "Spread the work over this Dask scheduler's workers.", "ADDRESS")
