"""What the commands that test columns against the target share."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuami.cli.command import option
from gpuami.cli.job import DataJob
from gpuami.cli.options import SCHEDULER, choice_option, columns_option
from gpuami.data.weights import weighting_of
from gpuami.scoring.selection import METHODS
from gpuami.scoring.targets import Target

if TYPE_CHECKING:
    from gpuami.files.dataset import Dataset

X_NAMES = "X", "x", "chrX", "ChrX", "23", "chr23"
METHOD = choice_option(
    "--method",
    "The best columns, or a panel of columns that do not repeat each other.",
    METHODS,
    default=METHODS[0],
)


class DiscoveryJob(DataJob):
    """Its `read` keeps genotypes at two bits, takes a numeric target, and crosses the strata."""

    strata: tuple[str, ...] = columns_option(
        "--strata",
        "Count only differences within these columns' groups. They may be in --labels.",
        may_be_empty=False,
    )
    numeric_target: bool = option(
        "--numeric-target",
        "Take the target as a quantity, though its numbers could be classes.",
        is_flag=True,
    )
    omit_missing: bool | None = option(
        "--omit-missing/--no-omit-missing",
        "Score each column on the rows that have it. [default: for p-values, and for genotype files]",
        default=None,
    )
    scheduler = SCHEDULER

    def check(self) -> None:
        if self.strata and self.reading.groups is not None:
            raise ValueError("give --strata or --groups, not both; --ignore leaves a column out")
        if self.numeric_target and self.reading.many_classes:
            raise ValueError("give --numeric-target or --many-classes, not both")
        self.reading = replace(
            self.reading, discovery=True, strata=self.strata, numeric_target=self.numeric_target
        )

    def target_of(self, data: "Dataset") -> Target:
        """Its classes are the labels as the file writes them."""
        assert data.classes is not None
        weighting = weighting_of(len(data.classes.codes), data.weights, data.frequencies)
        if data.quantity is not None:
            return Target.of_quantity(data.quantity, None, weighting)
        target = Target.of_classes(data.classes.values, data.classes.codes, weighting)
        return target._replace(classes=np.array(data.classes.texts, object))

    def strata_of(self, data: "Dataset") -> Any:
        return data.strata

    def missing_of(self, data: "Dataset", is_tested: bool = True) -> str:
        omit = (is_tested or data.alleles is not None) if self.omit_missing is None else self.omit_missing
        return "omit" if omit else "value"
