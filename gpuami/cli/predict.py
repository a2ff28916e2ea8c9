"""`gpuami predict`."""

from typing import Any

import click

from gpuami.cli.options import FILE, hardware_options, output_option, read_options
from gpuami.cli.running import JobCommand
from gpuami.jobs.predict import Predict


@click.command("predict", JobCommand)
@click.argument("model", type=FILE)
@click.argument("data", type=FILE)
@output_option()
@click.option("--proba", is_flag=True, help="Add each class's probability, as proba_LABEL.")
@click.option("--explain", is_flag=True, help="Add the tests that each row passed, as reason.")
@read_options
@hardware_options
def command(**job: Any) -> Predict:
    """Apply MODEL to DATA, and write CSV with a column `prediction`, a row for each row.

    Columns are found by name. The column of --id is copied to the output.
    """
    return Predict(**job)
