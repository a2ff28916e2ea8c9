"""A command is a class. Its docstring is its help, and each attribute declares an argument or an option.

    class Greet(Command):
        times: int = option("--times", "How often.", default=1)

An instance holds the values of one call, and can be pickled. Click and `batch` both make instances.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import click


class FileName(click.Path):
    """Any name but an empty one, which an unset shell variable gives."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("the name is empty", param, ctx)
        return super().convert(value, param, ctx)


FILE = FileName(readable=False)  # a file that cannot be read is a failure, not a wrong call


class Bundle(NamedTuple):
    """Several options that give one attribute, which is `build(**their_values)`."""

    build: Callable[..., Any]
    options: Sequence[click.Parameter]


def argument(name: str, **settings: Any) -> Any:
    return click.Argument([name], type=FILE, **settings)


def option(names: str, help: str, **settings: Any) -> Any:
    """`names` are Click's declarations, with spaces between them."""
    return click.Option(names.split(), help=help, show_default=True, **settings)


def bundle(build: Callable[..., Any], *options: click.Option) -> Any:
    return Bundle(build, options)


class Command:
    def __init__(self, **values: Any) -> None:
        """Takes a value for each of Click's parameters. A wrong call raises `click.UsageError`."""
        kind: type = type(self)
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


def parameters(kind: type) -> list[click.Parameter]:
    """Optional arguments must come last."""
    found = [each for declared in _declarations(kind).values() for each in declared.options]
    return sorted(found, key=lambda each: not each.required)


def find_command(name: str) -> Any:
    return getattr(import_module(f"gpuami.cli.{name}"), name.title())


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
