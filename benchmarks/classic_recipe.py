"""The classic star recipe through this package, beside stock skorch fed ready arrays."""

import sys
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split
from skorch.dataset import Dataset
from skorch.helper import predefined_split
from stock_nets import PlainNetwork, stock_net
from timing import Results, limited, options, timed

from sktorch_tab import TabularClassifier
from sktorch_tab.datasets import make_stars

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from stars import CLASSIC, star_pipeline


def main():
    results = Results(options(__doc__, has_folder=False).parse_args().out / "classic_recipe.csv")
    X, y = make_stars(return_X_y=True, random_state=0)
    frame = star_pipeline()[:-1].fit_transform(X)
    codes = frame.select_dtypes("str").apply(lambda column: column.factorize()[0] + 1)
    array = np.float32(np.c_[codes, frame.select_dtypes("number")])
    train, held = train_test_split(np.arange(len(y)), test_size=0.2, random_state=0)
    y = y.to_numpy(copy=True)
    n_levels = codes.max().tolist()

    def ours():
        model = TabularClassifier(**CLASSIC, device="cpu")
        model.fit(frame.iloc[train], y[train], X_val=frame.iloc[held], y_val=y[held])

    def stock():
        stock_net(
            PlainNetwork(n_levels, [(n + 1) // 2 for n in n_levels], 4, (32, 16, 6)),
            optimizer=CLASSIC["optimizer"],
            lr=CLASSIC["learning_rate"],
            batch_size=CLASSIC["batch_size"],
            max_epochs=CLASSIC["max_epochs"],
            train_split=predefined_split(Dataset(array[held], y[held])),
        ).fit(array[train], y[train])

    def measure():
        return {"fit_s": timed(ours)[1], "stock_s": timed(stock)[1]}

    with limited(1):
        measure()  # A warm-up.
        for repeat in range(7):
            results.measure({"repeat": repeat}, measure)
    seconds = results.read()[["fit_s", "stock_s"]]
    print("median seconds: sktorch-tab {:.2f}, stock skorch {:.2f}".format(*seconds.median()))
    print(f"{(seconds['stock_s'] / seconds['fit_s']).median():.2f} times as fast")


if __name__ == "__main__":
    main()
