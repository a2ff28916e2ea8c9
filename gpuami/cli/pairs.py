"""`gpuami pairs`."""

from typing import Any

import click

from gpuami.cli.learning import MAX_BINS, NORMALISER, scoring
from gpuami.cli.options import FILE, bundle, hardware_options, plot_option, read_options, table_options
from gpuami.cli.running import JobCommand
from gpuami.jobs.pairs import Pairs


@click.command("pairs", JobCommand)
@click.argument("data", type=FILE)
@click.argument("other", type=FILE, required=False)
@table_options
@click.option("--matrix", is_flag=True, help="Write the whole matrix, not a list of pairs.")
@plot_option("Draw the matrix as a heat map.")
@bundle("scoring", scoring, NORMALISER, MAX_BINS)
@read_options
@hardware_options
def command(listing: dict[str, Any], **job: Any) -> Pairs:
    """The AMI of every pair of columns of DATA, or of each of them with each column of OTHER.

    The last column takes part like the rest. For clusterings, give --categorical all.
    """
    if job["matrix"] and listing["top"] is not None:
        raise click.UsageError("give --matrix or --top, not both")
    return Pairs(**listing, **job)
