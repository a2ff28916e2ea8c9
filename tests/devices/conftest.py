import pytest

from gpuami.devices import Hardware
from tests import stand_in
from tests.conftest import REAL_GPU


@pytest.fixture
def cupy():
    """The real CuPy if there is a GPU, and else the stand-in."""
    if not (REAL_GPU or stand_in.installed()):
        pytest.skip("needs a GPU, or CuPy and g++ for the stand-in")
    import cupy

    return cupy


@pytest.fixture
def gpu(cupy):
    return Hardware("cuda").open(0)


@pytest.fixture
def counters():
    """The stand-in's account of launches, waits and memory."""
    if not stand_in.installed():
        pytest.skip("only the stand-in keeps this account")
    return stand_in.counters
