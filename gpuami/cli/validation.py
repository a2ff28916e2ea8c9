"""Dividing rows into folds, and the metrics and curves of how well predictions fit the true classes."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.utils import check_random_state

from gpuami.data.phrases import counted
from gpuami.exports.charts import MUTED, PALETTE, new_axes, set_title

N_FOLDS = 5
MOST_LISTED = 1 << 22  # repeats beyond about so many are dealt to the folds at random, without stratifying
# Each curve's title, and what lies across and up.
CURVES = {
    "roc": ("ROC curve", "False positive rate", "Recall"),
    "pr": ("Precision and recall", "Recall", "Precision"),
    "calibration": ("Calibration", "Mean predicted probability", "Observed rate"),
}


def divide_rows(classes: Any, frequencies: Any, n_folds: int, seed: int, groups: Any) -> Iterator[Any]:
    """For each fold, how many of each row's repeats it tests. Classes are spread evenly, and groups whole.

    A row's repeats are separate observations, so they go to several folds, and each is tested once. Kept
    together, they would take all that is known of their values out of training.
    """
    listed = -(-frequencies // -(-frequencies.sum() // (MOST_LISTED + len(classes))))
    row = np.arange(len(classes)).repeat(listed)
    if (largest := np.bincount(classes[row]).max()) < n_folds:
        raise ValueError(f"--cv {n_folds} needs a class of that many rows, but the largest has {largest}")
    if groups is not None:
        groups, names = pd.factorize(groups, sort=True)
        if n_missing := int((groups < 0).sum()):
            raise ValueError(f"the column of --groups is empty in {counted(n_missing, 'row')}; fill it in")
        if len(names) < n_folds:
            raise ValueError(f"--cv {n_folds} needs that many groups, but there are {len(names)}")
        # Older versions of scikit-learn lose the stratification when they shuffle groups themselves.
        groups = check_random_state(seed).permutation(len(names)).argsort()[groups[row]]
        splitter = StratifiedGroupKFold(n_folds)
    else:
        splitter = StratifiedKFold(n_folds, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        # Uneven groups can leave a fold empty.
        tests = [row[test] for _, test in splitter.split(row, classes[row], groups) if len(test)]
    rng, unlisted = np.random.default_rng(seed), frequencies - listed
    for fold, test in enumerate(tests):
        tested = np.bincount(test, minlength=len(classes))
        more = rng.binomial(unlisted, 1 / (len(tests) - fold)) if groups is None else unlisted * (tested > 0)
        unlisted = unlisted - more
        yield tested + more


def first_times(times: Any, frequencies: Any, n_folds: int | None) -> NDArray[np.intp]:
    """The first time that each fold tests, given each row's as a rank from 0. It trains on all before that.

    The borders are those of scikit-learn's `TimeSeriesSplit`, each moved to the nearest change of time.
    """
    (found,) = (sizes := np.bincount(times, frequencies)).nonzero()
    if len(found) < 2:
        raise ValueError("--time needs a column with at least two different times")
    if (k := n_folds or min(N_FOLDS, len(found) - 1)) >= len(found):
        raise ValueError(f"--cv {k} is too many for {len(found)} different times; give --cv {len(found) - 1}")
    before, fold = sizes[found].cumsum()[:-1], np.arange(k)
    wanted = sizes.sum() - sizes.sum() // (k + 1) * (k - fold)
    nearest = ((before[:-1] + before[1:]) / 2).searchsorted(wanted)
    # Where one time has most of the rows, several borders would meet.
    return found[1 + fold + np.maximum.accumulate((nearest - fold).clip(0, len(before) - k))]


def top_decile_lift(hits: NDArray[np.bool_], risks: NDArray[np.float64], sample_weight: Any = 1) -> float:
    """The class's rate in the riskiest tenth of the rows, over its rate in all.

    A leaf's rows tie, so the leaf in which that tenth ends counts in proportion, whatever the rows' order.
    """
    ranks = np.unique(-risks, return_inverse=True)[1]
    rows = np.r_[0, np.bincount(ranks, sample_weight * np.ones(len(hits))).cumsum()]
    found = np.r_[0, np.bincount(ranks, sample_weight * hits).cumsum()]
    return float(10 * np.interp(rows[-1] / 10, rows, found) / found[-1])


class Scorecard(NamedTuple):
    """Test rows' true classes and what was predicted for them, by one model or in all the folds.

    Attributes:
        truth: Each row's class, shape (n,). From k up are classes that the model does not know.
        predicted: The class that each row was given.
        shares: Each row's probabilities, shape (n, k).
        weights: How much each row counts, above 0.
        positive: The class to detect. None takes each class that occurs against the rest, and averages;
            the Brier score is then the sum over the classes.
        folds: The rows that each model scored. Two models' probabilities cannot be ranked together, so
            metrics of ranking are means over the folds, and a curve has a line for each.
    """

    truth: NDArray[Any]
    predicted: NDArray[Any]
    shares: NDArray[np.float64]
    weights: NDArray[np.float64]
    positive: int | None
    folds: Sequence[Any] = (slice(None),)

    def by_fold(self, metric: Callable[..., Any], c: Any) -> list[Any]:
        """A metric of how class c is ranked, in each fold that has rows both in it and out of it."""
        folds = ((self.truth[rows] == c, self.shares[rows, c], self.weights[rows]) for rows in self.folds)
        return [metric(y, risks, sample_weight=w) for y, risks, w in folds if y.any() and not y.all()]

    def measure(self) -> dict[str, Any]:
        """The metrics, as scikit-learn defines those that it has. None if the rows do not define one."""
        truth, predicted, shares, weight, positive, _ = self
        n, k = shares.shape
        sizes, right, total = np.bincount(truth, weight, k), predicted == truth, weight.sum()
        found, named = np.bincount(truth, right * weight, k), np.bincount(predicted, weight, len(sizes))
        given = np.where(truth < k, shares[np.arange(n), np.minimum(truth, k - 1)], 0)
        precisions = found / np.where(named > 0, named, 1)
        if positive is None:
            judged = np.flatnonzero(sizes).tolist()
            brier = np.einsum("ij,ij->i", shares, shares) - 2 * given + 1
        else:
            judged, brier = [positive], (shares[:, positive] - (truth == positive)) ** 2
        # In a mean over the classes, one that is never predicted must not drop out, so its precision is 0.
        precise = [c for c in judged if named[c] or positive is None]

        def mean(values: Sequence[Any]) -> float | None:
            return float(np.mean(values)) if values else None

        def ranking(metric: Callable[..., float]) -> float | None:
            means = (mean(self.by_fold(metric, c)) for c in judged if c < k)
            return mean([value for value in means if value is not None])

        return {
            "accuracy": float(np.average(right, weights=weight)),
            "balanced_accuracy": float(np.mean(found[sizes > 0] / sizes[sizes > 0])),
            "precision": mean([precisions[c] for c in precise]),
            "recall": mean([found[c] / sizes[c] for c in judged if sizes[c]]),
            "lift": mean([precisions[c] * total / sizes[c] for c in precise if sizes[c]]),
            "roc_auc": ranking(metrics.roc_auc_score),
            "average_precision": ranking(metrics.average_precision_score),
            "top_decile_lift": ranking(top_decile_lift),
            "brier_score": float(np.average(brier, weights=weight)),
            "log_loss": float(0 - np.average(np.log(given.clip(min=np.finfo(float).eps)), weights=weight)),
        }

    def curve(self, kind: str, label: str) -> Any:
        """A figure of one of the `CURVES`, for the positive class, which is called `label`."""
        ax, (title, across, up) = new_axes((5, 5.3)), CURVES[kind]
        ax.set(xlabel=across, ylabel=up, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        set_title(ax, f"{title} for {label}")
        dashed, hits = {"color": MUTED, "linestyle": "--", "linewidth": 1}, self.truth == self.positive
        if kind == "calibration":
            self._draw_bins(ax, hits, self.shares[:, self.positive])
            ax.plot([0, 1], [0, 1], label="Perfect", **dashed)
        elif kind == "roc":
            points = [curve[:2] for curve in self.by_fold(metrics.roc_curve, self.positive)]
            self._draw_lines(ax, points, metrics.roc_auc_score, "ROC-AUC", "default")
            ax.plot([0, 1], [0, 1], label="Chance", **dashed)
        else:  # the area under steps is the average precision, which straight lines would overstate
            points = [curve[1::-1] for curve in self.by_fold(metrics.precision_recall_curve, self.positive)]
            self._draw_lines(ax, points, metrics.average_precision_score, "Average precision", "steps-post")
            ax.axhline(np.average(hits, weights=self.weights), label="Chance", **dashed)
        ax.figure.legend(loc="outside lower center", ncols=2, frameon=False)
        return ax.figure

    def _draw_lines(self, ax: Any, points: list[Any], area: Any, name: str, style: str) -> None:
        if not points:
            raise ValueError(f"{name} cannot be drawn without test rows both in the class and out of it")
        alpha, legend = (1, "") if len(points) == 1 else (0.55, f", mean of {len(points)} folds")
        lines = [ax.plot(*each, color=PALETTE[0], alpha=alpha, drawstyle=style)[0] for each in points]
        lines[0].set_label(f"{name} {np.mean(self.by_fold(area, self.positive)):.4f}{legend}")

    def _draw_bins(self, ax: Any, hits: Any, risks: Any) -> None:
        """They end at the deciles and at the tenths, so neither common low risks nor rare high ones merge."""
        weights, tenths = self.weights, np.arange(1, 10) / 10
        edges = np.union1d(np.quantile(risks, tenths, method="inverted_cdf", weights=weights), tenths)
        bins = np.unique(edges.searchsorted(risks), return_inverse=True)[1]
        sizes = np.bincount(bins, weights)
        predicted, observed = (np.bincount(bins, weights * values) / sizes for values in (risks, hits))
        areas = 8 + 200 * sizes / sizes.max()
        ax.scatter(predicted, observed, areas, PALETTE[0], alpha=0.7, label="Bins, larger for more rows")
        top = max(predicted.max(), observed.max()) or 1  # a rare class's bins would all lie in one corner
        ax.set(xlim=(-0.05 * top, 1.05 * top), ylim=(-0.05 * top, 1.05 * top))
