import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from gpuami import devices
from gpuami.cli import main
from gpuami.cli.measuring import timing
from gpuami.cli.measuring.bench import BenchCommand, time_curves
from gpuami.devices import DeviceError

TINY = ["--rows", "64", "--columns", "4", "--depth", "2", "--repeats", "1"]


def run(*arguments):
    return CliRunner().invoke(main, ["bench", *map(str, arguments)])


def timings_of(*arguments):
    return json.loads(run(*arguments, "--json").stdout)["timings"]


@pytest.fixture
def no_gpu(monkeypatch):
    def refuse(*_):
        raise DeviceError("there is no driver")

    monkeypatch.setattr(devices, "open_cuda", refuse)


def test_each_device_agrees_with_cpu_and_only_a_gpu_has_a_transfer(device):
    result = run(*TINY, "--points", "1", "--device", device, "--json")
    assert result.exit_code == 0, result.output
    record = json.loads(result.stdout)
    assert record["agree"] is (None if device == "cpu" else True)
    own = [found for found in record["timings"] if found["device"] == device]
    assert [(found["task"], found["nodes"]) for found in own] == [
        ("score", None),
        ("fit", 7),
        ("interactions", None),
    ]
    for found in own:
        assert (found["transfer"] is not None) == (device == "cuda")
        assert (found["compile"] is None) == (device == "numpy")


def test_costs_are_differences_between_kinds_of_call(device, monkeypatch):
    """A made-up clock charges 1 to compute, 0.25 more for a host array and 8 more for a first call."""
    clock, seen, honest = [0.0], set(), BenchCommand.call

    def pretend(self, task, problem, hardware):
        is_first = (task, hardware.device) not in seen and hardware.device != "numpy"
        clock[0] += 1 + 0.25 * isinstance(problem.matrix, np.ndarray) + 8 * is_first
        seen.add((task, hardware.device))
        return np.zeros(4) if task != "fit" else honest(self, task, problem, hardware)

    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(BenchCommand, "call", pretend)
    found = timings_of(*TINY, "--points", "1", "--device", device)[device != "cpu"]
    expected = {"numpy": (None, None, 1.25), "cpu": (8, None, 1.25), "cuda": (8, 0.25, 1)}[device]
    assert [found[key] for key in ("total", "compile", "transfer", "compute")] == [1.25, *expected]


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_a_sweep_changes_one_size_at_a_time(kind):
    sizes = "--rows", 64, "--columns", 20, "--classes", 4, "--points", 3
    timings = timings_of("--kind", kind, *sizes, "--depth", 1, "--repeats", 1, "--device", "cpu")[::3]
    shapes = [(t["axis"], t["rows"], t["columns"], t["classes"]) for t in timings]
    assert [shape[:3] for shape in shapes[:3]] == [(None, 64, 20), ("rows", 4, 20), ("rows", 16, 20)]
    assert shapes[3:] == [
        *(("columns", 64, d, 4) for d in (1, 5)),
        *(("classes", 64, 20, k) for k in (2, 16)),
    ]


def test_a_file_gives_a_table_json_and_a_plot_and_an_absent_device_its_reason(tmp_path, no_gpu):
    result = run("iris", "--points", "2", "--repeats", "1", "--depth", "2", "-o", tmp_path)
    assert result.exit_code == 0, result.output
    assert "cuda: not timed, since there is no driver" in result.stderr
    record = json.loads((tmp_path / "bench.json").read_text())
    assert (record["agree"], record["unavailable"]) == (True, {"cuda": "there is no driver"})
    timings = list(pd.DataFrame(record["timings"], dtype=object).itertuples())
    assert [(t.axis, t.rows, t.columns, t.classes) for t in timings[::6]] == [
        (None, 150, 4, 3),
        ("rows", 37, 4, 3),
        ("columns", 150, 1, 3),
        ("classes", 150, 4, 2),
    ]
    row = ["rows", "37", *(f"{1000 * t.total:,.1f}" for t in timings[6:12])]
    assert row in map(str.split, result.stdout.splitlines())
    assert (tmp_path / "bench.png").read_bytes().startswith(b"\x89PNG")
    fit_by_rows = time_curves(pd.DataFrame(record["timings"])).axes[3].lines[1]
    assert fit_by_rows.get_label() == "numpy"
    assert fit_by_rows.get_xydata().tolist() == [[37, timings[9].total], [150, timings[3].total]]


@pytest.mark.parametrize("task", ["score", "fit", "interactions"])
def test_a_disagreement_is_a_failure(task, monkeypatch):
    honest = BenchCommand.call

    def spoil(self, name, problem, hardware):
        result = honest(self, name, problem, hardware)
        if (name, hardware.device) != (task, "numpy"):
            return result
        if task != "fit":
            return np.nextafter(result, 9)
        return replace(result, branches=result.branches._replace(high=np.nextafter(result.branches.high, 9)))

    monkeypatch.setattr(BenchCommand, "call", spoil)
    result = run(*TINY, "--points", "1", "--device", "numpy", "--json")
    assert (result.exit_code, json.loads(result.stdout)["agree"]) == (1, False)
    assert f"Error: results differ: {task} on numpy" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--device", "cuda"], 1, "there is no driver"),
        (["iris", "--rows", "9"], 2, "do not go with DATA"),
        (["--target", "x"], 2, "need DATA"),
        (["bench.json", "-o", "."], 1, "would overwrite the input"),
    ],
)
def test_mistakes_end_in_one_line(tmp_path, monkeypatch, no_gpu, arguments, code, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bench.json").write_text("a,b\n1,x\n")
    result = run(*arguments)
    [line] = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (code, "")
    assert message in line
