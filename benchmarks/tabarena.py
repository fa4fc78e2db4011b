"""Both efforts on some of TabArena's tables, placed among its published results.

The folder is laid out as for `tables.py`. Its manifest also has each table's `metric`, and
`published.csv` has TabArena's own results (table, model, error, fit_s).
Each result is appended to a CSV file as it arrives, so a second run resumes the first.
"""

from itertools import product

import matplotlib.pyplot as plt
import pandas as pd
from scipy.stats import gmean
from table_peers import EFFORTS
from table_report import plain_ticks
from tables import measure, read_tables, warm_up
from timing import Results, options

N_TABARENA_TABLES = 51
BASELINE = "CAT (default)"
WELL_KNOWN = {
    "TA-TABPFN-3 (default)": "TabPFN-3",
    "REALMLP_GPU (tuned + ensemble)": "RealMLP, tuned and ensembled",
    "TABM_GPU (tuned + ensemble)": "TabM, tuned and ensembled",
    "CAT (tuned + ensemble)": "CatBoost, tuned and ensembled",
    BASELINE: "CatBoost",
    "REALMLP_GPU (default)": "RealMLP",
    "GBM (default)": "LightGBM",
    "XGB (default)": "XGBoost",
}
# Entries with a larger error than this would squeeze the rest of the plot.
MAX_PLOTTED = 1.2


def standings(results, published):
    """Return geometric means for our models, and the published ones that ran on all our tables."""
    ours = results.rename(columns={"loss": "error"})
    rows = pd.concat([published[published["table"].isin(ours["table"])], ours])
    errors, seconds = (
        rows.pivot_table(column, "table", "model", gmean).dropna(axis=1)
        for column in ("error", "fit_s")
    )
    table = pd.DataFrame(
        {"error": errors.div(errors[BASELINE], axis=0).apply(gmean), "fit_s": seconds.apply(gmean)}
    )
    table = table.dropna(subset="error").sort_values("error")
    table["is_ours"] = table.index.isin(ours["model"])
    # Each effort is ranked as if it alone were added to the published entries.
    table["rank"] = table["error"][~table["is_ours"]].searchsorted(table["error"]) + 1
    return table


def named(table):
    """Return our entries and the well-known ones, under readable names."""
    return table[table["is_ours"] | table.index.isin(WELL_KNOWN)].rename(WELL_KNOWN)


def caveat(n_tables):
    return (
        f"These are {n_tables} of TabArena's {N_TABARENA_TABLES} tables, on one rebuilt fold.\n"
        "Published times are from other hardware, some with GPUs. Ours are on one CPU thread."
    )


def summary(table, published, seeds):
    n_ranked, shown = (~table["is_ours"]).sum(), named(table)
    cells = pd.DataFrame(
        {
            "Error against default CatBoost": shown["error"],
            f"Rank among {n_ranked} published": shown["rank"],
            "Fit seconds": shown["fit_s"],
            "Source": shown["is_ours"].map({True: "this run", False: "published"}),
        }
    )
    notes = f"Geometric means over the tables, and for ours over the seeds {seeds}."
    if n_partial := published["model"].nunique() - n_ranked:
        notes += f" Published entries left out for lacking a table: {n_partial}."
    markdown = cells.rename_axis("Model").to_markdown(floatfmt=["", ".3f", ".0f", ",.1f", ""])
    return f"{markdown}\n\n{notes}"


def plot(table, n_tables):
    figure, ax = plt.subplots(figsize=(9, 5), layout="constrained")
    shown = named(table)
    others = table[~table["is_ours"] & (table["error"] <= MAX_PLOTTED)]
    ax.axhline(1, color="0.8", linewidth=1, zorder=0)
    label = f"Other entries, up to {MAX_PLOTTED}"
    ax.scatter(others["fit_s"], others["error"], s=14, color="0.7", linewidths=0, label=label)
    for place, (name, row) in enumerate(shown.iterrows()):
        style = {"marker": "*", "s": 300} if row["is_ours"] else {"s": 70}
        ax.scatter(row["fit_s"], row["error"], c=f"C{place}", edgecolors="k", label=name, **style)
    ax.set(
        xscale="log",
        xlabel="Fit seconds (left is faster)",
        ylabel="Error, relative to default CatBoost (lower is better)",
    )
    plain_ticks(ax)
    figure.suptitle(caveat(n_tables), fontsize="medium")
    figure.legend(loc="outside right center", frameon=False, labelspacing=1)
    return figure


def main():
    parser = options(__doc__, efforts=EFFORTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    args = parser.parse_args()
    results = Results(args.out / "tabarena.csv")
    metrics = pd.read_csv(args.folder / "manifest.csv", index_col="name")["metric"]
    published = pd.read_csv(args.folder / "published.csv")
    models = [EFFORTS[effort] for effort in args.efforts]
    warm_up(models)
    for name, seed in product(models, args.seeds):
        for table, classify, split in read_tables(args.folder):
            key = {"table": table, "model": name, "seed": seed}
            results.measure(key, measure, name, split, classify, seed, 1, metrics[table])
    found = results.read().query(
        "model in @models and seed in @args.seeds and table in @metrics.index"
    )
    table = standings(found, published)
    print("", summary(table, published, args.seeds), caveat(len(metrics)), sep="\n")
    plot(table, len(metrics)).savefig(results.path.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
