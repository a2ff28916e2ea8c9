"""What a first run compiles and shows, and what happens where it cannot compile or save.

CuPy compiles a program once in a process, so most of these tests start a new one.
"""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests import simulator

PRELUDE = """
import json, logging, os, sys
from gpuami.devices import DeviceError, Hardware
from gpuami.devices.cuda.jit.cache import prepare_cache

folder, card = sys.argv[1], int(sys.argv[2])
os.environ["CUPY_CACHE_DIR"] = folder
if card:
    prepare_cache()  # the simulator imports CuPy before the device can
    from tests.simulator import driver
    driver.connect(card)
    from tests.simulator import libraries
    libraries.replace_thrust_and_cub()

def watch_nvrtc():
    from cupy.cuda.compiler import _NVRTCProgram
    compile, programs = _NVRTCProgram.compile, []
    def record(self, options, *rest):
        if self.src:  # CuPy compiles an empty program to learn the compiler's version
            programs.append({"source": self.src, "options": options, "log": ""})
        result = compile(self, options, *rest)
        if self.src:
            programs[-1]["log"] = cupy.cuda.nvrtc.getProgramLog(self.ptr)
        return result
    import cupy
    _NVRTCProgram.compile = record
    return programs

def open_gpu():
    try:
        return Hardware("cuda").open(0)
    except DeviceError as error:
        print(error)

def fall_back():
    open_gpu()
    assert Hardware("auto").open(1e15, may_copy=True).name != "cuda"  # a job that would repay any GPU
"""
SHOW_PROGRESS = "logging.basicConfig(level=logging.INFO, format='%(levelname)s %(name)s %(message)s')\n"
MOST_PROGRAMS = 31, 40, 43, 44  # after each of the first four jobs
PROGRESS = "INFO gpuami.devices Compiling GPU kernels (first run only): {}"


