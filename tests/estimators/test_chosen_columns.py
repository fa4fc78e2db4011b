"""Labels, positions and masks in `categorical_features`."""

import numpy as np
import pandas as pd
import pytest
from helpers import regressor

VALUES = np.random.default_rng(0).integers(5, size=(100, 3))
PAIRS = [("n", "a"), ("n", "b"), ("k", "shop")]


def as_levels(labels, chosen):
    frame = pd.DataFrame(VALUES).set_axis(labels, axis=1)
    kinds = regressor(categorical_features=chosen).fit(frame, VALUES[:, 0]).column_kinds_["kind"]
    return kinds.index[kinds == "levels"].tolist()


@pytest.mark.parametrize(
    ("labels", "chosen", "expected"),
    [
        ([0, 1, 2], [1], [1]),
        ([10, 20, 30], [20], [20]),
        ([10, 20, 30], [0, -1], [10, 30]),
        ([2, 1, 0], [1], [1]),
        ([1, 2, 3], [True, False, False], [1]),
        (["a", "b", "c"], ("a", "c"), ["a", "c"]),
        (PAIRS, ("k", "shop"), [("k", "shop")]),
        (PAIRS, [("k", "shop"), ("n", "b")], [("n", "b"), ("k", "shop")]),
        (PAIRS, [("k", "shop"), 1], [("n", "b"), ("k", "shop")]),
        (PAIRS, [1], [("n", "b")]),
    ],
)
def test_labels_and_positions(labels, chosen, expected):
    assert as_levels(labels, chosen) == expected


@pytest.mark.parametrize(
    ("labels", "chosen"), [([1, 2, 3], [1]), ([2, 1, 0], np.array([0])), ([-1, 5, 6], -1)]
)
def test_a_label_that_is_the_position_of_another_column(labels, chosen):
    with pytest.raises(ValueError, match=r"is the label of .* and the position of"):
        as_levels(labels, chosen)


def test_part_of_a_label_names_no_column():
    with pytest.raises(ValueError, match="names 'n', which is not a column"):
        as_levels(PAIRS, ["n"])
