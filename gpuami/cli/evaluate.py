"""`gpuami evaluate`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.api.predict import predict_proba
from gpuami.api.scoring import examine_anywhere
from gpuami.cli.command import INPUT, bundle, count, option
from gpuami.cli.discovery.rank import METHOD
from gpuami.cli.job import Dataset, Facts, WeightedJob
from gpuami.cli.options import AS_JSON, SCHEDULER, format_of, plot_option
from gpuami.cli.predict import PredictionJob
from gpuami.cli.tables import Listing, to_json
from gpuami.cli.train import LEARNER, Learner
from gpuami.data.labels import encode_labels, label_text, match_labels
from gpuami.data.phrases import counted, listed
from gpuami.data.schema import Kind
from gpuami.devices.memory import available_memory, format_size
from gpuami.exports import confusion_chart, save_figure
from gpuami.exports.wording import class_texts, printable
from gpuami.scoring.selection import select_features
from gpuami.scoring.targets import Weighted
from gpuami.tree.drift import Drift, Tally
from gpuami.tree.file import load_model

MOST_CLASSES_PRINTED = 30
MOST_CLASSES_COUNTED = 2000  # the confusion matrix grows with their square
# The labels; for each model, its test rows' classes, probabilities, frequencies and weights; and facts.
Tested = tuple[list[str], list[tuple[Any, ...]], Facts]
_METRICS = ["Accuracy", "Balanced accuracy", "Precision", "Recall", "Lift", "ROC-AUC", "Average precision"]
_METRICS += ["Top-decile lift", "Brier score", "Log loss"]
TITLES = {title.lower().replace(" ", "_").replace("-", "_"): title for title in _METRICS}  # by their keys


class EvaluateCommand(WeightedJob, PredictionJob):
    """Score a saved model on DATA, or training settings by cross-validation.

    Folds are stratified, and keep together the rows that share a value of --groups. With --time, each fold
    trains on earlier rows and tests on the next.
    """

    model: str | None = option("--model", "Score this saved model.", "MODEL", INPUT)
    cv: int | None = count("--cv", "Cross-validate in K folds. [default: 5]", "K")
    select: int | None = count("--select", "Train on K columns, chosen within each fold.", "K")
    method: str = METHOD
    as_json: bool = AS_JSON
    plot: str | None = plot_option("Draw the confusion matrix.")
    curves: dict[str, str] = bundle(
        lambda **paths: {name.removesuffix("_plot"): path for name, path in paths.items() if path},
        plot_option("Draw the ROC curve.", "--roc-plot"),
        plot_option("Draw precision against recall.", "--pr-plot"),
        plot_option("Draw observed rates against predicted ones.", "--calibration-plot"),
    )
    learner: Learner = LEARNER
    scheduler = SCHEDULER

    def check(self) -> None:
        super().check()
        by_time = self.reading.time is not None
        if self.model is not None and (self.cv or by_time or self.select or self.learner.is_given):
            raise ValueError("--model is already trained, so it takes no --cv, --time, --select or settings")
        if by_time and self.reading.groups is not None:
            raise ValueError("give --time or --groups, not both; --ignore leaves a column out")
        if self.cv == 1 and not by_time:
            raise ValueError("--cv must be at least 2, except with --time")
        if self.method != "marginal" and self.select is None:
            raise ValueError(f"--method {self.method} chooses a panel: give --select K")
        if self.model is not None and self.scheduler is not None:
            raise ValueError("--model streams the file through this process, so it takes no --scheduler")
        self.as_json = self.as_json or format_of(self.output, ("text", "json")) == "json"

    def work(self) -> Facts:
        from gpuami.cli.validation import Scorecard

        labels, folds, facts = self._cross_validate() if self.model is None else self._apply(self.model)
        self.progress("Measuring", None)
        truth, shares, frequencies, weights = map(np.concatenate, zip(*folds, strict=True))
        places = [slice(*ends) for ends in pairwise(accumulate((len(fold[0]) for fold in folds), initial=0))]
        del folds
        weights, predicted = weights / weights.max() * frequencies, self.decide(shares, self._positive)
        card = Scorecard(truth, predicted, shares, weights, self._positive, places)
        facts = {"rows": int(frequencies.sum()), **card.measure(), **facts}
        if self.model is None:
            is_right = predicted == truth
            facts["fold_accuracies"] = [float(np.average(is_right[at], weights=weights[at])) for at in places]
        facts["positive"] = None if self._positive is None else labels[self._positive]
        facts |= {"threshold": self.threshold, "weighted": not np.allclose(weights, frequencies)}
        k, confusion = len(labels), None
        if k <= MOST_CLASSES_COUNTED:
            cells = np.bincount(truth.astype(np.intp) * k + predicted, frequencies, k * k)
            confusion = cells.astype(np.int64).reshape(k, k).tolist()
        elif self.plot is not None:
            raise ValueError(f"--plot shows up to {MOST_CLASSES_COUNTED:,} classes, not {k:,}")
        figures = {path: card.curve(kind, facts["positive"]) for kind, path in self.curves.items()}
        figures |= {self.plot: confusion_chart(labels, confusion or [])} if self.plot else {}
        for path, figure in figures.items():
            save_figure(figure, path)
        report = facts | {"labels": labels, "confusion": confusion}
        self.deliver(to_json(report) if self.as_json else _as_text(report))
        return facts

    def _apply(self, path: str) -> Tested:
        model, tally, parts, unlabelled = load_model(path), Tally(), [], 0
        self._positive = self.positive_class(model.classes, "a curve" if self.curves else None)
        for chunk in self.chunks(model, labelled=True):
            unlabelled += chunk.n_unlabelled
            if chunk.features.shape[0]:
                shares = predict_proba(model, chunk.features, self.hardware, drift=tally)
                parts.append((chunk.y, shares, *_amounts(chunk)))
        if not parts:
            raise ValueError(f"{self.data}: no row has a label; choose another --target, or give --labels")
        y, shares, frequencies, weights = map(np.concatenate, zip(*parts, strict=True))
        known, (labels, codes) = class_texts(model), encode_labels(y)
        positions, unknown = self._match(labels, model.classes, known)
        truth = positions[codes]
        if n_unknown := int(frequencies[truth >= len(known)].sum()):
            self.note(f"Wrong in {counted(n_unknown, 'row')} as the model lacks the label: {listed(unknown)}")
        if unlabelled:
            self.note(f"Left out {counted(unlabelled, 'row')} with no label")
        facts = {"unlabelled_rows": unlabelled, "unknown_label_rows": n_unknown}
        facts |= self.judge(Drift(model, tally))
        return [*known, *unknown], [(truth, shares, frequencies, weights)], facts

    def _match(self, labels: Any, classes: Any, known: list[str]) -> tuple[NDArray[np.intp], list[str]]:
        """Each label's position among the model's classes and then those that it lacks; and the latter."""
        from gpuami.data.spelling import fold

        texts, positions = list(map(label_text, labels)), np.array(match_labels(labels, classes))
        # A label's twin is the one class from which it differs only in case, spaces or form.
        keys = [fold(label_text(label)) for label in classes]
        times = Counter(keys)
        sole = {key: position for position, key in enumerate(keys) if times[key] == 1}
        twins = {at: sole[key] for at in np.flatnonzero(positions < 0) if (key := fold(texts[at])) in sole}
        if self.reading.similar == "merge":
            positions[list(twins)] = list(twins.values())
        is_unsettled = self.reading.similar is None and bool(twins)
        if (is_unknown := positions < 0).all():
            raise ValueError(
                f"{self.data}: its labels ({listed(texts)}) match none of the model's ({listed(known)})"
                + "; give --similar merge if they mean the same" * is_unsettled
            )
        if is_unsettled:
            at, position = min(twins.items())
            raise ValueError(
                f"{self.data}: the label {texts[at]!r} differs from the model's {known[position]!r} only in "
                "case, spaces or form; give --similar merge or --similar keep"
            )
        positions[is_unknown] = len(known) + np.arange(is_unknown.sum())
        return positions, [texts[at] for at in np.flatnonzero(is_unknown)]

    def _cross_validate(self) -> Tested:
        data = self.read()
        # Text is turned into numbers once. That uses no labels, so nothing leaks between the folds.
        schema, matrix = data.learn()
        classes = data.classes
        assert classes is not None
        self._positive = self.positive_class(classes.values, "a curve" if self.curves else None)
        truth, k, (frequencies, weights) = classes.codes, len(classes.texts), _amounts(data)
        n_folds, splits, facts = self._splits(data, truth, frequencies)
        if (needed := 16 * k * int(frequencies.clip(max=n_folds).sum())) > (free := available_memory()):
            raise ValueError(
                f"the probabilities of {k:,} classes in {len(truth):,} rows need {format_size(needed)} of "
                f"memory, and {format_size(free)} is available; use fewer rows, or another --target"
            )
        if rare := [classes.texts[c] for c in np.flatnonzero(np.bincount(truth, frequencies) < n_folds)]:
            self.note(f"Too few rows to be tested in every fold: {listed(rare)}")

        def report(fold: int, depth: int, share: float) -> None:
            self.progress(f"Fold {fold + 1} of {n_folds}", (fold + share) / n_folds)

        data, dates = replace(data, categorical=schema.categorical), set[str]()
        directions = self.learner.directions(data)
        folds, leaves, selected = [], [], Counter[str]()
        for fold, (trained, tested) in enumerate(splits):
            train, test, kept = np.flatnonzero(trained), np.flatnonzero(tested), np.arange(schema.n_columns)
            part = replace(data, features=matrix[train], classes=classes._replace(codes=truth[train]))
            part, unseen = replace(part, weights=weights[train], frequencies=trained[train]), matrix[test]
            if self.select is not None:
                kept = self._select(part)
                names = np.array(data.names, object)[kept].tolist()
                features, unseen = part.features[:, kept], unseen[:, kept]
                part = replace(part, features=features, names=names, categorical=part.categorical[kept])
                selected.update(names)
            model = self.learner.fit(part, directions[kept], self.hardware, partial(report, fold))
            shares = np.zeros((len(test), k))
            shares[:, model.classes] = predict_proba(model, unseen, self.hardware, drift=False)
            folds.append((truth[test], shares, tested[test], weights[test]))
            leaves.append(model.trees.n_leaves)
            dates.update(schema.name(j) for j in kept[model.columns] if schema.kinds[j] == Kind.DATE)
        if dates and data.times is None:
            self.note(
                f"The models test {listed(sorted(dates))}; to see how they do on later rows, give --time"
            )
        facts |= {"unlabelled_rows": data.n_unlabelled, "fold_leaves": leaves}
        return classes.texts, folds, facts | ({"selected": dict(selected.most_common())} if selected else {})

    def _splits(self, data: Dataset, truth: Any, frequencies: Any) -> tuple[int, Iterator[Any], Facts]:
        """The number of folds; for each, the repeats of each row that it trains on and tests; and facts."""
        from gpuami.cli.validation import N_FOLDS, divide_rows, first_times

        if data.times is None:
            tests = divide_rows(truth, frequencies, k := self.cv or N_FOLDS, self.learner.seed, data.groups)
            return k, ((frequencies - tested, tested) for tested in tests), {}
        times = data.times.codes
        if n_missing := int(frequencies[times < 0].sum()):
            self.note(f"Left out {counted(n_missing, 'row')} with no time")
        starts = first_times(times.clip(min=0), frequencies := frequencies * (times >= 0), self.cv)
        period = starts.searchsorted(times, "right")
        splits = ((frequencies * (period <= i), frequencies * (period == i + 1)) for i in range(len(starts)))
        texts = [label_text(time).removesuffix(".0") for time in data.times.categories.values[starts]]
        return len(starts), splits, {"fold_starts": texts}

    def _select(self, part: Dataset) -> NDArray[np.intp]:
        """The ascending columns that `rank --select` would choose from these rows."""
        assert part.classes is not None
        y = Weighted(part.classes.codes, part.weights, part.frequencies)
        settings: dict[str, Any] = {"k": self.select, "fdr": None, "method": self.method}
        settings |= {"categorical_features": part.categorical, "hardware": self.hardware}
        settings["missing"] = "value" if part.alleles is None else "omit"
        return np.sort(select_features(part.features, y, examiner=examine_anywhere, **settings).order)


def _amounts(data: Dataset) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Each row's frequency and weight."""
    ones = np.ones(data.features.shape[0], np.int64)
    frequencies = ones if data.frequencies is None else data.frequencies
    return frequencies, 1.0 * ones if data.weights is None else data.weights


def _as_text(report: dict[str, Any]) -> str:
    remarks, folds = dict.fromkeys(["rows", *TITLES], ""), report.get("fold_accuracies")
    if folds:
        since = "".join(f" by time from {start}" for start in report.get("fold_starts", [])[:1])
        leaves = np.mean(report["fold_leaves"])
        remarks["rows"] = f"in {counted(len(folds), 'fold')}{since}, with {leaves:,.1f} leaves a model"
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
    text = Listing.of_rows(["Rows", report["rows"], remarks["rows"]], rest).render()
    if "selected" in report:
        text += "\n\n" + Listing.of_rows(["Selected", "Folds"], report["selected"].items()).render()
    if len(report["labels"]) > MOST_CLASSES_PRINTED:
        return text
    labels = [printable(label, 24) for label in report["labels"]]
    columns = [labels, *np.transpose(report["confusion"])]
    return text + "\n\n" + Listing(["true \\ predicted", *labels], columns).render()
