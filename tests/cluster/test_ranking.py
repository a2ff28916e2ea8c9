# ruff: noqa: F811 (the fixtures are imported)
import dask.array as da
import numpy as np
import pytest

from gpuami import AMISelector, rank_features
from tests.cli.conftest import loans, run  # noqa: F401 (fixtures)
from tests.cli.test_discovery import write_study
from tests.tables import random_table

X, Y = random_table(3, n=200, d=15, most_values=50)
X[:, 9] += 20 * Y
SPREAD, STRATA = da.from_array(X, (60, 4)), np.arange(200) % 2


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (Y, {"per_class": True, "categorical_features": [2, 12]}),
        (Y + X[:, 1].argsort() / 99, {"strata": STRATA}),
    ],
)
def test_workers_rank_their_own_columns(client, monkeypatch, y, options):
    expected = rank_features(X, y, device="numpy", **options)
    monkeypatch.setattr("gpuami.api.scoring.examine", None)
    assert rank_features(SPREAD, y, device="numpy", **options).equals(expected)


@pytest.mark.parametrize("options", [{}, {"k": 4, "method": "jmi", "missing": "omit"}])
def test_the_selector_keeps_the_same_columns(client, options):
    here, spread = (AMISelector(device="numpy", **options).fit(form, Y, STRATA) for form in (X, SPREAD))
    assert spread.order_.tolist() == here.order_.tolist() != []
    np.testing.assert_array_equal(spread.transform(SPREAD), here.transform(X))


def test_only_workers_read_the_calls_of_a_bed_file(run, shared_client, monkeypatch):
    write_study()
    line = "rank study.bed --labels sites.csv --strata site --format csv --device numpy"
    expected = run(line).stdout
    monkeypatch.setattr("gpuami.data.genotypes.PackedGenotypes.packed", None)
    monkeypatch.setattr("bed_reader.open_bed.read", None)
    assert run(f"{line} --scheduler {shared_client.scheduler.address}").stdout == expected
