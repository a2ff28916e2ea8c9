"""The stand-in is only worth having if each of its checks can fail."""

import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests import stand_in
from tests.stand_in import KernelFault, build_with_nvrtc, counters, machine

if not stand_in.installed():
    pytest.skip("needs CuPy and g++, and no real GPU", allow_module_level=True)

import cupy
import cupyx
from cupyx import jit

with warnings.catch_warnings(action="ignore", category=FutureWarning):
    rawkernel = jit.rawkernel(mode="numpy")
    device_rawkernel = jit.rawkernel(mode="numpy", device=True)

SUBNORMAL = np.float32(1e-40)


def launches_of(function):
    return [entry for entry in stand_in.launched if entry.kernel is function]


@rawkernel
def gather(table, row, column, out):
    out[0] = table[row, column] + table[row][column]


@pytest.mark.parametrize(("row", "column"), [(0, 3), (2, 0), (-1, 0), (1, -1)])
def test_each_axis_is_bounds_checked(row, column):
    table, out = cupy.arange(12).reshape(2, 6)[:, ::2], cupy.zeros(1, np.int64)
    with pytest.raises(KernelFault, match=r"gather: index .* out of bounds"):
        gather((1,), (1,), (table, row, column, out))
    gather((1,), (1,), (table, 1, 2, out))
    assert out.tolist() == [20]


@pytest.mark.parametrize(
    ("grid", "block"),
    [((0,), (1,)), ((1, 65536), (1,)), ((1, 1, 65536), (1,)), ((1,), (33, 32)), ((1,), (1, 1, 65))],
)
def test_launch_limits(grid, block):
    with pytest.raises(KernelFault, match=r"grid|block"):
        gather(grid, block, ())


@pytest.mark.parametrize("argument", [np.zeros(1), [1], (1, 2), None])
def test_kernels_take_only_device_arrays_and_scalars(argument):
    with pytest.raises(TypeError, match="not supported"):
        gather((1,), (1,), (argument, 0, 0, cupy.zeros(1)))


@rawkernel
def reverse(values, barrier):
    first = jit.shared_memory(cupy.int32, 64)
    second = jit.shared_memory(cupy.int32, None)
    t = jit.threadIdx.x
    first[t] = values[jit.grid(1)]
    second[t] = first[t]
    if barrier == 1:
        jit.syncthreads()
    if barrier == 2:
        if t == 0:
            jit.syncthreads()
        else:
            jit.syncthreads()
    values[jit.grid(1)] = second[jit.blockDim.x - 1 - t]


def reversed_in_blocks(threads=64, barrier=1, shared_mem=256):
    values = cupy.arange(3 * threads, dtype=np.int32)
    reverse((3,), (threads,), (values, barrier), shared_mem=shared_mem)
    return values.get()


def test_barriers_and_shared_memory():
    with pytest.raises(KernelFault, match="index 64 is out of bounds for length 64"):
        reversed_in_blocks(threads=65, shared_mem=1024)
    with pytest.raises(KernelFault, match="for length 63"):
        reversed_in_blocks(shared_mem=252)
    with pytest.raises(KernelFault, match="bytes of shared memory"):
        reversed_in_blocks(shared_mem=48 << 10)
    with pytest.raises(KernelFault, match="different barriers"):
        reversed_in_blocks(barrier=2)
    assert_array_equal(reversed_in_blocks(), np.arange(192).reshape(3, 64)[:, ::-1].ravel())
    assert (reversed_in_blocks(barrier=0).reshape(3, 64).max(axis=1) > 10**9).all()


@rawkernel
def arrivals(count, out):
    x, y, z = jit.grid(3)
    out[z, y, x] = jit.atomic_add(count, 0, 1)


@pytest.mark.parametrize(("grid", "block"), [((4, 3, 2), (1,)), ((1,), (4, 3, 2)), ((2, 3), (2, 1, 2))])
def test_every_thread_runs_once_and_out_of_order(grid, block):
    out = cupy.empty((2, 3, 4), np.int32)
    arrivals(grid, block, (cupy.zeros(1, np.int32), out))
    order = out.ravel().tolist()
    assert sorted(order) == list(range(24))
    assert order not in (sorted(order), sorted(order, reverse=True))


