"""The nine UCI tables on which the docs repeat the paper's experiment."""

import json
from pathlib import Path

from gpuami.files.dataset import Dataset
from gpuami.files.options import ReadOptions
from gpuami.files.reading import read_training

# OpenML's name and version of each: three with only categories, three mixed, three with only numbers.
TABLES = {
    "car": 3,
    "kr-vs-kp": 1,
    "splice": 1,
    "adult": 2,
    "cmc": 1,
    "hypothyroid": 1,
    "letter": 1,
    "segment": 1,
    "spambase": 1,
}


def read_table(folder: Path, name: str) -> Dataset:
    """Reads the folder's file `NAME.*`, whose last column is the class.

    A text file cannot say that a column of numbers is a category. The folder's `index.json` may, as
    `[{"name": "cmc", "categorical": ["religion", ...]}, ...]`.
    """
    paths = sorted(path for path in folder.iterdir() if path.name.startswith(f"{name}."))
    if len(paths) != 1:
        raise ValueError(f"{folder} must hold one file such as {name}.csv, but it holds {len(paths)}")
    index = folder / "index.json"
    try:
        entries = json.loads(index.read_bytes()) if index.exists() else []
        categorical = [
            column for entry in entries if entry["name"] == name for column in entry["categorical"]
        ]
    except (ValueError, TypeError, KeyError):
        raise ValueError(f"{index} must be a JSON list of objects with `name` and `categorical`") from None
    return read_training(paths[0], ReadOptions(categorical=tuple(categorical)))
