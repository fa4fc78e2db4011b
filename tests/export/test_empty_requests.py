import numpy as np
import onnxruntime
import pytest
from helpers import (
    classifier,
    image_classifier,
    mixed_frame,
    regressor,
    sequence_classifier,
    two_classes,
)

from sktorch_tab import to_onnx

X, y = mixed_frame()
CASES = {
    "text labels": (classifier, X, np.where(y > 1, "high", "low")),
    "several targets": (regressor, X, np.c_[y, -y]),
    "sequences": (sequence_classifier, *two_classes(sequence_classifier)),
    "images": (image_classifier, *two_classes(image_classifier)),
}
DTYPES = {"tensor(string)": object, "tensor(double)": np.float64, "tensor(float)": np.float32}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_no_rows_give_no_rows(case, tmp_path):
    make, rows, target = CASES[case]
    to_onnx(make(max_epochs=1).fit(rows, target), tmp_path / "model.onnx")
    runtime = onnxruntime.InferenceSession(tmp_path / "model.onnx")

    def answers(n_rows):
        feed = {}
        for given in runtime.get_inputs():
            shape = [size if isinstance(size, int) else 10 for size in given.shape[1:]]
            feed[given.name] = np.full([n_rows, *shape], "1").astype(DTYPES[given.type])
        return runtime.run(None, feed)

    for none, two in zip(answers(0), answers(2), strict=True):
        assert (none.shape, none.dtype, len(two)) == ((0, *two.shape[1:]), two.dtype, 2)
