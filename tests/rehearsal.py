"""A stand-in for a GPU: CPU tensors, with the Triton kernel under its interpreter. It needs TRITON_INTERPRET=1.

As a script it is the command line of pblab, with the stand-in as the device `cpu:0`.
"""

import os
import sys

import numpy as np
import torch
from scipy import special

from pblab._compiler.program import OPERATORS
from pblab._engines.choice import EngineChoice

IS_ON = os.environ.get("TRITON_INTERPRET") == "1"
STAND_IN = "cpu:0"


def size(full, rehearsed):
    """The interpreter takes up to a tenth of a second for one example."""
    return rehearsed if IS_ON else full


def begin():
    _give_the_stand_in_the_engines_of_cuda()
    _use_numpy_for_libdevice()
    _let_a_scalar_bound_a_loop()


def _give_the_stand_in_the_engines_of_cuda():
    choose = EngineChoice.of

    def choose_as_for_cuda(name, needs, device):
        return choose(name, needs, torch.device("cuda") if device == torch.device(STAND_IN) else device)

    EngineChoice.of = staticmethod(choose_as_for_cuda)


def _use_numpy_for_libdevice():
    """The interpreter cannot call NVIDIA's mathematical library. Compiling checks that it has these names."""
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.runtime.interpreter import GridExecutor, TensorHandle

    def stand_in(function):
        def call(*arguments):
            data = [argument.handle.data for argument in arguments]
            return tl.tensor(TensorHandle(function(*data).astype(data[0].dtype), arguments[0].dtype), arguments[0].type)

        return call

    for operator in OPERATORS.values():
        if operator.triton.startswith("libdevice."):
            name = operator.triton.removeprefix("libdevice.").partition("(")[0]
            setattr(libdevice, name, stand_in(getattr(np, name, None) or getattr(special, name)))
    GridExecutor.__call__ = np.errstate(all="ignore")(GridExecutor.__call__)  # a GPU does not warn of an overflow


def _let_a_scalar_bound_a_loop():
    """Before Triton 3.7 the interpreter takes int() of an array, which NumPy refuses from 2.4 on."""
    from triton.runtime import interpreter

    patch = interpreter._patch_lang_tensor

    def patch_further(tensor, *rest):
        patch(tensor, *rest)
        tensor.__index__ = lambda self: int(self.handle.data.item())

    interpreter._patch_lang_tensor = patch_further


if __name__ == "__main__":
    from pblab._cli import main

    begin()
    sys.exit(main())
