"""The options that several commands share, and their way into the library's arguments."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Callable, Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pblab._core.problem import Problem, Start
from pblab._core.spec import PROBLEM_FIELDS
from pblab._core.validation import positive, whole

if TYPE_CHECKING:
    from pblab._core.data import Data
    from pblab._rule.rule import Rule
    from pblab._rule.schedule import EtaLike

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def number(text: str) -> int | float | None:
    """An int where it is written as one or is too large for a float to hold."""
    try:
        value = Decimal(text.replace("−", "-"))
        return int(value) if re.fullmatch(r"\s*[-+]?[\d_]+\s*", text) else float(value)
    except (InvalidOperation, ValueError):
        return None


class Number(click.ParamType):  # type: ignore[type-arg]
    name = "number"

    def __init__(self, none: str | None = None) -> None:
        self.none = none

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str) or value == self.none:
            return None if value == self.none else value
        if (parsed := number(value)) is None:
            self.fail(f"{value!r} is not a number. Write it with a point and no commas, as in 0.5 or 1e6.", param, ctx)
        return parsed


def _stacked(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def number_option(flag: str, default: Any, text: str, many: bool = False, none: str | None = None) -> Decorator:
    name = flag.lstrip("-").replace("-", "_")
    default = [default] if many else default
    return click.option(flag, name, type=Number(none), default=default, multiple=many, help=text)


set_option = click.option("--set", "assignments", multiple=True, metavar="NAME=VALUE", help="A rule's parameter.")


def problem_options(many: bool = False) -> Decorator:
    """With `many`, the options that a sweep varies take several values."""
    inputs: Any = ["binary"] if many else "binary"
    return _stacked(
        click.argument("rules", nargs=-1, required=True, metavar="RULE..."),
        number_option("--N", 1000, "The number of inputs.", many),
        number_option("--bias", 0.0, "The mean a of an input's entries, between -1 and 1.", many),
        number_option("--lambda2", "random", "The teacher's overlap B·A with the bias vector.", many, none="random"),
        number_option("--noise", 0.0, "The probability that a label is flipped.", many),
        click.option("--inputs", default=inputs, multiple=many, metavar="KIND", help="binary or gaussian."),
        number_option(
            "--training-set", "fresh", "The number of examples that every step draws from.", many, none="fresh"
        ),
        number_option("--drift", 0.0, "The rate at which the teacher turns.", many),
        *_DATA_OPTIONS,
    )


start_options = _stacked(
    number_option("--Q0", 1.0, "The student's squared length at the start."),
    number_option("--R0", 0.0, "Its overlap with the teacher."),
    number_option("--S0", 0.0, "Its overlap with the bias vector."),
    number_option("--t-max", 100.0, "The last time, in examples / N."),
    set_option,
)


def model_options(many: bool = False) -> Decorator:
    return _stacked(
        problem_options(many),
        number_option("--eta", 1.0, "The learning rate.", many),
        number_option("--eta-t0", None, "Let the rate decay as eta/(1 + t/t0)^power."),
        number_option("--eta-power", None, "That decay's power, by default 1."),
        number_option("--weight-decay", 0.0, "The decay of the student's weights.", many),
        start_options,
        click.option("--out", metavar="DIR", help="Where the results go, by default a new folder under runs/."),
        click.option("--overwrite", is_flag=True, help="Replace what DIR holds, instead of carrying on."),
    )


_DATA_OPTIONS = (
    click.option(
        "--data", metavar="FILE", help="Learn from a CSV, ARFF, .npz or LIBSVM file, or a set such as digits."
    ),
    click.option("--label", metavar="COLUMN", help="The labels' column, by name or index from 0; by default the last."),
    click.option("--positive", multiple=True, metavar="LABEL", help="The labels that are +1, as in --positive 1,3,5."),
    click.option("--drop", multiple=True, metavar="COLUMN", help="A column to leave out."),
    click.option("--keep", multiple=True, metavar="COLUMN", help="A column that is an input, though it numbers rows."),
    click.option("--decimal", metavar="MARK", help="The file's decimal mark, where that is in doubt."),
    click.option("--header/--no-header", default=None, help="Whether the file has one, where that is in doubt."),
    click.option("--test", metavar="SHARE|FILE", help="The test part: a share of the rows, or a second file."),
    number_option("--split", 0, "The seed of the shuffle that sets that share aside."),
    number_option("--epochs", None, "The last time in passes over the training rows, in place of --t-max."),
    click.option("--order", default="shuffled", metavar="NAME", help="shuffled, given or random."),
    click.option("--scale/--no-scale", default=True, help="Give the data a mean square of 1."),
    click.option("--intercept", is_flag=True, help="Append an input that is always 1."),
)
_PASSED_TO_DATA = ("label", "drop", "keep", "decimal", "header", "split", "order", "scale", "intercept")
progress_option = click.option("--progress/--no-progress", default=True, help="Show a progress bar.")

engine_options = _stacked(
    number_option("--runs", 32, "The number of independent runs."),
    number_option("--seed", 0, "The seed of teachers, starts and examples."),
    click.option("--engine", default="auto", metavar="NAME", help="auto, fused, torch or reduced."),
    click.option("--device", default="cpu", metavar="NAME", help="cpu, cuda or cuda:INDEX."),
)
simulation_options = _stacked(
    engine_options,
    click.option("--dtype", default="float64", metavar="NAME", help="float64 or float32."),
    number_option("--threads", None, "The number of cores to use, by default torch's."),
    click.option("--theory/--no-theory", default=True, help="Solve the theory, and compare."),
    click.option("--figures/--no-figures", default=True, help="Draw figures."),
    click.option("--student", metavar="FILE", help="The first weights, in a .npy file."),
    click.option("--teacher", metavar="FILE", help="The teacher's weights, in a .npy file."),
    progress_option,
)


def _refuse_typed(names: Sequence[str], fault: str) -> None:
    """If any of these options is on the command line."""
    origin = click.get_current_context().get_parameter_source
    if typed := [name for name in names if origin(name) == click.core.ParameterSource.COMMANDLINE]:
        raise ValueError(f"--{typed[0].replace('_', '-')} {fault}.")


def data_of(options: dict[str, Any]) -> Data | None:
    """It also turns --epochs into the option `t_max`."""
    from pblab._core.data import Data

    if options["data"] is None:
        _refuse_typed((*_PASSED_TO_DATA, "positive", "test", "epochs"), "needs --data")
        return None
    _refuse_typed(PROBLEM_FIELDS, "is a setting of the model, and does not go with --data")
    if options["epochs"] is not None:
        _refuse_typed(["t_max"], "does not go with --epochs")
    labels = [label for text in options["positive"] for label in text.split(",")] or None
    test = options["test"]
    if test is not None and number(test) is not None:
        test = number(test)
    data = Data.read(options["data"], positive=labels, test=test, **{name: options[name] for name in _PASSED_TO_DATA})
    click.echo(data)
    if options["epochs"] is not None:
        options["t_max"] = positive("--epochs", options["epochs"]) * data.epoch
    return data


def problem_of(options: dict[str, Any]) -> Problem | Data:
    return data_of(options) or Problem(**{name: options[name] for name in PROBLEM_FIELDS})


def start_of(options: dict[str, Any]) -> Start:
    return Start(Q=options["Q0"], R=options["R0"], S=options["S0"])


def simulation_arguments(options: dict[str, Any]) -> dict[str, Any]:
    import numpy as np
    import torch

    names = ("runs", "seed", "engine", "device", "dtype", "overwrite", "progress", "theory", "figures", "weight_decay")
    arguments = {name: options[name] for name in names} | {"start": start_of(options)}
    for name in ("student", "teacher"):
        if options[name] is None:
            continue
        try:
            arguments[name] = np.load(Path(options[name]).expanduser(), allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise ValueError(f"--{name} must be a file from numpy.save, but {options[name]} is not: {error}") from None
    if options["threads"] is not None:
        torch.set_num_threads(whole("--threads", options["threads"], 1, 4096))
        arguments["workers"] = torch.get_num_threads() if options["device"] == "cpu" else 1
    return arguments


def parse_assignments(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """Each name's values, in order."""
    values: dict[str, list[Any]] = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not name or not text:
            raise ValueError(f"--set has {assignment!r}, but takes NAME=VALUE, such as --set kappa=0.2.")
        parsed = number(text)
        word = {"true": True, "false": False, "none": None}.get(text.lower(), text)
        values.setdefault(name, []).append(word if parsed is None else parsed)
    return values


