import gzip
import json
import os
import signal
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("grow loans.csv", "No such command"),
        ("train", "Missing argument"),
        ("train loans.csv --max-depth -1", "--max-depth"),
        ("train loans.csv --algorithm aid3 --no-prune", "aid3 has no --no-prune"),
        ("train loans.csv --trees 5", "ami has no --n-estimators; it is for forest"),
        ("train loans.csv --class-weight balanced_subsample", "is for a forest"),
        ("train loans.csv --class-weight balanced2", "LABEL=WEIGHT"),
        ("rank loans.csv --average-method auto", "--average-method must be one of"),
        ("train loans.csv --criterion gini --normaliser max", "is for AMI"),
        ("train loans.csv --class-weight no=nan", "LABEL=WEIGHT"),
        ("train loans.csv --class-weight no=1,no=2", "once each"),
        ("train loans.csv --algorithm forest --max-features 1.5", "--max-features"),
        ("train loans.csv --device gpu", "--device"),
        ("train loans.csv --delimiter ab", "--delimiter"),
        ("train loans.csv --labels ''", "the name is empty"),
        ("train loans.csv --memory-limit 1e999GB", "--memory-limit must be"),
        ("train loans.csv --class-weight no=1e308", "--class-weight"),
        ("predict m loans.csv -o out.xlsx", "cannot be a .xlsx file"),
        ("rank loans.csv -o out.parquet", "the formats are table, csv, json"),
        ("train loans.csv -o -", "standard output"),
        ("evaluate loans.csv --model m --cv 3", "already trained"),
        ("evaluate loans.csv --model m --algorithm ami", "already trained"),
        ("rank loans.csv --plot a.gif", ".png"),
        ("evaluate loans.csv --threshold nan", "from 0 to 1"),
        ("predict m loans.csv --threshold 30", "from 0 to 1"),
        ("predict m loans.csv --positive no", "for --threshold"),
        ("rank loans.csv --fdr nan", "--fdr"),
        ("rank loans.csv --fdr 0.1 --select 2", "not both"),
        ("show m --table t", "text has no --table"),
        ("show m -o tree.xlsx", "svg"),
        ("show m --proba", "text has no --proba"),
        ("train loans.csv --algorithm forest --max-samples 0", "--max-samples must be"),
        ("train loans.csv --max-bins 1", "--max-bins must be"),
        ("rank loans.csv --criterion best", "--criterion must be one of"),
    ],
)
def test_a_wrong_call_exits_with_2(refusal, line, words):
    assert words in refusal(line, 2)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train absent.csv", "absent.csv: No such file"),
        ("train empty.csv", "empty"),
        ("rank binary.csv", "binary"),
        ("train cut.csv.gz", "cut off"),
        ("show loans.csv", "not a gpuami model"),
        ("train loans.csv --class-weight maybe=2", "'maybe' is not one of the classes ('no', 'yes')"),
        ("train loans.csv -o absent/m", "no folder absent"),
        ("rank loans.csv -o a.svg --plot a.svg", "the other output"),
        ("train loans.csv --memory-limit 1KB", "but --memory-limit is"),
        ("train loans.csv --class-weight no=0,yes=0", "--class-weight is zero"),
        ("evaluate gaps.csv --groups g --cv 2", "--groups is empty in 3 rows"),
        ("evaluate loans.csv --cv 999", "--cv 999"),
        ("evaluate loans.csv --groups home", "there are 3"),
    ],
)
def test_a_failure_exits_with_1(refusal, line, words):
    Path("empty.csv").touch()
    Path("gaps.csv").write_text("g,x,y\n" + "a,1,p\nb,2,q\n,2,q\n" * 3)
    Path("binary.csv").write_bytes(bytes(range(255, -1, -1)))
    Path("cut.csv.gz").write_bytes(gzip.compress(Path("loans.csv").read_bytes())[:-40])
    assert words in refusal(line)


@pytest.mark.parametrize(
    "line",
    [
        "train loans.csv -o ./loans.csv",
        "train loans.csv -o hard.csv",
        "rank loans.csv --plot soft.svg",
        "rank iris --labels soft.svg -o loans.csv",
        "pairs iris loans.csv -o hard.csv",
        "predict m loans.csv -o m",
        "show m -o m",
        "train genes.bed -o genes.fam",
    ],
)
def test_no_input_is_overwritten(refusal, line):
    Path("hard.csv").hardlink_to("loans.csv")
    Path("soft.svg").symlink_to("loans.csv")
    for name in ("m", "genes.bed", "genes.fam"):
        Path(name).write_text("kept")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "would overwrite the input" in refusal(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_redirected_streams_count_as_files(start):
    with Path("loans.csv").open() as source, Path("loans.csv").open("a") as sink:
        processes = start("rank - -o loans.csv", stdin=source), start("rank loans.csv", stdout=sink)
    for process in processes:
        assert "would overwrite the input" in process.communicate()[1] and process.returncode == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_and_a_closed_pipe(run, start):
    run("train loans.csv -o m")
    reader, writer = os.pipe()
    os.close(reader)
    with Path("/dev/full").open("w") as full, os.fdopen(writer, "w") as pipe:
        processes = start("show m", stdout=full), start("show m", stdout=pipe)
    ends = [(process.communicate()[1], process.returncode) for process in processes]
    assert ends == [("Error: No space left on device\n", 1), ("", 1)]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_output(run, start, stop):
    run("train loans.csv -o m")
    os.mkfifo("slow.csv")
    process = start("predict m slow.csv -o out.csv", preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL))
    with Path("slow.csv").open("w"):  # returns once the process reads, which is after it opens its output
        process.send_signal(stop)
        assert (process.communicate()[1], process.returncode) == ("Interrupted.\n", 1)
    assert sorted(path.name for path in Path().iterdir()) == ["loans.csv", "m", "slow.csv"]


def test_info_says_why_there_is_no_gpu(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    devices = {device["device"]: device for device in json.loads(run("info --json").stdout)["devices"]}
    assert {name: device["usable"] for name, device in devices.items()} == {
        "numpy": True,
        "cpu": True,
        "cuda": False,
    }
    assert "pip install" in devices["cuda"]["detail"] and devices["cuda"]["detail"] in run("info").stdout
