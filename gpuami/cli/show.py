"""`gpuami show`."""

from inspect import signature
from typing import Any

import click

from gpuami.cli.options import FILE, format_of, output_option, split_list
from gpuami.cli.running import JobCommand
from gpuami.exports import DIALECTS
from gpuami.jobs.show import EXPORTS, Show


@click.command("show", JobCommand)
@click.argument("model", type=FILE)
@click.option("--format", type=click.Choice(list(EXPORTS)), help="[default: by -o's extension, or text]")
@output_option()
@click.option("--max-depth", type=click.IntRange(0), metavar="N", help="text, dot, svg: fold deeper nodes.")
@click.option("--max-nodes", type=click.IntRange(1), metavar="N", help="dot, svg: fold the smaller nodes.")
@click.option("--table", metavar="NAME", help="sql: the table to select from. [default: t]")
@click.option("--dialect", type=click.Choice(DIALECTS), help="sql. [default: runs on SQLite and DuckDB]")
@click.option("--keep", metavar="COL,...", help="sql: columns to select before the prediction.")
def command(model: str, format: str | None, output: str | None, **options: Any) -> Show:
    """Print MODEL as text, if-then rules, Graphviz DOT, an SVG picture or an SQL query."""
    if format is None and format_of(output, ("text", "png", "pdf")) != "text":
        raise click.UsageError("a tree's picture is SVG; give -o a name that ends in .svg")
    format = format or format_of(output, list(EXPORTS))
    settings = {name: value for name, value in options.items() if value is not None}
    if unfit := sorted(settings.keys() - signature(EXPORTS[format]).parameters.keys()):
        raise click.UsageError(f"--format {format} has no --{unfit[0].replace('_', '-')}")
    if "keep" in settings:
        settings["keep"] = split_list(settings["keep"])
    return Show(model=model, format=format, output=output, settings=dict(sorted(settings.items())))
