import subprocess
import sys

CODE = """
import sys
extras = "onnx onnxruntime onnxscript matplotlib polars pyarrow dask"
sys.modules.update(dict.fromkeys(extras.split()))  # Importing any of them now fails.
from sktorch_tab import *
model = TabularRegressor(max_epochs=1).fit({"a": range(50)}, range(50))
print(model.predict({"a": 1}).shape)
try:
    to_onnx(model, "model.onnx")
except ImportError as error:
    print(error)
"""


def test_every_name_imports_and_the_export_names_its_extra(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", CODE], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("(1,)")
    assert "extra [onnx]" in done.stdout
