"""Describes the host for `make gpu`, and exits with 1 if it lacks a package or a GPU."""

import importlib.metadata
import os
import platform
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

FOR_THE_TESTS = ["triton", "hypothesis", "pytest", "pytest-timeout", "pytest-xdist"]


def version_of(package):
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def main():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    needs = [Requirement(need) for need in (*project["dependencies"], *FOR_THE_TESTS)]
    versions = {need.name: version_of(need.name) for need in needs}
    print(f"Python {platform.python_version()} on {platform.platform()}, with {os.cpu_count()} cores")
    print(", ".join(f"{package} {version}" for package, version in versions.items() if version))
    if missing := [package for package, version in versions.items() if not version]:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}. Install those, or give another as make gpu PYTHON=...")
    for need in needs:
        if not need.specifier.contains(versions[need.name], prereleases=True):
            print(f"pblab needs {need}, so {versions[need.name]} may be the cause of a failure or a hang.")

    import rehearsal
    import torch

    if rehearsal.IS_ON:
        print("A rehearsal under Triton's interpreter. No GPU is used, and the speeds say nothing about one.")
    elif torch.cuda.is_available():
        print(f"CUDA {torch.version.cuda}, {torch.cuda.get_device_properties(0)}")
    else:
        sys.exit(f"torch {torch.__version__} sees no GPU. To rehearse without one: TRITON_INTERPRET=1 make gpu")


if __name__ == "__main__":
    main()
