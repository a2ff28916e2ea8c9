"""`gpuami evaluate`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.api.predict import predict_proba
from gpuami.api.ranking import examine_anywhere
from gpuami.cli.command import FILE, bundle, option
from gpuami.cli.discovery import METHOD
from gpuami.cli.folds import divide_rows
from gpuami.cli.job import PredictionJob, Result, WeightedJob
from gpuami.cli.learner import LEARNER, Learner
from gpuami.cli.metrics import TITLES, confusion, measure
from gpuami.cli.options import AS_JSON, SCHEDULER, count_option, format_of, plot_option, seed_option
from gpuami.cli.tables import Table, to_json
from gpuami.data.labels import encode_labels, label_text, match_labels
from gpuami.data.phrases import counted, listed
from gpuami.devices.host import available_memory
from gpuami.devices.memory import format_size
from gpuami.exports import confusion_chart, save_figure
from gpuami.exports.wording import class_texts, printable
from gpuami.scoring.selection import select_features
from gpuami.scoring.targets import Weighted
from gpuami.tree.drift import Tally
from gpuami.tree.file import load_model

if TYPE_CHECKING:
    from gpuami.files.dataset import Dataset

MOST_CLASSES_PRINTED = 30
MOST_CLASSES_COUNTED = 2000  # the confusion matrix grows with their square


class _Trial(NamedTuple):
    """The test rows' true classes and predicted probabilities, from one model or from all the folds.

    `positive`, `truth`, `shares` and `folds` are as for `measure`. `labels` has the text of the model's
    classes, and then of any labels that it lacks. `weights` are the rows' weights, of which the largest
    is 1, times their `frequencies`.
    """

    positive: int | None
    labels: list[str]
    truth: NDArray[Any]
    shares: NDArray[np.float64]
    frequencies: NDArray[np.int64]
    weights: NDArray[np.float64]
    facts: dict[str, Any]
    folds: Sequence[NDArray[np.intp] | slice] = (slice(None),)


def _twins(texts: list[str], classes: NDArray[Any]) -> dict[str, int]:
    """The texts that differ from just one class only in case, spaces or form, and that class's position."""
    from gpuami.data.spelling import fold

    keys = [fold(label_text(label)) for label in classes] if texts else []
    times = Counter(keys)
    positions = {key: position for position, key in enumerate(keys) if times[key] == 1}
    return {text: positions[key] for text in texts if (key := fold(text)) in positions}


