import csv
import itertools
from pathlib import Path

import numpy as np
import pytest
import rehearsal
import torch

import pblab
from pblab._engines.batch import Batch
from pblab._engines.choice import EngineChoice
from pblab._rule.setup import LearningSetup

ROOT = Path(__file__).parent.parent
DELTA_RULES = ("backprop", "lms")
SHIPPED = sorted(path.stem for path in (ROOT / "rules").glob("[a-z]*.py") if path.stem not in DELTA_RULES)
REMEDIES = sorted(path.stem for path in (ROOT / "pblab/remedies").glob("[a-z]*.py"))
WITH_OWN_STEP = ("arow", "kalman", "pa", "pool", "probit", "rls")
PLAIN = [name for name in SHIPPED if name not in WITH_OWN_STEP]
QUANTITIES = ("Q", "R", "S", "E_g", "J", "omega", "theta", "lambda1")
STATE = ("student", "teacher", "measured", "E_t", "mistakes", "memory")
BIASED = pblab.Problem(N=1000, bias=0.5, lambda2=0.287)
SMALL = pblab.Problem(N=51, bias=0.5, lambda2=0.287)
GPU = rehearsal.STAND_IN if rehearsal.IS_ON else "cuda"
DEVICES = ["cpu", pytest.param(GPU, marks=pytest.mark.gpu)]


def reference(name, keys):
    """The table's curves, each as its settings and its columns."""
    with (ROOT / "tests" / "data" / name).open() as file:
        for key, group in itertools.groupby(csv.DictReader(file), lambda row: [row[name] for name in keys]):
            rows = list(group)
            columns = {name: np.array([float(row[name]) for row in rows]) for name in rows[0] if name not in keys}
            yield pytest.param([key[0], *map(float, key[1:])], columns, id="-".join(key))


ENSEMBLES = list(reference("ensembles.csv", ["rule", "N", "bias", "eta", "lambda2", "Q0", "S0", "noise"]))


def ensemble_arguments(settings, columns):
    rule, N, bias, eta, lambda2, Q, S, noise = settings
    problem = pblab.Problem(N=N, bias=bias, lambda2=lambda2, noise=noise)
    return (rule, problem, columns["t"]), {"eta": eta, "start": pblab.Start(Q=Q, S=S)}


def knows_everything(J, u, T, *, t, omega, theta, lambda1, lambda2):
    return (u * T < 0) * (1 + omega * theta) / (1 + t) + 0.1 * torch.tanh(lambda1 - 2 * lambda2)


def batch_of(rule, problem, dtype=torch.float64, eta=1.0, device="cpu", batch=1):
    start = pblab.Start(R=0.3, S=0.3 * (problem.lambda2 or 0))
    setup = LearningSetup.of(rule, problem, eta, start, dtype, batch=batch)
    return Batch(setup, 7, range(2), torch.device(device))


def engine_for(name, batch):
    return EngineChoice.of(name, batch.setup.spec().needs(), batch.device).build(batch)


def assert_identical(first, second, names=("t", "lambda2", *QUANTITIES, *STATE)):
    for name in names:
        np.testing.assert_equal(getattr(first, name), getattr(second, name), err_msg=name)


def assert_engines_agree(rule, problem, times, **options):
    """Returns the curves of the compiled one."""
    fused, plain = (pblab.simulate(rule, problem, times, engine=engine, **options) for engine in ("fused", "torch"))
    tolerance = {"rtol": 1e-9, "atol": 1e-10} if options.get("dtype") != "float32" else {"rtol": 1e-3, "atol": 1e-4}
    for name in (*QUANTITIES, "student", "teacher", "measured", "E_t"):
        if getattr(plain, name) is not None:
            np.testing.assert_allclose(getattr(fused, name), getattr(plain, name), err_msg=name, **tolerance)
    if options.get("dtype") != "float32":
        np.testing.assert_allclose(fused.mistakes, plain.mistakes, rtol=1e-9 if plain.meta["regression"] else 0)
    assert list(fused.memory) == list(plain.memory)
    for name, rows in plain.memory.items():
        np.testing.assert_allclose(fused.memory[name], rows, err_msg=name, **tolerance)
    return fused


def small_data(count=120, N=9, seed=0, **options):
    """Uncentred inputs whose labels no line separates."""
    generator = np.random.default_rng(seed)
    inputs = 0.7 + generator.normal(size=(count, N))
    return pblab.Data(inputs, (inputs - 0.7) @ generator.normal(size=N) + generator.normal(size=count) > 0, **options)


def events(folder):
    """Each scalar tag's (step, value) pairs, in the order written."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    found = {}
    for file in sorted(Path(folder).glob("events.out.tfevents.*")):
        for event in LegacyEventFileLoader(str(file)).Load():
            for value in event.summary.value:
                found.setdefault(value.tag, []).append((event.step, value.simple_value))
    return found


def through_numpy(J, u, T):
    return torch.from_numpy(1 / (1 + np.exp(3 * (u * T).numpy())))


def ignores_gross_mistakes(J, u, T):
    return (u * T <= 0) & (u * T > -0.4 * J)


def standardise(inputs, keep=0.05):
    """`+standardised` from its formulas. For each row, the matrix that maps it to the input that the rule sees."""
    N = inputs.shape[1]
    for m in range(1, len(inputs) + 1):
        mean = inputs[:m].mean(0)
        size = inputs[:m].std(0) + 1e-7 * abs(mean)
        s = 1 / np.where(size > 0, size, np.inf)
        e = s * mean
        k = min(1, np.sqrt(max(keep * N, 1) / (e @ e))) if e.any() else 1
        yield (np.eye(N) - (1 - k) * np.outer(e, e) / (e @ e or 1)) * s
