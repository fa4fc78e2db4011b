import inspect

import pytest
from helpers import classifier, every_estimator, two_classes

from sktorch_tab import ImageClassifier, TabularClassifier, TabularRegressor
from sktorch_tab._core.parameters import COUNTERPARTS


@every_estimator
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_eval_set_points_to_validation_rows(make, method):
    X, y = two_classes(make)
    train = getattr(make(), method)
    with pytest.raises(TypeError, match="X_val=X_val, y_val=y_val"):
        train(X, y, eval_set=[(X, y)])
    with pytest.raises(TypeError, match="unexpected keyword argument 'epochs'"):
        train(X, y, epochs=3)
    parameters = inspect.signature(train).parameters
    assert "sample_weight" in parameters
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())


def test_the_ways_of_boosting_libraries(capsys):
    X, y = two_classes(classifier)
    with pytest.raises(TypeError, match="categorical_features to the constructor"):
        classifier().fit(X, y, cat_features=[0])
    classifier(verbose=-1).fit(X, y)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("theirs", "ours"), COUNTERPARTS.items())
def test_constructors_name_our_parameter(theirs, ours):
    kind = TabularClassifier if ours == "class_weight" else TabularRegressor
    with pytest.raises(TypeError, match=f"takes no {theirs}. Its nearest counterpart is {ours}:"):
        kind(**{theirs: 1})


def test_constructors_name_only_what_they_take():
    class Deep(TabularClassifier):
        depth: int = 1

    assert Deep(depth=2).get_params()["depth"] == 2
    with pytest.raises(TypeError, match="counterpart is categorical_features"):
        Deep(cat_features=["a"])
    with pytest.raises(TypeError, match="unexpected keyword argument 'cat_features'"):
        ImageClassifier(cat_features=["a"])
