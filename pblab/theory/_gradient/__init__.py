"""The solvers' errors as tensors with a gradient."""
