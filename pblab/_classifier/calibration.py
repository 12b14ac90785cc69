"""Probabilities from any rule's fields: the softmax of β times them, with β learned from each row before the rule is.

β is a gain over the fields' usual range, so it suits a student of any length, and one that grows.
"""

import math

import numpy as np

from pblab._core.validation import Floats, Integers

ROWS, MEAN_WEIGHT, LOG_RANGE, LOG_GAIN, CURVATURE = range(5)  # the places in a calibration, which starts as zeros
SIZE = 5
_WINDOW = 1000  # rows that it remembers. They fix β to some per cent, and it still follows a change
_LONGEST_STEP = 0.5  # of ln β, since Newton's step is a local one
_LEAST_LOG_GAIN = -4.0  # where all answers are about even. From lower it would not come back, as the gradient vanishes
_LARGEST_EXPONENT = 700.0  # that float64 takes


def beta_of(calibration: Floats) -> float:
    return math.exp(min(calibration[LOG_GAIN] - calibration[LOG_RANGE], _LARGEST_EXPONENT))


def doubt_of(calibration: Floats) -> float:
    """The share of the probability that is spread evenly. So few rows make nothing sure, and no row costs much."""
    return float(1 / (calibration[ROWS] + 1))


def calibrate(calibration: Floats, fields: Floats, label: int, weight: float) -> None:
    """One step of Newton's method on the log loss, in ln β. Numba compiles it too.

    There is a field for each class. A row that the rule has met before has the weight 0, and only tells their range.
    """
    highest = lowest = fields[0]
    for field in fields:
        highest = max(highest, field)
        lowest = min(lowest, field)
    if not 0 < highest - lowest < math.inf:
        return

    beta = beta_of(calibration)
    doubt = doubt_of(calibration)
    calibration[ROWS] += weight > 0
    share = 1 / min(max(calibration[ROWS], 1), _WINDOW)
    calibration[LOG_RANGE] += share * (math.log(highest - lowest) - calibration[LOG_RANGE])
    if weight == 0:
        return
    calibration[MEAN_WEIGHT] += share * (weight - calibration[MEAN_WEIGHT])

    total = mean = square = 0.0
    for field in fields:
        logit = max(beta * (field - highest), -_LARGEST_EXPONENT)
        odds = math.exp(logit)
        total += odds
        mean += odds * logit
        square += odds * logit * logit
    mean /= total
    own = max(beta * (fields[label] - highest), -_LARGEST_EXPONENT)
    explained = (1 - doubt) * math.exp(own) / total
    influence = weight / calibration[MEAN_WEIGHT] * explained / (explained + doubt / fields.size)

    calibration[CURVATURE] *= 1 - 1 / _WINDOW
    calibration[CURVATURE] += influence * (square / total - mean * mean)
    step = influence * (own - mean) / (calibration[CURVATURE] + 1)
    step = max(-_LONGEST_STEP, min(step, _LONGEST_STEP))
    calibration[LOG_GAIN] = max(calibration[LOG_GAIN] + step, _LEAST_LOG_GAIN)


def probabilities(calibration: Floats, fields: Floats, answers: Integers, error: float) -> Floats:
    """As [rows, classes], with the largest at each row's answer.

    Until it has met a row with unequal fields, all it knows is the `error`, which is the share of wrong answers.
    """
    rows = np.arange(len(fields))
    classes = fields.shape[1]
    if calibration[ROWS]:
        with np.errstate(over="ignore", under="ignore"):
            found = np.exp(beta_of(calibration) * (fields - fields[rows, answers, None]))
            doubt = doubt_of(calibration)
            found *= (1 - doubt) / found.sum(1, keepdims=True)
    else:
        doubt = min(error * classes / (classes - 1), 1)
        found = np.zeros_like(fields)
        found[rows, answers] = 1 - doubt
    found += doubt / classes
    found[rows, answers] = np.nextafter(found[rows, answers], 1)  # which breaks a tie
    return found
