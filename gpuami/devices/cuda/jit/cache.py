"""The folder in which CuPy keeps compiled kernels. This module does not import CuPy."""

import logging
import os
from pathlib import Path

logger = logging.getLogger("gpuami.devices")


def do_without_cache(error: OSError) -> None:
    if os.environ.get("CUPY_CACHE_IN_MEMORY") != "1":
        logger.warning(
            "GPU kernels will be compiled on every run, since they cannot be saved (%s). "
            "Set CUPY_CACHE_DIR to a folder that can be written.",
            error,
        )
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"


def prepare_cache() -> None:
    """To be called before CuPy is imported. Its import fails if it cannot make the folder."""
    folder = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))  # noqa: PTH111
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        do_without_cache(error)
        os.environ["CUPY_CACHE_DIR"] = str(Path(__file__).parent)  # any folder that exists; it is not used
