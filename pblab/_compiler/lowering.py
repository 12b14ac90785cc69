"""torch's functions, written in the operators of the scalar program. Each has torch's own argument names."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from pblab._compiler.program import OPERATORS, Program, Step


class Term:
    """A node of an expression: an operator on other terms, an input, or a constant."""

    def __init__(self, operator: str, *operands: Term | float, value: float = 0.0) -> None:
        self.operator = operator
        self.operands = tuple(map(term, operands))
        self.value = value

    def __add__(self, other: Term | float) -> Term:
        return Term("add", self, other)

    def __sub__(self, other: Term | float) -> Term:
        return Term("sub", self, other)

    def __mul__(self, other: Term | float) -> Term:
        return Term("mul", self, other)

    def __truediv__(self, other: Term | float) -> Term:
        return Term("div", self, other)

    def __neg__(self) -> Term:
        return Term("neg", self)

    def __lt__(self, other: Term | float) -> Term:
        return Term("lt", self, other)

    def __gt__(self, other: Term | float) -> Term:
        return Term("lt", other, self)


def term(value: Term | float) -> Term:
    return value if isinstance(value, Term) else Term("constant", value=float(value))


def truth(x: Term | float) -> Term:
    return Term("ne", x, 0)


def where(condition: Term, x: Term | float, other: Term | float) -> Term:
    return Term("where", condition, x, other)


def trunc(x: Term) -> Term:
    return where(x < 0, -Term("floor", -x), Term("floor", x))


def _maximum(x: Term, other: Term | float) -> Term:
    return where(Term("ne", x, x) + (x > other), x, other)  # NaN on either side wins, as in torch


def _minimum(x: Term, other: Term | float) -> Term:
    return where(Term("ne", x, x) + (x < other), x, other)


def _clamp(x: Term, min: Term | float | None = None, max: Term | float | None = None) -> Term:
    raised = x if min is None else _maximum(x, min)
    return raised if max is None else _minimum(raised, max)


def _remainder(x: Term, other: Term) -> Term:
    rest = Term("fmod", x, other)
    return where(truth(rest) * Term("ne", rest < 0, other < 0), rest + other, rest)


def _div(x: Term, other: Term, *, rounding_mode: str | None = None) -> Term:
    if rounding_mode == "floor":  # from the remainder, since 1 // 0.1 is 9
        return where(truth(other), Term("round", (x - _remainder(x, other)) / other), x / other)
    return trunc(x / other) if rounding_mode else x / other


def _sigmoid(x: Term) -> Term:
    return term(1) / (Term("exp", -x) + 1)


def _softplus(x: Term, beta: Term | float = 1.0, threshold: Term | float = 20.0) -> Term:
    return where(x * beta > threshold, x, Term("log1p", Term("exp", x * beta)) / beta)


def _logaddexp(x: Term, other: Term | float) -> Term:
    distance = where(Term("eq", x, other), 0, Term("abs", x - other))
    return _maximum(x, other) + Term("log1p", Term("exp", -distance))


def _ndtr(x: Term) -> Term:
    return (Term("erf", x * math.sqrt(0.5)) + 1) * 0.5


def _gelu(x: Term, approximate: str = "none") -> Term:
    if approximate == "none":
        return x * _ndtr(x)
    return x * (Term("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5


def _erfcx(x: Term) -> Term:
    """exp(x²) erfc(x). From 8 on, before float32 underflows, it is Laplace's continued fraction."""
    fraction = x
    for k in range(12, 0, -1):
        fraction = x + term(k / 2) / fraction
    return where(x < 8, Term("exp", x * x) * Term("erfc", x), term(math.pi**-0.5) / fraction)


def _log_ndtr(x: Term) -> Term:
    z = x * math.sqrt(0.5)
    return where(x < -1, Term("log", _erfcx(-z) * 0.5) - z * z, Term("log1p", Term("erfc", z) * -0.5))


def _finite(x: Term) -> Term:
    return Term("abs", x) < math.inf


def _operator(name: str) -> Callable[..., Term]:
    return lambda x, other=None: Term(name, x) if other is None else Term(name, x, other)


def _swapped(function: Callable[..., Term]) -> Callable[..., Term]:
    return lambda x, other: function(other, x)


