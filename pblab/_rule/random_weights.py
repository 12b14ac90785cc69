"""Weights that a rule draws at random when it is built, as torch's layers do.

They differ in each process, so they are no setting of the user's. A stored run lends its own to the rule that is to
carry it on, unless the user has seeded the two differently.
"""

from typing import Any, NamedTuple

import torch

from pblab._compiler.calling import RuleError
from pblab._rule.parameters import rebuilt_from
from pblab._rule.rule import Rule, layers

_OTHER_SEED = 2**31 - 19
_CHOSEN_BELOW = 2**32  # an unseeded torch takes 64 random bits


class RandomWeights(NamedTuple):
    names: list[str]  # in the rule's state_dict, of those that are still as they were drawn
    seed: int | None  # torch's, if the user chose one

    def may_borrow_from(self, stored: dict[str, Any] | None) -> bool:
        """`stored` is what the folder has of its own rule, or None for a folder that does not say."""
        if stored is None:
            return bool(self.names)
        seeds = {self.seed, stored["seed"]} - {None}
        return bool(self.names) and self.names == stored["names"] and len(seeds) < 2


def random_weights(rule: Rule) -> RandomWeights:
    paths = {id(module): path for path, module in rule.named_modules()}
    names: list[str] = []
    seed = None
    for layer in layers(rule):
        if drawn := _drawn_by(layer):
            names += [f"{paths[id(layer)]}.{name}".lstrip(".") for name in drawn]
            seed = _chosen_seed(layer)
    return RandomWeights(names, seed)


def _drawn_by(layer: Rule) -> list[str]:
    live = {name: value for name, value in layer.state_dict().items() if isinstance(value, torch.Tensor)}
    if not live:
        return []
    try:
        same, other = (
            rebuilt_from(layer, states).state_dict()
            for states in (layer._provenance.random_state, torch.Generator().manual_seed(_OTHER_SEED).get_state())
        )
    except RuleError:  # the user built it, by means that pblab does not know
        return []

    def equal(name: str, weights: dict[str, torch.Tensor]) -> bool:
        return name in weights and torch.equal(live[name], weights[name].to(live[name]))

    return [name for name in live if equal(name, same) and not equal(name, other)]


def _chosen_seed(layer: Rule) -> int | None:
    assert layer._provenance.random_state is not None  # or its weights could not have been drawn again
    seed = torch.Generator().set_state(layer._provenance.random_state).initial_seed()
    return seed if seed < _CHOSEN_BELOW else None
