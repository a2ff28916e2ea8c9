"""The `gpuami` group: it loads only the command that is called, and turns failures into one line."""

import atexit
import gc
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import click

from gpuami import __version__
from gpuami.cli.command import click_command
from gpuami.cli.failures import EXPECTED, describe

# Listed here so that `--help` imports none of them.
COMMANDS = {
    "train": "Grow a tree or a forest, and print it.",
    "predict": "Apply a model to a file.",
    "evaluate": "Score a model on a file, or settings by cross-validation.",
    "rank": "Order columns by what they tell about the target.",
    "pairs": "The AMI of every pair of columns.",
    "interactions": "Pairs of columns that tell more together than apart.",
    "show": "A saved model as text, rules, DOT, SVG or SQL.",
    "batch": "Run a TOML file of jobs in one process.",
    "compare": "Run the AID3 paper's experiment.",
    "bench": "Time this machine's devices side by side.",
    "compile": "Compile the cpu device's kernels for this machine.",
    "info": "Devices, versions, and why a GPU is not usable.",
}


class Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The program. Collecting garbage during imports and at exit would be a fifth of a short run."""
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        return self.main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return click_command(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
            if getattr(sys, name) is None:  # closed, as by `2>&-`
                setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
        with _one_line():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> None:
        with _one_line(), _termination_as_interrupt(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            super().invoke(ctx)
            sys.stdout.flush()


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {describe(Warning(message))}", file=sys.stderr)


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """Lets `kill` and `timeout` remove temporary files, as Ctrl-C does."""
    with ExitStack() as stack:
        with suppress(ValueError):  # only the main thread may set a handler
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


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
