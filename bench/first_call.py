"""The first call in a new process, at default settings: python -m bench.first_call FOLDER

FOLDER holds real tables, as for `bench.accuracy`. Each process has an empty home, and finds only the kernels
that came with the install. So run this with a Python into which gpuami was installed as users do it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.accuracy import tables
from bench.clock import heading, row

LOAD = "import numpy as np, time; X, y, categorical = np.load('table.npz').values()"
FITS = {
    "Tree": "AMITreeClassifier(categorical_features=categorical)",
    "Depth 4": "AMITreeClassifier(max_depth=4, categorical_features=categorical)",
    "Forest": "AMIForestClassifier(categorical_features=categorical)",
    "Selector": "AMISelector(categorical_features=categorical)",
}
FIRST_AND_WARM = """
import gpuami
model = gpuami.{}
for _ in range(4):
    start = time.perf_counter()
    model.fit(X, y)
    print(time.perf_counter() - start)
    model.set_params(device="cpu")
"""
SCRIPTS = (
    f"import gpuami; gpuami.{FITS['Forest']}.fit(X, y).predict(X)",
    "from sklearn.ensemble import RandomForestClassifier as F; F(n_jobs=-1).fit(X, y).predict(X)",
)


def run(code: str, folder: str) -> tuple[float, list[float]]:
    """The seconds that a new process takes, and the numbers that it prints."""
    with tempfile.TemporaryDirectory() as home:
        given = {"HOME": home, "PATH": os.environ["PATH"]}
        start, command = time.perf_counter(), [sys.executable, "-c", f"{LOAD}\n{code}"]
        done = subprocess.run(command, cwd=folder, env=given, check=True, stdout=subprocess.PIPE)
        return time.perf_counter() - start, list(map(float, done.stdout.split()))


def main(folder: Path, only: list[str]) -> None:
    heading("Table", *(f"{name}: first, warm" for name in FITS), "A forest's script", "scikit-learn's")
    with tempfile.TemporaryDirectory() as work:
        for name, *arrays in tables(folder, only):
            np.savez(Path(work, "table.npz"), *arrays)
            fits = [run(FIRST_AND_WARM.format(model), work)[1] for model in FITS.values()]
            scripts = [min(run(script, work)[0] for _ in range(2)) for script in SCRIPTS]
            row(
                name,
                *(f"{first:.2f}, {min(warm):.2f}" for first, *warm in fits),
                *(f"{s:.2f}" for s in scripts),
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[])
    main(**vars(parser.parse_args()))
