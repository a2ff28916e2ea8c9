"""Running many jobs, so that one's failure stops only those that need its output, and a rerun resumes."""

import gc
import hashlib
import json
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuami import __version__
from gpuami.cli.command import describe
from gpuami.cli.job import DataJob, Job


@dataclass(frozen=True)
class Item:
    """A job in a batch. It can be pickled, and its paths are absolute.

    Attributes:
        number: Its 1-based place.
        title: What its record begins with: the command, the files, and the values from a grid.
        needs: The numbers of the earlier items whose outputs it reads.
    """

    number: int
    job: Job
    title: dict[str, Any]
    needs: tuple[int, ...] = ()

    def record(self, status: str, **outcome: Any) -> dict[str, Any]:
        return {"job": self.number, "status": status, **self.title, **outcome}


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
