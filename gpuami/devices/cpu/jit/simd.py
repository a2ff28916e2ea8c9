"""Vectors of numbers for kernels, 16 unless said otherwise. LLVM lowers them to what the processor has.

The usual operators work lane by lane, and a scalar stands for itself in every lane. Products may be
fused into sums, so floats here are for bounds only, never for scores.
"""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from gpuami.devices.cpu.jit.intrinsics import address, everywhere, intrinsic

LANES = 16
WORD = ir.IntType(32)
Lanes = Any  # a vector, in annotations


class Vector(types.Type):
    def __init__(self, dtype: Any, length: int = LANES) -> None:
        self.dtype, self.length = dtype, length
        super().__init__(f"Vector({dtype}, {length})")

    def of(self, dtype: Any) -> "Vector":
        return Vector(dtype, self.length)

    def unify(self, typing: Any, other: Any) -> "Vector | None":
        """So that a sum may start from 0."""
        return self if isinstance(other, types.Number | types.Boolean) else None


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(
            manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.length)
        )


def as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    return everywhere(
        builder, context.get_value_type(wanted), context.cast(builder, value, given, wanted.dtype)
    )


@lower_cast(types.Number, Vector)
@lower_cast(types.IntegerLiteral, Vector)
def spread(context: Any, builder: Any, given: Any, wanted: Vector, value: Any) -> Any:
    return as_vector(context, builder, value, given, wanted)


def define_operator(function: Any, instruction: str, compares: bool = False) -> None:
    def type_of(a: Any, b: Any) -> Vector | None:
        vectors = {kind for kind in (a, b) if isinstance(kind, Vector)}
        if len(vectors) != 1:
            return None
        return vectors.pop().of(types.boolean) if compares else vectors.pop()

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = next(kind for kind in signature.args if isinstance(kind, Vector))
        a, b = (
            as_vector(context, builder, *pair, kind) for pair in zip(arguments, signature.args, strict=True)
        )
        if isinstance(kind.dtype, types.Float):
            if compares:
                return builder.fcmp_ordered(instruction, a, b)
            return getattr(builder, f"f{instruction}")(a, b, flags=["contract"])
        return builder.icmp_signed(instruction, a, b) if compares else getattr(builder, instruction)(a, b)

    type_callable(function)(lambda _: type_of)
    for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector), (Vector, types.Boolean):
        lower_builtin(function, *kinds)(generate)


INSTRUCTIONS = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "and": "and_",
    "or": "or_",
    "rshift": "ashr",
}
for name, instruction in INSTRUCTIONS.items():
    define_operator(getattr(operator, f"__{name}__"), instruction)
    define_operator(getattr(operator, f"__i{name}__"), instruction)
for name, instruction in {"eq": "==", "lt": "<", "gt": ">", "ge": ">="}.items():
    define_operator(getattr(operator, name), instruction, compares=True)


def indices(numbers: Any) -> Any:
    return ir.VectorType(WORD, LANES)([WORD(number) for number in numbers])


def place(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    vector = context.get_value_type(Vector(kind.dtype))
    return builder.bitcast(address(context, builder, kind, array, index, LANES), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(place(context, builder, array, *arguments), align=4)

    return Vector(array.dtype)(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = as_vector(context, builder, arguments[2], value, Vector(array.dtype))
        builder.store(vector, place(context, builder, array, *arguments[:2]), align=4)

    return types.void(array, types.int64, value), generate


@intrinsic
def store_chosen(_: Any, array: Any, index: Any, vector: Any, chosen: Any) -> Any:
    """Stores side by side the int32 lanes that have a bit in `chosen`. The rest of the 16 places is spoilt.

    LLVM's own word for this takes a branch for each lane without AVX-512, and is slow on Zen 4 with it.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, (values, word) = place(context, builder, array, *arguments[:2]), arguments[2:]
        if "+avx512f" in context.codegen().magic_tuple()[2]:
            mask = builder.bitcast(
                builder.trunc(word, ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES)
            )
            kind = ir.FunctionType(values.type, [values.type, values.type, mask.type])
            compress = cgutils.get_or_insert_function(
                builder.module, kind, "llvm.x86.avx512.mask.compress.v16i32"
            )
            builder.store(builder.call(compress, [values, values, mask]), target, align=4)
            return
        at = builder.bitcast(target, WORD.as_pointer())
        for lane in range(LANES):
            builder.store(builder.extract_element(values, WORD(lane)), at)
            at = builder.gep(at, [builder.and_(builder.lshr(word, word.type(lane)), word.type(1))])

    return types.void(array, types.int64, vector, types.int64), generate


@intrinsic
def lane_numbers(_: Any) -> Any:
    return Vector(types.int32)(), lambda *_: indices(range(LANES))


@intrinsic
def fill(_: Any, value: Any) -> Any:
    """An int32 or a float32 in every lane."""
    result = Vector(types.float32 if isinstance(value, types.Float) else types.int32)
    return result(value), lambda context, builder, _, arguments: as_vector(
        context, builder, arguments[0], value, result
    )


@intrinsic
def blend(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """`where`. At least one of the choices must be a vector."""
    result = if_true if isinstance(if_true, Vector) else if_false

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choices = zip(arguments[1:], (if_true, if_false), strict=True)
        return builder.select(arguments[0], *(as_vector(context, builder, *pair, result) for pair in choices))

    return result(mask, if_true, if_false), generate


def conversion(instruction: str, dtype: Any) -> Any:
    def define(_: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(arguments[0], context.get_value_type(vector.of(dtype)))

        return vector.of(dtype)(vector), generate

    return intrinsic(define)


to_floats, truncate = conversion("sitofp", types.float32), conversion("fptosi", types.int32)
view_as_floats, view_as_ints = conversion("bitcast", types.float32), conversion("bitcast", types.int32)


@intrinsic
def lane_bits(_: Any, mask: Any) -> Any:
    """A bit for each lane that is true."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.length)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def running_sum(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for shift in 1, 2, 4, 8:
            earlier = indices(range(LANES - shift, 2 * LANES - shift))
            sums = builder.add(sums, builder.shuffle_vector(sums.type(None), sums, earlier))
        return sums

    return vector(vector), generate


@intrinsic
def highest(_: Any, vector: Any) -> Any:
    """Of floats, none of which may be NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        own = arguments[0]
        for distance in 8, 4, 2, 1:
            other = builder.shuffle_vector(own, own, indices(lane ^ distance for lane in range(LANES)))
            own = builder.select(builder.fcmp_ordered(">", own, other), own, other)
        return builder.extract_element(own, WORD(0))

    return vector.dtype(vector), generate


@intrinsic
def permute(_: Any, table: Any, index: Any) -> Any:
    """In each lane, the lane of `table` that the index's low four bits name. LLVM sees a permutation here."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result, chosen = arguments[0], builder.and_(arguments[1], indices([LANES - 1] * LANES))
        for lane in map(WORD, range(LANES)):
            element = builder.extract_element(arguments[0], builder.extract_element(chosen, lane))
            result = builder.insert_element(result, element, lane)
        return result

    return table(table, index), generate
