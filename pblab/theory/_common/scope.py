"""What each of the theory's solvers supports."""

from pblab._core.support import Support, Unsupported
from pblab._rule.setup import LearningSetup
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.slow_memory import require_slow_on_probes

_LIMIT = "the theory follows a student that steps along fresh inputs"

GRADIENT = Support.of(
    *("bias", "noise", "inputs=gaussian", "drift", "schedule", "weight_decay"),
    *("t", "omega", "theta", "lambda1", "lambda2", "memory", "update_memory", "uncompiled"),
    limit=_LIMIT,
)
STATIONARY_LAW = Support.of(*GRADIENT.needs, limit=_LIMIT)
# Given vectors enter through their overlaps.
ON_MODEL = Support.of(*GRADIENT.needs, "teacher", "student", "several students", limit=_LIMIT)
# What takes a problem from the paper's model to the flow.
WIDER = frozenset(("delta", "output", "units", "target", "teachers", "regression", "batch", "spectrum", "clusters"))
FLOW = Support.of(*(ON_MODEL.needs - {"lambda1"}), *WIDER, limit="the flow follows the overlaps of normal fields")
ON_DATA = Support.of(
    *("order=random", "order=shuffled", "order=given", "schedule", "weight_decay", "student"),
    *("t", "memory", "update_memory", "uncompiled"),
    only_for=["data"],
    limit="on data the theory follows one perceptron, from one start and with one input at a time",
)
ON_FINITE_SET = Support.of(
    *("bias", "noise", "inputs=gaussian", "schedule", "weight_decay", "t", "uncompiled"),
    only_for=["training_set"],
    limit="on a finite training set the theory follows the paper's model, a random start and a rule without memory",
)
CLOSED_FORMS = Support.of(
    "bias",
    "inputs=gaussian",
    limit="the paper's closed form is for fresh examples and a fixed teacher without noise",
)


def require_theory(support: Support, setup: LearningSetup, last: float) -> None:
    """For a solution up to the time `last`, of a setup whose remedies have settled."""
    try:
        support.require(setup.spec().needs())
    except Unsupported as reason:
        raise NoTheory(str(reason)) from None
    require_slow_on_probes(setup, last)
