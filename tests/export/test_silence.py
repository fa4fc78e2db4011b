import subprocess
import sys

import pytest
from helpers import ROOT

EXPORT = """
import logging, sys
import helpers
from sktorch_tab import to_onnx

makers = [helpers.classifier, helpers.sequence_classifier, helpers.image_classifier]
models = [make(max_epochs=1).fit(*helpers.two_classes(make)) for make in makers]
logging.basicConfig(level=logging.INFO)
for model in models:
    to_onnx(model, sys.argv[1])
assert logging.getLogger("onnxscript").level == logging.NOTSET
"""


@pytest.mark.slow
def test_to_onnx_is_silent_in_a_fresh_process(tmp_path):
    command = [sys.executable, "-W", "always", "-c", EXPORT, tmp_path / "model.onnx"]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
