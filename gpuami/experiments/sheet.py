"""A table of results, worded for reading."""

from collections.abc import Iterable
from typing import NamedTuple

from gpuami.jobs.tables import format_table


class Sheet(NamedTuple):
    """The first `labels` columns name a row. The others hold its figures, and are set to the right."""

    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1

    def text(self) -> str:
        columns = list(zip(self.header, *self.rows, strict=True))
        widths = [max(map(len, cells)) * (j >= self.labels) for j, cells in enumerate(columns)]
        header, *rows = (list(map(str.rjust, row, widths)) for row in (self.header, *self.rows))
        return f"{self.title}\n{format_table(header, rows)}"

    def markdown(self) -> str:
        rule = ["---" if j < self.labels else "--:" for j in range(len(self.header))]
        lines = (f"| {' | '.join(row)} |" for row in (self.header, rule, *self.rows))
        return "\n".join([f"**{self.title}**", "", *lines])


def as_text(sheets: Iterable[Sheet]) -> str:
    return "\n\n".join(sheet.text() for sheet in sheets)