class Evaluate(WeightedJob, PredictionJob):
    """Score a saved model on DATA, or training settings by cross-validation.

    Folds are stratified, and keep together the rows that share a value of --groups.
    """

    model = option("--model", "Score this saved model.", type=FILE, metavar="MODEL")
    cv: int = count_option("--cv", "Cross-validate in K folds. [default: 5]", least=2, metavar="K")
    select: int | None = count_option("--select", "Train on K columns, chosen within each fold.", metavar="K")
    method: str = METHOD
    as_json: bool = AS_JSON
    plot = plot_option("Draw the confusion matrix.")
    # The pictures that are wanted, by their functions' names in `curves`.
    curves: dict[str, str] = bundle(
        lambda **paths: {name.removesuffix("_plot"): path for name, path in paths.items() if path},
        plot_option("Draw the ROC curve.", "--roc-plot"),
        plot_option("Draw precision against recall.", "--pr-plot precision_recall_plot"),
        plot_option("Draw observed rates against predicted ones.", "--calibration-plot"),
    )
    learner: Learner = LEARNER
    seed: int | None = seed_option("The seed of the folds, and of a forest's draws.")
    scheduler = SCHEDULER

    @property
    def outputs(self) -> list[str]:
        return [*super().outputs, *self.curves.values()]

    def check(self) -> None:
        super().check()
        if self.model is not None and (self.cv, self.select, self.learner, self.seed) != (None,) * 4:
            raise ValueError(
                "--model is already trained, so it takes no --cv, --seed, --select or training options"
            )
        if self.method != "marginal" and self.select is None:
            raise ValueError(f"--method {self.method} chooses a panel: give --select K")
        if self.model is not None and self.scheduler is not None:
            raise ValueError("--model streams the file through this process, so it takes no --scheduler")
        self.as_json = self.as_json or format_of(self.output, ("text", "json")) == "json"
        self.learner, self.cv = self.learner or Learner(), self.cv or 5

    def work(self) -> Result:
        trial = self._cross_validate() if self.model is None else self._apply(self.model)
        self.progress("Measuring", None)
        positive, labels = trial.positive, trial.labels
        predicted = self.decide(trial.shares, positive)
        metrics = measure(trial.truth, predicted, trial.shares, positive, trial.folds, trial.weights)
        facts = {"rows": int(trial.frequencies.sum()), **metrics, **trial.facts}
        facts["positive"] = None if positive is None else labels[positive]
        facts["threshold"] = self.threshold
        facts["weighted"] = not np.allclose(trial.weights, trial.frequencies)
        counts = None
        if len(labels) <= MOST_CLASSES_COUNTED:
            counts = confusion(trial.truth, predicted, len(labels), trial.frequencies).tolist()
        if self.plot is not None:
            if counts is None:
                raise ValueError(f"--plot shows up to {MOST_CLASSES_COUNTED:,} classes, not {len(labels):,}")
            save_figure(confusion_chart(labels, counts), self.plot)
        if self.curves and positive is not None:
            self._draw_curves(trial, positive)
        report = facts | {"labels": labels, "confusion": counts}
        return self.deliver(facts, to_json(report) if self.as_json else _as_text(report))

    def _positive(self, classes: NDArray[Any]) -> int | None:
        return self.positive_class(classes, "a curve" if self.curves else None)

    def _draw_curves(self, trial: _Trial, positive: int) -> None:
        from gpuami.cli import curves

        hits, risks = trial.truth == positive, trial.shares[:, positive]
        folds = [(hits[rows], risks[rows], trial.weights[rows]) for rows in trial.folds]
        figures = {
            path: getattr(curves, name)(folds, trial.labels[positive]) for name, path in self.curves.items()
        }
        for path, figure in figures.items():
            save_figure(figure, path)

    def _apply(self, path: str) -> _Trial:
        model = load_model(path)
        known, positive = class_texts(model), self._positive(model.classes)
        unknown, tally = dict[str, int](), Tally()
        k, truths, shares, unlabelled = len(model.classes), [], [], 0
        amounts = []
        for chunk in self.chunks(model, labelled=True):
            unlabelled += chunk.n_unlabelled
            if chunk.features.shape[0]:
                labels, codes = encode_labels(chunk.y)
                positions = [
                    position if position >= 0 else unknown.setdefault(label_text(label), k + len(unknown))
                    for label, position in zip(labels, self._match(labels, model.classes), strict=True)
                ]
                amounts.append(_amounts(chunk))
                truths.append(np.take(positions, codes))
                shares.append(predict_proba(model, chunk.features, self.hardware, drift=tally))
        if not truths:
            raise ValueError(f"{self.data}: no row has a label; choose another --target, or give --labels")
        truth = np.concatenate(truths)
        frequencies, weights = map(np.concatenate, zip(*amounts, strict=True))
        twins = _twins(list(unknown), model.classes) if self.reading.similar is None else {}
        if (n_unknown := int(frequencies[truth >= k].sum())) == frequencies.sum():
            raise ValueError(
                f"{self.data}: its labels ({listed(list(unknown))}) match none of the model's "
                f"({listed(known)})" + "; give --similar merge if they mean the same" * bool(twins)
            )
        if twins:
            label, position = next(iter(twins.items()))
            raise ValueError(
                f"{self.data}: the label {label!r} differs from the model's {known[position]!r} only in "
                "case, spaces or form; give --similar merge or --similar keep"
            )
        if n_unknown:
            self.note(
                f"Wrong in {counted(n_unknown, 'row')} as the model lacks the label: {listed(list(unknown))}"
            )
        if unlabelled:
            self.note(f"Left out {counted(unlabelled, 'row')} with no label")
        facts = {"unlabelled_rows": unlabelled, "unknown_label_rows": n_unknown}
        facts |= self.report_drift(model, tally)
        weights = weights / weights.max() * frequencies
        return _Trial(
            positive, [*known, *unknown], truth, np.concatenate(shares), frequencies, weights, facts
        )

    def _match(self, labels: NDArray[Any], classes: NDArray[Any]) -> list[int]:
        """Each label's position among the model's classes, or -1."""
        found = dict(zip(map(label_text, labels), match_labels(labels, classes), strict=True))
        if self.reading.similar == "merge":
            found |= _twins([text for text, position in found.items() if position < 0], classes)
        return [found[label_text(label)] for label in labels]

    def _cross_validate(self) -> _Trial:
        data = self.read()
        # Text is turned into numbers once. That uses no labels, so nothing leaks between the folds.
        schema, matrix = data.learn()
        classes = data.classes
        assert classes is not None
        truth, positive = classes.codes, self._positive(classes.values)
        frequencies, weights = _amounts(data)
        folds = divide_rows(truth, frequencies, self.cv, self.seed or 0, data.groups)
        tested, repeats = map(np.concatenate, zip(*(test for _, test in folds), strict=True))
        if (needed := 8 * len(tested) * len(classes.texts)) > (available := available_memory()):
            raise ValueError(
                f"the probabilities of {len(classes.texts):,} classes in {len(truth):,} rows need "
                f"{format_size(needed)} of memory, and {format_size(available)} is available; "
                "evaluate on fewer rows, or choose another --target"
            )
        if rare := [classes.texts[c] for c in np.flatnonzero(np.bincount(truth, frequencies) < self.cv)]:
            self.note(f"Too few rows to be tested in every fold: {listed(rare)}")

        def report(fold: int, depth: int, share: float) -> None:
            self.progress(f"Fold {fold + 1} of {len(folds)}", (fold + share) / len(folds))

        bounds = np.cumsum([0, *(len(test.rows) for _, test in folds)]).tolist()
        places = [slice(*ends) for ends in pairwise(bounds)]
        amounts = (weights / weights.max())[tested] * repeats
        shares, accuracies, leaves = np.zeros((len(tested), len(classes.texts))), [], []
        selected = Counter[str]()
        for fold, ((train, test), place) in enumerate(zip(folds, places, strict=True)):
            part = replace(
                data,
                features=matrix[train.rows],
                categorical=schema.categorical,
                classes=classes._replace(codes=truth[train.rows]),
                weights=weights[train.rows],
                frequencies=train.frequencies,
            )
            unseen = matrix[test.rows]
            if self.select is not None:
                kept = self._select(part)
                names = np.array(data.names, object)[kept].tolist()
                features, unseen = part.features[:, kept], unseen[:, kept]
                part = replace(part, features=features, names=names, categorical=part.categorical[kept])
                selected.update(names)
            model = self.learner.fit(part, self.seed, self.hardware, partial(report, fold))
            shares[place, model.classes] = predict_proba(model, unseen, self.hardware, drift=False)
            is_right = self.decide(shares[place], positive) == truth[test.rows]
            accuracies.append(float(np.average(is_right, weights=amounts[place])))
            leaves.append(model.trees.n_leaves)
        facts = {"unlabelled_rows": data.n_unlabelled, "fold_accuracies": accuracies, "fold_leaves": leaves}
        facts |= {"selected": dict(selected.most_common())} if selected else {}
        return _Trial(positive, classes.texts, truth[tested], shares, repeats, amounts, facts, places)

    def _select(self, part: "Dataset") -> NDArray[np.intp]:
        """The ascending columns that `rank --select` would choose from these rows."""
        assert part.classes is not None
        y = Weighted(part.classes.codes, part.weights, part.frequencies)
        settings: dict[str, Any] = {
            "k": self.select,
            "fdr": None,
            "method": self.method,
            "hardware": self.hardware,
        }
        settings |= {
            "categorical_features": part.categorical,
            "missing": "value" if part.alleles is None else "omit",
        }
        return np.sort(select_features(part.features, y, examiner=examine_anywhere, **settings).order)


