"""Turning a file of jobs into items: grids and patterns are expanded, and all paths are checked."""

import os
import re
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

from wcmatch import glob

from gpuami.cli.batch.jobfile import MOST_JOBS, Options, expand, make_job, parameters_of, read_tables
from gpuami.cli.batch.runner import Item
from gpuami.cli.command import INPUT, OUTPUT
from gpuami.cli.job import is_table, stem
from gpuami.cli.outputs import identity, note
from gpuami.files.sources import SAMPLES

_SEARCHED = ("data", "model")


def plan(path: Path, journal: Path) -> list[Item]:
    """Every item, or a `ValueError` that names the first `[[job]]` at fault. Nothing is written."""
    place = ""
    try:
        defaults, tables = read_tables(path)
        planner = _Planner(path, journal)
        for number, table in enumerate(tables, 1):
            place, first = f"[[job]] {number}: ", len(planner.items)
            for entry in expand(table, defaults):
                planner.add(*entry)
            planner.planned += [path for item in planner.items[first:] for path in item.job.outputs]
    except ValueError as error:
        raise ValueError(f"{path}: {place}{error}") from error
    return planner.items


class _Planner:
    def __init__(self, path: Path, journal: Path) -> None:
        self.items: list[Item] = []
        self._folder = path.parent.resolve()
        self._own = {identity(str(path)), identity(str(journal))}
        self._read: set[Hashable] = set()
        self._writers: dict[Hashable, int] = {}
        self.planned: list[str] = []  # what the earlier tables write
        self._patterns: dict[str, str] = {}  # each one as it is matched, and as it was written

    def add(self, kind: str, options: Options, point: Options, optional: bool) -> None:
        if kind not in ("train", "evaluate") and options.get("output", False) is False:
            raise ValueError(f"{kind} needs output")
        fields = {key: _field(value) for key, value in point.items()}
        files = (key for key, each in parameters_of(kind).items() if each.type in (INPUT, OUTPUT))
        others = [key for key in files if key not in _SEARCHED and options.get(key, False) is not False]
        for data in self._search("data", options, fields, optional):
            of_data = fields | {key: stem(path) for key, path in data.items()}
            for model in self._search("model", options, of_data, optional):
                of_both = of_data | {key: stem(path) for key, path in model.items()}
                named = {key: self._locate(_fill(key, options[key], of_both)) for key in others}
                self._add_item(kind, options, data | model | named, point)

    def _search(self, key: str, options: Options, fields: Options, optional: bool) -> Iterator[Options]:
        """`{key: path}` for each file that the option names, or one `{}` if it names none."""
        if (given := options.get(key, False)) is False or given == []:
            yield {}
            return
        for template in given if isinstance(given, list) else [given]:
            text = _fill(key, template, fields)
            path = self._locate(text)
            if os.path.lexists(path) or not glob.is_magic(template):
                yield {key: text if key == "data" and text in SAMPLES and not Path(path).is_file() else path}
                continue
            literal = {name: glob.escape(value) for name, value in fields.items()}
            pattern = self._locate(_fill(key, template, literal), glob.escape(str(self._folder)))
            self._patterns[pattern] = text
            found = [path for path in find_files(pattern, self.planned) if identity(path) not in self._own]
            if not found and not optional:
                raise ValueError(f"no file matches {text}; set optional = true if that is no fault")
            if not found:
                note(f"No file matches {text}, so an optional job is left out")
            yield from ({key: path} for path in found)

    def _locate(self, text: str, folder: str | None = None) -> str:
        if text in ("", "-") or "\0" in text:
            raise ValueError(f"{text!r} is not a file's name")
        return os.path.normpath(Path(folder or self._folder, os.path.expanduser(text)))  # noqa: PTH111 (Path's raises)

    def _add_item(self, kind: str, options: Options, paths: Options, point: Options) -> None:
        if (number := len(self.items) + 1) > MOST_JOBS:
            raise ValueError(f"there are more than {MOST_JOBS:,} jobs")
        job = make_job(kind, {k: v for k, v in options.items() if k not in _SEARCHED} | paths)
        inputs = {identity(path) for path in job.inputs if path not in SAMPLES and not Path(path).is_dir()}
        if None in inputs:
            raise ValueError("inputs must be files or folders, not pipes or devices")
        self._read |= inputs
        for path in job.outputs:
            self._claim(path, number)
        title = {"command": kind, **{key: self._shown(path) for key, path in paths.items()}, "grid": point}
        needs = sorted(self._writers[key] for key in inputs if key in self._writers)
        self.items.append(Item(number, job, title, tuple(needs)))

    def _claim(self, path: str, number: int) -> None:
        key, name = identity(path), self._shown(path)
        if key is None:
            raise ValueError(f"{name} must be a plain file, not a folder, pipe or device")
        if key in self._writers:
            advice = "put {data} or the grid's keys in its name, and give data files distinct names"
            raise ValueError(f"{name} would be written twice; {advice}")
        if key in self._read or key in self._own:
            raise ValueError(f"{name} would overwrite an input; choose another file")
        # A second run would take the output for data.
        for pattern, text in self._patterns.items():
            if glob.globmatch(path, pattern, flags=glob.GLOBSTAR):
                raise ValueError(f"the output {name} matches the inputs {text}; write it to another folder")
        self._writers[key] = number

    def _shown(self, path: str) -> str:
        return path.removeprefix(f"{self._folder}{os.sep}")


def find_files(pattern: str, planned: list[str]) -> list[str]:
    """The tables that match, sorted. The pattern and the `planned` paths are absolute."""
    found = glob.glob(pattern, flags=glob.GLOBSTAR | glob.FOLLOW)
    present = {os.path.normpath(path) for path in found if is_table(Path(path))}
    return sorted(present.union(glob.globfilter(planned, pattern, flags=glob.GLOBSTAR)))


def _field(value: Any) -> str:
    """A grid's value, as part of a file's name."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return re.sub(r"[^\w.=+-]+", "_", text).strip("_")


def _fill(key: str, template: Any, fields: dict[str, str]) -> str:
    """The template, with each `{field}` replaced."""
    if not isinstance(template, str):
        raise ValueError(f"{key} must be a file's name")

    def value(found: re.Match[str]) -> str:
        if (name := found[1].replace("-", "_")) not in fields:
            known = ", ".join(f"{{{field}}}" for field in fields) or "none"
            raise ValueError(f"{key} has {found[0]}, but the fields that it can use are: {known}")
        return fields[name]

    return re.sub(r"\{([\w-]+)\}", value, template)
