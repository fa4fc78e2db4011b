"""Check that a refactoring changes no prediction: run this before it, and again after it.

The first run records what seeded fits answer, for every estimator, loss and kind of column. Later
runs compare with that file. The last digits depend on the processor, so no record is committed.

    python tests/fresh_fits.py out/fresh_fits.json [CASE ...]
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit
from stored_models import CASES, FRAME, IMAGES, LABEL, NUMBER, PLAIN, ROW, SEQUENCES, answers

from sktorch_tab import ImageClassifier, SequenceClassifier, TabularClassifier, TabularRegressor

# The stored cases are small, and so lack some of the default algorithms.
DEFAULTS = {
    "default classifier": (TabularClassifier(), FRAME, LABEL),
    "default poisson": (TabularRegressor(loss="poisson"), PLAIN, np.round(2 * NUMBER + 2)),
    "default refit": (TabularRegressor(cv=TimeSeriesSplit(2), n_members=2), PLAIN, NUMBER),
    "high effort": (TabularRegressor(effort="high", n_members=2), PLAIN[["size"]], NUMBER),
    "default sequences": (SequenceClassifier(), SEQUENCES, ROW[:24] % 2),
    "default images": (ImageClassifier(max_epochs=10), IMAGES, ROW[:24] % 3),
}


def fresh_answers(model, X, y):
    """Return what a new fit says, before and after `partial_fit`."""
    model = clone(model)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    found = answers(model.fit(X, y), X[:12])
    if hasattr(model, "predict_contributions"):
        found["contributions"] = model.predict_contributions(X[:12]).to_numpy().tolist()
        found["importances"] = model.feature_importances_.tolist()
    if hasattr(model, "partial_fit"):
        model.partial_fit(X, y)
        found["after partial_fit"] = getattr(model, "predict_proba", model.predict)(X[:12]).tolist()
    return found


def main(path, names):
    known = json.loads(path.read_text()) if path.exists() else {}
    n_changed = 0
    for name in names or CASES | DEFAULTS:
        with warnings.catch_warnings(action="ignore"):
            found = fresh_answers(*(CASES | DEFAULTS)[name])
        for method, values in known.setdefault(name, found).items():
            if values != found[method]:
                n_changed += 1
                print(f"{name}: {method} has changed")
    if not path.exists():
        path.write_text(json.dumps(known))
    print(f"{n_changed} answers have changed")
    return bool(n_changed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
