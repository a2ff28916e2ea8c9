import numpy as np
import pytest
from sklearn import metrics

from gpuami import adjusted_mutual_info_score
from tests.naive import MEANS


@pytest.mark.parametrize("average_method", MEANS)
def test_matches_scikit_learn(device, average_method):
    rng = np.random.default_rng(0)
    for n, k, c in (10, 3, 2), (200, 40, 7), (3000, 2, 2), (3000, 300, 90), (20_000, 5, 11):
        a = rng.integers(0, k, n)
        b = np.where(rng.random(n) < 0.5, a % c, rng.integers(0, c, n))
        expected = metrics.adjusted_mutual_info_score(a, b, average_method=average_method)
        score = adjusted_mutual_info_score(a, b, average_method=average_method, device=device)
        assert score == pytest.approx(expected, abs=1e-9)
        assert score == adjusted_mutual_info_score(a, b, average_method=average_method, device="numpy")


def test_known_values(device):
    score = adjusted_mutual_info_score([0, 0, 0, 1, 1, 2], [0, 0, 1, 1, 1, 1], device=device)
    assert score == pytest.approx(0.10539038586282, abs=1e-13)
    sizes = [60_000, 10_000, 10_000, 20_000]
    score = adjusted_mutual_info_score(
        np.repeat([0, 0, 1, 1], sizes), np.repeat([0, 1, 0, 1], sizes), device=device
    )
    assert score == pytest.approx(0.21743735132699, abs=1e-13)


def test_thousands_of_labels_on_each_side(device):
    # By 40-digit arithmetic. scikit-learn's 0.58785361525553 is 1e-10 away from it.
    i = np.arange(1_000_000)
    assert adjusted_mutual_info_score(i % 8000, i % 7000, device=device) == pytest.approx(
        0.58785361536984276, abs=1e-12
    )


@pytest.mark.parametrize(
    ("a", "b"), [([7, 9], [3, 1]), ([5, 5, 5], [2, 2, 2]), ([], []), (list("aab"), [1, 1, 0])]
)
def test_matching_labelings_score_one(device, a, b):
    assert adjusted_mutual_info_score(a, b, device=device) == 1


@pytest.mark.parametrize("average_method", MEANS)
def test_a_relabelling_scores_exactly_one(device, average_method):
    for labels in np.random.default_rng(1).integers([[3], [17], [400]], size=(3, 5000)):
        assert adjusted_mutual_info_score(labels, -labels, average_method=average_method, device=device) == 1


@pytest.mark.parametrize("average_method", MEANS)
def test_identifiers_and_constants_score_exactly_zero(device, average_method):
    labels = np.arange(500) % 7
    for other in np.arange(500), np.zeros(500):
        assert adjusted_mutual_info_score(labels, other, average_method=average_method, device=device) == 0
        assert adjusted_mutual_info_score(other, labels, average_method=average_method, device=device) == 0


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="labels_true has 2 values, but labels_pred has 3"):
        adjusted_mutual_info_score([0, 1], [0, 1, 1])
    with pytest.raises(ValueError, match="average_method must be one of"):
        adjusted_mutual_info_score([0, 1], [0, 1], average_method="mean")
