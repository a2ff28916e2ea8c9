"""`gpuami train`."""

from typing import Any

import click

from gpuami.cli.learning import learner_options
from gpuami.cli.options import (
    FILE,
    hardware_options,
    output_option,
    read_options,
    scheduler_option,
    seed_option,
)
from gpuami.cli.running import JobCommand
from gpuami.jobs.train import Learner, Train


@click.command("train", JobCommand)
@click.argument("data", type=FILE)
@output_option("Save the model to this file.")
@learner_options
@seed_option("Of a forest's draws.")
@read_options
@hardware_options
@scheduler_option()
def command(learner: Learner | None, seed: int | None, **job: Any) -> Train:
    """Grow a tree or a forest on DATA, and print it."""
    learner = learner or Learner()
    if seed is not None and learner.algorithm != "forest":
        raise click.UsageError(f"--algorithm {learner.algorithm} has no --seed; it is for forest")
    if job["output"] == "-":
        raise click.UsageError("a model cannot go to standard output; give -o a file's name")
    return Train(learner=learner, seed=seed or 0, **job)
