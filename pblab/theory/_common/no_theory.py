"""The theory's way to decline."""


class NoTheory(ValueError):
    """No theory applies here. The message says why."""
