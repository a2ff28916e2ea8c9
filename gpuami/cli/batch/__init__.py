"""`gpuami batch`. One job's failure stops only those that need its output, and a rerun resumes."""

import gc
import hashlib
import json
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from gpuami import __version__
from gpuami.cli.batch.plan import Item, plan
from gpuami.cli.command import Command, argument, describe, flag
from gpuami.cli.evaluate import TITLES
from gpuami.cli.job import DataJob, Job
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


def run_item(item: Item, on_worker: bool = False) -> dict[str, Any]:
    """Runs the job, and gives its record as JSON values, whether it succeeds or not."""
    if on_worker and isinstance(job := item.job, DataJob):
        from gpuami.cluster.workers import own_share

        # A job that waited for tasks of its own would hold the very thread that they need.
        job.hardware, job.scheduler = own_share(job.hardware), None
    start, notes = time.perf_counter(), list[str]()
    outcome: dict[str, Any]
    with warnings.catch_warnings(record=True) as caught:
        try:
            for path in item.job.outputs:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
            facts = item.job.run(lambda text: notes.extend(text.splitlines()), lambda text, share: None)
            status, outcome = "done", {"result": facts}
        except Exception as error:
            status, outcome = "failed", {"error": describe(error)}
    gc.collect(1)  # a cycle could keep this job's table alive through the next ones
    notes += [describe(warning.message) for warning in caught]
    return item.record(status, **outcome, seconds=round(time.perf_counter() - start, 3), notes=notes)


def _hash(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


class Journal:
    """A file that gains a JSON line for each finished job. A line that a kill cut short is ignored.

    Files are compared by their contents, because copies and checkouts change or keep times at will.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: dict[str, tuple[Any, dict[str, Any]]] = {}
        with path.open("ab+") as file:  # so that a folder that cannot be written fails before any job
            file.seek(0)
            lines = file.read()
            if lines and not lines.endswith(b"\n"):
                file.write(b"\n")
        for line in lines.splitlines():
            with suppress(ValueError, LookupError, TypeError):
                entry = json.loads(line)
                self._entries[entry["key"]] = entry["outputs"], dict(entry["record"])

    def key(self, job: Job) -> str:
        """What differs if the program, the job or any of its inputs does. Where it runs is no part of it."""
        settings = {name: value for name, value in vars(job).items() if name not in ("hardware", "scheduler")}
        return _hash((__version__, type(job).__name__, settings, list(map(self._digest, job.inputs))))

    def find(self, key: str, job: Job) -> dict[str, Any] | None:
        """The record of that job, if it finished and its outputs are still as it left them."""
        outputs, record = self._entries.get(key, (None, None))
        return record if record and outputs == list(map(self._digest, job.outputs)) else None

    def add(self, key: str, job: Job, record: dict[str, Any]) -> None:
        entry = {"key": key, "outputs": list(map(self._digest, job.outputs)), "record": record}
        with self._path.open("a", encoding="ascii") as file:
            file.write(json.dumps(entry) + "\n")

    def _digest(self, path: str) -> str | None:
        """None for a sample, or for a file that cannot be read: running the job will say why."""
        with suppress(OSError):
            if Path(path).is_dir():
                return _hash([(part.name, self._digest(str(part))) for part in sorted(Path(path).iterdir())])
            if Path(path).is_file():
                with Path(path).open("rb") as file:
                    return hashlib.file_digest(file, "sha256").hexdigest()
        return None


def run_batch(items: Iterable[Item], journal: Journal, force: bool, workers: Any) -> Iterator[dict[str, Any]]:
    """Each item's record as it ends. Unless `force` is set, what the journal has as finished is skipped.

    With a cluster's `Workers`, one item at a time runs on each of them.
    """
    failed, idle = set[int](), list(range(len(workers or ())))
    running: dict[Any, tuple[Item, str, int]] = {}  # by its future, each with its key and its worker

    def ended(item: Item, key: str, record: dict[str, Any]) -> dict[str, Any]:
        if record["status"] == "done":
            journal.add(key, item.job, record)
        else:
            failed.add(item.number)
        return record

    def next_to_end() -> dict[str, Any]:
        item, key, worker = running.pop(future := workers.first_done(running))
        idle.append(worker)
        try:
            return ended(item, key, workers.gather([future])[0])
        except ConnectionError as error:
            if future.status != "error":  # the cluster is at fault, not this job
                raise
            return ended(item, key, item.record("failed", error=describe(error)))

    for item in items:
        while running and (not idle or any(other.number in item.needs for other, *_ in running.values())):
            yield next_to_end()
        key = journal.key(item.job)
        if lacking := failed.intersection(item.needs):  # an older file of that name would mislead
            reason = f"it needs the output of job {min(lacking)}, which failed"
            yield ended(item, key, item.record("failed", error=reason))
        elif not force and (earlier := journal.find(key, item.job)):
            yield item.record("skipped", result=earlier.get("result"), notes=earlier.get("notes"))
        elif workers is None:
            yield ended(item, key, run_item(item))
        else:
            worker = idle.pop()
            running[workers.submit(worker, run_item, item, True)] = item, key, worker
    while running:
        yield next_to_end()
