import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import classifier
from numpy.testing import assert_array_equal
from sklearn.metrics import roc_auc_score

from sktorch_tab import TabularClassifier
from sktorch_tab._io.legacy.format2 import LettersTextColumn
from sktorch_tab._tabular.parsing.tokens import all_words, word_patterns

LATIN = [a + b for a in "bdgkm" for b in "aeio"]


@pytest.mark.quality
@pytest.mark.parametrize(
    ("syllables", "length", "between"),
    [
        *((LATIN, 3, mark) for mark in ",|;/"),
        ([a + b for a in "கசடதப" for b in "ாிுே"], 3, " "),
        ([a + b for a in "ກຂຄງຈຊດຕ" for b in "າິີຸ"], 3, ""),
        ([chr(0x4E00 + i) for i in range(30)], 2, ""),
        ([chr(0x30AB + i) for i in range(12)], 3, ""),
    ],
)
def test_a_keyword_is_found(syllables, length, between):
    rng = np.random.default_rng(0)
    words = pd.unique(np.array(["".join(w) for w in rng.choice(syllables, (80, length))]))
    picks = rng.integers(len(words), size=(1000, 4))
    X, y = pd.DataFrame({"c": [between.join(row) for row in words[picks]]}), (picks < 8).any(axis=1)
    model = TabularClassifier(n_members=3, random_state=0).fit(X[:800], y[:800])
    found = model.predict_proba(X[800:])
    assert roc_auc_score(y[800:], found[:, 1]) > 0.93
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X[800:]), found)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([f"{a};{b}" for a in LATIN[:8] for b in LATIN[:8]], "text"),
        ([f"{a}{b}, {a}" for a in LATIN[:8] for b in LATIN[:8]], "levels"),
        (["a/b/c/d", "e/f/g/h"], "levels"),
        (["กรุงเทพมหานคร", "เชียงใหม่", "ภูเก็ต"], "levels"),
    ],
)
def test_a_few_values_are_words_only_if_they_combine_tags(values, kind):
    X = pd.DataFrame({"c": values * 10})
    model = classifier(max_epochs=1).fit(X, np.arange(len(X)) % 2)
    assert model.column_kinds_.loc["c", "kind"] == kind


def test_the_stored_splitters_never_change():
    text = "c#|किताब 東京 ภาษา"
    letters = LettersTextColumn(position=0, name="c").patterns()
    assert all_words(letters, text) == ["c", "क", "त", "ब", "東", "京", "ภาษา"]
    assert all_words(word_patterns(), text) == [
        "c#",
        "किताब",
        "東",
        "京",
        "東京",
        "ภาษ",
        "าษา",
        "ภาษา",
    ]
