"""What decides a run's numbers, as one typed record. `Curves.meta` and the stored formats hold it as plain values."""

import dataclasses
import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NotRequired, Self, TypedDict

from pblab._core.gaussian import Gaussian, clusters_label, spectrum_label
from pblab._core.problem import Problem, Start
from pblab._core.support import Needs
from pblab._core.validation import as_tuples

Fingerprint = dict[str, Any]
OVER_WEIGHTS = ("weight", "matrix")  # the kinds of memory of which only the last value is kept


class Identity(TypedDict):
    rule: Fingerprint
    eta: Fingerprint | None  # of a schedule
    target: NotRequired[Fingerprint]
    input_function: NotRequired[Fingerprint]


class Column(enum.Enum):
    """When tables show a setting."""

    ALWAYS = enum.auto()
    IF_USED = enum.auto()
    NEVER = enum.auto()


class Role(NamedTuple):
    """What a setting is to the rest of pblab. The defaults are the careful ones.

    Attributes:
        need: In words, what a value other than the default asks of an engine or a solver. "{}" stands for the value,
            and makes each value a need of its own. "{value}" only names it.
            None is for a setting whose every value works everywhere.
        axis: A sweep takes several values of it.
        blocks_resume: A folder with another value holds another run.
        optional: `meta` leaves it out where it is None.
    """

    need: str | None = "this setting"
    axis: bool = False
    blocks_resume: bool = True
    column: Column = Column.IF_USED
    optional: bool = False


def _setting(default: Any = None, **role: Any) -> Any:
    return dataclasses.field(default=default, metadata={"role": Role(**role)})


def _column(default: Any = None, **role: Any) -> Any:
    return _setting(default, **{"need": None, "column": Column.ALWAYS} | role)


