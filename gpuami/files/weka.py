"""ARFF, read by liac-arff."""

import re
from typing import Any

import numpy as np
import pandas as pd

from gpuami.files.libraries import reading, require
from gpuami.files.numerals import to_number
from gpuami.files.table import Source, Table, Words
from gpuami.files.text import Lines

_TYPED = re.compile(r"""(\s*@attribute\s+(?:'.*?'|".*?"|\S+)\s+)(integer|date)\b(.*)""", re.IGNORECASE)


def is_arff(head: list[str]) -> bool:
    first = next((line for line in map(str.strip, head) if line and not line.startswith("%")), "@relation")
    return first.lower().startswith("@relation")


def open_arff(text: Lines) -> Source:
    arff = require("arff", "ARFF")
    _, lines = next(text.blocks(None))
    dates, n_attributes, start = {}, 0, len(lines)
    for i, line in enumerate(lines):
        if line.lstrip().lower().startswith("@data"):
            start = i + 1
            break
        # The library has no date type, cuts fractions off integers, and wants a space after a keyword.
        lines[i] = line = re.sub(r"^\s*(@\w+)\s+", r"\1 ", line)
        if typed := _TYPED.match(line):
            is_date = typed[2].lower() == "date"
            lines[i] = typed[1] + ("string" if is_date else "numeric")
            if is_date:
                dates[n_attributes] = typed[3].strip(" \t'\"")
        n_attributes += line.lower().startswith("@attribute")
    numbers = [i for i in range(start, len(lines)) if lines[i].lstrip()[:1] not in ("", "%")]
    is_sparse = bool(numbers) and all(lines[i].lstrip().startswith("{") for i in numbers)
    with reading("ARFF"):
        content = arff.load(lines, return_type=arff.LOD if is_sparse else arff.DENSE)
    names = [name for name, _ in content["attributes"]]
    kinds = [kind for _, kind in content["attributes"]]
    body, texts = (_sparse if is_sparse else _dense)(content["data"], kinds)
    columns = {j: pd.Categorical(cells) for j, cells in texts.items()}
    for j, pattern in dates.items():
        with reading("ARFF"):
            columns[j] = _dates(texts[j], pattern)
    table = Table(body, columns, locate=lambda row: f"line {text.first_line + numbers[row]}")
    return Source.of_table(
        table, names, categorical=[j for j, kind in enumerate(kinds) if isinstance(kind, list)]
    )


def _dates(cells: Any, pattern: str) -> Any:
    """Read dates by the attribute's Java pattern. The default one is ISO 8601."""
    if not pattern or pattern.startswith("yyyy-MM-dd"):
        return Words.of(cells)
    fields = {
        "yyyy": "%Y",
        "yy": "%y",
        "MMMM": "%B",
        "MMM": "%b",
        "MM": "%m",
        "M": "%m",
        "dd": "%d",
        "d": "%d",
    }
    fields |= {"HH": "%H", "H": "%H", "hh": "%I", "mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p", "Z": "%z"}
    form = re.sub(r"([a-zA-Z])\1*", lambda field: fields.get(field[0], field[0]), pattern).replace("'", "")
    return pd.to_datetime(cells, format=form, utc=True).tz_localize(None).array


def _is_numeric(kind: Any) -> bool:
    return kind in ("NUMERIC", "REAL")


def _dense(rows: list[list[Any]], kinds: list[Any]) -> tuple[Any, dict[int, Any]]:
    cells = np.array(rows, dtype=object).reshape(len(rows), len(kinds))
    numeric = np.array([_is_numeric(kind) for kind in kinds], dtype=bool)
    body = np.zeros(cells.shape, order="F")
    body[:, numeric] = cells[:, numeric]
    return body, {j: cells[:, j] for j in np.flatnonzero(~numeric).tolist()}


def _sparse(rows: list[dict[int, Any]], kinds: list[Any]) -> tuple[Any, dict[int, Any]]:
    """An omitted nominal value is the first that is declared, so {0, 1, ...} can stay sparse as numbers."""
    from scipy import sparse

    def is_counted(kind: Any) -> bool:
        return (
            isinstance(kind, list)
            and kind[:1] == ["0"]
            and all(value and to_number(value) is not None and f"{float(value):g}" == value for value in kind)
        )

    texts = {
        j: np.full(len(rows), kind[0] if isinstance(kind, list) else None, dtype=object)
        for j, kind in enumerate(kinds)
        if not (_is_numeric(kind) or is_counted(kind))
    }
    values, indices, starts = [], [], [0]
    for i, row in enumerate(rows):
        for j, value in row.items():
            if j in texts:
                texts[j][i] = value
            else:
                values.append(np.nan if value is None else float(value))
                indices.append(j)
        starts.append(len(indices))
    return sparse.csr_matrix((values, indices, starts), shape=(len(rows), len(kinds)), dtype=float), texts