@rawkernel
def arithmetic(x, copied, out):
    copied[0] = x[0]
    out[0] = x[0]
    out[1] = x[0] > x[1]
    out[2] = x[2] * x[2] + x[3]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kernels_flush_only_float32_and_fuse_multiply_adds(dtype):
    tiny, eps = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).eps
    x = cupy.asarray([tiny, 0, 1 + eps, -1 - 2 * eps], dtype)
    copied, out = cupy.empty(1, dtype), cupy.empty(3)
    arithmetic((1,), (1,), (x, copied, out))
    assert copied.item() == tiny
    assert out[:2].tolist() == ([0, 0] if dtype == np.float32 else [tiny, 1])
    if dtype == np.float32:
        assert b"cvt.ftz.f64.f32" in build_with_nvrtc(launches_of(arithmetic)[0], ptx=True)
    if "fma" in Path("/proc/cpuinfo").read_text().split():
        assert out[2].item() == eps * eps


@device_rawkernel
def weigh(tables, i):
    values, weights, scale = tables
    return values[i] * weights[i] * scale, i + 1


@rawkernel
def with_tuples(values, weights, out):
    i = np.int64(jit.grid(1))
    tables = (values, weights[0], 2)
    product, following = weigh(tables, i)
    out[i] = product + following


def test_tuples_of_arrays_reach_device_functions(monkeypatch):
    # CuPy 14 keys device functions by their argument types, and gives the tuple type no hash.
    monkeypatch.setattr(jit._cuda_types.Tuple, "__hash__", lambda self: hash(str(self)))
    out = cupy.empty(3)
    with_tuples((1,), (3,), (cupy.arange(3.0), cupy.full((2, 3), 5), out))
    assert out.tolist() == [1, 12, 23]
    assert build_with_nvrtc(*launches_of(with_tuples)).startswith(b"\x7fELF")


@rawkernel
def repertoire(x, whole, out, extremes):
    n_rows, n_columns = out.shape
    for i in range(jit.grid(1), len(x), jit.gridsize(1)):
        if i >= x.size + n_rows:
            return
        v = x[i]
        k = whole[0, 0, 0, i]
        out[i, 0] = cupy.sqrt(cupy.abs(v)) + cupy.floor(v) + cupy.rint(v * np.float32(0.5))
        out[i, 1] = cupy.fmin(v, np.nan) + cupy.fmax(v, -np.inf) + cupy.isnan(v) + cupy.log(cupy.abs(v))
        out[i, 2] = cupy.minimum(v, v * v) + cupy.maximum(v, 0) + min(k, 1) + max(k, 2, 3)
        out[i, 3] = k // 3 + k % 3 + (k << 2) + (k >> 1) + cupy.int64(v) + v // np.float32(2)
        out[i, n_columns - 1] = v if v > 0 and k > 0 else np.inf
        for step in jit.range(4, unroll=True):
            if step == 0:
                continue
            if step == 2:
                break
            jit.atomic_min(extremes, 0, k)
            jit.atomic_max(extremes, 1, k)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_both_compilers_take_the_whole_repertoire(dtype):
    v, k = np.array([-2.5, 0.25, 9], dtype), np.array([-7, 0, 8], np.int32)
    out, extremes = cupy.empty((3, 5)), cupy.zeros(2, np.int32)
    repertoire((1,), (2,), (cupy.asarray(v), cupy.asarray(k).reshape(1, 1, 1, 3), out, extremes))
    expected = [
        np.sqrt(abs(v)) + np.floor(v) + np.rint(v / 2),
        2 * v + np.log(abs(v)),
        np.minimum(v, v * v) + np.maximum(v, 0) + np.minimum(k, 1) + np.maximum(k, 3),
        k // 3 + k % 3 + (k << 2) + (k >> 1) + v.astype(int) + v // 2,
        [np.inf, np.inf, 9],
    ]
    np.testing.assert_allclose(out.get().T, expected, rtol=1e-6)
    assert extremes.tolist() == [-7, 8]
    assert build_with_nvrtc(launches_of(repertoire)[-1])


