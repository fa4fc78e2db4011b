"""Time and peak memory of each public call, beside a peer or a plain baseline. Linux only.

The data is made up, and nothing was tuned on it. CatBoost gets a pandas frame already prepared.
"""

import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import polars as pl
from catboost import CatBoostRegressor, Pool
from made_up import mixed_table
from predictions import onnx_call
from sklearn.neural_network import MLPRegressor
from table_peers import catboost
from timing import Results, limited, median_seconds, options, timed, with_peak

from sktorch_tab import (
    ColorNormalizer,
    ImageRegressor,
    Log10Scaler,
    RareLevelLumper,
    SequenceRegressor,
    TabularEmbedder,
    TabularRegressor,
    load,
    save,
    to_onnx,
)

CONTAINERS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "numpy": pd.DataFrame.to_numpy,
}
SPELLINGS = [
    "Red",
    "red ",
    "Blue-White",
    "blue white",
    "Yellow",
    "PALE / yellow",
    "white",
    "Orange",
]


def transformers(convert, n_rows):
    """Yield a call's name, the call, its baseline's name, and the baseline."""
    rng = np.random.default_rng(0)
    colors = pd.DataFrame({"color": rng.choice(SPELLINGS, n_rows)})
    numbers = pd.DataFrame({"x": rng.lognormal(size=n_rows)})
    text, values = colors["color"], numbers["x"].to_numpy()
    top = text.value_counts().index[:5]

    def normalize():
        return (
            text.str.normalize("NFKC")
            .str.casefold()
            .str.strip()
            .str.replace(r"[\s_/-]+", "_", regex=True)
        )

    for step, frame, *baseline in [
        (ColorNormalizer(), colors, "pandas .str", normalize),
        (
            RareLevelLumper(),
            colors,
            "pandas where(isin)",
            lambda: text.where(text.isin(top), "other"),
        ),
        (Log10Scaler(), numbers, "numpy.log10", partial(np.log10, values)),
    ]:
        yield (
            type(step).__name__,
            partial(step.fit(convert(frame)).transform, convert(frame)),
            *baseline,
        )


@cache
def fitted_peer(n_rows):
    X, y = mixed_table(n_rows)
    (peer, seconds), peak = with_peak(timed, catboost(X, False, 0, 1).fit, X, y)
    return peer, seconds, peak


def estimator(convert, n_rows, folder):
    X, y = mixed_table(n_rows)
    (prepare, peer), *fit_figures = fitted_peer(n_rows)
    model, table, path = (
        TabularRegressor(random_state=0, device="cpu"),
        convert(X),
        folder / "model",
    )
    yield "fit", partial(model.fit, table, y), "CatBoost", fit_figures
    mlp = partial(
        MLPRegressor(hidden_layer_sizes=(64, 64)).partial_fit, X.select_dtypes(float).fillna(0), y
    )
    yield (
        "partial_fit",
        partial(TabularRegressor().partial_fit, table, y),
        "one sklearn MLP, numbers only",
        mlp,
    )
    if not hasattr(model, "net_"):
        model.fit(table, y)
    for count in (1, 100_000):
        rows = mixed_table(count, seed=1)[0]
        baseline = (
            "CatBoost predict",
            partial(peer.predict, prepare.transform(rows), thread_count=1),
        )
        yield f"predict {count}", partial(model.predict, convert(rows)), *baseline
        yield f"predict_interval {count}", partial(model.predict_interval, convert(rows)), *baseline
        if isinstance(table, pd.DataFrame):
            yield f"ONNX {count}", onnx_call(model, rows), *baseline
    if isinstance(table, pd.DataFrame):
        store = partial(peer.save_model, str(folder / "peer"))
        save(model, path), store()
        yield "save", partial(save, model, path), "CatBoost save_model", store
        yield (
            "load",
            partial(load, path),
            "CatBoost load_model",
            partial(CatBoostRegressor().load_model, str(folder / "peer")),
        )
        yield "to_onnx", partial(to_onnx, model, folder / "graph"), "CatBoost save_model", store


