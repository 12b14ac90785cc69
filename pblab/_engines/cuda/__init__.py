"""The engine that Triton compiles."""
