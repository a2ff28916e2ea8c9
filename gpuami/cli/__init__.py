"""The command line. It loads only the `Command` that is called, and turns failures into one line."""

import atexit
import gc
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import click

from gpuami import __version__
from gpuami.cli.command import COMMANDS, EXPECTED, click_command, describe


class Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The program. Collecting garbage during imports and at exit would be a fifth of a short run."""
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` leaves no temporary file
        return self.main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return click_command(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
            if getattr(sys, name) is None:  # closed, as by `2>&-`
                setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
        with _one_line():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> None:
        with _one_line(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(describe(message), file=sys.stderr)
            super().invoke(ctx)
            sys.stdout.flush()


@contextmanager
def _one_line() -> Iterator[None]:
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        _stop(2, "Error: " + describe(ValueError(error.format_message())))
    except KeyboardInterrupt:
        _stop(1, "Interrupted.")
    except BrokenPipeError:
        _stop(1, None)  # the reader has what it wants, as with `| head`
    except EXPECTED as error:
        _stop(1, f"Error: {describe(error)}")


def _stop(code: int, message: str | None) -> NoReturn:
    if message:
        with suppress(OSError):
            click.echo(message, err=True)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again at exit, and complain
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    raise click.exceptions.Exit(code)


@click.group(
    "gpuami", Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, message="gpuami %(version)s")
def main() -> None:
    """Decision trees and column rankings by exact adjusted mutual information (AMI).

    DATA is a file, - for standard input, or a sample: iris, wine, breast-cancer or digits.
    Try: gpuami train iris
    """
