import pytest

from gpuami.cli.batch.plan import find_files
from gpuami.cli.job import stem

NAMES = ["a.csv", "b.txt", ".c.csv", "d/a.csv", "d/e/f.csv", ".g/a.csv"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.csv", ["a.csv"]),
        ("[ab].???", ["a.csv", "b.txt"]),
        ("*/*", ["d/a.csv"]),
        ("**/*.csv", ["a.csv", "d/a.csv", "d/e/f.csv"]),
        ("d/**", ["d/a.csv", "d/e/f.csv"]),
        ("**/.*.csv", [".c.csv"]),
    ],
)
def test_planned_files_match_as_they_will_once_written(tmp_path, pattern, expected):
    paths, expected = [tmp_path / name for name in NAMES], [str(tmp_path / name) for name in expected]
    assert find_files(str(tmp_path / pattern), list(map(str, paths))) == expected
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert find_files(str(tmp_path / pattern), []) == expected


def test_stems():
    assert list(map(stem, ["x/a.csv.gz", "a.b.arff", "iris"])) == ["a", "a.b", "iris"]
