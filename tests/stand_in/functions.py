"""The allow-list of array functions. To extend it, read CuPy's source for the function and add a line."""

import inspect

import cupy
import numpy as np

from .array import ALLOWED, computed, flushed, ndarray, not_allowed, on_device, operand
from .ledger import counters
from .runtime import Allocation


def allow(names, arrays="a", *, operands="", lists="", options="", run=None, **how):
    """Offer each of `names` with CuPy's own signature, cut down to the parameters listed.

    arrays, operands, lists, options: the parameters that take a device array; a device array or a
        scalar; a sequence of device arrays; and a plain host value.
    run: does the work on NumPy arrays, if NumPy's namesake would differ from CuPy.
    waits: how often CuPy waits for the device inside it.
    view: whether the result may share the first argument's memory.
    flush: whether it computes with floats, rather than only moving them.
    scratch: the bytes of working space that it takes for its first argument, beside its result.
    """
    readers = {}
    for parameters, read in ((arrays, on_device), (operands, operand), (lists, _each), (options, _plain)):
        readers |= dict.fromkeys(parameters.split(), read)
    for name in names.split():
        ALLOWED[name] = _checked(name, readers, run or getattr(np, name), **how)


def _checked(name, readers, run, waits=0, view=False, flush=False, scratch=None):
    signature = inspect.signature(getattr(cupy, name))

    @np.errstate(all="ignore")
    def function(*args, **kwargs):
        call = signature.bind(*args, **kwargs)
        given = dict(call.arguments)
        for parameter, value in given.items():
            if parameter not in readers:
                raise not_allowed(f"cupy.{name}({parameter}=...)")
            if value is not None:
                value = readers[parameter](value)
                call.arguments[parameter] = flushed(value) if flush and parameter != "out" else value
        result = run(*call.args, **call.kwargs)
        if view:
            return next(iter(given.values()))._view_or_copy(result)
        counters.add(operations=1, waits=waits)
        _held = scratch and Allocation(scratch(call.args[0]))
        if given.get("out") is not None:
            return given["out"]
        if isinstance(result, tuple):
            return tuple(map(computed, result))
        return computed(flushed(result) if flush else result)

    function.__name__ = name
    return function


def _each(arrays):
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"expected a list or tuple of arrays, not {type(arrays).__name__}")
    return [on_device(array) for array in arrays]


def _plain(value):
    if isinstance(value, ndarray | np.ndarray):
        raise TypeError("expected a plain value, not an array")
    return value


def _always_stable(sort):
    def run(a, axis=-1, kind=None):
        if kind not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        if a.ndim == 1 and a.dtype.kind == "f" and (np.isnan(a) & np.signbit(a)).any():
            raise not_allowed("sorting a NaN whose sign bit is set, which CuPy's radix sort puts first,")
        return sort(a, axis, "stable")

    return run


def _sort_scratch(a):
    """A second buffer; to sort along an axis, Thrust pairs each element with a 64-bit key."""
    return a.nbytes + (16 * a.size if a.ndim > 1 else 0)


def _lexsort(keys):
    if keys.ndim != 2:
        raise not_allowed("cupy.lexsort of anything but one 2-D array")
    return np.lexsort(keys)


def _searchsorted(a, v, side="left"):
    # CuPy compares by C++'s rules, which round int64 to float32 and make -1 unsigned.
    if a.dtype.kind != v.dtype.kind and np.result_type(a, v) not in (a.dtype, v.dtype):
        raise not_allowed(f"cupy.searchsorted of {v.dtype} in {a.dtype}")
    return np.searchsorted(a, v, side)


def _bincount(x, weights=None, minlength=None):
    counts = np.bincount(x, weights, minlength or 0)
    return counts if x.size else counts.astype(np.intp)


def _repeat(a, repeats, axis=None):
    if isinstance(repeats, np.ndarray):
        raise ValueError("CuPy 14.0 takes no array as `repeats`")
    return np.repeat(a, repeats, axis)


def _where(condition, x=None, y=None):
    if x is None or y is None:
        raise not_allowed("cupy.where without both x and y")
    return np.where(condition, x, y)


allow("reshape", options="shape", view=True)
allow("ravel ascontiguousarray", options="dtype", view=True)
allow("squeeze expand_dims flip", options="axis", view=True)
allow("transpose swapaxes", options="axes axis1 axis2", view=True)
allow("broadcast_to", "array", options="shape", view=True)

allow("copy")
allow("concatenate stack", "", lists="tup", options="axis dtype")
allow("hstack vstack column_stack", "", lists="tup")
allow("tile", "A", options="reps")
allow("repeat", operands="repeats", options="axis", run=_repeat)
allow("take", "a out", operands="indices", options="axis")
allow("take_along_axis", "a indices", options="axis")
allow("where", "condition", operands="x y", run=_where)

allow("sum mean", options="axis dtype keepdims", flush=True)
allow("min max amin amax argmin argmax any all", options="axis keepdims", flush=True)
allow("nanmin nanmax", options="axis keepdims", waits=1, flush=True)
allow("count_nonzero", options="axis", flush=True)
allow("cumsum", "a out", options="axis dtype", flush=True)
allow("diff", operands="prepend append", options="n axis", flush=True)
allow("clip", "a out", operands="a_min a_max", flush=True)

allow("sort", options="axis kind", run=_always_stable(np.sort), scratch=_sort_scratch)
allow(
    "argsort",
    options="axis kind",
    run=_always_stable(np.argsort),
    scratch=lambda a: 2 * a.nbytes + 8 * a.size,
)
allow("lexsort", "keys", run=_lexsort)
allow("searchsorted", "a v", options="side", run=_searchsorted, flush=True)
allow("nonzero flatnonzero", waits=1, flush=True, scratch=lambda a: a.size)
allow("unique", "ar", options="return_index return_inverse return_counts", waits=1, flush=True)
allow("bincount", "x weights", options="minlength", run=_bincount, waits=2)
