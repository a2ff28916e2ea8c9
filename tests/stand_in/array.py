"""The stand-in's `cupy.ndarray`: a NumPy array that the host cannot touch by accident."""

import functools
import types

import numpy as np

from .host_build import GARBAGE
from .ledger import counters
from .runtime import Allocation, Device, get_current_stream, get_device_id

# What the stand-in offers, by its name in `cupy`. Filled by creation.py, functions.py and ufuncs.py.
ALLOWED = {}

# Methods that take the same arguments as the function of that name.
_METHODS = {"all", "any", "argmax", "argmin", "argsort", "cumsum", "max", "mean", "min", "nonzero"}
_METHODS |= {"ravel", "repeat", "searchsorted", "squeeze", "sum", "swapaxes", "take"}
_ATTRIBUTES = {"dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"}
_SCALARS = (bool, int, float, np.bool_, np.number)


def not_allowed(what):
    return NotImplementedError(f"{what} is not on the stand-in's allow-list: check it in CuPy, then add it")


def on_device(array):
    """The data of what must be an array on the current device."""
    if not isinstance(array, ndarray):
        raise TypeError(f"Unsupported type {type(array)}: expected a cupy.ndarray")
    if array._allocation.device_id != get_device_id():
        raise ValueError(f"the array is on device {array.device.id}, but device {get_device_id()} is current")
    array._allocation.use()
    return array._host


def operand(value):
    """The same, for where a scalar will also do."""
    return value if isinstance(value, _SCALARS) else on_device(value)


def allocate(host):
    """A device array that takes over `host`."""
    if host.dtype.kind not in "biuf" or host.dtype.itemsize > 8:
        raise ValueError(f"Unsupported dtype {host.dtype}")
    return ndarray._over(host, Allocation(host.nbytes))


def computed(result):
    """An operation's result, in C order whatever NumPy chose. A scalar becomes a 0-d array."""
    return allocate(np.asarray(result, order="C"))


def spoil(host):
    host[...] = True if host.dtype == bool else np.full(host.itemsize, GARBAGE, np.uint8).view(host.dtype)[0]


def flushed(values):
    """`values` as arithmetic on the GPU sees them: float32 subnormals are zero."""
    if getattr(values, "dtype", None) == np.float32:
        subnormal = (abs(values) < np.finfo(np.float32).tiny) & (values != 0)
        if subnormal.any():
            return np.where(subnormal, np.copysign(np.float32(0), values), values)
    return values


@np.errstate(all="ignore")
def converted(values, dtype):
    return values if values.dtype == dtype else flushed(flushed(values).astype(dtype))


def host_index(key):
    """`key` as a tuple for NumPy, which checks the bounds that CuPy would wrap around."""
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, list | np.ndarray):
            part = ALLOWED["asarray"](part, None if len(part) else np.intp)
        parts.append(on_device(part) if isinstance(part, ndarray) else part)
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if any(part.dtype == bool for part in arrays):
        if len(arrays) > 1:
            raise not_allowed("a mask beside another index array")
        counters.add(waits=1)
    return tuple(parts)


