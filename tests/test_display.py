import matplotlib.pyplot as plt
import pytest
from helpers import classifier, every_estimator, mixed_frame, two_classes
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sktorch_tab import TrainingCurveDisplay


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@every_estimator
def test_the_lines_are_the_history(make):
    model = make(cv=3).fit(*two_classes(make))
    lines = TrainingCurveDisplay.from_estimator(model).lines_
    assert set(lines) == set(model.history_.filter(regex="_(loss|acc)$"))
    assert_array_equal(lines["valid_loss"].get_ydata(), model.history_["valid_loss"])


@pytest.mark.slow
def test_inside_a_search_and_on_given_axes():
    X, y = mixed_frame()
    search = GridSearchCV(make_pipeline(classifier(scoring="roc_auc")), {}, cv=2).fit(X, y > 1)
    panels = TrainingCurveDisplay.from_estimator(search).ax_
    assert [axes.get_ylabel() for axes in panels] == ["Loss", "Accuracy", "Score"]
    _, axes = plt.subplots()
    assert list(TrainingCurveDisplay.from_estimator(search, ax=axes).lines_) == [
        "train_loss",
        "valid_loss",
    ]


def test_unfitted():
    with pytest.raises(NotFittedError):
        TrainingCurveDisplay.from_estimator(classifier())
