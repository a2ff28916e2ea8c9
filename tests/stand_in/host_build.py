"""Turn the CUDA C++ that `cupyx.jit` writes into a library that the host can run."""

import ctypes
import functools
import platform
import re
import subprocess
from pathlib import Path

from .cache import cached
from .record import Launched

# As an integer or a float of any width this byte, repeated, is large enough to spoil any answer.
GARBAGE = 0x7B

_HEADERS = "".join(
    Path(__file__).with_name(name).read_text() for name in ("threads.h", "scalars.h", "arrays.h")
)
_BYTES = {
    "bool": 1,
    "char": 1,
    "short": 2,
    "int": 4,
    "long long": 8,
    "ptrdiff_t": 8,
    "double": 8,
    "Float32": 4,
}
_SCALAR = rf"\b((?:unsigned |signed )?({'|'.join(_BYTES)}))"


class KernelFault(RuntimeError):
    """A launch that CUDA would refuse, or a kernel whose behaviour on a GPU would be undefined."""


class HostKernel:
    """`run` is the entry point in threads.h; `shared_bytes` counts the static shared memory."""

    def __init__(self, kernel: Launched, function: str) -> None:
        self.name = kernel.name
        self.shared_bytes = 0
        arguments = ", ".join(f"argument<{ctype}>({i})" for i, ctype in enumerate(kernel.signature))
        # Without C linkage, a kernel may share its name with something in the C library.
        body = kernel.source.replace('extern "C"', "static")
        entry = f"static void run_thread() {{ device::{function}({arguments}); }}"
        source = self._with_checked_types(f"namespace device {{\n{body}\n}}\n{entry}\n")
        barriers = f"#define HAS_BARRIERS {int('__syncthreads' in source)}\n"
        self.run = ctypes.CDLL(str(_compile(barriers + _HEADERS + source))).run
        self.run.restype = ctypes.c_char_p

    def _with_checked_types(self, source: str) -> str:
        source = re.sub(r"^#(include|pragma) .*", "", source, flags=re.M)
        source = re.sub(r"\bfloat\b", "Float32", source)
        source = re.sub(r"(?<![\w.])\d+(\.\d*)?(e[+-]?\d+)?f\b", r"Float32(\g<0>)", source)
        source = re.sub(rf"^( +){_SCALAR} (\w+);$", r"\1\2 \4 = device::garbage<\2>();", source, flags=re.M)
        source = re.sub(rf"{_SCALAR}\*", r"Shared<\1>", source)
        source = re.sub(rf"__shared__ {_SCALAR} (\w+)\[(\d+)\]", self._place_shared, source)
        dynamic = rf"Shared<\1> \3({self.shared_bytes}, ::shared_bytes - {self.shared_bytes})"
        return re.sub(rf"extern .*__shared__ {_SCALAR} (\w+)\[\]", dynamic, source)

    def _place_shared(self, declaration: re.Match) -> str:
        ctype, base, name, length = declaration.groups()
        start, size = self.shared_bytes, _BYTES[base] * int(length)
        self.shared_bytes += -(-size // 8) * 8
        return f"Shared<{ctype}> {name}({start}, {size})"


@functools.cache
def _command() -> tuple[str, ...]:
    # Other architectures have fused multiply-adds without being asked.
    fma = platform.machine() == "x86_64" and "fma" in Path("/proc/cpuinfo").read_text().split()
    return (
        *("g++", "-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", f"-DGARBAGE={GARBAGE}"),
        *("-fwrapv", "-fno-strict-aliasing", "-fsigned-char", "-fno-math-errno", "-Werror=return-type"),
        "-U_FORTIFY_SOURCE",  # its longjmp refuses to change stacks
        "-ffp-contract=fast",
        *(["-mfma"] if fma else []),
    )


def _compile(source: str) -> Path:
    def write(path):
        command = [*_command(), "-xc++", "-", "-o", path]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        if done.returncode:
            raise KernelFault(f"g++ refused the kernel:\n{done.stderr[:4000]}")

    return cached((source, _command(), platform.machine(), platform.libc_ver()), ".so", write)
