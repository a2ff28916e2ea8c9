"""Every kernel is run, and NVIDIA's compiler builds it and leaves the scores' arithmetic unfused."""

import re

import numpy as np
import pytest

from tests.devices.every_kernel import all_kernels, run_every_kernel

SCANS = "scan_thresholds", "scan_values"


@pytest.fixture(scope="module")
def kernels(cupy):
    run_every_kernel()
    return all_kernels()


@pytest.fixture
def ptx_of(driver):
    """Gives the PTX of a kernel's shortest build, which is one without weights."""
    return lambda name: min(
        (path.read_text() for path, names in driver.programs.items() if name in names), key=len
    )


def test_every_kernel_is_run(kernels):
    assert kernels
    assert [name for name, kernel in kernels.items() if not kernel.compiled] == []


@pytest.fixture
def assembler(driver, gpu):
    from tests.simulator import assembler

    with gpu.active():  # as in a job, with precompiled headers
        yield assembler


def test_every_kernel_builds_to_machine_code_without_spills(assembler, kernels):
    used = {name: assembler.resources(name) for name in kernels}
    assert [name for name in used if used[name].spilled_bytes] == []
    assert max(used[name].registers for name in SCANS) <= 128


def test_spills_are_seen(assembler, kernels):
    scan = assembler.resources("scan_values", "--maxrregcount=32")
    assert scan.registers == 32
    assert scan.spilled_bytes > 0


def fused_products(ptx):
    return len(re.findall(r"\b(?:fma|mad)\.\S*f64", ptx))


def fusable_products(ptx):
    """The assembler may fuse a product into a sum unless its rounding is spelled out, as in `mul.rn.f64`."""
    return len(re.findall(r"\bmul\.f64", ptx))


def logarithm_alone(x: np.ndarray) -> None:
    x[0] = np.log2(x[0])


def multiply_add(x: np.ndarray) -> None:
    x[0] = x[0] * x[1] + x[2]
    x[1] = x[1] * x[2]


def test_no_product_is_fused_into_a_sum(ptx_of, kernels, cupy):
    from gpuami.devices.cuda.jit.binding import Kernel

    Kernel(logarithm_alone).launch(1, (1,), cupy.ones(3))
    # CUDA's logarithm fuses its own. It is rounded to a whole number at once, so its last bits do not matter.
    allowed = dict.fromkeys(["fill_logs", "order_winners"], fused_products(ptx_of("logarithm_alone")))
    assert {name: count for name in kernels if (count := fused_products(ptx_of(name)))} == allowed
    assert [name for name in kernels if fusable_products(ptx_of(name))] == []


def test_fused_products_are_seen(ptx_of, cupy):
    from gpuami.devices.cuda.jit.binding import Kernel

    control = Kernel(multiply_add)
    control.unweighted_options = tuple(set(control.unweighted_options) - {"--fmad=false"})
    control.launch(1, (1,), cupy.ones(3))
    assert fused_products(ptx_of("multiply_add")) == fusable_products(ptx_of("multiply_add")) == 1


@pytest.mark.parametrize("name", ["count_rows", "bin_tiles", "count_planes", "keep_interaction", *SCANS])
def test_the_hot_kernels_keep_their_tuples_in_registers(ptx_of, kernels, name):
    assert not re.search(r"\.local\b|\bcall\b", ptx_of(name))
