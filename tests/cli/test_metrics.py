import numpy as np
import pytest
from sklearn import metrics

from gpuami.cli.validation import Scorecard, divide_rows, top_decile_lift
from gpuami.data.labels import match_labels


def measure(truth, predicted, shares, *rest):
    return Scorecard(truth, predicted, shares, np.ones(len(truth)), *rest).measure()


def test_many_classes_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    truth, shares = rng.choice(3, 200, p=[0.7, 0.2, 0.1]), rng.dirichlet([1, 1, 1], 200)
    shares[:9] = [1, 0, 0]
    predicted = shares.argmax(axis=1)
    precisions = metrics.precision_score(truth, predicted, average=None)
    top = [np.mean(truth[np.argsort(-shares[:, c])[:20]] == c) / np.mean(truth == c) for c in range(3)]
    assert measure(truth, predicted, shares, None) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
            "precision": precisions.mean(),
            "recall": metrics.recall_score(truth, predicted, average="macro"),
            "lift": np.mean(precisions / (np.bincount(truth) / 200)),
            "top_decile_lift": np.mean(top),
            "brier_score": sum(metrics.brier_score_loss(truth == c, shares[:, c]) for c in range(3)),
            "roc_auc": metrics.roc_auc_score(truth, shares, multi_class="ovr"),
            "average_precision": metrics.average_precision_score(truth, shares),
            "log_loss": metrics.log_loss(truth, shares),
        }
    )


def test_one_class_defines_no_ranking():
    found = measure(np.array([1, 1]), np.array([1, 1]), np.array([[0.0, 1.0], [0.0, 1.0]]), 1)
    assert list(found.values()) == [1, 1, 1, 1, 1, None, None, None, 0, 0]


def test_a_class_that_is_never_predicted_has_no_precision():
    found = measure(np.array([0, 1]), np.array([0, 0]), np.full((2, 2), 0.5), 1)
    assert (found["precision"], found["lift"], found["recall"]) == (None, None, 0)


def test_the_top_decile_takes_its_share_of_a_leaf_that_it_cuts():
    risks, hits = np.repeat([0.9, 0.5, 0.1], [4, 12, 84]), np.zeros(100, bool)
    hits[[0, 1, 2, 3, 4, 5, 6, 50, 51, 52]] = True
    assert top_decile_lift(hits, risks) == top_decile_lift(hits[::-1], risks[::-1]) == (4 + 3 / 2) / 10 / 0.1
    assert top_decile_lift(hits, np.zeros(100)) == pytest.approx(1)


def test_folds_keep_groups_whole_and_classes_even():
    groups = np.arange(240) // 4
    classes = (groups % 5 == 0).astype(int)
    names = np.array([f"g{group}" for group in groups], object)
    folds = np.array(list(divide_rows(classes, np.ones(240, int), 4, 0, names)))
    assert (folds.sum(axis=0) == 1).all()
    for is_tested in folds > 0:
        assert not set(groups[is_tested]) & set(groups[~is_tested]) and classes[is_tested].sum() == 12


@pytest.mark.parametrize(
    ("labels", "classes", "positions"),
    [
        (["7", "007", "7.0"], ["007", "8"], [-1, 0, -1]),
        ([7, 8, 9], ["007", "8.0"], [0, 1, -1]),
        ([7], ["007", "07"], [-1]),
        (["TRUE", "0", "yes", "sNaN"], [False, True], [1, 0, -1, -1]),
        ([str(2**62 + 1)], [2**62, 2**62 + 1], [1]),
    ],
)
def test_labels_match_by_value_unless_both_are_text(labels, classes, positions):
    assert match_labels(labels, classes) == positions


def test_ranking_is_measured_within_the_folds_that_define_it():
    truth, scores = np.array([0, 1, 0, 1, 1, 1]), np.array([0.1, 0.2, 0.9, 0.8, 0.0, 0.0])
    folds = np.arange(6).reshape(3, 2)
    found = measure(truth, truth, np.column_stack([1 - scores, scores]), 1, list(folds))
    assert (found["roc_auc"], found["average_precision"]) == (0.5, 0.75)