def load_rules(names: Sequence[str], assignments: Sequence[str]) -> list[Rule]:
    """Each rule gets those of the parameters that it has."""
    from pblab._rule.loading import variants

    values = parse_assignments(assignments)
    if repeated := [name for name, given in values.items() if len(given) > 1]:
        raise ValueError(f"--set gives {repeated[0]} more than once. To try several values, use pblab sweep.")
    return [rule for (rule,) in variants(names, values)]


def learning_rate(eta: float, options: dict[str, Any]) -> EtaLike:
    from pblab._rule.schedule import PowerDecay

    t0 = options["eta_t0"]
    power = options["eta_power"]
    if t0 is None and power is not None:
        raise ValueError("--eta-power needs --eta-t0, the time at which the decay sets in.")
    return eta if t0 is None else PowerDecay(eta, t0, 1.0 if power is None else power)


def results_folder(out: str | None) -> Path:
    """Call it once the arguments have passed, since it makes the default folder."""
    if out is not None:
        if not out:
            raise ValueError("--out is empty, but must be the path of a folder.")
        return Path(out).expanduser()
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for attempt in itertools.count(1):
        folder = Path("runs", stamp if attempt == 1 else f"{stamp}-{attempt}")
        try:
            folder.mkdir(parents=True)
            break
        except OSError as error:
            if not folder.exists():
                raise ValueError(f"Cannot make the folder {folder}: {error.strerror}. Choose one with --out.") from None
    return folder
