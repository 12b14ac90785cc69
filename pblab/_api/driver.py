"""Driving one simulation or several to the end, with a progress bar and a safe stop."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import torch
from tqdm import tqdm

from pblab._api.job import Job
from pblab._api.simulation import Simulation
from pblab._core.curves import Curves

if TYPE_CHECKING:
    from pblab._api.checkpointer import Checkpointer


@contextlib.contextmanager
def _gpu_memory_explained() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError("The GPU ran out of memory. Use fewer runs, a lower N or float32.") from error


@_gpu_memory_explained()
def run_together(
    jobs: Sequence[Job], outs: Sequence[str | os.PathLike[str]], *, overwrite: bool, progress: bool | None, theory: bool
) -> list[Curves]:
    """Advances the jobs side by side, so that they share the cores and appear in TensorBoard together."""
    simulations = [Simulation(job) for job in jobs]
    if not outs:
        _drive(simulations, [], progress, [])
        return [simulation.result() for simulation in simulations]
    from pblab._api.checkpointer import Checkpointer  # TensorBoard and matplotlib take a while to import

    with contextlib.ExitStack() as stack:
        keepers = [
            Checkpointer(simulation, out, overwrite, stack) for simulation, out in zip(simulations, outs, strict=True)
        ]
        for keeper in keepers:
            if theory and _shown(progress) and not keeper.simulation.done:
                _announce_theory(keeper.simulation.meta)
            keeper.begin(theory)
        with _signals_held() as signals:
            _drive(simulations, keepers, progress, signals)
        for keeper in keepers:
            keeper.finish()
    return [keeper.simulation.result(keeper.theory) for keeper in keepers]


def _announce_theory(meta: dict[str, Any]) -> None:
    scope = " for several teachers (a fixed lambda2 is quicker)" if meta["bias"] and meta["lambda2"] is None else ""
    print(f"Solving the theory of {meta['rule']}{scope}…", file=sys.stderr)


def _drive(
    simulations: list[Simulation], keepers: list["Checkpointer"], progress: bool | None, signals: list[int]
) -> None:
    def examples(counts: list[Any]) -> int:
        return sum(int(count) * simulation.meta["runs"] for count, simulation in zip(counts, simulations, strict=True))

    total, done = (
        examples([simulation.marks[-1] for simulation in simulations]),
        examples([simulation.position for simulation in simulations]),
    )
    with progress_bar(progress, total=total, initial=done, unit=" examples") as bar, ThreadPoolExecutor(8) as pool:
        while going := [simulation for simulation in simulations if not simulation.done]:
            list((map if len(going) == 1 else pool.map)(Simulation.step, going))
            for keeper in keepers:
                if keeper.simulation in going:
                    keeper.update()
            bar.update(examples([simulation.position for simulation in simulations]) - bar.n)
            if signals:
                for keeper in keepers:
                    keeper.checkpoint()
                return


def _live() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def _shown(progress: bool | None) -> bool:
    return _live() if progress is None else progress


def progress_bar(progress: bool | None, **options: Any) -> "tqdm[Any]":
    pace: dict[str, Any] = {"mininterval": 0.2 if _live() else 5, "delay": 0 if progress else 1}
    return tqdm(disable=not _shown(progress), unit_scale=True, **pace, **options)


@contextlib.contextmanager
def _signals_held() -> Iterator[list[int]]:
    """Lists Ctrl-C and SIGTERM as they come, and lets them take their course once the block has saved its work."""
    arrived: list[int] = []
    handlers: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                handlers[number] = signal.signal(number, lambda number, _: arrived.append(number))
    try:
        yield arrived
    finally:
        for held, handler in handlers.items():
            signal.signal(held, handler)
    if arrived:
        signal.raise_signal(arrived[0])
        raise KeyboardInterrupt  # the user's own handler returned, but the run is not finished
