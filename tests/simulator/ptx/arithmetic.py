"""C++ for the instructions that compute on registers."""

from .operands import Instruction, elements, width

DIRECTED_ROUNDING = "rz", "rm", "rp"
TO_WHOLE_NUMBER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
COMPARISONS = {
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    **{"lo": "<", "ls": "<=", "hi": ">", "hs": ">="},
}

# {0}, {1} and so on are the sources, and {f} is the suffix of C's float32 functions.
ON_FLOATS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "rcp": "1 / {0}",
    "fma": "__builtin_fma{f}({0}, {1}, {2})",
    "abs": "__builtin_fabs{f}({0})",
    "sqrt": "__builtin_sqrt{f}({0})",
    "min": "float_min({0}, {1})",
    "max": "float_max({0}, {1})",
    "copysign": "__builtin_copysign{f}({1}, {0})",
}
# {w} is the type's width.
ON_INTEGERS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "div": "{1} ? {0} / {1} : -1",
    "rem": "{1} ? {0} % {1} : -1",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "not.pred": "!{0}",
    "shl": "(u32){1} >= {w} ? 0 : (u64){0} << (u32){1}",
    "shr": "(u32){1} >= {w} ? ({0} < 0 ? -1 : 0) : {0} >> (u32){1}",
    "shf.l.wrap": "((u64){1} << 32 | {0}) << ({2} & 31) >> 32",
    "shf.r.wrap": "((u64){1} << 32 | {0}) >> ({2} & 31)",
    "shf.l.clamp": "((u64){1} << 32 | {0}) << ({2} > 32 ? 32 : {2}) >> 32",
    "shf.r.clamp": "((u64){1} << 32 | {0}) >> ({2} > 32 ? 32 : {2})",
    "prmt.b32": "permute_bytes({0}, {1}, {2})",
    "bfe.u32": "{0} >> (u8){1} & low_bits((u8){2})",
    "bfe.u64": "{0} >> (u8){1} & low_bits((u8){2})",
    "bfe.s32": "(s64)((u64){0} << (64 - (u8){1} - (u8){2})) >> (64 - (u8){2})",
    "bfe.s64": "(s64)((u64){0} << (64 - (u8){1} - (u8){2})) >> (64 - (u8){2})",
    "bfi": "({1} & ~(low_bits((u8){3}) << (u8){2})) | ({0} & low_bits((u8){3})) << (u8){2}",
    "popc": "__builtin_popcountl({0})",
    "clz": "{0} ? __builtin_clzl({0}) - (64 - {w}) : {w}",
    "bfind.u32": "{0} ? 63 - __builtin_clzl({0}) : -1",
    "bfind.u64": "{0} ? 63 - __builtin_clzl({0}) : -1",
}


def compute(op: Instruction) -> str:
    """An instruction from the two tables. The key with the most of its modifiers wins."""
    op.refuse("cc", "sat", "NaN", "relu", "f16", *DIRECTED_ROUNDING)
    if op.type[0] != "f" and op.name in ("mul", "mad"):
        return multiply_integers(op)
    table = ON_FLOATS if op.type[0] == "f" else ON_INTEGERS
    keys = (".".join([op.name, *op.modifiers[:n]]) for n in range(len(op.modifiers), -1, -1))
    template = next(table[key] for key in keys if key in table)
    sources = map(op.read, op.operands[1:])
    return op.result(template.format(*sources, w=width(op.type), f="f" if op.type == "f32" else ""))


def multiply_integers(op: Instruction) -> str:
    wide = "u64" if op.has("lo") else f"{op.type[0]}{2 * width(op.type)}"
    product = f"({wide}){op.source(1)} * ({wide}){op.source(2)}"
    if op.has("hi"):
        product = f"({product} >> {width(op.type)})"
    kind = wide if op.has("wide") else op.type
    return op.result(f"{product} + {op.source(3, kind)}" if op.name == "mad" else product, kind)


def move(op: Instruction) -> str:
    """A copy, which may also pack a vector into one register or unpack one."""
    targets, sources = map(elements, op.operands)
    step = width(op.type) // max(len(targets), len(sources))
    if len(targets) > 1:
        return "".join(
            op.write(part, f"{op.bits(1)} >> {i * step}", f"u{step}") for i, part in enumerate(targets)
        )
    if len(sources) > 1:
        return op.result(
            " | ".join(f"(u64){op.read(part, f'u{step}')} << {i * step}" for i, part in enumerate(sources))
        )
    return op.result(op.source(1))


def convert(op: Instruction) -> str:
    op.refuse("f16", "sat", *DIRECTED_ROUNDING)
    if op.modifiers == ["f32", "bf16"]:
        return op.result(f"(u32){op.source(1, 'u16')} << 16", "u32")
    target, source = op.types
    value = op.source(1, source)
    for modifier, function in TO_WHOLE_NUMBER.items():
        if op.has(modifier):
            value = f"__builtin_{function}({value})"
    if source[0] == "f" and target[0] != "f":
        lowest = -(2 ** (width(target) - 1)) if target[0] == "s" else 0
        highest = lowest + 2 ** width(target) - 1
        value = f"saturate<{target}>({value}, {lowest % 2**64}ul, {highest}ul)"
    return op.result(f"({target})({value})", target)


def compare(op: Instruction) -> str:
    """With a NaN, comparisons such as `ltu` are true and the others false."""
    op.refuse("and", "or", "xor")
    if "|" in op.operands[0]:
        raise NotImplementedError("a second result")
    test, a, b = op.modifiers[0], op.source(1), op.source(2)
    unordered = f"__builtin_isunordered({a}, {b})"
    if test in ("nan", "num"):
        return op.result(unordered if test == "nan" else f"!{unordered}", "pred")
    outcome = f"{a} {COMPARISONS[test[:2]]} {b}"
    if op.type[0] == "f":
        outcome = f"{unordered} | ({outcome})" if test.endswith("u") else f"!{unordered} & ({outcome})"
    return op.result(outcome, "pred")


def select(op: Instruction) -> str:
    return op.result(f"{op.bits(3)} ? {op.source(1)} : {op.source(2)}")