@pytest.fixture
def run(cupy, tmp_path):
    """Runs code with CuPy's cache in `cache`, and checks that it leaves no other file."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()

    def run(code, cache=tmp_path / "cache", card=90):
        if card != 90 and not simulator.installed():
            pytest.skip("only the simulator can be another card")
        path = os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])
        arguments = str(cache), str(card if simulator.installed() else 0)
        done = subprocess.run(
            [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *arguments],
            cwd=scratch,
            env=os.environ | {"PYTHONPATH": path, "TMPDIR": str(scratch)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        assert list(scratch.iterdir()) == []
        return done.stdout.strip(), done.stderr.splitlines()

    return run


def test_a_first_fit_compiles_few_programs_and_reports_each(run, cupy):
    out, log = run(
        SHOW_PROGRESS
        + textwrap.dedent("""
        import numpy as np, pandas as pd
        from gpuami import AMIForestClassifier, AMITreeClassifier, score_features

        rng = np.random.default_rng(0)
        X = rng.normal(size=(1500, 4))
        y = X[:, 0] + X[:, 1] + rng.normal(size=1500) > 0
        mixed = pd.DataFrame(X).assign(kind=rng.choice(list("abcdef"), 1500), flag=X[:, 1] > 1)
        mixed.columns = mixed.columns.astype(str)
        mixed.iloc[::7, 0] = np.nan

        programs, counts = watch_nvrtc(), []
        for job in (
            lambda: AMITreeClassifier(device="cuda").fit(X, y),
            lambda: AMITreeClassifier(device="cuda").fit(mixed, y),
            lambda: AMIForestClassifier(2, 0, max_depth=4, device="cuda").fit(X, y).predict(X),
            lambda: score_features(X, y, device="cuda"),
        ):
            job()
            counts.append(len(programs))
        print(json.dumps([programs, counts]))
        """)
    )
    programs, counts = json.loads(out)
    assert log == [PROGRESS.format(number + 1) for number in range(len(programs))]
    assert all(count <= most for count, most in zip(counts, MOST_PROGRAMS, strict=True)), counts
    # One program with CUB's or libcu++'s headers takes as long as thirty without.
    assert not any("#include <cub/" in program["source"] for program in programs)
    for program in programs:
        if "-DCUPY_JIT_MODE" in program["options"]:
            assert any(
                option.endswith(str(Path("devices/cuda/jit/include"))) for option in program["options"]
            )
    if cupy.cuda.nvrtc.getVersion() >= (12, 8):
        assert sum("using precompiled header" not in program["log"] for program in programs) <= 9


def test_our_header_keeps_libcudacxx_out(cupy):
    """Fails if CuPy renames the header that ours replaces, or includes libcu++ by another way."""
    from gpuami.devices.cuda.jit.binding import INCLUDE

    source = """
    #include <cupy/carray.cuh>
    #include <cupy/float16.cuh>
    #if defined(_CCCL_VERSION) || defined(CCCL_VERSION) || defined(_LIBCUDACXX_CUDA_API_VERSION)
    #error libcu++ was included
    #endif
    extern "C" __global__ void nothing() {}
    """
    cupy.RawKernel(source, "nothing", ("-DCUPY_JIT_MODE", "--std=c++17", f"-I{INCLUDE}")).compile()
    with pytest.raises(cupy.cuda.compiler.CompileException, match="was included"):
        cupy.RawKernel(source, "nothing", ("-DCUPY_JIT_MODE", "--std=c++17")).compile()


def test_the_library_is_silent_and_leaves_other_programs_alone(run):
    out, log = run("""
        programs = watch_nvrtc()
        open_gpu()
        import cupy
        cupy.arange(3)
        print(["--pch" in program["options"] for program in programs])
    """)
    assert (out, log) == ("[True, False]", [])


def test_a_command_sees_the_progress(run):
    assert run("""
        from gpuami.cli.job import Job
        class Opening(Job):
            work = staticmethod(open_gpu)
        Opening(output=None).run(print, lambda text, share: print(text))
    """) == ("Compiling GPU kernels (first run only): 1", [])


def test_a_compiler_that_refuses_precompiled_headers_does_without(run):
    out, _ = run("""
        from gpuami.devices.cuda.jit.compiler import PrecompiledHeaders
        PrecompiledHeaders.options = ("--no-such-option",)
        programs = watch_nvrtc()
        open_gpu()
        print(["--no-such-option" in program["options"] for program in programs])
    """)
    assert out == "[True, False]"


def test_a_damaged_cache_is_compiled_again_and_a_sound_one_is_not(run, tmp_path):
    code = SHOW_PROGRESS + "open_gpu()"
    assert run(code) == ("", [PROGRESS.format(1)])
    (kernel,) = (tmp_path / "cache").iterdir()
    kernel.write_bytes(kernel.read_bytes()[:100])
    assert run(code) == ("", [PROGRESS.format(1)])
    assert run(code) == ("", [])
    kernel.unlink()
    kernel.mkdir()
    out, log = run("open_gpu()")
    assert out == ""
    assert ["Set CUPY_CACHE_DIR" in line for line in log] == [True]


@pytest.mark.parametrize("folder", ["/proc", "/dev/null/cache"], ids=["cannot be written", "cannot be made"])
@pytest.mark.skipif(sys.platform != "linux", reason="needs folders that not even root can write")
def test_a_job_runs_without_a_cache_folder(run, folder):
    out, log = run(
        """
        from gpuami import adjusted_mutual_info_score as score
        labels = [0, 0, 1, 1, 2, 2], [0, 0, 1, 1, 1, 2]
        print(score(*labels, device="cuda") == score(*labels, device="numpy"))
        """,
        cache=folder,
    )
    assert out == "True"
    assert ["Set CUPY_CACHE_DIR" in line for line in log] == [True]


@pytest.mark.parametrize(
    ("card", "advice"),
    [(70, "7.0; pip uninstall cupy-cuda13x, then pip install 'cupy-cuda12x[ctk]'"), (37, "use device 'cpu'")],
)
def test_a_card_that_nvrtc_cannot_build_for_is_refused_with_advice(run, card, advice):
    refusal, notes = run("fall_back()", card=card)
    assert advice in refusal
    assert notes == [f"Running on the CPU, since {refusal}"]


def test_missing_headers_are_refused_with_advice_even_if_the_cache_is_warm(run):
    assert run("open_gpu()") == ("", [])
    refusal, notes = run("""
        from cuda import pathfinder
        pathfinder.find_nvidia_header_directory = lambda *_: None
        fall_back()
    """)
    assert "compiler (NVRTC) and headers; pip install 'cupy-cuda1" in refusal
    assert notes == [f"Running on the CPU, since {refusal}"]


def test_the_advice_names_the_part_that_is_at_fault(cupy, monkeypatch):
    from gpuami.devices.cuda.toolkit import remedy

    def missing():
        raise RuntimeError("no such library")

    failure = RuntimeError("it failed")
    assert "full or in use" in remedy(0, MemoryError())
    assert "failed with RuntimeError, for no cause that gpuami knows" in remedy(0, failure)
    assert "headers" in remedy(0, RuntimeError('cannot open source file "cuda_fp16.h"'))
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: 11080)
    assert "driver is too old" in remedy(0, failure)
    monkeypatch.setattr(cupy.cuda.nvrtc, "getSupportedArchs", lambda: (35,))
    assert "--upgrade 'cupy-cuda13x[ctk]'" in remedy(0, failure)
    monkeypatch.setattr(cupy.cuda.nvrtc, "getVersion", missing)
    assert "needs CUDA's compiler" in remedy(0, failure)


def test_choosing_a_device_does_not_import_cupy():
    code = "import sys, gpuami.devices; sys.exit('cupy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
