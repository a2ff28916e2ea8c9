"""Binds the rules to Numba, and gives kernels three things that Numba lacks.

Kernels allocate nothing and run without reference counts, whose atomic updates would otherwise
cost more than scanning a small table.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import overload, register_jitable

from gpuami.devices.cpu import source_digest
from gpuami.rules import criteria, expectation, lanes, routing, walk

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS: Any = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
OUT_OF_LINE = {walk.learn_chance, expectation.tail_sums}
SORT_LANES = 32

intrinsic: Any = numba.extending.intrinsic  # its stubs count the typing context as an argument


def inline(function: F) -> F:
    """Makes a function callable from kernels, at no cost for the call."""
    return cast(F, register_jitable(forceinline=True, **OPTIONS)(function))


def routine(function: F) -> F:
    """Makes a function callable from kernels."""
    return cast(F, register_jitable(**OPTIONS)(function))


def kernel(function: F) -> F:
    """Compiles a function on its first call from Python, and keeps the code on disk."""
    function.__qualname__ += f"_{source_digest()}"
    try:
        return cast(F, numba.njit(nogil=True, cache=True, **OPTIONS)(function))
    except RuntimeError:  # no folder that Numba may write to
        return cast(F, numba.njit(nogil=True, **OPTIONS)(function))


def implement(function: Callable[..., Any]) -> Callable[[Any], Any]:
    """Registers what kernels run in place of `function`: a chooser, which is given the arguments' types."""
    options: Any = {"forceinline": True, **OPTIONS}
    return overload(function, jit_options=options, strict=False)


implement(lanes.where)(lambda *_: lanes.Scalar.where)
implement(lanes.any_lane)(lambda *_: lanes.Scalar.any_lane)
for module in criteria, expectation, routing, walk:
    for rule in vars(module).values():
        if isinstance(rule, FunctionType) and rule.__module__ == module.__name__:
            (routine if rule in OUT_OF_LINE else inline)(rule)


@intrinsic
def bare(_: Any, record: Any) -> Any:
    """A named tuple with each of its contiguous arrays as a pointer.

    A pointer takes one register and has no wrap-around of negative indices. Under
    NUMBA_BOUNDSCHECK=1 the arrays are left as they are, so that indices are checked.
    """

    def is_bared(field: Any) -> bool:
        return (
            isinstance(field, types.Array) and field.layout == "C" and not vars(numba.config)["BOUNDSCHECK"]
        )

    fields = [types.CPointer(field.dtype) if is_bared(field) else field for field in record]
    result = types.BaseTuple.from_types(fields, record.instance_class)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [
            context.make_array(field)(context, builder, value).data if is_bared(field) else value
            for field, value in zip(record, cgutils.unpack_tuple(builder, arguments[0]), strict=True)
        ]
        return context.make_tuple(builder, result, values)

    return result(record), generate


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    start = context.make_array(kind)(context, builder, array).data if isinstance(kind, types.Array) else array
    return builder.gep(start, [index])


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts loading an element's cache line. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        byte, word = cgutils.voidptr_t, ir.IntType(32)
        hint = builder.module.declare_intrinsic(
            "llvm.prefetch", [byte], ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        )
        line = builder.bitcast(address(context, builder, array, *arguments), byte)
        builder.call(hint, [line, word(0), word(3), word(1)])

    return types.void(array, types.int64), generate


@intrinsic
def order_lanes(_: Any, keys: Any, lower: Any, upper: Any) -> Any:
    """Of the `SORT_LANES` int32 from each of two positions, puts each pair's lesser at the first."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.IntType(32), SORT_LANES).as_pointer()
        places = [
            builder.bitcast(address(context, builder, keys, arguments[0], at), vector) for at in arguments[1:]
        ]
        a, b = (builder.load(place, align=4) for place in places)
        in_order = builder.icmp_signed("<", a, b)
        builder.store(builder.select(in_order, a, b), places[0], align=4)
        builder.store(builder.select(in_order, b, a), places[1], align=4)

    return types.void(keys, types.int64, types.int64), generate
