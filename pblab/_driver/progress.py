"""What a waiting user sees, and how they can stop."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from pblab._core.host import Stop


class _Bar(tqdm):  # type: ignore[type-arg]
    """Survives a closed pipe. tqdm would raise with its lock held, and the next thread to draw would wait for ever."""

    def display(self, *arguments: Any, **options: Any) -> None:
        with contextlib.suppress(OSError):
            super().display(*arguments, **options)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            super().close()


def progress_bar(progress: bool | None, **options: Any) -> "tqdm[Any]":
    """By default a terminal or a notebook gets one."""
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    pace: dict[str, Any] = {"mininterval": 0.2 if live else 5, "delay": 0 if progress else 1, "unit_scale": True}
    return _Bar(disable=not (live if progress is None else progress), **pace | options)


def teachers_bar(progress: bool | None) -> "tqdm[Any]":
    return progress_bar(progress, desc="theory", unit=" teachers", unit_scale=False, delay=1, leave=False)


@contextlib.contextmanager
def signals_held(stop: Stop) -> Iterator[None]:
    """Turns Ctrl-C and SIGTERM into a request to stop, and lets them take their course after the block."""
    arrived: list[int] = []
    handlers: dict[int, Any] = {}

    def note(number: int, _: Any) -> None:
        arrived.append(number)
        stop.request()

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                handlers[number] = signal.signal(number, note)
    try:
        yield
    except Exception:
        if not arrived:
            raise
    finally:
        for held, handler in handlers.items():
            signal.signal(held, handler)
    if arrived:
        signal.raise_signal(arrived[0])
        raise KeyboardInterrupt  # the user's own handler returned, but the work is not finished
