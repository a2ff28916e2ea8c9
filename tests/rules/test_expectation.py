import mpmath
import numpy as np
import pytest

from gpuami import adjusted_mutual_info_score, score_features
from gpuami.devices import Hardware


def log(x):
    return mpmath.log(mpmath.mpf(x))


def precise_cell(n, a, b):
    """E[x ln(n x / a b)], over 15 standard deviations and 40 more terms."""
    mean = a * b / n
    reach = int(15 * (mean * (1 - a / n) * (1 - b / n)) ** 0.5) + 40
    low, high = max(1, a + b - n, int(mean) - reach), min(a, b, int(mean) + reach)
    p = mpmath.binomial(b, low) * mpmath.binomial(n - b, a - low) / mpmath.binomial(n, a)
    total, shift = 0, log(n) - log(a * b)
    for x in range(low, high + 1):
        total += p * x * (log(x) + shift)
        p = p * ((a - x) * (b - x)) / ((x + 1) * (n - a - b + x + 1))
    return total


def precise_ami(table):
    with mpmath.workdps(40):
        rows, classes, n = table.sum(1).tolist(), table.sum(0).tolist(), int(table.sum())
        cells, of_rows, of_classes = (
            sum(x * log(x) for x in counts if x) - n * log(n)
            for counts in (table.ravel().tolist(), rows, classes)
        )
        expected_mi = sum(precise_cell(n, a, b) for a in rows for b in classes)
        return float(
            (cells - of_rows - of_classes - expected_mi) / (-(of_rows + of_classes) / 2 - expected_mi)
        )


@pytest.mark.parametrize(
    ("table", "tolerance"),
    [
        ([[3, 4], [2, 0], [0, 1]], 1e-13),
        ([[210, 189], [190, 211]], 1e-10),  # means on both sides of where the series takes over
        ([[205, 1800], [1799, 16200]], 1e-10),
        ([[60_000, 10_000], [10_000, 20_000]], 1e-10),
        ([[3_000_000, 2_000_000, 700], [1_999_000, 3_000_000, 300]], 1e-10),
        ([[9_997_600, 400], [1_400, 600]], 1e-10),
        ([[9_999_000, 0], [999, 1]], 1e-8),
        ([[9_999_997, 0], [2, 1]], 1e-8),
    ],
)
def test_ami_matches_forty_digit_arithmetic(table, tolerance):
    table = np.array(table)
    value, label = (index.ravel().astype(np.uint8).repeat(table.ravel()) for index in np.indices(table.shape))
    expected = precise_ami(table)
    assert abs(adjusted_mutual_info_score(label, value, device="numpy") - expected) < tolerance
    assert abs(score_features(value[:, None], label, device="cpu")[0] - expected) < tolerance


def test_logarithms_are_right_to_the_unit_and_equal_on_every_device(device):
    unit = 2.0**40
    executor = Hardware(device).open(0)
    table = executor.fetch(executor.score_tables(100_000, unit)[0])
    np.testing.assert_array_equal(table, Hardware("numpy").open(0).score_tables(100_000, unit)[0])
    assert table[0] == table[1] == 0
    with mpmath.workdps(40):
        for x in 2, 3, 181, 182, 4096, 46_341, 99_999:
            assert abs(int(table[x]) - x * log(x) * unit) <= 1 + x * unit * 2.0**-53
