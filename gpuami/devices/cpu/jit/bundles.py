"""Lets a kernel run a rule on a whole bundle's lanes at once, as vectors.

A rule's loops over a table's cells are too short to vectorise, and their lengths are not known until it
runs. Given `across(array)` in place of an array, the same rule reads a vector where it read a number.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import models, register_model

from gpuami.devices.cpu.jit.compiler import implement
from gpuami.devices.cpu.jit.intrinsics import address, intrinsic
from gpuami.devices.cpu.jit.simd import Vector, as_vector, blend, conversion, to_floats
from gpuami.rules import lanes
from gpuami.rules.pairs import BUNDLE


class Across(types.Type):
    """An array whose element i is the vector that begins there."""

    def __init__(self, array: Any) -> None:
        self.array, self.vector = array, Vector(array.dtype, BUNDLE)
        super().__init__(f"Across({array})")


@register_model(Across)
class AcrossModel(models.StructModel):
    def __init__(self, manager: Any, kind: Across) -> None:
        super().__init__(manager, kind, [("array", kind.array)])


@intrinsic
def across(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.insert_value(context.get_constant_undef(Across(array)), arguments[0], 0)

    return Across(array)(array), generate


def vector_at(context: Any, builder: Any, kind: Across, wrapped: Any, index: Any) -> Any:
    start = address(context, builder, kind.array, builder.extract_value(wrapped, 0), index, BUNDLE)
    return builder.bitcast(start, context.get_value_type(kind.vector).as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(vector_at(context, builder, array, *arguments), align=4)

    return array.vector(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = as_vector(context, builder, arguments[2], value, array.vector)
        builder.store(vector, vector_at(context, builder, array, *arguments[:2]), align=4)

    return types.void(array, types.int64, value), generate


def lane_by_lane(name: str, lane_type: str) -> Any:
    """LLVM's function of that name, for a vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(arguments[0].type, [arguments[0].type])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{BUNDLE}{lane_type}")
        return builder.call(function, arguments)

    return intrinsic(lambda _, vector: (vector(vector), generate))


def for_vectors(function: Any) -> Any:
    return lambda value: (lambda value: function(value)) if isinstance(value, Vector) else None


population, to_int32 = lane_by_lane("ctpop", "i64"), conversion("trunc", types.int32)
implement(np.absolute)(for_vectors(lane_by_lane("fabs", "f32")))
implement(np.sqrt)(for_vectors(lane_by_lane("sqrt", "f32")))


@implement(lanes.where)
def choose_where(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(condition, Vector):
        return lambda condition, if_true, if_false: blend(condition, if_true, if_false)
    return None


@implement(operator.getitem)
def choose_getitem(array: Any, index: Any) -> Any:
    return (lambda array, index: load(array, index)) if isinstance(array, Across) else None


@implement(operator.setitem)
def choose_setitem(array: Any, index: Any, value: Any) -> Any:
    if not isinstance(array, Across):
        return None
    if isinstance(value, Vector) and value != array.vector:
        return lambda array, index, value: store(array, index, to_floats(value))
    return lambda array, index, value: store(array, index, value)