def _amounts(data: "Dataset") -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Each row's frequency and weight."""
    ones = np.ones(data.features.shape[0], np.int64)
    frequencies = ones if data.frequencies is None else data.frequencies
    return frequencies, 1.0 * ones if data.weights is None else data.weights


def _as_text(report: dict[str, Any]) -> str:
    remarks, folds = dict.fromkeys(["rows", *TITLES], ""), report.get("fold_accuracies")
    if folds:
        remarks["rows"] = f"in {len(folds)} folds, with {np.mean(report['fold_leaves']):,.1f} leaves a model"
        remarks["accuracy"] = f"folds from {min(folds):.4f} to {max(folds):.4f}"
    if report["weighted"]:
        remarks["rows"] += "; " * bool(folds) + "metrics are weighted, and the table counts rows"
    if report["positive"] is None:
        decided = "mean over the classes"
        ranked, remarks["brier_score"] = decided + " and folds" * bool(folds), "sum over the classes"
    else:
        decided = remarks["brier_score"] = f"for {report['positive']}"
        ranked = decided + ", mean over the folds" * bool(folds)
    if report["threshold"] is not None:
        decided += f", at a probability of {report['threshold']:g} or more"
    remarks |= dict.fromkeys(("precision", "recall", "lift"), decided)
    remarks |= dict.fromkeys(("roc_auc", "average_precision", "top_decile_lift"), ranked)
    rest = [[title, report[key], remarks[key]] for key, title in TITLES.items()]
    text = Table(["Rows", report["rows"], remarks["rows"]], rest).render()
    if "selected" in report:
        text += "\n\n" + Table(["Selected", "Folds"], list(report["selected"].items())).render()
    if len(report["labels"]) > MOST_CLASSES_PRINTED:
        return text
    labels = [printable(label, 24) for label in report["labels"]]
    rows = ([label, *counts] for label, counts in zip(labels, report["confusion"], strict=True))
    return text + "\n\n" + Table(["true \\ predicted", *labels], list(rows)).render()
