"""Bytes to lines: decompression and decoding."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

HEAD_LINES = 1000
HEAD_CHARACTERS = 1 << 18
MIN_HEAD_LINES = 12  # however wide they are: enough to see past a title and a header
MAX_LINE = 1 << 28


class Lines:
    """A text stream whose first lines, `head`, can be looked at before it is read. All end in "\\n"."""

    def __init__(self, stream: IO[str], skip: int = 0) -> None:
        self._stream = stream
        self.first_line = 1 + skip  # the number of head[0] in the file
        self.head: list[str] = []
        size = 0
        with _decoding():
            while len(self.head) < MIN_HEAD_LINES or (len(self.head) < HEAD_LINES and size < HEAD_CHARACTERS):
                if not (line := stream.readline(MAX_LINE)):
                    break
                if len(line) == MAX_LINE:
                    raise ValueError(f"a line is longer than the limit of {MAX_LINE:,} characters")
                if skip:
                    skip -= 1
                else:
                    self.head.append(line if self.head else line.removeprefix("\ufeff"))
                    size += len(line)
        _check(self.head, self.first_line)
        if not any(line.strip() for line in self.head):
            raise ValueError("the file is empty" + (" after --skip-rows" if self.first_line > 1 else ""))

    def drop(self, count: int) -> None:
        """Leave the first `count` lines of `head` out of `blocks`."""
        self.head = self.head[count:]
        self.first_line += count

    def blocks(self, characters: int | None) -> Iterator[tuple[int, list[str]]]:
        """Runs of whole lines of about that size (None: one run), with the first line's number."""
        number, lines = self.first_line, list(self.head)
        if characters is not None:
            start = size = 0
            for stop, line in enumerate(self.head, 1):
                size += len(line)
                if size >= characters:
                    yield number + start, lines[start:stop]
                    start, size = stop, 0
            number, lines = number + start, lines[start:]
        while True:
            with _decoding():
                lines += self._stream.readlines(characters or -1)
            if not lines:
                return
            _check(lines, number)
            yield number, lines
            number, lines = number + len(lines), []


def _check(lines: list[str], first_line: int) -> None:
    # pandas would cut a cell short at a NUL.
    if "\0" in "".join(lines):
        number = next(number for number, line in enumerate(lines, first_line) if "\0" in line)
        raise ValueError(
            f"line {number} has a NUL byte, so this is not plain text; "
            "give --input-format if it is binary, or --encoding if it is UTF-16"
        )
    if lines and not lines[-1].endswith("\n"):
        lines[-1] += "\n"


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        near = bytes(error.object[max(error.start - 12, 0) : error.end + 4])
        raise ValueError(
            f"not {error.encoding} text near {near!r}; give its --encoding (such as cp1252 or utf-16), "
            "or --input-format if it is binary"
        ) from None
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, gzip.BadGzipFile) as error:
        raise ValueError(f"the compressed data is cut off or damaged ({error})") from None


@contextmanager
def open_lines(file: io.BufferedReader, encoding: str, skip: int = 0) -> Iterator[Lines]:
    """Decode `file`, which is left open. Compression is told by the first bytes."""
    magic = file.peek(10)
    with ExitStack() as stack:
        raw: Any = file
        with _decoding():
            if magic.startswith(b"\x1f\x8b"):
                raw = stack.enter_context(gzip.open(file))
            elif re.match(rb"BZh\d(1AY&SY|\x17rE8P)", magic):
                raw = stack.enter_context(bz2.open(file))
            elif magic.startswith(b"\xfd7zXZ"):
                raw = stack.enter_context(lzma.open(file))
            elif magic.startswith(b"PK\x03\x04"):
                raw = stack.enter_context(_open_only_member(file))
        stream = io.TextIOWrapper(raw, encoding)
        stack.callback(lambda: stream.closed or stream.detach())
        yield Lines(stream, skip)


def _open_only_member(file: io.BufferedReader) -> IO[bytes]:
    if not file.seekable():
        raise ValueError("a zip archive cannot be read from a pipe; give its path")
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
    if len(names) != 1:
        raise ValueError(
            f"the zip archive holds {len(names)} files, not one; unpack it, "
            "or give --input-format if it is a workbook or an .npz file"
        )
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # encrypted, or an unknown compression method
        raise ValueError(f"the zip archive cannot be opened ({error})") from None
