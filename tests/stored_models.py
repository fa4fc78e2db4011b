"""Small models of every kind, and their rows. Run this to store a new format's fixtures."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import classifier, image_classifier, regressor, sequence_classifier

from sktorch_tab import TabularEmbedder, make_tabular_pipeline, save
from sktorch_tab._export.files import FORMAT_VERSION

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
SMALL = {"n_members": 2, "hidden_layer_sizes": (4,)}
CASES = {
    "TabularClassifier": (classifier(**SMALL), FRAME, LABEL),
    "TabularRegressor": (regressor(**SMALL), FRAME, NUMBER),
    "TabularEmbedder": (TabularEmbedder(**SMALL, max_epochs=3, random_state=0), FRAME, LABEL),
    "SequenceClassifier": (sequence_classifier(), SEQUENCES, ROW[:24] % 2),
    "ImageClassifier": (image_classifier(), IMAGES, ROW[:24] % 3),
    "Pipeline": (
        make_tabular_pipeline(classifier(**SMALL), color=["color"], log10=["size"]),
        FRAME,
        LABEL,
    ),
}


def answers(model, X):
    """Return all that `model` says about `X`, as lists."""
    methods = ["predict_proba", "predict", "predict_interval", "transform"]
    return {name: getattr(model, name)(X).tolist() for name in methods if hasattr(model, name)}


if __name__ == "__main__":
    folder = FIXTURES / f"v{FORMAT_VERSION}"
    folder.mkdir(parents=True)
    for name, (model, X, y) in CASES.items():
        save(model.fit(X, y), folder / f"{name}.skops")
        (folder / f"{name}.json").write_text(json.dumps(answers(model, X[:12])) + "\n")
