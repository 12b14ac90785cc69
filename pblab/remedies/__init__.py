"""Wrappers that change how any rule learns. They nest, and each has its file's name after a "+"."""

from pblab.remedies.adagrad import Adagrad
from pblab.remedies.averaged import Averaged
from pblab.remedies.centred import Centred
from pblab.remedies.momentum import Momentum
from pblab.remedies.normalised import Normalised
from pblab.remedies.robust import Robust
from pblab.remedies.standardised import Standardised

__all__ = ["Adagrad", "Averaged", "Centred", "Momentum", "Normalised", "Robust", "Standardised"]
