import json
import os
import pickle
import random
from contextlib import suppress
from pathlib import Path

import pytest

from gpuami.cli.batch import run_item
from gpuami.cli.batch.plan import plan

PIPELINE = """
[defaults]
target = "repaid"
min-leaf = 5

[[job]]
command = "train"
data = "data/*.csv"
grid = { max_depth = [1, false] }
output = "models/{data}-{max_depth}.gpuami"

[[job]]
command = "evaluate"
data = "loans.csv"
model = "models/*-1.gpuami"

[[job]]
command = "predict"
data = "new.csv"
model = "models/a-false.gpuami"
proba = true
output = "out/{model}.csv"
"""


@pytest.fixture
def batch(run, loans):
    Path("data").mkdir()
    loans[:150].to_csv("data/a.csv", index=False)
    loans[150:].to_csv("data/b.csv", index=False)
    loans.iloc[:, :3].to_csv("new.csv", index=False)
    Path("jobs.toml").write_text(PIPELINE)

    def batch(options="", code=0):
        return list(map(json.loads, run(f"batch jobs.toml {options}", code).stdout.splitlines()))

    return batch


def having(status, records):
    return [record["job"] for record in records if record["status"] == status]


def test_jobs_give_what_the_commands_give(batch, run):
    assert having("planned", batch("--dry-run")) == [1, 2, 3, 4, 5, 6, 7] and not Path("models").exists()
    records = batch()
    run("train data/b.csv --max-depth 1 --min-leaf 5 -o m")
    assert Path("m").read_bytes() == Path("models/b-1.gpuami").read_bytes()
    accuracy = json.loads(run("evaluate loans.csv --model m --json").stdout)["accuracy"]
    assert (records[5]["model"], records[5]["result"]["accuracy"]) == ("models/b-1.gpuami", accuracy)
    assert Path("out/a-false.csv").read_text() == run("predict models/a-false.gpuami new.csv --proba").stdout
    summary = run("batch jobs.toml").stderr
    assert f"accuracy {accuracy:.4f}" in summary and summary.endswith("7 skipped\n")


def test_a_rerun_does_only_what_has_changed(batch):
    batch()
    Path("data/a.csv").touch()
    Path("jobs.toml").write_text(PIPELINE.replace("[defaults]", "[defaults]\nn_jobs = 1"))
    assert having("done", batch()) == []
    before = Path("data/b.csv").stat()
    Path("data/b.csv").write_text(Path("data/b.csv").read_text().replace(".5,", ".7,"))
    os.utime("data/b.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert having("done", batch()) == [2, 4, 6]
    Path("models/a-1.gpuami").unlink()
    Path("out/a-false.csv").write_text("edited")
    assert having("done", batch()) == [1, 7]
    Path("jobs.toml").write_text(PIPELINE.replace("proba = true", ""))
    assert having("done", batch()) == [7]
    assert len(having("done", batch("--force"))) == 7


def test_a_journal_that_was_cut_short(batch):
    batch()
    lines = Path("jobs.toml.done").read_text().splitlines(keepends=True)
    Path("jobs.toml.done").write_text("".join(lines[:5]) + lines[5][:40])
    assert having("done", batch()) == [6, 7]
    assert having("done", batch()) == []


def test_a_failure_stops_only_the_jobs_that_need_it(batch):
    batch()
    Path("data/a.csv").write_text("")
    records = batch("--force", code=1)
    assert having("failed", records) == [1, 3, 5, 7] and having("done", records) == [2, 4, 6]
    assert "empty" in records[0]["error"] and "job 3" in records[6]["error"]


def test_items_can_run_in_another_place(batch, monkeypatch):
    items = pickle.loads(pickle.dumps(plan(Path("jobs.toml"), Path("journal"))))
    assert [item.needs for item in items[3:]] == [(), (1,), (2,), (3,)]
    monkeypatch.chdir("data")
    assert run_item(items[0])["result"]["leaves"] == 2 and Path("../models/a-1.gpuami").is_file()


def test_toml_values_become_options(loans):
    Path("odd [1]").mkdir()
    Path("odd [1]/a.csv").touch()
    Path("odd [1]/jobs.toml").write_bytes(
        b"\xef\xbb\xbf[defaults]\r\nmax_depth = 3\r\nignore = ['a,b', 4]\r\n[[job]]\r\ncommand = 'train'\r\n"
        b"data = ['*', 'iris']\r\nmax-depth = false\r\nno_prune = true\r\nheader = false\r\n"
        b"class_weight = { 'x,y' = 2.5 }"
    )
    first, second = (item.job for item in plan(Path("odd [1]/jobs.toml"), Path("journal")))
    assert (first.data, second.data) == (str(Path("odd [1]/a.csv").resolve()), "iris")
    assert first.learner.settings == {"prune": False, "class_weight": {"x,y": 2.5}}
    assert (first.reading.ignore, first.reading.header) == (("a,b", "4"), False)


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("command = 'fit'", "command must be one of"),
        ("command = 'train'", "train needs data"),
        ("command = 'rank'; data = 'iris'", "rank needs output"),
        ("command = 'train'; data = 'iris'; max_dept = 3", "did you mean max_depth?"),
        ("command = 'train'; data = 'iris'; max_depth = 2.5", "--max-depth must be a whole number"),
        ("command = 'train'; data = 'iris'; max_depth = [1, 2]", "put it in grid"),
        ("command = 'train'; data = 'iris'; prune = 'no'", "true or false"),
        ("command = 'train'; data = 'iris'; prune = true; no_prune = true", "given twice"),
        (
            "command = 'train'; data = 'iris'; grid = { algorithm = ['ami', 'cart'] }; prune = true",
            "cart has no",
        ),
        ("command = 'train'; data = 'iris'; grid = { max_depth = 3 }", "list of values"),
        ("command = 'train'; data = 'iris'; optional = 1", "optional must be true or false"),
        ("command = 'train'; data = '-'", "not a file's name"),
        ("command = 'train'; data = '*.tsv'", "no file matches *.tsv"),
        ("command = 'train'; data = 'data/*.csv'; output = 'm'", "written twice"),
        ("command = 'train'; data = 'iris'; output = '{depth}'", "{depth}"),
        ("command = 'train'; data = 'iris'; output = 'new.csv'", "overwrite an input"),
        ("command = 'train'; data = 'iris'; output = 'jobs.toml'", "overwrite an input"),
        ("command = 'rank'; data = 'iris'; output = 'data/ranks.csv'", "matches the inputs data/*.csv"),
    ],
)
def test_the_whole_file_is_checked_first(batch, refusal, job, words):
    Path("jobs.toml").write_text(PIPELINE + "[[job]]\n" + job.replace("; ", "\n"))
    error = refusal("batch jobs.toml", 2)
    assert "jobs.toml: [[job]] 4: " in error and words in error
    assert not Path("models").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "[[job]]"),
        ("[job]\ncommand = 'train'", "[[job]]"),
        ("[[jobs]]", "did you mean job?"),
        ("[[job]\n", "line 1"),
        ("a = " + "[" * 5000, "not TOML"),
        ("[defaults]\ntaget = 1\n[[job]]", "did you mean target?"),
        (
            "[[job]]\ncommand = 'train'\ngrid = { seed = N, trees = N }".replace("N", str([*range(400)])),
            "100,000",
        ),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_list_of_jobs(refusal, text, words):
    Path("jobs.toml").write_text(text)
    assert words in refusal("batch jobs.toml", 2)


