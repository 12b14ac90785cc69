"""The plugin type of a remedy."""

from typing import Any

from pblab._rule import rule as base
from pblab._rule.loading import as_rule


class Remedy(base.Remedy):
    """A rule that wraps another, `self.rule`, and passes on to it whatever it does not define.

    A method that it does define calls the wrapped rule's itself. `forward(self, J, u, T, **inputs)` gets the keyword
    inputs that the wrapped rule declares.

    Args:
        rule: A `Rule`, a function of (J, u, T), a rule's name or the path of a `.py` file.
    """

    def __init__(self, rule: Any) -> None:
        super().__init__(as_rule(rule))
