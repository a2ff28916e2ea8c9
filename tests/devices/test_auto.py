"""How device="auto" chooses, changes its mind, and does without a device that fails."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import gpuami
from gpuami import AID3Classifier, AMIForestClassifier, AMITreeClassifier, devices
from gpuami.devices import DeviceError, Hardware, auto
from gpuami.devices.cpu import store
from gpuami.devices.cpu.device import CpuDevice
from tests.tables import assert_same_model, real_table


@pytest.fixture
def new_process(monkeypatch, tmp_path):
    """Makes "auto" forget all that this process has done. It returns the list of the devices opened since."""

    def start(has_kernels=True):
        opened = []
        monkeypatch.setattr(auto, "account", auto.Account())
        monkeypatch.setattr(auto, "is_loaded", lambda name: name in opened)
        monkeypatch.setattr(store, "builds", lambda: [tmp_path] * has_kernels)
        for name, real in originals.items():
            monkeypatch.setattr(devices, f"open_{name}", lambda *a, n=name, f=real: opened.append(n) or f(*a))
        return opened

    originals = {"numpy": devices.open_numpy, "cpu": devices.open_cpu}
    monkeypatch.setattr(auto.Account, "path", tmp_path / "home" / "spent")
    auto.note_fallback.cache_clear()
    return start


@pytest.fixture
def choose(monkeypatch, new_process):
    """The device for a job of so many seconds on NumPy, in a new process on a host with a GPU."""

    def choose(seconds, cpu_cached=True, threads=8, gpu=lambda *_: "cuda"):
        new_process(cpu_cached)
        monkeypatch.setattr(devices, "find_spec", lambda name: True)
        monkeypatch.setattr(devices, "open_cuda", gpu)
        device = Hardware(n_jobs=threads).open(seconds / auto.NUMPY_SECONDS_PER_CELL, may_copy=True)
        return getattr(device, "name", device)

    return choose


def test_a_job_must_repay_starting_a_device(choose):
    assert [choose(seconds) for seconds in (0.1, 5, 1000)] == ["numpy", "cpu", "cuda"]
    assert choose(5, cpu_cached=False) == "cuda"
    assert choose(2, cpu_cached=False) == "numpy"


def test_a_gpu_gets_no_job_that_the_host_ends_sooner(choose):
    job = 2.5 * 8 * auto.CPU_SPEEDUP  # so many seconds on the host's 8 threads
    assert choose(job) == "cpu"
    assert choose(job, threads=1) == "cuda"


def test_an_unusable_gpu_is_noted_once(choose, caplog):
    def too_old(*_):
        raise DeviceError("the card is too old")

    assert choose(1000, gpu=too_old) == choose(1000, gpu=too_old) == "cpu"
    assert caplog.messages == ["Running on the CPU, since the card is too old"]


def test_only_jobs_that_a_gpu_speeds_up_are_offered_to_it(monkeypatch):
    X, y = real_table(0, 200, 4)
    forest, asked = AMIForestClassifier(2).fit(X, y), []
    monkeypatch.setattr(auto, "repays_gpu", lambda *_: asked.append(True))
    forest.predict(X), gpuami.C45Classifier().fit(X, y), AMIForestClassifier(2).fit(X, y, frequency=1 + y)
    AMITreeClassifier(max_depth=3).fit(X, y), AMITreeClassifier().fit(csr_array(X), y)
    gpuami.rank_features(X, y), gpuami.pairwise_ami(X)
    assert not asked
    AMITreeClassifier().fit(X, y), AID3Classifier().fit(X, y), forest.fit(X, y), forest.shap_values(X)
    assert len(asked) == 4


@pytest.fixture
def slow_numpy(monkeypatch):
    """No estimate sees a job coming, and each of NumPy's steps takes a tenth of a second."""
    monkeypatch.setattr(auto, "NUMPY_SECONDS_PER_CELL", 0)
    monkeypatch.setattr(auto.Meter, "charge", lambda _: auto.account.add(0.1))
    monkeypatch.setattr(auto, "CHECK_SECONDS", -1)


JOBS = {
    "fit": lambda X, y, **device: AMIForestClassifier(2, 0, **device).fit(X, y).model_.trees.branches.high,
    "scores": lambda X, y, **device: gpuami.score_features(X, y, **device),
    "tables": lambda X, y, **device: list(gpuami.contingency_tables(X, y, **device)),
    "ranking": lambda X, y, **device: gpuami.rank_features(X, y, **device).to_numpy(),
    "panel": lambda X, y, **device: gpuami.AMISelector(k=3, method="jmi", **device).fit(X, y).support_,
}


@pytest.mark.parametrize("job", JOBS)
def test_a_job_that_turns_out_long_moves_to_cpu(new_process, slow_numpy, job):
    X, y = real_table(0, 300, 6)
    expected, opened = JOBS[job](X, y, device="numpy"), new_process()
    np.testing.assert_equal(JOBS[job](X, y), expected)
    assert opened[0] == "numpy" and opened[-1] == "cpu"


def test_without_kernels_the_time_on_numpy_adds_up_over_processes(new_process, slow_numpy):
    X, y = real_table(0, 100, 3)
    total = 0
    for _ in range(100):
        opened = new_process(has_kernels=False)
        AMITreeClassifier(max_depth=2, lookahead=False).fit(X, y)
        total += auto.account.seconds
        if "cpu" in opened:
            break
        assert auto.account.seconds < auto.COMPILING_SECONDS / 2
    assert auto.COMPILING_SECONDS <= total < auto.COMPILING_SECONDS + 1


def test_a_home_that_cannot_be_written_only_loses_the_count(new_process, slow_numpy, tmp_path):
    (tmp_path / "home").touch()  # not even root can write below a file
    opened = new_process(has_kernels=False)
    AMIForestClassifier(30).fit(*real_table(0, 20_000, 6))
    assert opened[:2] == ["numpy", "cpu"]


@pytest.mark.parametrize("job", JOBS)
def test_a_kernel_that_cannot_be_built_is_noted_and_done_without(new_process, monkeypatch, caplog, job):
    def fail(*_):
        raise auto.KernelError("Numba 9 cannot build fill_logs")

    X, y = real_table(0, 300, 6)
    expected = JOBS[job](X, y, device="numpy")
    new_process().append("cpu")
    monkeypatch.setattr(CpuDevice, "score_tables", fail)
    monkeypatch.setattr(CpuDevice, "pack", fail)
    with pytest.raises(auto.KernelError):
        JOBS[job](X, y, device="cpu")
    assert not caplog.messages
    np.testing.assert_equal(JOBS[job](X, y), expected)
    assert caplog.messages == [
        "Running with NumPy, since device 'cpu' does not work here (Numba 9 cannot build fill_logs)"
    ]


def test_a_numba_that_cannot_be_imported_is_done_without(new_process, monkeypatch, caplog):
    def fail():
        raise AttributeError("module 'numba.core' has no attribute 'caching'")

    X, y = real_table(0, 20_000, 20)
    expected = AMITreeClassifier(device="cpu").fit(X, y)
    new_process()
    monkeypatch.setattr(store, "builds", fail)
    assert_same_model(AMITreeClassifier().fit(X, y), expected)
    assert len(caplog.messages) == 1 and "no attribute 'caching'" in caplog.text
