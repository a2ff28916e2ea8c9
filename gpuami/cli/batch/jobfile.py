"""Reading a TOML file of jobs into tables of options. docs/batch.md describes the file."""

import difflib
import math
import tomllib
from collections.abc import Collection, Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import click

from gpuami.cli.command import click_command, find_command
from gpuami.cli.job import Job
from gpuami.cli.train import LEARNER, SwitchOrAuto

KINDS = ("train", "predict", "evaluate", "rank", "pairs", "interactions", "show")
Options = dict[str, Any]  # keyed as the user wrote them, but with _ for -
MOST_BYTES = 1 << 24
MOST_JOBS = 100_000
_OF_TRAINING = {"cv", "time", *(str(option.name) for option in LEARNER.options)}
_OF_TRAINING_FILES = {"target", "labels", "groups", "time", "ignore"}  # new rows need not have these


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
