"""Failures that are no fault of the program, as one line."""

EXPECTED = (ValueError, OSError, MemoryError, ImportError)


def describe(error: BaseException) -> str:
    text = str(error)
    if isinstance(error, OSError) and error.strerror:
        text = error.strerror if error.filename is None else f"{error.filename}: {error.strerror}"
    elif isinstance(error, MemoryError) and not isinstance(error, ValueError):
        text = f"out of memory{text and ': '}{text}"
    elif not isinstance(error, EXPECTED):
        text = f"{type(error).__name__}: {text}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.splitlines()))
