"""Kernels on disk: where they are kept, which are trusted, and that compiling ahead leaves none out."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

from gpuami import (
    AID3Classifier,
    AMIForestClassifier,
    AMISelector,
    AMITreeClassifier,
    C45Classifier,
    adjusted_mutual_info_score,
    contingency_tables,
    interactions,
    pairwise_ami,
    rank_features,
    score_features,
)
from gpuami.api import compiling
from gpuami.devices.auto import KernelError
from gpuami.devices.cpu.jit.compiler import KERNELS, kernel
from tests.devices.test_cpu_growth import mixed_table

ROOT = Path(__file__).parents[2]
A_KERNEL = """
import sys
from pathlib import Path
from gpuami.devices.cpu import store
from gpuami.devices.cpu.jit.compiler import kernel
store.STORES[0] = Path(sys.argv[1])
@kernel
def add_one(x):
    return x + 1
print(len(store.builds()), add_one(1), sum(add_one.stats.cache_hits.values()))
"""
COMPILED, LOADED = ["2", "0"], ["2", "1"]


@pytest.fixture
def run(tmp_path):
    """Runs a kernel in a new process, and returns the builds that it found, its result and its loads."""
    (script := tmp_path / "script.py").write_text(A_KERNEL)

    def run(**settings):
        own = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        own |= {"XDG_CACHE_HOME": str(tmp_path / "home"), **settings}
        return subprocess.check_output(
            [sys.executable, script, tmp_path / "package"], text=True, env=own
        ).split()

    return run


def test_a_damaged_kernel_is_compiled_again(run, tmp_path):
    assert run() == ["0", *COMPILED]
    [file] = (tmp_path / "package").rglob("*.nbc")
    whole = file.read_bytes()
    for content in b"", whole[:-9], whole[:999] + bytes(4) + whole[1003:]:
        file.write_bytes(content)
        assert run() == ["1", *COMPILED]
    assert run() == ["1", *LOADED]


@pytest.mark.parametrize("setting", [{"NUMBA_CPU_NAME": "generic"}, {"NUMBA_BOUNDSCHECK": "1"}])
def test_kernels_for_another_target_are_never_run(run, setting):
    run()
    assert run(**setting) == ["0", *COMPILED]


@pytest.mark.skipif(sys.platform != "linux", reason="sets the user's cache folder as Linux does")
def test_a_read_only_install_uses_the_home_and_can_do_without(run, tmp_path):
    (tmp_path / "package").touch()  # not even root can write below a file
    assert [run(), run()] == [["0", *COMPILED], ["1", *LOADED]]
    assert run(XDG_CACHE_HOME=str(tmp_path / "package")) == ["0", *COMPILED]


def test_a_failure_to_compile_names_the_kernel():
    with pytest.raises(KernelError, match=r"Numba .* cannot build <lambda>"):
        kernel(lambda x: x.no_such_attribute)(1)


def every_job(X, y, **settings):
    weights = np.arange(len(y)) % 3 + 1
    small = {"max_depth": 3, **settings}
    for model in AMITreeClassifier(**small), AMIForestClassifier(2, **settings), C45Classifier(**small):
        model.fit(X, y, frequency=weights).fit(X, y, sample_weight=weights).fit(X, y).predict_proba(X)
        model.shap_values(X[:3])
    AID3Classifier(**small).fit(X, y).predict(X)
    AMISelector(**settings).fit(X, y, sample_weight=weights).fit(X, y, strata=weights).fit(X, y)
    AMISelector(2, method="cmim", **settings).fit(X, y)
    score_features(X, y, groups=weights, missing="omit", **settings)
    for target in y, y + np.arange(len(y)) / len(y):
        rank_features(X, target, **settings), interactions(X, target, top=3, **settings)
    pairwise_ami(X, **settings)


def left_uncompiled():
    """The kernels that compiling ahead does not reach, and the signatures that real jobs add to it."""
    for job in *compiling.JOBS, compiling.the_rest:
        compiling.run(job)
    ahead = {each: len(each.signatures) for each in KERNELS}
    X, y = mixed_table(0, 1000, 3)
    few = np.random.default_rng(0).integers(3, size=(len(y), 70))
    tables = [(X, [4, 7]), (np.asfortranarray(X, np.float32), [4]), (X[:, ::2], "auto")]
    tables += [(few.astype(dtype), "auto") for dtype in ("?", "i1", "i2", "i4", "i8", "f4", "f8")]
    tables += [(csr_array(np.nan_to_num(X)), "auto"), (csr_array(few * (few > 1)), "auto")]
    for table, categorical in tables:
        every_job(table, y, categorical_features=categorical, device="cpu")
    adjusted_mutual_info_score(y, few[:, 0], device="cpu"), contingency_tables(X, y, device="cpu")
    return [
        (each.__name__, each.signatures[n:]) for each, n in ahead.items() if not 0 < n == len(each.signatures)
    ]


def test_after_compiling_ahead_no_job_compiles():
    script = "from tests.devices.test_cpu_store import left_uncompiled; print(left_uncompiled())"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stdout + done.stderr[-2000:]
