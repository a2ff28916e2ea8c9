"""`gpuami interactions`."""

import hashlib
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gpuami.api.pairs import search_pairs
from gpuami.cli.command import FILE, option
from gpuami.cli.discovery import DiscoveryJob
from gpuami.cli.job import Result
from gpuami.cli.options import count_option, format_of, format_option
from gpuami.cli.outputs import check_outputs
from gpuami.cli.tables import TABLE_FORMATS, Table
from gpuami.data.phrases import counted
from gpuami.scoring.interactions import FINE_BINS, MOST_VALUES, Progress, is_checkpoint
from gpuami.scoring.targets import Target

ALPHA = 0.05
NOTE_SECONDS = 60  # between notes of progress, where there is no terminal to draw a bar on


class Interactions(DiscoveryJob):
    """Test every pair of columns of DATA for an interaction, and list the best.

    A pair interacts if it tells more about the target than its two columns' separate effects explain. A scan
    that is stopped goes on from where it was, when the same command is given again.
    """

    top: int = count_option("--top", "List the K best.", metavar="K", default=100)
    format: str = format_option(TABLE_FORMATS)
    max_bins: int | None = option(
        "--max-bins",
        "Cut a column with more values into so many bins. [default: by the rows]",
        type=int,
        metavar="N",
    )
    checkpoint: str | None = option(
        "--checkpoint",
        "Where the scan saves its state. [default: -o's name with .resume, or else in the cache folder]",
        type=FILE,
        metavar="FILE",
    )

    def check(self) -> None:
        super().check()
        self.format = self.format or format_of(self.output, TABLE_FORMATS)
        if self.max_bins is not None and not 2 <= self.max_bins <= MOST_VALUES:
            raise ValueError(f"--max-bins must be from 2 to {MOST_VALUES}")

    def work(self) -> Result:
        if self.checkpoint is not None:
            check_outputs([*self.outputs, self.checkpoint], self.inputs)
        data, checkpoint = self.read(), self._checkpoint()
        self.progress("Packing", None)
        target = (
            self.target_of(data) if data.quantity is None else Target.of_quantity(data.quantity, FINE_BINS)
        )
        settings: dict[str, Any] = {
            "top": self.top,
            "missing": self.missing_of(data),
            "max_bins": self.max_bins,
        }
        report, counts = self._reporter()
        _, found = search_pairs(
            data.features,
            (target, self.strata_of(data)),
            data.categorical,
            self.hardware,
            settings,
            on_cluster=self.scheduler is not None,
            checkpoint=checkpoint,
            progress=report,
        )
        names, n_pairs = np.array(data.names, object), counts[-1]
        found |= {side: names[found[side]] for side in ("first", "second")}
        limit = ALPHA / max(n_pairs, 1)
        n_hits = int(np.count_nonzero(found["p_value"] <= limit))
        self.note(
            f"Tested {counted(n_pairs, 'pair')}; listed {n_hits:,} with p below {limit:.2g}, "
            f"which is {ALPHA:.0%} after Bonferroni's correction"
        )
        rows = list(zip(*(cells.tolist() for cells in found.values()), strict=True))
        facts = {
            "rows": data.features.shape[0],
            "columns": len(names),
            "pairs": n_pairs,
            "significant": n_hits,
        }
        result = self.deliver(facts, Table(list(found), rows, formats={"p_value": ".2g"}).render(self.format))
        if checkpoint is not None and is_checkpoint(checkpoint):
            checkpoint.unlink(missing_ok=True)
        return result

    def _checkpoint(self) -> Path | None:
        if self.checkpoint is not None:
            return Path(self.checkpoint)
        if self.output not in (None, "-") and not Path(self.output).absolute().is_relative_to("/dev"):
            path = Path(f"{self.output}.resume")
        else:
            from platformdirs import user_cache_path

            job = repr(
                (str(Path(self.data).absolute()), self.reading, self.top, self.omit_missing, self.max_bins)
            )
            path = (
                user_cache_path("gpuami")
                / "scans"
                / f"{hashlib.sha256(job.encode()).hexdigest()[:16]}.resume"
            )
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
        if os.access(path.parent, os.W_OK):
            return path
        self.note(f"{path.parent} cannot be written to, so this scan cannot be resumed; give --checkpoint")
        return None

    def _reporter(self) -> tuple[Progress, list[int]]:
        """A function that shows the scan's progress, and a list in which it leaves the number of pairs."""
        counts, noted = list[int](), time.monotonic()

        def report(done: int, total: int) -> None:
            nonlocal noted
            text = f"{done:,} of {counted(total, 'pair')}"
            if done and not counts:
                self.note(f"Resuming after {text}")
            if time.monotonic() - noted > NOTE_SECONDS and not sys.stderr.isatty():
                self.note(f"Scanned {text}")
                noted = time.monotonic()
            counts[:] = [total]
            self.progress(f"Scanned {text}", done / max(total, 1))

        return report, counts