def explanations(n_rows):
    X, y = mixed_table(n_rows)
    (prepare, peer), *fit_figures = fitted_peer(n_rows)
    embedder = TabularEmbedder(random_state=0, device="cpu")
    yield "embedder's fit", partial(embedder.fit, X, y), "CatBoost", fit_figures
    model = TabularRegressor(random_state=0, device="cpu").fit(X, y)
    embedder = embedder if hasattr(embedder, "net_") else embedder.fit(X, y)
    for count in (1, 2000):
        rows = mixed_table(count, seed=1)[0]
        pool = Pool(prepare.transform(rows), cat_features=peer.get_cat_feature_indices())
        shap = partial(peer.get_feature_importance, pool, type="ShapValues", thread_count=1)
        call = partial(model.predict_contributions, rows)
        yield f"predict_contributions {count}", call, "CatBoost ShapValues", shap
        call, predict = partial(embedder.transform, rows), partial(model.predict, rows)
        yield f"transform {count}", call, "our predict", predict


def other_inputs(folder):
    """Each call of the estimators for sequences and images, beside the same model's fit."""
    rng = np.random.default_rng(0)
    for model, shape in [(SequenceRegressor(), (200, 3)), (ImageRegressor(), (32, 32, 3))]:
        X, name, path = rng.normal(size=(500, *shape)), type(model).__name__, folder / "model"
        y = X[:, :8].std(axis=tuple(range(1, X.ndim)))
        model.set_params(random_state=0, device="cpu")
        (_, seconds), peak = with_peak(timed, model.fit, X, y)
        fit = "its fit", (seconds, peak)
        save(model, path)
        for call, *arguments in [
            (model.predict, X[:1]),
            (model.predict, X),
            (model.predict_interval, X),
            (save, model, path),
            (load, path),
            (to_onnx, model, folder / "graph"),
            (model.partial_fit, X, y),
        ]:
            rows = len(arguments[0]) if isinstance(arguments[0], np.ndarray) else ""
            yield f"{name} {call.__name__} {rows}".strip(), partial(call, *arguments), *fit


def imports():
    def run(code):
        return partial(subprocess.run, [sys.executable, "-c", code], check=True)

    for name, baseline in [
        ("Log10Scaler", "sklearn.compose, pandas"),
        ("TabularClassifier", "skorch, pandas"),
    ]:
        yield (
            f"import {name}",
            run(f"from sktorch_tab import {name}"),
            f"import {baseline}",
            run(f"import {baseline}"),
        )


def compare(call, baseline_name, baseline):
    seconds, peak = with_peak(median_seconds, call)
    other, other_peak = with_peak(median_seconds, baseline) if callable(baseline) else baseline
    return {
        "ms": 1000 * seconds,
        "peak_mb": peak,
        "baseline": baseline_name,
        "baseline_ms": 1000 * other,
        "baseline_mb": other_peak,
        "ratio": seconds / other,
    }


def main():
    parser = options(__doc__, has_folder=False)
    parser.add_argument("--rows", type=int, nargs="*", default=[1000, 20_000], help="to fit on")
    args = parser.parse_args()
    results = Results(args.out / "interfaces.csv")
    with limited(1), TemporaryDirectory() as folder:
        cases = [("none", 0, imports()), ("numpy", 500, other_inputs(Path(folder)))]
        cases += [("pandas", n, explanations(n)) for n in args.rows]
        for container, convert in CONTAINERS.items():
            cases += [(container, n, transformers(convert, n)) for n in (1000, 1_000_000)]
            cases += [(container, n, estimator(convert, n, Path(folder))) for n in args.rows]
        for container, n_rows, calls in cases:
            for name, *comparison in calls:
                results.measure(
                    {"call": name, "input": container, "rows": n_rows}, compare, *comparison
                )
    print(results.read().sort_values("ratio", ascending=False).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
