"""`gpuami interactions`."""

import hashlib
import math
import os
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from gpuami.api.pairs import find_pairs, open_columns
from gpuami.cli.command import INPUT, count, option, output_file
from gpuami.cli.discovery.rank import X_NAMES, DiscoveryJob
from gpuami.cli.job import Dataset, Facts
from gpuami.cli.options import columns_option, plot_option
from gpuami.cli.tables import csv_cell
from gpuami.data.genotypes import FEMALE, MALE
from gpuami.data.phrases import counted, listed
from gpuami.data.schema import Schema
from gpuami.exports.charts import rates_chart, save_figure
from gpuami.files.options import ReadOptions
from gpuami.scoring.pairs.interactions import Query, find_interactions
from gpuami.scoring.pairs.scan import is_checkpoint
from gpuami.scoring.pairs.screen import MOST_VALUES
from gpuami.scoring.pairs.study import Study

ALPHA = 0.05
GENOTYPE_CLUMP = 0.5
SIDES = "first", "second"
NOTE_SECONDS = 60  # between notes of progress, where there is no terminal to draw a bar on


class InteractionsCommand(DiscoveryJob):
    """Test every pair of columns of DATA for an interaction, and list the best.

    A pair interacts if it tells more about the target than its two columns' separate effects explain. A scan
    screens the pairs, and regression confirms the best. A scan that is stopped goes on from where it was,
    when the same command is given again.
    """

    top: int | None = count("--top", "List the K best. [default: 100, or all of --pairs]", "K")
    plot: str | None = plot_option("Draw the best pair's table of rates.")
    covariates: tuple[str, ...] = columns_option(
        "--covariates", "Adjust for these columns. They may be in --labels.", may_be_empty=False
    )
    pairs: str | None = option(
        "--pairs", "Test only these: an earlier result, or two columns of names.", "FILE", INPUT
    )
    clump: float | None = option(
        "--clump",
        "List only the best of the pairs whose columns are correlated beyond R2; 1 lists all. "
        f"[default: {GENOTYPE_CLUMP} in a scan of genotypes]",
        "R2",
        float,
    )
    max_bins: int | None = option(
        "--max-bins", "Cut a column with more values into so many bins. [default: by the rows]", "N", int
    )
    checkpoint: str | None = output_file(
        "--checkpoint", "Where the scan saves its state. [default: -o's name with .resume, or in the cache]"
    )
    _noted: float | None = None  # the time of the last note of progress

    def check(self) -> None:
        super().check()
        if self.max_bins is not None and not 2 <= self.max_bins <= MOST_VALUES:
            raise ValueError(f"--max-bins must be from 2 to {MOST_VALUES}")
        Query(clump=self.clump)
        self.reading = replace(self.reading, covariates=self.covariates)

    def work(self) -> Facts:
        data, is_scanned, clump = self.read(), self.pairs is None, self.clump
        if clump is None and is_scanned and data.alleles is not None:
            clump = GENOTYPE_CLUMP
        checkpoint, names = self._checkpoint() if is_scanned else None, np.array(data.names, object)
        search = Query(self.top, self.missing_of(data), self.max_bins, clump, checkpoint, self._report)
        self.progress("Packing", None)
        where = {"is_scanned": is_scanned, "on_cluster": self.scheduler is not None}
        schema, columns = open_columns(data.features, data.categorical, search, self.hardware, **where)
        schema = replace(getattr(data, "schema", schema), names=data.names)  # workers hold only numbers
        pairs = None if self.pairs is None else find_pairs(read_pairs(self.pairs, names), schema)
        rows = self.target_of(data), data.strata, self._covariates(data)
        table, n_pairs, study = find_interactions(columns, schema, search, *rows, pairs)
        if lacking := data.n_rows - len(study.rows):
            self.note(f"Left out {counted(lacking, 'row')} with a missing covariate")
        if strong := names[study.strong].tolist():
            self.note(f"Adjusted for the strongest single columns: {listed(strong)}")
        limit = ALPHA / max(n_pairs, 1)
        n_hits = int(np.count_nonzero(table["p_value"] <= limit))
        self.note(
            f"Tested {counted(n_pairs, 'pair')}; listed {n_hits:,} with p below {limit:.2g}, "
            f"which is {ALPHA:.0%} after Bonferroni's correction"
        )
        if self.plot is not None and table["n"][:1].any():
            save_figure(draw_rates(study, schema, [int(table[side][0]) for side in SIDES]), self.plot)
        facts = {"rows": data.n_rows, "columns": len(names), "pairs": n_pairs, "significant": n_hits}
        self.deliver_table(with_variants(table, data))
        if checkpoint is not None and is_checkpoint(checkpoint):
            checkpoint.unlink(missing_ok=True)
        return facts | {"adjusted_for": strong}

    def _covariates(self, data: Dataset) -> list[Any] | None:
        """Men have one copy of chromosome X, so two of its variants together tell the sex."""
        columns = [] if data.covariates is None else [column for _, column in data.covariates.items()]
        has_x = data.chromosomes is not None and np.isin(data.chromosomes, X_NAMES).any()
        if has_x and data.sex is not None and len(set(data.sex)) > 1:
            self.note("Adjusted for sex, since there are variants of chromosome X")
            columns += [data.sex == MALE, data.sex == FEMALE]
        return columns or None

    def _checkpoint(self) -> Path | None:
        if self.checkpoint is not None:
            return Path(self.checkpoint)
        if self.output not in (None, "-") and not Path(self.output).absolute().is_relative_to("/dev"):
            path = Path(f"{self.output}.resume")
        else:
            settings = self.reading, self.top, self.omit_missing, self.max_bins, self.clump
            job = repr((str(Path(self.data).absolute()), settings))
            name = hashlib.sha256(job.encode()).hexdigest()[:16]
            path = user_cache_path("gpuami") / "scans" / f"{name}.resume"
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
        if os.access(path.parent, os.W_OK):
            return path
        self.note(f"{path.parent} cannot be written to, so this scan cannot be resumed; give --checkpoint")
        return None

    def _report(self, done: int, total: int) -> None:
        """Shows the scan's progress."""
        text, now = f"{done:,} of {counted(total, 'pair')}", time.monotonic()
        if self._noted is None:
            self._noted = now
            self.note(f"Resuming after {text}" if done else "")
        elif now - self._noted > NOTE_SECONDS and not sys.stderr.isatty():
            self._noted = now
            self.note(f"Scanned {text}")
        self.progress(f"Scanned {text}", done / max(total, 1))


