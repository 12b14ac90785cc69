import gc
import os
import signal

import hypothesis
import numpy as np
import pytest
import rehearsal
import torch

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
os.environ |= {"MPLBACKEND": "Agg", "OMP_NUM_THREADS": "1"}  # here, so that workers have it before they import NumPy
gc.set_threshold(50_000)  # as in the command line, since torch and Numba leave very many objects to go through
if rehearsal.IS_ON:
    rehearsal.begin()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (rehearsal.IS_ON or torch.cuda.is_available()):
        pytest.skip("no GPU")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """A cold cache for each test session, shared by its workers. `.ci/run` gives one for all its sessions."""
    base = tmp_path_factory.getbasetemp()
    cold = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "kernels"
    os.environ.setdefault("PBLAB_CACHE", str(cold))


@pytest.fixture(autouse=True)
def _own_folder_and_one_thread(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)


@pytest.fixture
def no_figure(monkeypatch):
    """Drawing its folder's figure takes most of a small run's time."""
    monkeypatch.setattr("pblab._driver.checkpointer.overview_pixels", lambda curves: np.zeros((2, 2, 3), np.uint8))


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process, and gives its status, output and errors."""
    import shlex
    import warnings

    from pblab._cli import main

    def run(line):
        with warnings.catch_warnings(action="default"):
            status = main(shlex.split(line))
        return status, *capsys.readouterr()

    return run
