"""Time to predict one raw row and 100,000, beside CatBoost, on the tables of `tables.py`.

The one row comes as a frame and as a record, which is a dict. CatBoost gets its frame already
prepared, and the ONNX graph its arrays.
"""

import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import pandas as pd
from scipy.stats import gmean
from table_peers import catboost, ours
from tables import read_tables
from timing import Results, limited, median_seconds, options

from sktorch_tab import make_tabular_pipeline, to_onnx


def onnx_call(model, frame):
    """Return a function that predicts `frame` with onnxruntime on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with TemporaryDirectory() as folder:
        to_onnx(model, Path(folder, "model.onnx"))
        runtime = onnxruntime.InferenceSession(Path(folder, "model.onnx"), options)
    convert = {
        "number": lambda column: column.to_numpy(float),
        "text": lambda column: column.astype("str").fillna("").to_numpy(object),
        "time": lambda column: pd.to_datetime(column).to_numpy("M8[s]").astype(float),
    }
    kinds = json.loads(runtime.get_modelmeta().custom_metadata_map["inputs"])
    return partial(
        runtime.run, None, {name: convert[kind](frame[name]) for name, kind in kinds.items()}
    )


def measure(split, classify, is_short):
    X, y, X_test, _ = split
    method = "predict_proba" if classify else "predict"
    one, many = X_test[:1], X_test.sample(100_000, replace=True, random_state=0)
    pipeline = make_tabular_pipeline(ours(X, classify, 0, 1)).fit(X, y)
    prepare, peer = catboost(X, classify, 0, 1).fit(X, y)
    call, peer_call = getattr(pipeline[-1], method), partial(getattr(peer, method), thread_count=1)
    skips_onnx = is_short or "text" in set(pipeline[-1].column_kinds_["kind"])
    seconds = {
        "many": median_seconds(call, many),
        "many_catboost": median_seconds(peer_call, prepare.transform(many)),
        "one": median_seconds(call, one),
        "one_record": median_seconds(call, one.to_dict("records")[0]),
        "one_catboost": median_seconds(peer_call, prepare.transform(one)),
        "one_pipeline": np.nan if is_short else median_seconds(getattr(pipeline, method), one),
        "one_onnx": np.nan if skips_onnx else median_seconds(onnx_call(pipeline[-1], one)),
    }
    return {f"{name}_ms": 1000 * value for name, value in seconds.items()}


def main():
    parser = options(__doc__)
    parser.add_argument("--short", action="store_true", help="leave out the pipeline and ONNX")
    args = parser.parse_args()
    results = Results(args.out / "predictions.csv")
    with limited(1):
        for table, classify, split in read_tables(args.folder):
            results.measure({"table": table}, measure, split, classify, args.short)
    times = results.read().set_index("table").dropna(axis=1, how="all")
    for name in times:
        ratio = (times[name] / times[f"{name.split('_')[0]}_catboost_ms"]).dropna()
        print(
            f"{name:17} {gmean(times[name].dropna()):8.3f} ms, "
            f"{gmean(ratio):.2f} of CatBoost, at worst {ratio.max():.2f}"
        )


if __name__ == "__main__":
    main()
