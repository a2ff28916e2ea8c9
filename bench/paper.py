"""Prints the tables behind docs/paper.md as Markdown, and redraws its picture.

FOLDER holds the nine UCI tables, as scripts/fetch-uci.py writes or reads them.
"""

from pathlib import Path
from time import perf_counter

import click

from bench.clock import markdown
from bench.studies import bias_study, weather_scores
from bench.uci import TABLES, read_table
from gpuami.cli.measuring import Problem
from gpuami.cli.measuring.compare import RUNS, cells, compare, learning_curves, listings
from gpuami.exports.charts import save_figure

DOCS = Path(__file__).parents[1] / "docs"
BIAS_RUNS_A_RUN = 20
# How the titles start of the tables that are only printed.
OFF_THE_PAGE = "Accuracy", "Variance", "Leaves", "Training time", "Default's lead"


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--runs", type=click.IntRange(2), default=RUNS, show_default=True)
@click.option("--plot", default=str(DOCS / "paper-curves.png"), help="Where the picture goes.")
@click.option(
    "--page", type=click.Path(exists=True, path_type=Path), help="Replace the tables in this page too."
)
def main(folder: Path, runs: int, plot: str, page: Path | None) -> None:
    start = perf_counter()
    trials = compare({name: Problem.of(read_table(folder, name)) for name in TABLES}, runs=runs)
    click.echo(f"Read the tables and made {len(trials):,} fits in {perf_counter() - start:.0f} s", err=True)
    save_figure(learning_curves(cells(trials)), plot)
    tables = [*listings(trials), bias_study(BIAS_RUNS_A_RUN * runs), weather_scores()]
    click.echo("\n\n".join(map(markdown, tables)))
    if page:
        text = page.read_text(encoding="utf-8")
        for table in tables:
            if table.title.startswith(OFF_THE_PAGE):
                continue
            title, _, rows = markdown(table).partition("\n\n")
            before, found, after = text.partition(f"{title}\n\n")
            if not found:
                raise click.ClickException(f"{page} has no table titled {title}")
            text = before + found + rows + "\n\n" + after.partition("\n\n")[2]
        page.write_text(text.rstrip() + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
