"""`gpuami info` and `gpuami compile`."""

import json
import platform
from importlib import metadata
from itertools import count, takewhile
from operator import itemgetter
from typing import Any

from gpuami import __version__
from gpuami.cli.command import Command, describe, option
from gpuami.cli.options import AS_JSON
from gpuami.cli.outputs import note, progress, write_text
from gpuami.cli.tables import Listing
from gpuami.devices import Hardware

# Each package's names. CuPy has one for each version of CUDA.
_CORE = "numpy", "numba", "cupy cupy-cuda13x cupy-cuda12x", "pandas", "scipy", "scikit-learn", "matplotlib"
_EXTRAS = "pyarrow", "python-calamine", "bed-reader", "dask"


class InfoCommand(Command):
    """List the devices that work here, why the others do not, and the versions of the packages."""

    as_json: bool = AS_JSON

    def main(self) -> None:
        devices = [probe(Hardware(name)) for name in ("numpy", "cpu", "cuda")]
        devices += takewhile(itemgetter("usable"), (probe(Hardware(f"cuda:{index}")) for index in count(1)))
        versions: dict[str, str | None] = {"gpuami": __version__, "python": platform.python_version()}
        for names in map(str.split, _CORE + _EXTRAS):
            found = {name: d.version for name in names for d in metadata.distributions(name=name)}
            versions.update(found or dict.fromkeys(names[:1]))
        record = {"devices": devices, "versions": versions, "platform": platform.platform()}
        usable = [[d["device"], "yes" if d["usable"] else "no", d["detail"]] for d in devices]
        installed = [[name, version or "not installed"] for name, version in versions.items()]
        installed.append(["platform", platform.platform()])
        text = Listing.of_rows(["device", "usable", "detail"], usable).render() + "\n\n"
        text += Listing.of_rows(["package", "version"], installed).render()
        write_text(json.dumps(record) if self.as_json else text)


def probe(hardware: Hardware) -> dict[str, Any]:
    """Whether a device is `usable`, and as `detail` what it runs on or why it does not work."""
    try:
        device = hardware.open(0)
        if device.host is device:
            library = "Numba" if device.name == "cpu" else "NumPy"
            detail = f"{library} {metadata.version(library)}, {device.threads} threads, {platform.machine()}"
        else:
            with device.active():
                cuda = device.xp.cuda
                detail = f"CuPy, {cuda.runtime.getDeviceProperties(cuda.Device().id)['name'].decode()}"
    except Exception as error:  # a broken install can raise anything
        return {"device": hardware.device, "usable": False, "detail": describe(error)}
    return {"device": hardware.device, "usable": True, "detail": detail}


class CompileCommand(Command):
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
