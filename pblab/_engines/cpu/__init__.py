"""The engines that Numba compiles."""
