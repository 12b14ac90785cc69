"""The scikit-learn estimator: its arguments, their checks, and its conventions."""

import contextlib
import functools
import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_random_state, validate_data

from pblab._classifier import stored
from pblab._classifier.batches import Classes, Matrix, as_labels, has_dicts, plain_matrix
from pblab._classifier.model import Model, Order
from pblab._compiler.calling import default_modes
from pblab._core.validation import Floats, Integers, not_negative, whole
from pblab._engines.one_vs_rest import answers
from pblab._rule.digest import digest
from pblab._rule.frozen import copied
from pblab._rule.loading import RuleLike, as_rule, load_rule
from pblab._rule.parameters import parameters_of, with_parameters
from pblab._rule.recipe import recipe_of, rule_from
from pblab._rule.rule import Rule, is_shipped, layers, name_of
from pblab._rule.schedule import EtaLike, Schedule
from pblab._rule.validated import ValidatedRule
from pblab._sources.stream import GIVEN, MAX_EXAMPLES, MAX_SEED, SHUFFLED, Stream, example_at

_OF_THE_RULE = "parameters__"


class _InUse(NamedTuple):
    """The arguments as they were when they were last checked, and what they came to."""

    arguments: tuple[Any, ...]
    parameters: dict[str, Any]
    eta: Schedule
    weight_decay: float


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Any rule as a linear classifier for scikit-learn, which learns from one row at a time.

    More than two classes are learned one against the rest, and the largest field answers. With two, a field of 0
    answers `classes_[1]`. The students start at 0, or at Q = 1 if the rule cannot leave 0. A rule that `train` fitted
    to data gets the start and the scale of the inputs that it had there.

    Args:
        rule: As in `simulate`. It may not read omega, theta, lambda1 or lambda2.
        parameters: Values for the rule's own. `set_params` and a grid also take them as `parameters__NAME`.
        eta: A number, or a function of t = rows/N. N counts the inputs and the intercept.
        weight_decay: As in `simulate`.
        intercept: Append an input that is always 1. The inputs are not rescaled, unless the rule does that.
        epochs: The passes of `fit` over its rows.
        shuffle: Whether each of those takes the rows in a new random order.
        random_state: The seed of those orders, and of a start at Q = 1.

    Attributes:
        coef_, intercept_: The measured vectors, with a row for each class, or one row for two classes.
        classes_: The labels, sorted.
        seen_: The rows learned so far.
        mistakes_: How many of them `predict` would have got wrong just before they were learned.

    A call that raises an error leaves the classifier as it was. After Ctrl-C it has learned `seen_` rows.
    """

    __module__ = "pblab"  # by which a pickle names it
    _model: Model
    _classes: Classes
    _in_use: _InUse

    def __init__(
        self,
        rule: RuleLike = "probit+standardised",
        *,
        parameters: Mapping[str, Any] | None = None,
        eta: EtaLike = 1.0,
        weight_decay: float = 0.0,
        intercept: bool = True,
        epochs: int = 1,
        shuffle: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.rule = rule
        self.parameters = parameters
        self.eta = eta
        self.weight_decay = weight_decay
        self.intercept = intercept
        self.epochs = epochs
        self.shuffle = shuffle
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Begin again, and learn the labels y from the rows of X in `epochs` passes."""
        with self._undone_on(Exception):
            with self._undone_on(BaseException):
                matrix = self._checked(X, reset=True)
                labels = self._labels_for(matrix, y)
                epochs = whole("epochs", self.epochs, 1, MAX_EXAMPLES // labels.size)
                order = SHUFFLED if _flag("shuffle", self.shuffle) else GIVEN
                seed = self._begin(Classes(labels))
            stream = Stream.of(seed, size=labels.size, order=order)
            self._learn(matrix, labels, functools.partial(example_at, stream, np.zeros(1, np.int64)), epochs)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn the labels y from the rows of X, once and in their order. The first call must name all `classes`."""
        if self.__sklearn_is_fitted__():
            matrix = self._checked(X)
            if classes is not None:
                self._classes.require_same(classes)
            self._follow_arguments()
            self._learn(matrix, self._labels_for(matrix, y))
            return self
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit, with every label of the stream.")
        with self._undone_on(Exception):
            with self._undone_on(BaseException):
                matrix = self._checked(X, reset=True)
                self._begin(Classes(classes))
            self._learn(matrix, self._labels_for(matrix, y))
        return self

    def decision_function(self, X: Any) -> Floats:
        """Each class's field for each row of X. With two classes it is one number, which is positive for the second."""
        fields = self._fitted().fields(self._checked(X))
        return fields[:, 0] if fields.shape[1] == 1 else fields

    def predict(self, X: Any) -> NDArray[Any]:
        """The label for each row of X."""
        places = answers(self._fitted().fields(self._checked(X)))
        return self._classes.labels[places]

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. `parameters__NAME` sets one of the rule's."""
        own = {key.removeprefix(_OF_THE_RULE): params.pop(key) for key in list(params) if key.startswith(_OF_THE_RULE)}
        super().set_params(**params)
        if own:
            self.parameters = {**(self.parameters or {}), **own}
        return self

    @property
    def classes_(self) -> NDArray[Any]:
        self._fitted()
        return self._classes.labels

    @property
    def coef_(self) -> Floats:
        model = self._fitted()
        return _read_only(model.students.measured()[:, : self.n_features_in_] / model.unit)

    @property
    def intercept_(self) -> Floats:
        students = self._fitted().students
        return _read_only(students.measured()[:, -1] if students.intercept else np.zeros(len(students.student)))

    @property
    def seen_(self) -> int:
        return self._fitted().students.seen

    @property
    def mistakes_(self) -> int:
        return self._fitted().students.mistakes

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        attributes = {
            name: value for name, value in vars(self).items() if name not in ("_model", "_classes", "_in_use")
        }
        state = {"format": stored.FORMAT, "attributes": attributes}
        if isinstance(self.rule, Rule):
            state["given_rule"] = recipe_of(attributes.pop("rule"))
        if self.__sklearn_is_fitted__():
            state["classes"] = self._classes.labels
            state["model"] = stored.model_to_state(self._model)
            state["parameters"] = self._in_use.parameters
            state["has_its_rule"] = self._in_use.arguments[0] is self.rule
        return state

    @default_modes()
    def __setstate__(self, state: dict[str, Any]) -> None:
        stored.require_format(state)
        self.__dict__.update(state["attributes"])
        if "given_rule" in state:
            self.rule = rule_from(state["given_rule"])
        if "model" in state:
            self._classes = Classes(state["classes"])
            self._model = stored.model_from_state(
                state["model"], self._classes.labels.size, self.n_features_in_, self.rule
            )
            # The other arguments are checked at the next partial_fit.
            self._in_use = _InUse(
                (self.rule if state["has_its_rule"] else None,), state["parameters"], Schedule(1), 0.0
            )

    def _fitted(self) -> Model:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This Classifier is not fitted yet. Call fit or partial_fit first.")
        return self._model

    @contextlib.contextmanager
    def _undone_on(self, errors: type[BaseException]) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except errors:
            self.__dict__ = before
            raise

    def _checked(self, X: Any, reset: bool = False) -> Matrix:
        """The loops find NaN as they read the rows."""
        has_names = "feature_names_in_" in vars(self)
        if not (reset or has_names) and (matrix := plain_matrix(X, self.n_features_in_)) is not None:
            return matrix
        if has_dicts(X):
            raise ValueError(
                "X has dicts, but must be a matrix with a row for each example. Make a DataFrame of them, or wrap "
                "the classifier in river's compat.convert_sklearn_to_river."
            )
        if np.ma.is_masked(X):
            raise ValueError("X has masked entries, but must be whole. Fill them in, or drop their rows.")
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)

    def _labels_for(self, matrix: Matrix, y: Any) -> NDArray[Any]:
        labels = as_labels(y)
        if labels.size != matrix.shape[0]:
            raise ValueError(
                f"X has {matrix.shape[0]:,} rows, but y has {labels.size:,} labels. Give one for each row."
            )
        return labels

    @default_modes()
    def _begin(self, classes: Classes) -> int:
        """Returns the seed."""
        seed = _seed_from(self.random_state)
        self._in_use = self._checked_arguments()
        self._classes = classes
        self._model = self._new_model()
        self._model.start(seed)
        return seed

    def _new_model(self) -> Model:
        if isinstance(self.rule, str | os.PathLike):
            rule = load_rule(self.rule, **self._in_use.parameters)
        else:
            rule = with_parameters(copied(as_rule(self.rule)), self._in_use.parameters)
        intercept = _flag("intercept", self.intercept)
        return Model(rule, _validated(rule, self.rule), self._classes.labels.size, self.n_features_in_, intercept)

    def _arguments(self) -> tuple[Any, ...]:
        parameters = self.parameters.items() if isinstance(self.parameters, Mapping) else [(None, self.parameters)]
        return (self.rule, self.intercept, self.eta, self.weight_decay, *(part for pair in parameters for part in pair))

    def _checked_arguments(self) -> _InUse:
        if not isinstance(self.parameters, Mapping | None):
            raise ValueError(f"parameters is {self.parameters!r}, but must be a dict, such as {{'prior': 2.0}}.")
        weight_decay = not_negative("weight_decay", self.weight_decay)
        return _InUse(self._arguments(), dict(self.parameters or {}), Schedule(self.eta), weight_decay)

    def _follow_arguments(self) -> None:
        """Between two batches a caller may set another eta, weight decay or parameter."""
        before = self._in_use
        now = self._arguments()
        if len(now) == len(before.arguments) and all(map(operator.is_, now, before.arguments)):
            return
        if self.rule != before.arguments[0] or self.intercept != self._model.students.intercept:
            raise ValueError(
                "rule or intercept has changed since the first batch. Set it back, or begin again with fit."
            )
        with default_modes(), self._undone_on(BaseException):
            self._in_use = self._checked_arguments()
            if digest(self._in_use.parameters) != digest(before.parameters):
                learned = self._model.students.arrays()
                self._model = self._new_model()
                stored.take_arrays(self._model, learned)

    def _learn(self, matrix: Matrix, labels: NDArray[Any], order: Order | None = None, epochs: int = 1) -> None:
        places: Integers = self._classes.places_of(labels)
        self._model.learn(matrix, places, order, epochs * places.size, self._in_use.eta, self._in_use.weight_decay)


_checked_rules: dict[str, ValidatedRule] = {}
_MOST_KEPT = 64


def _validated(rule: Rule, given: Any) -> ValidatedRule:
    """Checking a rule takes longer than fitting a small set. A shipped one without weights is always the same."""
    if not (isinstance(given, str) and all(map(is_shipped, layers(rule)))) or rule.state_dict():
        return ValidatedRule(rule)
    key = f"{name_of(rule)} {digest(parameters_of(rule))}"
    if len(_checked_rules) > _MOST_KEPT:
        _checked_rules.clear()
    checked = _checked_rules.get(key) or ValidatedRule(rule)
    _checked_rules[key] = checked
    return checked


def _seed_from(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    return whole("random_state", random_state, 0, MAX_SEED)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} is {value!r}, but must be True or False.")
    return bool(value)


def _read_only(copy: Floats) -> Floats:
    """Writing to it would change nothing that the classifier uses."""
    copy.flags.writeable = False
    return copy
