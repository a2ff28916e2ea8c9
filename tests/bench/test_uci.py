"""scikit-learn's `fetch_openml` runs for real here, but its opener is replaced: nothing uses a socket."""

import hashlib
import io
import json
import runpy
from pathlib import Path
from urllib.error import HTTPError

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.datasets import _openml

from bench import paper, studies
from bench.uci import TABLES
from gpuami.files.reading import read_training

fetch = runpy.run_path(str(Path(__file__).parents[2] / "scripts/fetch-uci.py"))["main"]

ARFF = b"""@relation made-up
@attribute row numeric
@attribute verdict {1,2}
@attribute code {1,2,10}
@attribute doors {2,5more}
@attribute age numeric
@data
1,1,10,2,0.125
2,2,?,5more,40
3,2,2,2,?
"""
FEATURES = [
    {
        "index": str(index),
        "name": name,
        "data_type": "numeric" if name in ("row", "age") else "nominal",
        "is_target": json.dumps(name == "verdict"),
        "is_row_identifier": json.dumps(name == "row"),
        "is_ignore": "false",
        "number_of_missing_values": str(int(name in ("code", "age"))),
    }
    for index, name in enumerate(["row", "verdict", "code", "doors", "age"])
]
WRITTEN = "code,doors,age,verdict\nc10,c2,0.125,1\n,c5more,40,2\nc2,c2,,2\n"


class Reply(io.BytesIO):
    def info(self):
        return {}


@pytest.fixture(autouse=True)
def openml(monkeypatch):
    """The (name, version) pairs that the stand-in holds. Each is the same small table."""
    held = set(TABLES.items())
    about = {"status": "active", "format": "ARFF", "description": "", "url": "https://openml.invalid/t.arff"}
    replies = {
        "/data/features/7": {"data_features": {"feature": FEATURES}},
        "/data/qualities/7": {"data_qualities": {"quality": [{"name": "NumberOfInstances", "value": "3"}]}},
        "/data/7": {"data_set_description": about | {"md5_checksum": hashlib.md5(ARFF).hexdigest()}},
    }

    def open_url(request, *_, **__):
        url = request.full_url
        if url.endswith(".arff"):
            return Reply(ARFF)
        listed = {
            f"/{name}/limit/2/data_version/{v}": {"data": {"dataset": [{"did": 7}]}} for name, v in held
        }
        for ending, reply in (replies | listed).items():
            if url.endswith(ending):
                return Reply(json.dumps(reply).encode())
        raise HTTPError(url, 412, "No results", None, io.BytesIO())

    monkeypatch.setattr(_openml, "urlopen", open_url)
    return held


def test_downloads_keep_coded_categories_and_a_rerun_gets_only_what_failed(tmp_path, openml):
    openml.remove(("cmc", 1))
    result = CliRunner().invoke(fetch, [str(tmp_path)], catch_exceptions=False)
    assert result.exit_code == 1
    assert "Error: cmc: Dataset cmc with version 1 not found." in result.stderr
    assert {path.stem for path in tmp_path.iterdir()} == set(TABLES) - {"cmc"}

    openml.clear()
    openml.add(("cmc", 1))
    assert CliRunner().invoke(fetch, [str(tmp_path)]).exit_code == 0
    assert {(tmp_path / f"{name}.csv").read_text() for name in TABLES} == {WRITTEN}
    assert read_training(tmp_path / "cmc.csv").categorical.tolist() == [True, True, False]


def test_a_folders_index_says_which_numbers_are_categories(tmp_path, openml):
    openml.clear()
    for name in TABLES:
        (tmp_path / f"{name}.data").write_text("code,age,class\n1,0.5,a\n2,30,b\n")
    (tmp_path / "index.json").write_text('[{"name": "cmc", "categorical": ["code"]}]')
    result = CliRunner().invoke(fetch, [str(tmp_path / "out"), "--from", str(tmp_path)])
    assert result.exit_code == 0, result.output
    assert (tmp_path / "out/cmc.csv").read_text() == "code,age,class\nc1,0.5,a\nc2,30,b\n"
    assert (tmp_path / "out/car.csv").read_text() == "code,age,class\n1,0.5,a\n2,30,b\n"


def test_the_pages_tables_are_all_printed_and_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(paper, "TABLES", ["easy"])
    monkeypatch.setattr(paper, "BIAS_RUNS_A_RUN", 1)
    monkeypatch.setattr(studies, "NOISE_ROWS", 20)
    np.savetxt(
        tmp_path / "easy.csv",
        np.arange(230).repeat(2).reshape(-1, 2) % 2,
        "%d",
        ",",
        header="x,y",
        comments="",
    )
    (page := tmp_path / "page.md").write_bytes((paper.DOCS / "paper.md").read_bytes())
    before = page.read_text("utf-8")
    arguments = [tmp_path, "--runs", 2, "--plot", tmp_path / "p.svg", "--page", page]
    result = CliRunner().invoke(paper.main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    assert "| easy | 200 | 100.00 | 100.00 | 100.00 | 100.00 | 100.00 |" in result.stdout
    after = page.read_text("utf-8")
    blocks = result.stdout.strip().split("\n\n")
    for title, rows in zip(blocks[::2], blocks[1::2], strict=True):
        assert (f"{title}\n\n{rows}" in after) != title.strip("*").startswith(paper.OFF_THE_PAGE)
    assert after.count("\n\n") == before.count("\n\n")
    assert "| adult | +" not in after
