"""Every kernel is run, and NVIDIA's compiler builds it and leaves the scores' arithmetic unfused."""

import importlib
import pkgutil
import re

import numpy as np
import pytest

from gpuami import AID3Classifier, AMIForestClassifier, AMITreeClassifier
from tests import stand_in
from tests.tables import real_table

PACKAGE = "gpuami.devices.cuda"


@pytest.fixture
def kernels(cupy):
    """All of the package's kernels by name, after fits that should between them launch each."""
    from gpuami.devices.cuda.binding import Kernel

    X, y = real_table(0, 20_000, 3)
    AMITreeClassifier(max_depth=1, device="cuda").fit(X, y).predict(X)
    AID3Classifier(max_depth=1, device="cuda").fit(X, y)
    AMIForestClassifier(2, 0, max_depth=2, device="cuda").fit((X[:300] > 0).astype(np.uint8), y[:300])
    AMITreeClassifier(max_depth=1, max_bins=256, device="cuda").fit(X[:2000].astype(float), y[:2000])
    modules = pkgutil.iter_modules(importlib.import_module(PACKAGE).__path__, f"{PACKAGE}.")
    return {
        f"{module.name}.{name}": value
        for module in modules
        for name, value in vars(importlib.import_module(module.name)).items()
        if isinstance(value, Kernel) and value.function.__module__ == module.name
    }


def ptx_of(name):
    if not stand_in.installed():
        pytest.skip("only the stand-in keeps the kernels' source")
    launched = next(entry for entry in stand_in.launched if entry.name.endswith(name))
    return stand_in.build_with_nvrtc(launched, ptx=True).decode()


def test_every_kernel_is_run_and_built(kernels):
    """On a real GPU, to run a kernel is to build it."""
    assert kernels
    assert [name for name, kernel in kernels.items() if kernel.bound is None] == []
    for entry in stand_in.launched:
        if entry.name in kernels:
            assert stand_in.build_with_nvrtc(entry).startswith(b"\x7fELF"), entry


def fusable_products(ptx):
    """The products that are fused already, or that the assembler could fuse since they feed a sum."""
    products = set(re.findall(r"\bmul\.f64\s+(%\w+)", ptx))
    summed = {
        name
        for operands in re.findall(r"\b(?:add|sub)\.f64\s+%\w+,(.*);", ptx)
        for name in re.findall(r"%\w+", operands)
    }
    return len(re.findall(r"\b(?:fma|mad)\.\S*f64", ptx)) + len(products & summed)


def logarithm_alone(x: np.ndarray) -> None:
    x[0] = np.log2(x[0])


def multiply_add(x: np.ndarray) -> None:
    x[0] = x[0] * x[1] + x[2]


def test_no_product_is_fused_into_a_sum(kernels, cupy):
    from gpuami.devices.cuda.binding import Kernel

    for control in logarithm_alone, multiply_add:
        Kernel(control).launch(1, (1,), cupy.ones(3))
    assert fusable_products(ptx_of("multiply_add")) == 1
    assert fusable_products(ptx_of("fill_chance")) == 0
    # The criteria add only products by a power of two, which are exact; the scan inlines the rest.
    assert "fma" not in ptx_of("scan_pairs")
    # The logarithm is rounded to a whole number at once, so its own last bits do not matter.
    assert fusable_products(ptx_of("fill_logs")) == fusable_products(ptx_of("logarithm_alone"))


@pytest.mark.parametrize("name", ["count_few_codes", "count_in_shared", "encode_tiles", "scan_pairs"])
def test_the_hot_kernels_keep_their_tuples_in_registers(kernels, name):
    assert not re.search(r"\.local\b|\bcall\b", ptx_of(name))
