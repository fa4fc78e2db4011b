"""Claim counts, Tweedie, several quantiles and intervals, beside CatBoost and LightGBM.

The folder holds `motor_claims.parquet`, whose first 75% train, and `tables`, which is laid out as
for `tables.py`. Each part appends to a CSV file of its own, so a second run resumes the first.
"""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance, mean_tweedie_deviance
from table_peers import MODELS, OURS
from tables import read_tables, warm_up
from timing import limited, options, run_parts, timed

POWER, COVERAGE = 1.5, 0.9
LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
POISSON = {
    OURS: {"loss": "poisson"},
    "CatBoost": {"loss_function": "Poisson"},
    "LightGBM": {"objective": "poisson", "n_estimators": 400},
}
TWEEDIE = {
    OURS: {"loss": "tweedie", "power": POWER},
    "CatBoost": {"loss_function": f"Tweedie:variance_power={POWER}"},
    "LightGBM": {"objective": "tweedie", "tweedie_variance_power": POWER},
}
QUANTILES = {
    OURS: {"loss": "quantile", "quantile": LEVELS},
    "CatBoost": {"loss_function": f"MultiQuantile:alpha={','.join(map(str, LEVELS))}"},
}
# name: policies, claims a year of a typical one, and how strongly its columns interact
PORTFOLIOS = {
    "small": (5_000, 0.3, 0.0),
    "interacting": (15_000, 0.2, 1.0),
    "rare claims": (30_000, 0.05, 0.5),
}


def fitted(name, parameters, X, y, weights=None):
    """Return a model with these parameters, fitted on one thread, and the seconds that took."""
    model = MODELS[name](X, False, 0, 1)
    step, last = (None, model) if name == OURS else model.steps[-1]
    last.set_params(**parameters)
    keywords = {f"{step}__sample_weight" if step else "sample_weight": weights}
    return timed(model.fit, X, y, **keywords)


def portfolio(n_rows, frequency, interaction, seed):
    """Return policies, their years of exposure, and their observed and true cost a year."""
    rng, region_effects = np.random.default_rng(seed), np.sin(np.arange(20) * 2.3) / 4
    age, power = rng.integers(18, 85, n_rows), rng.gamma(6, 15, n_rows).round()
    region, density = rng.integers(20, size=n_rows), rng.lognormal(6, 1.5, n_rows).round() + 1
    X = pd.DataFrame(
        {
            "age": age,
            "power": power,
            "density": density,
            "region": [f"R{code}" for code in region],
            "car_age": rng.integers(20, size=n_rows),
            "color": rng.choice(["red", "white", "black", "blue"], n_rows),
        }
    )
    youth, is_strong = np.exp((18 - age) / 8), power > 110
    logs = youth + 0.15 * (np.log(density) - 6) + region_effects[region]
    claims = frequency * np.exp(logs + interaction * is_strong * (youth + (region < 5) / 2))
    size = 1500 * np.exp((power - 90) / 200 - X["car_age"].to_numpy() / 30)
    exposure = rng.uniform(0.1, 1.5, n_rows).clip(max=1)
    amounts = rng.gamma(1.5 * rng.poisson(claims * exposure), size / 1.5)
    return X, exposure, amounts / exposure, claims * size


def measure_tweedie(name, settings):
    X, exposure, rates, _ = portfolio(*settings, seed=0)
    X_test, _, _, truth = portfolio(20_000, *settings[1:], seed=1)
    model, seconds = fitted(name, TWEEDIE[name], X, rates, exposure)
    return {
        "deviance_from_truth": mean_tweedie_deviance(truth, model.predict(X_test), power=POWER),
        "total_ratio": model.predict(X) @ exposure / (rates @ exposure),
        "fit_s": seconds,
    }


def measure_intervals(split):
    X, y, X_test, y_test = split
    model, seconds = fitted(OURS, {}, X, y)
    low, high = model.predict_interval(X_test, COVERAGE).T
    misses = np.abs(y_test - y_test.clip(low, high))
    return {
        "coverage": (misses == 0).mean(),
        "interval_score": (high - low + 2 / (1 - COVERAGE) * misses).mean(),
        "fit_s": seconds,
    }


def measure_quantiles(name, parameters, split):
    X, y, X_test, y_test = split
    model, seconds = fitted(name, parameters, X, y)
    columns = model.predict(X_test).reshape(len(X_test), -1).T
    levels = LEVELS if len(columns) > 1 else [0.5]
    losses = [mean_pinball_loss(y_test, c, alpha=q) for c, q in zip(columns, levels, strict=True)]
    return {"pinball": np.mean(losses), "fit_s": seconds}


def measure_motor(name, path):
    X = pd.read_parquet(path)
    X = X.astype({c: str if X[c].dtype == "category" else float for c in X})
    counts, exposure, n = X.pop("ClaimNb"), X.pop("Exposure"), len(X) * 3 // 4
    rates = counts / exposure
    model, seconds = fitted(name, POISSON[name], X[:n], rates[:n], exposure[:n])
    deviance = mean_poisson_deviance(rates[n:], model.predict(X[n:]), sample_weight=exposure[n:])
    return {"deviance": deviance, "fit_s": seconds}


def regression_tables(folder):
    return [(name, split) for name, classify, split in read_tables(folder) if not classify]


def tweedie(results, args):
    for (table, settings), name in product(PORTFOLIOS.items(), args.models):
        results.measure({"table": table, "model": name}, measure_tweedie, name, settings)
    results.show()


def intervals(results, args):
    for table, split in regression_tables(args.folder / "tables"):
        results.measure({"table": table}, measure_intervals, split)
    results.show()


def quantiles(results, args):
    runs = {name: (name, QUANTILES[name]) for name in args.models if name in QUANTILES}
    if OURS in args.models:
        runs[f"{OURS}, median only"] = OURS, {"loss": "quantile"}
    for table, split in regression_tables(args.folder / "tables"):
        for label, run in runs.items():
            results.measure({"table": table, "model": label}, measure_quantiles, *run, split)
    results.show()


def motor(results, args):
    for name in args.models:
        results.measure({"model": name}, measure_motor, name, args.folder / "motor_claims.parquet")
    results.show()


PARTS = {part.__name__: part for part in (tweedie, intervals, quantiles, motor)}


def main():
    args = options(__doc__, parts=PARTS, models=TWEEDIE).parse_args()
    warm_up(args.models)
    with limited(1), warnings.catch_warnings(action="ignore"):
        run_parts("pricing", PARTS, args)


if __name__ == "__main__":
    main()
