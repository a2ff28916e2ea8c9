"""What the commands `compare` and `bench` share. The scripts in the repository's bench/ use it too."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray

from gpuami.api.training import train
from gpuami.cli.command import option
from gpuami.cli.job import DataJob
from gpuami.cli.outputs import write_text
from gpuami.data.labels import encode_target
from gpuami.devices import Hardware
from gpuami.exports.charts import LINE, PALETTE, new_axes, save_figure
from gpuami.tree.model import Model

MARKERS = "os^vD"  # so that lines differ in more than colour


class Problem(NamedTuple):
    """A labelled table as plain numbers, so that repeated fits do not pay for reading a frame.

    It has a matrix of shape (n, d), each row's class counted from 0, and the mask of unordered columns.
    """

    matrix: Any
    labels: NDArray[np.int32]
    categorical: NDArray[np.bool_]

    @classmethod
    def of(cls, data: Any) -> "Problem":
        """From a file's `Dataset`."""
        schema, matrix = data.learn()
        return cls(matrix, encode_target(data.y, matrix.shape[0])[1], schema.categorical)

    def part(self, rows: Any = slice(None), columns: Any = slice(None)) -> "Problem":
        """In the same memory order, which bears on the time."""
        matrix = self.matrix[rows][:, columns]
        if isinstance(matrix, np.ndarray):
            matrix = np.asanyarray(matrix, order="F" if self.matrix.flags.f_contiguous else "C")
        return Problem(matrix, self.labels[rows], self.categorical[columns])

    def fit(self, algorithm: str, hardware: Hardware, **settings: Any) -> Model:
        settings |= {"categorical_features": self.categorical, "hardware": hardware}
        return train(self.matrix, self.labels, algorithm, **settings)


class Experiment(DataJob):
    """A job that prints its figures. It can also write them to `FILES`, of which the first is a picture."""

    FILES: tuple[str, ...]
    plot: str | None
    output = option("-o --output", "Also write the figures here.", "FOLDER", click.Path(file_okay=False))

    def main(self) -> None:
        self.paths = {name: str(Path(self.output, name)) for name in self.FILES} if self.output else {}
        self.paths |= {self.FILES[0]: self.plot} if self.plot else {}
        self.outputs = list(self.paths.values())
        Path(self.output or "").mkdir(parents=True, exist_ok=True)
        super().main()

    def save(self, draw: Callable[[], Any], *texts: str) -> None:
        """Writes those of `FILES` that are wanted."""
        for name, text in zip(self.FILES[1:], texts, strict=True):
            if name in self.paths:
                write_text(text, self.paths[name])
        if picture := self.paths.get(self.FILES[0]):
            save_figure(draw(), picture)
        if self.paths:
            self.note(f"Wrote {', '.join(self.paths.values())}")


def panels(down: int, across: int, **sharing: Any) -> list[Any]:
    """A figure's axes, row by row."""
    size = max(3.5 * across, 6.4), max(2.7 * down + 0.7, 4.4)
    for ax in (axes := list(new_axes(size, down, across, squeeze=False, **sharing).flat)):
        ax.spines[:].set_color(LINE)
        ax.tick_params(color=LINE, labelsize=9)
        ax.grid(axis="y", color=LINE, alpha=0.35)
    return axes


def draw_line(ax: Any, number: int, sizes: Any, values: Any, label: str, **style: Any) -> None:
    """The first line is the one in question, and must show where others coincide with it."""
    style |= {"color": PALETTE[number], "marker": MARKERS[number], "zorder": 2 + (number == 0)}
    ax.plot(sizes, values, label=label, markersize=4, linewidth=1.5, **style)
    ticks = list(sizes)[:: math.ceil(len(sizes) / 6)]
    ax.set_xticks(ticks, [f"{size:,}" for size in ticks])
    ax.set_xticks([], minor=True)


def with_legend(ax: Any) -> Any:
    """The figure of these axes, with their legend."""
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    return ax.figure
