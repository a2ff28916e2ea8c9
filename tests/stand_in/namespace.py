"""The modules that take the place of CuPy's in `sys.modules`."""

import importlib
import inspect
import operator
import sys
import types

import cupy
import cupyx
import numpy as np
from cupyx.jit import _interface

from . import creation, functions, kernels, runtime, ufuncs  # noqa: F401 - they fill ALLOWED
from .array import ALLOWED, ndarray, not_allowed

_CUDA_VERSION = 13000


def replace_cupy():
    # Dask imports this, and it needs the real CuPy while it loads.
    importlib.import_module("cupyx.scipy.sparse")
    cuda_runtime = _replace(
        "cupy.cuda.runtime",
        getDevice=runtime.get_device_id,
        getDeviceCount=runtime.get_device_count,
        getDeviceProperties=runtime.get_device_properties,
        deviceSynchronize=runtime.synchronize,
        memGetInfo=lambda: runtime.Device().mem_info,
        runtimeGetVersion=lambda: _CUDA_VERSION,
        driverGetVersion=lambda: _CUDA_VERSION,
    )
    cuda = _replace(
        "cupy.cuda",
        runtime=cuda_runtime,
        memory=_replace("cupy.cuda.memory"),
        compiler=cupy.cuda.compiler,
        Device=runtime.Device,
        Event=runtime.Event,
        PinnedMemory=creation.PinnedMemory,
        PinnedMemoryPointer=creation.PinnedMemoryPointer,
        Stream=runtime.Stream,
        get_current_stream=runtime.get_current_stream,
        get_device_id=runtime.get_device_id,
        is_available=lambda: runtime.machine.device_count > 0,
    )
    _replace(
        "cupy",
        **ALLOWED,
        __stand_in__=True,
        cuda=cuda,
        ndarray=ndarray,
        ufunc=cupy.ufunc,
        get_default_memory_pool=runtime.MemoryPool,
        get_array_module=lambda *args: sys.modules["cupy"] if ndarray in map(type, args) else np,
    )
    cupyx.empty_pinned = creation.empty_pinned
    _interface._JitRawKernel.__call__ = kernels.launch


def _replace(name, **contents):
    real = operator.attrgetter(name)(types.SimpleNamespace(cupy=cupy))

    def look_up(attribute):
        value = getattr(real, attribute)
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        if attribute.startswith("_") or is_error or value is vars(np).get(attribute):
            return value
        if inspect.ismodule(value):
            raise AttributeError(*not_allowed(f"{name}.{attribute}").args)
        if not callable(value):
            return value

        # Other libraries look functions up that they never call, so only a call fails.
        def refuse(*args, **kwargs):
            raise not_allowed(f"{name}.{attribute}")

        refuse.__name__ = attribute
        return refuse

    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(contents, __getattr__=look_up, __spec__=real.__spec__)
    return module
