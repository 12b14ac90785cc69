"""Libraries that pblab can do without."""

import importlib
from typing import Any


def optional(module: str, purpose: str) -> Any:
    """A module of the extra `data`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0].replace("sklearn", "scikit-learn")
        raise ImportError(
            f'{purpose} needs {package}: pip install {package}, or pblab with the extra "data".'
        ) from error
