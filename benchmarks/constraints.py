"""Loss and fit time under monotonic constraints, beside CatBoost and our own free model."""

from scipy.stats import gmean
from table_peers import OURS
from tables import measure, read_tables
from timing import Results, options

# What the subject suggests. A classifier's signs are for the second of its sorted labels.
CONSTRAINTS = {
    "adult": {"education_num": 1, "capital_gain": 1, "hours_per_week": 1},
    "bank": {"balance": 1, "duration": 1, "campaign": -1},
    "california": {"median_income": 1, "total_rooms": 1},
    "credit_default": {"LIMIT_BAL": -1, "PAY_0": 1, "PAY_2": 1, "PAY_AMT1": -1, "PAY_AMT2": -1},
    "diamonds": {"carat": 1},
    "king_county": dict.fromkeys(["sqft_living", "grade", "condition", "view", "waterfront"], 1),
}


def measure_one(model, split, classify, signs):
    if model == "CatBoost":
        step = "catboostclassifier" if classify else "catboostregressor"
        return measure(model, split, classify, **{f"{step}__monotone_constraints": signs})
    return measure(OURS, split, classify, monotonic_cst=signs if model == OURS else None)


def main():
    args = options(__doc__, models=[OURS, "unconstrained", "CatBoost"]).parse_args()
    results = Results(args.out / "constraints.csv")
    for table, classify, split in read_tables(args.folder):
        for model in args.models if table in CONSTRAINTS else ():
            key = {"table": table, "model": model}
            results.measure(key, measure_one, model, split, classify, CONSTRAINTS[table])
    for column in ("loss", "fit_s"):
        found = results.read().pivot(index="table", columns="model", values=column)
        ratios = found.rdiv(found[OURS], axis=0).drop(columns=OURS)
        print(f"Our {column} against", ratios.apply(gmean).round(3).to_dict())


if __name__ == "__main__":
    main()
