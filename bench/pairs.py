"""Pairs of columns against PLINK 1.9 and R's praznik, side by side: python -m bench.pairs [NAME ...]

`plink1.9` and `Rscript` must be on the path. NAME is `boost`, `failed_calls`, `main_effects`, `quantity`,
`matrix`, `loop` or `scores`, and the default is all. It may also be a `.bed` file with cases and controls.
"""

import math
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from bed_reader import open_bed, to_bed
from numpy.typing import NDArray
from sklearn.metrics import adjusted_mutual_info_score

from bench.clock import heading, row, speed_up, warm
from bench.planted import PLANTED, genotypes
from gpuami import interactions, pairwise_ami, score_features
from gpuami.cli.measuring.timing import Timed, best_of, generate
from gpuami.devices.threads import thread_count

SAMPLED_PAIRS = 200

# The table is made factors before the clock starts. The quickest of as many runs as fit in a second counts.
R_SCRIPT = """
X <- matrix(readBin("{folder}/X", "integer", {n} * {d}, size = 1), {n})
X <- as.data.frame(lapply(seq_len({d}), function(j) factor(X[, j])), col.names = seq_len({d}))
Y <- factor(readBin("{folder}/y", "integer", {n}, size = 1))
library(praznik)
times <- c()
while (sum(times) < 1) times <- c(times, system.time({call})[["elapsed"]])
cat(min(times))
"""


def praznik(call: str, X: NDArray[Any], y: NDArray[Any]) -> Timed:
    """The time of an R expression in `X` and `Y`, which hold small whole numbers."""
    with TemporaryDirectory() as folder:
        np.ascontiguousarray(X.T, np.uint8).tofile(f"{folder}/X")
        y.astype(np.uint8).tofile(f"{folder}/y")
        script = R_SCRIPT.format(folder=folder, n=len(X), d=X.shape[1], call=call)
        return Timed(float(subprocess.check_output(["Rscript", "-e", script])), None)


def run(*command: Any) -> Timed:
    return best_of(lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True))


def against_plink(job: str, X: Any, y: NDArray[Any], target: float) -> Any:
    """Both stages are timed. A quantity goes against `--epistasis`, and two classes against BOOST."""
    ours, is_quantity = warm(lambda: interactions(X, y, device="cpu")), y.dtype.kind == "f"
    with TemporaryDirectory() as folder:
        stem, bed = Path(folder, "study"), Path(folder, "study.bed")
        properties = {"pheno": y + 1, "sex": np.ones(len(y), int), "chromosome": ["1"] * X.shape[1]}
        to_bed(bed, np.ma.filled(X.view(np.int8), -127), properties)
        options = ["--epistasis"] if is_quantity else ["--fast-epistasis", "boost"]
        theirs = run("plink1.9", "--bfile", stem, *options, "--threads", thread_count(None), "--out", stem)
        whole = run(sys.executable, "-m", "gpuami", "interactions", bed, "--device", "cpu")
    rival = f"PLINK's `{options[-1]}`"
    row(
        f"`interactions`, {len(X):,} x {X.shape[1]:,}, {job}",
        ours,
        rival,
        theirs,
        *speed_up(ours, theirs, target),
    )
    row("The same as a command", whole, rival, theirs, *speed_up(whole, theirs))
    return tuple(ours.result.loc[0, ["first", "second"]])


def boost() -> None:
    assert against_plink("two classes", *genotypes(5_000, 10_000), 10) == PLANTED


def failed_calls() -> None:
    X, y = genotypes(5_000, 10_000)
    calls = np.ma.MaskedArray(X.view(np.int8), np.random.default_rng(1).random(X.shape, np.float32) < 0.01)
    assert against_plink("1% of calls failed", calls, y, 10) == PLANTED


def main_effects() -> None:
    X, _ = genotypes(5_000, 10_000)
    risk = 0.3 * X[:, 20:25].sum(axis=1) + np.random.default_rng(1).logistic(size=len(X))
    against_plink("five strong variants", X, 1 * (risk > np.median(risk)), 10)


def quantity() -> None:
    X, y = genotypes(5_000, 10_000)
    trait = y + 0.3 * np.random.default_rng(1).normal(size=len(y))
    assert against_plink("a quantity", X, trait, 20) == PLANTED


def study(path: str) -> None:
    with open_bed(path) as file:
        calls = np.ma.masked_equal(file.read(dtype="int8", order="C"), -127)
        against_plink(Path(path).name, calls, file.pheno.astype(int) - 1, 10)


def matrix() -> None:
    X, y = genotypes(5_000, 2_000)
    ours = warm(lambda: pairwise_ami(X, device="cpu"))
    theirs = praznik(f"miMatrix(X, threads = {thread_count(None)})", X, y)
    row("`pairwise_ami`, 5,000 x 2,000", ours, "praznik's `miMatrix`", theirs, *speed_up(ours, theirs, 20))


def loop() -> None:
    """scikit-learn's time is extrapolated from a sample of the pairs."""
    X = np.random.default_rng(0).integers(5, size=(2_000, 1_000))
    ours, columns = warm(lambda: pairwise_ami(X, device="cpu")), X.T.copy()
    sample = best_of(lambda: [adjusted_mutual_info_score(*columns[j : j + 2]) for j in range(SAMPLED_PAIRS)])
    np.testing.assert_allclose(np.diag(ours.result, 1)[:SAMPLED_PAIRS], sample.result, atol=1e-10, rtol=0)
    theirs = Timed(sample.seconds * math.comb(len(columns), 2) / SAMPLED_PAIRS, None)
    job = "`pairwise_ami`, 2,000 x 1,000 of 5 values"
    row(job, ours, "a loop over scikit-learn", theirs, *speed_up(ours, theirs, 1000))


def scores() -> None:
    X, y = generate("wide")
    ours = warm(lambda: score_features(X, y, device="cpu"))
    theirs = praznik(f"miScores(X, Y, threads = {thread_count(None)})", X, y)
    row("`score_features`, `wide`", ours, "praznik's `miScores`", theirs, *speed_up(ours, theirs))


if __name__ == "__main__":
    heading("Job", "gpuami", "Rival", "Time", "Speed-up", "Target")
    jobs = {job.__name__: job for job in (boost, failed_calls, main_effects, quantity, matrix, loop, scores)}
    for name in sys.argv[1:] or jobs:
        jobs[name]() if name in jobs else study(name)
