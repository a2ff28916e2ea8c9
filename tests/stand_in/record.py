"""Every kernel that this process has launched, once for each set of argument types."""

from typing import NamedTuple


class Launched(NamedTuple):
    kernel: object  # what `jit.rawkernel` returned
    name: str  # "module.function"
    signature: tuple[str, ...]  # the arguments' C++ types
    source: str  # as `cupyx.jit` wrote it
    options: tuple[str, ...]  # that `cupyx.jit` asks of the compiler

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.signature)})"


launched: list[Launched] = []
