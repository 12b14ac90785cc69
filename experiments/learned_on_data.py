"""Does a network that is trained on a data set beat tuned rules there, and does it carry over to other sets?

It takes two sets that scikit-learn bundles. --data gives files or folders of your own in their place, separated by
commas, and --positive their labels +1. Each set is split --splits times, with a quarter of its rows for the test.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pblab
from pblab.experiments import Experiment

LEARNED = "network, trained on this set"
ELSEWHERE = "network, trained on the others"
BEST_RATE = "logistic, best η in hindsight"
RATES = np.geomspace(0.01, 100, 17).tolist()


def annealed(J: torch.Tensor, u: torch.Tensor, T: torch.Tensor, *, t: torch.Tensor, t0: float = 3.0) -> torch.Tensor:
    """`logistic`, with a rate that falls."""
    return torch.sigmoid(-3 * u * T) / (1 + t / t0)


def data_sets(experiment: Experiment) -> dict[str, list[pblab.Data]]:
    """The splits of each."""
    options = experiment.options
    sources: dict[str, Any] = {"digits": ("digits", [1, 3, 5, 7, 9]), "breast_cancer": ("breast_cancer", None)}
    if options.data:
        places = map(Path, options.data.split(","))
        files = [file for place in places for file in (sorted(place.glob("[!.]*")) if place.is_dir() else [place])]
        positive = options.positive.split(",") if options.positive else None
        sources = {file.name.removesuffix(".npz"): (file, positive) for file in files}
    splits = range(experiment.size(int(options.splits), 1))
    return {
        name: [pblab.Data.read(file, positive=positive, test=0.25, split=split, intercept=True) for split in splits]
        for name, (file, positive) in sources.items()
    }


def trained_network(experiment: Experiment, label: str, problem: Any, t: float) -> Any:
    folder = experiment.out / label / "training"
    steps = experiment.size(40, 1)
    overwrite = experiment.options.overwrite
    return pblab.train("network", problem, t, steps=steps, lr=0.03, out=folder, overwrite=overwrite).rule


def errors_on_split(experiment: Experiment, label: str, data: pblab.Data, t: float, elsewhere: Any) -> dict[str, Any]:
    """Each learner's test error in each run. Only `BEST_RATE` has seen the test rows."""
    runs = experiment.size(64, 2)
    with warnings.catch_warnings(action="ignore"):  # the error is flat at large rates, so a search may end on a bound
        constant = pblab.tune("logistic", data, t)
        falling = pblab.tune(annealed, data, t, eta=(0.01, 1000), parameters={"t0": (0.01, 100)})
    learners: dict[str, tuple[Any, dict[str, Any]]] = {
        LEARNED: (trained_network(experiment, label, data, t), {}),
        ELSEWHERE: (elsewhere, {}),
        "network, untrained": ("network", {}),
        "logistic, tuned η": ("logistic", {"eta": constant.eta}),
        "logistic, tuned schedule": (falling.rule, {"eta": falling.eta}),
        "probit+standardised": ("probit+standardised", {"start": pblab.Start(Q=0)}),
    }
    errors = {
        name: experiment.simulate(f"{label}/{name}", rule, data, [t], runs=runs, theory=False, **options).E_g[:, 0]
        for name, (rule, options) in learners.items()
        if rule is not None
    }
    grid = pblab.sweep("logistic", [t], problem=data, eta=RATES, runs=runs, theory=False)
    errors[BEST_RATE] = grid.best("eta").curves(0).E_g[:, 0]
    return errors


def standard_error(errors: np.ndarray) -> float:
    """Of the mean over [splits, runs]: from the splits, which is the larger part, or with one from the runs."""
    samples = errors.mean(1) if len(errors) > 1 else errors[0]
    return float(samples.std(ddof=1) / samples.size**0.5)


def main() -> None:
    experiment = Experiment(__file__, __doc__, data="", positive="", splits="2")
    t = experiment.size(20, 0.3)
    sets = data_sets(experiment)
    figure, panels = experiment.figure(columns=len(sets))

    for axes, (name, splits) in zip(np.atleast_1d(panels), sets.items(), strict=True):
        others = [sets[other][0] for other in sets if other != name]
        elsewhere = trained_network(experiment, f"without {name}", others, t) if others else None
        found = [errors_on_split(experiment, f"{name}/split={k}", data, t, elsewhere) for k, data in enumerate(splits)]
        errors = {learner: np.array([split[learner] for split in found]) for learner in found[0]}
        for place, (learner, values) in enumerate(errors.items()):
            excess = values - errors[LEARNED]
            finding = f"{name}: {learner} has the test error {values.mean():.2%} at t = {t:g}"
            if learner != LEARNED:
                finding += f", {excess.mean():+.2%} ± {standard_error(excess):.2%} from the trained network"
            experiment.report(finding, excess.mean() > 0 if learner == BEST_RATE else None)
            rows = np.full(len(values), place)
            experiment.plot(axes, f"{name}, {learner}", 100 * values.mean(1), rows, "C0o", ms=3, alpha=0.6)
            experiment.plot(axes, f"{name}, {learner}, mean", 100 * values.mean(), place, "k|", ms=14)
        axes.set_yticks(range(len(errors)), list(errors) if axes is figure.axes[0] else [])
        axes.set(xlabel=f"test error at $t$ = {t:g} in %, by split", title=experiment.text(name), xlim=(0, None))
        axes.invert_yaxis()
    experiment.save(figure)


if __name__ == "__main__":
    main()
