import subprocess
import sys

import onnx
import pytest

CODE = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))  # Importing any of them now fails.
from sktorch_tab import *
model = TabularRegressor(max_epochs=1).fit({"a": range(50)}, range(50))
print(model.predict({"a": 1}).shape)
try:
    to_onnx(model, "model.onnx")
except ImportError as error:
    print(error)
"""


def run_without(packages, folder):
    done = subprocess.run(
        [sys.executable, "-c", CODE, packages], capture_output=True, text=True, cwd=folder
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_every_name_imports_and_the_export_names_its_extra(tmp_path):
    printed = run_without("onnx onnxruntime onnxscript matplotlib polars pyarrow dask", tmp_path)
    assert printed.startswith("(1,)")
    assert "extra [onnx]" in printed


@pytest.mark.slow
def test_the_export_needs_no_onnxruntime(tmp_path):
    assert run_without("onnxruntime", tmp_path) == "(1,)\n"
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
