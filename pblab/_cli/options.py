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
import numpy as np

from pblab._core.gaussian import Gaussian, PowerLaw
from pblab._core.problem import Problem, Start
from pblab._core.validation import as_list, positive, whole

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

    def __init__(self, none: str | None = None, listed: bool = False) -> None:
        self.none = none
        self.listed = listed

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str) or value == self.none:
            return None if value == self.none else value
        if self.listed and "," in value:
            return tuple(self.convert(part, param, ctx) for part in value.split(","))
        if (parsed := number(value)) is None:
            self.fail(f"{value!r} is not a number. Write it with a point and no commas, as in 0.5 or 1e6.", param, ctx)
        return parsed


def _stacked(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def number_option(
    flag: str, default: Any, text: str, many: bool = False, none: str | None = None, listed: bool = False
) -> Decorator:
    name = flag.lstrip("-").replace("-", "_")
    default = as_list(default) if many else default
    return click.option(flag, name, type=Number(none, listed), default=default, multiple=many, help=text)


set_option = click.option(
    "--set", "assignments", multiple=True, metavar="NAME=VALUE", help="A parameter of a rule or of the target."
)


def problem_options(many: bool = False) -> Decorator:
    """With `many`, the options that a sweep varies take several values."""
    inputs: Any = ["binary"] if many else "binary"
    return _stacked(
        click.argument("rules", nargs=-1, required=True, metavar="RULE..."),
        number_option("--N", 1000, "The number of inputs.", many),
        number_option("--bias", 0.0, "The mean a of an input's entries, between -1 and 1.", many),
        number_option(
            "--lambda2",
            "random",
            "The teacher's overlap B·A with the bias, or each one's as in 0.4,-0.2.",
            many,
            "random",
            listed=True,
        ),
        number_option(
            "--noise", 0.0, "The chance that a label is flipped, or the deviation of a real label's noise.", many
        ),
        click.option(
            "--inputs",
            default=inputs,
            multiple=many,
            metavar="KIND",
            help="binary, gaussian, or a .py file with a function of z.",
        ),
        click.option(
            "--spectrum", multiple=many, metavar="EXPONENT|FILE", help="Variances k^−EXPONENT, or those in a .npy file."
        ),
        click.option(
            "--centres",
            multiple=many,
            metavar="ROWS|FILE",
            help="The clusters', as in 2,0/-2,0/0,2, or in a .npy file.",
        ),
        click.option("--shares", metavar="LIST", help="The clusters' chances, as in 0.3,0.7."),
        click.option(
            "--target",
            multiple=many,
            metavar="NAME|FILE",
            help="A function of the teacher's field: wedge, erf, relu or a .py file.",
        ),
        number_option("--teachers", "none", "The number of teachers.", many, none="none"),
        click.option("--regression", is_flag=True, help="Take real labels, in place of ±1."),
        number_option("--batch", 1, "The number of examples that see one student.", many),
        number_option(
            "--training-set", "fresh", "The number of examples that every step draws from.", many, none="fresh"
        ),
        number_option("--drift", 0.0, "The rate at which the teacher turns.", many),
        *_DATA_OPTIONS,
        number_option("--split", 0, "The seed of the shuffle that sets the share --test aside.", many),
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
        number_option("--eta-t0", None, "Let the rate decay as eta/(1 + t/t0)^power.", many),
        number_option("--eta-power", None, "That decay's power, by default 1.", many),
        number_option("--weight-decay", 0.0, "The decay of the student's weights.", many),
        start_options,
        number_option("--every", None, "Record at these even steps of t, in place of a logarithmic grid."),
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
    number_option("--epochs", None, "The last time in passes over the training rows, in place of --t-max."),
    click.option("--order", default="shuffled", metavar="NAME", help="shuffled, given or random."),
    click.option("--scale/--no-scale", default=True, help="Give the data a mean square of 1."),
    click.option("--intercept", is_flag=True, help="Append an input that is always 1."),
)
_PASSED_TO_DATA = ("label", "drop", "keep", "decimal", "header", "split", "order", "scale", "intercept")
_MOST_TIMES = 10**6
_OF_GAUSSIAN = ("spectrum", "centres", "shares")
# The fields of a Problem that an option gives as they are.
PLAIN_FIELDS = ("N", "bias", "lambda2", "noise", "training_set", "drift", "teachers")
progress_option = click.option("--progress/--no-progress", default=True, help="Show a progress bar.")

engine_options = _stacked(
    number_option("--runs", 32, "The number of independent runs."),
    number_option("--seed", 0, "The seed of teachers, starts and examples."),
    click.option("--engine", default="auto", metavar="NAME", help="auto, fused, torch or reduced."),
    click.option("--device", default="cpu", metavar="NAME", help="cpu, cuda or cuda:INDEX."),
)
vector_options = _stacked(
    click.option("--student", metavar="FILE", help="The first weights, in a .npy file."),
    click.option("--teacher", metavar="FILE", help="The teacher's weights, in a .npy file."),
)
average_option = click.option("--average", metavar="FROM:TO", help="Judge by the mean error over this span of t.")
simulation_options = _stacked(
    engine_options,
    average_option,
    click.option("--start", metavar="DIR", help="A run folder whose runs carry on, in place of --Q0, --R0 and --S0."),
    click.option("--dtype", default="float64", metavar="NAME", help="float64 or float32."),
    number_option("--threads", None, "The number of cores to use, by default torch's."),
    click.option("--theory/--no-theory", default=True, help="Solve the theory, and compare."),
    click.option("--figures/--no-figures", default=True, help="Draw figures."),
    vector_options,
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
    _refuse_typed(
        (*PLAIN_FIELDS, *_OF_GAUSSIAN, "inputs", "target"), "is a setting of the model, and does not go with --data"
    )
    if options["epochs"] is not None:
        _refuse_typed(["t_max"], "does not go with --epochs")
    labels = [label for text in options["positive"] for label in text.split(",")] or None
    test = options["test"]
    if test is not None and number(test) is not None:
        test = number(test)
    passed = {name: options[name] for name in (*_PASSED_TO_DATA, "regression")}
    passed["split"] = as_list(options["split"])[0]
    data = Data.read(options["data"], positive=labels, test=test, **passed)
    click.echo(data)
    if options["epochs"] is not None:
        options["t_max"] = positive("--epochs", options["epochs"]) * data.epoch
    return data


def problem_of(options: dict[str, Any]) -> Problem | Data:
    """It also takes the target's parameters out of the option `assignments`."""
    if data := data_of(options):
        return data
    (inputs,) = inputs_of(options)
    settings = {name: options[name] for name in (*PLAIN_FIELDS, "target", "regression")}
    return Problem(**settings, inputs=inputs, target_parameters=take_targets_parameters(options))


def inputs_of(options: dict[str, Any]) -> list[Any]:
    """One for each combination of the values of --inputs, --spectrum and --centres."""
    kinds, spectra, centres = (as_list(options[name]) for name in ("inputs", "spectrum", "centres"))
    if not (spectra or centres or options["shares"]):
        return [_function_in(kind) if ".py" in kind.lower() else kind for kind in kinds]
    if kinds != ["gaussian"]:
        _refuse_typed(["inputs"], "must be gaussian, or be left out, where there is a spectrum or there are centres")
    shares = options["shares"] and _numbers_in("--shares", options["shares"])
    spectra = [PowerLaw(x) if (x := number(text)) is not None else _array_in("--spectrum", text) for text in spectra]
    centres = [_array_in("--centres", text) if text.lower().endswith(".npy") else _rows_in(text) for text in centres]
    return [Gaussian(spectrum, own, shares) for spectrum in spectra or [None] for own in centres or [None]]


def _function_in(file: str) -> Any:
    from pblab._rule.loading import find_input_function

    return find_input_function(file).definition


def _rows_in(text: str) -> list[Any]:
    rows = [_numbers_in("--centres", row) for row in text.split("/")]
    if len(rows) == 1 or len(set(map(len, rows))) > 1:
        raise ValueError(f"--centres has {text!r}, but takes rows of one length with / between them, as in 1.2/-1.2.")
    return rows


def _numbers_in(flag: str, text: str) -> list[Any]:
    numbers = [number(part) for part in text.split(",")]
    if None in numbers:
        raise ValueError(f"{flag} has {text!r}, but takes numbers with commas between them, as in 0.3,0.7.")
    return numbers


def _array_in(flag: str, file: str) -> Any:
    try:
        return np.load(Path(file).expanduser(), allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise ValueError(f"{flag} must be a file from numpy.save, but {file} is not: {error}") from None


def take_targets_parameters(options: dict[str, Any]) -> dict[str, Any]:
    if options["target"] is None:
        return {}
    from pblab._driver.sweep_problems import split_parameters

    assignments = options["assignments"]
    of_rules, of_target = split_parameters(_once_each(assignments), options["rules"], [options["target"]])
    options["assignments"] = [each for each in assignments if each.partition("=")[0].strip() in of_rules]
    return {name: value for name, (value,) in of_target.items()}


def start_of(options: dict[str, Any]) -> Start:
    return Start(Q=options["Q0"], R=options["R0"], S=options["S0"])


def simulation_arguments(options: dict[str, Any]) -> dict[str, Any]:
    import torch

    names = ("runs", "seed", "engine", "device", "dtype", "overwrite", "progress", "theory", "figures")
    arguments = {name: options[name] for name in (*names, "weight_decay", "batch")} | {"start": start_of(options)}
    arguments |= given_vectors(options) | {"average": average_of(options)}
    if options["start"] is not None:
        from pblab._api.load import load

        _refuse_typed(("Q0", "R0", "S0", "runs", "seed"), "does not go with --start, whose runs carry on")
        arguments |= {"start": load(options["start"]), "runs": 1}
    if options["threads"] is not None:
        torch.set_num_threads(whole("--threads", options["threads"], 1, 4096))
        arguments["workers"] = torch.get_num_threads() if options["device"] == "cpu" else 1
    return arguments


def average_of(options: dict[str, Any]) -> Any:
    if options["average"] is None:
        return None
    ends = tuple(number(part) for part in options["average"].split(":"))
    if None in ends or len(ends) != 2:
        raise ValueError(f"--average has {options['average']!r}, but takes FROM:TO, as in 80:100.")
    return ends


def times_of(options: dict[str, Any], start: Any = None) -> Any:
    """`start` may be the curves that are carried on."""
    if options["every"] is None:
        return options["t_max"]
    every, last = positive("--every", options["every"]), positive("--t-max", options["t_max"])
    if last / every > _MOST_TIMES:
        raise ValueError(f"--every is {every:g}, which gives over {_MOST_TIMES:,} times up to t = {last:g}. Raise it.")
    first = start.t[-1] if hasattr(start, "t") else 0
    return np.append(np.arange(first, last - every / 2, every), last)


def given_vectors(options: dict[str, Any]) -> dict[str, Any]:
    return {name: _array_in(f"--{name}", options[name]) for name in ("student", "teacher") if options[name] is not None}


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

    return [rule for (rule,) in variants(names, _once_each(assignments))]


def _once_each(assignments: Sequence[str]) -> dict[str, list[Any]]:
    values = parse_assignments(assignments)
    if repeated := [name for name, given in values.items() if len(given) > 1]:
        raise ValueError(f"--set gives {repeated[0]} more than once. To try several values, use pblab sweep.")
    return values


def learning_rates(options: dict[str, Any]) -> list[EtaLike]:
    """One for each combination of the values of --eta, --eta-t0 and --eta-power."""
    from pblab._rule.schedule import PowerDecay

    etas, onsets, powers = (list(dict.fromkeys(as_list(options[name]))) for name in ("eta", "eta_t0", "eta_power"))
    if powers and not onsets:
        raise ValueError("--eta-power needs --eta-t0, the time at which the decay sets in.")
    return list(itertools.starmap(PowerDecay, itertools.product(etas, onsets, powers or [1.0]))) or etas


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
