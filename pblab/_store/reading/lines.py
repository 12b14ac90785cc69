"""A text file in blocks of whole lines, so that no more than one block is in memory."""

import bz2
import contextlib
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
COMPRESSED = (*_OPENERS, ".zip")
# Characters that are read and split at once, in the cache. The first block is one piece, since it may be read cell by
# cell before the decimal mark is known.
_PIECE = 2**16
_BLOCK = 2**22
_FEWEST_LINES = 256  # in a block, because pandas has a cost for each column of each
_LONGEST_LINE = 2**27


class Block(NamedTuple):
    first: int  # the number of its first line, from 1
    text: str
    lines: list[str]


@contextlib.contextmanager
def explained(file: Path) -> Iterator[None]:
    """Round reading alone. Each format of archive has exceptions of its own."""
    try:
        yield
    except MemoryError:
        raise
    except UnicodeError:
        raise _not_text(file) from None
    except OSError as error:
        fault = error.strerror if error.errno else f"it is damaged, or no {file.suffix} file ({error})"
        raise ValueError(f"{file} cannot be read: {fault}.") from None
    except Exception as error:
        raise ValueError(f"{file} cannot be read: it is damaged, or no plain {file.suffix} file ({error}).") from None


def blocks_of(file: Path) -> Generator[Block, None, None]:
    with contextlib.ExitStack() as stack:
        stream = io.TextIOWrapper(_opened(file, stack), encoding="utf-8-sig")
        first = 1
        size = _PIECE
        while True:
            block = _next_block(stream, file, first, size)
            if not block.lines:
                return
            yield block
            first += len(block.lines)
            size = max(_BLOCK, min(_FEWEST_LINES * len(block.text) // len(block.lines), _LONGEST_LINE))


def _next_block(stream: IO[str], file: Path, first: int, size: int) -> Block:
    """Of at least `size` characters, unless the file ends."""
    pieces = []
    lines = []
    while size > 0 and (piece := _next_piece(stream, file)):
        pieces.append(piece)
        lines += piece.split("\n")
        if piece.endswith("\n"):
            lines.pop()
        size -= len(piece)
    return Block(first, "".join(pieces), lines)


def _next_piece(stream: IO[str], file: Path) -> str:
    """Some whole lines."""
    with explained(file):
        text = stream.read(_PIECE)
        rest = stream.readline(_LONGEST_LINE)
    text += rest
    if "\0" in text:
        raise _not_text(file)
    if len(rest) == _LONGEST_LINE:
        raise ValueError(f"{file} has a line of over {_LONGEST_LINE:,} characters. Use a .npz file.")
    return text


def _opened(file: Path, stack: contextlib.ExitStack) -> IO[bytes]:
    with explained(file):
        if file.suffix.lower() != ".zip":
            stream: IO[bytes] = stack.enter_context(_OPENERS.get(file.suffix.lower(), open)(file, "rb"))
            return stream
        archive = stack.enter_context(zipfile.ZipFile(file))
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX") and not name.endswith("/")]
        if len(names) == 1:
            return stack.enter_context(archive.open(names[0]))
    raise ValueError(f"{file} holds {len(names)} files. Unpack it, and give the one with the data.")


def _not_text(file: Path) -> ValueError:
    return ValueError(f"{file} is not UTF-8 text. Save it as CSV with the encoding UTF-8.")
