"""The GPU benchmark cannot wait for a GPU to find out whether it runs."""

import pytest

from bench import clock, gpu


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize(("kind", "n_tasks"), [("wide", 5), ("dense", 3)])
def test_it_prints_a_row_for_each_task(device, kind, n_tasks, monkeypatch, capsys):
    monkeypatch.setattr(clock, "PATIENCE", 0)
    monkeypatch.setattr(gpu, "has_xgboost", lambda: False)
    gpu.measure(kind, shrink=200)
    heading, _, *rows = capsys.readouterr().out.strip().splitlines()
    assert f"`{kind}`" in heading
    assert len(rows) == n_tasks
    assert "GB/s" in rows[1]
