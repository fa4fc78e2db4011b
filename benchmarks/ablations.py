"""What each mechanism gains: test loss and fit time without it, against the default.

The folder holds `tables` and `more_tables`, laid out as for `tables.py`, and `photos`, with a zip
file for each set that has a folder of images for each class. A seed chooses both the split and
the model's `random_state`, and each fit without a mechanism is compared with the default fit of
the same data and seed. Times are CPU seconds.
Each part appends to a CSV file of its own, so a second run resumes the first.
"""

import time
import warnings
import zipfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from pricing import POWER, portfolio
from sklearn.base import clone, is_classifier
from sklearn.metrics import log_loss, mean_tweedie_deviance, root_mean_squared_error
from sklearn.model_selection import train_test_split
from switches import SEARCHES, SWITCHES, switched_off, watching_searches
from timing import limited, options, run_parts

from sktorch_tab import ImageClassifier, TabularClassifier, TabularRegressor

TABLES = [
    "amazon_access",
    "california",
    "churn",
    "concrete",
    "credit_g",
    "gss_wages",
    "king_county",
    "phoneme",
    "titanic",
    "vehicle",
]
IMAGE_SIZE = (32, 32)
IMAGE_MECHANISMS = ["filter gains", "grid gains"]
PRICING_MECHANISMS = ["calibration curve", "ceiling", "calibration slope", "disagreement"]
TABLE_MECHANISMS = [name for name in SWITCHES if name not in [*IMAGE_MECHANISMS, "ceiling"]]


def can_act(mechanism, model, successes):
    if mechanism in SEARCHES:
        return mechanism in successes
    if mechanism == "trial temperatures":
        return is_classifier(model)
    if mechanism == "calibration slope":
        return not is_classifier(model)
    return True


def figures(model, split, **fit_arguments):
    X, X_test, y, y_test = split
    start = time.process_time()
    model.fit(X, y, **fit_arguments)
    seconds = time.process_time() - start
    if is_classifier(model):
        loss = log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
    elif model.loss == "tweedie":
        loss = mean_tweedie_deviance(y_test, model.predict(X_test), power=model.power)
    else:
        loss = root_mean_squared_error(y_test, model.predict(X_test))
    return {"loss": loss, "fit_s": seconds}


def ablate(results, args, data, mechanisms, model, split, **fit_arguments):
    """Record the default fit, and one without each of `mechanisms` that can act on this data."""

    def default():
        with watching_searches() as successes:
            found = figures(clone(model), split, **fit_arguments)
        return found | {"successes": ";".join(["default", *sorted(successes)])}

    def without(mechanism):
        with switched_off(mechanism) as parameters:
            return figures(clone(model).set_params(**parameters), split, **fit_arguments)

    key = {"data": data, "seed": model.random_state}
    results.measure(key | {"without": "nothing"}, default)
    rows = results.read().set_index(["data", "seed", "without"])
    successes = rows.loc[(*key.values(), "nothing"), "successes"].split(";")
    for mechanism in mechanisms:
        if mechanism in args.mechanisms and can_act(mechanism, model, successes):
            results.measure(key | {"without": mechanism}, without, mechanism)


def summary(found):
    """Return the percentages by which loss and time rise without each mechanism.

    They are geometric means over the fits whose loss it changes, with their standard errors.
    """
    logs = np.log(found.set_index(["without", "data", "seed"])[["loss", "fit_s"]])
    rows = {}
    for mechanism in found["without"].unique()[1:]:
        changes = (logs.loc[mechanism] - logs.loc["nothing"]).dropna(subset="loss")
        acted = changes[changes["loss"].abs() > 1e-9]
        by_data = acted["loss"].groupby("data").mean()
        rows[mechanism] = {
            "fits": len(changes),
            "changed": len(acted),
            "loss": percent(acted["loss"].mean()),
            "loss_error": percent(acted["loss"].sem()),
            "time": percent(acted["fit_s"].mean()),
            "time_error": percent(acted["fit_s"].sem()),
            "least_gain": percent(by_data.min()),
            "most_gain": percent(by_data.max()),
            "most_on": by_data.idxmax() if len(by_data) else "",
        }
    return pd.DataFrame.from_dict(rows, orient="index").to_string(float_format="{:.2f}".format)


def percent(log_ratio):
    return 100 * np.expm1(log_ratio)


