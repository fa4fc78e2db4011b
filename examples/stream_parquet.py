"""Train on a Parquet file that is larger than the memory it may use, through `partial_fit`.

Without a file it writes a synthetic one. The rows of a file should be in random order, because
the first chunk fixes the encodings. The first rows are kept back as a test.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sktorch_tab import TabularRegressor

# A chunk is held as Arrow, as pandas and encoded, beside the test rows and the reader's buffers.
COPIES = 8


def write_synthetic(path, megabytes, n_rows=20_000):
    rng = np.random.default_rng(0)

    def chunk():
        columns = {f"x{i}": rng.normal(size=n_rows) for i in range(10)}
        shop = rng.integers(0, 30, n_rows)
        target = columns["x0"] * columns["x1"] + np.cos(shop) + rng.normal(size=n_rows) / 3
        return pa.table(
            {**columns, "shop": np.char.add("shop ", shop.astype(str)), "target": target}
        )

    with pq.ParquetWriter(path, chunk().schema) as writer:
        while path.stat().st_size < megabytes * 2**20:
            writer.write_table(chunk())


def train(path, target, megabytes):
    file = pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False)
    sample = next(file.iter_batches(1000))
    n_rows = int(megabytes * 2**20 / COPIES / (sample.nbytes / len(sample)))
    chunks = file.iter_batches(max(1, min(n_rows, file.metadata.num_rows // 4)))
    test = next(chunks).to_pandas()
    y_test = test.pop(target)
    print(f"File: {path.stat().st_size / 2**20:.0f} MB. Allowed: {megabytes} MB for its rows.")

    model, seen = TabularRegressor(random_state=0), 0
    for chunk in chunks:
        X = chunk.to_pandas()
        y = X.pop(target)
        model.partial_fit(X, y)
        seen += len(X)
    print(f"{seen:,} rows in {model.n_iter_} chunks. Test R2: {model.score(test, y_test):.3f}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parquet", nargs="?", type=Path)
    parser.add_argument("--target", default="target", help="the column of numbers to predict")
    parser.add_argument("--megabytes", type=int, default=16, help="memory allowed for the rows")
    args = parser.parse_args(argv)
    with TemporaryDirectory() as folder:
        path = args.parquet or Path(folder, "synthetic.parquet")
        if not args.parquet:
            write_synthetic(path, 4 * args.megabytes)
        try:
            file = pq.ParquetFile(path)
        except (OSError, pa.ArrowInvalid) as error:
            parser.error(f"cannot read {path} as Parquet: {error}")
        if args.target not in file.schema_arrow.names or file.metadata.num_rows < 8:
            parser.error(f"{path} needs a column {args.target!r} and at least 8 rows.")
        train(path, args.target, args.megabytes)


if __name__ == "__main__":
    main()
