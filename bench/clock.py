"""Timing parts of a fit, and printing each result as it comes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuami.cli.measuring.timing import Timed, best_of
from gpuami.cli.tables import Listing
from gpuami.data.intake import learn_table
from gpuami.data.labels import encode_target
from gpuami.devices import Hardware
from gpuami.devices.engine import Engine
from gpuami.devices.engines import open_engine
from gpuami.devices.level import Level
from gpuami.rules.draws import ColumnDraws
from gpuami.tree.growing.grower import grow
from gpuami.tree.growing.training_set import TrainingSet
from gpuami.tree.params import make_params


def warm(work: Callable[[], Any]) -> Timed:
    return best_of(work, least=2)


@contextmanager
def prepared(X: Any, y: Any, device_name: str, depth: int) -> Iterator[tuple[Engine, Level]]:
    """A binned table and its root, for an unpruned tree."""
    params = make_params("ami", prune=False, max_depth=depth)
    schema, matrix = learn_table(X)
    hardware, n = Hardware(device_name), X.shape[0]
    rows, labels, free = np.arange(n, dtype=np.int32), encode_target(y, n)[1], np.zeros(X.shape[1], np.int8)
    training = TrainingSet(params, rows, labels, None, hardware, None, schema.categorical, free)
    device = hardware.open(0, matrix)
    with device.active():
        binned, root = training.binned(device, matrix)
        yield open_engine(binned, params.plan(ColumnDraws.every_column(X.shape[1]))), root


def growth_alone(X: Any, y: Any, device_name: str, depth: int) -> Timed:
    """Each run takes a new copy of the root, so that none inherits another's cache of the expected MI."""
    with prepared(X, y, device_name, depth) as (engine, root):
        return best_of(lambda: grow(engine, root.select(np.array([0]))), least=2, device=engine.device)


def markdown_row(cells: Iterable[Any]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def markdown(listing: Listing) -> str:
    """With its title, and all columns but the first set to the right."""
    columns = (map(str.strip, listing.padded(column)) for column in range(len(listing.header)))
    header, *rows = zip(*columns, strict=True)
    lines = map(markdown_row, (header, ["---", *["--:"] * (len(header) - 1)], *rows))
    return f"**{listing.title}**\n\n" + "\n".join(lines)


def heading(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: Any) -> None:
    print(markdown_row(cells), flush=True)


def speed_up(ours: Timed, theirs: Timed, target: float | None = None) -> tuple[str, str]:
    ratio = theirs.seconds / ours.seconds
    wanted = "" if target is None else f"{target:,g}x" + " (missed)" * (ratio < target)
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.1f}x", wanted


def at_most(ratio: float, limit: float) -> tuple[str, str]:
    return f"{ratio:.2f}x", f"at most {limit:g}x" + " (missed)" * (ratio > limit)
