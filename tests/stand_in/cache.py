"""Compiled files, kept on disk under the hash of all that went into them."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

FOLDER = Path(os.environ.get("GPUAMI_STAND_IN_CACHE") or Path(__file__).parents[2] / "build" / "stand_in")


def cached(inputs: tuple, suffix: str, write: Callable[[Path], object]) -> Path:
    """The file for `inputs`, which `write(path)` makes if it is not there yet."""
    path = FOLDER / (hashlib.sha256(repr(inputs).encode()).hexdigest()[:32] + suffix)
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        # A rename is atomic, so that parallel test workers never see half a file.
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            draft = Path(scratch, path.name)
            write(draft)
            draft.replace(path)
    return path
