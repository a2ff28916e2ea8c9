"""`gpuami compare`, the paper's experiment: five trees, trained on the same few rows and tested on the rest.

A *cell* is one table at one training size.
"""

import math
import re
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import stdtrit

from gpuami.api.predict import predict
from gpuami.cli.command import argument, count, option
from gpuami.cli.job import Facts, is_table, stem
from gpuami.cli.measuring import Experiment, Problem, draw_line, panels, with_legend
from gpuami.cli.measuring.timing import best_of
from gpuami.cli.options import plot_option
from gpuami.cli.tables import Listing
from gpuami.devices import Hardware
from gpuami.devices.threads import thread_count
from gpuami.exports.charts import PALETTE, set_title

ALGORITHMS = {"aid3": "AID3", "id3": "ID3", "c45": "C4.5", "cart": "CART", "ami": "Default"}
SIZES = (200, 400, 600, 800, 1000)
RUNS = 50
FEWEST_TEST_ROWS = 30
TRIAL_COLUMNS = ["table", "rows", "run", "algorithm", "accuracy", "leaves", "seconds"]
FITS_PER_PROCESS = 200  # fewer would not repay its start
CELLS_PER_FIT = 1e6  # what a small fit costs, in the cells by which "auto" chooses a device
CELL = ["table", "rows"]
LEADERS = ("aid3", "ami")  # the paper's tree and ours, each set against all the others
ALL = "all"
_NO_TABLE = re.compile(
    r"(\.|readme|licen[cs]e).*|.*\.(json|toml|md|html|names|png|svg|pdf|gpuami|bim|fam)", re.IGNORECASE
)


def _sizes(text: str) -> list[int]:
    if not re.fullmatch(r" *[1-9][0-9]* *(, *[1-9][0-9]* *)*", text):
        raise click.BadParameter("give numbers of rows with commas between, such as 200,400,1000")
    return sorted(set(map(int, text.split(","))))


class CompareCommand(Experiment):
    """Run the AID3 paper's experiment on files, folders of files, or samples.

    AID3, ID3, C4.5, CART and the default tree are trained on the same random rows and tested on all the
    others. The fits are small, so --n-jobs counts processes of one thread each.
    """

    FILES = "curves.png", "summary.csv", "differences.csv", "trials.csv"
    data = argument("data", nargs=-1, required=True)
    sizes: list[int] = option("--sizes", "Training rows.", "N,...", _sizes, default=",".join(map(str, SIZES)))
    runs: int = count("--runs", "Splits at each size.", least=2, default=RUNS)
    seed: int = count("--seed", "The seed of the splits.", least=0, default=0)
    plot = plot_option("Draw the learning curves to this file.")

    def main(self) -> None:
        self.files = list(dict.fromkeys(_files(self.data)))
        self.inputs = [*(path for path in self.inputs if path not in self.data), *self.files]
        super().main()

    def work(self) -> Facts:
        problems, taken = {}, [ALL, *map(stem, self.files)]
        for file in self.files:  # each goes by its stem, or by its path if that is ambiguous
            name = stem(file) if taken.count(stem(file)) == 1 else "./" * (file == stem(file)) + file
            usable = usable_sizes(problem := Problem.of(self.read(file)), self.sizes)
            if skipped := ", ".join(str(size) for size in self.sizes if size not in usable):
                self.note(f"{name}: skipping sizes {skipped}, which leave under {FEWEST_TEST_ROWS} test rows")
            if usable:
                problems[name] = problem
        if not problems:
            needed = self.sizes[0] + FEWEST_TEST_ROWS
            raise ValueError(f"no table has the {needed:,} rows needed; give smaller --sizes")
        report = partial(self.progress, "Comparing")
        trials = compare(problems, self.sizes, self.runs, self.seed, self.hardware, report)
        frames = cells(trials), differences(trials), trials
        texts = (Listing(list(frame), [frame[name] for name in frame]).render("csv") for frame in frames)
        self.save(lambda: learning_curves(frames[0]), *texts)
        self.printed = "\n\n".join(listing.render() for listing in listings(trials))
        return {}


def _files(data: Sequence[str]) -> Iterator[str]:
    for source in data:
        if not Path(source).is_dir() or is_table(Path(source)):
            yield source
        elif found := [p for p in Path(source).iterdir() if is_table(p) and not _NO_TABLE.fullmatch(p.name)]:
            yield from map(str, sorted(found))
        else:
            raise ValueError(f"{source}: the folder holds no data files")


def usable_sizes(problem: Problem, sizes: Sequence[int]) -> list[int]:
    """The training sizes that leave enough rows to test on."""
    return [size for size in sorted(set(sizes)) if size + FEWEST_TEST_ROWS <= len(problem.labels)]


