"""`gpuami train`, and the options for an algorithm and its settings, made from the hyperparameters."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, get_args

import click
import numpy as np
from numpy.typing import NDArray

from gpuami.api.training import train
from gpuami.cli.command import bundle, choice, option, output_file
from gpuami.cli.job import Dataset, Facts, WeightedJob
from gpuami.cli.options import SCHEDULER, columns_option, find_columns, split_list
from gpuami.data.labels import find_class
from gpuami.data.phrases import counted
from gpuami.data.schema import Kind
from gpuami.devices import Hardware
from gpuami.estimators.hyperparameters import ALGORITHMS, MEANINGS
from gpuami.exports import to_text
from gpuami.scoring.evaluator import AVERAGES, check_choice
from gpuami.tree.baseline import trimmed
from gpuami.tree.file import save_model
from gpuami.tree.growing.grower import Progress
from gpuami.tree.growing.monotone import read_directions
from gpuami.tree.model import Model
from gpuami.tree.params import make_params

# For each algorithm, its hyperparameters by name.
FIELDS = {algorithm: {each.name: each for each in fields(kind)} for algorithm, kind in ALGORITHMS.items()}
# Options of other names give these.
_GIVEN_ELSEWHERE = {"categorical_features", "monotonic_cst", "random_state", *vars(Hardware())}
_OTHER_NAMES = {"min_samples_leaf": "--min-leaf", "average_method": "--normaliser", "n_estimators": "--trees"}


class SwitchOrAuto(click.types.BoolParamType):
    """A switch whose default is "auto", which a file of jobs can spell out."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if value == "auto" else super().convert(value, param, ctx)


@dataclass(frozen=True)
class Learner:
    """An algorithm, with the hyperparameters that were given. `class_weight`'s labels are text."""

    algorithm: str
    seed: int
    settings: dict[str, Any]
    increasing: tuple[str, ...]
    decreasing: tuple[str, ...]
    is_given: bool  # whether any of the options was

    def directions(self, data: Dataset) -> NDArray[np.int8]:
        """`monotonic_cst` for the whole table, checked."""
        assert data.names and data.classes
        directions = np.zeros(len(data.names), np.int8)
        directions[find_columns("--increasing", self.increasing, data.names)] = 1
        if directions[falling := find_columns("--decreasing", self.decreasing, data.names)].any():
            raise ValueError("a column is given to both --increasing and --decreasing")
        directions[falling] = -1
        if directions[data.categorical].any():  # only the reader knows which of them hold truth values
            read_directions(directions, data.learn()[0], len(data.classes.texts))
        return directions

    def fit(
        self, data: Dataset, directions: NDArray[np.int8], hardware: Hardware, progress: Progress
    ) -> Model:
        """A model whose classes are `data.classes.codes`."""
        classes, categorical = data.classes, data.categorical & (directions == 0)
        assert classes is not None
        settings: dict[str, Any] = self.settings | {"random_state": self.seed}
        settings["categorical_features"] = np.flatnonzero(categorical) if categorical.any() else "auto"
        if isinstance(weights := settings.get("class_weight"), dict):
            given = {find_class(text, classes.values, "--class-weight"): w for text, w in weights.items()}
            if len(given) < len(weights):
                raise ValueError("--class-weight gives one class two weights")
            settings["class_weight"] = {code: given.get(code, 1.0) for code in range(len(classes.values))}
        settings |= {"monotonic_cst": directions} if directions.any() else {}
        settings |= {"sample_weight": data.weights, "frequency": data.frequencies}
        return train(
            data.features, classes.codes, self.algorithm, hardware=hardware, progress=progress, **settings
        )


def _value(text: str) -> Any:
    """The number or None that the text spells, or else the text. The library checks it, as in Python."""
    for convert in (int, float):
        with suppress(ValueError):
            return convert(text)
    return None if text.lower() == "none" else text


