"""Through river's converter, in river's own tools."""

import numpy as np
import pytest
from streams import stream

from pblab import Classifier

X, Y = stream(count=400)
ROWS = [(dict(enumerate(row)), bool(label)) for row, label in zip(X, Y, strict=True)]


def converted():
    from river import compat

    return compat.convert_sklearn_to_river(Classifier(), classes=[False, True])


def test_it_is_the_same_model():
    model = converted()
    for row, label in ROWS:
        model.learn_one(row, label)
    own = Classifier(shuffle=False).fit(X, Y)
    np.testing.assert_array_equal([model.predict_one(row) for row, _ in ROWS], own.predict(X))
    np.testing.assert_array_equal([model.predict_proba_one(row)[True] for row, _ in ROWS], own.predict_proba(X)[:, 1])


@pytest.mark.parametrize("wrapper", ["none", "bagging", "adwin bagging", "retraining"])
def test_the_area_under_its_roc_curve(wrapper):
    from river import drift, ensemble, evaluate, metrics

    model = {
        "none": converted,
        "bagging": lambda: ensemble.BaggingClassifier(converted(), n_models=3, seed=0),
        "adwin bagging": lambda: ensemble.ADWINBaggingClassifier(converted(), n_models=3, seed=0),
        "retraining": lambda: drift.DriftRetrainingClassifier(converted(), drift.binary.DDM()),
    }[wrapper]()
    changing = ROWS + [(row, not label) for row, label in ROWS]
    assert evaluate.progressive_val_score(changing, model, metrics.ROCAUC()).get() > 0.9