@rawkernel
def ambiguous(out):
    out[0] = min(out.shape[0], 3)  # CUDA has no min(ptrdiff_t, long long)


def test_nvrtc_refuses_what_the_host_compiler_lets_through():
    ambiguous((1,), (1,), (cupy.empty(1),))
    with pytest.raises(cupy.cuda.compiler.CompileException, match="more than one instance"):
        build_with_nvrtc(*launches_of(ambiguous))


REFUSED = {
    "host operand": (TypeError, lambda a: a + np.arange(4)),
    "host operand on the left": (TypeError, lambda a: np.arange(4) + a),
    "list operand": (TypeError, lambda a: cupy.maximum(a, [1, 2, 3, 4])),
    "host array in a function": (TypeError, lambda a: cupy.cumsum(np.arange(4))),
    "host array in a list": (TypeError, lambda a: cupy.concatenate([a, np.arange(4)])),
    "host array assigned": (TypeError, lambda a: a.__setitem__(slice(None), np.arange(4))),
    "implicit conversion": (TypeError, np.asarray),
    "device index into a host array": (TypeError, lambda a: np.arange(4)[a]),
    "device scalar as a size": (TypeError, lambda a: cupy.zeros(a.max())),
    "gather out of range": (IndexError, lambda a: a[a + 1]),
    "scatter out of range": (IndexError, lambda a: cupy.add.at(a, a + 1, 1)),
    "take out of range": (IndexError, lambda a: a.take(a + 1)),
    "keyword that CuPy lacks": (TypeError, lambda a: a.max(initial=0)),
    "ufunc's where": (TypeError, lambda a: cupy.add(a, 1, where=a > 0)),
    "unlisted keyword": (NotImplementedError, lambda a: cupy.unique(a, axis=0)),
    "unlisted function": (NotImplementedError, lambda a: cupy.median(a)),
    "sort kind": (ValueError, lambda a: a.argsort(kind="mergesort")),
    "lexsort of a tuple": (TypeError, lambda a: cupy.lexsort((a, a))),
    "searchsorted of a list": (TypeError, lambda a: cupy.searchsorted(a, [1])),
    "host repeats": (TypeError, lambda a: cupy.repeat(a, np.arange(4))),
    "device repeats": (ValueError, lambda a: cupy.repeat(a, a)),
    "sorting a view in place": (NotImplementedError, lambda a: a[::2].sort()),
    "sorting a negative NaN": (NotImplementedError, lambda a: cupy.sort(cupy.asarray([-np.nan, 0]))),
    "at on bytes": (TypeError, lambda a: cupy.add.at(a.astype(np.uint8), a, 1)),
    "maximum.reduceat": (NotImplementedError, lambda a: cupy.maximum.reduceat(a, a)),
    "maximum.accumulate": (NotImplementedError, lambda a: cupy.maximum.accumulate(a)),
    "strings": (ValueError, lambda a: cupy.asarray(["a"])),
    "set of another dtype": (TypeError, lambda a: a.set(np.zeros(4))),
}


@pytest.mark.parametrize("case", REFUSED)
def test_arrays_refuse(case):
    error, attempt = REFUSED[case]
    with pytest.raises(error):
        attempt(cupy.arange(4))


ACCEPTED = [
    lambda xp, a: np.int64(2) * a[::-1] - (np.int64(2) < a) + abs(-a) // 2,
    lambda xp, a: xp.where(a > 1, a, -1).clip(0, 2).astype(np.uint8).view(np.int8),
    lambda xp, a: xp.lexsort(xp.stack([a, a % 2])),
    lambda xp, a: xp.concatenate(xp.unique(a, return_inverse=True, return_counts=True)),
    lambda xp, a: xp.repeat(xp.bincount(a, minlength=6), 2),
    lambda xp, a: xp.searchsorted(xp.sort(a), a, side="right"),
    lambda xp, a: xp.diff(xp.cumsum(a, out=xp.empty_like(a)), prepend=0),
    lambda xp, a: xp.take_along_axis(a.reshape(2, 3), a.reshape(2, 3).argsort(axis=1), 1),
    lambda xp, a: xp.ascontiguousarray(xp.broadcast_to(a, (2, 6)).T)[a > 1, 1:].argmax(axis=0),
    lambda xp, a: a[xp.flatnonzero(a)][[0, 1]] + xp.count_nonzero(a) + xp.nanmax(a / 2),
    lambda xp, a: xp.add.reduceat(a, xp.arange(0, 6, 2)),
    lambda xp, a: (xp.maximum.at(a, a.copy(), 2), a)[1],
    lambda xp, a: pickle.loads(pickle.dumps(np.sum(a[:0]) + xp.zeros_like(a, bool))),
]


