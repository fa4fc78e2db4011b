"""The models that the table benchmarks compare, each behind the same raw-frame interface.

The peers take no dates, so they get a day count, the month and the weekday, and for
forecasts also the day, the day of the year and the hour. Those that take no gaps get
medians. That preparation is part of their timed fit.
"""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

QUARTER_DAYS = 90


class PeerFrame(TransformerMixin, BaseEstimator):
    """Turn dates into numbers and text into categories, and fill numeric gaps on request."""

    def __init__(self, fill=False, as_text=False, calendar=False):
        self.fill = fill
        self.as_text = as_text
        self.calendar = calendar

    def fit(self, X, y=None):
        self.levels_ = {name: X[name].fillna("missing").unique() for name in text_columns(X)}
        self.medians_ = X.median(numeric_only=True)
        return self

    def transform(self, X):
        X = X.fillna(self.medians_) if self.fill else X.copy()
        for name in X.select_dtypes(["datetime", "datetimetz"]):
            time = X.pop(name).dt.tz_localize(None)
            X[f"{name}_days"] = (time - pd.Timestamp(0)) / pd.Timedelta(days=1)
            X[f"{name}_month"], X[f"{name}_weekday"] = time.dt.month, time.dt.day_of_week
            if self.calendar:
                X[f"{name}_day"], X[f"{name}_day_of_year"] = time.dt.day, time.dt.day_of_year
                X[f"{name}_hour"] = time.dt.hour + time.dt.minute / 60
        for name, levels in self.levels_.items():
            text = X[name].fillna("missing")
            X[name] = (
                text if self.as_text else pd.Categorical(text.where(text.isin(levels)), levels)
            )
        return X.astype(dict.fromkeys(X.select_dtypes(bool), np.int8))


class SeasonalNaive(BaseEstimator):
    """Each series' value at the same moment of the latest known week or, further ahead, year."""

    def __init__(self, time, horizon_days):
        self.time = time
        self.horizon_days = horizon_days

    def fit(self, X, y):
        self.known_ = y.groupby([X[name] for name in (self.time, *text_columns(X))]).mean()
        times = X[self.time]
        self.first_, self.season_ = times.min(), pd.DateOffset(weeks=1)
        if times.dt.day.nunique() == 1 or times.dt.is_month_end.all():
            self.season_ = pd.DateOffset(years=1)
        elif self.horizon_days >= QUARTER_DAYS:
            # Whole weeks keep the weekday.
            self.season_ = pd.DateOffset(weeks=52)
        return self

    def predict(self, X):
        earlier, found = X[self.known_.index.names], pd.Series(np.nan, X.index)
        while found.hasnans and earlier[self.time].max() > self.first_:
            earlier = earlier.assign(**{self.time: earlier[self.time] - self.season_})
            found = found.fillna(earlier.join(self.known_.rename(0), on=list(earlier))[0])
        return found.fillna(self.known_.mean())


def text_columns(X):
    return list(X.select_dtypes(["str", "object"]))


def ours(X, classify, seed, threads):
    from sktorch_tab import TabularClassifier, TabularRegressor

    return (TabularClassifier if classify else TabularRegressor)(random_state=seed, device="cpu")


def ours_high(X, classify, seed, threads):
    return ours(X, classify, seed, threads).set_params(effort="high")


def catboost(X, classify, seed, threads):
    from catboost import CatBoostClassifier, CatBoostRegressor

    model = (CatBoostClassifier if classify else CatBoostRegressor)(
        cat_features=text_columns(X),
        random_seed=seed,
        thread_count=threads,
        verbose=False,
        allow_writing_files=False,
    )
    return make_pipeline(PeerFrame(as_text=True), model)


def lightgbm(X, classify, seed, threads):
    from lightgbm import LGBMClassifier, LGBMRegressor

    model = LGBMClassifier if classify else LGBMRegressor
    return make_pipeline(PeerFrame(), model(random_state=seed, n_jobs=threads, verbose=-1))


def dated_catboost(X, seed, threads):
    model = catboost(X, False, seed, threads)
    return model.set_params(peerframe__calendar=True, catboostregressor__one_hot_max_size=255)


def dated_lightgbm(X, seed, threads):
    return lightgbm(X, False, seed, threads).set_params(peerframe__calendar=True)


def sklearn_mlp(X, classify, seed, threads):
    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=100, sparse_output=False)
    encode = make_column_transformer(
        (one_hot, make_column_selector(dtype_include="category")), remainder=StandardScaler()
    )
    model = (
        MLPClassifier(random_state=seed)
        if classify
        else TransformedTargetRegressor(
            MLPRegressor(random_state=seed), transformer=StandardScaler()
        )
    )
    return make_pipeline(PeerFrame(fill=True), encode, model)


def realmlp(X, classify, seed, threads):
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    common = {"random_state": seed, "n_threads": threads, "device": "cpu", "verbosity": 0}
    # Its own defaults aim at accuracy; these two are its authors' advice for log loss.
    model = (
        RealMLP_TD_Classifier(val_metric_name="cross_entropy", use_ls=False, **common)
        if classify
        else RealMLP_TD_Regressor(**common)
    )
    return make_pipeline(PeerFrame(fill=True), model)


OURS = "sktorch-tab"
EFFORTS = {"normal": OURS, "high": f"{OURS} high"}
MODELS = {
    OURS: ours,
    EFFORTS["high"]: ours_high,
    "CatBoost": catboost,
    "LightGBM": lightgbm,
    "scikit-learn MLP": sklearn_mlp,
    "RealMLP": realmlp,
}
