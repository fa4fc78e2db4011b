import numpy as np
import pandas as pd
import pytest
from helpers import classifier, regressor
from numpy.testing import assert_allclose
from onnxruntime import InferenceSession

from sktorch_tab import load, save, to_onnx
from sktorch_tab._tabular.columns.column import EncodingOptions
from sktorch_tab._tabular.target_encoding.groupings import CrossFitting, Grouping
from sktorch_tab._tabular.target_encoding.search import best_combinations
from sktorch_tab._tabular.target_encoding.statistics import Statistics

N_ROWS = 6000


def cells(*sizes):
    """Return columns of levels from 1, and a random effect for each combination of them."""
    rng = np.random.default_rng(0)
    levels = rng.integers(0, sizes, (N_ROWS, len(sizes))).T
    return dict(enumerate(levels + 1)), rng.normal(size=sizes)[*levels]


def supervised(*summaries):
    return CrossFitting(list(summaries), None, np.arange(N_ROWS) % 8)


def found(read, *summaries, size=30):
    chosen = best_combinations([Grouping(i, size) for i in read], read, supervised(*summaries))
    return [[key.column_index for key in keys] for keys in chosen]


@pytest.mark.parametrize("sizes", [(25, 6), (25, 6, 4), (22, 3, 3, 3)])
def test_the_search_finds_the_columns_that_matter_together(sizes):
    read, effect = cells(*sizes)
    read[9] = np.random.default_rng(1).integers(1, 26, N_ROWS)
    assert found(read, effect)[0] == list(range(len(sizes)))


@pytest.mark.parametrize("n_summaries", [1, 4])
def test_the_search_finds_nothing_in_noise(n_summaries):
    noise = np.random.default_rng(1).normal(size=(n_summaries, N_ROWS))
    assert found(cells(25, 6, 4, 3)[0], *noise) == []


def test_cells_do_not_overflow():
    assert max(map(len, found(*cells(22, 3, 3, 3), size=2**16))) == 3


@pytest.mark.parametrize("sizes", [(75, 40), (25, 12, 10)])
def test_a_combination_of_one_row_is_not_kept(sizes):
    read, effect = cells(*sizes)
    options = EncodingOptions(None, np.arange(N_ROWS), "ramps", 8, False, False)
    learnt, _ = Statistics.learn([Grouping(i, 80) for i in read], read, supervised(effect), options)
    is_alone = ~pd.DataFrame(read).duplicated(keep=False)
    assert len(learnt.known) == 1 + len(np.unique(effect[~is_alone]))
    assert set(learnt.encode(read)[0, is_alone]) == {learnt.table[0, 0]}


@pytest.mark.parametrize("n_copies", [1, 2])
def test_training_sees_no_mean_of_one_row_either(n_copies):
    read, effect = cells(75, 40)
    rows = np.tile(np.arange(N_ROWS), n_copies)
    options = EncodingOptions(None, np.arange(N_ROWS), "ramps", 8, False, False)
    copied, keys = {i: levels[rows] for i, levels in read.items()}, [Grouping(i, 80) for i in read]
    learnt, (trained,) = Statistics.learn(keys, copied, supervised(effect)[rows], options)
    n_others = pd.DataFrame(read).groupby([0, 1]).transform("size").to_numpy()[rows] - 1
    assert set(trained[n_others < 2]) == {learnt.table[0, 0]}
    assert np.corrcoef(trained[n_others > 2], effect[rows][n_others > 2])[0, 1] > 0.9


def test_three_classes_from_three_columns():
    read, effect = cells(25, 6, 4)
    X, y = pd.DataFrame(read).map("k{}".format), np.digitize(effect, [-0.4, 0.4])
    assert classifier().fit(X[:5000], y[:5000]).score(X[5000:], y[5000:]) > 0.95


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:In these 300 rows")  # The unseen values are on purpose.
def test_combinations_are_saved_and_exported(tmp_path):
    read, effect = cells(25, 6, 4)
    X = pd.DataFrame(read).map("k{}".format).add_prefix("c")
    model = regressor(max_epochs=2).fit(X, effect)
    assert "combination target encoding" in model.column_kinds_.loc["c2", "encoding"]
    rows = X[:300].mask(np.random.default_rng(1).random((300, 3)) < 0.2, "unseen")
    save(model, tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict(rows), model.predict(rows))
    to_onnx(model, tmp_path / "model.onnx")
    feed = {name: rows[name].to_numpy(object) for name in rows}
    served = InferenceSession(tmp_path / "model.onnx").run(None, feed)[0]
    assert_allclose(served.ravel(), model.predict(rows), atol=1e-4)
