"""Starting TensorBoard so that it shows the curves as they are."""

import logging
from pathlib import Path

from tensorboard import program


def serve(folder: Path, port: int | None) -> str:
    """Serves from a background thread, and returns the page's address."""
    # By default it keeps a random sample of the points, and 0 here would serve none.
    keep = ",".join(f"{plugin}=100000000" for plugin in ("scalars", "histograms", "images", "text"))
    flags = [f"--logdir={folder.absolute()}", "--host=localhost", f"--samples_per_plugin={keep}", "--load_fast=false"]
    for logger in ("werkzeug", "tensorboard"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    board = program.TensorBoard()
    board.configure(["tensorboard", *flags, *([] if port is None else [f"--port={port}"])])
    try:
        return f"{board.launch()}?smoothing=0#timeseries"
    except program.TensorBoardServerException as error:
        raise ValueError(f"{error.msg}. Choose another --port.") from None
