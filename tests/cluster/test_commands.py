# ruff: noqa: F811 (the fixtures are imported)
import json
import socket
import sys
from pathlib import Path

import bed_reader
import dask
import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from gpuami.tree.file import load_model
from tests.cli.conftest import loans, refusal, run  # noqa: F401 (fixtures)

pytestmark = pytest.mark.usefixtures("loans")


@pytest.fixture
def scheduler(shared_client):
    return f"--scheduler {shared_client.scheduler.address}"


@pytest.mark.parametrize(
    "data",
    [
        "loans.csv",
        "loans.parquet --categorical 4",
        "loans.npy --target 2 --categorical 3",
        "loans.svm",
    ],
)
def test_commands_give_the_same_results(run, loans, scheduler, data):
    loans.set_axis(np.arange(300) ** 2).to_parquet("loans.parquet")
    numbers = np.column_stack([loans.income, loans.repaid == "yes", loans.noise, loans.home == "own"])
    np.save("loans.npy", numbers)
    dump_svmlight_file(numbers[:, [0, 2, 3]], numbers[:, 1], "loans.svm")
    for line in (
        "rank {} --format csv",
        "rank {} --format csv --select 2 --method cmim",
        "evaluate {} --cv 2 --max-depth 2 --json",
        "train {} -o m --max-depth 3",
    ):
        line = line.format(data) + " --device numpy"
        assert run(line).stdout == run(f"{line.replace('-o m', '-o spread')} {scheduler}").stdout
    assert Path("m").read_bytes() == Path("spread").read_bytes()


def test_strata_and_strands_are_the_same(run, loans, scheduler):
    loans.to_parquet("loans.parquet")
    line = "rank loans.parquet --strata 2 --strata noise --format csv --device numpy"
    result = run(f"{line} {scheduler}")
    assert result.stdout == run(line).stdout
    assert "2 classes in column 'repaid'; 12 strata by column 'home' and column 'noise'" in result.stderr
    calls = np.where(loans.index < 30, np.nan, loans.repaid == "yes")
    bed_reader.to_bed("a.bed", calls[:, None], {"pheno": loans.repaid})
    run(f"train a.bed -o m --device numpy {scheduler}")
    assert load_model("m").schema.notation.allele_frequencies == {0: round(np.nanmean(calls) / 2, 2)}


def test_a_cluster_keeps_the_same_words(run, scheduler):
    rows = "a,blue,p\na,red,q\nb,red,r\nb,red,r\nb,blue,r\nb,blue,r\nb,secret,r\n" * 40
    Path("a.csv").write_text("site,team,y\n" + rows)
    run("train a.csv -o m --device numpy"), run(f"train a.csv -o spread --device numpy {scheduler}")
    assert Path("m").read_bytes() == Path("spread").read_bytes()
    assert b"blue" in Path("m").read_bytes() and b"secret" not in Path("m").read_bytes()


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_cluster_keeps_the_same_last_date_and_folds(run, loans, scheduler, name):
    loans.insert(0, "day", np.datetime64("1970-01-01") + loans.pop("income").to_numpy(int).astype("m8[D]"))
    loans.loc[:9, "day"] = None
    loans.to_csv("a.csv", index=False), loans.to_parquet("a.parquet")
    run(f"train {name} -o m --device numpy"), run(f"train {name} -o spread --device numpy {scheduler}")
    assert Path("m").read_bytes() == Path("spread").read_bytes()
    assert load_model("m").baseline.latest == {0: 89 * 86400}
    line = f"evaluate {name} --time day --cv 2 --json --device numpy"
    assert run(line).stdout == run(f"{line} {scheduler}").stdout


def test_only_workers_read_a_file_of_columns(run, loans, scheduler, monkeypatch):
    loans.to_parquet("loans.parquet")
    monkeypatch.setattr("gpuami.cluster.files.read_training", None)
    result = run(f"rank loans.parquet --top 1 --format csv --device numpy {scheduler}")
    assert "Read 300 rows x 3 columns from loans.parquet, on 2 workers; 2 classes in" in result.stderr
    assert "1 categorical: 'home'" in result.stderr
    assert result.stdout == run("rank loans.csv --top 1 --format csv").stdout


def test_batch_spreads_jobs_and_keeps_their_order_of_need(run, scheduler):
    Path("jobs.toml").write_text("""
        defaults = { device = "numpy" }
        job = [
          { command = "train", data = ["loans.csv", "absent.csv"], output = "{data}.model" },
          { command = "predict", model = "*.model", data = "loans.csv", output = "out/{model}.csv" },
        ]
    """)

    def statuses():
        records = map(json.loads, run(f"batch jobs.toml {scheduler}", 1).stdout.splitlines())
        return {record["output"]: record["status"] for record in records}

    failed = {"absent.model": "failed", "out/absent.csv": "failed"}
    assert statuses() == failed | {"loans.model": "done", "out/loans.csv": "done"}
    assert statuses() == failed | {"loans.model": "skipped", "out/loans.csv": "skipped"}
    assert run("train loans.csv").stdout == run("show loans.model").stdout
    assert Path("out/loans.csv").read_text() == run("predict loans.model loans.csv").stdout


def test_an_unreachable_scheduler_gives_one_line(run):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        closed.bind(("127.0.0.1", 0))  # reserved, but nothing listens
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        (line,) = run(f"train loans.csv --scheduler {address}", 1).stderr.splitlines()
    assert line.startswith(f"Error: no Dask scheduler answers at {address}")


def test_what_cannot_be_spread_is_refused(refusal, scheduler, monkeypatch):
    assert "takes no --scheduler" in refusal(f"evaluate loans.csv --model m {scheduler}", 2)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install 'dask[array,distributed]'" in refusal(f"train loans.csv {scheduler}")
