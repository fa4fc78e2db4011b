"""Small models of every kind, and their rows. Run this to store the fixtures that are missing."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from helpers import classifier, image_classifier, regressor, sequence_classifier
from scipy import sparse
from sklearn.model_selection import TimeSeriesSplit

from sktorch_tab import (
    ImageRegressor,
    SequenceRegressor,
    TabularEmbedder,
    TabularRegressor,
    make_tabular_pipeline,
    save,
)
from sktorch_tab._io.state import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "export/fixtures"
# Plain arithmetic rather than a generator, so that the rows never change.
ROW = np.arange(240)
WAVE = np.sin(ROW * 1.7)
FRAME = pd.DataFrame(
    {
        "size": np.where(ROW % 11, WAVE + 1.5, np.nan),
        "color": np.array(["Red", "red ", "Blue-White", "blue white", "green", None])[ROW % 6],
        "shop": [f"shop {i * 7 % 25}" for i in ROW],
        "day": pd.to_datetime(ROW * 7200, unit="s", utc=True),
        "note": [f"a note on w{i % 9} and w{i % 13}" for i in ROW],
    }
)
NUMBER = WAVE + (ROW % 6 < 2)
LABEL = np.where(NUMBER > 0.5, "high", "low")
SEQUENCES = [np.sin(np.arange(8 + i % 5) * (1 + i % 2))[:, None] for i in range(24)]
IMAGES = (np.arange(24 * 64).reshape(24, 8, 8) * 7 % 251).astype(np.uint8)
PLAIN = FRAME.drop(columns="note")
WRITTEN = pd.DataFrame(
    {
        "price": [f"{1000 + 37 * i:,}.50" for i in ROW],
        "share": [f"{i % 50},5 %" for i in ROW],
        "born": (pd.Timestamp("1960") + pd.to_timedelta(ROW * 61, "D")).strftime("%d/%m/%y"),
        "local": FRAME["day"].dt.tz_convert("Europe/Paris"),
        "wait": pd.to_timedelta(ROW % 17, "min"),
        "id": ROW,
        "same": 1.0,
    }
)
TYPED = pd.DataFrame(
    {
        "mass": [f"{i % 9 + 1} kg" if i % 2 else f"{i + 100} g" for i in ROW],
        "code": [str(64_000 + i % 40 * 7) for i in ROW],
        "clock": [f"{i % 24:02}:{i % 60:02}" for i in ROW],
        "tags": [f"t{i % 7}|u{i % 31}|v{i % 11}" for i in ROW],
        "grade": pd.Categorical.from_codes(ROW % 7, list("gfedcba"), ordered=True),
    }
)
LABELLED = pd.DataFrame(
    {
        "rooms": np.array(["1", "2", "3", "3+"])[ROW % 4],
        "closed": np.where(ROW % 5, [f"2020-01-{i % 28 + 1:02}" for i in ROW], "never"),
    }
)
LABELLED.loc[ROW % 7 == 0, "closed"] = None
YEARS = pd.DataFrame({"day": pd.date_range("2019-03-25 09:00", periods=1200, tz="Europe/Paris")})
SPARSE = sparse.csr_array(np.c_[WAVE, ROW[:, None] % 40 == np.arange(40)])
# Enough rows for the target means of narrow intervals, of hours and of pairs.
LONG = np.arange(3000)
CROSSED = pd.DataFrame(
    {
        "from": [f"f{i}" for i in LONG % 23],
        "to": [f"t{i}" for i in LONG % 22],
        "code": LONG * 11 % 101,
        "at": pd.to_datetime(LONG // 20 * 3600, unit="s"),
    }
)
FARE = np.sin(LONG % 23 * (LONG % 22)) + np.sin(CROSSED["code"].to_numpy() ** 2)
# Errors with a long tail, whose side changes along a column.
SKEWED = np.sign(LONG * 11 % 101 - 50) * (np.exp(2 * np.sin(LONG * 1.7)) - 2.28)
SMALL = {"n_members": 2, "hidden_layer_sizes": (4,)}
CASES = {
    "TabularClassifier": (classifier(**SMALL), FRAME, LABEL),
    "TabularRegressor": (regressor(**SMALL), FRAME, NUMBER),
    "TabularEmbedder": (TabularEmbedder(**SMALL, max_epochs=3, random_state=0), FRAME, LABEL),
    "SequenceClassifier": (sequence_classifier(), SEQUENCES, ROW[:24] % 2),
    "SequenceRegressor": (
        SequenceRegressor(architecture="both", max_epochs=2, random_state=0),
        [x + 100 * (i % 7) for i, x in enumerate(SEQUENCES)],
        ROW[:24] % 2 + NUMBER[:24] / 10,
    ),
    "ImageRegressor": (
        ImageRegressor(conv_channels=(4,), max_epochs=3, cv=3, random_state=0),
        IMAGES,
        NUMBER[:24],
    ),
    "ImageClassifier": (image_classifier(), IMAGES, ROW[:24] % 3),
    "Pipeline": (
        make_tabular_pipeline(classifier(**SMALL), color=["color"], log10=["size"]),
        FRAME,
        LABEL,
    ),
    "poisson": (regressor(**SMALL, loss="poisson"), PLAIN, np.round(2 * NUMBER + 2)),
    "gamma": (regressor(**SMALL, loss="gamma"), PLAIN, np.exp(NUMBER)),
    "curve": (
        regressor(**SMALL, loss="gamma"),
        CROSSED[["code"]],
        np.exp(LONG * 11 % 101 // 20 + np.sin(LONG) / 9),
    ),
    "quantile": (regressor(**SMALL, loss="quantile", quantile=0.8), PLAIN, NUMBER),
    "tweedie": (regressor(**SMALL, loss="tweedie", power=1.3), PLAIN, NUMBER.clip(0)),
    "quantiles": (regressor(**SMALL, loss="quantile", quantile=[0.9, 0.1, 0.5]), PLAIN, NUMBER),
    "skewed": (regressor(**SMALL), CROSSED[["from", "code"]], SKEWED),
    "several_targets": (regressor(**SMALL, loss="absolute_error"), PLAIN, np.c_[NUMBER, ROW]),
    "multilabel": (classifier(**SMALL), PLAIN, np.c_[NUMBER > 0.5, ROW % 2, ROW % 3 == 0]),
    "sparse": (classifier(**SMALL, class_weight="balanced"), SPARSE, LABEL),
    "text": (regressor(**SMALL, text_features=["color"]), FRAME[["note", "color"]], NUMBER),
    "18_levels": (classifier(**SMALL), PLAIN.assign(shop=[f"s{i % 18}" for i in ROW]), ROW % 3),
    "time_split": (regressor(**SMALL, cv=TimeSeriesSplit(2)), PLAIN, NUMBER),
    "written": (regressor(**SMALL), WRITTEN, NUMBER + ROW / 100),
    "group_means": (regressor(**SMALL), CROSSED, FARE),
    "as_typed": (regressor(**SMALL), TYPED, NUMBER + ROW % 7),
    "parsed_text": (regressor(**SMALL), LABELLED, NUMBER + ROW % 4),
    "mixture": (TabularRegressor(n_members=2, random_state=0), PLAIN[["size", "color"]], NUMBER),
    "forecast": (regressor(**SMALL), PLAIN[["day", "color"]][::-1], (NUMBER + ROW / 40)[::-1]),
    "calendar": (regressor(**SMALL), YEARS, np.sin(np.arange(1200) * 0.9)),
    "monotone": (classifier(**SMALL, monotonic_cst={"size": 1}), PLAIN, LABEL),
    "linear": (
        regressor(n_members=1, hidden_layer_sizes=(), numeric_encoding="standard"),
        np.c_[WAVE, ROW],
        NUMBER,
    ),
    "classic": (
        classifier(**SMALL, optimizer=torch.optim.Adam, embedding_dim="half", precision="float64"),
        PLAIN,
        LABEL,
    ),
}


def answers(model, X):
    """Return all that `model` says about `X`, as lists."""
    methods = ["predict_proba", "predict", "predict_interval", "transform"]
    return {name: getattr(model, name)(X).tolist() for name in methods if hasattr(model, name)}


if __name__ == "__main__":
    folder = FIXTURES / f"v{FORMAT_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, (model, X, y) in CASES.items():
        if (folder / f"{name}.skops").exists():
            continue
        # The rows that are answered come first, and for a forecast they must be new.
        known = slice(12 if name == "forecast" else 0, None)
        save(model.fit(X[known], y[known]), folder / f"{name}.skops")
        (folder / f"{name}.json").write_text(json.dumps(answers(model, X[:12])) + "\n")