def run_trials(
    name: str, problem: Problem, sizes: Sequence[int], seed: int, run: int, hardware: Hardware
) -> list[tuple[Any, ...]]:
    """The rows of `TRIAL_COLUMNS` for one run on one table."""
    order, trials = np.random.default_rng([seed, run]).permutation(len(problem.labels)), list[Any]()
    for size in usable_sizes(problem, sizes):
        training, found = problem.part(order[:size]), {}
        # The first to fit finds the caches cold, so they take turns.
        for algorithm in np.roll(list(ALGORITHMS), run).tolist():
            fits = 1 if trials else 2  # a process may have yet to load this table's kernels
            seconds, model = best_of(partial(training.fit, algorithm, hardware), fits, fits)
            # Predicting every row is quicker than copying out those to test on.
            right = predict(model, problem.matrix, hardware, drift=False) == problem.labels
            found[algorithm] = right[order[size:]].mean(), model.tree.n_leaves, seconds
        trials += [(name, size, run, algorithm, *found[algorithm]) for algorithm in ALGORITHMS]
    return trials


def compare(
    problems: Mapping[str, Problem],
    sizes: Sequence[int] = SIZES,
    runs: int = RUNS,
    seed: int = 0,
    hardware: Hardware | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> pd.DataFrame:
    """A row of `TRIAL_COLUMNS` for each fit, with accuracy from 0 to 1. Only the times vary between calls.

    A run shuffles the table once and trains on its first rows, so smaller sets lie within larger ones.
    `hardware.n_jobs` counts processes, of one thread each. `progress` is told the share that is done.
    """
    hardware = hardware or Hardware()
    fits = runs * len(ALGORITHMS) * sum(len(usable_sizes(problem, sizes)) for problem in problems.values())
    # "auto" is settled once, since times from two devices could not be compared.
    opened = hardware.open(fits * CELLS_PER_FIT, may_copy=False)
    device = opened.name if hardware.device == "auto" else hardware.device
    most = 1 if device.startswith("cuda") else max(fits // FITS_PER_PROCESS, 1)
    # Fits this small are mostly Python, so threads would only take turns. Ctrl-C is for the parent alone.
    quiet = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    pool = Parallel(min(thread_count(hardware.n_jobs), most), return_as="generator", mmap_mode="c", **quiet)
    each, trials = replace(hardware, device=device, n_jobs=1), []
    tasks = [delayed(run_trials)(*p, sizes, seed, run, each) for p in problems.items() for run in range(runs)]
    try:
        for done, found in enumerate(pool(tasks), 1):
            trials += found
            progress(done / len(tasks))
    except BrokenExecutor:
        raise ChildProcessError("a worker died, perhaps for lack of memory; give fewer --n-jobs") from None
    return pd.DataFrame(trials, columns=TRIAL_COLUMNS)


def cells(trials: pd.DataFrame) -> pd.DataFrame:
    """For each cell and algorithm: mean accuracy, its variance over runs, mean leaves and median seconds."""
    summary = trials.groupby([*CELL, "algorithm"], sort=False, as_index=False).agg(
        runs=("run", "size"),
        accuracy=("accuracy", "mean"),
        variance=("accuracy", "var"),
        leaves=("leaves", "mean"),
        seconds=("seconds", "median"),
    )
    return summary.assign(margin=margin(summary["variance"], summary["runs"]))


def margin(variance: pd.Series, count: pd.Series) -> pd.Series:
    """Half the width of Student's 95% interval for a mean."""
    return stdtrit(count - 1, 0.975) * np.sqrt(variance / count)


def differences(trials: pd.DataFrame) -> pd.DataFrame:
    """Each leader's accuracy less each rival's on the same splits, with the `margin` of a 95% interval.

    Where `rows` is `ALL`, a run's sizes were averaged first, since they share rows. Where `table` is
    too, the interval is over the tables' means, and so speaks of other tables like them.
    """
    accuracy = by_algorithm(trials, [*CELL, "run"], "accuracy")
    pairs = {(a, b): accuracy[a] - accuracy[b] for a in LEADERS for b in ALGORITHMS if a != b}
    gaps = pd.concat(pairs, names=["algorithm", "rival"]).rename("gap").reset_index()
    key = ["algorithm", "rival", *CELL]
    by_run = gaps.assign(rows=ALL).groupby([*key, "run"], sort=False, as_index=False)["gap"].mean()
    levels = [gaps, by_run]
    if trials["table"].nunique() > 1:
        levels.append(by_run.groupby(key, sort=False, as_index=False)["gap"].mean().assign(table=ALL))
    found = pd.concat(levels).groupby(key, sort=False, as_index=False)["gap"].agg(["mean", "var", "count"])
    return found[key].assign(difference=found["mean"], margin=margin(found["var"], found["count"]))


def by_algorithm(frame: pd.DataFrame, index: list[str], figure: str) -> pd.DataFrame:
    return frame.pivot_table(figure, index, "algorithm", sort=False)[list(ALGORITHMS)]


def listings(trials: pd.DataFrame) -> Iterator[Listing]:
    """Accuracy, variance, size, time, paired differences, and a tally of the paper's claims."""
    summary, gaps = cells(trials), differences(trials)
    measured = "accuracy", "variance", "leaves", "seconds"
    accuracy, variance, leaves, seconds = (by_algorithm(summary, CELL, figure) for figure in measured)
    yield figures("Accuracy, in percent", accuracy * 100, ".2f", each_size=True)
    yield figures("Variance of accuracy over runs, in points squared", variance * 1e4, ".2f", each_size=True)
    yield figures("Leaves, mean over sizes", leaves, ",.1f")
    yield figures("Training time in ms: median over runs, mean over sizes", seconds * 1000, ",.2f")
    for leader in LEADERS:
        own = gaps.query("algorithm == @leader and rows == @ALL").groupby("table", sort=False)
        spell = "{:+z.2f} ± {:.2f}".format
        rows = [[name, *map(spell, 100 * gap.difference, 100 * gap.margin)] for name, gap in own]
        title = f"{ALGORITHMS[leader]}'s lead in accuracy over each rival, in points, with 95% intervals"
        header = ["Table", *(ALGORITHMS[rival] for rival in ALGORITHMS if rival != leader)]
        yield Listing.of_rows(header, rows, title, n_labels=1)
    yield tally(gaps, variance, seconds)


def figures(title: str, wide: pd.DataFrame, pattern: str, each_size: bool = False) -> Listing:
    """A row for each cell or table, and one for their mean, in which every table weighs the same."""
    tables = wide.groupby("table", sort=False).mean()
    labels = ["Table", "Rows"] if each_size else ["Table"]
    names = [[name, f"{rows:,}"] for name, rows in wide.index] if each_size else [[n] for n in tables.index]
    rows = list(zip(names, (wide if each_size else tables).values, strict=True))
    if len(rows) > 1:
        rows.append(([ALL] * len(labels), tables.mean().values))
    texts = [[*name, *(format(value, pattern) for value in values)] for name, values in rows]
    return Listing.of_rows([*labels, *ALGORITHMS.values()], texts, title, n_labels=1)


def tally(gaps: pd.DataFrame, variance: pd.DataFrame, seconds: pd.DataFrame) -> Listing:
    """The paper claims that AID3 is more accurate, steadier and quicker."""
    columns = {}
    for rival, own in gaps.query("algorithm == 'aid3' and rows != @ALL").groupby("rival", sort=False):
        ahead, behind = ((sign * own["difference"] > own["margin"]).sum() for sign in (1, -1))
        columns[ALGORITHMS[rival]] = {
            "Cells: more accurate": str(ahead),
            "Cells: within the interval": str(len(own) - ahead - behind),
            "Cells: less accurate": str(behind),
            "Best cell, in points": f"{100 * own['difference'].max():+z.2f}",
            "Worst cell, in points": f"{100 * own['difference'].min():+z.2f}",
            "Cells: lower variance": str((variance["aid3"] < variance[rival]).sum()),
            "Cells: higher variance": str((variance["aid3"] > variance[rival]).sum()),
            "Cells: trains in less time": str((seconds["aid3"] < seconds[rival]).sum()),
            "Time, as a multiple": f"{seconds['aid3'].sum() / seconds[rival].sum():.2f}",
        }
    rows = pd.DataFrame(columns).reset_index().values.tolist()
    title = "AID3 against each rival; a cell is a table at one size"
    return Listing.of_rows(["", *columns], rows, title, n_labels=1)


def learning_curves(cells: pd.DataFrame) -> Any:
    """A figure with a panel for each table: accuracy against training rows."""
    tables = cells.groupby("table", sort=False)
    across = math.ceil(math.sqrt(tables.ngroups))
    axes = panels(math.ceil(tables.ngroups / across), across)
    for ax, (name, table) in zip(axes, tables, strict=False):
        for number, (algorithm, own) in enumerate(table.groupby("algorithm", sort=False)):
            mean, margin = 100 * own["accuracy"], 100 * own["margin"]
            draw_line(ax, number, own["rows"], mean, ALGORITHMS[algorithm])
            low, high = (mean - margin).clip(0), (mean + margin).clip(upper=100)
            ax.fill_between(own["rows"], low, high, color=PALETTE[number], alpha=0.13, lw=0)
        set_title(ax, str(name), weight="bold")
    for unused in axes[tables.ngroups :]:
        unused.remove()
    ax.figure.supxlabel("Training rows (bands are 95% intervals of the mean)", size=10)
    ax.figure.supylabel("Accuracy on the other rows (%)", size=10)
    return with_legend(ax)
