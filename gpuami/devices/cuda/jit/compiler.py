"""Makes CuPy's first compile quick, visible, and independent of its cache folder.

CuPy has no public way to give options to the compiler for its own array operations, so two of its
functions are wrapped. Outside `compiling()` both do only what they did before.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any

from cupy.cuda import compiler

from gpuami.devices.cuda.jit.cache import do_without_cache

logger = logging.getLogger("gpuami.devices")
PROGRAM_NUMBERS = count(1)


class PrecompiledHeaders(ExitStack):
    """A temporary folder for NVRTC's precompiled headers, made only if something is compiled."""

    @cached_property
    def options(self) -> tuple[str, ...]:
        return "--pch", f"--pch-dir={self.enter_context(TemporaryDirectory(prefix='gpuami-'))}"


current_headers: ContextVar[PrecompiledHeaders | None] = ContextVar("current_headers", default=None)


@contextmanager
def compiling() -> Iterator[None]:
    """A context in which whatever CuPy compiles on this thread is compiled for us."""
    with PrecompiledHeaders() as headers:
        headers.callback(current_headers.reset, current_headers.set(headers))
        yield


def compile_program(source: str, options: tuple[str, ...] = (), *args: Any, **kwargs: Any) -> Any:
    """Called for each program that is not in CuPy's cache. These options are no part of its key."""
    if headers := current_headers.get():
        logger.info("Compiling GPU kernels (first run only): %d", next(PROGRAM_NUMBERS))
        # NVRTC before 12.8 refuses the options, and later ones fail if the folder has no room.
        with suppress(compiler.CompileException, OSError):
            return cupy_compile_program(source, options + headers.options, *args, **kwargs)
    return cupy_compile_program(source, options, *args, **kwargs)


def load_or_compile(*args: Any, **kwargs: Any) -> Any:
    """Called for each program. CuPy replaces a damaged file itself, but fails if it cannot write."""
    try:
        return cupy_load_or_compile(*args, **kwargs)
    except OSError as error:
        if not current_headers.get():
            raise
        do_without_cache(error)
        return cupy_load_or_compile(*args, **kwargs)


cupy_compile_program = compiler._compile_using_nvrtc_no_warning
cupy_load_or_compile = compiler._compile_module_with_cache
compiler._compile_using_nvrtc_no_warning = compile_program
compiler._compile_module_with_cache = load_or_compile
