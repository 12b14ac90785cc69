"""Imported by the server from which `test_checkpoints.py` forks runs, so that each starts at once."""

import importlib

import pblab

for module in ("pblab._driver.checkpointer", "pytest", "support"):
    importlib.import_module(module)
pblab.simulate("logistic", pblab.Problem(N=3), 0)
