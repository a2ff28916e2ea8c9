import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from gpuami import interactions
from tests.scoring.test_interactions import study

# The command, with small bands, in a process that is killed without warning in the middle of its scan.
KILLED = """
import os, signal
from gpuami.cli import main
from gpuami.scoring.pairs import interactions, screen

screen.BAND_BYTES, interactions.SAVE_SECONDS = 1, 0
save = interactions.Checkpoint.save
interactions.Checkpoint.save = lambda *given: save(*given) or os.kill(os.getpid(), signal.SIGKILL)
main()
"""
PLACES = {"chromosome": [1] * 20 + [7] * 20, "bp_position": 1000 * np.arange(40), "allele_1": ["A", "C"] * 20}


def write_bed():
    bed_reader = pytest.importorskip("bed_reader")
    rng, X, y = study(0, 300)
    X[:, 10:20][rng.random((300, 10)) < 0.05] = -127
    bed_reader.to_bed("study.bed", X, {"pheno": y + 1, "sid": [f"rs{j}" for j in range(40)]} | PLACES)
    return pd.DataFrame(np.where(X < 0, np.nan, X)).add_prefix("rs"), y


def assert_lists(result, expected):
    found = pd.read_csv(io.StringIO(result.stdout))
    pd.testing.assert_frame_equal(found.iloc[:, : expected.shape[1]], expected, rtol=1e-12)


def test_failed_calls_are_omitted_unless_asked_for(run):
    X, y = write_bed()
    result = run("interactions study.bed --format csv --top 30 --device numpy")
    assert_lists(result, interactions(X, y, top=30, clump=0.5, device="numpy"))
    assert "Tested 780 pairs; listed 1 with p below 6.4e-05" in result.stderr
    result = run("interactions study.bed --format csv --no-omit-missing --device numpy")
    assert_lists(result, interactions(X, y, missing="value", clump=0.5, device="numpy"))


def test_a_table_with_strata_and_a_numeric_target(run, loans):
    result = run("interactions loans.csv --target income --strata home --format csv --device numpy")
    expected = interactions(loans[["noise", "repaid"]], loans.income, strata=loans.home, device="numpy")
    assert_lists(result, expected)


def test_variants_come_with_their_places_and_counted_alleles(run):
    write_bed()
    best = json.loads(run("interactions study.bed --format json --device numpy").stdout)[0]
    places = [
        best[f"{side}_{fact}"]
        for side in ("first", "second")
        for fact in ("chromosome", "position", "allele")
    ]
    assert (best["first"], best["second"], places) == ("rs3", "rs38", ["1", 3000, "C", "7", 38_000, "A"])


def test_covariates_may_be_in_the_data_or_beside_the_labels(run, loans):
    result = run("interactions loans.csv --covariates home --format json --device numpy")
    expected = interactions(loans[["income", "noise"]], loans.repaid, covariates=loans.home, device="numpy")
    assert json.loads(result.stdout) == expected.to_dict("records")
    X, y = write_bed()
    age = np.r_[np.nan, y[1:] + np.arange(299) % 7]
    pd.DataFrame({"age": age, "ill": y}).to_csv("sides.csv", index=False)
    result = run(
        "interactions study.bed --labels sides.csv --target ill --covariates age --format csv --device numpy"
    )
    assert_lists(result, interactions(X, y, covariates=age, clump=0.5, device="numpy"))
    assert "Left out 1 row with a missing covariate" in result.stderr


def test_variants_of_chromosome_x_are_adjusted_for_sex(run):
    bed_reader, rng, is_male = (
        pytest.importorskip("bed_reader"),
        np.random.default_rng(0),
        np.arange(6000) < 3000,
    )
    X = np.where(is_male[:, None], 2 * rng.binomial(1, 0.5, (6000, 2)), rng.binomial(2, 0.5, (6000, 2)))
    height, p_values = 2 * is_male + rng.normal(size=6000), []
    for sex in 2 - is_male, np.zeros(6000, int):
        bed_reader.to_bed("x.bed", X.astype(np.int8), {"pheno": height, "sex": sex, "chromosome": ["X", "X"]})
        p_values += [json.loads(run("interactions x.bed --format json --device numpy").stdout)[0]["p_value"]]
    assert p_values[0] > 0.01 and p_values[1] < 1e-10


