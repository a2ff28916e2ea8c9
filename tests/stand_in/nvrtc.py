"""Build a launched kernel with NVIDIA's compiler and CuPy's headers, which needs no GPU."""

import functools

from .cache import cached
from .record import Launched


@functools.cache
def _toolkit() -> tuple | None:
    """The versions of CuPy and NVRTC and the include options; None if a part is missing."""
    try:
        import cupy
        from cupy._core import core
        from cupy_backends.cuda.libs import nvrtc

        includes = core.add_cupy_include_dirs(core.add_runtime_include_dirs(()))
        return (cupy.__version__, nvrtc.getVersion()), includes
    except (ImportError, OSError, RuntimeError):
        return None


def nvrtc_available() -> bool:
    return _toolkit() is not None


def build_with_nvrtc(kernel: Launched, *, ptx: bool = False, arch: int = 90) -> bytes:
    """The cubin, or the PTX. Raises CuPy's `CompileException`; skips the test where NVRTC is absent."""
    if not nvrtc_available():
        import pytest

        pytest.skip("NVRTC or the CUDA headers are not installed")
    from cupy._core import core
    from cupy.cuda.compiler import _NVRTCProgram

    # CuPy's own way here asks the driver for the device, so its steps are repeated.
    versions, includes = _toolkit()
    source = "".join(f"#include <{header}>\n" for header in core._cupy_header_list) + kernel.source
    method, target = ("ptx", "compute") if ptx else ("cubin", "sm")
    options = (*kernel.options, "-ftz=true", f"-arch={target}_{arch}", "--device-as-default-execution-space")

    def write(path):
        program = _NVRTCProgram(source, f"{kernel.name}.cu", method=method)
        path.write_bytes(program.compile(options + includes)[0])

    return cached((source, options, versions), f".{method}", write).read_bytes()
