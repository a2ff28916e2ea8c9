"""Handing many arrays to a routine as one pointer.

Numba passes a named tuple field by field, and an array as seven words. For a routine that runs for
a few dozen nanoseconds, that would cost more than its work.
"""

import zlib
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import models, register_model

from gpuami.devices.cpu.jit.intrinsics import bare_type, bare_value, intrinsic


class Reference(types.Type):
    """A pointer to a named tuple that never changes, and whose arrays are `bare`."""

    def __init__(self, record: Any) -> None:
        self.record = record
        self.fields = {
            name: Reference(kind) if isinstance(kind, types.BaseNamedTuple) else bare_type(kind)
            for name, kind in zip(record.fields, record, strict=True)
        }
        super().__init__(f"Reference({record})")

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        """The same in every process, since kernels that were compiled apart are linked together."""
        return self.record.instance_class.__name__, (zlib.crc32(self.name.encode()),)


def layout(manager: Any, kind: Reference) -> Any:
    """Nested named tuples lie inside their owner."""
    return ir.LiteralStructType(
        [
            layout(manager, field) if isinstance(field, Reference) else manager.lookup(field).get_value_type()
            for field in kind.fields.values()
        ]
    )


@register_model(Reference)
class ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Reference) -> None:
        super().__init__(manager, kind, cgutils.voidptr_t)


@infer_getattr
class ReferenceFields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> Any:  # type: ignore[override]
        return kind.fields.get(name)


def field_at(context: Any, builder: Any, kind: Reference, pointer: Any, name: str) -> Any:
    whole = builder.bitcast(pointer, layout(context.data_model_manager, kind).as_pointer())
    return cgutils.gep_inbounds(builder, whole, 0, list(kind.fields).index(name))


@lower_getattr_generic(Reference)
def read_field(context: Any, builder: Any, kind: Reference, pointer: Any, name: str) -> Any:
    at = field_at(context, builder, kind, pointer, name)
    if isinstance(kind.fields[name], Reference):
        return builder.bitcast(at, cgutils.voidptr_t)
    value = builder.load(at)
    value.set_metadata(
        "invariant.load", builder.module.add_metadata([])
    )  # no write to an array can change it
    return value


def write_fields(context: Any, builder: Any, kind: Reference, pointer: Any, record: Any) -> None:
    for name, given, value in zip(
        kind.fields, kind.record, cgutils.unpack_tuple(builder, record), strict=True
    ):
        at = field_at(context, builder, kind, pointer, name)
        if isinstance(kind.fields[name], Reference):
            write_fields(context, builder, kind.fields[name], at, value)
        else:
            builder.store(bare_value(context, builder, given, value), at)


@intrinsic
def by_reference(_: Any, record: Any) -> Any:
    """A named tuple as a `Reference` into the caller's frame. Call it outside any loop."""
    kind = Reference(record)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        space = cgutils.alloca_once(builder, layout(context.data_model_manager, kind))
        write_fields(context, builder, kind, space, arguments[0])
        # The pointer is hidden from LLVM, which could otherwise move the reads above these writes.
        pointer = builder.bitcast(space, cgutils.voidptr_t)
        return builder.asm(
            ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0,~{memory}", [pointer], True
        )

    return kind(record), generate
