"""Bytes to lines of text: decompression, decoding, and the limits on both."""

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from xopen import xopen

from gpuami.devices.memory import available_memory
from gpuami.files.guards import BYTES_PER_ROW, DamagedFileError, check_memory, parsing

HEAD_LINES = 1000
HEAD_CHARACTERS = 1 << 18
MIN_HEAD_LINES = 12  # however wide they are: enough to see past a title and a header
MAX_LINE = 1 << 28
MAX_EXPANSION = 250  # of compressed text that is read whole and is longer than EXPANSION_FROM
EXPANSION_FROM = 1 << 30
_BLOCK_CHARACTERS = 1 << 21  # small enough to be parsed in cache
_CHARACTERS_PER_CELL = 4
_BYTES_PER_CHARACTER = 2.5  # the text, and its copies while it is parsed
_BYTES_PER_SPLIT_CHARACTER = 16  # the first lines are also held as lists of cells
_BGZIP_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")

T = TypeVar("T")


class TextBlock(NamedTuple):
    first_line: int
    text: str  # whole lines, each ending in "\n"

    def lines(self) -> list[str]:
        return io.StringIO(self.text).readlines()  # str.splitlines would also split at form feeds

    def line_at(self, position: int) -> int:
        codes = np.frombuffer(self.text[:position].encode(), np.uint8)  # several times as fast as `str.count`
        return self.first_line + int(np.count_nonzero(codes == ord("\n")))


class Lines:
    """A text stream whose first lines, `head`, can be looked at before it is read.

    Args:
        packed: The compressed file under the stream, if it can tell its position.
    """

    def __init__(self, stream: IO[str], skip: int = 0, packed: IO[bytes] | None = None) -> None:
        self._stream, self._packed = stream, packed
        self.first_line = 1 + skip  # the number of head[0] in the file
        self.head: list[str] = []
        while skip and _read_lines(stream, 0):
            skip -= 1
        self.look_ahead(MIN_HEAD_LINES)
        if not any(line.strip() for line in self.head):
            raise ValueError("the file is empty" + (" after --skip-rows" if self.first_line > 1 else ""))

    def look_ahead(self, least: int) -> None:
        """Fill `head` up to its usual size, and to at least so many lines."""
        size = sum(map(len, self.head))
        while len(self.head) < least or (len(self.head) < HEAD_LINES and size < HEAD_CHARACTERS):
            if not (line := _read_lines(self._stream, 0)):
                break
            self.head.append(line if self.head else line.removeprefix("\ufeff"))
            check_memory((size := size + len(line)) * _BYTES_PER_SPLIT_CHARACTER, "its first lines")
        _refuse_nul(TextBlock(self.first_line, "".join(self.head)))

    def drop(self, count: int) -> None:
        """Leave the first `count` lines of `head` out of `blocks`."""
        self.head = self.head[count:]
        self.first_line += count

    def blocks(self, chunk_cells: int | None, row_bytes: int = 0) -> Iterator[TextBlock]:
        """Blocks no larger than a chunk. With no chunks, memory must hold them all and `row_bytes` a line."""
        most = min(_BLOCK_CHARACTERS, (chunk_cells or _BLOCK_CHARACTERS) * _CHARACTERS_PER_CELL)
        held, number, size, free = [], self.first_line, 0, available_memory()
        for stream in io.StringIO("".join(self.head)), self._stream:
            while text := _read_lines(stream, most - 1):
                _refuse_nul(block := TextBlock(number, text))
                number, size = block.line_at(len(text)), size + len(text)
                if chunk_cells:
                    yield block
                    continue
                held.append(block)
                needed = size * _BYTES_PER_CHARACTER + number * (BYTES_PER_ROW + row_bytes)
                check_memory(needed, f"its first {number - 1:,} lines", free)
                if self._packed and size > max(EXPANSION_FROM, MAX_EXPANSION * self._packed.tell()):
                    raise ValueError(
                        f"it expands beyond the limit of {MAX_EXPANSION} times its size; "
                        "if it really is that large, unpack it"
                    )
        yield from held


def batched(items: Iterable[T], size: Callable[[T], float], limit: int | None) -> Iterator[list[T]]:
    """Consecutive items, in lists whose sizes just reach the limit. None gives one list."""
    batch, total = [], 0.0
    for item in items:
        batch.append(item)
        if limit and (total := total + size(item)) >= limit:
            yield batch
            batch, total = [], 0.0
    if batch:
        yield batch


def in_chunks(blocks: Iterable[TextBlock], chunk_cells: int | None) -> Iterator[list[TextBlock]]:
    return batched(blocks, lambda block: len(block.text) / _CHARACTERS_PER_CELL, chunk_cells)


def join(blocks: list[TextBlock]) -> TextBlock:
    return TextBlock(blocks[0].first_line, "".join(block.text for block in blocks))


def refuse_cut_bgzip(file: Any) -> None:
    """bgzip's blocks are whole gzip files, so only the last, an empty one, shows that none is lost."""
    start = file.peek(len(_BGZIP_END))
    if start[:4] == _BGZIP_END[:4] and start[12:14] == b"BC":
        file.seek(max(file.seek(0, io.SEEK_END) - len(_BGZIP_END), 0))
        if file.read() != _BGZIP_END:
            raise ValueError(
                "it lacks bgzip's end mark, so it is cut off; if you know it is whole, unpack it"
            )
        file.seek(0)


def decompress(file: Any, stack: ExitStack) -> Any:
    """The bytes in a buffered `file`, which is left open."""
    with parsing("compressed"):
        if not file.peek(4).startswith(b"PK\x03\x04"):
            raw = xopen(file, "rb", threads=0)
            return raw if raw is file else stack.enter_context(raw)
        if not file.seekable():
            raise ValueError("a zip archive cannot be read from a pipe; give its path")
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
        if len(names) != 1:
            raise ValueError(f"the zip archive holds {len(names)} files; unpack it, or give --input-format")
        return stack.enter_context(archive.open(names[0]))


def _read_lines(stream: IO[str], characters: int) -> str:
    """So many characters, and the rest of the line after them."""
    try:
        start, rest = stream.read(characters), stream.readline(MAX_LINE)
    except UnicodeDecodeError as error:
        near = bytes(error.object[max(error.start - 12, 0) : error.end + 4])
        raise DamagedFileError(
            f"not {error.encoding} text near {near!r}; give its --encoding (such as cp1252 or utf-16), "
            "or --input-format if it is binary"
        ) from None
    except Exception:
        with parsing("compressed"):  # entering this for every line would cost more than reading it
            raise
    if len(rest) == MAX_LINE:
        raise ValueError(f"a line is longer than the limit of {MAX_LINE:,} characters")
    text = start + rest
    return text + "\n" if text and not text.endswith("\n") else text


def _refuse_nul(block: TextBlock) -> None:
    if (at := block.text.find("\0")) >= 0:  # pandas would cut a cell short there
        raise ValueError(
            f"line {block.line_at(at)} has a NUL byte, so this is not plain text; "
            "give --input-format if it is binary, or --encoding if it is UTF-16"
        )
