"""Contributions on the tables of `tables.py`: their time, and how near Shapley values they are.

The time is for 10,000 rows on one thread, beside CatBoost's `ShapValues` on a prepared pool. The
Shapley values are exact and interventional, of the same model, on tables of up to ten columns.
"""

import numpy as np
import pandas as pd
from catboost import Pool
from scipy.special import comb, logit
from table_peers import catboost, ours, text_columns
from tables import read_tables
from timing import Results, limited, median_seconds, options, timed

TIMED_ROWS, MAX_COLUMNS = 10_000, 10
EXPLAINED_ROWS, BACKGROUND_ROWS = 24, 200


def answers(model, X):
    """Return what the contributions sum to, of shape (rows, answers)."""
    if not hasattr(model, "classes_"):
        return model.predict(X)[:, None]
    log_odds = logit(model.predict_proba(X).clip(1e-15, 1 - 1e-15))
    return log_odds[:, 1:] if len(model.classes_) == 2 else log_odds


def shapley_values(model, row, background):
    """Return one row's values, (answers, columns), from every subset of the columns."""
    n_columns, pool = row.shape[1], pd.concat([row, background])
    is_own = (np.arange(2**n_columns)[:, None] >> np.arange(n_columns) & 1).astype(bool)
    picks = np.where(is_own.T[..., None], 0, np.arange(1, len(pool))).reshape(n_columns, -1)
    mixed = pd.DataFrame({name: pool[name].array[p] for name, p in zip(pool, picks, strict=True)})
    worth = answers(model, mixed).reshape(len(is_own), len(background), -1).mean(1)
    others = is_own.sum(1, keepdims=True) - is_own
    return worth.T @ (np.where(is_own, 1, -1) / (n_columns * comb(n_columns - 1, others)))


def correlation(model, X, X_test):
    """Pool all rows and columns, so that a column's offset counts as an error."""
    rows = X_test.sample(EXPLAINED_ROWS, random_state=0)
    exact = [
        shapley_values(model, rows[i : i + 1], X.sample(BACKGROUND_ROWS, random_state=i))
        for i in range(len(rows))
    ]
    found = model.predict_contributions(rows).to_numpy().reshape(len(rows), -1, X.shape[1] + 1)
    return np.corrcoef(np.ravel(exact), found[..., :-1].ravel())[0, 1]


def measure(split, classify):
    X, y, X_test, _ = split
    many = X_test.sample(TIMED_ROWS, replace=True, random_state=0)
    model = ours(X, classify, 0, 1).fit(X, y)
    prepare, peer = catboost(X, classify, 0, 1).fit(X, y)
    pool = Pool(prepare.transform(many), cat_features=text_columns(X))
    return {
        "columns": X.shape[1],
        "seconds": median_seconds(model.predict_contributions, many),
        "catboost_s": timed(peer.get_feature_importance, pool, "ShapValues", thread_count=1)[1],
        "correlation": correlation(model, X, X_test) if X.shape[1] <= MAX_COLUMNS else np.nan,
    }


def main():
    parser = options(__doc__)
    parser.add_argument("--tables", nargs="+", help="names of the tables, if not all")
    args = parser.parse_args()
    results = Results(args.out / "contributions.csv")
    with limited(1):
        for table, classify, split in read_tables(args.folder):
            if not args.tables or table in args.tables:
                results.measure({"table": table}, measure, split, classify)
    found = results.read().set_index("table")
    print(found.assign(ratio=found["seconds"] / found["catboost_s"]).round(3).to_string())


if __name__ == "__main__":
    main()
