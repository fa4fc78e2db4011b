"""Classify stars: cross-validate, grid-search, report, and run the classic recipe.

Without a CSV file it uses a synthetic catalogue. A file needs the columns Temperature, L, R,
A_M, Color, Spectral_Class and Type.
"""

import argparse
import csv
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import torch
from sklearn.metrics import ConfusionMatrixDisplay, classification_report
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_validate, train_test_split

from sktorch_tab import TabularClassifier, TrainingCurveDisplay, make_tabular_pipeline
from sktorch_tab.datasets import STAR_TYPES, make_stars

COLUMNS = ["Temperature", "L", "R", "A_M", "Color", "Spectral_Class", "Type"]
NUMBERS = ["Temperature", "L", "R", "A_M", "Type"]
CLASSIC = {
    "n_members": 1,
    "hidden_layer_sizes": (32, 16),
    "activation": "relu",
    "embedding_dim": "half",
    "numeric_encoding": "none",
    "dropout": 0.0,
    "optimizer": torch.optim.ASGD,
    "learning_rate": 0.025,
    "schedule": "constant",
    "average_weights": False,
    "batch_size": 25,
    "max_epochs": 140,
    "early_stopping": False,
    "precision": "float32",
}


def star_pipeline(**parameters):
    model = TabularClassifier(**parameters)
    return make_tabular_pipeline(model, color=["Color"], log10=["Temperature", "L", "R"])


def fit_classic(X, y, seed):
    """Return the classic recipe, fitted on 80% of the stars, and its accuracy on the rest."""
    X_train, X_val, y_train, y_val = train_test_split(X, y, test_size=0.2, random_state=seed)
    pipeline = star_pipeline(**CLASSIC, random_state=seed)
    # The pipeline sends X_val through the steps that it has fitted on X_train.
    pipeline.fit(X_train, y_train, model__X_val=X_val, model__y_val=y_val)
    return pipeline, pipeline.score(X_val, y_val)


def read_stars(path):
    """Return the table in a CSV file, or raise a ValueError that says what is wrong with it."""
    table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", dtype=str)
    names = {name.casefold(): name for name in COLUMNS}
    table = table.rename(columns=lambda name: names.get(name.strip().casefold(), name))
    if wrong := [name for name in COLUMNS if list(table).count(name) != 1 or f"{name}.1" in table]:
        raise ValueError(
            f"the first line must name each of the columns {wrong} once, but it holds "
            f"{list(table)[:8]}. Remove any title above the header."
        )
    table = table[COLUMNS].apply(lambda column: column.str.strip()).replace("", None)
    table = table.dropna(how="all").reset_index(drop=True)
    if len(table) < 30:
        raise ValueError(f"it has {len(table)} stars, and the searches need at least 30.")
    # Luminosities and radii have decimals, so they show which mark the file uses.
    if not table[NUMBERS].stack().str.contains(".", regex=False).any():
        table[NUMBERS] = table[NUMBERS].replace(",", ".", regex=True)
    for name in NUMBERS:
        numbers = pd.to_numeric(table[name], errors="coerce")
        if (unread := table[name][~(numbers.abs() < float("inf"))].dropna()).size:
            raise ValueError(f"{name} holds {unread.iloc[0]!r}, which is not a plain number.")
        table[name] = numbers
    if (unknown := table["Type"][~table["Type"].isin(range(len(STAR_TYPES)))]).size:
        raise ValueError(
            f"Type must be 0 to 5, but star {unknown.index[0] + 1} has {unknown.iloc[0]}."
        )
    return table.astype({"Type": int}).assign(Spectral_Class=table["Spectral_Class"].str.upper())


def run(stars, out):
    X, y = stars.drop(columns="Type"), stars["Type"]
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    pipeline = star_pipeline(random_state=0)
    scores = cross_validate(pipeline, X, y, cv=folds, error_score="raise")["test_score"]
    print(f"{len(X)} stars. Cross-validated accuracy: {scores.mean():.3f} +/- {scores.std():.3f}")

    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    grid = {
        "preprocess__color__lump__n_levels": [3, 5],
        "model__hidden_layer_sizes": [(32, 16), (64, 64)],
    }
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3).fit(X_train, y_train)
    print(f"Best parameters: {search.best_params_}\n")
    print(f"On {len(X_test)} stars that the search never saw:")
    predicted, labels = search.predict(X_test), range(len(STAR_TYPES))
    print(
        classification_report(
            y_test, predicted, labels=labels, target_names=STAR_TYPES, zero_division=0
        )
    )

    classic, accuracy = fit_classic(X, y, seed=0)
    print(f"Classic recipe, accuracy on its 20% holdout: {accuracy:.3f}")

    out.mkdir(parents=True, exist_ok=True)
    matrix = ConfusionMatrixDisplay.from_predictions(
        y_test, predicted, labels=labels, display_labels=STAR_TYPES, cmap="Blues"
    )
    plt.setp(matrix.ax_.get_xticklabels(), rotation=35, ha="right")
    figures = {
        "confusion_matrix": matrix.figure_,
        "learning_curves": TrainingCurveDisplay.from_estimator(search).figure_,
        "classic_learning_curves": TrainingCurveDisplay.from_estimator(classic).figure_,
    }
    for name, figure in figures.items():
        figure.savefig(out / f"{name}.png", bbox_inches="tight")
        plt.close(figure)
    print(f"Saved {', '.join(f'{name}.png' for name in figures)} in {out}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", type=Path)
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder for the pictures")
    args = parser.parse_args(argv)
    try:
        stars = read_stars(args.csv) if args.csv else make_stars(random_state=0)
    except UnicodeDecodeError:
        parser.error(f"{args.csv} is not UTF-8 text. Save it as CSV UTF-8.")
    except (OSError, ValueError, csv.Error) as error:
        parser.error(f"cannot read {args.csv} as a table with its header on line 1: {error}")
    run(stars, args.out)


if __name__ == "__main__":
    main()
