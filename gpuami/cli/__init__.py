"""The command line: one module a command, each with a Click command named `command`."""

from gpuami.cli.group import main

__all__ = ["main"]
