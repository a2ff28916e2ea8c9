import pytest

from gpuami.cli.command import COMMANDS

HEAVY = {
    "sklearn",
    "scipy",
    "matplotlib",
    "numba",
    "rich.console",
    "cupy",
    "sqlglot",
    "joblib",
    "dask",
    "fsspec",
}


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", {"pandas", "numpy"}),
        ("train --help", {"pandas"}),
        ("show m", {"pandas"}),
        ("train loans.csv -o other", set()),
        ("train iris", set()),
        ("rank loans.csv", set()),
        ("predict m loans.csv --proba", set()),
    ],
)
def test_slow_imports_are_avoided(run, start, line, unwanted):
    run("train loans.csv -o m")
    process = start(line, python=["-X", "importtime"])
    imported = {entry.rpartition("|")[2].strip() for entry in process.communicate()[1].splitlines()}
    assert process.returncode == 0 and "click" in imported
    assert not imported & (HEAVY | unwanted)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_listed_command_loads(run, name):
    assert run(f"{name} -h").stdout.startswith(f"Usage: gpuami {name} ")


def test_progress_is_drawn_only_on_a_terminal(run, on_terminal):
    plain = run("train loans.csv")
    assert "Growing" not in plain.stderr and "\x1b" not in plain.stderr
    drawn = on_terminal("train loans.csv", "stderr")
    assert "Growing" in drawn and "Read 300 rows" in drawn and "all rows" not in drawn
