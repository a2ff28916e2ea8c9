"""A command is a class. Its docstring is its help, and each attribute declares an argument or an option.

    class GreetCommand(Command):
        times: int = option("--times", "How often.", default=1)

An instance holds the values of one call, and can be pickled. Click and `batch` both make instances.
"""

import re
from collections.abc import Callable, Collection, Sequence
from copy import copy
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import click

from gpuami.estimators.hyperparameters import MEANINGS

# Each command's module and summary, listed here so that `--help` imports none of them.
COMMANDS = {
    "train": ("train", "Grow a tree or a forest, and print it."),
    "predict": ("predict", "Apply a model to a file."),
    "evaluate": ("evaluate", "Score a model on a file, or settings by cross-validation."),
    "rank": ("discovery.rank", "Order columns by what they tell about the target."),
    "pairs": ("discovery.pairs", "The AMI of every pair of columns."),
    "interactions": ("discovery.interactions", "Pairs of columns that tell more together than apart."),
    "show": ("show", "A saved model as text, rules, DOT, SVG or SQL."),
    "batch": ("batch", "Run a TOML file of jobs in one process."),
    "compare": ("measuring.compare", "Run the AID3 paper's experiment."),
    "bench": ("measuring.bench", "Time this machine's devices side by side."),
    "compile": ("machine", "Compile the cpu device's kernels for this machine."),
    "info": ("machine", "Devices, versions, and why a GPU is not usable."),
}
EXPECTED = (ValueError, OSError, MemoryError, ImportError)  # failures that are no fault of the program
# A setting in one of the library's messages: a word of its own, perhaps with a value, as in max_bins=4.
_NAMES = "|".join(name for name in MEANINGS if "_" in name)
_OPTIONS = {"categorical_features": "categorical", "monotonic_cst": "increasing or --decreasing"}
_SETTING = re.compile(rf"(?<!\S)({_NAMES})(?:='?(\w+)'?)?(?=[,;.]?(\s|$))")


def describe(error: Any) -> str:
    """An error or a warning as one line, with settings as options and nothing that a terminal would obey."""

    def as_option(found: re.Match[str]) -> str:
        name = _OPTIONS.get(found[1], found[1]).replace("_", "-")
        return f"--{name} {found[2] or ''}".strip()

    text = _SETTING.sub(as_option, str(error))
    if isinstance(error, OSError) and error.strerror:
        text = error.strerror if error.filename is None else f"{error.filename}: {error.strerror}"
    elif isinstance(error, MemoryError) and not isinstance(error, ValueError):
        text = f"out of memory{text and ': '}{text}"
    elif isinstance(error, Warning):
        text = f"Warning: {text}"
    elif not isinstance(error, EXPECTED):
        text = f"{type(error).__name__}: {text}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.splitlines()))


class FileName(click.Path):
    """Any name but an empty one, which an unset shell variable gives."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("the name is empty", param, ctx)
        return super().convert(value, param, ctx)


# By these types a command knows its files. One that cannot be read is a failure, not a wrong call.
INPUT, OUTPUT = FileName(readable=False), FileName(readable=False)


class Bundle(NamedTuple):
    """Several options that give one attribute, which is `build(**their_values)`."""

    build: Callable[..., Any]
    options: Sequence[click.Parameter]


def argument(name: str, **settings: Any) -> Any:
    return click.Argument([name], type=INPUT, **settings)


def option(names: str, help: str, metavar: str | None = None, type: Any = None, **settings: Any) -> Any:
    """`names` are Click's declarations, with spaces between them."""
    return click.Option(names.split(), help=help, metavar=metavar, type=type, show_default=True, **settings)


def flag(names: str, help: str) -> Any:
    return option(names, help, is_flag=True)


def choice(name: str, help: str, choices: Collection[Any], **settings: Any) -> Any:
    return option(name, help, type=click.Choice(list(choices)), **settings)


def count(name: str, help: str, metavar: str = "N", least: int = 1, **settings: Any) -> Any:
    return option(name, help, metavar, click.IntRange(least), **settings)


def output_file(names: str, help: str, **settings: Any) -> Any:
    return option(names, help, "FILE", OUTPUT, **settings)


def bundle(build: Callable[..., Any], *options: click.Option) -> Any:
    return Bundle(build, options)


class Command:
    def __init__(self, **values: Any) -> None:
        """Takes a value for each of Click's parameters. A wrong call raises `click.UsageError`."""
        kind: type = type(self)
        self.inputs, self.outputs = list[str](), list[str]()
        for each in parameters(kind):
            if each.type in (INPUT, OUTPUT) and (paths := values[str(each.name)]):
                files = self.inputs if each.type is INPUT else self.outputs
                files += [paths] if each.nargs == 1 else paths
        try:
            for name, (build, options) in _declarations(kind).items():
                setattr(self, name, build(**{str(each.name): values[str(each.name)] for each in options}))
            self.check()
        except ValueError as error:
            # The library's messages start with a parameter's name in Python.
            name, space, rest = str(error).partition(" ")
            spellings = {each.name: each.opts[-1] for each in parameters(kind)}
            raise click.UsageError(spellings.get(name, name) + space + rest) from error

    def check(self) -> None:
        """Raises `ValueError` if the options do not go together, and fills in those that others imply."""

    def main(self) -> None:
        """Does the work, for a user at a shell."""
        raise NotImplementedError


@cache
def _declarations(kind: type) -> dict[str, Bundle]:
    """A class's own first, then those that it inherits."""
    found = {}
    for name in (name for base in kind.__mro__ for name in vars(base)):
        if isinstance(declared := getattr(kind, name, None), click.Parameter):
            found[name] = Bundle(lambda **value: value.popitem()[1], [declared])
        elif isinstance(declared, Bundle):
            found[name] = declared
    return found


@cache
def parameters(kind: type) -> list[click.Parameter]:
    """Optional arguments must come last."""
    found = [each for declared in _declarations(kind).values() for each in declared.options]
    return sorted(found, key=lambda each: not each.required)


def find_command(name: str) -> Any:
    return getattr(import_module(f"gpuami.cli.{COMMANDS[name][0]}"), f"{name.title()}Command")


class _StrictCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuses two values for an option that takes one. Click would drop the first."""
        single = [copy(each) for each in self.params if isinstance(each, click.Option) and not each.multiple]
        parser = self.make_parser(ctx)
        for each in single:
            each.multiple = True
            each.add_to_parser(parser, ctx)
        values, _, _ = parser.parse_args(list(args))
        for each in single:
            if len(set(values.get(str(each.name), ()))) > 1:
                names = "/".join([each.opts[-1], *each.secondary_opts])
                raise click.UsageError(f"{names} is given twice, but takes one value; give it once")
        return super().parse_args(ctx, args)


@cache
def click_command(name: str) -> click.Command:
    kind = find_command(name)
    return _StrictCommand(name, None, lambda **values: kind(**values).main(), parameters(kind), kind.__doc__)