def _class_weight(text: str) -> str | dict[str, float] | None:
    if text.lower() in ("balanced", "balanced_subsample", "none"):
        return _value(text.lower())
    with suppress(ValueError):
        items = split_list(text)
        weights = {label.strip(): float(w) for label, w in (item.rsplit("=", 1) for item in items)}
        if len(weights) == len(items) > 0 and all(0 <= weight <= 1e100 for weight in weights.values()):
            return weights
    raise ValueError(
        f"--class-weight must be balanced, or LABEL=WEIGHT,... from 0 to 1e100 once each, not {text!r}"
    )


def _option(name: str, for_trees: bool) -> click.Option:
    """Its help lists, `for_trees`, the algorithms that have it and their defaults."""
    owners = {algorithm: own[name] for algorithm, own in FIELDS.items() if name in own}
    defaults: dict[Any, list[str]] = {}
    for algorithm, each in owners.items():
        defaults.setdefault(each.default, []).append(algorithm)
    lists = (", ".join(names) + f": {value}" * (value is not None) for value, names in defaults.items())
    help, spelling = MEANINGS[name] + f" [{'; '.join(lists)}]" * for_trees, name.replace("_", "-")
    if any(bool in (each.type, *get_args(each.type)) for each in owners.values()):
        kind = SwitchOrAuto() if "auto" in defaults else bool
        return option(f"--{spelling}/--no-{spelling}", help, type=kind, default=None)
    metavar = "LABEL=WEIGHT,..." if name == "class_weight" else "VALUE"
    return option(f"{_OTHER_NAMES.get(name, '')} --{spelling} {name}", help, metavar=metavar)


def _settings(algorithm: str, options: dict[str, str | bool | None]) -> dict[str, Any]:
    """The values of the options that were given, checked."""
    given: dict[str, Any] = {}
    for name, text in options.items():
        if text is not None:
            if name not in FIELDS[algorithm]:
                spelling = "--" + "no-" * (text is False) + name.replace("_", "-")
                others = ", ".join(other for other in FIELDS if name in FIELDS[other])
                raise ValueError(f"--algorithm {algorithm} has no {spelling}; it is for {others}")
            parse = _class_weight if name == "class_weight" else _value
            given[name] = text if isinstance(text, bool) else parse(text)
    make_params(algorithm, **{name: value for name, value in given.items() if name != "class_weight"})
    if given.get("class_weight") == "balanced_subsample" and algorithm != "forest":
        raise ValueError("--class-weight balanced_subsample is for a forest; give a tree balanced")
    if "average_method" in given and given.get("criterion", "ami") != "ami":
        raise ValueError(f"--average-method is for AMI, not for --criterion {given['criterion']}")
    return given


def _learner(
    algorithm: str | None, seed: int | None, increasing: Any, decreasing: Any, **options: Any
) -> Learner:
    settings, is_constrained = _settings(name := algorithm or "ami", options), increasing or decreasing
    if is_constrained and "monotonic_cst" not in FIELDS[name]:
        raise ValueError(f"--algorithm {name} has no --increasing or --decreasing; they are for ami, forest")
    is_given = bool(algorithm or settings or is_constrained) or seed is not None
    return Learner(name, seed or 0, settings, increasing, decreasing, is_given)


def _scoring(**options: Any) -> dict[str, Any]:
    if options["average_method"] is not None:
        check_choice("average_method", options["average_method"], AVERAGES)  # only trees have auto
    given = _settings("aid3", options)
    params = make_params("aid3", **given)  # which knows scikit-learn's names for the criteria
    return {name: getattr(params, name) for name in given}


def scoring_options(*names: str) -> Any:
    """A dict of those hyperparameters that were given, for scores that mean what AID3's do."""
    return bundle(_scoring, *(_option(name, False) for name in names))


LEARNER = bundle(
    _learner,
    choice("--algorithm", "[default: ami]", ALGORITHMS),
    *(_option(name, True) for name in MEANINGS if name not in _GIVEN_ELSEWHERE),
    columns_option("--increasing", "The later of two classes may only grow likelier with these.", False),
    columns_option("--decreasing", "It may only grow rarer with these. [ami, forest]", False),
    option("--seed", "For a forest's draws, and folds. [default: 0]", "N", click.IntRange(0, 2**32 - 1)),
)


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
