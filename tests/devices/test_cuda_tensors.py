"""Other libraries' arrays, on the host and on a GPU. Stand-ins offer one protocol each, and nothing else."""

import sys
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import gpuami
from bench.gpu_jobs import bits
from gpuami.data.foreign import from_tensor
from gpuami.devices import DeviceError
from tests.conftest import REAL_GPU
from tests.tables import assert_same_model, real_table


class ByDLPack:
    """As PyTorch does, it orders streams only when it is exported, and is exported on its own stream."""

    def __init__(self, array, stream=None):
        self.array, self.stream = array, stream or nullcontext()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        with self.stream:
            return self.array.__dlpack__(**options)


class ByInterface:
    """As Numba's device arrays."""

    def __init__(self, array, stream=None):
        self.array, self.stream = array, stream
        with stream or nullcontext():
            self.__cuda_array_interface__ = array.__cuda_array_interface__


@pytest.fixture(
    params=["host DLPack", "GPU DLPack", "GPU interface", "torch", "GPU torch", "jax", "GPU numba"]
)
def wrap(request, monkeypatch):
    """Turns a NumPy array into another library's. JAX takes a GPU if it has one."""
    kind = request.param
    if kind in ("GPU torch", "GPU numba") and not REAL_GPU:
        pytest.skip("needs a real GPU")
    if kind.endswith("torch"):
        torch = pytest.importorskip("torch")
        if kind == "GPU torch" and not torch.cuda.is_available():
            pytest.skip("needs PyTorch with CUDA")
        return lambda array: torch.tensor(array, device="cpu" if kind == "torch" else "cuda")
    if kind == "jax":
        monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # else it takes most of the GPU
        return pytest.importorskip("jax.numpy").asarray
    if kind == "GPU numba":
        if not (cuda := pytest.importorskip("numba.cuda")).is_available():
            pytest.skip("needs Numba with CUDA")
        return cuda.to_device
    if kind == "host DLPack":
        return ByDLPack
    cupy = request.getfixturevalue("cupy")
    return lambda array: (ByDLPack if kind == "GPU DLPack" else ByInterface)(cupy.asarray(array))


def every_result(X, y, labels, strata, device):
    """`labels` serve as groups and weights. Under "auto", several of these jobs run on the host."""
    results = [
        gpuami.adjusted_mutual_info_score(y, labels, device=device),
        gpuami.score_features(X, y, groups=labels, sample_weight=labels, frequency=labels, device=device),
        gpuami.contingency_tables(X, y, groups=labels, device=device),
        gpuami.rank_features(X, y, strata=strata, device=device),
        gpuami.pairwise_ami(X, X, device=device),
        gpuami.interactions(X, y, strata=labels, device=device),
        selector := gpuami.AMISelector(k=2, device=device).fit(X, y, strata=labels),
        selector.transform(X).tolist(),
        selector.inverse_transform(strata),
    ]
    for model, weight in (
        (gpuami.AMITreeClassifier(max_depth=3, lookahead=False), None),
        (gpuami.AMITreeClassifier(max_depth=2, lookahead=True), labels),
        (gpuami.AID3Classifier(max_depth=2), None),
        (gpuami.AMIForestClassifier(2, 0, max_depth=2), None),
    ):
        model.set_params(device=device).fit(X, y, sample_weight=weight)
        results += [model, model.predict_proba(X), model.apply(X), model.shap_values(X), model.drift(X)]
        results.append(model.score(X, y, sample_weight=labels))
    return bits([*results, gpuami.CARTClassifier(max_depth=2, device=device).fit(X, y).explain(X)])


def test_every_job_takes_them_for_every_argument(wrap):
    X, y = real_table(0, 200, 4)
    labels = 1 + np.arange(200, dtype=np.int32) % 3
    arrays = X, y.astype(np.int32), labels, np.column_stack([labels % 2, labels > 1])
    assert every_result(*map(wrap, arrays), "auto") == every_result(*arrays, "numpy")


def test_they_are_not_copied(wrap):
    given = wrap(real_table(0, 200, 4)[0])
    first, second = from_tensor(given), from_tensor(given)
    address = (lambda array: array.ctypes.data) if isinstance(first, np.ndarray) else (lambda a: a.data.ptr)
    assert address(first) == address(second)


