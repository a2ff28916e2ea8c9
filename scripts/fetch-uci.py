#!/usr/bin/env python
"""Writes nine UCI tables as CSV files for `gpuami compare`, from OpenML or from copies in a folder."""

import re
import sys
from pathlib import Path

import click
import pandas as pd
from sklearn.datasets import fetch_openml

from gpuami.cli.command import EXPECTED, describe
from gpuami.cli.outputs import open_output

sys.path.append(str(Path(__file__).parents[1]))  # bench/ is in the repository, but is not installed
from bench.uci import TABLES, read_table


def download(name: str) -> tuple[pd.DataFrame, pd.Series]:
    # scikit-learn's other parser fails on categories that the newest pandas reads as numbers.
    table = fetch_openml(name, version=TABLES[name], as_frame=True, cache=False, parser="liac-arff")
    return table.data, table.target


def load(folder: Path, name: str) -> tuple[pd.DataFrame, pd.Series]:
    data = read_table(folder, name)
    X = pd.DataFrame(data.X, columns=data.names)
    return X.astype(dict.fromkeys(X.columns[data.categorical], "category")), pd.Series(
        data.y, name=data.target
    )


def number_text(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def as_word(category: object) -> str:
    """CSV has no types, so the categories 1 and 2 become c1 and c2, which no reader takes for numbers."""
    text = number_text(category) if isinstance(category, float) else str(category)
    return f"c{text}" if re.match(r"\s*[-+.]*\d", text) else text


def spelled(column: pd.Series) -> pd.Series:
    is_number = pd.api.types.is_numeric_dtype(column)
    return column if is_number else column.astype("category").cat.rename_categories(as_word)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--from",
    "source",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Download nothing: read car.csv, cmc.arff and so on here. See docs/paper.md.",
)
def main(folder: Path, source: Path | None) -> None:
    failed = 0
    for name in TABLES:
        path = folder / f"{name}.csv"
        if path.exists():  # so a rerun gets only what is lacking, and no input is overwritten
            click.echo(f"{path}: already there", err=True)
            continue
        try:
            X, y = download(name) if source is None else load(source, name)
            table = pd.concat([X.apply(spelled), y.rename(y.name or "class")], axis=1)
            folder.mkdir(parents=True, exist_ok=True)
            with open_output(str(path)) as file:
                table.to_csv(file, index=False, float_format=number_text, lineterminator="\n")
            click.echo(f"{path}: {len(X):,} rows, {X.shape[1]:,} columns", err=True)
        except EXPECTED as error:
            click.echo(f"Error: {name}: {describe(error)}", err=True)
            failed += 1
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
