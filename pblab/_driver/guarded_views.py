"""A figure or a TensorBoard log that fails must not cost the result."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from pathlib import Path

from pblab._core.validation import Floats, warn
from pblab._views.board import Board


@contextlib.contextmanager
def only_a_view(what: object) -> Iterator[None]:
    try:
        yield
    except CancelledError:
        raise
    except Exception as error:
        warn(f"{what} failed, and the results are kept without it: {type(error).__name__}: {error}")


class GuardedBoard:
    """A board that is opened at its first use, and stays shut once it has failed."""

    def __init__(self, folder: Path, t: Floats, stack: contextlib.ExitStack) -> None:
        self.folder = folder
        self._t = t
        self._stack = stack
        self._board: Board | None = None
        self._failed = False

    def show(self, write: Callable[[Board], None]) -> None:
        if self._failed:
            return
        self._failed = True
        with only_a_view(f"TensorBoard's log in {self.folder}"):
            if self._board is None:
                self._board = self._stack.enter_context(contextlib.closing(Board(self.folder, self._t)))
            write(self._board)
            self._failed = False
