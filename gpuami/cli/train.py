"""`gpuami train`."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuami.cli.command import output_file
from gpuami.cli.job import Facts, WeightedJob
from gpuami.cli.learner import LEARNER, Learner
from gpuami.cli.options import SCHEDULER
from gpuami.data.phrases import counted
from gpuami.data.schema import Kind
from gpuami.exports import to_text
from gpuami.tree.baseline import trimmed
from gpuami.tree.file import save_model


def _why_no_split(settings: dict[str, Any]) -> str:
    if settings.get("max_depth") == 0 or settings.keys() & {"min_samples_leaf", "min_samples_split"}:
        return "The limits on size leave no split that does better than chance"
    return "No split did better than chance; --no-prune grows the tree all the same"


class TrainCommand(WeightedJob):
    """Grow a tree or a forest on DATA, and print it."""

    output = output_file("-o --output", "Save the model to this file.")
    learner: Learner = LEARNER
    scheduler = SCHEDULER

    def check(self) -> None:
        super().check()
        if self.output == "-":
            raise ValueError("a model cannot go to standard output; give -o a file's name")

    def work(self) -> Facts:
        data = self.read()
        classes = data.classes
        assert classes is not None
        self.progress("Binning", None)

        def report(depth: int, share: float) -> None:
            is_forest = self.learner.algorithm == "forest"
            self.progress("Growing trees" if is_forest else f"Growing, at depth {depth}", share)

        model = self.learner.fit(data, self.learner.directions(data), self.hardware, report)
        # A cluster is given numbers alone, so there only the reader knows the words behind them.
        schema = data.describe(model.schema) if self.scheduler is None else data.learn()[0]
        if self.scheduler is not None and model.baseline:
            dates = model.columns[schema.kinds[model.columns] == Kind.DATE].tolist()
            model.baseline.latest.update({j: float(np.nanmax(data.features[:, j])) for j in dates})
        if data.alleles is not None:
            from gpuami.files.formats.genotypes import allele_frequencies

            found = allele_frequencies(data.features, model.columns)
            schema = replace(schema, notation=replace(schema.notation, allele_frequencies=found))
        model = trimmed(replace(model, schema=schema, target=data.target))
        model = replace(model, classes=classes.values, spellings=classes.spellings)
        leaves, depth = model.trees.n_leaves, max(tree.depth for tree in model.trees)
        facts: Facts = {"rows": data.n_rows, "columns": model.schema.n_columns}
        facts |= {"classes": len(model.classes), "leaves": leaves, "depth": depth}
        if model.out_of_bag_accuracy is not None:
            facts["out_of_bag_accuracy"] = model.out_of_bag_accuracy
        outcome = f"Grew {counted(leaves, 'leaf', 'leaves')}, to depth {depth:,}"
        if self.output is not None:
            save_model(model, self.output)
            outcome += f"; saved as {self.output}"
        is_pruned = model.algorithm == "ami" and model.params.get("prune", True)
        if leaves == 1 and len(model.classes) > 1 and is_pruned:
            outcome += f"\n{_why_no_split(self.learner.settings)}"
        self.note(outcome)
        self.printed = to_text(model)
        return facts