def read_pairs(path: str, names: NDArray[Any]) -> list[list[str]]:
    """The two names on each line, under any header that has `SIDES`. A result's CSV may have escaped them."""
    from gpuami.files.ids import to_keys
    from gpuami.files.sources import open_file

    with open_file(path, ReadOptions(header=False)) as file:
        table = file.read_whole(range(file.width))
        lines = np.column_stack([to_keys(table.column(j)) for j in range(file.width)])
        if set(SIDES) <= set(header := [cell.lower() for cell in lines[0]]):
            lines = lines[1:, [header.index(side) for side in SIDES]]
        elif file.width != 2:
            raise ValueError("--pairs needs two names on each line, or the columns first and second")
    escaped = {f"'{name}": name for name in names if csv_cell(name).lstrip('"') != name}
    return [[escaped.get(name, name) for name in pair] for pair in lines.tolist()]


def with_variants(table: dict[str, NDArray[Any]], data: Dataset) -> dict[str, Any]:
    """With names, and for genotypes each variant's place and the allele that `beta` counts."""
    cells = table | {side: np.array(data.names, object)[table[side]] for side in SIDES}
    if data.alleles is not None and data.chromosomes is not None and data.positions is not None:
        known = {"chromosome": data.chromosomes, "position": data.positions, "allele": data.alleles[:, 0]}
        cells |= {f"{side}_{name}": values[table[side]] for side in SIDES for name, values in known.items()}
    return cells


def draw_rates(study: Study, schema: Schema, pair: list[int]) -> Any:
    """A figure. Of more than two classes, it shows the one whose share differs most between the cells."""
    variables = study.variables(pair)
    first, second = (variables[column] for column in pair)
    present = (first.groups >= 0) & (second.groups >= 0)
    shape = first.groups.max() + 1, second.groups.max() + 1
    cells = (first.groups * shape[1] + second.groups)[present]
    counts = np.bincount(cells, minlength=math.prod(shape))
    sums = np.array([np.bincount(cells, values[present], len(counts)) for values in study.base.outcome])
    spreads = (sums**2 / counts.clip(min=1)).sum(axis=1) - sums.sum(axis=1) ** 2 / max(len(cells), 1)
    shown = int(spreads.argmax()) if len(sums) > 2 else -1
    rates = study.origin + study.unit * sums[shown] / np.where(counts, counts, np.nan)
    title = f"Share of class {study.classes[shown]}" if len(sums) > 1 else "Mean of the target"

    def label(column: int, group: int) -> str:
        values = variables[column].values[variables[column].groups == group]
        if np.isnan(low := values.min()):
            return "missing"
        if low < (high := values.max()):
            return f"{low:.3g} to {high:.3g}" if variables[column].is_ordered else "others"
        return schema.vocabularies[column][int(low)] if column in schema.vocabularies else f"{low:g}"

    axes = {schema.name(j): [label(j, i) for i in range(n)] for j, n in zip(pair, shape, strict=True)}
    return rates_chart(axes, rates.reshape(shape), counts.reshape(shape), title)