class ndarray:
    __module__ = "cupy"
    __slots__ = ("__weakref__", "_allocation", "_host")
    __hash__ = None

    def __init__(self, *args, **kwargs):
        raise not_allowed("calling cupy.ndarray")

    @classmethod
    def _over(cls, host, allocation):
        self = object.__new__(cls)
        self._host, self._allocation = host, allocation
        return self

    def _view_or_copy(self, host):
        if host.size == 0 or np.may_share_memory(host, self._host):
            return self._over(host, self._allocation)
        on_device(self)
        counters.add(operations=1)
        return computed(host)

    def __getattr__(self, name):
        if name in _ATTRIBUTES:
            return getattr(self._host, name)
        if name in _METHODS:
            return functools.partial(ALLOWED[name], self)
        raise AttributeError(*not_allowed(f"ndarray.{name}").args)

    @property
    def device(self):
        return Device(self._allocation.device_id)

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self._host.ctypes.data)

    @property
    def __cuda_array_interface__(self):
        # With no address, so that nothing can take host memory for the device's.
        return {"shape": self.shape, "typestr": self.dtype.str, "version": 3}

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return f"cupy.{self._host!r}"

    # Between host and device

    def get(self, stream=None, order="C", out=None, blocking=True):
        self._allocation.use()
        counters.add(waits=int(blocking), bytes_to_host=self.nbytes)
        if out is None:
            return self._host.copy(order)
        self._check_twin(out)
        if not out.flags.forc:
            raise RuntimeError("`out` cannot be specified when copying to non-contiguous ndarray")
        out[...] = self._host
        return out

    def set(self, arr, stream=None):
        self._check_twin(arr)
        if not self.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        if stream not in (None, get_current_stream()):
            self._allocation.copy_on(stream)
        counters.add(uploads=1, bytes_to_device=self.nbytes)
        self._host[...] = arr

    def _check_twin(self, host):
        if not isinstance(host, np.ndarray) or host.dtype != self.dtype:
            raise TypeError(f"expected a numpy.ndarray of {self.dtype}")
        if host.shape != self.shape:
            raise ValueError(f"Shape mismatch: {host.shape} is not {self.shape}")

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __reduce__(self):
        return _unpickle, (self.get(),)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    # As with CuPy, NumPy's functions hand over to their namesakes.

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if ufunc.__name__ not in ALLOWED:
            raise not_allowed(f"cupy.{ufunc.__name__}")
        if ufunc.__name__ in _COMPARISONS.values():  # NumPy turns a scalar on the left into an array
            inputs = [x[()] if isinstance(x, np.ndarray) and x.ndim == 0 else x for x in inputs]
        return getattr(ALLOWED[ufunc.__name__], method)(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        if function.__name__ not in ALLOWED:
            raise not_allowed(f"cupy.{function.__name__}")
        if np.ndarray in types:
            return NotImplemented
        return ALLOWED[function.__name__](*args, **kwargs)

    # Views and copies

    @property
    def T(self):
        return self.transpose()

    def transpose(self, *axes):
        return self._view_or_copy(self._host.transpose(*axes))

    def reshape(self, *shape):
        return self._view_or_copy(self._host.reshape(*shape))

    def view(self, dtype=None):
        return self._view_or_copy(self._host.view(self.dtype if dtype is None else dtype))

    def astype(self, dtype, order="K", *, copy=True):
        if not copy and self.dtype == dtype and np.asarray(self._host, order=order) is self._host:
            return self
        counters.add(operations=1)
        return allocate(np.array(converted(on_device(self), np.dtype(dtype)), order=order))

    def copy(self, order="C"):
        counters.add(operations=1)
        return allocate(self._host.copy(order))  # the one way from device to device

    def flatten(self):
        return self.copy().ravel()

    def clip(self, min=None, max=None, out=None):
        return ALLOWED["clip"](self, min, max, out=out)

    def sort(self, axis=-1, kind=None):
        if not self.flags.c_contiguous:
            raise NotImplementedError("Sorting non-contiguous array is not supported.")
        self[...] = ALLOWED["sort"](self, axis, kind)

    def fill(self, value):
        self[...] = value

    # Indexing

    def __getitem__(self, key):
        key = host_index(key)
        if any(isinstance(part, np.ndarray) for part in key):
            counters.add(operations=1)
            return computed(np.array(on_device(self)[key]))
        # With an ellipsis, a single element is a view too.
        return self._over(self._host[key if ... in key else (*key, ...)], self._allocation)

    def __setitem__(self, key, value):
        host, key, value = on_device(self), host_index(key), operand(value)
        counters.add(operations=1)
        if isinstance(value, np.ndarray):
            value = converted(value, host.dtype)
            if key and all(isinstance(part, np.ndarray) and part.ndim and part.dtype != bool for part in key):
                # Which of two writes to one place wins is undefined: let it not be NumPy's choice.
                key = np.broadcast_arrays(*key)
                value = np.broadcast_to(value, key[0].shape + host.shape[len(key) :])[::-1]
                key = tuple(part[::-1] for part in key)
        host[key] = value


def _unpickle(host):
    return ALLOWED["asarray"](host)


_COMPARISONS = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_COMPARISONS |= {"eq": "equal", "ne": "not_equal"}
_UNARY = {"neg": "negative", "abs": "absolute", "invert": "invert"}
_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
_BINARY |= {"floordiv": "floor_divide", "mod": "remainder", "lshift": "left_shift", "rshift": "right_shift"}
_BINARY |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}

for _symbol, _name in (_COMPARISONS | _UNARY | _BINARY).items():
    setattr(ndarray, f"__{_symbol}__", lambda *operands, name=_name: ALLOWED[name](*operands))
for _symbol, _name in _BINARY.items():
    setattr(ndarray, f"__r{_symbol}__", lambda a, b, name=_name: ALLOWED[name](b, a))
    setattr(ndarray, f"__i{_symbol}__", lambda a, b, name=_name: ALLOWED[name](a, b, out=a))