@pytest.mark.parametrize("kind", [ByDLPack, ByInterface])
def test_a_table_and_its_labels_stay_on_the_gpu(cupy, counters, kind):
    X, y = real_table(6, 100_000, 1)
    given = kind(cupy.asarray(X)), kind(cupy.asarray(y))
    counters.reset()
    gpuami.AMITreeClassifier(max_depth=1, prune=False).fit(*given)
    assert counters.launches
    assert max(counters.bytes_to_host, counters.bytes_to_device) < 2 * len(y)


def test_auto_takes_a_table_to_the_host_where_a_gpu_would_not_pay(cupy, driver):
    X, y = real_table(4, 300, 4)
    given = ByDLPack(cupy.asarray(X))
    for model in (
        gpuami.AMIForestClassifier(2, 0, class_weight="balanced_subsample"),
        gpuami.C45Classifier(),
        gpuami.AMITreeClassifier(max_depth=2, lookahead=True),
    ):
        with driver.counting() as work:
            assert_same_model(model.fit(given, y), clone(model).set_params(device="numpy").fit(X, y))
            assert_array_equal(model.shap_values(given), model.shap_values(X))
        assert [launch.kernel for launch in work if launch.kernel.startswith(("count", "scan", "shap"))] == []


@pytest.mark.parametrize("model", [gpuami.AMIForestClassifier(2, 0), gpuami.AID3Classifier()], ids=str)
def test_auto_grows_forests_and_multiway_trees_where_the_table_is(cupy, driver, model):
    X, y = real_table(4, 300, 4)
    X[::9, 1] = np.nan
    with driver.counting() as work:
        model.fit(cupy.asarray(X), cupy.asarray(y))
    assert "open_children" in {launch.kernel for launch in work}
    assert_same_model(model, clone(model).set_params(device="numpy").fit(X, y))


@pytest.mark.parametrize("device", ["cuda", "numpy"])
@pytest.mark.parametrize("kind", [ByDLPack, ByInterface])
def test_the_producers_stream_is_waited_for(cupy, kind, device):
    """The simulator runs a stream only when something waits for it."""
    X, y = real_table(1, 300, 4)
    arrays = cupy.asarray(X), cupy.asarray(y)
    cupy.cuda.Device().synchronize()
    given = []
    for array in arrays:
        with cupy.cuda.Stream(non_blocking=True) as stream:
            given.append(kind(array * 2, stream))
    model = gpuami.CARTClassifier(max_depth=3, device=device).fit(*given)
    assert_same_model(model, gpuami.CARTClassifier(max_depth=3, device="numpy").fit(X * 2, y * 2))


def test_without_cupy_an_array_copies_itself_or_cupy_is_asked_for(monkeypatch):
    class OnGpu:
        __cuda_array_interface__ = None

    class Copying(OnGpu):
        def __array__(self, dtype=None, copy=None):
            return np.eye(2)

    monkeypatch.setitem(sys.modules, "cupy", None)
    assert gpuami.score_features(Copying(), [0, 1]).shape == (2,)
    with pytest.raises(DeviceError, match="pip install 'cupy"):
        gpuami.score_features(OnGpu(), [0, 1])


@pytest.mark.parametrize("place", ["host", "GPU"])
def test_bfloat16_counts_as_the_same_numbers_in_float32(request, place):
    X, y = real_table(2, 300, 4)
    narrow = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
    given = narrow if place == "host" else ByDLPack(request.getfixturevalue("cupy").asarray(narrow))
    assert_array_equal(gpuami.score_features(given, y), gpuami.score_features(narrow.astype(np.float32), y))


TENSORS = {
    "gradients": lambda torch, X: X.requires_grad_() * 1,
    "bfloat16": lambda torch, X: X.bfloat16(),
    "float8": lambda torch, X: X.to(torch.float8_e4m3fn),
    "float16": lambda torch, X: X.half(),
    "negated lazily": lambda torch, X: torch.complex(X, X).conj().imag,
    "expanded": lambda torch, X: X[:, :1].expand(-1, 3),
}


@pytest.mark.parametrize("form", TENSORS)
def test_unusual_tensors_count_as_their_values(form):
    torch = pytest.importorskip("torch")
    X, y = real_table(3, 300, 4)
    for place in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        given = TENSORS[form](torch, torch.tensor(X, device=place))
        values = np.array(given.tolist(), np.float16 if form == "float16" else np.float32)
        assert_same_model(*(gpuami.CARTClassifier(max_depth=3).fit(table, y) for table in (given, values)))