def test_any_value_in_any_place_is_planned_or_refused(batch):
    rng, lines, planned = random.Random(0), PIPELINE.splitlines(), 0
    values = ["1", "nan", "true", "false", "''", "'{'", "'['", "'~x'", "'/'", "[]", "[[1]]", "{}", "{a = []}"]
    values += ["1979-05-27", '"\\u0000"', "'show'", "'**'"]
    keys = [
        "command",
        "data",
        "model",
        "grid",
        "output",
        "plot",
        "labels",
        "class_weight",
        "ignore",
        "defaults",
    ]
    for _ in range(300):
        edited, at = lines.copy(), rng.randrange(len(lines))
        key = edited[at].partition(" =")[0] if " =" in edited[at] else rng.choice(keys)
        edited[at] = f"{key} = {rng.choice(values)}"
        Path("jobs.toml").write_text("\n".join(edited))
        with suppress(ValueError):
            items = plan(Path("jobs.toml"), Path("journal"))
            outputs = [path for item in items for path in item.job.outputs]
            assert len(set(outputs)) == len(outputs) and all(Path(path).is_absolute() for path in outputs)
            planned += 1
    assert 0 < planned < 300


def test_a_folder_of_parquet_is_one_input(batch, loans):
    loans.to_parquet("data/parts", partition_cols=["home"])
    Path("data/notes").mkdir()
    Path("jobs.toml").write_text("[[job]]\ncommand = 'train'\ndata = 'data/[n-p]*'\ntarget = 'repaid'")
    assert [record["result"]["rows"] for record in batch()] == [300]
    assert having("skipped", batch()) == [1]
    loans[:20].to_parquet("data/parts", partition_cols=["home"])
    assert [record["result"]["rows"] for record in batch()] == [320]


def test_an_optional_job_runs_only_once_its_pattern_finds_files(batch, run, loans):
    Path("jobs.toml").write_text("[[job]]\ncommand = 'train'\ndata = 'late/*.csv'\noptional = true")
    result = run("batch jobs.toml")
    assert not result.stdout and "No file matches late/*.csv" in result.stderr
    Path("late").mkdir()
    loans.to_csv("late/a.csv", index=False)
    assert having("done", batch()) == [1]


def test_the_summary_compares_every_metric_and_curves_follow_the_grid(batch, run):
    Path("jobs.toml").write_text(
        "[defaults]\npositive = 'no'\ndata = 'loans.csv'\n[[job]]\ncommand = 'evaluate'\ncv = 2\n"
        "grid = { threshold = [0.05, 0.5] }\npr_plot = 'curves/{threshold}.svg'\n"
        "[[job]]\ncommand = 'train'\noutput = 'm'\n"
        "[[job]]\ncommand = 'predict'\nmodel = 'm'\noutput = 'p.csv'"
    )
    result = run("batch jobs.toml")
    low, high = (json.loads(line)["result"] for line in result.stdout.splitlines()[:2])
    assert low["recall"] > high["recall"] and Path("curves/0.05.svg").is_file()
    header, first, _ = map(str.split, result.stderr.splitlines()[-4:-1])
    assert first[2:] == ["threshold=0.05", *(f"{low[key]:.4f}" for key in header[3:])]
    assert {"precision", "roc_auc", "brier_score", "lift"} < set(header)
