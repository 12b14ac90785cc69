"""A source from outside the package: the teacher model with every label flipped."""

from pblab._rule.sourcing import source_of
from pblab._sources.source import Source


class Flipped(Source):
    has_teacher = True

    def __init__(self, problem):
        self.model = source_of(problem)
        self.N = problem.N
        self.name = f"flipped {problem}"

    def examples(self, seed, run, first, count):
        inputs, labels = self.model.examples(seed, run, first, count)
        return inputs, -labels

    def mean_input(self):
        return self.model.mean_input()

    def lambda2(self, seed, runs):
        return self.model.lambda2(seed, runs)

    def first_weights(self, start, seed, runs, units):
        return self.model.first_weights(start, seed, runs)

    def quantities(self, records, lambda2):
        found = self.model.quantities(records, lambda2)
        return found | {"E_g": 1 - found["E_g"]}
