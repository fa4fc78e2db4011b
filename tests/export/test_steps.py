"""scikit-learn's steps, callbacks and routing requests in a saved file."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
from helpers import classifier
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import feature_selection
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.callback import CallbackSupportMixin, ProgressBar, ScoringMonitor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler
from sklearn.utils import all_estimators

from sktorch_tab import TabularClassifier, load, save

X = pd.DataFrame(np.random.default_rng(0).uniform(1, 5, (60, 4)), columns=list("abcd"))
y = (X["a"] > 3).to_numpy(int)
# They hold trees or name compiled code, which follows its indices unchecked.
WITH_TREES = {
    "BisectingKMeans",
    "Isomap",
    "KNeighborsTransformer",
    "LocallyLinearEmbedding",
    "RadiusNeighborsTransformer",
    "RandomTreesEmbedding",
}
# They need other steps or a dictionary, take no table, or have no `transform`.
OTHERS = {
    *("ColumnTransformer", "FeatureUnion", "SparseCoder", "TSNE"),
    *("StackingClassifier", "StackingRegressor", "VotingClassifier", "VotingRegressor"),
    *("DictVectorizer", "FeatureHasher", "HashingVectorizer", "PatchExtractor"),
    *("IsotonicRegression", "KernelCenterer"),
    *("LabelBinarizer", "LabelEncoder", "MultiLabelBinarizer"),
}
TRANSFORMERS = {name: kind for name, kind in all_estimators("transformer") if name not in OTHERS}


class Subclass(TabularClassifier):
    pass


class OwnStep(CallbackSupportMixin, TransformerMixin, BaseEstimator):
    def fit(self, X, y=None, sample_weight=None):
        return self

    def transform(self, X):
        return X


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.skops"


def assert_reopens(step, path):
    save(step.fit(X, y), path)
    results = [own.transform(X) for own in (load(path), step)]
    assert_array_equal(*(own.toarray() if sparse.issparse(own) else own for own in results))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_only_steps_with_trees_need_trusted(name, path):
    if name in ("RFE", "RFECV", "SelectFromModel", "SequentialFeatureSelector"):
        step = TRANSFORMERS[name](Ridge())
    else:
        step = TRANSFORMERS[name]()
    small = {"n_components": 1, "k": 2, "random_state": 0}
    step.set_params(**{key: small[key] for key in small.keys() & step.get_params().keys()})
    if name in WITH_TREES:
        with pytest.raises(TypeError, match=r"(?s)Tree.*trusted"):
            assert_reopens(step, path)
    elif name == "Birch":  # Its tree has cycles, which skops cannot store.
        with pytest.raises(TypeError, match="cannot be stored without pickle"):
            assert_reopens(step, path)
    else:
        assert_reopens(step, path)


@pytest.mark.parametrize("score", ["chi2", "f_regression", "r_regression", "mutual_info_classif"])
def test_the_scores_of_selectors(score, path):
    assert_reopens(feature_selection.SelectKBest(getattr(feature_selection, score), k=2), path)


@pytest.mark.parametrize(
    "columns",
    [X.columns[:2], make_column_selector(dtype_include=np.number, dtype_exclude=object)],
    ids=["index", "selector"],
)
def test_ways_to_choose_columns(columns, path):
    splines = SplineTransformer(degree=np.int64(2), extrapolation="periodic")
    assert_reopens(make_column_transformer((splines, columns)), path)


@pytest.mark.parametrize("model", [classifier(), Subclass(max_epochs=1)], ids=["ours", "subclass"])
def test_callbacks_are_left_out(model, path):
    steps = [StandardScaler(), OwnStep(), model]
    pipeline = make_pipeline(*steps).set_callbacks(ProgressBar())
    for part in steps[1:]:
        part.set_callbacks(ScoringMonitor(scoring_train="accuracy"))
    save(pipeline.fit(X, y), path)
    for content in (path.read_bytes(), skops.io.dumps(model)):
        assert b"authkey" not in content
        assert b"sklearn.callback" not in content
    loaded = load(path, trusted=[Subclass, OwnStep])
    assert_array_equal(loaded.predict_proba(X), pipeline.predict_proba(X))
    assert all(part._skl_callbacks for part in (pipeline, *steps[1:]))


@pytest.mark.parametrize("model", [classifier(), Subclass(max_epochs=1)], ids=["ours", "subclass"])
def test_routing_requests(model, path):
    with sklearn.config_context(enable_metadata_routing=True):
        steps = [step.set_fit_request(sample_weight="w") for step in (StandardScaler(), OwnStep())]
        pipeline = make_pipeline(*steps, model.set_fit_request(sample_weight=False)).fit(X, y)
        save(pipeline, path)
        loaded = load(path, trusted=[Subclass, OwnStep])
        assert_array_equal(loaded.predict_proba(X), pipeline.predict_proba(X))
        assert loaded.fit(X, y, w=y)[0].mean_[0] == pytest.approx(X["a"][y == 1].mean())
    content = skops.io.dumps(model)
    twin = skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
    assert twin._metadata_request.fit.requests["sample_weight"] is False
    assert steps[0]._metadata_request.owner is steps[0]