_BY_NAMES: dict[str, Callable[..., Any]] = {
    **{name: _operator(name) for name in OPERATORS},
    "add radd iadd": lambda x, other, *, alpha=None: x + (other if alpha is None else other * alpha),
    "sub subtract isub": lambda x, other, *, alpha=None: x - (other if alpha is None else other * alpha),
    "rsub": _swapped(_operator("sub")),
    "multiply rmul imul": _operator("mul"),
    "div divide true_divide truediv itruediv idiv": _div,
    "rdiv rtruediv": lambda x, other: term(1) / x * other,
    "floor_divide floordiv ifloordiv": lambda x, other: _div(x, other, rounding_mode="floor"),
    "remainder mod imod": _remainder,
    "negative": _operator("neg"),
    "absolute": _operator("abs"),
    "pow ipow float_power": lambda x, exponent: Term("pow", x, exponent),
    "rpow": _swapped(_operator("pow")),
    "square": lambda x: x * x,
    "reciprocal": lambda x: term(1) / x,
    "rsqrt": lambda x: term(1) / Term("sqrt", x),
    "hypot": lambda x, other: Term("sqrt", x * x + other * other),
    "lerp": lambda x, end, weight: x + (end - x) * weight,
    "round": lambda x: Term("round", x),
    "ceil": lambda x: -Term("floor", -x),
    "trunc fix": trunc,
    "frac": lambda x: x - trunc(x),
    "less": _operator("lt"),
    "less_equal": _operator("le"),
    "not_equal": _operator("ne"),
    "gt greater": _swapped(_operator("lt")),
    "ge greater_equal": _swapped(_operator("le")),
    "logical_and": lambda x, other: truth(x) * truth(other),
    "logical_or": lambda x, other: truth(x) + truth(other),
    "logical_xor": lambda x, other: Term("ne", truth(x), truth(other)),
    "logical_not": lambda x: Term("eq", x, 0),
    "isnan": lambda x: Term("ne", x, x),
    "isinf": lambda x: Term("eq", Term("abs", x), math.inf),
    "isfinite": _finite,
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "setitem": lambda x, mask, value: where(mask, value, x),
    "maximum max": _maximum,
    "minimum min": _minimum,
    "clamp clip": _clamp,
    "clamp_min": lambda x, min: _maximum(x, min),
    "clamp_max": lambda x, max: _minimum(x, max),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: _clamp(x, min_val, max_val),
    "relu": lambda x: _maximum(x, 0),
    "relu6": lambda x: _clamp(x, 0, 6),
    "leaky_relu": lambda x, negative_slope=0.01: where(x > 0, x, x * negative_slope),
    "elu": lambda x, alpha=1.0: where(x > 0, x, Term("expm1", x) * alpha),
    "threshold": lambda x, threshold, value: where(Term("le", x, threshold), value, x),
    "hardsigmoid": lambda x: _clamp(x + 3, 0, 6) / 6,
    "mish": lambda x: x * Term("tanh", _logaddexp(x, 0)),
    "logit": lambda x: Term("log", x / (term(1) - x)),
    "heaviside": lambda x, values: where(Term("eq", x, 0), values, x > 0),
    "sign sgn": lambda x: (x > 0) - (x < 0),
    "exp2": lambda x: Term("pow", 2, x),
    "log2": lambda x: Term("log", x) / math.log(2),
    "log10": lambda x: Term("log", x) / math.log(10),
    "logaddexp": _logaddexp,
    "sigmoid expit": _sigmoid,
    "log_sigmoid": lambda x: -_logaddexp(-x, 0),
    "softplus": _softplus,
    "softsign": lambda x: x / (Term("abs", x) + 1),
    "silu": lambda x: x * _sigmoid(x),
    "gelu": _gelu,
    "celu": lambda x, alpha=1.0: where(x > 0, x, Term("expm1", x / alpha) * alpha),
    "selu": lambda x: where(x > 0, x, Term("expm1", x) * 1.6732632423543772) * 1.0507009873554805,
    "prelu": lambda x, weight: where(x > 0, x, x * weight),
    "hardswish": lambda x: x * _clamp(x + 3, 0, 6) / 6,
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "erfcx": _erfcx,
    **{f"arc{name}": _operator(f"a{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
SPELLINGS = {name: function for names, function in _BY_NAMES.items() for name in names.split()}

# On integers these work bit by bit, which the program cannot.
ON_BOOLS = {
    **{name: SPELLINGS[f"logical_{word}"] for word in ("and", "or", "xor") for name in (word, f"r{word}", f"i{word}")},
    **{f"bitwise_{word}": SPELLINGS[f"logical_{word}"] for word in ("and", "or", "xor", "not")},
    "invert": SPELLINGS["logical_not"],
}


def flatten(last: Term, assigned: Mapping[str, Term]) -> Program:
    """The steps that lead to a result and to the new values of some memory."""
    steps: list[Step] = []
    constants: list[float] = []
    names: dict[Term, str] = {}
    pending = [*assigned.values(), last]
    while pending:  # no recursion: an unrolled loop may be thousands of steps deep
        node = pending[-1]
        if missing := [operand for operand in node.operands if operand not in names]:
            pending.append(missing[0])
            continue
        if pending.pop() in names:
            continue
        if node.operator == "constant":
            names[node] = f"c{len(constants)}"
            constants.append(node.value)
        elif node.operands:
            names[node] = f"v{len(steps)}"
            steps.append(Step(names[node], node.operator, tuple(names[operand] for operand in node.operands)))
        else:
            names[node] = node.operator
    assignments = tuple((name, names[value]) for name, value in assigned.items())
    return Program(tuple(steps), tuple(constants), names[last], assignments)
