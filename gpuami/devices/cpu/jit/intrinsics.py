"""A few machine operations that Numba has no words for. LLVM lowers them for any processor."""

from collections.abc import Callable
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target

NUMBER_TYPES = [np.dtype(code) for code in ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")]
SEARCH_LANES = 16

intrinsic: Any = numba.extending.intrinsic  # its stubs count the typing context as an argument


def checks_indices() -> bool:
    return bool(vars(numba.config)["BOUNDSCHECK"])


def target() -> tuple[Any, ...]:
    """What machine code depends on, beside our source and Python's version."""
    processor, level = cpu_target.target_context.codegen().magic_tuple(), int(vars(numba.config)["OPT"])
    return numba.__version__, llvmlite.__version__, *processor, checks_indices(), level


def bare_type(kind: Any) -> Any:
    is_bared = isinstance(kind, types.Array) and kind.layout == "C" and not checks_indices()
    return types.CPointer(types.uint8 if kind.dtype == types.boolean else kind.dtype) if is_bared else kind


def bare_value(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    return value if bare_type(kind) is kind else context.make_array(kind)(context, builder, value).data


@intrinsic
def bare(_: Any, record: Any) -> Any:
    """A tuple with each of its contiguous arrays as a pointer.

    A pointer takes one register and has no wrap-around of negative indices. Under
    NUMBA_BOUNDSCHECK=1 the arrays are left as they are, so that indices are checked.
    """
    result = types.BaseTuple.from_types(list(map(bare_type, record)), getattr(record, "instance_class", None))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        fields = zip(record, cgutils.unpack_tuple(builder, arguments[0]), strict=True)
        return context.make_tuple(builder, result, [bare_value(context, builder, *field) for field in fields])

    return result(record), generate


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any, length: Any = None) -> Any:
    """Of an element. If indices are checked, so are those of a stretch of `length` elements from there."""
    if not isinstance(kind, types.Array):
        return builder.gep(array, [index])
    whole = context.make_array(kind)(context, builder, array)
    if length is not None and checks_indices():
        length = index.type(length) if isinstance(length, int) else length
        for bound in index, builder.add(index, length):
            with cgutils.if_unlikely(builder, builder.icmp_unsigned(">", bound, whole.nitems)):
                context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    return builder.gep(whole.data, [index])


@intrinsic
def copy(_: Any, target: Any, at: Any, source: Any, start: Any, length: Any) -> Any:
    """`target[at:][:length] = source[start:][:length]`, for stretches of one type that do not overlap."""
    assert target.dtype == source.dtype

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into = address(context, builder, target, arguments[0], arguments[1], arguments[4])
        origin = address(context, builder, source, *arguments[2:])
        cgutils.raw_memcpy(builder, into, origin, arguments[4], target.dtype.bitwidth // 8)

    return types.void(target, types.int64, source, types.int64, types.int64), generate


@intrinsic
def pointer_to(_: Any, at: Any, example: Any) -> Any:
    """An address, as a pointer to numbers of the example's type."""
    result = types.CPointer(example)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, example), generate


@intrinsic
def number_at(_: Any, at: Any, number_type: Any) -> Any:
    """The number at an address, as a double. `number_type` is a position in `NUMBER_TYPES`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result, end = cgutils.alloca_once(builder, ir.DoubleType()), builder.append_basic_block()
        switch = builder.switch(arguments[1], end)
        for position, kind in enumerate(map(numba.from_dtype, NUMBER_TYPES)):
            switch.add_case(position, case := builder.append_basic_block())
            builder.position_at_end(case)
            value = builder.load(
                builder.inttoptr(arguments[0], context.get_value_type(kind).as_pointer()), align=1
            )
            builder.store(context.cast(builder, value, kind, types.float64), result)
            builder.branch(end)
        builder.position_at_end(end)
        return builder.load(result)

    return types.float64(types.int64, types.int64), generate


def instruction(result: Any, argument: Any, build: Callable[[Any, Any], Any]) -> Any:
    """An intrinsic of one argument."""
    return intrinsic(
        lambda _, value: (result(argument), lambda _, builder, __, values: build(builder, values[0]))
    )


count_bits = instruction(types.int64, types.int64, lambda builder, word: builder.ctpop(word))
# These two are for words that are not 0.
lowest_bit = instruction(types.int64, types.int64, lambda builder, word: builder.cttz(word, cgutils.true_bit))
highest_bit = instruction(
    types.int64,
    types.int64,
    lambda builder, word: builder.sub(word.type(63), builder.ctlz(word, cgutils.true_bit)),
)
float_as_bits = instruction(types.int64, types.float64, lambda builder, x: builder.bitcast(x, ir.IntType(64)))
bits_as_float = instruction(
    types.float64, types.int64, lambda builder, x: builder.bitcast(x, ir.DoubleType())
)


def everywhere(builder: Any, vector: Any, value: Any) -> Any:
    """A vector with the value in every lane."""
    one = builder.insert_element(vector(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), vector.count)(None))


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
def count_below(_: Any, edges: Any, index: Any, value: Any) -> Any:
    """How many of the `SEARCH_LANES` doubles from a position are less than a value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), SEARCH_LANES)
        place = builder.bitcast(address(context, builder, edges, *arguments[:2]), vector.as_pointer())
        below = builder.fcmp_ordered(
            "<", builder.load(place, align=8), everywhere(builder, vector, arguments[2])
        )
        return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(SEARCH_LANES)), ir.IntType(64)))

    return types.int64(edges, types.int64, types.float64), generate
