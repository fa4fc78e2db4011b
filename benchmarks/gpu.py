"""Fits on one GPU, beside stock skorch and CatBoost. The folder holds flights.parquet."""

import numpy as np
import pandas as pd
import torch
from large_tables import read_flights
from made_up import mixed_table
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from stock_nets import PlainNetwork, stock_net
from table_peers import OURS, PeerFrame, catboost
from timing import median_seconds, options, run_parts, timed

from sktorch_tab import TabularClassifier

TEST_ROWS = 100_000


def made_up_split(n_rows):
    X, y = mixed_table(n_rows + TEST_ROWS)
    return X[:n_rows], y[:n_rows] > 0, X[n_rows:], y[n_rows:] > 0


def figures(model, split):
    X, y, X_test, y_test = split
    seconds = timed(model.fit, X, np.asarray(y, np.int64))[1]
    return {"loss": log_loss(y_test, model.predict_proba(X_test)), "fit_s": seconds}


def stock_skorch(X, like):
    """Return one plain network in skorch, with the epochs and the batch size of `like`."""
    prepare = PeerFrame(fill=True).fit(X)
    sample = prepare.transform(X[:TEST_ROWS])
    categorical = list(sample.select_dtypes("category"))
    scaler = StandardScaler().fit(sample.drop(columns=categorical))

    def as_array(frame):
        codes = [frame[name].cat.codes + 1 for name in categorical]
        numbers = scaler.transform(frame.drop(columns=categorical))
        return np.column_stack([*codes, numbers]).astype(np.float32)

    n_levels = [len(sample[name].cat.categories) for name in categorical]
    module = PlainNetwork(n_levels, [8] * len(n_levels), scaler.n_features_in_, (128, 128, 2))
    settings = {"batch_size": like.resolved_params_["batch_size"], "max_epochs": like.n_iter_}
    net = stock_net(module, device="cuda", **settings)
    return make_pipeline(prepare, FunctionTransformer(as_array), net)


def side_by_side(results, split):
    ours = TabularClassifier(random_state=0, device="cuda")
    results.measure({"model": OURS}, figures, ours, split)
    booster = catboost(split[0], True, 0, -1).set_params(catboostclassifier__task_type="GPU")
    results.measure({"model": "CatBoost"}, figures, booster, split)
    results.measure({"model": "stock skorch"}, lambda: figures(stock_skorch(split[0], ours), split))
    results.show()


def flights(results, args):
    side_by_side(results, read_flights(args.folder))


def millions(results, args):
    side_by_side(results, made_up_split(3_000_000))


def on_device(device, X, y):
    model = TabularClassifier(random_state=0, device=device)
    seconds = timed(model.fit, X, y)[1]
    return {"fit_s": seconds, "predict_s": median_seconds(model.predict, X, budget=0.2)}


def devices(results, args):
    """Find the size from which the GPU is quicker than the CPU."""
    for n_rows in (300, 1000, 3000, 10_000, 30_000):
        X, y = mixed_table(n_rows)
        for device in ("cpu", "cuda"):
            results.measure({"rows": n_rows, "device": device}, on_device, device, X, y > 0)
    print(results.read().pivot(index="rows", columns="device").to_string())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (devices, flights, millions)}
    arguments = options(__doc__, parts=parts).parse_args()
    print(torch.cuda.get_device_name(), torch.__version__, pd.__version__)
    on_device("cuda", *made_up_split(500)[:2])  # A warm-up.
    run_parts("gpu", parts, arguments)
