"""The standard pipeline: custom transformers, a `ColumnTransformer`, then a model."""

from collections import Counter
from collections.abc import Sequence

from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from sktorch_tab.preprocessing import ColorNormalizer, Log10Scaler, RareLevelLumper
from sktorch_tab.preprocessing._pandas_frame import PandasFrame, prefix_transformed


def make_tabular_pipeline(
    model: BaseEstimator,
    *,
    color: Sequence[str] = (),
    lump: Sequence[str] = (),
    log10: Sequence[str] = (),
) -> Pipeline:
    """Put `model` behind this package's transformers, in an ordinary `Pipeline`.

    The steps are `frame`, which hands on any frame or records as pandas, `preprocess`, a
    `ColumnTransformer`, and `model`. Columns are matched by name. A transformed column gets
    its branch's name as a prefix, as in `log10__L`. The others keep their names and dtypes.

    Parameters
    ----------
    model : estimator
        The last step.
    color : sequence of str, default=()
        Columns for the branch `color`: a `ColorNormalizer` named `normalize`, then a
        `RareLevelLumper` named `lump`.
    lump : sequence of str, default=()
        Columns for the branch `lump`, a `RareLevelLumper`.
    log10 : sequence of str, default=()
        Columns for the branch `log10`, a `Log10Scaler`.

    Returns
    -------
    Pipeline

    Examples
    --------
    >>> from sktorch_tab import TabularClassifier
    >>> from sktorch_tab.datasets import make_stars
    >>> X, y = make_stars(return_X_y=True, random_state=0)
    >>> pipeline = make_tabular_pipeline(TabularClassifier(), color=["Color"], log10=["L", "R"])
    >>> pipeline[:-1].fit_transform(X).columns.tolist()
    ['color__Color', 'log10__L', 'log10__R', 'Temperature', 'A_M', 'Spectral_Class']
    """
    colors = Pipeline([("normalize", ColorNormalizer()), ("lump", RareLevelLumper())])
    branches = [
        (name, transformer, [columns] if isinstance(columns, str) else list(columns))
        for name, transformer, columns in [
            ("color", colors, color),
            ("lump", RareLevelLumper(), lump),
            ("log10", Log10Scaler(), log10),
        ]
        if len(columns)
    ]
    uses = Counter(column for *_, columns in branches for column in columns)
    if repeated := [column for column, count in uses.items() if count > 1]:
        raise ValueError(f"Name each column once among color, lump and log10. Repeated: {repeated}")
    preprocess = ColumnTransformer(
        branches, remainder="passthrough", verbose_feature_names_out=prefix_transformed
    ).set_output(transform="pandas")
    return Pipeline([("frame", PandasFrame()), ("preprocess", preprocess), ("model", model)])
