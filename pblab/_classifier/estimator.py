"""The scikit-learn estimator and its conventions."""

import contextlib
import operator
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from pblab._classifier import stored
from pblab._classifier.arguments import InUse, arguments_of, flag, rule_for, seed_from
from pblab._classifier.batches import Classes, Matrix, as_labels, is_empty, plain_matrix, require_numbers
from pblab._classifier.model import Model, Snapshot
from pblab._classifier.visits import Visits, checked_weights, sorted_rows
from pblab._compiler.calling import default_modes
from pblab._core.validation import Floats, Integers, whole
from pblab._rule.digest import digest
from pblab._rule.earlier import is_earlier
from pblab._rule.loading import RuleLike
from pblab._rule.recipe import recipe_of, rule_from
from pblab._rule.rule import Rule, formula_of
from pblab._rule.schedule import EtaLike, Schedule
from pblab._sources.stream import MAX_EXAMPLES

_OF_THE_RULE = "parameters__"
_NOT_PICKLED = ("_model", "_classes", "_in_use", "_lock")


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
        seen_: The rows learned so far. One with the weight w counts ⌈w⌉ times.
        mistakes_: How many of them `predict` would have got wrong just before they were learned.

    A call that raises an error leaves the classifier as it was. After Ctrl-C it has learned `seen_` rows. Threads
    may share it: each call finds it as it is between two batches.
    """

    __module__ = "pblab"  # by which a pickle names it
    _model: Model
    _classes: Classes
    _in_use: InUse

    def __init__(
        self,
        rule: RuleLike = "pool+robust",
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Begin again, and learn the labels y from the rows of X in `epochs` passes.

        A row of weight w takes ⌈w⌉ steps in each pass, at w/⌈w⌉ times `eta`. So a whole weight is that many rows.
        """
        with self._lock, self._undone_on(Exception):
            with self._undone_on(BaseException):
                matrix = self._checked(X, reset=True)
                labels, weights = _labels_and_weights(matrix.shape[0], y, sample_weight)
                rows = np.arange(labels.size) if weights is None else np.flatnonzero(weights)
                if not rows.size:
                    raise ValueError("Every weight is zero, so there is nothing to learn. Give some rows a weight.")
                seed = self._begin(Classes.checked(labels[rows]))
                check_classification_targets(labels[rows])  # it warns if most are distinct
                classes = self._places_of(labels, weights)
                if flag("shuffle", self.shuffle):
                    visits = Visits.of(labels.size, weights, sorted_rows(matrix, rows, classes)).shuffled(seed)
                else:
                    visits = Visits.of(labels.size, weights)
                epochs = whole("epochs", self.epochs, 1, MAX_EXAMPLES // visits.epoch)
            self._learn(matrix, classes, visits._replace(epochs=epochs))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn the labels y from the rows of X, once and in their order. The first call must name all `classes`.

        The weights are as in `fit`, and the steps of one row follow each other.
        """
        with self._lock:
            if is_empty(X):
                _labels_and_weights(0, y, sample_weight)
            elif self.__sklearn_is_fitted__():
                matrix = self._checked(X)
                if classes is not None:
                    self._classes.require_same(classes)
                self._follow_arguments()
                self._learn_once(matrix, y, sample_weight)
            else:
                self._learn_first(X, y, classes, sample_weight)
        return self

    def decision_function(self, X: Any) -> Floats:
        """Each class's field for each row of X. With two classes it is one number, which is positive for the second."""
        snapshot, matrix, _ = self._asked(X)
        fields = snapshot.fields(matrix)
        return fields[:, 0] if fields.shape[1] == 1 else fields

    def predict(self, X: Any) -> NDArray[Any]:
        """The label for each row of X."""
        snapshot, matrix, labels = self._asked(X)
        return labels[snapshot.answers(matrix)]

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_` for each row of X. The largest is that of `predict`'s answer.

        It is the softmax of β times the fields. β is learned on-line, from each row's fields before the rule met it.
        """
        snapshot, matrix, _ = self._asked(X)
        return snapshot.probabilities(matrix)

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. `parameters__NAME` sets one of the rule's."""
        own = {key.removeprefix(_OF_THE_RULE): params.pop(key) for key in list(params) if key.startswith(_OF_THE_RULE)}
        with self._lock:
            super().set_params(**params)
            if own:
                self.parameters = {**(self.parameters or {}), **own}
        return self

    @property
    def classes_(self) -> NDArray[Any]:
        with self._lock:
            self._fitted()
            return self._classes.labels

    @property
    def coef_(self) -> Floats:
        with self._lock:
            model = self._fitted()
            return _read_only(model.students.measured()[:, : self.n_features_in_] / model.unit)

    @property
    def intercept_(self) -> Floats:
        with self._lock:
            students = self._fitted().students
            last = students.measured()[:, students.N - 1]
        return _read_only(last.copy() if students.intercept else np.zeros_like(last))

    @property
    def seen_(self) -> int:
        with self._lock:
            return self._fitted().students.seen

    @property
    def mistakes_(self) -> int:
        with self._lock:
            return self._fitted().students.mistakes

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @default_modes()
    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            attributes = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
            state = {"format": stored.FORMAT, "attributes": attributes}
            if isinstance(self.rule, Rule):
                state["given_rule"] = recipe_of(attributes.pop("rule"))
            if self.__sklearn_is_fitted__():
                state["classes"] = self._classes.labels
                state["model"] = stored.model_to_state(self._model)
                state["parameters"] = self._in_use.parameters
                state["has_its_rule"] = self._in_use.has_rule(self.rule)
        return state

    @default_modes()
    def __setstate__(self, state: dict[str, Any]) -> None:
        stored.require_format(state)
        self.__dict__.update(state["attributes"])
        if "given_rule" in state:
            self.rule = rule_from(state["given_rule"])
        if "model" in state:
            self._classes = Classes(state["classes"])
            shape = (self._classes.labels.size, self.n_features_in_)
            self._model = stored.model_from_state(state["model"], *shape, self._names(), self.rule)
            # The other arguments are checked at the next partial_fit.
            rule = self.rule if state["has_its_rule"] else None
            self._in_use = InUse((rule,), state["parameters"], Schedule(1), 0.0)

    @property
    def _lock(self) -> threading.RLock:
        """Made at its first use, since neither a pickle nor a subclass need call `__init__`."""
        lock: threading.RLock = self.__dict__.get("_lock") or self.__dict__.setdefault("_lock", threading.RLock())
        return lock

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

    def _names(self) -> Any:
        return vars(self).get("feature_names_in_")

    def _checked(self, X: Any, reset: bool = False) -> Matrix:
        """The loops find NaN as they read the rows."""
        if not reset and (matrix := plain_matrix(X, self.n_features_in_, self._names())) is not None:
            return matrix
        require_numbers(X)
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)

    def _asked(self, X: Any) -> tuple[Snapshot, Matrix, NDArray[Any]]:
        """So that other threads need not wait for the answers."""
        with self._lock:
            return self._fitted().snapshot(), self._checked(X), self._classes.labels

    @default_modes()
    def _begin(self, classes: Classes) -> int:
        """Returns the seed."""
        seed = seed_from(self.random_state)
        self._in_use = InUse.of(self)
        self._classes = classes
        self._model = self._new_model()
        self._model.start(seed)
        return seed

    def _new_model(self, earlier: bool = False) -> Model:
        rule, checked = rule_for(self.rule, self._in_use.parameters, self.n_features_in_, earlier)
        intercept = flag("intercept", self.intercept)
        return Model(rule, checked, self._classes.labels.size, self.n_features_in_, intercept, self._names())

    def _follow_arguments(self) -> None:
        """Between two batches a caller may set another eta, weight decay or parameter."""
        before = self._in_use
        now = arguments_of(self)
        if len(now) == len(before.arguments) and all(map(operator.is_, now, before.arguments)):
            return
        if not before.has_rule(self.rule) or self.intercept != self._model.students.intercept:
            raise ValueError(
                "rule or intercept has changed since the first batch. Set it back, or begin again with fit."
            )
        with default_modes(), self._undone_on(BaseException):
            self._in_use = InUse.of(self)
            if digest(self._in_use.parameters) != digest(before.parameters):
                learned = self._model.students.arrays()
                self._model = self._new_model(is_earlier(formula_of(self._model.rule)))
                stored.take_arrays(self._model, learned)

    def _learn_first(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> None:
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit, with every label of the stream.")
        with self._undone_on(Exception):
            with self._undone_on(BaseException):
                matrix = self._checked(X, reset=True)
                self._begin(Classes.checked(classes))
            self._learn_once(matrix, y, sample_weight)

    def _learn_once(self, matrix: Matrix, y: Any, sample_weight: Any) -> None:
        labels, weights = _labels_and_weights(matrix.shape[0], y, sample_weight)
        self._learn(matrix, self._places_of(labels, weights), Visits.of(labels.size, weights))

    def _places_of(self, labels: NDArray[Any], weights: Floats | None) -> Integers:
        """A row of weight 0 may have any label."""
        if weights is None:
            return self._classes.places_of(labels)
        places = np.zeros(labels.size, np.int64)
        places[weights > 0] = self._classes.places_of(labels[weights > 0])
        return places

    def _learn(self, matrix: Matrix, classes: Integers, visits: Visits) -> None:
        self._model.learn(matrix, classes, visits, self._in_use.eta, self._in_use.weight_decay)


def _labels_and_weights(rows: int, y: Any, sample_weight: Any) -> tuple[NDArray[Any], Floats | None]:
    labels = as_labels(y)
    if labels.size != rows:
        raise ValueError(f"X has {rows:,} rows, but y has {labels.size:,} labels. Give one for each row.")
    return labels, checked_weights(sample_weight, rows)


def _read_only(copy: Floats) -> Floats:
    """Writing to it would change nothing that the classifier uses."""
    copy.flags.writeable = False
    return copy
