import os
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError
from types import SimpleNamespace

import numpy as np
import proclimits
import pytest

from gpuami import AMIForestClassifier
from gpuami.devices import threads
from gpuami.devices.cpu import engine
from gpuami.devices.memory import available_memory
from gpuami.devices.threads import thread_count
from tests.tables import real_table


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert not done.returncode and not done.stderr, done.stderr
    return done.stdout.strip()


@pytest.fixture
def quota(monkeypatch):
    """Sets a container's quota on a host of 64 cores."""

    def set_quota(cores):
        monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: cores)
        threads._container_cores.cache_clear()

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    yield set_quota
    threads._container_cores.cache_clear()


@pytest.mark.parametrize(("cores", "expected"), [(None, 64), (2.5, 3), (0.2, 1)])
def test_threads_follow_the_quota(quota, cores, expected):
    quota(cores)
    assert thread_count(None) == thread_count(-1) == expected
    assert thread_count(5) == 5


@pytest.mark.parametrize(
    ("value", "expected"), [("3", 3), ("4,2", 4), ("100", 8), ("", 8), ("0", 8), ("x", 8)]
)
def test_omp_num_threads_caps_only_the_default(quota, monkeypatch, value, expected):
    quota(8)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert (thread_count(None), thread_count(-1), thread_count(6)) == (expected, 8, 6)


def test_a_failure_cancels_the_tasks_that_wait_and_tells_those_that_run():
    started, told = [], threading.Event()

    def task(number):
        started.append(number)
        if number == 0:
            while len(started) < 2:
                time.sleep(0.001)
            raise KeyboardInterrupt
        while not threads.current.is_cancelled[0]:
            time.sleep(0.001)
        told.set()

    with pytest.raises(KeyboardInterrupt):
        threads.run_tasks(task, range(100), 2)
    assert told.wait(60) and threads.run_tasks(abs, [-1, -2], 2) == [1, 2] and len(started) <= 3


def test_a_cancelled_task_stops_growing_its_tree(monkeypatch):
    X, y = real_table(0, 500, 4)
    forest = AMIForestClassifier(1, device="cpu", n_jobs=1).fit(X, y)
    monkeypatch.setattr(engine, "current", SimpleNamespace(is_cancelled=np.ones(1, bool)))
    monkeypatch.setattr(engine, "grown_trees", None)  # is called for a finished tree
    with pytest.raises(CancelledError):
        forest.fit(X, y)


@pytest.mark.parametrize("n_threads", [1, 2, 16])
@pytest.mark.parametrize("length", [0, 1, 150, 999, 10**7])
def test_shares_cover_the_work_and_none_is_long(n_threads, length):
    parts = threads.shares(n_threads, length, 100)
    assert [part.start for part in parts] + [length] == [0] + [part.stop for part in parts]
    assert len(parts) >= min(n_threads, length // 100)
    assert max(part.stop - part.start for part in parts) <= 100 * threads.LONGEST_SHARE


def test_memory_follows_the_container(monkeypatch):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(available=12345))
    assert available_memory() == 12345


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_memory_follows_the_address_space():
    code = """
import psutil, resource
from gpuami.devices.memory import available_memory
limit = psutil.Process().memory_info().vms + 10**8
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
print(available_memory())"""
    assert 5 * 10**7 < int(python(code)) <= 10**8


@pytest.mark.parametrize("name", ["numpy", "cpu"])
def test_predicting_in_a_thread_that_outlives_the_main_one(name):
    code = f"""
import threading, numpy as np, gpuami
X = np.arange(300_000.0)[:, None]
y = X[:, 0] > 999
model = gpuami.AMITreeClassifier(device="{name}", n_jobs=2).fit(X[:2000], y[:2000])
def serve():
    threading.main_thread().join()
    print((model.predict(X) == y).all())
threading.Thread(target=serve).start()"""
    assert python(code) == "True"