def tables(results, args):
    folders = [args.folder / "tables", args.folder / "more_tables", *args.more_folders]
    tasks = {
        table.name: (folder / f"{table.name}.parquet", table.task)
        for folder in folders
        for table in pd.read_csv(folder / "manifest.csv").itertuples()
    }
    for seed, name in product(args.seeds, args.tables):
        path, task = tasks[name]
        X = pd.read_parquet(path)
        y = X.pop("target")
        n_rows = min(args.rows, len(X) * 3 // 4)
        split = train_test_split(X, y, train_size=n_rows, random_state=seed)
        estimator = TabularClassifier if task == "classification" else TabularRegressor
        ablate(results, args, name, TABLE_MECHANISMS, estimator(random_state=seed), split)
    print(summary(results.read()))


def skewed_portfolio(n_rows, seed):
    """Return what `portfolio` does, for costs that span orders of magnitude."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 8)), columns=list("abcdefgh"))
    claims = 0.1 * np.exp(X["a"] + 0.7 * X["b"] + 0.5 * X["c"] * X["d"] + 0.4 * (X["e"] > 1))
    exposure = rng.uniform(0.1, 1.5, n_rows).clip(max=1)
    amounts = rng.gamma(1.5 * rng.poisson(claims * exposure), 1000)
    return X, exposure, amounts / exposure, claims * 1500


PORTFOLIOS = {
    "plain": partial(portfolio, frequency=0.3, interaction=0.0),
    "interacting": partial(portfolio, frequency=0.2, interaction=1.0),
    "skewed": skewed_portfolio,
}


def pricing(results, args):
    """The loss is the deviance from the true means, which noise does not dilute."""
    for seed, (name, make) in product(args.seeds, PORTFOLIOS.items()):
        X, exposure, rates, _ = make(2 * args.rows, seed=2 * seed)
        X_test, _, _, truth = make(20_000, seed=2 * seed + 1)
        model = TabularRegressor(loss="tweedie", power=POWER, random_state=seed)
        split = X, X_test, rates, truth
        ablate(results, args, name, PRICING_MECHANISMS, model, split, sample_weight=exposure)
    print(summary(results.read()))


def visits(n_customers, rng):
    """Return six rows for each customer, whose own risk no column explains."""
    traits = np.repeat(rng.normal(size=(n_customers, 4)), 6, axis=0)
    own_risk = np.repeat(rng.normal(scale=2, size=n_customers), 6)
    X = pd.DataFrame(traits, columns=list("abcd"))
    X["amount"] = rng.normal(size=len(X))
    return X, X["a"] + X["amount"] + own_risk + rng.logistic(size=len(X)) > 0


def entities(results, args):
    for seed in args.seeds:
        rng = np.random.default_rng(seed)
        X, y = visits(args.rows // 6, rng)
        X, X_known, y, y_known = train_test_split(X, y, random_state=seed)
        tests = {"known customers": (X_known, y_known), "new customers": visits(args.rows, rng)}
        model = TabularClassifier(random_state=seed)
        for name, (X_test, y_test) in tests.items():
            ablate(results, args, name, ["entity guess"], model, (X, X_test, y, y_test))
    print(summary(results.read()))


def read_photos(path):
    """Return the middle square of each photograph, scaled down, and its class."""
    with zipfile.ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if not name.endswith("/"))
        photos = [Image.open(archive.open(name)).convert("RGB") for name in names]
    X = np.stack([ImageOps.fit(photo, IMAGE_SIZE) for photo in photos])
    return X, np.array([Path(name).parent.name for name in names])


def images(results, args):
    for seed, path in product(args.seeds, sorted((args.folder / "photos").glob("*.zip"))):
        X, y = read_photos(path)
        split = train_test_split(X, y, stratify=y, random_state=seed)
        model = ImageClassifier(random_state=seed)
        ablate(results, args, path.stem, IMAGE_MECHANISMS, model, split)
    print(summary(results.read()))


PARTS = {part.__name__: part for part in (tables, pricing, entities, images)}


def main():
    parser = options(__doc__, parts=PARTS, mechanisms=SWITCHES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--more-folders", nargs="+", type=Path, default=[], help="hold more tables")
    parser.add_argument("--rows", type=int, default=2000, help="the most that train in a table")
    args = parser.parse_args()
    with limited(1), warnings.catch_warnings(action="ignore"):
        # No timed fit should pay for an import.
        TabularRegressor().fit(np.arange(50.0)[:, None], np.arange(50.0))
        run_parts("ablations", PARTS, args)


if __name__ == "__main__":
    main()
