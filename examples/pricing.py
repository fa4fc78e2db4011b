"""Price insurance with the Tweedie loss under monotonic constraints, and explain a few prices.

Without a CSV file, the table is a made-up motor portfolio. Your own file has each policy's total
claims and its exposure, such as the years insured. Every other column is used, so leave out
those that are known only afterwards, such as the number of claims.
"""

import argparse

import numpy as np
import pandas as pd
from risk_report import (
    by_tenths,
    new_figure,
    plot_dependence,
    plot_reasons,
    require,
    run_command,
    save,
)
from sklearn.model_selection import train_test_split

from sktorch_tab import TabularRegressor

CONSTRAINTS = {"engine_kw": 1, "claim_free_years": -1}


def make_policies(n_rows=12_000):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "driver_age": rng.integers(18, 86, n_rows),
            "engine_kw": rng.lognormal(4.4, 0.35, n_rows).round(),
            "claim_free_years": rng.integers(0, 13, n_rows),
            "area": rng.choice(["city", "town", "country"], n_rows),
            "exposure": rng.uniform(0.2, 1.6, n_rows).clip(max=1).round(2),
        }
    )
    frequency = 0.25 * np.exp(((X["driver_age"] - 55) / 35) ** 2 - 0.1 * X["claim_free_years"])
    frequency *= X["area"].map({"city": 1.5, "town": 1.0, "country": 0.7})
    counts = rng.poisson(frequency * X["exposure"])
    return X.assign(claims=rng.gamma(2 * counts, 6 * X["engine_kw"]).round(2))


def run(table, args, constraints):
    require(table, [args.exposure])
    claims, exposure = (pd.to_numeric(table[name]) for name in (args.target, args.exposure))
    if not (exposure > 0).all():
        raise ValueError(f"every row needs an exposure above zero in {args.exposure!r}.")
    # The rate is the target and the exposure its weight, so predictions are for a unit of exposure.
    X, X_test, y, y_test, weights, test_weights = train_test_split(
        table.drop(columns=[args.target, args.exposure]),
        claims / exposure,
        exposure.to_numpy(),
        random_state=0,
    )
    model = TabularRegressor(loss="tweedie", power=1.5, monotonic_cst=constraints, random_state=0)
    predicted = model.fit(X, y, sample_weight=weights).predict(X_test)
    bins = by_tenths(predicted, y_test, test_weights)
    print(f"Test claims over predicted: {test_weights @ y_test / (test_weights @ predicted):.3f}")
    print(f"Lift of the dearest tenth: {bins['Observed'].iloc[-1] / bins['Observed'].mean():.2f}")

    figure, ax, curves, reasons = new_figure()
    ax.bar(bins.index, bins["Observed"], color="0.8", label="Observed")
    ax.plot(bins["Predicted"], "o-", label="Predicted")
    ax.set(title="Lift", xlabel="Tenth of exposure, by price", ylabel="Claims a unit of exposure")
    ax.legend()
    plot_dependence(curves, model.predict, X_test, model, "Mean price")
    plot_reasons(reasons, model, X_test, predicted, "Added to the logarithm of the price")
    save(figure, args.out / "pricing.png")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="claims", help="column of each policy's total claims")
    parser.add_argument("--exposure", default="exposure", help="column of the time insured")
    run_command(parser, run, make_policies, CONSTRAINTS, argv)


if __name__ == "__main__":
    main()
