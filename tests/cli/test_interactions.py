import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpuami import interactions
from tests.scoring.test_interactions import study

# The command, with small bands, in a process that is killed without warning in the middle of its scan.
KILLED = """
import os, signal
from gpuami.cli import main
from gpuami.scoring import interactions

interactions.BAND_BYTES, interactions.SAVE_SECONDS = 1, 0
save = interactions.Checkpoint.save
interactions.Checkpoint.save = lambda *given: save(*given) or os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def write_bed():
    bed_reader = pytest.importorskip("bed_reader")
    rng, X, y = study(0, 300)
    X[:, 10:20][rng.random((300, 10)) < 0.05] = -127
    bed_reader.to_bed("study.bed", X, {"pheno": y + 1, "sid": [f"rs{j}" for j in range(40)]})
    return pd.DataFrame(np.where(X < 0, np.nan, X)).add_prefix("rs"), y


def assert_lists(result, expected):
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(result.stdout)), expected, rtol=1e-12)


def test_failed_calls_are_omitted_unless_asked_for(run):
    X, y = write_bed()
    result = run("interactions study.bed --format csv --top 30 --device numpy")
    assert_lists(result, interactions(X, y, top=30, missing="omit", device="numpy"))
    assert "Tested 780 pairs; listed 1 with p below 6.4e-05" in result.stderr
    result = run("interactions study.bed --format csv --no-omit-missing --device numpy")
    assert_lists(result, interactions(X, y, device="numpy"))


def test_a_table_with_strata_and_a_numeric_target(run, loans):
    result = run("interactions loans.csv --target income --strata home --format csv --device numpy")
    expected = interactions(loans[["noise", "repaid"]], loans.income, strata=loans.home, device="numpy")
    assert_lists(result, expected)


@pytest.mark.parametrize("output", ["-o found.csv", "--format csv"])
def test_a_killed_scan_resumes(run, output, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd()))
    monkeypatch.setattr("gpuami.scoring.interactions.BAND_BYTES", 1)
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
        ("--checkpoint loans.csv", 1, "would overwrite"),
        ("--checkpoint nowhere/state", 1, "nowhere"),
    ],
)
def test_mistakes_are_named(refusal, options, code, message):
    assert message in refusal(f"interactions loans.csv {options}", code)
    assert Path("loans.csv").exists()
