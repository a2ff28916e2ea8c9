"""The engine for a binned table: its device's own, where that suits the table."""

from gpuami.devices.arrays.engine import ArrayEngine
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.engine import Plan


def open_engine(binned: BinnedMatrix, plan: Plan) -> ArrayEngine:
    if binned.device.name == "cpu":
        from gpuami.devices.cpu.engine import CpuEngine

        if CpuEngine.suits(binned, plan):
            return CpuEngine(binned, plan)
    if binned.device.name == "cuda":
        from gpuami.devices.cuda.engine import CudaEngine

        if CudaEngine.suits(binned, plan):
            return CudaEngine(binned, plan)
    return ArrayEngine(binned, plan)
