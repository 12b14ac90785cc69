"""A text file in blocks of whole lines, so that only a few blocks are in memory."""

import bz2
import contextlib
import functools
import gzip
import io
import itertools
import lzma
import zipfile
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from pblab._core.reading.dialect import Line
from pblab._core.validation import Integers

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
COMPRESSED = (*_OPENERS, ".zip")
# Characters that are decoded, checked and parsed at once, in the cache. The first block is one piece, since it may be
# read cell by cell before the decimal mark is known.
_PIECE = 2**17
_BLOCK = 2**22
_FEWEST_LINES = 256  # in a block, because pandas has a cost for each column of each
_LONGEST_LINE = 2**27


@dataclass(frozen=True)
class Block:
    """Some lines of a file. Most blocks are never split, which would hold the GIL and stall the threads that parse.

    Attributes:
        numbers: Of the lines in the file, from 1.
        pieces: Whole lines in UTF-8, each with its line break.
        initials: The first byte of each line.
    """

    numbers: Integers
    pieces: list[bytes]
    initials: NDArray[np.uint8]

    @classmethod
    def of(cls, texts: dict[int, str]) -> Self:
        """From lines by their numbers."""
        piece = "\n".join([*texts.values(), ""]).encode()
        return cls(np.fromiter(texts, np.int64), [piece], _initials(piece))

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(map(len, self.pieces))

    @functools.cached_property
    def text(self) -> str:
        return b"".join(self.pieces).decode()

    def has(self, character: str) -> bool:
        code = character.encode()
        return any(code in piece for piece in self.pieces)

    def may_begin_a_line(self, characters: str) -> bool:
        """Whether one of them may. Outside ASCII, several characters share a first byte."""
        return any(character.encode()[0] in self.initials for character in characters)

    def numbered_texts(self) -> Iterator[tuple[int, str]]:
        texts = itertools.chain.from_iterable(piece.decode().split("\n")[:-1] for piece in self.pieces)
        return zip(self.numbers.tolist(), texts, strict=True)

    def __len__(self) -> int:
        return self.numbers.size

    def __iter__(self) -> Iterator[Line]:
        return itertools.starmap(Line, self.numbered_texts())

    def __getitem__(self, place: int) -> Line:
        return Line(*next(itertools.islice(self.numbered_texts(), place, None)))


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
        while block := _next_block(stream, file, first, size):
            yield block
            first += len(block)
            size = max(_BLOCK, min(_FEWEST_LINES * block.size // len(block), _LONGEST_LINE))


def _next_block(stream: IO[str], file: Path, first: int, size: int) -> Block | None:
    """Of at least `size` bytes, unless the file ends."""
    pieces = []
    initials = []
    while size > 0 and (piece := _next_piece(stream, file)):
        pieces.append(piece)
        initials.append(_initials(piece))
        size -= len(piece)
    if not pieces:
        return None
    count = sum(map(len, initials))
    return Block(first + np.arange(count), pieces, np.concatenate(initials))


def _next_piece(stream: IO[str], file: Path) -> bytes:
    with explained(file):
        text = stream.read(_PIECE)
        rest = stream.readline(_LONGEST_LINE)
    text += rest
    if "\0" in text:
        raise _not_text(file)
    if len(rest) == _LONGEST_LINE:
        raise ValueError(f"{file} has a line of over {_LONGEST_LINE:,} characters. Use a .npz file.")
    if text and not text.endswith("\n"):
        text += "\n"
    return text.encode()


def _initials(piece: bytes) -> NDArray[np.uint8]:
    codes = np.frombuffer(piece, np.uint8)
    after_breaks = np.flatnonzero(codes == ord("\n")) + 1
    starts = np.append(0, after_breaks)[:-1]
    return np.take(codes, starts)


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