def _unlisted(default: Any = None, **role: Any) -> Any:
    return _setting(default, **{"need": None, "column": Column.NEVER} | role)


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """The fields are in the order of a table's columns. A theory leaves those of a simulation None.

    Attributes:
        source: The rule's own text.
        memory: "run", "unit", "weight" or "matrix" for each of the rule's.
        inputs: "binary", "gaussian", "function" or "data".
        spectrum, clusters, input_function, target: A few words for each.
        eta: The number, or a few words for a schedule.
        student, teacher, data: Digests of what was given.
        carried: A few words for the runs that these carry on.
        split: The seed by which the test rows were set aside. The digest of the data covers it.
        test_set: The number of test rows, which the digest of the data covers.
        further: Those fields of a `Problem` that are in use, and are not declared here.
        identity: By which a folder knows the rule and the schedule. `Curves.meta` leaves it out.
        uses: The needs of the rule and of the schedule. They are not stored.
    """

    rule: str = _unlisted("", blocks_resume=False)
    parameters: Mapping[str, Any] = _unlisted()
    formula: str = _unlisted("", blocks_resume=False)
    source: str = _unlisted("", blocks_resume=False)
    memory: Mapping[str, str] = _unlisted()
    units: int | None = _unlisted(optional=True, need="hidden units")

    N: int = _column(Problem.N, axis=True)
    bias: float = _column(Problem.bias, axis=True, need="a bias")
    lambda2: Any = _column(Problem.lambda2, axis=True)
    noise: float = _column(Problem.noise, axis=True, need="label noise")
    eta: float | str = _column(1.0, axis=True)
    Q0: Any = _column(Start.Q)
    R0: Any = _column(Start.R)
    S0: Any = _column(Start.S)
    runs: range | None = _column(optional=True)
    seed: int | None = _column(optional=True)
    engine: str | None = _column(optional=True)
    dtype: str | None = _column(optional=True, need="{}")

    inputs: str = _setting(Problem.inputs, axis=True, need="{} inputs")
    spectrum: str | None = _setting(optional=True, need="a spectrum")
    clusters: str | None = _setting(optional=True, need="clusters")
    input_function: str | None = _setting(optional=True, need=None)
    target: str | None = _setting(optional=True, axis=True, need="a target")
    target_parameters: Mapping[str, Any] | None = _unlisted(optional=True)
    target_source: str | None = _unlisted(optional=True, blocks_resume=False)
    teachers: int | None = _setting(optional=True, axis=True, need="an axis of teachers")
    regression: bool = _setting(False, axis=True, need="real labels")
    batch: int = _setting(1, axis=True, need="mini-batches")
    training_set: int | None = _setting(Problem.training_set, axis=True, need="a finite training set")
    drift: float = _setting(Problem.drift, axis=True, need="a drifting teacher")
    weight_decay: float = _setting(0.0, axis=True, need="weight decay")
    student: str | None = _setting(need="a given student")
    teacher: str | None = _setting(need="a given teacher")
    carried: str | None = _setting(optional=True, need="runs that carry on from others")
    data: str | None = _setting(need="a data set")
    split: int = _setting(0, need=None, axis=True, blocks_resume=False)
    order: str | None = _setting(need="the order {}")
    other_source: str | None = _unlisted(optional=True, need="the source {value}")
    further: Mapping[str, Any] | None = _unlisted(optional=True)

    data_name: str | None = _unlisted(optional=True, blocks_resume=False)
    test_set: int | None = _unlisted(optional=True, blocks_resume=False)
    device: str | None = _unlisted(optional=True, blocks_resume=False)
    method: str | None = _unlisted(optional=True)
    versions: Mapping[str, str] | None = _unlisted(optional=True, blocks_resume=False)
    identity: Identity | None = _unlisted(optional=True)
    uses: Needs = dataclasses.field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        for name in ("parameters", "memory"):
            object.__setattr__(self, name, getattr(self, name) or {})
        for name in ("lambda2", "Q0", "R0", "S0"):
            object.__setattr__(self, name, as_tuples(getattr(self, name)))

    @classmethod
    def from_meta(cls, meta: Mapping[str, Any]) -> Self:
        """A setting that an older record lacks has its default."""
        settings = {name: meta[name] for name in ROLES if name in meta}
        if "run_range" in meta:
            settings["runs"] = range(*meta["run_range"])
        return cls(**settings)

    def to_meta(self) -> dict[str, Any]:
        meta = {name: getattr(self, name) for name in ROLES}
        if self.runs is not None:
            meta["runs"] = len(self.runs)
            meta["run_range"] = [self.runs.start, self.runs.stop, self.runs.step]
        absent = [name for name, role in ROLES.items() if role.optional and meta[name] is None]
        return {name: value for name, value in meta.items() if name not in absent}

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def on_data(self) -> bool:
        return self.data is not None

    @property
    def run_indices(self) -> range:
        """Of a simulation."""
        assert self.runs is not None
        return self.runs

    @property
    def all_parameters(self) -> dict[str, Any]:
        """The rule's and the target's, for tables."""
        return {**self.parameters, **{f"target.{name}": x for name, x in (self.target_parameters or {}).items()}}

    @property
    def not_held(self) -> str | None:
        """In words, what decides the run but is not stored with it."""
        parts = {
            self.other_source: self.other_source,
            "the data": self.data,
            "a given student": self.student or self.carried,
            "a spectrum or centres": self.spectrum or self.clusters,
            "the code of a target or of inputs": self.target or self.input_function,
        }
        return next((words for words, is_used in parts.items() if is_used), None)

    def problem(self) -> Problem:
        """Of a run that holds all of it."""
        return Problem(**{name: getattr(self, name) for name in PROBLEM_FIELDS if name in ROLES}, **self.further or {})

    def start(self) -> Start:
        return Start(Q=self.Q0, R=self.R0, S=self.S0)

    def columns(self) -> dict[str, Any]:
        """The settings that every table has, as plain values."""
        meta = self.to_meta()
        return {name: meta[name] for name in COLUMNS if name in meta}

    def unusual(self) -> dict[str, Any]:
        """The settings that tables show only if they are in use, and that are."""
        return {name: getattr(self, name) for name in OPTIONAL_COLUMNS if self._is_used(name)}

    def needs(self) -> Needs:
        """All that an engine or a solver must support to take this run."""
        needs = dict(self.uses)
        for name, role in ROLES.items():
            if role.need is None or not self._is_used(name):
                continue
            value = getattr(self, name)
            if "{}" in role.need:
                needs[f"{name}={value}"] = role.need.format(value)
            else:
                needs[name] = f"{role.need.format(value=value)} ({name})"
        for name, value in (self.further or {}).items():
            needs[name] = f"the setting {name} = {value!r}"
        if self.on_data:  # these only describe the data
            for name in ("bias", "inputs=data", "training_set"):
                needs.pop(name, None)
        return needs

    def _is_used(self, name: str) -> bool:
        return bool(getattr(self, name) != getattr(RunSpec, name))


ROLES: dict[str, Role] = {field.name: field.metadata["role"] for field in dataclasses.fields(RunSpec) if field.metadata}
AXES = tuple(name for name, role in ROLES.items() if role.axis)
COLUMNS = tuple(name for name, role in ROLES.items() if role.column is Column.ALWAYS)
OPTIONAL_COLUMNS = tuple(name for name, role in ROLES.items() if role.column is Column.IF_USED)
PROBLEM_FIELDS = tuple(field.name for field in dataclasses.fields(Problem))


def settings_of(problem: Problem) -> dict[str, Any]:
    """As arguments of `RunSpec`. No field is lost, also of a subclass."""
    settings = {}
    further = {}
    for field in dataclasses.fields(problem):
        value = getattr(problem, field.name)
        if field.name in ROLES and field.name in PROBLEM_FIELDS:
            settings[field.name] = value
        elif value != field.default:
            further[field.name] = value
    if isinstance(problem.inputs, Gaussian):
        labels = {"spectrum": spectrum_label(problem.inputs), "clusters": clusters_label(problem.inputs)}
        settings |= {"inputs": "gaussian", **labels}
    return settings | {"further": further or None}
