"""The vocabulary that every other layer shares. Nothing here imports torch."""

__version__ = "0.4.0"
