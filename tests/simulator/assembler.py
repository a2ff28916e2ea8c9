"""What a kernel takes on an H100, from NVIDIA's assembler. The simulator cannot run its machine code."""

import io
import os
import re
from typing import NamedTuple
from unittest import mock

from cupy.cuda import compiler

REPORT = re.compile(r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers", re.DOTALL)
WEIGHTED = "true, objective__weight_shift)"  # where a kernel with weights packs its `Objective`

build = compiler._compile_module_with_cache
requests: dict[str, tuple[tuple[str, ...], dict]] = {}  # the options and settings of each source so far


class Resources(NamedTuple):
    registers: int  # of each thread
    spilled_bytes: int  # stored to memory for lack of registers


def record_builds() -> None:
    def record(source, options=(), **settings):
        requests[source] = options, settings
        return build(source, options, **settings)

    compiler._compile_module_with_cache = record


def resources(kernel: str, *more_options: str) -> Resources:
    """Has CuPy build a kernel again as it does for a real card: from its source straight to machine code.

    Linking its PTX would give a relocatable build, which takes other registers. Of the kernel's builds so
    far, this is the shortest without weights.
    """
    sources = [source for source in requests if f"__global__ void {kernel}(" in source]
    source = min((source for source in sources if WEIGHTED not in source), key=len)
    (options, settings), log = requests[source], io.StringIO()
    options += ("--ptxas-options=-v", "--no-cache", *more_options)  # a cached build comes with no report
    with (
        mock.patch.dict(os.environ, CUPY_CACHE_IN_MEMORY="1"),
        mock.patch.object(compiler, "_get_arch_for_options_for_nvrtc", lambda _: ("-arch=sm_90", "cubin")),
        mock.patch.object(compiler, "function"),  # nothing is loaded
    ):
        build(source, options, **settings | {"log_stream": log})
    [(_, spilled, registers)] = REPORT.findall(log.getvalue())
    return Resources(int(registers), int(spilled))
