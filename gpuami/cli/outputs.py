"""Where results go and where they must not; and notes and progress, which go to standard error."""

import gzip
import io
import os
import re
import stat
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO

from gpuami.exports.wording import printable
from gpuami.files.atomic import atomic_write


class _Terminal(io.StringIO):
    """Spells out the control characters that a terminal would obey, but for tabs and line ends."""

    def __init__(self, stream: IO[str]) -> None:
        super().__init__()
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(re.sub(r"[^\t\n]+", lambda found: printable(found[0]), text))
        return len(text)


@contextmanager
def open_output(path: str | None) -> Iterator[IO[str]]:
    """UTF-8 text to a file that appears whole or not at all. None and "-" are standard output.

    A name that ends in .gz is compressed. Only a terminal gets anything but the exact text.
    """
    if path is None or path == "-":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        yield _Terminal(sys.stdout) if sys.stdout.isatty() else sys.stdout
        sys.stdout.flush()
    elif path.lower().endswith(".gz"):
        with (
            open_binary_output(path) as file,
            gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed,
            io.TextIOWrapper(packed, "utf-8", newline="") as text,
        ):
            yield text
    else:
        with atomic_write(path) as plain:
            yield _Terminal(plain) if plain.isatty() else plain


@contextmanager
def open_binary_output(path: str | None) -> Iterator[IO[bytes]]:
    """The same for bytes, which are never written to a terminal."""
    with nullcontext(sys.stdout.buffer) if path is None or path == "-" else atomic_write(path, "wb") as file:
        if file.isatty():
            raise ValueError("this output is not text, so it cannot go to a terminal; give -o FILE")
        yield file
        file.flush()


def write_text(text: str, path: str | None = None) -> None:
    """Writes the text and a final line end, as `open_output` does."""
    with open_output(path) as file:
        file.write(text + "\n")


def identity(path: str, stream: IO[str] | None = None) -> Hashable | None:
    """What is equal for all names of one file, links included, even if it does not exist yet.

    "-" is the file behind `stream`. Terminals, pipes and devices hold nothing to lose, and give None.
    """
    try:
        found = os.fstat(stream.fileno()) if path == "-" and stream else Path(path).stat()
    except (OSError, ValueError):
        return None if path == "-" else os.path.realpath(path)
    return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None


def check_outputs(outputs: Iterable[str], inputs: list[str]) -> None:
    """Refuses, before any work, an output that is an input or another output, or that has no folder."""
    present = [path for path in inputs if path == "-" or Path(path).exists()]
    taken = {identity(path, sys.stdin): "the input" + f" {path}" * (path != "-") for path in present}
    for path in outputs:
        name = "standard output" if path == "-" else path
        if (key := identity(path, sys.stdout)) is not None and key in taken:
            raise ValueError(f"{name} would overwrite {taken[key]}; choose another file")
        taken[key] = "the other output"
        for folder in (p for p in inputs if path != "-" and Path(p).is_dir()):
            if Path(folder).resolve() in Path(path).resolve().parents:
                raise ValueError(f"{name} would become part of the input {folder}; choose another folder")
        if path != "-" and Path(path).is_dir():
            raise ValueError(f"{path} is a folder; give a file's name")
        if not Path(path).parent.is_dir():
            raise ValueError(f"{path}: there is no folder {Path(path).parent}")


def note(text: str) -> None:
    """Control characters, which a file's names could hold, are spelled out."""
    for line in filter(None, text.split("\n")):
        print(printable(line), file=sys.stderr)


@contextmanager
def progress(text: str, hidden: bool = False) -> Iterator[Callable[[str, float | None], None]]:
    """A bar that is erased at the end, if standard error is a terminal.

    It gives a function that takes the next text, and the share that is done or None if that is unknown.
    Write nothing to standard output inside the block, or a terminal would mix the two.
    """
    if hidden or not sys.stderr.isatty():
        yield lambda text, share: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True, soft_wrap=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(text, total=None)

        def update(text: str, share: float | None) -> None:
            bar.tasks[0].total = None if share is None else 1  # `update` takes None as "unchanged"
            bar.update(task, description=escape(printable(text)), completed=min(share or 0, 0.999))

        yield update
