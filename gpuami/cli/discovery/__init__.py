"""What the commands that list columns, or pairs of them, share."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuami.cli.command import choice, flag, option
from gpuami.cli.job import DataJob, Dataset
from gpuami.cli.options import SCHEDULER, columns_option, format_of, format_option
from gpuami.cli.tables import TABLE_FORMATS, Listing
from gpuami.data.weights import weighting_of
from gpuami.scoring.selection import METHODS
from gpuami.scoring.targets import Target

X_NAMES = "X", "x", "chrX", "ChrX", "23", "chr23"
METHOD = choice(
    "--method",
    "The best columns, or a panel of columns that do not repeat each other.",
    METHODS,
    default=METHODS[0],
)


class ListingJob(DataJob):
    format: str = format_option(TABLE_FORMATS)
    scheduler = SCHEDULER

    def check(self) -> None:
        super().check()
        self.format = self.format or format_of(self.output, TABLE_FORMATS)

    def deliver_table(self, table: dict[str, Any]) -> None:
        formats = {"p_value": ".2g", "q_value": ".2g", "beta": ".3g", "standard_error": ".3g"}
        formats |= {name: "d" for name in table if name.endswith("position")}
        self.deliver(Listing(list(table), list(table.values()), formats=formats).render(self.format))


class DiscoveryJob(ListingJob):
    """Its `read` keeps genotypes at two bits, takes a numeric target, and crosses the strata."""

    strata: tuple[str, ...] = columns_option(
        "--strata",
        "Count only differences within these columns' groups. They may be in --labels.",
        may_be_empty=False,
    )
    numeric_target: bool = flag(
        "--numeric-target", "Take the target as a quantity, though its numbers could be classes."
    )
    omit_missing: bool | None = option(
        "--omit-missing/--no-omit-missing",
        "Score each column on the rows that have it. [default: for p-values, and for genotype files]",
        default=None,
    )

    def check(self) -> None:
        super().check()
        if self.strata and self.reading.groups is not None:
            raise ValueError("give --strata or --groups, not both; --ignore leaves a column out")
        if self.numeric_target and self.reading.many_classes:
            raise ValueError("give --numeric-target or --many-classes, not both")
        roles: Any = {"strata": self.strata, "numeric_target": self.numeric_target}
        self.reading = replace(self.reading, discovery=True, **roles)

    def target_of(self, data: Dataset) -> Target:
        """Its classes are the labels as the file writes them."""
        assert data.classes is not None
        weighting = weighting_of(len(data.classes.codes), data.weights, data.frequencies)
        if data.quantity is not None:
            return Target.of_quantity(data.quantity, None, weighting)
        target = Target.of_classes(data.classes.values, data.classes.codes, weighting)
        return target._replace(classes=np.array(data.classes.texts, object))

    def missing_of(self, data: Dataset, is_tested: bool = True) -> str:
        omit = (is_tested or data.alleles is not None) if self.omit_missing is None else self.omit_missing
        return "omit" if omit else "value"
