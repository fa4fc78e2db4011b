import gc
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path

import matplotlib
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

matplotlib.use("Agg")
settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=20,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def no_session(path, *arguments, **keywords):
    """Check the exported graph as far as onnx can, and skip the test where it would run it."""
    onnx.checker.check_model(path, full_check=True)
    pytest.skip("runs onnxruntime, which has no build for Python 3.15 yet")


# Under 3.14 the extra `onnx` brings onnxruntime, so there its absence is an error.
if sys.version_info >= (3, 15) and not find_spec("onnxruntime"):
    sys.modules["onnxruntime"] = module_from_spec(ModuleSpec("onnxruntime", None))
    sys.modules["onnxruntime"].InferenceSession = no_session


def pytest_collection_finish():
    """Spare the garbage collector its walks over all that the imports made."""
    # On its first run Hypothesis asks the collector who holds its generator, and warns if the
    # holder is frozen.
    given(st.none())(lambda value: None)()
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("SKTORCH_TAB_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data: set SKTORCH_TAB_DATA")
    return Path(folder)
