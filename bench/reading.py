"""Reading a tall CSV file of mixed columns, beside pandas: python -m bench.reading"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bench.clock import at_most, heading, row
from gpuami.cli.measuring.timing import best_of
from gpuami.files.reading import read_training


def mixed_table(n_rows: int) -> pd.DataFrame:
    """Numbers with and without gaps, categories of 3 to 5,000 values, truth values, days and a label."""
    random = np.random.default_rng(0)

    def words(prefix: str, count: int) -> pd.Series:
        return pd.Series(random.integers(count, size=n_rows)).map(f"{prefix} {{}}".format)

    return pd.DataFrame(
        {
            "age": random.integers(18, 90, n_rows),
            "income": random.lognormal(10, 1, n_rows).round(2),
            "score": np.where(random.random(n_rows) < 0.1, np.nan, random.normal(size=n_rows).round(4)),
            "visits": random.poisson(3, n_rows),
            "plan": words("plan", 3),
            "state": words("state", 50).mask(random.random(n_rows) < 0.05),
            "shop": words("shop", 5000),
            "member": random.random(n_rows) < 0.3,
            "joined": np.datetime64("2015-01-01") + random.integers(3650, size=n_rows),
            "label": words("class", 2),
        }
    )


def main(n_rows: int = 500_000) -> None:
    heading("Task", "gpuami", "Against", "Ratio", "Target")
    with tempfile.TemporaryDirectory() as folder:
        mixed_table(n_rows).to_csv(path := Path(folder, "tall.csv"), index=False)
        theirs = best_of(partial(pd.read_csv, path), least=3)
        ours = best_of(partial(read_training, path), least=3)
        task, ratio = f"A mixed CSV file of {n_rows:,} rows", ours.seconds / theirs.seconds
        row(task, ours, f"`pandas.read_csv`, {theirs}", *at_most(ratio, 2))


if __name__ == "__main__":
    main()
