"""Binds the rules to `cupyx.jit`.

A kernel is a plain function, and so is all that it calls. On its first launch their source is
rewritten into what `cupyx.jit` takes:

- A named tuple becomes a plain tuple, and its attributes indices. Annotations tell which values are
  named tuples. A kernel cannot be given a tuple, so it takes the fields one by one and packs them again.
- The lane vocabulary becomes the scalar one, and NumPy's ufuncs CuPy's.
- Loops are not unrolled, which would cost registers and compiling time. `jit.range` can still ask for it.
- `Objective.is_weighted` is a constant, so that plain counts need no registers for weights.

Literals are int64 and float64, a variable keeps its first type, and no index is checked.
"""

import ast
import inspect
import linecache
import textwrap
import warnings
from collections.abc import Callable
from functools import cache
from itertools import compress, count, starmap
from operator import attrgetter
from pathlib import Path
from types import FunctionType, GenericAlias
from typing import Any, get_args

import cupy
import numpy as np
from cupyx import jit

from gpuami.rules import lanes
from gpuami.rules.common import Objective

Function = Callable[..., Any]

SCALAR_WORDS: dict[Function, Function] = {
    lanes.where: lanes.Scalar.where,
    lanes.to_unsigned: lanes.Scalar.to_unsigned,
    lanes.any_lane: lanes.Scalar.any_lane,
}
UNWEIGHTED = {"objective__is_weighted": False, "objective__weight_shift": 0}
ARRAY_TYPE = attrgetter("dtype", "ndim", "_c_contiguous", "_index_32_bits")  # as `cupyx.jit` tells them apart
SERIAL_NUMBERS = count()
INCLUDE = Path(__file__).with_name("include")
# Our headers, ahead of CuPy's, build ten times as quickly. As on the host, no product is fused into a sum.
OPTIONS = f"-I{INCLUDE}", "--fmad=false", "-DNDEBUG"

# CuPy 14 keys device functions by their arguments' types, but gives the tuple type no hash.
jit._cuda_types.Tuple.__hash__ = lambda self: hash(str(self))
jit._n_functions_upperlimit = max(jit._n_functions_upperlimit, 400)  # in one kernel


class BuildOptions(jit._internal_types.BuiltinFunc):
    """A kernel that calls this is built with these options for NVRTC."""

    def call_const(self, env: Any, *options: str) -> Any:
        env.generated.options += options
        return jit._internal_types.Constant(None)


class Rolled(jit._builtin_funcs.RangeFunc):
    """`range`, in a loop that the compiler may not unroll unless its bounds are constants."""

    def call(self, env: Any, *bounds: Any) -> Any:
        loop = super().call(env, *bounds)
        loop.unroll = None if jit._compile.is_constants(*bounds) else 1
        return loop


def variable(value: Any) -> Any:
    """Its argument. `cupyx.jit` takes a name that is given a tuple of constants for a constant."""
    return value


def fields_of(kind: Any) -> tuple[str, ...]:
    """A named tuple's fields, or none for anything else."""
    return getattr(kind, "_fields", ())


