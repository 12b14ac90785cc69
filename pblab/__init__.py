"""A laboratory for on-line learning rules on biased inputs."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pblab._core import __version__ as __version__

# `rules` and `experiments` are links to top-level folders. A clone on Windows has files in their place.
if not (Path(__file__).parent / "rules").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

if TYPE_CHECKING:
    from pblab import remedies, theory
    from pblab._api.check import check_rule
    from pblab._api.compare import compare
    from pblab._api.examples import examples
    from pblab._api.load import load
    from pblab._api.simulate import simulate
    from pblab._api.sweep import sweep
    from pblab._api.train import train
    from pblab._api.tune import tune
    from pblab._classifier.estimator import Classifier as Classifier
    from pblab._core.data import Data
    from pblab._core.gaussian import Gaussian
    from pblab._core.problem import Problem, Start
    from pblab._results.curves import Curves
    from pblab._results.sweep import Sweep
    from pblab._results.verdict import Agreement
    from pblab._rule.loading import load_rule
    from pblab._rule.remedy import Remedy
    from pblab._rule.rule import DeltaRule, Example, Rule

__all__ = [
    "Agreement",
    "Curves",
    "Data",
    "DeltaRule",
    "Example",
    "Gaussian",
    "Problem",
    "Remedy",
    "Rule",
    "Start",
    "Sweep",
    "check_rule",
    "compare",
    "examples",
    "load",
    "load_rule",
    "remedies",
    "simulate",
    "sweep",
    "theory",
    "train",
    "tune",
]

# Each name is imported at its first use, so that `pblab --help` and `load` do not wait for torch.
_HOMES = {
    "Agreement": "_results.verdict",
    "Curves": "_results.curves",
    "Data": "_core.data",
    "DeltaRule": "_rule.rule",
    "Example": "_rule.rule",
    "Gaussian": "_core.gaussian",
    "Problem": "_core.problem",
    "Remedy": "_rule.remedy",
    "Rule": "_rule.rule",
    "Start": "_core.problem",
    "Sweep": "_results.sweep",
    "check_rule": "_api.check",
    "compare": "_api.compare",
    "examples": "_api.examples",
    "load": "_api.load",
    "load_rule": "_rule.loading",
    "simulate": "_api.simulate",
    "sweep": "_api.sweep",
    "train": "_api.train",
    "tune": "_api.tune",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("remedies", "theory"):
            return importlib.import_module(f"pblab.{name}")
        if name == "Classifier":  # it needs an extra, so `from pblab import *` leaves it out
            from pblab._core.extras import optional

            if not hasattr(optional("sklearn.utils.validation", "pblab.Classifier"), "validate_data"):
                raise ImportError("pblab.Classifier needs scikit-learn 1.6 or later: pip install -U scikit-learn.")
            return importlib.import_module("pblab._classifier.estimator").Classifier
        if name not in _HOMES:
            raise AttributeError(f"module 'pblab' has no attribute {name!r}")
        return getattr(importlib.import_module(f"pblab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
