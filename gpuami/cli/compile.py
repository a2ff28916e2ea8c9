"""`gpuami compile`."""

from gpuami.cli.command import Command, option
from gpuami.cli.terminal import note, progress


class Compile(Command):
    """Compile and store every kernel of the cpu device, for this machine and the installed Numba.

    Installing does this too. Run it after upgrading Numba, or where the package was built on another kind of
    processor. Kernels that are stored already are left as they are.
    """

    n_jobs: int | None = option("--n-jobs", "Processes to use; all cores by default.", type=int)

    def main(self) -> None:
        from gpuami.api.compiling import compile_kernels

        with progress("Compiling"):
            folders = compile_kernels(self.n_jobs)
        note(f"The kernels are in {' and '.join(map(str, folders))}")
