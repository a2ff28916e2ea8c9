# ruff: noqa: F811 (the fixtures are imported)
import dask.array as da
import numpy as np
import pytest

from gpuami import interactions, pairwise_ami
from gpuami.data.genotypes import PackedGenotypes
from gpuami.scoring.pairs import interactions as searching
from gpuami.scoring.pairs.pairwise import BinnedLabelsWarning
from tests.cli.conftest import loans, run  # noqa: F401 (fixtures)
from tests.cli.test_interactions import write_bed
from tests.scoring.test_interactions import mixed_table


def test_interactions_are_those_of_one_machine_and_resume(client, tmp_path, monkeypatch):
    rng, X, y = mixed_table()
    options = {"strata": rng.integers(2, size=len(y)), "covariates": [20], "clump": 0.5, "device": "numpy"}
    y = y + X[:, 30] + rng.random(len(y))
    expected, starts = interactions(X, y, **options), []
    monkeypatch.setattr(searching, "SAVE_SECONDS", 0)
    monkeypatch.delattr(searching.PairScreen, "bands")  # from the client alone
    for _ in range(2):
        seen = []
        course = {"checkpoint": tmp_path / "state", "progress": lambda done, _, seen=seen: seen.append(done)}
        assert interactions(da.from_array(X, (100, 7)), y, **options, **course).equals(expected)
        starts.append(seen[0])
    assert starts == [0, 38 * 37 // 2] and expected.attrs["adjusted_for"] == [30]


def test_pairwise_ami_is_that_of_one_machine(client):
    X = mixed_table()[1]
    spread, expected = da.from_array(X, (100, 7)), pairwise_ami(X, device="numpy")
    np.testing.assert_array_equal(pairwise_ami(spread, device="numpy"), expected)
    np.testing.assert_array_equal(pairwise_ami(spread, X[:, :3], device="numpy"), expected[:, :3])
    X[:, 30] = np.arange(len(X))
    with pytest.warns(BinnedLabelsWarning, match="'x30' were"):
        pairwise_ami(da.from_array(X, (100, 7)), device="numpy")


@pytest.mark.parametrize("command", ["interactions", "pairs"])
def test_workers_read_their_own_variants(run, shared_client, command, monkeypatch):
    write_bed()
    line = f"{command} study.bed --format csv --device numpy"
    expected = run(line).stdout
    monkeypatch.delattr(PackedGenotypes, "packed")  # from the client alone
    assert run(f"{line} --scheduler {shared_client.scheduler.address}").stdout == expected


def test_a_table_with_covariates_gives_the_same_on_the_cluster(run, loans, shared_client):
    loans.assign(is_rich=loans.income > loans.income.median(), age=np.arange(len(loans)) % 50).to_parquet(
        "a.parquet"
    )
    line = "interactions a.parquet --target repaid --covariates age --format csv --device numpy"
    assert run(f"{line} --scheduler {shared_client.scheduler.address}").stdout == run(line).stdout