@pytest.mark.parametrize("form", ["csv", "table", "names"])
def test_a_result_can_be_tested_in_a_second_cohort(run, form):
    _, X, y = study(1, 800, 6)
    frame = pd.DataFrame(X, columns=["a", "b", "c", "-d", "007", "f"]).assign(y=y)
    frame[:400].to_csv("one.csv", index=False)
    frame[400:].to_csv("two.csv", index=False)
    found = interactions(frame[:400].iloc[:, :6], y[:400], top=3, device="numpy")
    if form == "names":
        found[["first", "second"]].to_csv("found.txt", sep=" ", header=False, index=False)
    else:
        run(f"interactions one.csv --top 3 --format {form} -o found.txt --device numpy")
    result = run("interactions two.csv --pairs found.txt --format json --device numpy")
    expected = interactions(frame[400:].iloc[:, :6], y[400:], pairs=found, device="numpy")
    assert json.loads(result.stdout) == expected.to_dict("records") and "Tested 3 pairs" in result.stderr
    assert expected["first"][0] == "-d"


@pytest.mark.parametrize("target", ["classes", "quantity"])
def test_the_picture_has_the_best_pairs_rates(run, target):
    rng, X, y = study(2, 900, 6)
    y = y if target == "classes" else 50 + 10 * y + rng.random(900)
    frame = pd.DataFrame(
        {"size": X[:, 3], "kind": np.array(["a<b", "$x$", "c"])[X[:, 4]], "other": X[:, 0], "y": y}
    )
    frame.to_csv("a.csv", index=False)
    run("interactions a.csv --plot rates.svg --device numpy")
    texts = [element.text for element in ElementTree.parse("rates.svg").findall(".//{*}text")]
    cells = frame.groupby(["size", "kind"]).y.agg(["mean", "size"])
    wanted = [text for mean, size in cells.to_numpy() for text in (f"{mean:.3g}", f"n={size:.0f}")]
    assert "|".join(wanted) in "|".join(texts) and {"size", "kind", "a<b", "$x$"} <= set(texts)


@pytest.mark.parametrize("output", ["-o found.csv", "--format csv"])
def test_a_killed_scan_resumes(run, output, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd()))
    monkeypatch.setattr("gpuami.scoring.pairs.screen.BAND_BYTES", 1)
    write_bed()
    expected = run("interactions study.bed --format csv --device numpy")
    line = f"interactions study.bed {output} --device numpy"
    killed = subprocess.run([sys.executable, "-c", KILLED, *line.split()], capture_output=True)
    assert killed.returncode == -signal.SIGKILL and not Path("found.csv").exists()
    result = run(line)
    assert "Resuming after 435 of 780 pairs" in result.stderr and "Resuming" not in expected.stderr
    assert (result.stdout or Path("found.csv").read_text()) == expected.stdout
    assert not list(Path().rglob("*.resume"))


@pytest.mark.parametrize("kind", ["pipe", "link", "broken link", "text"])
def test_only_a_checkpoint_is_replaced_or_removed(refusal, kind):
    state = Path("state")
    Path("empty").touch()
    makers = {
        "pipe": lambda: os.mkfifo(state),
        "link": lambda: state.symlink_to("empty"),
        "broken link": lambda: state.symlink_to("absent"),
        "text": lambda: state.write_text("my thesis"),
    }
    makers[kind]()
    before = state.lstat()
    assert "state is not" in refusal("interactions loans.csv --checkpoint state --device numpy", 1)
    assert (state.lstat().st_ino, state.lstat().st_size) == (before.st_ino, before.st_size)


def test_a_file_that_takes_the_checkpoints_name_meanwhile_is_kept(run, monkeypatch):
    monkeypatch.setattr("gpuami.cli.job.write_text", lambda *_: Path("state").write_text("my thesis"))
    run("interactions loans.csv --checkpoint state -o found.csv --device numpy")
    assert Path("state").read_text() == "my thesis"


def test_progress_is_drawn_on_a_terminal(on_terminal):
    assert "Scanned 3 of 3 pairs" in on_terminal("interactions loans.csv --device numpy", "stderr")


def test_batch_runs_it(run):
    Path("jobs.toml").write_text(
        '[[job]]\ncommand = "interactions"\ndata = "loans.csv"\noutput = "found.csv"\ndevice = "numpy"\n'
    )
    run("batch jobs.toml")
    assert len(pd.read_csv("found.csv")) == 3


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--max-bins 99", 2, "--max-bins must be from 2 to 32"),
        ("--clump 2", 2, "--clump must be a squared correlation"),
        ("--covariates age", 1, "--covariates 'age' is no column"),
        ("--pairs loans.csv", 1, "loans.csv: --pairs needs two names"),
        ("--checkpoint loans.csv", 1, "would overwrite"),
        ("--checkpoint nowhere/state", 1, "nowhere"),
    ],
)
def test_mistakes_are_named(refusal, options, code, message):
    assert message in refusal(f"interactions loans.csv {options}", code)
    assert Path("loans.csv").exists()


def test_more_than_two_classes(run):
    assert "Tested 6 pairs" in run("interactions iris -o pairs.csv").stderr
