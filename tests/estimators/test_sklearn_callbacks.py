import numpy as np
import pytest
from helpers import classifier, every_estimator, outputs, two_classes
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_validate
from sklearn.utils.estimator_checks import check_callback_support
from skorch.callbacks import EarlyStopping

from sktorch_tab import SequenceClassifier, TabularClassifier, TabularEmbedder, TabularRegressor


class Recorder(FitCallback):
    def __init__(self, stop_after=None):
        self.stop_after = stop_after
        self.begun, self.ended, self.models = [], [], []

    def on_fit_task_begin(self, estimator, context):
        self.begun.append(context.task_name)

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.ended.append(context.task_name)
        self.models.append(fitted_estimator)
        return len(self.ended) == self.stop_after


@pytest.mark.parametrize("model", [TabularClassifier(), TabularRegressor(), TabularEmbedder()])
def test_scikit_learns_check(model):
    check_callback_support(type(model).__name__, model)


@every_estimator
def test_each_epoch_is_a_task_with_its_own_model(make):
    X, y = two_classes(make)
    recorder = Recorder()
    model = make().set_callbacks(recorder).fit(X, y)
    assert recorder.ended == ["epoch"] * model.n_iter_ + ["fit"]
    first, *_, last = (outputs(each, X) for each in recorder.models)
    assert not np.allclose(first, last)
    assert_array_equal(last, outputs(make().fit(X, y), X))


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (SequenceClassifier(), (-1, 3, 1)),
        (TabularClassifier(cv=TimeSeriesSplit(2)), (-1, 3)),
        (classifier(callbacks=[EarlyStopping(patience=1, threshold=0.9)]), (-1, 3)),
    ],
)
def test_the_tasks_are_the_epochs_of_the_history(model, shape):
    X, y = two_classes(classifier)
    recorder = Recorder()
    model.set_callbacks(recorder).fit(X.reshape(shape), y)
    assert recorder.begun == ["fit"] + ["epoch"] * model.n_iter_
    assert recorder.ended == recorder.begun[::-1]


def test_a_callback_can_end_the_training():
    model = classifier().set_callbacks(Recorder(stop_after=2)).fit(*two_classes(classifier))
    assert model.n_iter_ == 2


def test_partial_fit_is_one_epoch():
    X, y = two_classes(classifier)
    recorder = Recorder()
    classifier().set_callbacks(recorder).partial_fit(X, y, [0, 1]).partial_fit(X, y)
    assert recorder.ended == ["epoch", "partial_fit"] * 2


def test_scores_are_monitored_with_weights():
    X, y = two_classes(classifier)
    y[:20], weights = 1 - y[:20], np.linspace(5, 1, len(y))
    monitor = ScoringMonitor(scoring_train="accuracy")
    model = classifier().set_callbacks(monitor).fit(X, y, weights)
    scores = [entry["accuracy"] for entry in monitor.get_logs().train_scores]
    assert len(scores) == model.n_iter_ + 1
    assert accuracy_score(y, model.predict(X), sample_weight=weights) in scores


def test_validation_rows_reach_a_monitor():
    X, y = two_classes(classifier)
    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val="accuracy")
        model = classifier().set_callbacks(monitor).fit(X, y, X_val=X[:30], y_val=y[:30])
    assert len(monitor.get_logs().val_scores) == model.n_iter_ + 1


def test_a_progress_bar_reaches_the_fits_of_a_search(capsys):
    search = GridSearchCV(classifier(), {"dropout": [0.0]}, cv=2)
    search.set_callbacks(ProgressBar(max_propagation_depth=None)).fit(*two_classes(classifier))
    assert "TabularClassifier" in capsys.readouterr().out


def test_weights_are_requested_unless_the_user_declines():
    X, y = two_classes(classifier)
    weights = np.linspace(1, 9, len(y))
    train = np.arange(100)
    options = {"cv": [(train, np.arange(100, 120))], "params": {"sample_weight": weights}}
    with config_context(enable_metadata_routing=True):
        for model, used in [
            (classifier(), weights[train]),
            (classifier().set_fit_request(sample_weight=False), None),
        ]:
            (fitted,) = cross_validate(model, X, y, return_estimator=True, **options)["estimator"]
            expected = classifier().fit(X[train], y[train], used)
            assert_array_equal(fitted.predict_proba(X), expected.predict_proba(X))
