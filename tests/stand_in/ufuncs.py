"""The allow-list of ufuncs. Each works on the stand-in's arrays, and inside kernels as CuPy's own."""

import cupy
import numpy as np

from .array import ALLOWED, computed, flushed, host_index, not_allowed, on_device, operand
from .ledger import counters

_NAMES = """
    add subtract multiply divide true_divide floor_divide remainder mod power negative abs absolute sign
    left_shift right_shift bitwise_and bitwise_or bitwise_xor invert logical_and logical_or logical_xor
    logical_not less less_equal greater greater_equal equal not_equal minimum maximum fmin fmax isnan isinf
    isfinite signbit copysign nextafter floor ceil rint trunc sqrt square exp expm1 log log2 log1p
"""

_INTEGERS = ("int32", "int64", "uint32", "uint64")
_AT_DTYPES = {
    "subtract": ("int32", "uint32"),
    **dict.fromkeys(("add", "maximum", "minimum"), (*_INTEGERS, "float32", "float64")),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor"), _INTEGERS),
}


class ufunc(cupy.ufunc):
    """A subclass, because the transpiler knows a ufunc by its type."""

    # The transpiler reads these; the base class would not let them be set.
    name = nin = nout = _ops = _preamble = None

    def __init__(self, name):
        self._numpy = getattr(np, name)
        for attribute in ("name", "nin", "nout", "_ops", "_preamble"):
            setattr(self, attribute, getattr(getattr(cupy, name), attribute))

    @np.errstate(all="ignore")
    def __call__(self, *args, out=None, dtype=None, casting="same_kind"):
        if len(args) == self.nin + 1 and out is None:
            *args, out = args
        if len(args) != self.nin:
            raise TypeError(f"Wrong number of arguments for {self.name}")
        if isinstance(out, tuple):
            (out,) = out
        inputs = [flushed(operand(x)) for x in args]
        counters.add(operations=1)
        if out is None:
            return computed(flushed(self._numpy(*inputs, dtype=dtype, casting=casting)))
        host = self._numpy(*inputs, out=on_device(out), dtype=dtype, casting=casting)
        if host.dtype == np.float32:
            host[...] = flushed(host)
        return out

    @np.errstate(all="ignore")
    def at(self, a, indices, b):
        name, host = self._numpy.__name__, on_device(a)
        if name not in _AT_DTYPES:
            self._refuse()
        if host.dtype.name not in _AT_DTYPES[name]:
            raise TypeError(f"cupy.{name}.at only supports {', '.join(_AT_DTYPES[name])} as data type")
        counters.add(operations=1)
        self._numpy.at(host, host_index(indices), flushed(np.asarray(operand(b)).astype(host.dtype)))

    def reduceat(self, array, indices, axis=0, dtype=None):
        if self._numpy is not np.add:
            self._refuse()
        if on_device(array).dtype.kind == "f":
            raise not_allowed("cupy.add.reduceat of floats, whose rounding may differ from NumPy's,")
        counters.add(operations=1)
        return computed(np.add.reduceat(on_device(array), on_device(indices), axis, dtype))

    def _refuse(self, *args, **kwargs):
        raise not_allowed(f"this method of cupy.{self._numpy.__name__}")

    reduce = accumulate = outer = _refuse


ALLOWED.update({name: ufunc(name) for name in _NAMES.split()})
