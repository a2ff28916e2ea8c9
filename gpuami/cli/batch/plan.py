"""Turning a TOML file of jobs into items: grids and patterns are expanded, and all paths are checked.

docs/batch.md describes the file.
"""

import difflib
import math
import os
import re
import tomllib
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import click
from wcmatch import glob

from gpuami.cli.command import INPUT, OUTPUT, click_command, find_command
from gpuami.cli.job import Job, is_table, stem
from gpuami.cli.outputs import identity, note
from gpuami.cli.train import LEARNER, SwitchOrAuto
from gpuami.files.sources import SAMPLES

_SEARCHED = ("data", "model")
KINDS = ("train", "predict", "evaluate", "rank", "pairs", "interactions", "show")
Options = dict[str, Any]  # keyed as the user wrote them, but with _ for -
MOST_BYTES = 1 << 24
MOST_JOBS = 100_000
_OF_TRAINING = {"cv", "time", *(str(option.name) for option in LEARNER.options)}
_OF_TRAINING_FILES = {"target", "labels", "groups", "time", "ignore"}  # new rows need not have these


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


def read_tables(path: Path) -> tuple[Options, list[Options]]:
    """The `[defaults]` and each `[[job]]`."""
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"a file of jobs may have up to {MOST_BYTES >> 20} MB")
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not TOML in UTF-8 ({error})") from None
    for key in document:
        _require_known(key, ("defaults", "job"), "the top level")
    defaults, tables = document.get("defaults", {}), document.get("job")
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in [defaults, *tables])):
        raise ValueError("expected one [[job]] table for each job, and at most one [defaults]")
    for key in _keyed(defaults):
        known = {"optional", *(key for kind in KINDS for key in parameters_of(kind))}
        _require_known(key, known, "[defaults]")
    return _keyed(defaults), tables


def expand(table: Options, defaults: Options) -> Iterator[tuple[str, Options, Options, bool]]:
    """One `[[job]]` at each point of its grid: the command, its options, that point, and `optional`."""
    own = _keyed(table)
    kind, grid = own.pop("command", None), own.pop("grid", {})
    if not isinstance(optional := own.pop("optional", defaults.get("optional", False)), bool):
        raise ValueError("optional must be true or false")
    if kind not in KINDS:
        raise ValueError(f"command must be one of {', '.join(KINDS)}" + f", not {kind!r}" * bool(kind))
    if not (isinstance(grid, dict) and all(values and isinstance(values, list) for values in grid.values())):
        raise ValueError("grid must give a list of values for each key, as in { seed = [1, 2] }")
    grid, known = _keyed(grid), parameters_of(kind)
    for key in (*own, *grid):
        _require_known(key, known, kind)
    if twice := sorted(own.keys() & grid.keys()):
        raise ValueError(f"{twice[0]} is given twice")
    given = {known[key].name for key in (*own, *grid)}
    unfit = {"predict": _OF_TRAINING_FILES, "show": _OF_TRAINING}.get(kind, set())
    if kind == "evaluate" and (defaults | own | grid).get("model"):
        unfit = _OF_TRAINING
    if kind == "predict" and "threshold" not in defaults | own | grid:
        unfit = {*unfit, "positive"}
    inherited = {k: v for k, v in defaults.items() if k in known and known[k].name not in {*given, *unfit}}
    if math.prod(map(len, grid.values())) > MOST_JOBS:
        raise ValueError(f"the grid makes more than {MOST_JOBS:,} jobs")
    for point in (dict(zip(grid, values, strict=True)) for values in product(*grid.values())):
        yield kind, inherited | own | point, point, optional


def make_job(kind: str, options: Options) -> Job:
    """The job that the command would run, checked as the command checks it."""
    known, values = parameters_of(kind), Options()
    for key, value in options.items():
        if (parameter := known[key]).name in values:
            raise ValueError(f"{key} is given twice, under two names")
        if getattr(parameter, "is_flag", False):
            has_auto = isinstance(parameter.type, SwitchOrAuto)
            if not (isinstance(value, bool) or (has_auto and value == "auto")):
                raise ValueError(f"{key} must be true or false" + ', or "auto"' * has_auto)
            is_negated = value != "auto" and "--" + key.replace("_", "-") in parameter.secondary_opts
            values[str(parameter.name)] = not value if is_negated else value
        elif value is not False:  # TOML has no null
            values[str(parameter.name)] = _as_typed(key, value, parameter.multiple)
    try:
        with click_command(kind).make_context(kind, [], default_map=values, help_option_names=[]) as context:
            return find_command(kind)(**context.params)
    except click.MissingParameter as error:
        raise ValueError(f"{kind} needs {error.param and error.param.name}") from None
    except click.UsageError as error:
        raise ValueError(error.format_message()) from None


def _as_typed(key: str, value: Any, repeatable: bool) -> str | list[str]:
    """The text that would be typed. Handed a number, Click would take 2.5 for 2."""
    if key == "class_weight" and isinstance(value, dict):
        value = [f"{label}={weight}" for label, weight in value.items()]
    elif isinstance(value, list) and not repeatable and key != "keep":
        raise ValueError(f"{key} takes one value; to try several, put it in grid")
    items = value if isinstance(value, list) else [value]
    if not all(type(item) in (str, int, float) for item in items):
        raise ValueError(f"{key} must be text or a number")
    # An item of a list is whole, commas and all.
    escaped = isinstance(value, list) and key not in ("missing", "not_missing")
    texts = [str(item).replace(",", "\\,") if escaped else str(item) for item in items]
    return texts if repeatable else ",".join(texts)


@cache
def parameters_of(kind: str) -> dict[str, click.Parameter]:
    """A command's arguments and options, under each of their long names."""
    return {
        name.removeprefix("--").replace("-", "_"): parameter
        for parameter in click_command(kind).params
        for name in (*parameter.opts, *parameter.secondary_opts)
        if name != "-o"
    }


def _keyed(table: Options) -> Options:
    keyed = {key.replace("-", "_"): value for key, value in table.items()}
    if len(keyed) < len(table):
        raise ValueError("a key is given twice, once with - and once with _")
    return keyed


def _require_known(key: str, known: Collection[str], owner: str) -> None:
    if key not in known:
        hint = "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(key, sorted(known), 1))
        raise ValueError(f"{owner} has no key {key!r}{hint}")
