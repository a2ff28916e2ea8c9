"""Notes and progress, which go to standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpuami.exports.wording import printable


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
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
    )
    console = Console(stderr=True, soft_wrap=True)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(text), total=None)

        def update(text: str, share: float | None) -> None:
            bar.tasks[0].total = None if share is None else 1  # `update` takes None as "unchanged"
            bar.update(task, description=printable(text), completed=min(share or 0, 0.999))

        yield update
