"""A rule as a Triton function. Importing this needs Triton."""

import contextlib
import functools
import importlib.util
import tempfile
from pathlib import Path
from typing import Any

import torch
import triton

from pblab._compiler.program import Program
from pblab._core.validation import Floats
from pblab._engines.base import program_of
from pblab._engines.cpu.cache import digest
from pblab._engines.cuda import gpu_kernel
from pblab._rule.rule import INPUTS
from pblab._rule.validated import ValidatedRule

PLAIN_ARITHMETIC = {"enable_fp_fusion": False}  # or a rule would round unlike torch
if not triton.__version__.startswith("3.5."):  # which refuses this option, and flushes float32's denormals to 0
    PLAIN_ARITHMETIC["enable_reflect_ftz"] = False


def jitted(rule: ValidatedRule) -> Any:
    return _from_source(_rule_source(program_of(rule), rule.dtype))


def constants_of(rule: ValidatedRule, device: torch.device) -> torch.Tensor:
    return torch.tensor([*program_of(rule).constants, 0.0], dtype=torch.float64, device=device)  # never empty


def current(device: torch.device) -> Any:
    """Triton launches on the current GPU. Its interpreter takes CPU tensors."""
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


def rule_values(rule: ValidatedRule, inputs: dict[str, Floats], device: torch.device) -> Floats:
    columns = gpu_kernel.RuleInputs(**{name: torch.tensor(inputs[name], device=device) for name in INPUTS})
    results = torch.empty_like(columns.u)
    with current(device):
        launch = gpu_kernel.evaluate[(len(results),)]
        launch(columns, constants_of(rule, device), results, jitted(rule), **PLAIN_ARITHMETIC)
    return results.cpu().numpy()


def _rule_source(program: Program, dtype: torch.dtype) -> str:
    casts = [f"{name} = {name}.to(real)" for name in INPUTS if program.reads(name)]
    loads = [f"c{k} = tl.load(constants + {k}).to(real)" for k in range(len(program.constants))]
    real = f"real: tl.constexpr = {str(dtype).replace('torch', 'tl')}"
    body = "\n    ".join([real, *casts, *loads, *program.lines("triton"), f"return {program.result}"])
    imports = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n"
    imports += f"from {gpu_kernel.__name__} import divide, root\n"
    return f"{imports}\n\n@triton.jit\ndef rule({', '.join(INPUTS)}, constants):\n    {body}\n"


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="pblab-")


@functools.cache
def _from_source(source: str) -> Any:
    """Triton reads a function's text from a real file. It keeps its own cache of what it compiles."""
    path = Path(_scratch().name, f"pblab_rule_{digest(source)}.py")
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.rule