class Rewriter(ast.NodeTransformer):
    """Rewrites one function's body, and collects in `names` what the result refers to."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.scope = vars(inspect.getmodule(function))
        self.kinds = dict(function.__annotations__)  # of parameters, and of variables so far
        self.names: dict[str, Any] = {
            "__name__": function.__module__,
            "build_options": BuildOptions(),
            "_rolled": Rolled(),
        }

    def kind_of(self, node: ast.expr) -> Any:
        """The annotated type of a variable, of a named tuple's field or of a call's result, if it has one."""
        if isinstance(node, ast.Name):
            return self.kinds.get(node.id)
        if isinstance(node, ast.Attribute) and fields_of(owner := self.kind_of(node.value)):
            return owner.__annotations__[node.attr]
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            called = self.scope.get(node.func.id)
            return called if fields_of(called) else getattr(called, "__annotations__", {}).get("return")
        if isinstance(node, ast.Tuple):
            return GenericAlias(tuple, tuple(map(self.kind_of, node.elts)))
        return None

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == "range":
            return ast.Name("_rolled", node.ctx)
        if node.id in self.scope and node.id not in self.function.__code__.co_varnames:
            self.names[node.id] = on_device(self.scope[node.id])
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if fields := fields_of(self.kind_of(node.value)):
            return ast.Subscript(self.visit(node.value), ast.Constant(fields.index(node.attr)), node.ctx)
        if isinstance(node.value, ast.Name) and self.scope.get(node.value.id) is np:
            self.names[f"np_{node.attr}"] = on_device(getattr(np, node.attr))
            return ast.Name(f"np_{node.attr}", node.ctx)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and fields_of(self.scope.get(node.func.id)):
            return ast.Tuple([self.visit(field) for field in node.args], ast.Load())
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if isinstance(node.targets[0], ast.Name):
            self.kinds.setdefault(node.targets[0].id, self.kind_of(node.value))
        elif isinstance(node.targets[0], ast.Tuple):
            whole = self.kind_of(node.value)
            parts = whole.__annotations__.values() if fields_of(whole) else get_args(whole)
            for target, kind in zip(node.targets[0].elts, parts, strict=False):
                self.kinds.setdefault(ast.unparse(target), kind)
        self.generic_visit(node)
        if isinstance(node.targets[0], ast.Name) and isinstance(node.value, ast.Tuple):
            node.value = self.through(variable, node.value)
        return node

    def through(self, function: Function, value: ast.expr) -> ast.expr:
        self.names[function.__name__] = on_device(function)
        return ast.Call(ast.Name(function.__name__, ast.Load()), [value], [])


def translate(function: Function, parameters: list[str], prologue: list[str], device: bool) -> Any:
    """The function as a `jit.rawkernel`, with these parameters and these lines before its body."""
    rewriter = Rewriter(function)
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    body = "\n".join([*prologue, *(ast.unparse(rewriter.visit(line)) for line in definition.body)])
    source = f"def {function.__name__}({', '.join(parameters)}):\n{textwrap.indent(body, '    ')}\n"
    # `cupyx.jit` asks `inspect` for the source, which looks here.
    filename = f"<{function.__module__}.{function.__name__} {next(SERIAL_NUMBERS)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), rewriter.names)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # "experimental"
        return jit.rawkernel(mode="numpy", device=device)(rewriter.names[function.__name__])


@cache
def device_function(function: Function) -> Any:
    return translate(function, list(inspect.signature(function).parameters), [], device=True)


def on_device(value: Any) -> Any:
    """What a global stands for inside a kernel."""
    if isinstance(value, np.ufunc):
        return getattr(cupy, value.__name__)
    if isinstance(value, FunctionType):
        return device_function(SCALAR_WORDS.get(value, value))
    return value


def unpacked(name: str, kind: Any, constants: dict[str, Any]) -> tuple[list[str], str]:
    """The parameters that stand for one of this type, and the expression that packs them again."""
    if not fields_of(kind):
        return [name], str(constants.get(name, name))
    parts = [unpacked(f"{name}__{field}", kind.__annotations__[field], constants) for field in kind._fields]
    return [one for names, _ in parts for one in names], f"({', '.join(packed for _, packed in parts)},)"


def flattening(name: str, kind: Any) -> str:
    """The expression that gives the values of those parameters."""
    if not fields_of(kind):
        return f"{name},"
    if not any(map(fields_of, kind.__annotations__.values())):
        return f"*{name},"
    return "".join(flattening(f"{name}.{field}", kind.__annotations__[field]) for field in kind._fields)


@cache
def array_mask(types: tuple[type, ...]) -> list[bool]:
    return [issubclass(kind, cupy.ndarray) for kind in types]


class Kernel:
    """Makes a function a kernel. It is compiled when it first meets each set of argument types.

    A kernel that reads an `Objective` takes it first, as `objective`.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.kinds = {name: function.__annotations__[name] for name in inspect.signature(function).parameters}
        self.flatten = eval(
            f"lambda {', '.join(self.kinds)}: ({''.join(starmap(flattening, self.kinds.items()))})"
        )
        self.compiled: dict[tuple[Any, ...], Any] = {}
        self.unweighted_options: tuple[str, ...] = OPTIONS

    def bind(self, is_weighted: bool) -> Any:
        parameters, prologue = [], [f"build_options{OPTIONS if is_weighted else self.unweighted_options}"]
        for name, kind in self.kinds.items():
            parts, packed = unpacked(
                name, kind, {"objective__is_weighted": True} if is_weighted else UNWEIGHTED
            )
            parameters += parts
            if fields_of(kind):
                prologue.append(f"{name} = {packed}")
        return translate(self.function, parameters, prologue, device=False)

    def launch(self, n_blocks: int, block: tuple[int, ...], *arguments: Any, shared_bytes: int = 0) -> None:
        """Queues the kernel on the current stream.

        `cupyx.jit` takes longer to look up its code than most kernels run, so it is asked only once.
        """
        if not n_blocks:
            return  # CuPy would run one block
        flat, grid = self.flatten(*arguments), (int(n_blocks),)
        types = tuple(map(type, flat))
        is_weighted = type(arguments[0]) is Objective and arguments[0].is_weighted
        key = (
            cupy.cuda.get_device_id(),
            is_weighted,
            types,
            *map(ARRAY_TYPE, compress(flat, array_mask(types))),
        )
        if function := self.compiled.get(key):
            function(grid, block, flat, shared_bytes)
        else:
            bound = self.bind(is_weighted)
            bound(grid, block, flat, shared_mem=shared_bytes)
            ((self.compiled[key], _),) = bound._cache.values()
