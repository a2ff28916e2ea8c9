"""Refusing a file that is damaged, or too large, before it takes the memory. docs/files.md has the limits."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuami.devices.memory import NotEnoughMemoryError, available_memory, format_size

MAX_COLUMNS = 1 << 25
BYTES_PER_COLUMN = 400  # its name, and its place in the lists and sets that give it a role
BYTES_PER_ROW = 32  # its label, and its place in masks and indices
_ALWAYS_FITS = 1 << 24  # bytes; below this, the free memory is not measured


def check_memory(needed: float, subject: str, free: int | None = None) -> None:
    """Refuse `subject`, such as "9,000 rows", unless `needed` bytes are `free` (by default, now)."""
    if needed <= _ALWAYS_FITS:
        return
    free = available_memory() if free is None else free
    if needed > free:
        raise NotEnoughMemoryError(
            f"{subject} would take at least {format_size(int(needed))} of memory, "
            f"and {format_size(free)} is free"
        )


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"{n_columns:,} columns are beyond the limit of {MAX_COLUMNS:,}")
    check_memory(n_columns * BYTES_PER_COLUMN, f"{n_columns:,} columns")


def check_rows(n_rows: int, row_bytes: float = 0) -> None:
    check_memory(n_rows * (BYTES_PER_ROW + row_bytes), f"{n_rows:,} rows")


class DamagedFileError(ValueError):
    """A library could not read a file."""


@contextmanager
def parsing(format_name: str, part: str | None = None) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file, or a folder's `part`, into a one-line ValueError."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, GeneratorExit, MemoryError, DamagedFileError):
        raise
    except BaseException as error:  # a panic in a library written in Rust is no Exception
        cause = "".join(c for c in " ".join(str(error).split()) if c.isprintable())[:200]
        subject = "" if part is None else f"{part!r} is "
        raise DamagedFileError(
            f"{subject}not a readable {format_name} file; is it cut off or damaged? "
            f"({cause or type(error).__name__})"
        ) from error
