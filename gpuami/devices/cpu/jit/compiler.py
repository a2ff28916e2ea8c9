"""Binds the rules to Numba.

Kernels allocate nothing and run without reference counts, whose atomic updates would otherwise
cost more than scanning a small table.
"""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult, Flags, compile_extra
from numba.core.registry import cpu_target
from numba.core.serialize import dumps
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, overload

from gpuami import rules
from gpuami.devices.auto import KernelError
from gpuami.devices.cpu import store
from gpuami.devices.cpu.jit.intrinsics import float_as_bits
from gpuami.rules import expectation, lanes, refining, splitting
from gpuami.rules.expectation import SUMMED_ROWS, x_log_x

F = TypeVar("F", bound=Callable[..., Any])

ROOT_2 = 2**0.5
NARROW = types.int8, types.int16, types.int32, types.uint8, types.uint16
OPTIONS: Any = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "forceinline": False}
INLINED: Any = OPTIONS | {"forceinline": True}
KERNELS: list[Any] = []


class Unoptimised(JITCodeLibrary):
    """A function's code, kept only to be linked into kernels.

    Numba would optimise it and generate machine code, and do so again in each caller, up to the kernel.
    That takes several times as long as doing it once.
    """

    def __init__(self, name: str, attributes: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.attributes = attributes

    def add_ir_module(self, module: Any) -> None:
        own = next(function for function in module.functions if not function.is_declaration)
        for attribute in self.attributes.split():
            own.attributes.add(attribute)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def call_pure(context: Any, builder: Any, compiled: Any, arguments: Any) -> Any:
    """Calls a function through one that is marked as touching no memory, so LLVM drops repeated calls."""
    signature = compiled.signature
    kind = ir.FunctionType(context.get_value_type(signature.return_type), [value.type for value in arguments])
    wrapper = cgutils.get_or_insert_function(builder.module, kind, f"{compiled.fndesc.mangled_name}.pure")
    if wrapper.is_declaration:
        wrapper.linkage, inside = "linkonce_odr", ir.IRBuilder(wrapper.append_basic_block())
        for attribute in "noinline", "nounwind", "readnone":
            wrapper.attributes.add(attribute)
        inside.ret(context.call_internal_no_propagate(inside, compiled.fndesc, signature, wrapper.args)[1])
    return builder.call(wrapper, arguments)


def bind(function: F, attributes: str, body: Callable[..., Any] | None = None, is_pure: bool = False) -> F:
    """Makes a function callable from kernels, which run `body` in its place if one is given."""

    @cache
    def compiled(arguments: tuple[Any, ...]) -> Any:
        flags: Any = Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
        flags.nrt, flags.error_model = False, "numpy"
        contexts = (cpu_target.typing_context, cpu_target.target_context)
        library = Unoptimised(function.__name__, attributes)
        return compile_extra(*contexts, body or function, arguments, None, flags, {}, library)

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            # Narrow whole numbers are widened, so that a function is not compiled for each kind.
            plain = map(types.unliteral, arguments)
            return compiled(tuple(types.int64 if kind in NARROW else kind for kind in plain)).signature

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compiled(signature.args)
        context.add_linking_libs([result.library])
        if is_pure:
            return call_pure(context, builder, result, arguments)
        return context.call_internal(builder, result.fndesc, signature, arguments)

    infer_global(function, types.Function(Template))
    return function


def inline(function: F) -> F:
    """Makes a function callable from kernels, at no cost for the call."""
    return bind(function, "alwaysinline")


def routine(function: F) -> F:
    """Makes a function callable from kernels, and keeps it out of its callers' loops and registers."""
    return bind(function, "noinline")


def compact(function: F) -> F:
    """A `routine` whose loops are not unrolled. Loops that are mostly short run and compile faster so."""
    return bind(function, "noinline optsize")


def inlined_copy(function: Any) -> Any:
    return inline(FunctionType(function.__code__, function.__globals__))


class StoredKernel(NullCache):
    """Keeps a kernel in our `store`.

    Numba's own cache goes by the source file's time and path, so it cannot be shipped. It also sets the
    whole compiler up before it loads anything, which takes as long as importing Numba.
    """

    def __init__(self, function: Any) -> None:
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def file_name(self, signature: Any) -> str:
        return f"{self.name}-{store.digest(str(signature))}.nbc"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        for path in store.copies(self.file_name(sig)):
            with suppress(OSError, zlib.error):  # a damaged file fails its checksum
                return CompileResult._rebuild(
                    target_context, *pickle.loads(zlib.decompress(path.read_bytes()))
                )
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        store.save(self.file_name(sig), zlib.compress(dumps(data._reduce())))


def kernel(function: F) -> F:
    """Compiles a function on its first call from Python, unless it is stored already."""
    dispatcher: Any = numba.njit(nogil=True, **OPTIONS)(function)
    dispatcher._cache, compile_for = StoredKernel(function), dispatcher.compile

    def compile(signature: Any) -> Any:
        try:
            return compile_for(signature)
        except Exception as error:
            raise KernelError(
                f"Numba {numba.__version__} cannot build {function.__name__}: {error}"
            ) from error

    dispatcher.compile = compile
    KERNELS.append(dispatcher)
    return cast(F, dispatcher)


def implement(function: Callable[..., Any]) -> Callable[[Any], Any]:
    """Registers what kernels run in place of `function`: a chooser, which is given the arguments' types."""
    return overload(function, jit_options=INLINED, strict=False)


bind(lanes.where, "alwaysinline", lanes.Scalar.where)
bind(lanes.any_lane, "alwaysinline", lanes.Scalar.any_lane)
bind(lanes.to_unsigned, "alwaysinline", lanes.Scalar.to_unsigned)
inline(lanes.to_float)

# Weights are too large for a table of x ln x, so a weighted fit computes it some twenty times a node.
computed_x_log_x = inlined_copy(expectation.x_log_x)
bind(expectation.x_log_x, "alwaysinline", lambda x, unit: computed_x_log_x(x, unit) if x > 1 else 0, True)
bind(expectation.nearest_exponent, "alwaysinline", lambda x: float((float_as_bits(x * ROOT_2) >> 52) - 1023))


def log_term(objective: Any, x: int) -> int:
    """The table has every x up to `SUMMED_ROWS`, even under weights."""
    if objective.is_weighted and x > SUMMED_ROWS:
        return x_log_x(x, objective.unit)
    return objective.x_log_x[x]


bind(expectation.log_term, "alwaysinline", log_term)
BOUND = expectation.x_log_x, expectation.nearest_exponent, expectation.log_term

# Rules are inlined, but for those that are long or that a scan seldom reaches.
APART = (
    expectation.cached_expected_mi,
    splitting.consider,
    splitting.scan_multiway,
    refining.subset_penalty,
    refining.place_values,
)
for found in iter_modules(rules.__path__, f"{rules.__name__}."):
    module = import_module(found.name)
    for rule in vars(module).values():
        if (
            isinstance(rule, FunctionType)
            and rule.__module__ == module.__name__
            and rule not in BOUND
            and module is not lanes
        ):
            (compact if rule in APART else inline)(rule)
