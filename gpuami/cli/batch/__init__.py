"""`gpuami batch`."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from gpuami.cli.batch.plan import plan
from gpuami.cli.batch.runner import Journal, run_batch
from gpuami.cli.command import Command, argument, flag
from gpuami.cli.evaluate import TITLES
from gpuami.cli.options import SCHEDULER
from gpuami.cli.outputs import check_outputs, note, progress, write_text
from gpuami.cli.tables import Listing
from gpuami.cluster import connect


class BatchCommand(Command):
    """Run the jobs of a TOML file in one process. A second run does only what is left to do.

    Each job gives a JSON line on standard output. A summary goes to standard error.

    \b
    [[job]]
    command = "train"
    data = "data/*.csv"
    grid = { max_depth = [3, 6] }
    output = "models/{data}-{max_depth}.gpuami"
    """

    jobs: str = argument("jobs", metavar="JOBS.toml")
    dry_run: bool = flag("--dry-run", "Check the file and list its jobs, but run none.")
    force: bool = flag("--force", "Also run the jobs that have already finished.")
    scheduler: str | None = SCHEDULER

    def check(self) -> None:
        self.journal = Path(f"{self.jobs}.done")
        self.items = plan(Path(self.jobs), self.journal)

    def main(self) -> None:
        check_outputs(["-"], [*{self.jobs, *(path for item in self.items for path in item.job.inputs)}])
        if self.dry_run:
            _report((item.record("planned") for item in self.items), len(self.items))
        else:
            with connect(self.scheduler) as workers:
                _report(run_batch(self.items, Journal(self.journal), self.force, workers), len(self.items))


def _report(outcomes: Iterator[dict[str, Any]], n_jobs: int) -> None:
    records = []
    # On one terminal with the bar, the lines themselves show the progress.
    with progress(f"Job 1 of {n_jobs:,}", hidden=sys.stdout.isatty()) as update:
        for record in outcomes:
            write_text(json.dumps(record))
            records.append(record)
            update(f"Job {min(len(records) + 1, n_jobs):,} of {n_jobs:,}", len(records) / n_jobs)
    header = ["job", "status", "command", "input", "grid", "seconds", "result"]
    counts = Counter(record["status"] for record in records)
    note(Listing.of_rows(header, map(_summary, records), decimals=2).render())
    if scored := [record for record in records if "accuracy" in (record.get("result") or {})]:
        rows = [[record["job"], *_subject(record), *map(record["result"].get, TITLES)] for record in scored]
        note(Listing.of_rows(["job", "input", "grid", *TITLES], rows).render())
    note(", ".join(f"{count:,} {status}" for status, count in sorted(counts.items())) or "No job to run")
    if counts["failed"]:
        raise click.exceptions.Exit(1)


def _subject(record: dict[str, Any]) -> list[str]:
    files = " ".join(record[key] for key in ("model", "data") if key in record)
    return [files, " ".join(f"{key}={value}" for key, value in record["grid"].items())]


def _summary(record: dict[str, Any]) -> list[Any]:
    facts = record.get("result") or {}
    scores = ("accuracy", "roc_auc", "out_of_bag_accuracy")
    outcome = [f"{key} {facts[key]:.4f}" for key in scores if facts.get(key) is not None]
    outcome += [f"{key} {facts[key]:,}" for key in ("rows", "leaves") if key in facts]
    outcome += [f"stopped {facts['stopped_rows']:,}"] if facts.get("stopped_rows") else []
    outcome += ["drift"] if facts.get("drift") else []
    outcome += [f"best {name}" for name in facts.get("best", [])[:1]]
    result = record.get("error") or ", ".join(outcome)
    return [*map(record.get, ("job", "status", "command")), *_subject(record), record.get("seconds"), result]
