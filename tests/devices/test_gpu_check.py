"""`scripts/gpu-check` gets few runs on a real GPU, so its parts are tried here."""

import inspect
import os
import runpy
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import gpuami
from bench import gpu_jobs

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "scripts" / "gpu-check"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(SCRIPT))


def test_every_public_name_has_a_job():
    source = inspect.getsource(gpu_jobs)
    assert [name for name in gpuami.__all__ if f"gpuami.{name}" not in source and "Warning" not in name] == []


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_job_runs_and_agrees(cupy, capsys):
    jobs = gpu_jobs.all_jobs()
    assert gpu_jobs.compare(jobs, shrink=10**6) == 0
    assert capsys.readouterr().out.count("| equal |") == len(jobs)


def test_one_bit_or_an_error_fails_a_job_and_the_rest_still_run(cupy, capsys):
    def tree(X, y, device):
        return gpuami.CARTClassifier(device="numpy").fit(X + (device == "cuda"), y)

    jobs = {
        "sign": lambda X, y, device: np.array([0.0 if device == "cpu" else -0.0]),
        "resident": lambda X, y, device: [np.nextafter(1, 1 + isinstance(X, cupy.ndarray))],
        "error": lambda X, y, device: 1 / (device == "cpu"),
        "model": tree,
        "sound": lambda X, y, device: np.nan,
    }
    assert gpu_jobs.compare([(name, "digits", job) for name, job in jobs.items()], shrink=100) == 4
    rows = capsys.readouterr().out.strip().splitlines()[2:]
    assert ["FAILED" in row for row in rows] == [True, True, True, True, False]


@pytest.mark.parametrize(
    ("output", "ending", "outcome", "status"),
    [
        ("a::b PASSED", "exit 0", "passed", 0),
        ("a crash", "exit 3", "FAILED", 1),
        ("a::b PASSED\n========= ERROR SUMMARY: 0 errors", "wait", "out of time", 2),
        ("a::b FAILED", "wait", "FAILED", 1),
        ("========= Invalid __global__ read of size 4 bytes", "wait", "FAILED", 1),
    ],
)
def test_running_out_of_time_is_no_verdict(script, tmp_path, output, ending, outcome, status):
    log = tmp_path / "log"
    with script["Stage"](log, "sh", "-c", f"sleep 600 & echo $!; echo '{output}'; {ending}") as stage:
        while output not in log.read_text():
            time.sleep(0.01)
        child = psutil.Process(int(log.read_text().split()[0]))
        assert stage.outcome(time.monotonic() + 600 * (ending != "wait")) == outcome
    assert script["verdict"]({"jobs": "passed", "tests": outcome, "memcheck": "skipped"})[1] == status
    with suppress(psutil.NoSuchProcess):
        for _ in range(1000):
            if child.status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.01)
        pytest.fail("the stage left a process behind")


@pytest.fixture
def checkout(tmp_path):
    """Runs the script, with no GPU, in a checkout that needs the package `little`."""
    (tmp_path / "scripts").mkdir()
    (tmp_path / ".gpu-wheels").mkdir()
    (tmp_path / "scripts" / SCRIPT.name).write_bytes(SCRIPT.read_bytes())
    (tmp_path / "pyproject.toml").write_text('project.dependencies = ["little>=2", "numpy>=2"]')
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "__init__.py").write_text("import little")

    def run(version, tag):
        with zipfile.ZipFile(tmp_path / ".gpu-wheels" / f"little-{version}-{tag}.whl", "w") as wheel:
            wheel.writestr("little.py", "raise SystemExit('little was imported')")
            wheel.writestr(f"little-{version}.dist-info/METADATA", f"Name: little\nVersion: {version}")
        command = sys.executable, tmp_path / "scripts" / SCRIPT.name
        return subprocess.run(command, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("version", "tag", "said"),
    [
        (2, "py3-none-any", "little was imported"),
        (1, "py3-none-any", "lacks little>=2. On a machine with a network, run `scripts/gpu-check --pack 3."),
        (2, "cp27-cp27m-linux_x86_64", "is for another Python or processor"),
    ],
)
def test_packed_wheels_are_used_if_they_fit(checkout, version, tag, said):
    done = checkout(version, tag)
    assert done.returncode == 2
    assert said in done.stdout + done.stderr


def test_only_what_lacks_a_package_is_skipped(tmp_path):
    files = {
        "test_top.py": "import not_installed.part",
        "folder/conftest.py": "import not_installed",
        "folder/test_below.py": "def test(): pass",
        "test_inside.py": "def test(): import not_installed\ndef test_fails(): assert False",
        "test_our_mistake.py": "def test(): import gpuami.no_such_module",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "tests.conftest", "--skip-missing-packages"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "3 skipped: needs not_installed" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("2 failed, 3 skipped in")
