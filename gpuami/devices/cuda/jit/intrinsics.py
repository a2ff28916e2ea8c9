"""The few CUDA operations that CuPy does not offer. All but `accumulate` can be called only in a kernel."""

from functools import cache
from typing import Any

import numpy as np
from cupy.cuda import cub
from cupyx.jit._cuda_types import Ptr, Scalar
from cupyx.jit._internal_types import BuiltinFunc, Data

from gpuami.rules.lanes import Lane, int64

HIGHEST_KEY = 2**63 - 1
LOWEST_KEY = -HIGHEST_KEY  # like the highest, it is no number's key
SIGN_BIT = np.uint64(1 << 63)


def accumulate(values: Any) -> None:
    """The running sums of a flat array, in place. `cupy.cumsum` would first launch a copy."""
    cub.cub_scan(values, cub.CUPY_CUB_CUMSUM)


@cache
def pointer_to(dtype: np.dtype[Any]) -> Ptr:
    """CuPy compares pointer types by identity."""
    return Ptr(Scalar(dtype))


class CudaFunction(BuiltinFunc):
    """One of CUDA's functions of one argument, by its name and the type that it returns."""

    def __init__(self, function: str, dtype: Any) -> None:
        self.function, self.dtype = function, dtype

    def call(self, env: Any, value: Any) -> Data:
        return Data(f"{self.function}({Data.init(value, env).code})", Scalar(self.dtype))


class Onward(BuiltinFunc):
    """`onward(array, start)` is `array[start:]` of a contiguous array, but it has no length."""

    def call(self, env: Any, array: Data, start: Any) -> Data:
        return Data(
            f"(&{array.code}[{Data.init(start, env).code}])", pointer_to(array.ctype.child_type.dtype)
        )


class Unsigned(BuiltinFunc):
    """An integer array as unsigned, since CUDA has no atomics on int64."""

    def call(self, env: Any, array: Data) -> Data:
        pointer = pointer_to(np.dtype(f"u{array.ctype.child_type.dtype.itemsize}"))
        return Data(f"(({pointer})&{array.code}[0])", pointer)


int32: Any = np.int32  # a cast, like `int64`, to a number that takes one register
onward: Any = Onward()
unsigned: Any = Unsigned()
bits_of: Any = CudaFunction("__double_as_longlong", np.int64)
from_bits: Any = CudaFunction("__longlong_as_double", np.float64)
popcount: Any = CudaFunction("__popcll", np.int32)  # `cupyx.jit` cannot compile `cupy.bitwise_count`


def sort_key(value: Lane) -> int:
    """An int64 that is ordered as the double is. Most cards compare integers far more quickly."""
    bits = bits_of(value)
    return int64(-(bits & HIGHEST_KEY) if bits < 0 else bits)


def float_of(key: int) -> Lane:
    """The double that has this `sort_key`."""
    return -from_bits(-key) if key < 0 else from_bits(key)
