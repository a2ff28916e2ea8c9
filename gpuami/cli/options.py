"""Options that several commands share."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import click

from gpuami.cli.command import FILE, bundle, option
from gpuami.devices import Hardware
from gpuami.devices.memory import parse_size
from gpuami.devices.threads import thread_count
from gpuami.estimators.hyperparameters import MEANINGS
from gpuami.exports import FIGURE_FORMATS
from gpuami.files.options import CHOICES, ReadOptions

_NOT_TEXT = re.compile(r"xlsx?|ods|parquet|pq|arrow|feather|np[yz]|zip|bz2|xz|zst|png|pdf|onnx")


class SwitchOrAuto(click.types.BoolParamType):
    """A switch whose default is "auto", which a file of jobs can spell out."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if value == "auto" else super().convert(value, param, ctx)


def choice_option(name: str, help: str, choices: Collection[Any], **settings: Any) -> Any:
    return option(name, help, type=click.Choice(list(choices)), **settings)


def count_option(name: str, help: str, least: int = 1, metavar: str = "N", **settings: Any) -> Any:
    return option(name, help, type=click.IntRange(least), metavar=metavar, **settings)


def seed_option(help: str) -> Any:
    """`--seed`, which is None unless it is given."""
    return option("--seed", f"{help} [default: 0]", type=click.IntRange(0, 2**32 - 1), metavar="N")


def output_option(help: str = "Write to this file, not to standard output.") -> Any:
    return option("-o --output", help, type=FILE, metavar="FILE")


def plot_option(help: str, name: str = "--plot") -> Any:
    """An option for a picture's name, whose extension is checked before any work is done."""

    def check(ctx: click.Context, param: click.Parameter, path: str | None) -> str | None:
        if path is not None and Path(path).suffix[1:].lower() not in FIGURE_FORMATS:
            raise click.BadParameter(f"a picture's name must end in one of .{', .'.join(FIGURE_FORMATS)}")
        return path

    return option(name, f"{help} PNG, SVG or PDF.", type=FILE, metavar="FILE", callback=check)


def format_option(formats: Collection[str]) -> Any:
    return choice_option("--format", f"[default: by -o's extension, or {next(iter(formats))}]", formats)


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


def _hardware(device: str, n_jobs: int | None, memory_limit: str | None) -> Hardware:
    if not re.fullmatch(r"auto|numpy|cpu|cuda(:\d+)?", device):
        raise ValueError(f"--device must be auto, cuda, cuda:N, cpu or numpy, not {device!r}")
    thread_count(n_jobs)
    return Hardware(device, n_jobs, None if memory_limit is None else parse_size(memory_limit))


def _choice(field: str, help: str) -> click.Option:
    return choice_option("--" + field.replace("_", "-"), help, CHOICES[field])


READING = bundle(
    ReadOptions,
    option("--target", "The label column, by name or 1-based position. [default: the last]", metavar="COL"),
    option("--labels", "Take the labels from a second file.", type=FILE, metavar="FILE"),
    option("--labels-in-order", "Pair the rows of both files in order, not by id.", is_flag=True),
    option("--id", "A column that names the rows, and is no feature.", metavar="COL"),
    option("--groups", "A column that groups the rows, and is no feature.", metavar="COL"),
    columns_option("--ignore", "Columns to leave out."),
    columns_option("--categorical", "Columns that are unordered, or all."),
    _choice("input_format", "[default: by the first bytes or the extension]"),
    option("--encoding", "The encoding of a text file.", default="utf-8", metavar="NAME"),
    option("--delimiter", "One character, tab, or space for runs of spaces.", metavar="CHAR"),
    _choice("decimal", "The decimal mark."),
    option("--header/--no-header", "Whether the first row names the columns.", default=None),
    option("--skip-rows", "The lines above the table.", type=int, metavar="N"),
    option("--sheet", "A workbook's sheet, by name or 1-based position.", metavar="NAME"),
    option("--layer", "An AnnData file's layer, or raw. [default: X]", metavar="NAME"),
    option("--transpose", "Each row is a feature, such as a gene, and each column a sample.", is_flag=True),
    _choice("date_order", "How to read a date such as 01/02/03."),
    option("--first-year", "Two-digit years lie in the 100 years from it.", type=int, metavar="YEAR"),
    option("--missing", "One more spelling of a missing value. Repeatable.", metavar="WORD", multiple=True),
    option(
        "--not-missing", "A word such as NULL that is a value. Repeatable.", metavar="WORD", multiple=True
    ),
    _choice("similar", "For categories or labels that differ only in case or spaces."),
    option("--number-repeats", "Rename repeated column names a, a.2, a.3.", is_flag=True),
    option("--many-classes", "Accept a target that looks continuous, or like an identifier.", is_flag=True),
    _choice("index_base", "The index of an svmlight file's first column."),
)
HARDWARE = bundle(
    _hardware,
    option("--device", MEANINGS["device"], default="auto", metavar="NAME"),
    option("--n-jobs", MEANINGS["n_jobs"], type=click.IntRange(max=1 << 16), metavar="N"),
    option("--memory-limit", MEANINGS["memory_limit"], metavar="SIZE"),
)
AS_JSON = option("--json", "Write one JSON object.", is_flag=True)
SCHEDULER = option("--scheduler", "Spread the work over this Dask scheduler's workers.", metavar="ADDRESS")