@pytest.mark.parametrize("compute", ACCEPTED)
def test_arrays_agree_with_numpy(compute):
    values = [3, 0, 2, 2, 1, 4]
    assert_array_equal(compute(cupy, cupy.asarray(values)).get(), compute(np, np.array(values)), strict=True)


def test_arrays_have_a_gpus_surprises():
    a = cupy.arange(3)
    assert isinstance(a.sum(), cupy.ndarray)
    assert isinstance(a[0], cupy.ndarray)
    assert cupy.empty(2).get().min() > 1e30
    assert cupyx.empty_pinned(2, np.int32).min() > 1e9
    a[cupy.asarray([1, 1])] = cupy.asarray([7, 8])
    assert a.tolist() == [0, 7, 2]
    tiny = cupy.asarray([SUBNORMAL])
    assert tiny.copy().item() == SUBNORMAL
    assert not tiny > 0
    assert tiny.astype(float).item() == 0
    assert cupy.asarray([5e-324]) > 0


def test_counters():
    counters.reset()
    before = counters.live_bytes
    a = cupy.asarray(np.arange(128))
    view = (a + 1)[::2]
    assert (counters.operations, counters.waits, counters.bytes_to_device) == (1, 0, 1024)
    assert int(view[view > 125].sum()) == 127
    assert (counters.waits, counters.bytes_to_host) == (2, 8)
    del a
    assert counters.live_bytes - before == 1024  # the view holds the whole sum
    assert counters.peak_bytes - before >= 2048
    reversed_in_blocks()
    assert counters.launches == 1


def test_memory_runs_out(monkeypatch):
    monkeypatch.setattr(machine, "device_count", 2)
    monkeypatch.setattr(machine, "memory_bytes", 4096)
    with cupy.cuda.Device(1) as device:
        held = cupy.zeros(3000, np.uint8)
        assert device.mem_info == (1024, 4096)
        assert cupy.get_default_memory_pool().used_bytes() == 3072
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            held.copy()


def test_devices_and_streams(monkeypatch):
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
        cupy.cuda.Device(1).use()
    monkeypatch.setattr(machine, "device_count", 2)
    with cupy.cuda.Device(1), cupy.cuda.Stream(non_blocking=True) as stream:
        assert cupy.cuda.get_current_stream() is stream
        stream.wait_event(stream.record())
        elsewhere = cupy.ones(2)
    with pytest.raises(ValueError, match="on device 1"):
        elsewhere + 1
    assert cupy.asarray(elsewhere).device.id == 0
    monkeypatch.setattr(machine, "device_count", 0)
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
        cupy.cuda.runtime.getDeviceCount()


def test_a_copy_on_another_stream_needs_a_wait_on_both_sides():
    working, copying, target = cupy.cuda.get_current_stream(), cupy.cuda.Stream(), cupy.empty(2)
    with pytest.raises(RuntimeError, match="a race"):
        target.set(np.ones(2), copying)
    copying.wait_event(working.record())
    too_early = copying.record()
    target.set(np.ones(2), copying)
    working.wait_event(too_early)
    with pytest.raises(RuntimeError, match="a race"):
        target.sum()
    working.wait_event(copying.record())
    assert target.sum() == 2


def test_other_libraries_load_after_it():
    pytest.importorskip("dask.array")
    script = """
from tests import stand_in
stand_in.install()
stand_in.install()
import cupy, dask.array, narwhals, pandas, sklearn.utils
from cupy.cuda.memory import OutOfMemoryError
assert cupy.arange(4).sum().item() == dask.array.arange(4).sum().compute()
sklearn.utils.check_array(narwhals.from_native(pandas.DataFrame({"a": [1]})).to_numpy())
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)
