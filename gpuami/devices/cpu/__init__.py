"""The rules compiled by Numba, on threads. This module itself does not import Numba."""

import hashlib
import os
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent


@cache
def source_digest() -> str:
    """Names the compiled code. Numba's own cache misses edits to the files that a kernel calls into."""
    sources = sorted([*HERE.glob("*.py"), *(HERE.parents[1] / "rules").glob("*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def is_cached() -> bool:
    """Whether an earlier process left this source's scan compiled on disk."""
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or HERE / "__pycache__")
    return any(folder.rglob(f"*.scan_dense_{source_digest()}-*.nbi"))
