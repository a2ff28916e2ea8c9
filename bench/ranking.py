"""Rankings and panels beside their rivals: python -m bench.ranking [NAME ...] [--data FOLDER]

NAME is `bed` (beside `plink1.9`; it writes 1 GB to the temporary folder), `glm` (`plink2`), `markers` (the
package `illico`), `panels` (R's praznik) or `tests` (SciPy). The default is all. The folder is that of
`bench.selection`; without it the real tables are left out.
"""

import argparse
import resource
import sys
import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import sparse, stats

from bench.clock import at_most, heading, row, speed_up, warm
from bench.pairs import praznik, run
from gpuami import AMISelector, rank_features
from gpuami.cli.measuring.timing import generate
from gpuami.data.genotypes import FAILED_CALL, HEADER, pack
from gpuami.devices.threads import thread_count

DRAWN_VARIANTS = 1000


def write_study(stem: Path, n: int, d: int, failed: float = 0.01) -> None:
    """Allele frequencies are 1 to 50%, and a share of calls fail. Variants repeat, with the people moved."""
    rng, shape = np.random.default_rng(0), (DRAWN_VARIANTS, n)
    share = rng.uniform(0.01, 0.5, (DRAWN_VARIANTS, 1))
    calls = sum((rng.random(shape, np.float32) < share).view(np.int8) for _ in range(2))
    store = pack(np.where(rng.random(shape, np.float32) < failed, FAILED_CALL, calls))
    with stem.with_suffix(".bed").open("wb") as file:
        file.write(HEADER)
        for start in range(0, d, DRAWN_VARIANTS):
            file.write(np.roll(store[: d - start], start // DRAWN_VARIANTS, axis=1).tobytes())
    stem.with_suffix(".bim").write_text(
        "".join(f"{1 + j * 22 // d}\trs{j}\t0\t{j + 1}\tA\tG\n" for j in range(d))
    )
    stem.with_suffix(".fam").write_text("".join(f"f{i} p{i} 0 0 1 {rng.integers(1, 3)}\n" for i in range(n)))


def bed() -> None:
    for n, d, options in (
        (1000, 28_501, ["--fdr", 0.05]),
        (16_000, 250_000, []),
        (16_000, 250_000, ["--fdr", 0.05]),
    ):
        with TemporaryDirectory() as folder:
            write_study(stem := Path(folder, "study"), n, d)
            ours = run(sys.executable, "-m", "gpuami", "rank", f"{stem}.bed", "-o", f"{stem}.csv", *options)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
            theirs = run("plink1.9", "--bfile", stem, "--model", "--out", stem)
        job = f"`{' '.join(map(str, ['gpuami rank', *options]))}`, {n:,} x {d:,}, at most {peak:.0f} MB"
        times = ours.seconds / theirs.seconds
        ratio = (f"{times:.2f}x", "") if options else at_most(times, 2)
        row(job, ours, "PLINK's `--model`", theirs, *ratio)


def glm(data: Path | None) -> None:
    """The trait, the 20 strata and the 12 covariates are drawn at random."""
    rng, threads = np.random.default_rng(0), thread_count(None)
    for shape, failed in [(None, 0)] * (data is not None) + [((5000, 20_000), 0.01), ((16_000, 100_000), 0)]:
        with TemporaryDirectory() as folder:
            stem, name = Path(folder, "study"), "`for.exercise`"
            if shape is not None:
                write_study(stem, *shape, failed)
                name = f"{shape[0]:,} x {shape[1]:,}, {failed:.0%} of calls failed"
            elif data is not None:
                with tarfile.open(data / "two-ancestries.tar.xz") as archive:
                    archive.extractall(folder, filter="data")
            people = pd.read_csv(f"{stem}.fam", sep=r"\s+", usecols=[0, 1], names=["FID", "IID"])
            traits, covariates, n = f"{stem}.txt", f"{stem}.cov", len(people)
            people.assign(trait=rng.normal(size=n), site=rng.integers(20, size=n)).to_csv(
                traits, sep=" ", index=False
            )
            people.join(pd.DataFrame(rng.normal(size=(n, 12))).add_prefix("c")).to_csv(
                covariates, sep=" ", index=False
            )
            options = "--labels", traits, "--target", "trait", "--strata", "site", "-o", f"{stem}.csv"
            ours = run(sys.executable, "-m", "gpuami", "rank", f"{stem}.bed", *options)
            files = "--bfile", stem, "--pheno", traits, "--pheno-name", "trait", "--covar", covariates
            theirs = run("plink2", *files, "--glm", "hide-covar", "--threads", threads, "--out", stem)
        row(
            f"`gpuami rank --strata`, a quantity, {name}",
            ours,
            "`plink2 --glm`",
            theirs,
            *speed_up(ours, theirs, 2),
        )


def markers(data: Path | None) -> None:
    """pbmc3k's cells are drawn with replacement and their values jittered. Groups divide the cell types."""
    if data is None:
        return
    from anndata import AnnData
    from illico import asymptotic_wilcoxon

    rng, cells = np.random.default_rng(0), sparse.load_npz(data / "pbmc.npz")
    X = cells[rows := rng.integers(cells.shape[0], size=30_000)]
    X.data *= rng.uniform(0.9, 1.1, X.nnz).astype(X.dtype)
    with np.load(data / "pbmc.npz") as file:
        place = np.lexsort((rng.random(len(rows)), file["y"][rows])).argsort()
    for n_groups, target in (10, 2), (200, 1):
        given = AnnData(X, obs={"group": pd.Categorical((place * n_groups // len(rows)).astype(str))})
        ours = warm(partial(rank_features, given, "group", per_class=True))
        settings = {
            "is_log1p": True,
            "group_keys": "group",
            "reference": None,
            "n_threads": thread_count(None),
        }
        theirs = warm(partial(asymptotic_wilcoxon, given, **settings))
        row(
            f"Markers of {n_groups} groups, 30,000 x 2,000",
            ours,
            "illico",
            theirs,
            *speed_up(ours, theirs, target),
        )


def panels() -> None:
    X, y = generate("wide")
    for method, target in ("jmi", 10), ("cmim", 2):
        ours = warm(partial(AMISelector(50, method=method, device="cpu").fit, X, y))
        theirs = praznik(f"{method.upper()}(X, Y, 50, threads = {thread_count(None)})", X, y)
        row(
            f"{method.upper()}, 50 columns of `wide`",
            ours,
            "praznik",
            theirs,
            *speed_up(ours, theirs, target),
        )


def tests() -> None:
    for kind, name in ("wide", "genotypes"), ("dense", "real values"):
        X, y = generate(kind, (1000, 20_000))
        ours = warm(partial(rank_features, X, y, device="cpu"))
        theirs = warm(partial(stats.mannwhitneyu, X[y == 0], X[y == 1]))
        row(
            f"`rank_features`, 1,000 x 20,000 {name}",
            ours,
            "SciPy's rank-sum test",
            theirs,
            *speed_up(ours, theirs),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--data", type=Path, help="the folder of real tables")
    options = parser.parse_args()
    on_real = {job.__name__: partial(job, options.data) for job in (glm, markers)}
    jobs: dict[str, Callable[[], None]] = {"bed": bed, **on_real, "panels": panels, "tests": tests}
    heading("Job", "gpuami", "Rival", "Time", "Speed-up", "Target")
    for name in options.names or jobs:
        jobs[name]()
