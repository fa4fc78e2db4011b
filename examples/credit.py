"""Score the risk of default under monotonic constraints, and give the reasons for a few rows.

Without a CSV file, the table is made-up loan applications. In your own file the target has two
values, of which the later in sorted order is the default. Every other column is used.
"""

import argparse

import numpy as np
import pandas as pd
from risk_report import by_tenths, new_figure, plot_dependence, plot_reasons, run_command, save
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from sktorch_tab import TabularClassifier

CONSTRAINTS = {"income": -1, "utilisation": 1, "late_payments": 1}


def make_applications(n_rows=6000):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "income": rng.lognormal(10.6, 0.5, n_rows).round(-2),
            "utilisation": rng.beta(2, 3, n_rows).round(2),
            "late_payments": rng.poisson(0.6, n_rows),
            "years_employed": rng.exponential(6, n_rows).round(1),
            "purpose": rng.choice(["car", "home", "business", "other debts"], n_rows),
        }
    )
    log_odds = -2.8 - 1.2 * np.log(X["income"] / 40_000) + 4 * X["utilisation"] ** 2
    log_odds += 0.6 * X["late_payments"] - 0.3 * np.log1p(X["years_employed"])
    log_odds += 0.8 * (X["purpose"] == "business")
    X["income"] = X["income"].mask(rng.random(n_rows) < 0.05)
    return X.assign(default=(rng.logistic(size=n_rows) < log_odds).astype(int))


def run(table, args, constraints):
    X, y = table.drop(columns=args.target), table[args.target]
    if y.nunique() != 2:
        raise ValueError(f"--target must have two values, not {y.nunique()}.")
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)
    model = TabularClassifier(monotonic_cst=constraints, random_state=0).fit(X, y)

    def risk(rows):
        return model.predict_proba(rows)[:, 1]

    predicted, observed = risk(X_test), y_test == model.classes_[1]
    print(f"Test AUC: {roc_auc_score(observed, predicted):.3f}")

    figure, ax, curves, reasons = new_figure()
    bins = by_tenths(predicted, observed, np.ones(len(predicted)))
    ax.axline((0, 0), slope=1, color="0.7", linewidth=1)
    ax.plot(bins["Predicted"], bins["Observed"], "o-")
    ax.set(title="Calibration, by tenths", xlabel="Predicted risk", ylabel="Observed share")
    plot_dependence(curves, risk, X_test, model, "Mean risk")
    plot_reasons(reasons, model, X_test, predicted, "Added to the log-odds")
    save(figure, args.out / "credit.png")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="default", help="column that marks the defaults")
    run_command(parser, run, make_applications, CONSTRAINTS, argv)


if __name__ == "__main__":
    main()
