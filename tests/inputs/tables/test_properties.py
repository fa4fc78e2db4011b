"""What holds for any frame of mixed types."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import classifier, outputs, regressor
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import is_classifier

N_ROWS = 24
VALUES = {
    "float64": st.floats(-1e30, 1e30),
    "Int64": st.integers(-(2**50), 2**50),
    "boolean": st.booleans(),
    "str": st.sampled_from(["a", "b ", "Ä", "7", "", "n/a"]) | st.text("abc xyz", max_size=12),
    "datetime64[us]": st.datetimes(pd.Timestamp("1900"), pd.Timestamp("2100")),
    "timedelta64[us]": st.integers(-(10**12), 10**12).map(lambda n: pd.Timedelta(microseconds=n)),
}


@st.composite
def frames(draw):
    dtypes = draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=4))
    columns = {
        f"c{place}": pd.Series(
            draw(st.lists(VALUES[dtype] | st.none(), min_size=N_ROWS, max_size=N_ROWS)), dtype=dtype
        )
        for place, dtype in enumerate(dtypes)
    }
    return pd.DataFrame(columns)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Column .* holds", "ignore:.*none of its columns")
@pytest.mark.parametrize("make", [classifier, regressor])
@given(frame=frames(), n_train=st.integers(3, N_ROWS), order=st.permutations(range(N_ROWS)))
def test_predictions_depend_on_the_values_alone(make, frame, n_train, order):
    model = make(max_epochs=2).fit(frame[:n_train], np.arange(n_train) % 3)
    expected = outputs(model, frame)
    assert np.isfinite(expected).all()
    if is_classifier(make()):
        assert_allclose(expected.sum(1), 1)
    assert_allclose(outputs(model, frame.iloc[order]), expected[order], atol=1e-9)
    assert_allclose(outputs(model, frame.iloc[order[:1]]), expected[order[:1]], atol=1e-9)
    assert_allclose(outputs(model, pd.concat([frame] * 200))[-N_ROWS:], expected, atol=1e-4)
    for other in (pl.from_pandas(frame), pa.Table.from_pandas(frame)):
        assert_allclose(outputs(model, other), expected, atol=1e-9)
